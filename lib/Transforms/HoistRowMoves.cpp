// Moves a roll, a slice or a padding of whole rows above their reductions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Transforms/Passes.h"

#include "Axes.h"
#include "fuser/Analysis/Bucket.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERHOISTROWMOVES
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// The search for a move's reductions gives up after so many ops.
static constexpr size_t kMaxOps = 256;

namespace {

/// What a `fuser.slice`, a `fuser.extend` or a `fuser.pad` does, axis by axis.
class Move {
public:
  Move(Operation *op, const SizeAnalysis &sizes);

  bool isRoll() const;
  /// Whether the source is still whole in the result.
  bool isInvertible() const;
  /// Does the same to a tensor that has the axes at `places`, or undoes it. A
  /// padding repeats the edges, which can raise no fault that the source could
  /// not.
  Value apply(OpBuilder &builder, Value tensor, const Axes &places,
              bool backwards = false) const;
  OpFoldResult getExtent(OpBuilder &builder, size_t number) const {
    return materialize(builder, loc, to[axes[number]], sizes);
  }
  /// The move's result, given its source with the move applied.
  Value finish(Value moved) const;

  Operation *op;
  Axes axes;

private:
  const SizeAnalysis &sizes;
  Location loc;
  ArrayRef<Expr> from, to;
  /// A slice's offsets, or else the low widths.
  SmallVector<Expr> starts;
};

/// Finds the ops between some reductions and a move, and lets them work on
/// moved operands.
class Hoister {
public:
  Hoister(Operation *op, const SizeAnalysis &sizes)
      : move(op, sizes), source(op->getOperand(0)), sizes(sizes) {}
  bool canHoist();
  void hoist();

private:
  bool collect(Value tensor, const Axes &axes);
  bool isOutside(OpOperand &use) const {
    return use.getOwner() != move.op && !region.contains(use.getOwner());
  }

  Move move;
  Value source;
  const SizeAnalysis &sizes;
  /// The axes in the results of each op that was met, and of those that follow
  /// a reduction or are one.
  DenseMap<Operation *, Axes> seen;
  llvm::MapVector<Operation *, Axes> region;
  bool isConsistent = true;
};

} // namespace

Move::Move(Operation *op, const SizeAnalysis &sizes)
    : op(op), sizes(sizes), loc(getUnnamedLoc(op)),
      from(sizes.getShape(op->getOperand(0))),
      to(sizes.getShape(op->getResult(0))) {
  auto take = [&](auto move, ArrayRef<int64_t> fixed, ValueRange dynamic) {
    axes.assign(move.getAxes());
    for (OpFoldResult start : getMixedValues(fixed, dynamic, op->getContext()))
      starts.push_back(sizes.get(start));
  };
  if (auto slice = dyn_cast<SliceOp>(op))
    take(slice, slice.getStaticOffsets(), slice.getOffsets());
  else if (auto extend = dyn_cast<ExtendOp>(op))
    take(extend, extend.getStaticLow(), extend.getLow());
  else if (auto pad = dyn_cast<PadOp>(op))
    take(pad, pad.getStaticLow(), pad.getLow());
}

bool Move::isRoll() const {
  auto extend = dyn_cast<ExtendOp>(op);
  return extend && extend.getBorder() == Border::Wrap && from == to;
}

bool Move::isInvertible() const {
  return isRoll() || (!isa<SliceOp>(op) &&
                      llvm::all_of(llvm::seq(axes.size()), [&](size_t number) {
                        int64_t axis = axes[number];
                        return isNonNegative(starts[number]) &&
                               isAtMost(starts[number] + from[axis], to[axis]);
                      }));
}

Value Move::apply(OpBuilder &builder, Value tensor, const Axes &places,
                  bool backwards) const {
  auto get = [&](Expr size) { return materialize(builder, loc, size, sizes); };
  for (auto [number, place] : llvm::enumerate(places)) {
    if (place == kNoAxis)
      continue;
    Expr start = starts[number], old = from[axes[number]];
    Expr extent = to[axes[number]];
    if (backwards) {
      start = start * -1;
      std::swap(old, extent);
    }
    OpFoldResult length = get(extent);
    Type type = withExtent(tensor.getType(), place, length);
    auto [fixedStart, dynamicStart] = decomposeMixedValues(get(start));
    if (auto slice = dyn_cast<SliceOp>(op)) {
      auto [fixed, dynamic] = decomposeMixedValues(length);
      tensor = SliceOp::create(builder, loc, type, tensor, place, dynamicStart,
                               fixedStart, dynamic, fixed,
                               slice.getSteps().slice(number, 1));
      continue;
    }
    auto extend = dyn_cast<ExtendOp>(op);
    Border border =
        extend && (!backwards || isRoll()) ? extend.getBorder() : Border::Edge;
    auto [fixed, dynamic] = decomposeMixedValues(get(extent - old - start));
    tensor = ExtendOp::create(builder, loc, type, tensor, border, place,
                              dynamicStart, fixedStart, dynamic, fixed);
  }
  return tensor;
}

