// Sizes, and the ops on tensors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSEROPS_TD
#define FUSER_DIALECT_FUSEROPS_TD

include "fuser/Dialect/FuserInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

class Fuser_AxisQueryOp<string mnemonic> : Fuser_Op<mnemonic, [Pure]> {
  let arguments = (ins AnyRankedTensor:$source, I64Attr:$axis);
  let results = (outs Index:$result);
  let assemblyFormat = "$source `,` $axis attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Fuser_DimOp : Fuser_AxisQueryOp<"dim"> {
  let summary = "The extent of one axis";
  let hasFolder = 1;
}

def Fuser_StrideOp : Fuser_AxisQueryOp<"stride"> {
  let summary = "The stride of one axis of a function argument, in elements";
}

def Fuser_CheckOp : Fuser_Op<"check"> {
  let summary = "Rejects the call unless two sizes are related";
  let description = [{
    The message names the two values as `{0}` and `{1}`. Nothing is a multiple
    of zero. `--fuser-normalize` writes one check for each assumption that an
    op makes, and later passes rely on them.

    ```mlir
    fuser.check %a eq %b, "axis 1 of T0 has extent {0}, but that of T1 has {1}"
    ```
  }];
  let arguments = (ins Index:$lhs, Fuser_RelationAttr:$relation, Index:$rhs,
                       StrAttr:$message);
  let assemblyFormat = "$lhs $relation $rhs `,` $message attr-dict";
  let hasCanonicalizeMethod = 1;
}

def Fuser_CheckContiguousOp : Fuser_Op<"check_contiguous"> {
  let summary = "Rejects the call unless an argument's axes are dense";
  let description = [{
    `order` lists the axes that have a stride, from the largest stride to the
    smallest. Each of `axes` must step over exactly the axis that follows it
    there. `--fuser-normalize` turns this op into `fuser.check`s.
  }];
  let arguments = (ins AnyRankedTensor:$source, DenseI64ArrayAttr:$axes,
                       DenseI64ArrayAttr:$order);
  let assemblyFormat =
      "$source `axes` $axes `order` $order attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Fuser_GuardOp : Fuser_Op<"guard"> {
  let summary = "States what this variant assumes about a size";
  let description = [{
    A call that fails a guard is valid, and needs another variant.

    ```mlir
    fuser.guard %n min 2049 max 4096 multiple_of 8
    ```
  }];
  let arguments = (ins Index:$value, OptionalAttr<I64Attr>:$min,
                       OptionalAttr<I64Attr>:$max,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$multiple_of);
  let assemblyFormat = [{
    $value oilist(`min` $min | `max` $max | `multiple_of` $multiple_of) attr-dict
  }];
}

