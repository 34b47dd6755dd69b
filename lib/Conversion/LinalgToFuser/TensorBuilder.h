//===- TensorBuilder.h - Creates fuser ops from symbolic sizes --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_LINALGTOFUSER_TENSORBUILDER_H
#define FUSER_LIB_CONVERSION_LINALGTOFUSER_TENSORBUILDER_H

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/SizeAnalysis.h"
#include "fuser/Builders/DataType.h"
#include "fuser/Dialect/FuserOps.h"

namespace mlir::fuser::importer {

using Shape = SmallVector<Expr>;
using Values = SmallVector<Value>;

/// Whether fuser ops take tensors, or scalars, of this type.
bool isSupportedType(Type type);
/// The type that sums of such elements are computed in.
Type getWideType(Type element);

/// The builders' name for a supported element type.
build::DataType getDataType(Type element, bool isUnsigned);

/// Creates tensor ops, and works out their sizes. An op that would change
/// nothing is not created.
///
/// Producers compute their sizes in many ways: with `index` or `i32` values,
/// behind clamps, or in small tensors. Here all of those are polynomials, so a
/// size that is computed twice is still one size.
class TensorBuilder : public LaneBuilder {
public:
  /// No op that `sizes` has seen may be erased while the builder lives.
  explicit TensorBuilder(SizeAnalysis &sizes)
      : LaneBuilder(sizes.getFunction().getLoc(),
                    sizes.getFunction().getContext()),
        sizes(sizes) {}

  void moveBefore(Operation *op) {
    setInsertionPoint(op);
    setLoc(op->getLoc());
  }

  // Sizes, in Indices.cpp.

  Expr number(int64_t value) { return sizes.getContext().getConstant(value); }
  Expr multiply(ArrayRef<Expr> factors);
  Shape getShape(Value tensor);
  /// The value of an integer that the host has.
  Expr getSize(OpFoldResult size, int depth = 0);
  Shape getSizes(ArrayRef<OpFoldResult> list);
  /// The element of an integer tensor, if it follows from its index; else null.
  Expr getElement(Value tensor, ArrayRef<Expr> index);
  Value materialize(Expr size);
  /// Rejects the call unless the relation holds. Later sizes rely on it.
  void check(Expr lhs, Relation relation, Expr rhs, const Twine &message);
  bool isEqual(Expr lhs, Expr rhs);

  // Sources and views.

  Value full(Value element, ArrayRef<Expr> shape);
  Value iota(Type element, int64_t axis, ArrayRef<Expr> shape);
  Value permute(Value source, ArrayRef<int64_t> order);
  Value broadcast(Value source, ArrayRef<int64_t> axes);
  /// Adds `axes` and stretches them, to give `shape`.
  Value stretch(Value source, ArrayRef<int64_t> axes, ArrayRef<Expr> shape);
  Value squeeze(Value source, ArrayRef<int64_t> axes);
  Value reshape(Value source, ArrayRef<Expr> shape);
  /// Makes one axis of the `count` that start at `axis`.
  Value merge(Value source, int64_t axis, int64_t count);
  Value retype(Value source, Type type);
  Value slice(Value source, int64_t axis, Expr offset, Expr size,
              int64_t step = 1);
  Value flip(Value source, int64_t axis);
  Value unfold(Value source, int64_t axis, int64_t size, int64_t step);
  Value pad(Value source, int64_t axis, Expr low, Expr high, Value element);
  /// Puts `step - 1` copies of `element` after each element along `axis`.
  Value spaceOut(Value source, int64_t axis, int64_t step, Value element);
  Value cat(ValueRange pieces, int64_t axis);
  /// `whole`, with `part` in place of a slice. The steps are positive.
  Value insert(Value part, Value whole, ArrayRef<Expr> offsets,
               ArrayRef<int64_t> steps);
  using LaneBuilder::insert;

  // Computations.

  /// Constant inputs move into the body.
  MapOp mapAll(ValueRange inputs,
               function_ref<Values(LaneBuilder &, ValueRange)> buildBody);
  Value map(ValueRange inputs,
            function_ref<Value(LaneBuilder &, ValueRange)> buildBody);
  /// Converts between floats, or between signed integers.
  Value castTo(Value tensor, Type element);
  Value gather(Value source, Value indices, int64_t axis);
  /// Takes i32 positions.
  Value reduceRange(Combiner kind, Value source, Value begin, Value end,
                    int64_t axis);
  Value scan(Combiner kind, Value source, int64_t axis);
  /// Reduces with the arith op of this name, which `getIdentityOf` must know.
  Value reduce(Value source, ArrayRef<int64_t> axes, StringRef combiner);
  Value softmax(Value source, int64_t axis);

  RankedTensorType getType(ArrayRef<Expr> shape, Type element);
  RankedTensorType getReducedType(Value source, ArrayRef<int64_t> axes);

private:
  Expr update(Expr size);
  Expr getElement(Value tensor, ArrayRef<Expr> index, int &budget);
  std::pair<Values, SmallVector<int64_t>> toMixed(ArrayRef<Expr> list);
  template <typename Op, typename... Arguments>
  Value createView(ArrayRef<Expr> shape, Value source, Arguments... arguments);

  SizeAnalysis &sizes;
  DenseMap<Value, Expr> knownSizes;
  DenseSet<std::tuple<Block *, Expr, uint32_t, Expr>> checked;
};

/// `size` as a plain sum, in which opposite terms cancel.
Expr flatten(Expr size);
/// The result of an arith op on integers, or null. True is -1.
Expr foldInteger(Operation *op, function_ref<Expr(Value)> getOperand);

/// Converts between floats or between integers, and folds a constant.
Value castScalar(LaneBuilder &b, Value value, Type type,
                 bool isUnsigned = false);
/// Replaces a new op by its value, if it has a simpler one.
Values foldNewOp(LaneBuilder &b, Operation *op);

/// The combiner that is the arith op of this name.
std::optional<Combiner> getBuiltIn(StringRef combiner);
/// The identity of an associative and commutative arith op; null for any other.
TypedAttr getIdentityOf(StringRef combiner, Type type);
Value applyByName(LaneBuilder &b, StringRef name, ValueRange operands);

} // namespace mlir::fuser::importer

#endif // FUSER_LIB_CONVERSION_LINALGTOFUSER_TENSORBUILDER_H
