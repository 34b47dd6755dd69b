// Joins a maximum and the sum of exponentials that is shifted by it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Transforms/Passes.h"

#include "fuser/Analysis/Bucket.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERONLINESOFTMAX
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// The exponentials that one block's registers hold: 512 threads of 32. Wider
/// rows span blocks, where a second reduction costs more than a second exp.
static constexpr int64_t kBlockElements = 16384;

namespace {
/// `sum(exp(x - shift))`, where the shift follows from `max(x)` alone.
struct Match {
  ReduceOp max, sum;
  /// The shift, before it is expanded over the reduced axes.
  Value shift;
  bool isCoarse;
};
} // namespace

static Value skipRetypes(Value value) {
  while (auto retype = value.getDefiningOp<RetypeOp>())
    value = retype.getSource();
  return value;
}

/// The operands of a map that is one op of type `Op`; empty if it is not.
template <typename Op>
static SmallVector<Value> matchMap(Value value) {
  auto map = skipRetypes(value).getDefiningOp<MapOp>();
  if (!map || map.getNumResults() != 1)
    return {};
  auto op = map.getBody().front().back().getOperand(0).getDefiningOp<Op>();
  SmallVector<Value> operands;
  for (Value operand : op ? op->getOperands() : ValueRange()) {
    auto argument = dyn_cast<BlockArgument>(operand);
    if (!argument || !isTensor(map.getOperand(argument.getArgNumber())))
      return {};
    operands.push_back(skipRetypes(map.getOperand(argument.getArgNumber())));
  }
  return operands;
}

static bool isReduction(ReduceOp op, Combiner kind) {
  return op && op.getKind() == kind && op.getNumResults() == 1 &&
         llvm::isa<Float32Type, Float64Type>(
             getElementTypeOrSelf(op.getType(0)));
}

/// Finds the one reduction that `value` is computed from, element by element.
static bool findSoleSource(Value value, ArrayRef<int64_t> axes,
                           ReduceOp &source, int depth = 0) {
  constexpr int kMaxDepth = 6;
  Operation *op = value.getDefiningOp();
  if (!isTensor(value) || isa_and_present<FullOp>(op))
    return true;
  if (auto reduce = dyn_cast_if_present<ReduceOp>(op))
    return llvm::is_contained({ReduceOp(), reduce},
                              std::exchange(source, reduce));
  auto broadcast = dyn_cast_if_present<BroadcastOp>(op);
  return depth < kMaxDepth &&
         (broadcast ? broadcast.getAxes() == axes
                    : isa_and_present<MapOp, RetypeOp>(op)) &&
         llvm::all_of(
             op->getOperands(),
             [&](Value operand) {
               return findSoleSource(operand, axes, source, depth + 1);
             });
}

static std::optional<Match> match(ReduceOp sum) {
  if (!isReduction(sum, Combiner::Add))
    return std::nullopt;
  SmallVector<Value> exponent = matchMap<math::ExpOp>(sum.getInputs()[0]);
  if (exponent.empty())
    return std::nullopt;
  SmallVector<Value> terms = matchMap<arith::SubFOp>(exponent[0]);
  auto expand = terms.empty() ? nullptr : terms[1].getDefiningOp<ExpandOp>();
  ReduceOp max;
  if (!expand || !llvm::is_sorted(sum.getAxes()) ||
      expand.getAxes() != sum.getAxes() ||
      !findSoleSource(expand.getSource(), sum.getAxes(), max) ||
      !isReduction(max, Combiner::Max) || max.getAxes() != sum.getAxes() ||
      skipRetypes(max.getInputs()[0]) != terms[0])
    return std::nullopt;
  // Another identity than -inf would take part in the maximum.
  if (ArrayAttr identities = max.getIdentitiesAttr();
      identities && !cast<FloatAttr>(identities[0]).getValue().isNegInfinity())
    return std::nullopt;
  auto map = skipRetypes(sum.getInputs()[0]).getDefiningOp<MapOp>();
  auto exp = *map.getOps<math::ExpOp>().begin();
  return Match{
      max, sum, expand.getSource(),
      bitEnumContainsAll(exp.getFastmath(), arith::FastMathFlags::afn)};
}

static void rewrite(Match match) {
  Type type = match.max.getType(0);
  OpBuilder builder(match.max);
  auto joined = MaxSumExpOp::create(builder, match.max.getLoc(), type, type,
                                    match.max.getInputs(), match.max.getAxes());
  if (match.isCoarse)
    joined->setAttr(FuserDialect::kCoarse, builder.getUnitAttr());
  match.max.getResult(0).replaceAllUsesWith(joined.getMax());

  builder.setInsertionPoint(match.sum);
  Location loc = match.sum.getLoc();
  Value shift =
      SqueezeOp::create(builder, loc, type, match.shift, match.sum.getAxes());
  MapOp sum =
      createMap(builder, loc, {joined.getSum(), joined.getMax(), shift},
                [&](LaneBuilder &b, ValueRange x) {
                  Value scale =
                      b.apply<math::ExpOp>(b.apply<arith::SubFOp>(x[1], x[2]));
                  if (match.isCoarse)
                    scale.getDefiningOp<math::ExpOp>().setFastmath(
                        arith::FastMathFlags::afn);
                  return SmallVector{b.apply<arith::MulFOp>(x[0], scale)};
                });
  sum.getResult(0).setType(match.sum.getType(0));
  match.sum.replaceAllUsesWith(sum);
}

namespace {

struct OnlineSoftmax : fuser::impl::FuserOnlineSoftmaxBase<OnlineSoftmax> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (isTensorFunction(function) &&
          llvm::any_of(function.getOps<ReduceOp>(), [](ReduceOp op) {
            return isReduction(op, Combiner::Max);
          }))
        run(function);
  }

  static void run(func::FuncOp function) {
    mergeEqualOps(function);
    {
      SizeAnalysis sizes(function);
      Bucket bucket(sizes);
      for (ReduceOp sum : llvm::to_vector(function.getOps<ReduceOp>())) {
        std::optional<Match> found = match(sum);
        if (!found)
          continue;
        Value exponentials = sum.getInputs()[0];
        Expr width = sizes.getContext().getConstant(1);
        for (int64_t axis : sum.getAxes())
          width = width * sizes.getShape(exponentials)[axis];
        // An empty row's sum is 0, which the rescaling would turn into NaN.
        if (bucket.isAtLeast(width,
                             exponentials.hasOneUse() ? 1 : kBlockElements + 1))
          rewrite(*found);
      }
      bucket.commit();
    }
    eraseDeadOps(function.front());
  }
};

} // namespace
