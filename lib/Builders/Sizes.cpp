// Arithmetic on sizes, folded as far as the definition allows.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Builders/FusionBuilder.h"
#include "fuser/Dialect/FuserOps.h"

namespace mlir::fuser::build {

static Size makeSize(FusionBuilder &b, Value value, bool isNonNegative = false,
                     const Shape &bounds = {}) {
  Size size;
  size.node = b.addNode(I64, value).getNode();
  size.node->isNonNegative = isNonNegative;
  size.node->bounds = bounds;
  return size;
}

Size FusionBuilder::createDim(Value tensor, int64_t axis) {
  return makeSize(*this, DimOp::create(ir, ir.getIndexType(), tensor, axis),
                  /*isNonNegative=*/true);
}

Value FusionBuilder::getIndex(Size size) {
  if (!size.isStatic())
    return size.node->value;
  return once("index", {}, size.value, [&]() -> Value {
    return arith::ConstantIndexOp::create(ir, size.value);
  });
}

Size FusionBuilder::getSize(Operand scalar) {
  if (!require(!scalar->isTensor && isInteger(scalar->dtype),
               "expected an integer, but got {0}", scalar))
    return 1;
  if (scalar->constant)
    return static_cast<int64_t>(
        Number(*scalar->constant, scalar->dtype).to(I64).value);
  Size size;
  size.node = scalar.getNode();
  if (scalar->value.getType().isIndex())
    return size;
  return once("size", size.node, 0, [&] {
    Type index = ir.getIndexType();
    if (isUnsigned(scalar->dtype))
      return makeSize(*this,
                      arith::IndexCastUIOp::create(ir, index, scalar->value));
    return makeSize(*this,
                    arith::IndexCastOp::create(ir, index, scalar->value));
  });
}

Scalar FusionBuilder::scalar(Size size) {
  return size.isStatic() ? constant(size.value) : Scalar(Operand(size.node));
}

void FusionBuilder::check(Size lhs, Relation relation, Size rhs,
                          const Twine &message) {
  if (hasFailed() || lhs == rhs ||
      (relation == Relation::AtMost && isAtMost(lhs, rhs)))
    return;
  if (lhs.isStatic() && rhs.isStatic()) {
    fail("{0}", formatCheckMessage(message.str(), std::to_string(lhs.value),
                                   std::to_string(rhs.value)));
    return;
  }
  Value left = getIndex(lhs), right = getIndex(rhs);
  newChecks.push_back(
      CheckOp::create(ir, left, relation, right, message.str()));
}

static bool isNonNegative(Size size) {
  return size.isStatic() ? size.value >= 0 : size.node->isNonNegative;
}

bool isAtMost(Size lhs, Size rhs) {
  if (lhs.isStatic())
    return rhs.isStatic() ? lhs.value <= rhs.value
                          : lhs.value <= 0 && isNonNegative(rhs);
  return lhs == rhs || rhs.value >= kUnbounded ||
         llvm::any_of(lhs.node->bounds,
                      [&](Size bound) { return isAtMost(bound, rhs); });
}

int64_t getMost(Size size) {
  if (size.isStatic())
    return size.value;
  int64_t most = kUnbounded;
  for (Size bound : size.node->bounds)
    most = std::min(most, getMost(bound));
  return most;
}

template <typename Op>
static Size create(Size lhs, Size rhs, bool isNonNegative,
                   const Shape &bounds = {}) {
  FusionBuilder &b = (lhs.node ? lhs : rhs).node->builder;
  Value left = b.getIndex(lhs), right = b.getIndex(rhs);
  return b.once(Op::getOperationName(), {left.getImpl(), right.getImpl()}, 0,
                [&] {
                  return makeSize(b, Op::create(b.ir, left, right),
                                  isNonNegative, bounds);
                });
}

Size operator+(Size lhs, Size rhs) {
  if (lhs.isStatic() && rhs.isStatic())
    return static_cast<int64_t>(uint64_t(lhs.value) + rhs.value);
  if (lhs == 0 || rhs == 0)
    return lhs == 0 ? rhs : lhs;
  return create<arith::AddIOp>(lhs, rhs,
                               isNonNegative(lhs) && isNonNegative(rhs));
}

Size operator-(Size lhs, Size rhs) {
  if (lhs.isStatic() && rhs.isStatic())
    return static_cast<int64_t>(uint64_t(lhs.value) - rhs.value);
  if (rhs == 0 || lhs == rhs)
    return rhs == 0 ? lhs : 0;
  return create<arith::SubIOp>(lhs, rhs, isAtMost(rhs, lhs),
                               isNonNegative(rhs) ? Shape{lhs} : Shape());
}

Size operator*(Size lhs, Size rhs) {
  if (lhs.isStatic() && rhs.isStatic())
    return static_cast<int64_t>(uint64_t(lhs.value) * rhs.value);
  if (lhs == 1 || rhs == 1)
    return lhs == 1 ? rhs : lhs;
  return create<arith::MulIOp>(lhs, rhs,
                               isNonNegative(lhs) && isNonNegative(rhs));
}

Size operator/(Size lhs, Size rhs) {
  if (lhs.isStatic() && rhs.isStatic())
    return rhs.value > 0 ? llvm::divideFloorSigned(lhs.value, rhs.value) : 0;
  if (rhs == 1)
    return lhs;
  if (isNonNegative(lhs))
    return create<arith::DivSIOp>(lhs, rhs, true, {lhs});
  return create<arith::FloorDivSIOp>(lhs, rhs, false);
}

Size minimum(Size lhs, Size rhs) {
  if (isAtMost(lhs, rhs) || isAtMost(rhs, lhs))
    return isAtMost(lhs, rhs) ? lhs : rhs;
  return create<arith::MinSIOp>(
      lhs, rhs, isNonNegative(lhs) && isNonNegative(rhs), {lhs, rhs});
}

Size maximum(Size lhs, Size rhs) {
  if (isAtMost(lhs, rhs) || isAtMost(rhs, lhs))
    return isAtMost(lhs, rhs) ? rhs : lhs;
  Shape bounds = lhs.isStatic() ? Shape() : lhs.node->bounds;
  llvm::erase_if(bounds, [&](Size bound) { return !isAtMost(rhs, bound); });
  return create<arith::MaxSIOp>(
      lhs, rhs, isNonNegative(lhs) || isNonNegative(rhs), bounds);
}

Size ifNegative(Size test, Size then, Size otherwise) {
  if (test.isStatic() || isNonNegative(test))
    return isNonNegative(test) ? otherwise : then;
  FusionBuilder &b = test.node->builder;
  Value isNegative = arith::CmpIOp::create(b.ir, arith::CmpIPredicate::slt,
                                           test.node->value, b.getIndex(0));
  Value first = b.getIndex(then), second = b.getIndex(otherwise);
  return makeSize(b, arith::SelectOp::create(b.ir, isNegative, first, second));
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

Axes getAxes(int64_t begin, int64_t end, ArrayRef<int64_t> skipped) {
  Axes axes;
  for (int64_t axis = begin; axis < end; ++axis)
    if (!llvm::is_contained(skipped, axis))
      axes.push_back(axis);
  return axes;
}

Size Shape::at(int64_t axis) const {
  axis += axis < 0 ? getRank() : 0;
  return axis >= 0 && axis < getRank() ? (*this)[axis] : 1;
}

Shape Shape::take(int64_t count) const {
  count += count < 0 ? getRank() : 0;
  return Shape(begin(), begin() + std::clamp<int64_t>(count, 0, getRank()));
}

Shape Shape::drop(int64_t count) const {
  return Shape(begin() + take(count).size(), end());
}

Shape Shape::with(int64_t axis, Size size) const {
  return take(axis) + Shape{size} + drop(axis).drop(1);
}

Shape operator+(Shape lhs, const Shape &rhs) {
  lhs.append(rhs);
  return lhs;
}

Size Shape::getProduct() const {
  return std::accumulate(begin(), end(), Size(1), std::multiplies<>());
}

SmallVector<int64_t> Shape::getStatic() const {
  // The least integer marks a dynamic size. No op takes its neighbour either.
  return llvm::map_to_vector(*this, [](Size size) {
    return size.isStatic() ? std::max(size.value, ShapedType::kDynamic + 1)
                           : ShapedType::kDynamic;
  });
}

SmallVector<Value> Shape::getValues() const {
  SmallVector<Value> values;
  for (Size size : *this)
    if (!size.isStatic())
      values.push_back(size.node->value);
  return values;
}

} // namespace mlir::fuser::build
