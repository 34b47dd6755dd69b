// The schedule primitives, as ops of the Transform dialect.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_TRANSFORMOPS_SCHEDULEOPS_TD
#define FUSER_TRANSFORMOPS_SCHEDULEOPS_TD

include "fuser/Dialect/FuserBase.td"
include "mlir/Dialect/Transform/IR/TransformDialect.td"
include "mlir/Dialect/Transform/IR/TransformTypes.td"
include "mlir/Dialect/Transform/Interfaces/TransformInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Fuser_TransformOp<string mnemonic, list<Trait> traits = []>
    : Op<Transform_Dialect, "fuser." # mnemonic, traits # [
        DeclareOpInterfaceMethods<TransformOpInterface>,
        DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let cppNamespace = "::mlir::fuser::script";
}

// A handle is one tensor of a kernel. No primitive erases a tensor, so none
// consumes its handles.
class Fuser_PrimitiveOp<string mnemonic, string format>
    : Fuser_TransformOp<mnemonic> {
  let assemblyFormat = format # " attr-dict";
  let extraClassDeclaration = "::llvm::LogicalResult run(Step &step);";
  let extraClassDefinition = [{
    ::mlir::DiagnosedSilenceableFailure $cppClass::apply(
        ::mlir::transform::TransformRewriter &,
        ::mlir::transform::TransformResults &results,
        ::mlir::transform::TransformState &state) {
      return Step::apply(*this, results, state,
                         [&](Step &step) { return run(step); });
    }
    void $cppClass::getEffects(
        ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &effects) {
      getHandleEffects(*this, effects);
      ::mlir::transform::modifiesPayload(effects);
    }
  }];
}

defvar Tensor = Transform_AnyValue;
defvar Selection = Variadic<Transform_AnyValue>;

def TensorOp : Fuser_TransformOp<"tensor"> {
  let summary = "Finds a tensor by its name";
  let description = [{
    Gives a result of the stage with this name, or else a kernel's input, in the
    one function at or under `root` that has it. `kernel` says whose input is
    meant, where several kernels read the tensor.

    ```mlir
    %sum = transform.fuser.tensor "T1" in %module
    ```
  }];
  let arguments = (ins Transform_AnyOpType:$root, StrAttr:$tensor_name,
                       DefaultValuedAttr<I32Attr, "0">:$number,
                       OptionalAttr<I32Attr>:$kernel);
  let results = (outs Tensor:$tensor);
  let assemblyFormat = [{
    $tensor_name (`result` $number^)? (`kernel` $kernel^)? `in` $root attr-dict
  }];
}

def VerifyOp : Fuser_PrimitiveOp<"verify", "$tensor"> {
  let summary = "Checks that the schedules in a tensor's function are legal";
  let arguments = (ins Tensor:$tensor);
}

//===----------------------------------------------------------------------===//
// One tensor's loops
//===----------------------------------------------------------------------===//

def SplitOp : Fuser_PrimitiveOp<"split",
    "$tensor `axis` $axis (`outer` $outer^)? `by` $factor"> {
  let summary = "Splits an axis in two";
  let description = [{
    The factor is the inner extent, or with `outer` the outer one. It is an
    integer, or a size such as `"ceilDiv(T0.size(1), 4)"`.
  }];
  let arguments = (ins Tensor:$tensor, I64Attr:$axis, UnitAttr:$outer,
                       AnyAttrOf<[I64Attr, StrAttr]>:$factor);
}

def MergeOp : Fuser_PrimitiveOp<"merge", "$tensor `axis` $axis"> {
  let summary = "Merges an axis with the next one";
  let arguments = (ins Tensor:$tensor, I64Attr:$axis);
}

def ReorderOp : Fuser_PrimitiveOp<"reorder",
    "$tensor `axes` $axes `to` $positions"> {
  let summary = "Moves axes to new positions; the others keep their order";
  let arguments = (ins Tensor:$tensor, DenseI64ArrayAttr:$axes,
                       DenseI64ArrayAttr:$positions);
  let hasVerifier = 1;
}

def ParallelizeOp : Fuser_PrimitiveOp<"parallelize",
    "$tensor `axis` $axis $parallel"> {
  let summary = "Says how an axis runs";
  let arguments = (ins Tensor:$tensor, I64Attr:$axis,
                       Fuser_ParallelTypeAttr:$parallel);
}

def AlignOp : Fuser_PrimitiveOp<"align",
    "$tensor `axis` $axis `in` $row `to` $multiple"> {
  let summary = "Shifts an axis in each row, as `fuser.align` describes";
  let arguments = (ins Tensor:$tensor, I64Attr:$axis, I64Attr:$row,
                       I64Attr:$multiple);
}

//===----------------------------------------------------------------------===//
// New tensors
//===----------------------------------------------------------------------===//

