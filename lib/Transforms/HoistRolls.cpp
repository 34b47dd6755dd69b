// Moves a roll of whole rows above the reductions of those rows.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Transforms/Passes.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/SizeAnalysis.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERHOISTROLLS
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// Where each of a roll's axes is in some tensor, or `kNoAxis`.
using Axes = SmallVector<int64_t>;

namespace {

/// Finds the ops between some reductions and a roll, and lets them work on
/// rolled operands. A roll keeps the shape, so the ops stay as they are.
class Hoister {
public:
  Hoister(ExtendOp roll, const SizeAnalysis &sizes)
      : roll(roll), sizes(sizes) {}
  /// Returns whether it changed anything.
  bool run();

private:
  bool collect(Value tensor, const Axes &axes);
  std::optional<Axes> getOperandAxes(OpOperand &operand, const Axes &axes);
  bool isOutside(OpOperand &use) const {
    return use.getOwner() != roll && !region.contains(use.getOwner());
  }
  bool canHoist();
  void insertRoll(OpOperand &use, const Axes &axes, bool backwards);

  ExtendOp roll;
  const SizeAnalysis &sizes;
  /// The axes in the results of each op that was met, and of those that follow
  /// a reduction or are one.
  DenseMap<Operation *, Axes> seen;
  llvm::MapVector<Operation *, Axes> region;
  bool isConsistent = true;
};

} // namespace

/// Fails unless the op treats all positions along `axes` alike.
std::optional<Axes> Hoister::getOperandAxes(OpOperand &operand,
                                            const Axes &axes) {
  auto op = cast<TensorOpInterface>(operand.getOwner());
  SmallVector<int64_t> kept;
  for (auto [axis, kind] : llvm::enumerate(op.getIterKinds())) {
    if (kind == IterKind::Ordered)
      return std::nullopt;
    if (kind == IterKind::Iteration)
      kept.push_back(static_cast<int64_t>(axis));
  }
  SmallVector<int64_t> map = op.getAxisMap(operand.getOperandNumber(), sizes);
  Axes found(axes.size(), kNoAxis);
  for (auto [axis, own] : llvm::zip_equal(axes, found)) {
    if (axis == kNoAxis)
      continue;
    if (const int64_t *place = llvm::find(map, kept[axis]); place != map.end())
      own = place - map.begin();
    else if (!isa<BroadcastOp, ExpandOp>(op))
      return std::nullopt;
  }
  return found;
}

/// Returns whether the tensor is in the region.
bool Hoister::collect(Value tensor, const Axes &axes) {
  auto op = tensor.getDefiningOp<TensorOpInterface>();
  if (!op || op->getBlock() != roll->getBlock())
    return false;
  if (auto [entry, isNew] = seen.try_emplace(op, axes); !isNew) {
    isConsistent &= entry->second == axes;
    return region.contains(op);
  }
  if (llvm::all_of(axes, [](int64_t axis) { return axis == kNoAxis; }))
    return false;
  SmallVector<std::pair<Value, Axes>> operands;
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isTensor(operand.get()))
      continue;
    std::optional<Axes> own = getOperandAxes(operand, axes);
    if (!own)
      return false;
    operands.emplace_back(operand.get(), *own);
  }
  bool isInside = isCollective(op);
  for (auto &[operand, own] : operands)
    isInside |= collect(operand, own);
  if (isInside)
    region[op] = axes;
  return isInside;
}

bool Hoister::canHoist() {
  Expr count = sizes.getElementCount(roll);
  for (Operation *op : region.keys()) {
    for (Value width : roll->getOperands().drop_front())
      if (Operation *source = width.getDefiningOp();
          source && !source->isBeforeInBlock(op))
        return false;
    // Rolling back more than statistics would cost what the hoist saves.
    for (Value result : op->getResults())
      if (sizes.getElementCount(result) == count &&
          llvm::any_of(result.getUses(),
                       [&](OpOperand &use) { return isOutside(use); }))
        return false;
  }
  return isConsistent;
}

void Hoister::insertRoll(OpOperand &use, const Axes &axes, bool backwards) {
  OpBuilder builder(use.getOwner());
  Location loc = roll.getLoc();
  if (auto named = dyn_cast<NameLoc>(loc))
    loc = named.getChildLoc();
  auto low = getMixedValues(roll.getStaticLow(), roll.getLow(), builder);
  auto high = getMixedValues(roll.getStaticHigh(), roll.getHigh(), builder);
  if (backwards)
    std::swap(low, high);
  Axes rolled;
  SmallVector<Value> lows, highs;
  SmallVector<int64_t> staticLows, staticHighs;
  for (auto [axis, before, after] : llvm::zip_equal(axes, low, high)) {
    if (axis == kNoAxis)
      continue;
    rolled.push_back(axis);
    dispatchIndexOpFoldResult(before, lows, staticLows);
    dispatchIndexOpFoldResult(after, highs, staticHighs);
  }
  if (!rolled.empty())
    use.set(ExtendOp::create(builder, loc, use.get().getType(), use.get(),
                             Border::Wrap, rolled, lows, staticLows, highs,
                             staticHighs));
}

bool Hoister::run() {
  if (roll.getBorder() != Border::Wrap ||
      roll.getType() != roll.getSource().getType() ||
      sizes.getShape(roll) != sizes.getShape(roll.getSource()) ||
      !collect(roll.getSource(), Axes(roll.getAxes())) || !canHoist())
    return false;

  SmallVector<std::tuple<OpOperand *, Axes, bool>> edges;
  for (auto &[op, axes] : region) {
    for (OpOperand &operand : op->getOpOperands())
      if (isTensor(operand.get()) &&
          !region.contains(operand.get().getDefiningOp()))
        if (std::optional<Axes> own = getOperandAxes(operand, axes))
          edges.emplace_back(&operand, *own, false);
    for (OpOperand &use : op->getUses())
      if (isOutside(use))
        edges.emplace_back(&use, axes, true);
  }
  for (auto &[use, axes, backwards] : edges)
    insertRoll(*use, axes, backwards);
  roll.replaceAllUsesWith(roll.getSource());
  roll.erase();
  return true;
}

namespace {

struct HoistRolls : fuser::impl::FuserHoistRollsBase<HoistRolls> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (function.getOps<ExtendOp>().empty() || !isTensorFunction(function))
        continue;
      if (failed(normalize(function)))
        return signalPassFailure();
      std::optional<SizeAnalysis> sizes(function);
      for (ExtendOp roll : llvm::to_vector(function.getOps<ExtendOp>()))
        if (Hoister(roll, *sizes).run())
          sizes.emplace(function);
    }
  }
};

} // namespace
