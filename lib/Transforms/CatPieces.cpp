// What the pieces of a concatenation compute, and the ops that follow it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "CatPieces.h"

#include "Axes.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::fuser;

/// A search from a cat ends after so many ops.
static constexpr size_t kMaxOps = 64;

/// Whether `matches` holds for an op that computes `tensor`. The search goes on
/// through those that `passes`, but not through a collective.
static bool isComputedWith(Value tensor,
                           function_ref<bool(TensorOpInterface)> matches,
                           function_ref<bool(TensorOpInterface)> passes) {
  llvm::SetVector<Value> cone;
  cone.insert(tensor);
  for (size_t next = 0; next < std::min(cone.size(), kMaxOps); ++next) {
    TensorOpInterface op = getProducer(cone[next]);
    if (op && matches(op))
      return true;
    if (op && !isCollective(op) && passes(op))
      cone.insert_range(llvm::make_filter_range(op->getOperands(), isTensor));
  }
  return false;
}

bool fuser::isDear(Value piece) {
  auto isTranscendental =
      llvm::IsaPred<math::ExpOp, math::Exp2Op, math::ExpM1Op, math::LogOp,
                    math::Log2Op, math::Log1pOp, math::TanhOp, math::ErfOp,
                    math::ErfcOp, math::SinOp, math::CosOp, math::PowFOp>;
  return isComputedWith(
      piece,
      [&](Operation *op) {
        return isa<MapOp>(op) &&
               llvm::any_of(op->getRegion(0).front(), isTranscendental);
      },
      [](Operation *op) { return !isa<ExpandOp, GatherOp>(op); });
}

bool fuser::isHeld(Value piece, const SizeAnalysis &sizes) {
  return isComputedWith(
      piece,
      [&](TensorOpInterface op) {
        return isCollective(op) && sizes.getElementCount(op->getOperand(0)) ==
                                       sizes.getElementCount(piece);
      },
      [](Operation *op) { return !isa<GatherOp>(op); });
}

/// The axis of a tensor along which the argument that it comes from is
/// contiguous, if one does.
static int64_t findGrain(Value tensor, const SizeAnalysis &sizes) {
  if (auto view = getStridedView(tensor, sizes);
      view && isa<BlockArgument>(view->base))
    for (auto [axis, stride] : llvm::enumerate(view->strides))
      if (stride.is(1) && !sizes.getShape(tensor)[axis].is(1))
        return static_cast<int64_t>(axis);
  TensorOpInterface op = getProducer(tensor);
  if (!isa_and_present<MapOp, CopyOp, PermuteOp, RetypeOp, SliceOp>(op) ||
      !isTensor(op->getOperand(0)))
    return kNoAxis;
  int64_t axis = findGrain(op->getOperand(0), sizes);
  return axis != kNoAxis && isa<PermuteOp>(op) ? op.getAxisMap(0, sizes)[axis]
                                               : axis;
}

bool fuser::hasTwoGrains(CatOp cat, int64_t grain, const SizeAnalysis &sizes) {
  llvm::SmallDenseSet<int64_t> grains;
  for (Value piece : cat.getInputs()) {
    int64_t own = findGrain(piece, sizes);
    grains.insert(own == kNoAxis ? grain : own);
  }
  return grains.size() > 1;
}

/// Where an axis of an operand is in the results of an op that can join.
std::optional<int64_t> Epilogue::follow(OpOperand &use, int64_t axis) {
  auto op = dyn_cast<TensorOpInterface>(use.getOwner());
  if (!op || op->getBlock() != cat->getBlock() || isCollective(op))
    return std::nullopt;
  int64_t own = op.getAxisMap(use.getOperandNumber(), sizes)[axis];
  if (own == kNoAxis || axes.lookup_or(op, own) != own)
    return std::nullopt;
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isTensor(operand.get()))
      continue;
    std::optional<Axes> found = getOperandAxes(operand, own, sizes);
    if (!found || found->front() == kNoAxis)
      return std::nullopt;
    operandAxes[&operand] = found->front();
  }
  return own;
}

Epilogue::Epilogue(CatOp cat, const SizeAnalysis &sizes)
    : cat(cat), sizes(sizes), ops{cat}, result(cat) {
  for (Value piece : cat.getInputs())
    lengths.push_back(sizes.getShape(piece)[cat.getAxis()]);
  axes[cat] = cat.getAxisAttr().getInt();
  SmallVector<Operation *> reached{cat};
  SmallVector<Value> ends;
  for (size_t next = 0; next < reached.size(); ++next) {
    if (next == kMaxOps)
      return;
    int64_t axis = axes[reached[next]];
    for (Value tensor : reached[next]->getResults()) {
      SmallVector<std::pair<Operation *, int64_t>> readers;
      for (OpOperand &use : tensor.getUses())
        if (std::optional<int64_t> own = follow(use, axis))
          readers.emplace_back(use.getOwner(), *own);
      if (readers.size() < tensor.getNumUses())
        ends.push_back(tensor);
      else
        for (auto [reader, own] : readers)
          if (axes.try_emplace(reader, own).second)
            reached.push_back(reader);
    }
  }
  llvm::sort(reached,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  if (ends.size() != 1 || ends.front().getDefiningOp() != reached.back())
    return;
  result = ends.front();
  ops = reached;
}

SmallVector<Value> Epilogue::applyToPieces(OpBuilder &builder) {
  Location loc = cat.getLoc();
  Expr start = sizes.getContext().getConstant(0);
  SmallVector<Value> pieces;
  for (auto [piece, extent] : llvm::zip_equal(cat.getInputs(), lengths)) {
    OpFoldResult length = materialize(builder, loc, extent, sizes);
    auto [fixedLength, dynamicLength] = decomposeMixedValues(length);
    auto [fixedStart, dynamicStart] =
        decomposeMixedValues(materialize(builder, loc, start, sizes));
    IRMapping parts;
    parts.map(cat.getResult(),
              builder.createOrFold<RetypeOp>(
                  loc, withExtent(cat.getType(), axes[cat], length), piece));
    for (Operation *op : llvm::drop_begin(ops)) {
      IRMapping operands;
      for (OpOperand &use : op->getOpOperands()) {
        Value whole = use.get(), part = parts.lookupOrNull(whole);
        if (!part && isTensor(whole))
          part = SliceOp::create(
              builder, loc,
              withExtent(whole.getType(), operandAxes[&use], length), whole,
              operandAxes[&use], dynamicStart, fixedStart, dynamicLength,
              fixedLength, ArrayRef<int64_t>{1});
        if (part)
          operands.map(whole, part);
      }
      Operation *copy = builder.clone(*op, operands);
      copy->setLoc(getUnnamedLoc(op));
      resize(copy, axes[op], length);
      parts.map(op->getResults(), copy->getResults());
    }
    pieces.push_back(parts.lookup(result));
    start = start + extent;
  }
  return pieces;
}