def Fuser_GuardLayoutOp : Fuser_Op<"guard_layout"> {
  let summary = "States the layout that this variant assumes of an argument";
  let arguments = (ins AnyTypeOf<[AnyRankedTensor, AnyMemRef]>:$source,
                       Fuser_LayoutAttr:$layout);
  let assemblyFormat = "$source `,` $layout attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Fuser_YieldOp : Fuser_Op<"yield", [Pure, Terminator, ReturnLike]> {
  let summary = "Gives the values of a region";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

//===----------------------------------------------------------------------===//
// Elementwise
//===----------------------------------------------------------------------===//

def Fuser_MapOp : Fuser_TensorOp<"map", ["buildElements"], [IsolatedFromAbove]> {
  let summary = "Applies a scalar function to each element";
  let description = [{
    The tensor operands have one shape; a scalar operand is the same for every
    element. The body holds `arith` and `math` ops. `--fuser-normalize` makes a
    map of each elementwise op on tensors.

    ```mlir
    %y = fuser.map %x, %s : (tensor<?xf32>, f32) -> tensor<?xf32> {
    ^bb0(%a: f32, %b: f32):
      %p = arith.mulf %a, %b : f32
      fuser.yield %p : f32
    }
    ```
  }];
  let arguments = (ins Variadic<Fuser_TensorOrScalar>:$inputs);
  let results = (outs Variadic<Fuser_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat =
      "$inputs attr-dict `:` functional-type($inputs, $outputs) $body";
  let hasRegionVerifier = 1;
}

def Fuser_PrintOp : Fuser_Op<"print", [Pure, AllTypesMatch<["source", "result"]>,
    DeclareOpInterfaceMethods<Fuser_TensorOpInterface, ["buildElements"]>]> {
  let summary = "The same tensor; a kernel prints each element that it computes";
  let description = [{
    ```mlir
    %y = fuser.print "logits" %x : tensor<?xf32>
    ```
  }];
  let arguments = (ins StrAttr:$label, Fuser_Tensor:$source);
  let results = (outs Fuser_Tensor:$result);
  let assemblyFormat = "$label $source attr-dict `:` type($source)";
}

def Fuser_AssertOp : Fuser_TensorOp<"assert", ["buildElements"],
    [AllElementTypesMatch<["source", "result"]>]> {
  let summary = "The same tensor; a kernel stops where a condition is false";
  let description = [{
    The condition has the tensor's shape. It is tested for the elements that
    are computed, and a failure is an assertion on the device.

    ```mlir
    %y = fuser.assert %x if %ok, "x must be positive"
        : (tensor<?xf32>, tensor<?xi1>) -> tensor<?xf32>
    ```
  }];
  let arguments = (ins Fuser_Tensor:$source, RankedTensorOf<[I1]>:$condition,
                       StrAttr:$message);
  let results = (outs Fuser_Tensor:$result);
  let assemblyFormat = [{
    $source `if` $condition `,` $message attr-dict
    `:` functional-type(operands, $result)
  }];
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

class Fuser_ShapeOp<string mnemonic, string syntax, list<string> methods,
                    list<Trait> traits = [Fuser_View]>
    : Fuser_TensorOp<mnemonic, methods,
                     traits # [AllElementTypesMatch<["source", "result"]>]> {
  let results = (outs Fuser_Tensor:$result);
  let assemblyFormat =
      "$source " # syntax # " attr-dict `:` type($source) `->` type($result)";
}

def Fuser_CopyOp : Fuser_ShapeOp<"copy", "", [], []> {
  let summary = "The same elements, in storage of their own";
  let description = "The cache primitives make this op.";
  let arguments = (ins Fuser_Tensor:$source);
}

def Fuser_RetypeOp : Fuser_ShapeOp<"retype", "", []> {
  let summary = "The same tensor, with more or fewer static sizes in its type";
  let arguments = (ins Fuser_Tensor:$source);
  let hasFolder = 1;
}

def Fuser_BroadcastOp
    : Fuser_ShapeOp<"broadcast", "`axes` $axes", ["getAxisMap"]> {
  let summary = "Adds axes of extent 1";
  let description = [{
    ```mlir
    %y = fuser.broadcast %x axes [0] : tensor<?xf32> -> tensor<1x?xf32>
    ```
  }];
  let arguments = (ins Fuser_Tensor:$source, DenseI64ArrayAttr:$axes);
  let hasFolder = 1;
}

def Fuser_ExpandOp : Fuser_ShapeOp<"expand",
    "`axes` $axes `to` custom<DynamicIndexList>($sizes, $static_sizes)",
    ["getAxisMap", "getDomain", "addSizeChecks"]> {
  let summary = "Stretches axes of extent 1";
  let description = [{
    ```mlir
    %z = fuser.expand %y axes [0] to [%m] : tensor<1x?xf32> -> tensor<?x?xf32>
    ```
  }];
  let arguments = (ins Fuser_Tensor:$source, DenseI64ArrayAttr:$axes,
                       Variadic<Index>:$sizes, DenseI64ArrayAttr:$static_sizes);
  let hasFolder = 1;
}

def Fuser_SqueezeOp
    : Fuser_ShapeOp<"squeeze", "`axes` $axes", ["getAxisMap", "addSizeChecks"]> {
  let summary = "Removes axes of extent 1";
  let arguments = (ins Fuser_Tensor:$source, DenseI64ArrayAttr:$axes);
  let hasFolder = 1;
}

def Fuser_PermuteOp : Fuser_ShapeOp<"permute", "`order` $order", ["getAxisMap"]> {
  let summary = "Reorders axes: axis `i` of the result is axis `order[i]`";
  let arguments = (ins Fuser_Tensor:$source, DenseI64ArrayAttr:$order);
  let hasFolder = 1;
}

def Fuser_ReshapeOp : Fuser_ShapeOp<"reshape",
    "`to` custom<DynamicIndexList>($sizes, $static_sizes)",
    ["getAxisMap", "getDomain", "getAccess", "addSizeChecks"]> {
  let summary = "The same elements in row-major order, under another shape";
  let description = [{
    One literal size may be -1, which stands for whatever is left.

    ```mlir
    %y = fuser.reshape %x to [%n, 32, -1] : tensor<?x?xf32> -> tensor<?x32x?xf32>
    ```
  }];
  let arguments = (ins Fuser_Tensor:$source, Variadic<Index>:$sizes,
                       DenseI64ArrayAttr:$static_sizes);
  let hasFolder = 1;
}

def Fuser_SliceOp : Fuser_ShapeOp<"slice", [{
      `axes` $axes `offsets` custom<DynamicIndexList>($offsets, $static_offsets)
      `sizes` custom<DynamicIndexList>($sizes, $static_sizes) `steps` $steps
    }], ["getAxisMap", "getDomain", "getAccess", "addSizeChecks"],
    [Fuser_View, AttrSizedOperandSegments]> {
  let summary = "Takes evenly spaced elements along some axes";
  let description = [{
    Element `i` comes from `offset + i * step`, which must exist. A step may be
    negative.

    ```mlir
    %y = fuser.slice %x axes [1] offsets [%h] sizes [%h] steps [1]
        : tensor<?x?xf32> -> tensor<?x?xf32>
    ```
  }];
  let arguments = (ins Fuser_Tensor:$source, DenseI64ArrayAttr:$axes,
                       Variadic<Index>:$offsets,
                       DenseI64ArrayAttr:$static_offsets,
                       Variadic<Index>:$sizes, DenseI64ArrayAttr:$static_sizes,
                       DenseI64ArrayAttr:$steps);
}

def Fuser_PadOp : Fuser_ShapeOp<"pad", [{
      `axes` $axes `low` custom<DynamicIndexList>($low, $static_low)
      `high` custom<DynamicIndexList>($high, $static_high) `with` $value
    }], ["getAxisMap", "getDomain", "getAccess", "addSizeChecks", "buildElements"],
    [AttrSizedOperandSegments,
     TypesMatchWith<"the value is an element", "source", "value",
                    "::llvm::cast<ShapedType>($_self).getElementType()">]> {
  let summary = "Surrounds a tensor with a value; a negative width crops it";
  let description = [{
    ```mlir
    %y = fuser.pad %x axes [0] low [1] high [%n] with %zero
        : tensor<?xf32> -> tensor<?xf32>
    ```
  }];
  let arguments = (ins Fuser_Tensor:$source, Fuser_Element:$value,
                       DenseI64ArrayAttr:$axes, Variadic<Index>:$low,
                       DenseI64ArrayAttr:$static_low, Variadic<Index>:$high,
                       DenseI64ArrayAttr:$static_high);
}

def Fuser_ExtendOp : Fuser_ShapeOp<"extend", [{
      `by` $border `axes` $axes `low` custom<DynamicIndexList>($low, $static_low)
      `high` custom<DynamicIndexList>($high, $static_high)
    }], ["getAxisMap", "getDomain", "getAccess", "addSizeChecks"],
    [AttrSizedOperandSegments]> {
  let summary = "Surrounds a tensor with its own elements";
  let description = [{
    `a b c` with a width of 2 at its low end is `b c a b c` by `wrap`,
    `a a a b c` by `edge` and `c b a b c` by `reflect`. A width wraps or reflects
    at most once. A negative one crops the extended tensor, so opposite widths
    shift it: this rolls a vector by one place.

    ```mlir
    %y = fuser.extend %x by wrap axes [0] low [1] high [-1]
        : tensor<?xf32> -> tensor<?xf32>
    ```
  }];
  let arguments = (ins Fuser_Tensor:$source, Fuser_BorderAttr:$border,
                       DenseI64ArrayAttr:$axes, Variadic<Index>:$low,
                       DenseI64ArrayAttr:$static_low, Variadic<Index>:$high,
                       DenseI64ArrayAttr:$static_high);
}

def Fuser_UnfoldOp : Fuser_ShapeOp<"unfold",
    "`axis` $axis `size` $size `step` $step",
    ["getAxisMap", "getDomain", "getAccess", "addSizeChecks"], []> {
  let summary = "The windows along one axis, whose elements are a new last axis";
  let description = [{
    Element `k` of window `i` comes from `i * step + k`.

    ```mlir
    %y = fuser.unfold %x axis 0 size 3 step 2 : tensor<?xf32> -> tensor<?x3xf32>
    ```
  }];
  let arguments = (ins Fuser_Tensor:$source, I64Attr:$axis,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$size,
                       ConfinedAttr<I64Attr, [IntPositive]>:$step);
}

def Fuser_CatOp : Fuser_TensorOp<"cat",
    ["getAxisMap", "getDomain", "getAccess", "buildElements"],
    [SameOperandsAndResultElementType]> {
  let summary = "Joins tensors along one axis";
  let arguments = (ins Variadic<Fuser_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Fuser_Tensor:$result);
  let assemblyFormat =
      "$inputs `axis` $axis attr-dict `:` functional-type($inputs, $result)";
}

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

defvar Fuser_SourceMethods = ["getDomain", "addSizeChecks", "buildElements"];

def Fuser_FullOp : Fuser_TensorOp<"full", ["getDomain", "addSizeChecks"],
    [TypesMatchWith<"the value is an element", "result", "value",
                    "::llvm::cast<ShapedType>($_self).getElementType()">]> {
  let summary = "A tensor of one value";
  let description = [{
    ```mlir
    %y = fuser.full %one [%n, 4] : tensor<?x4xf32>
    ```
  }];
  let arguments = (ins Fuser_Element:$value, Variadic<Index>:$sizes,
                       DenseI64ArrayAttr:$static_sizes);
  let results = (outs Fuser_Tensor:$result);
  let assemblyFormat = [{
    $value custom<DynamicIndexList>($sizes, $static_sizes) attr-dict
    `:` type($result)
  }];
}

def Fuser_IotaOp : Fuser_TensorOp<"iota", Fuser_SourceMethods> {
  let summary = "A tensor of each element's index along one axis";
  let description = [{
    ```mlir
    %columns = fuser.iota [%m, %n] axis 1 : tensor<?x?xi64>
    ```
  }];
  let arguments = (ins Variadic<Index>:$sizes, DenseI64ArrayAttr:$static_sizes,
                       I64Attr:$axis);
  let results = (outs Fuser_IndexTensor:$result);
  let assemblyFormat = [{
    custom<DynamicIndexList>($sizes, $static_sizes) `axis` $axis attr-dict
    `:` type($result)
  }];
}

def Fuser_Word : AnyTypeOf<[I64, 0DTensorOf<[I64]>]>;

def Fuser_RandomOp : Fuser_TensorOp<"random", Fuser_SourceMethods> {
  let summary = "A tensor of random bits";
  let description = [{
    The element at row-major position `p` is word `p % 4` of Philox4x32-10 with
    the key `seed` and the counter (`offset`, `p / 4`), low words first.

    ```mlir
    %bits = fuser.random [%n] seed %s offset %o : (i64, tensor<i64>) -> tensor<?xi32>
    ```
  }];
  let arguments = (ins Fuser_Word:$seed, Fuser_Word:$offset,
                       Variadic<Index>:$sizes, DenseI64ArrayAttr:$static_sizes);
  let results = (outs RankedTensorOf<[I32]>:$result);
  let assemblyFormat = [{
    custom<DynamicIndexList>($sizes, $static_sizes) `seed` $seed `offset` $offset
    attr-dict `:` `(` type($seed) `,` type($offset) `)` `->` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Indexing
//===----------------------------------------------------------------------===//

def Fuser_GatherOp : Fuser_TensorOp<"gather",
    ["getAxisMap", "getAccess", "buildElements"],
    [AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Takes the elements that `indices` names along one axis";
  let description = [{
    The result has the shape of `indices`, as has `source` off that axis. An
    index out of range reads nothing and raises the fault flag.
  }];
  let arguments = (ins Fuser_Tensor:$source, Fuser_IndexTensor:$indices,
                       I64Attr:$axis);
  let results = (outs Fuser_Tensor:$result);
  let assemblyFormat = [{
    $source `,` $indices `axis` $axis attr-dict
    `:` functional-type(operands, $result)
  }];
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

class Fuser_ReductionOp<string mnemonic, list<string> methods = [],
                        list<Trait> traits = [], list<string> builds = []>
    : Fuser_TensorOp<mnemonic, methods # ["getIterKinds"], traits #
        [DeclareOpInterfaceMethods<Fuser_ReductionOpInterface, builds>]>;

def Fuser_ReduceOp
    : Fuser_ReductionOp<"reduce", ["addSizeChecks"], [IsolatedFromAbove]> {
  let summary = "Combines the elements along some axes";
  let description = [{
    The combiner is built in, or is a region that takes two tuples and must be
    associative and commutative. `max` and `min` propagate NaN. Unless they
    are given an `identity` they reject an empty axis, as does a reduction
    marked `nonempty`.

    ```mlir
    %sum = fuser.reduce add %x axes [1] : (tensor<?x?xf32>) -> tensor<?xf32>
    %any = fuser.reduce %b axes [0] identity [false] : (tensor<?xi1>) -> tensor<i1> {
    ^bb0(%lhs: i1, %rhs: i1):
      %or = arith.ori %lhs, %rhs : i1
      fuser.yield %or : i1
    }
    ```
  }];
  let arguments = (ins OptionalAttr<Fuser_CombinerAttr>:$kind,
                       Variadic<Fuser_Tensor>:$inputs, DenseI64ArrayAttr:$axes,
                       OptionalAttr<ArrayAttr>:$identities, UnitAttr:$nonempty);
  let results = (outs Variadic<Fuser_Tensor>:$outputs);
  let regions = (region MaxSizedRegion<1>:$combiner);
  let assemblyFormat = [{
    `` custom<Combiner>($kind) $inputs `axes` $axes (`identity` $identities^)?
    (`nonempty` $nonempty^)? attr-dict `:` functional-type($inputs, $outputs)
    ($combiner^)?
  }];
  let hasRegionVerifier = 1;
}

def Fuser_WelfordOp
    : Fuser_ReductionOp<"welford", ["getAxisMap"], [AttrSizedOperandSegments],
                        ["buildMeeting"]> {
  let summary = "The average, sum of squared deviations and count, in one pass";
  let description = [{
    With one input it reduces values. With three it merges partial states,
    which is what `rfactor` makes. `init` is a state to start from.

    ```mlir
    %avg, %m2, %n = fuser.welford %x axes [1]
        : (tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xi64>)
    ```
  }];
  let arguments = (ins Variadic<Fuser_Tensor>:$inputs,
                       Variadic<Fuser_Tensor>:$init, DenseI64ArrayAttr:$axes);
  let results = (outs RankedTensorOf<[F16, BF16, F32, F64]>:$average,
                      RankedTensorOf<[F16, BF16, F32, F64]>:$m2,
                      RankedTensorOf<[I64]>:$count);
  let assemblyFormat = [{
    $inputs `axes` $axes (`init` `(` $init^ `:` type($init) `)`)? attr-dict
    `:` functional-type($inputs, results)
  }];
}

def Fuser_MaxSumExpOp
    : Fuser_ReductionOp<"max_sum_exp", [], [], ["buildMeeting"]> {
  let summary = "The maximum `m` and the sum of `exp(x - m)`, in one pass";
  let description = [{
    `--fuser-online-softmax` makes this op. With two inputs it merges partial
    states. Where the maximum is -inf the sum is 0. With the attribute
    `fuser.coarse`, the exponentials are those of `fastmath<afn>`.
  }];
  let arguments = (ins Variadic<RankedTensorOf<[F32, F64]>>:$inputs,
                       DenseI64ArrayAttr:$axes);
  let results = (outs RankedTensorOf<[F32, F64]>:$max,
                      RankedTensorOf<[F32, F64]>:$sum);
  let assemblyFormat =
      "$inputs `axes` $axes attr-dict `:` functional-type($inputs, results)";
  let extraClassDeclaration = [{
    /// The flags of its exponentials.
    ::mlir::arith::FastMathFlags getFastMathFlags();
  }];
}

#endif // FUSER_DIALECT_FUSEROPS_TD