Value Move::finish(Value moved) const {
  OpBuilder builder(op);
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  moved = builder.createOrFold<RetypeOp>(loc, type, moved);
  auto pad = dyn_cast<PadOp>(op);
  if (!pad)
    return moved;
  LaneBuilder scalars(loc, op);
  auto [fixed, dynamic] =
      decomposeMixedValues(llvm::map_to_vector(from, [&](Expr extent) {
        return materialize(builder, loc, extent, sizes);
      }));
  Value all = FullOp::create(
      builder, loc, RankedTensorType::get(fixed, builder.getI1Type()),
      scalars.constant(builder.getBoolAttr(true)), dynamic, fixed);
  Value isInside = PadOp::create(
      builder, loc, type.clone(builder.getI1Type()), all,
      scalars.constant(builder.getBoolAttr(false)), axes, pad.getLow(),
      pad.getStaticLow(), pad.getHigh(), pad.getStaticHigh());
  return createMap(builder, op->getLoc(), {moved, isInside, pad.getValue()},
                   [](LaneBuilder &lanes, ValueRange x) -> SmallVector<Value> {
                     return {lanes.select(x[1], x[0], x[2])};
                   })
      .getResult(0);
}

/// Returns whether the tensor is in the region.
bool Hoister::collect(Value tensor, const Axes &axes) {
  auto op = tensor.getDefiningOp<TensorOpInterface>();
  isConsistent &= seen.size() < kMaxOps;
  if (!op || op->getBlock() != move.op->getBlock() || !isConsistent)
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
    std::optional<Axes> own = getOperandAxes(operand, axes, sizes);
    if (!own)
      return false;
    operands.emplace_back(operand.get(), *own);
  }
  // A product reduces more than it gives, and is known by its operands' form.
  bool isInside = isCollective(op);
  if (isInside && !move.isRoll() &&
      sizes.getElementCount(op->getOperand(0)) != sizes.getElementCount(source))
    return false;
  for (auto &[operand, own] : operands)
    isInside |= collect(operand, own);
  if (isInside)
    region[op] = axes;
  return isInside;
}

bool Hoister::canHoist() {
  if (llvm::any_of(move.axes,
                   [&](int64_t axis) {
                     Interval range = sizes.getShape(source)[axis].getRange();
                     return range.max <= 1 ||
                            (range.min < 1 && isa<PadOp>(move.op));
                   }) ||
      !collect(source, move.axes) || !isConsistent)
    return false;
  // Windows read their padded rows from memory in any case.
  if (!move.isRoll() && !isa<SliceOp>(move.op) &&
      llvm::any_of(move.op->getUsers(), llvm::IsaPred<UnfoldOp, SliceOp>))
    return false;
  Expr count = sizes.getElementCount(source);
  for (Operation *op : region.keys()) {
    for (Value size :
         move.op->getOperands().drop_front(isa<PadOp>(move.op) + 1))
      if (Operation *definition = size.getDefiningOp();
          definition && !definition->isBeforeInBlock(op))
        return false;
    // Moving back more than statistics would cost what the hoist saves.
    for (Value result : op->getResults())
      if ((!move.isInvertible() || sizes.getElementCount(result) == count) &&
          llvm::any_of(result.getUses(),
                       [&](OpOperand &use) { return isOutside(use); }))
        return false;
  }
  return true;
}

void Hoister::hoist() {
  struct Edge {
    OpOperand *use;
    Type type;
    Axes axes;
  };
  SmallVector<Edge> entries, exits;
  for (auto &[op, axes] : region) {
    for (OpOperand &operand : op->getOpOperands())
      if (isTensor(operand.get()) &&
          !region.contains(operand.get().getDefiningOp()))
        if (std::optional<Axes> own = getOperandAxes(operand, axes, sizes))
          entries.push_back({&operand, operand.get().getType(), *own});
    for (OpOperand &use : op->getUses())
      if (isOutside(use))
        exits.push_back({&use, use.get().getType(), axes});
  }
  for (auto &[use, type, axes] : entries) {
    OpBuilder builder(use->getOwner());
    use->set(move.apply(builder, use->get(), axes));
  }
  for (auto &[op, axes] : region) {
    OpBuilder builder(op);
    for (auto [number, axis] : llvm::enumerate(axes))
      if (axis != kNoAxis)
        resize(op, axis, move.getExtent(builder, number));
  }
  for (auto &[use, type, axes] : exits) {
    OpBuilder builder(use->getOwner());
    use->set(builder.createOrFold<RetypeOp>(
        use->get().getLoc(), type,
        move.apply(builder, use->get(), axes, /*backwards=*/true)));
  }
  move.op->getResult(0).replaceAllUsesWith(move.finish(source));
  move.op->erase();
}

static LogicalResult hoistRowMoves(func::FuncOp function) {
  if (!isTensorFunction(function))
    return success();
  auto findMoves = [&] {
    SmallVector<Operation *> moves;
    bool followsReduction = false;
    for (Operation &op : function.front()) {
      followsReduction |= isa<ReductionOpInterface>(op);
      if (followsReduction && isa<SliceOp, ExtendOp, PadOp>(op))
        moves.push_back(&op);
    }
    return moves;
  };
  if (findMoves().empty())
    return success();
  if (failed(normalize(function)))
    return failure();
  Bucket::specialize(function);
  std::optional<SizeAnalysis> sizes(function);
  for (Operation *op : findMoves()) {
    Hoister hoister(op, *sizes);
    if (!hoister.canHoist())
      continue;
    hoister.hoist();
    sizes.emplace(function);
  }
  return success();
}

namespace {

struct HoistRowMoves : fuser::impl::FuserHoistRowMovesBase<HoistRowMoves> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(hoistRowMoves(function)))
        return signalPassFailure();
  }
};

} // namespace
