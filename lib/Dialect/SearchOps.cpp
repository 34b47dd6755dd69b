// The reduction that finds a threshold without sorting.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserSearchOps.h"

#include "ReductionSupport.h"

using namespace mlir;
using namespace mlir::fuser;

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserSearchOps.cpp.inc"

/// A pivot takes two instructions for each element. With seven, those take
/// about as long as the threads of a cluster do to meet.
static constexpr int64_t kRoundBits = 3, kPivots = (1 << kRoundBits) - 1;

LogicalResult SearchOp::verify() {
  if (failed(verifyReducedShapes(*this, {getKeys(), getWeights()},
                                 getAxisAttr().getInt())))
    return failure();
  return verifyShape(*this, "the limit", getLimit(),
                     getStaticShape(getThreshold()));
}

SmallVector<IterKind> SearchOp::getIterKinds() {
  return getKinds(getKeys(), getAxisAttr().getInt());
}

SmallVector<int64_t> SearchOp::getAxisMap(unsigned operand,
                                          const Sizes & /*sizes*/) {
  SmallVector<int64_t> map = detail::getIdentityMap(getKeys());
  return operand == getLimitMutable().getOperandNumber()
             ? dropAxes<int64_t>(map, getAxisAttr().getInt())
             : map;
}

int64_t SearchOp::countRounds() {
  return llvm::divideCeilSigned(getBitsAttr().getInt(), kRoundBits);
}

/// A last round with fewer bits has pivots that an earlier one has ruled out.
SmallVector<Value> SearchOp::buildPivots(LaneBuilder &b, Value threshold,
                                         Value round) {
  Type word = b.getI32Type();
  Value found = b.apply<arith::MulIOp>(b.resize(round, word),
                                       b.integer(word, kRoundBits));
  Value shift = b.combine(
      Combiner::Max, b.integer(word, 0),
      b.apply<arith::SubIOp>(
          b.integer(word, getBitsAttr().getInt() - kRoundBits), found));
  Value room = b.apply<arith::SubIOp>(
      b.constant(b.getIntegerAttr(word, APInt::getLowBitsSet(32, getBits()))),
      threshold);
  return llvm::map_to_vector(
      llvm::seq_inclusive<int64_t>(1, kPivots), [&](int64_t number) {
        Value step = b.apply<arith::ShLIOp>(b.integer(word, number), shift);
        return b.apply<arith::AddIOp>(threshold,
                                      b.combine(Combiner::UMin, step, room));
      });
}

SmallVector<TypedAttr> SearchOp::getIdentity(IntegerType /*countType*/) {
  return SmallVector<TypedAttr>(kPivots,
                                Builder(getContext()).getF32FloatAttr(0));
}

/// Each choice between two sums becomes one predicated addition.
States SearchOp::buildStates(LaneBuilder &b, ArrayRef<Item> items,
                             IntegerType /*countType*/) {
  Value zero = b.constant(b.getF32Type(), 0);
  States sums(kPivots, zero);
  for (const Item &item : items) {
    Value weight = b.select(item.valid, item.inputs[1], zero);
    for (auto [sum, pivot] :
         llvm::zip_equal(sums, ArrayRef(item.inputs).take_back(kPivots)))
      sum =
          b.select(b.compare(arith::CmpIPredicate::ult, item.inputs[0], pivot),
                   b.apply<arith::AddFOp>(sum, weight), sum);
  }
  return sums;
}

States SearchOp::buildCombine(LaneBuilder &b, ValueRange lhs, ValueRange rhs) {
  States sums;
  for (auto [left, right] : llvm::zip_equal(lhs, rhs))
    sums.push_back(b.apply<arith::AddFOp>(left, right));
  return sums;
}

Operation *SearchOp::createMerge(OpBuilder & /*builder*/,
                                 ValueRange /*partials*/,
                                 ArrayRef<int64_t> /*axes*/) {
  llvm_unreachable("a search has no partial results");
}
