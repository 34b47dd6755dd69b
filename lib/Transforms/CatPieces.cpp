// What the pieces of a concatenation compute, and the maps that follow it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "CatPieces.h"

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

/// One kernel would compute such a piece's transcendental function for the
/// elements of all the others too.
static bool isDear(Value piece) {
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

bool fuser::doPiecesDiffer(CatOp cat, int64_t grain,
                           const SizeAnalysis &sizes) {
  // No tile suits pieces of two grains, so one would be transposed beforehand.
  llvm::SmallDenseSet<int64_t> grains;
  for (Value piece : cat.getInputs()) {
    if (isDear(piece))
      return true;
    int64_t own = findGrain(piece, sizes);
    grains.insert(own == kNoAxis ? grain : own);
  }
  return grains.size() > 1;
}

Epilogue::Epilogue(CatOp cat, const SizeAnalysis &sizes)
    : cat(cat), sizes(sizes), result(cat) {
  for (Value piece : cat.getInputs())
    lengths.push_back(sizes.getShape(piece)[cat.getAxis()]);
  llvm::SetVector<Operation *> reached;
  reached.insert(cat);
  SmallVector<Value> ends;
  for (size_t next = 0; next < reached.size(); ++next)
    for (Value tensor : reached[next]->getResults()) {
      if (next == kMaxOps)
        return;
      if (llvm::all_of(tensor.getUsers(), [&](Operation *user) {
            return isa<MapOp>(user) && user->getBlock() == cat->getBlock();
          }))
        reached.insert_range(tensor.getUsers());
      else
        ends.push_back(tensor);
    }
  if (ends.size() != 1)
    return;
  result = ends.front();
  maps.assign(std::next(reached.begin()), reached.end());
  llvm::sort(maps,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
}

/// The part of `whole` that lies where `piece` does in the cat.
static Value slice(OpBuilder &builder, Value whole, Value piece, int64_t axis,
                   OpFoldResult offset, OpFoldResult length) {
  SmallVector<Value> offsets, lengths;
  SmallVector<int64_t> fixedOffsets, fixedLengths;
  dispatchIndexOpFoldResult(offset, offsets, fixedOffsets);
  dispatchIndexOpFoldResult(length, lengths, fixedLengths);
  auto type = cast<RankedTensorType>(whole.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape[axis] = fixedLengths.front();
  Value part = SliceOp::create(builder, whole.getLoc(), type.clone(shape),
                               whole, axis, offsets, fixedOffsets, lengths,
                               fixedLengths, ArrayRef<int64_t>{1});
  return builder.createOrFold<RetypeOp>(
      whole.getLoc(),
      cast<ShapedType>(piece.getType()).clone(type.getElementType()), part);
}

SmallVector<Value> Epilogue::applyToPieces(OpBuilder &builder) {
  SizeMaterializer materializer(sizes);
  auto materialize = [&](Expr size) {
    return getAsOpFoldResult(materializer.get(builder, cat.getLoc(), size));
  };
  Expr offset = sizes.getContext().getConstant(0);
  SmallVector<Value> pieces;
  for (auto [piece, length] : llvm::zip_equal(cat.getInputs(), lengths)) {
    IRMapping parts;
    parts.map(cat.getResult(), piece);
    for (Operation *map : maps) {
      for (Value whole : llvm::make_filter_range(map->getOperands(), isTensor))
        if (!parts.contains(whole))
          parts.map(whole,
                    slice(builder, whole, piece, cat.getAxisAttr().getInt(),
                          materialize(offset), materialize(length)));
      cloneMap(builder, map, parts);
    }
    pieces.push_back(parts.lookup(result));
    offset = offset + length;
  }
  return pieces;
}
