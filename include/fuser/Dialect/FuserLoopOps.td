// The ops that exist only between the passes of --fuser-lower-to-loops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERLOOPOPS_TD
#define FUSER_DIALECT_FUSERLOOPOPS_TD

include "fuser/Dialect/FuserInterfaces.td"

def Fuser_Offset : AnyTypeOf<[I32, I64]>;
def Fuser_Accessed
    : AnyTypeOf<[Fuser_Element, VectorOfRankAndType<[1], [Fuser_Element]>]>;
def Fuser_Width : OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>;

def Fuser_ReadOp : Fuser_Op<"read", [AttrSizedOperandSegments]> {
  let summary = "Reads an element or a vector, with what is known of its place";
  let description = [{
    `--fuser-build-loops` makes this op and `--fuser-lower-vectors` removes it.
    It records what the symbolic index proved, so that later passes need no
    analysis.

    The lanes are divided evenly among the offsets, and those of one offset are
    consecutive elements. `width` says that they are aligned only in groups of
    so many. Where the condition is false, the result is any value of its type.

    | flag | promise |
    | --- | --- |
    | `readonly` | nothing writes the buffer during the kernel |
    | `exchange` | other threads of the block may have written the elements |
    | `or_start` | the same read at offset 0 stays inside the buffer |

    ```mlir
    %v = fuser.read readonly %x[%i : i32] width 2 if %inside or_start
        : memref<?xf32> -> vector<4xf32>
    ```
  }];
  let arguments = (ins Arg<MemRefOf<[Fuser_Element]>, "", [MemRead]>:$buffer,
                       Variadic<Fuser_Offset>:$offsets, Optional<I1>:$condition,
                       Fuser_Width:$width, UnitAttr:$readonly,
                       UnitAttr:$exchange, UnitAttr:$or_start);
  let results = (outs Fuser_Accessed:$result);
  let assemblyFormat = [{
    (`readonly` $readonly^)? (`exchange` $exchange^)?
    $buffer `[` $offsets `:` type($offsets) `]` (`width` $width^)?
    (`if` $condition^)? (`or_start` $or_start^)? attr-dict
    `:` type($buffer) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Fuser_WriteOp : Fuser_Op<"write"> {
  let summary = "Writes an element or a vector, with what is known of its place";
  let description = [{
    `--fuser-build-loops` makes this op and `--fuser-lower-vectors` removes it.
    The offsets and `width` are as for `fuser.read`. `exchange` says that other
    threads of the block may read the elements.
  }];
  let arguments = (ins Fuser_Accessed:$value,
                       Arg<MemRefOf<[Fuser_Element]>, "", [MemWrite]>:$buffer,
                       Variadic<Fuser_Offset>:$offsets, Fuser_Width:$width,
                       UnitAttr:$exchange);
  let assemblyFormat = [{
    (`exchange` $exchange^)? $value `,` $buffer `[` $offsets `:` type($offsets) `]`
    (`width` $width^)? attr-dict `:` type($value) `->` type($buffer)
  }];
  let hasVerifier = 1;
}

def Fuser_QuotientOp : Fuser_Op<"quotient", [Pure]> {
  let summary = "Divides an index by a size that the host knows";
  let description = [{
    `--fuser-build-loops` makes this op and `--fuser-lower-quotients` removes
    it. The divisor is defined outside the launch. The result is any value if
    the dividend is negative or the divisor is not positive.
  }];
  let arguments = (ins I32:$dividend, Index:$divisor);
  let results = (outs I32:$result);
  let assemblyFormat = "$dividend `by` $divisor attr-dict";
}

def Fuser_FaultOp : Fuser_Op<"fault"> {
  let summary = "Notes a fault if the condition holds in any lane";
  let description = [{
    `--fuser-build-loops` makes this op and `--fuser-lower-faults` removes it.
    The thread runs on. Without a message, the fault is an index out of range.
  }];
  let arguments = (ins AnyTypeOf<[I1, VectorOfRankAndType<[1], [I1]>]>:$condition,
                       OptionalAttr<StrAttr>:$message);
  let assemblyFormat =
      "$condition (`,` $message^)? attr-dict `:` type($condition)";
}

#endif // FUSER_DIALECT_FUSERLOOPOPS_TD
