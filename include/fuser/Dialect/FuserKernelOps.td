// The ops of host functions and kernels, between loops and the GPU dialect.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERKERNELOPS_TD
#define FUSER_DIALECT_FUSERKERNELOPS_TD

include "fuser/Dialect/FuserInterfaces.td"

def Fuser_Lanes : AnyTypeOf<[Fuser_Element, VectorOfRankAndType<[1], [Fuser_Element]>]>;

//===----------------------------------------------------------------------===//
// On the host
//===----------------------------------------------------------------------===//

def Fuser_Buffer : MemRefOf<[Fuser_Element]>;

class Fuser_Words<string size, string text> : Type<
    CPred<"$_self == ::mlir::MemRefType::get({" # size # "}, "
          "::mlir::IntegerType::get($_self.getContext(), 32))">,
    "memref<" # text # "xi32>", "::mlir::MemRefType">;

// By name, so that this dialect need not link LLVM's.
def Fuser_Pointer : Type<
    CPred<"$_self.getAbstractType().getName() == \"llvm.ptr\"">, "!llvm.ptr">;

def Fuser_TicketsOp : Fuser_Op<"tickets"> {
  let summary = "Counters in device memory, which hold zero";
  let description = [{
    No launch that may run at the same time has the same counters. A kernel
    must leave them at zero, for the next call.
  }];
  let arguments = (ins Index:$count);
  let results = (outs Res<Fuser_Words<"::mlir::ShapedType::kDynamic", "?">,
                          "", [MemAlloc]>:$result);
  let assemblyFormat = "$count attr-dict `:` type($result)";
}

def Fuser_FaultFlagOp : Fuser_Op<"fault_flag", [Pure]> {
  let summary = "The word in which a kernel stores 1 for an index out of range";
  let results = (outs Fuser_Words<"1", "1">:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Fuser_AddressOp : Fuser_Op<"address", [Pure]> {
  let summary = "The `!llvm.ptr` to a buffer's first element";
  let arguments = (ins StridedMemRefOf<[AnyInteger, AnyFloat]>:$source);
  let results = (outs Fuser_Pointer:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

//===----------------------------------------------------------------------===//
// Inside a gpu.launch
//===----------------------------------------------------------------------===//

def Fuser_AllocOp : Fuser_Op<"alloc"> {
  let summary = "A buffer in a thread's registers or a block's shared memory";
  let description = [{
    It lasts for the whole kernel, wherever the op stands. A shared buffer is
    16-byte aligned, and its size may be a value from outside the launch.

    ```mlir
    %tile = fuser.alloc shared "T3" : memref<1024xf32>
    ```
  }];
  let arguments = (ins Fuser_MemoryTypeAttr:$memory, StrAttr:$name,
                       Optional<Index>:$size);
  let results = (outs Res<MemRefRankOf<[Fuser_Element], [1]>, "",
                          [MemAlloc]>:$result);
  let assemblyFormat =
      "$memory $name (`[` $size^ `]`)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Fuser_LoadOp : Fuser_Op<"load"> {
  let summary = "Reads an element, or a vector of consecutive elements";
  let description = [{
    The offset counts elements from the buffer's first, whatever its rank and
    strides. A vector is aligned to its size, or to 16 bytes if it is larger.
    `readonly` says that nothing writes the buffer during the kernel.
  }];
  let arguments = (ins Arg<Fuser_Buffer, "", [MemRead]>:$buffer,
                       AnyTypeOf<[I32, I64]>:$offset, UnitAttr:$readonly);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    (`readonly` $readonly^)? $buffer `[` $offset `:` type($offset) `]` attr-dict
    `:` type($buffer) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Fuser_StoreOp : Fuser_Op<"store"> {
  let summary = "Writes an element, or a vector of consecutive elements";
  let arguments = (ins AnyType:$value,
                       Arg<Fuser_Buffer, "", [MemWrite]>:$buffer,
                       AnyTypeOf<[I32, I64]>:$offset);
  let assemblyFormat = [{
    $value `,` $buffer `[` $offset `:` type($offset) `]` attr-dict
    `:` type($value) `->` type($buffer)
  }];
  let hasVerifier = 1;
}

def Fuser_AllReduceOp : Fuser_Op<"all_reduce",
    [IsolatedFromAbove, AttrSizedOperandSegments]> {
  let summary = "Combines one tuple of states from each of a group of threads";
  let description = [{
    The group is the threads that differ only in the coordinates `over`. Every
    thread of the launch reaches this op, and those with nothing to add pass
    `identities`. The combiner takes two tuples of the states' own types. Every
    thread of a group gets the same bits, and `valid` is true.

    Over a grid coordinate that needs a cooperative launch, unless `last_block`
    is set: then only the block of each group that arrives last gets the
    result, and `valid` is true in it alone. If the op runs more than once in
    a launch, `round` numbers the runs, below `rounds`, a value from outside
    the launch.

    A cluster is a run of consecutive blocks along x: `cluster` is
    `block_id x % cluster size`, and `grid_x` is the quotient.

    `--fuser-lower-to-loops` makes this op and `--fuser-lower-reductions`
    removes it.
  }];
  let arguments = (ins Variadic<Fuser_Lanes>:$states,
                       Fuser_ParallelTypeArrayAttr:$over, ArrayAttr:$identities,
                       UnitAttr:$last_block,
                       Optional<AnyTypeOf<[I32, I64]>>:$round,
                       Optional<Index>:$rounds);
  let results = (outs Variadic<Fuser_Lanes>:$combined, I1:$valid);
  let regions = (region SizedRegion<1>:$combiner);
  let assemblyFormat = [{
    $states `over` `` custom<ParallelTypes>($over) `identity` $identities
    (`last_block` $last_block^)?
    (`round` $round^ `:` type($round) `of` $rounds)? attr-dict
    `:` functional-type($states, results) $combiner
  }];
  let hasRegionVerifier = 1;
}

#endif // FUSER_DIALECT_FUSERKERNELOPS_TD
