// The ops with which the threads of a kernel order or scan one row.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERROWOPS_TD
#define FUSER_DIALECT_FUSERROWOPS_TD

include "fuser/Dialect/FuserInterfaces.td"

class Fuser_RowOp<string mnemonic> : Fuser_Op<mnemonic> {
  dag rowArguments = (ins Index:$length, Fuser_ParallelTypeArrayAttr:$over,
                          ConfinedAttr<I64Attr, [IntPositive]>:$items);
  string rowDescription = [{
    A row belongs to the threads that differ only in the coordinates `over`,
    each of which holds `items` elements at a time. Every thread of the launch
    reaches this op. Sizes are values from outside the launch.

    `read` yields the element at a position, or a vector of consecutive ones,
    whose length divides the row's and the position. It may run any number of
    times, in any thread, and is never asked for a position past the end.

    `--fuser-lower-to-loops` makes this op and `--fuser-lower-sort` removes it.
  }];
  let regions = (region SizedRegion<1>:$read, SizedRegion<1>:$write);
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The type of the first value that `read` yields.
    Type getReadType() {
      return getRead().front().getTerminator()->getOperand(0).getType();
    }
  }];
}

def Fuser_SortRowOp : Fuser_RowOp<"sort_row"> {
  let summary = "Finds the first `count` elements of a row, in sorted order";
  let description = rowDescription # [{
    `write` runs once for each of them, in some thread, with its rank, its
    position and its value. `count` is at most `bound`. `valid` is false in the
    blocks that leave the end of a selection to another. With no algorithm it
    counts each element's rank, which is slow but works in any launch.

    ```mlir
    %valid = fuser.sort_row %k of %n over [block_x] items 8 bound 64 with select read {
    ^bb0(%position: i32):
      %x = fuser.load %in[%position : i32] : memref<?xf32> -> vector<4xf32>
      fuser.yield %x : vector<4xf32>
    } write {
    ^bb0(%rank: i32, %position: i32, %value: f32):
      fuser.store %value, %out[%rank : i32] : f32 -> memref<?xf32>
      fuser.yield
    }
    ```
  }];
  let arguments = !con((ins OptionalAttr<Fuser_SortAlgorithmAttr>:$algorithm,
                            Index:$count),
                       rowArguments,
                       (ins OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$bound,
                            UnitAttr:$descending, UnitAttr:$is_unsigned));
  let results = (outs I1:$valid);
  let assemblyFormat = [{
    $count `of` $length `over` `` custom<ParallelTypes>($over)
    `items` $items
    oilist(`bound` $bound | `descending` $descending | `unsigned` $is_unsigned)
    (`with` `` $algorithm^)?
    attr-dict-with-keyword `read` $read `write` $write
  }];
}

def Fuser_ScanRowOp : Fuser_RowOp<"scan_row"> {
  let summary = "Combines each element of a row with all before it";
  let description = rowDescription # [{
    `read` yields one value for each state of the combiner, which is that of a
    `fuser.scan`. `write` runs once for each position that `read` may be given,
    with the results in the same types.
  }];
  let arguments = !con((ins OptionalAttr<Fuser_CombinerAttr>:$kind),
                       rowArguments, (ins OptionalAttr<ArrayAttr>:$identities));
  let regions = (region SizedRegion<1>:$read, SizedRegion<1>:$write,
                        VariadicRegion<SizedRegion<1>>:$combiner);
  let assemblyFormat = [{
    `` custom<Combiner>($kind) $length `over` `` custom<ParallelTypes>($over)
    `items` $items (`identity` $identities^)? attr-dict-with-keyword
    `read` $read `write` $write (`combine` $combiner^)?
  }];
  let useCustomPropertiesEncoding = 1;
}

def Fuser_ScatterRowOp : Fuser_RowOp<"scatter_row"> {
  let summary = "Finds the last update to each element of a row";
  let description = rowDescription # [{
    `read` yields the target of each of `length` updates: a position below
    `targets`, or any other value for none. `write` runs once for each target,
    with its position and one more than the number of its last update, or 0.
  }];
  let arguments = !con((ins Index:$targets), rowArguments);
  let assemblyFormat = [{
    $length `into` $targets `over` `` custom<ParallelTypes>($over) `items` $items
    attr-dict-with-keyword `read` $read `write` $write
  }];
}

#endif // FUSER_DIALECT_FUSERROWOPS_TD
