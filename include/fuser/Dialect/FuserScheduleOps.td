// Kernels, stages and the transforms of iter domains.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERSCHEDULEOPS_TD
#define FUSER_DIALECT_FUSERSCHEDULEOPS_TD

include "fuser/Dialect/FuserInterfaces.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

def Fuser_KernelOp
    : Fuser_Op<"kernel", [IsolatedFromAbove, RecursiveMemoryEffects]> {
  let summary = "The ops that run as one GPU kernel";
  let description = [{
    `--fuser-segment` makes this op and `--fuser-lower-to-loops` removes it.
    The body holds stages, and arithmetic on scalars. `scheduler` names the
    scheduler that took the kernel, and `why` says why it ends where it does.
    `min_blocks` asks that so many blocks fit one multiprocessor.

    ```mlir
    %y = fuser.kernel "exp"(%a = %x : tensor<?xf32>) -> (tensor<?xf32>) {
      ...
      fuser.yield %b : tensor<?xf32>
    }
    ```
  }];
  let arguments = (ins StrAttr:$name, Variadic<Fuser_TensorOrScalar>:$inputs,
                       OptionalAttr<StrAttr>:$scheduler,
                       OptionalAttr<StrAttr>:$why,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$min_blocks);
  let results = (outs Variadic<Fuser_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
}

def Fuser_StageOp : Fuser_Op<"stage", [HasParent<"KernelOp">,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "One op of a kernel, with the loops that compute it";
  let description = [{
    `domain` takes one iter domain for each axis of the op's domain, transforms
    them and ends in the loops. All of the op's results share those loops. With
    no `domain`, the axes are serial loops.

    `memory` says where the results wait for their consumers, and `inline_at`
    how many of the outer loops the stage shares with them. A stage with no
    memory and no parallel loop is recomputed wherever it is read.

    `swizzle` spreads a shared buffer's columns over the banks: the 16-byte
    pieces of each 128-byte line are permuted, anew every so many lines.

    A stage allocates its results, so CSE never merges two stages.

    ```mlir
    %sum = fuser.stage "T1" inline_at(1) {
      %0 = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
    } domain(%i: !fuser.iter, %r: !fuser.iter<reduction>) {
      %ro, %ri = fuser.split %r by 128 : !fuser.iter<reduction>
      fuser.loops %i: grid_x, %ro: reduction serial, %ri: reduction block_x
    }
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<Fuser_MemoryTypeAttr>:$memory,
                       DefaultValuedAttr<I64Attr, "0">:$inline_at,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$swizzle);
  let results = (outs Res<Variadic<Fuser_Tensor>, "", [MemAlloc]>:$outputs);
  let regions = (region SizedRegion<1>:$body, MaxSizedRegion<1>:$domain);
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// Creates a stage at the builder's position and moves `op` into it. The
    /// caller redirects the uses of `op`.
    static StageOp wrap(OpBuilder &builder, Operation *op, StringRef name);

    TensorOpInterface getOp();
    /// The end of the domain; null if the stage has none.
    LoopsOp getLoops();
    /// Gives the stage its default domain if it has none.
    LoopsOp getOrCreateLoops();
    /// The ops that add an axis to the results, in the order of those axes.
    SmallVector<PartialOp> getPartials();
    /// The types that the results have, given the op's and the partial axes.
    SmallVector<Type> inferResultTypes();
  }];
}

class Fuser_IterOp<string mnemonic, list<Trait> traits = []>
    : Fuser_Op<mnemonic, traits # [Pure, HasParent<"StageOp">]>;

def Fuser_SplitOp
    : Fuser_IterOp<"split", [AllTypesMatch<["source", "outer", "inner"]>]> {
  let summary = "Splits an iter domain in two";
  let description = [{
    `source = outer * extent(inner) + inner`. The factor is the inner extent,
    or with `outer` the outer one. The other extent is rounded up.
  }];
  let arguments = (ins Fuser_IterType:$source, Optional<Index>:$factor,
                       OptionalAttr<I64Attr>:$static_factor,
                       UnitAttr:$factor_is_outer);
  let results = (outs Fuser_IterType:$outer, Fuser_IterType:$inner);
  let assemblyFormat = [{
    $source (`outer` $factor_is_outer^)? `by` custom<Factor>($factor, $static_factor)
    attr-dict `` custom<IterType>(type($source))
  }];
  let hasVerifier = 1;
}

def Fuser_MergeOp
    : Fuser_IterOp<"merge", [AllTypesMatch<["outer", "inner", "result"]>]> {
  let summary = "Merges two iter domains";
  let description = "`result = outer * extent(inner) + inner`.";
  let arguments = (ins Fuser_IterType:$outer, Fuser_IterType:$inner);
  let results = (outs Fuser_IterType:$result);
  let assemblyFormat =
      "$outer `,` $inner attr-dict `` custom<IterType>(type($outer))";
}

def Fuser_AlignOp : Fuser_IterOp<"align", [AllTypesMatch<["source", "result"]>]> {
  let summary = "Shifts each row so that its vectors are aligned in memory";
  let description = [{
    `result = source + (row * extent(source)) % multiple`. Splitting the result
    by `multiple` gives aligned vectors of a dense tensor, even where the rows'
    length is odd. `row` is read, not consumed.
  }];
  let arguments = (ins Fuser_IterType:$source, Fuser_IterType:$row,
                       ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<1024>]>:$multiple);
  let results = (outs Fuser_IterType:$result);
  let assemblyFormat = [{
    $source `in` $row `to` $multiple attr-dict
    `:` qualified(type($source)) `,` qualified(type($row))
  }];
  let hasVerifier = 1;
}

def Fuser_PartialOp : Fuser_IterOp<"partial"> {
  let summary = "Leaves a reduction axis unreduced";
  let description = [{
    The stage's results gain this axis, after the op's own, and hold partial
    states that a later stage merges. `rfactor` makes this op.
  }];
  let arguments = (ins Fuser_IterType:$source);
  let results = (outs Fuser_IterType:$result);
  let assemblyFormat =
      "$source attr-dict `:` qualified(type($source)) `->` qualified(type($result))";
  let hasVerifier = 1;
}

def Fuser_LoopsOp : Fuser_IterOp<"loops", [Terminator]> {
  let summary = "The loops of a stage, outermost first";
  let arguments = (ins Variadic<Fuser_IterType>:$iters,
                       Fuser_ParallelTypeArrayAttr:$parallel);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    SmallVector<ParallelType> getParallelTypes();
    void setLoops(ValueRange iters, ArrayRef<ParallelType> types);
  }];
}

#endif // FUSER_DIALECT_FUSERSCHEDULEOPS_TD
