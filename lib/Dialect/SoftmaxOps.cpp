// The online softmax: sums that are rescaled whenever their maximum grows.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserSoftmaxOps.h"

#include "ReductionSupport.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserSoftmaxOps.cpp.inc"

//===----------------------------------------------------------------------===//
// What both ops share: a maximum, and then sums
//===----------------------------------------------------------------------===//

static SmallVector<TypedAttr> getEmptyStates(Operation *op) {
  Type real = getElementTypeOrSelf(op->getResult(0));
  SmallVector<TypedAttr> states(op->getNumResults(),
                                getIdentity(Combiner::Add, real));
  states[0] = getIdentity(Combiner::Max, real);
  return states;
}

/// The nearest finite value to a maximum. Exponents are taken from it, so that
/// none is an infinity less itself.
static Value getBase(LaneBuilder &b, Value max) {
  auto real = cast<FloatType>(getElementTypeOrSelf(max));
  auto largest = [&](bool negative) {
    return b.constant(FloatAttr::get(
        real, APFloat::getLargest(real.getFloatSemantics(), negative)));
  };
  Value raised = b.combine(Combiner::Max, max, largest(true));
  return b.combine(Combiner::Min, raised, largest(false));
}

static arith::FastMathFlags getFlags(Operation *op) {
  return op->hasAttr(FuserDialect::kCoarse) ? arith::FastMathFlags::afn
                                            : arith::FastMathFlags::none;
}

static Value expFrom(LaneBuilder &b, Operation *op, Value value, Value base) {
  return applyWith<math::ExpOp>(b, getFlags(op),
                                b.apply<arith::SubFOp>(value, base));
}

static Value findMax(LaneBuilder &b, ArrayRef<Item> items) {
  return combineValues(b, items, Combiner::Max,
                       getElementTypeOrSelf(items[0].inputs[0]),
                       [](const Item &item) { return item.inputs[0]; });
}

static States rescaleAndAdd(LaneBuilder &b, Operation *op, ValueRange lhs,
                            ValueRange rhs) {
  Value max = b.combine(Combiner::Max, lhs[0], rhs[0]);
  Value base = getBase(b, max);
  auto rescale = [&](ValueRange states) {
    Value scale = expFrom(b, op, getBase(b, states[0]), base);
    return llvm::map_to_vector(states.drop_front(), [&](Value sum) {
      return multiplyLoosely(b, sum, scale);
    });
  };
  States left = rescale(lhs), states{max};
  for (auto [own, other] : llvm::zip_equal(left, rescale(rhs)))
    states.push_back(b.apply<arith::AddFOp>(own, other));
  return states;
}

template <typename Op>
static Operation *createMergeOf(Op op, OpBuilder &builder, ValueRange partials,
                                ArrayRef<int64_t> axes) {
  auto merge = Op::create(builder, op.getLoc(), getMergedTypes(partials, axes),
                          partials, axes);
  merge->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  return merge;
}

//===----------------------------------------------------------------------===//
// MaxSumExpOp
//===----------------------------------------------------------------------===//

LogicalResult MaxSumExpOp::verify() {
  if (getInputs().size() > 2)
    return emitOpError("takes one tensor of values, or two of states");
  if (getElementTypeOrSelf(getMax()) != getElementTypeOrSelf(getSum()))
    return emitOpError("needs one element type for its results");
  return verifyReduction(*this, getInputs(), getAxes());
}

SmallVector<IterKind> MaxSumExpOp::getIterKinds() {
  return getKinds(getInputs()[0], getAxes());
}

SmallVector<TypedAttr> MaxSumExpOp::getIdentity(IntegerType /*countType*/) {
  return getEmptyStates(*this);
}

arith::FastMathFlags MaxSumExpOp::getFastMathFlags() { return getFlags(*this); }

States MaxSumExpOp::buildStates(LaneBuilder &b, ArrayRef<Item> items,
                                IntegerType countType) {
  if (getInputs().size() > 1)
    return combineStates(*this, b, items, countType);
  Value max = findMax(b, items), base = getBase(b, max);
  return {max, combineValues(b, items, Combiner::Add, getElementTypeOrSelf(max),
                             [&](const Item &item) {
                               return expFrom(b, *this, item.inputs[0], base);
                             })};
}

States MaxSumExpOp::buildCombine(LaneBuilder &b, ValueRange lhs,
                                 ValueRange rhs) {
  return rescaleAndAdd(b, *this, lhs, rhs);
}

States MaxSumExpOp::buildMeeting(LaneBuilder &b, ValueRange states,
                                 OverTeam overTeam) {
  Value max = overTeam(Combiner::Max, states[0]);
  Value scale = expFrom(b, *this, getBase(b, states[0]), getBase(b, max));
  return {max,
          overTeam(Combiner::Add, b.apply<arith::MulFOp>(states[1], scale))};
}

Operation *MaxSumExpOp::createMerge(OpBuilder &builder, ValueRange partials,
                                    ArrayRef<int64_t> axes) {
  return createMergeOf(*this, builder, partials, axes);
}

//===----------------------------------------------------------------------===//
// SoftmaxSumOp
//===----------------------------------------------------------------------===//

LogicalResult SoftmaxSumOp::verify() {
  if (getInputs().size() == getNumResults())
    return verifyReduction(*this, getInputs(), getAxes());
  if (getInputs().size() != 2)
    return emitOpError("takes scores and values, or three tensors of states");
  if (Type scores = getElementTypeOrSelf(getInputs()[0]); !scores.isF32())
    return emitOpError("needs scores of type f32, but they hold ") << scores;
  return verifyReducedShapes(*this, getInputs(), getAxes());
}

SmallVector<IterKind> SoftmaxSumOp::getIterKinds() {
  return getKinds(getInputs()[0], getAxes());
}

SmallVector<TypedAttr> SoftmaxSumOp::getIdentity(IntegerType /*countType*/) {
  return getEmptyStates(*this);
}

Value SoftmaxSumOp::buildWeight(LaneBuilder &builder, Value score, Value max) {
  return expFrom(builder, *this, score, getBase(builder, max));
}

/// The tensor cores hand over whole states, whatever the op's operands are.
States SoftmaxSumOp::buildStates(LaneBuilder &b, ArrayRef<Item> items,
                                 IntegerType countType) {
  if (items[0].inputs.size() == getNumResults())
    return combineStates(*this, b, items, countType);
  Type real = b.getF32Type();
  Value max = findMax(b, items), base = getBase(b, max);
  Value sum = b.constant(real, 0), weighted = sum;
  for (const Item &item : items) {
    Value weight = expFrom(b, *this, item.inputs[0], base);
    Value value = item.inputs[1];
    if (getElementTypeOrSelf(value) != real)
      value = b.convert<arith::ExtFOp>(value, real);
    sum = b.select(item.valid, b.apply<arith::AddFOp>(sum, weight), sum);
    weighted = b.select(
        item.valid, b.apply<math::FmaOp>(weight, value, weighted), weighted);
  }
  return {max, sum, weighted};
}

States SoftmaxSumOp::buildCombine(LaneBuilder &b, ValueRange lhs,
                                  ValueRange rhs) {
  return rescaleAndAdd(b, *this, lhs, rhs);
}

Operation *SoftmaxSumOp::createMerge(OpBuilder &builder, ValueRange partials,
                                     ArrayRef<int64_t> axes) {
  return createMergeOf(*this, builder, partials, axes);
}