def RfactorOp : Fuser_PrimitiveOp<"rfactor", "$tensor `axes` $axes"> {
  let summary = "Reduces some axes in a new tensor before this one";
  let arguments = (ins Tensor:$tensor, DenseI64ArrayAttr:$axes);
  let results = (outs Tensor:$partial);
}

class Fuser_CacheOp<string mnemonic, string text>
    : Fuser_PrimitiveOp<mnemonic, "$tensor"> {
  let summary = text;
  let arguments = (ins Tensor:$tensor);
  let results = (outs Tensor:$cache);
}
def CacheAfterOp : Fuser_CacheOp<"cache_after",
    "Makes a tensor's consumers read a copy of it">;
def CacheBeforeOp : Fuser_CacheOp<"cache_before",
    "Moves a tensor's op into a new tensor, which this one copies">;
def CacheForkOp : Fuser_CacheOp<"cache_fork",
    "Makes a copy of an output the output">;

//===----------------------------------------------------------------------===//
// Memory and the launch
//===----------------------------------------------------------------------===//

def SetMemoryTypeOp : Fuser_PrimitiveOp<"set_memory_type", "$tensor $memory"> {
  let summary = "Says where a tensor waits for its consumers";
  let arguments = (ins Tensor:$tensor, Fuser_MemoryTypeAttr:$memory);
}

def SwizzleOp : Fuser_PrimitiveOp<"swizzle", "$tensor `every` $period"> {
  let summary = "Spreads a shared tensor's columns over the banks";
  let arguments = (ins Tensor:$tensor, I64Attr:$period);
}

def SortWithOp : Fuser_PrimitiveOp<"sort_with", "$tensor $algorithm"> {
  let summary = "Names the algorithm of a sort or a top-k";
  let arguments = (ins Tensor:$tensor, Fuser_SortAlgorithmAttr:$algorithm);
}

def ConfigureKernelOp : Fuser_PrimitiveOp<"configure_kernel",
    "$tensor (`scheduler` $scheduler^)? (`min_blocks` $min_blocks^)?"> {
  let summary = "Labels a kernel, and asks that so many blocks fit one SM";
  let arguments = (ins Tensor:$tensor, OptionalAttr<StrAttr>:$scheduler,
      OptionalAttr<ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<32>]>>:$min_blocks);
}

def AssumeOp : Fuser_PrimitiveOp<"assume", [{
    $size (`min` $min^)? (`max` $max^)? (`multiple_of` $multiple^)? `for` $tensor
  }]> {
  let summary = "Guards a fact about a size, which the examples must meet";
  let arguments = (ins Tensor:$tensor, StrAttr:$size, OptionalAttr<I64Attr>:$min,
                       OptionalAttr<I64Attr>:$max, OptionalAttr<I32Attr>:$multiple);
}

//===----------------------------------------------------------------------===//
// Many tensors. With no selection, all those of the reference's kernel.
//===----------------------------------------------------------------------===//

def TransformLikeOp : Fuser_PrimitiveOp<"transform_like",
    "$tensor (`on` $selected^)?"> {
  let summary = "Gives tensors the splits, merges and order of this one";
  let arguments = (ins Tensor:$tensor, Selection:$selected);
}

def ParallelizeLikeOp : Fuser_PrimitiveOp<"parallelize_like",
    "$tensor (`first` $count^)? (`types` $parallel^)? (`on` $selected^)?"> {
  let summary = "Copies this tensor's parallel types to the axes like its own";
  let arguments = (ins Tensor:$tensor, Selection:$selected,
                       OptionalAttr<I64Attr>:$count,
                       OptionalAttr<Fuser_ParallelTypeArrayAttr>:$parallel);
}

def InlineMostOp : Fuser_PrimitiveOp<"inline_most",
    "$tensor (`on` $selected^)?"> {
  let summary = "Inlines tensors of this one's kernel as deep as is legal";
  let arguments = (ins Tensor:$tensor, Selection:$selected);
}

def InlineAtOp : Fuser_PrimitiveOp<"inline_at",
    "$tensor `at` $position (`best_effort` $best_effort^)? (`on` $selected^)?"> {
  let summary = "Inlines tensors at the loop that matches one of this one's";
  let arguments = (ins Tensor:$tensor, Selection:$selected, I64Attr:$position,
                       UnitAttr:$best_effort);
}

def ComputeAtOp : Fuser_PrimitiveOp<"compute_at",
    "$tensor `in` $consumer `at` $position"> {
  let summary = "Schedules a tensor like a consumer, and inlines it there";
  let arguments = (ins Tensor:$tensor, Tensor:$consumer, I64Attr:$position);
}

#endif // FUSER_TRANSFORMOPS_SCHEDULEOPS_TD
