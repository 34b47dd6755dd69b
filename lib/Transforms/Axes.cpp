// Follows axes through the ops that treat all positions along them alike.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Axes.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;

/// Whether `resize` knows all that the op says about an axis.
static bool isResizable(Operation *op, int64_t axis) {
  return TypeSwitch<Operation *, bool>(op)
      .Case([&](SliceOp slice) {
        return !llvm::is_contained(slice.getAxes(), axis);
      })
      // Nothing can be inferred from an extent of 0.
      .Case([](ReshapeOp reshape) {
        return !llvm::is_contained(reshape.getStaticSizes(), -1);
      })
      .Default(llvm::IsaPred<MapOp, CopyOp, RetypeOp, BroadcastOp, ExpandOp,
                             SqueezeOp, PermuteOp, PadOp, ExtendOp, UnfoldOp,
                             CatOp, GatherOp, ReductionOpInterface>);
}

std::optional<Axes> fuser::getOperandAxes(OpOperand &operand,
                                          ArrayRef<int64_t> axes,
                                          const SizeAnalysis &sizes) {
  auto op = cast<TensorOpInterface>(operand.getOwner());
  SmallVector<int64_t> kept = getKeptAxes(op);
  SmallVector<int64_t> map = op.getAxisMap(operand.getOperandNumber(), sizes);
  Axes found(axes.size(), kNoAxis);
  for (auto [axis, own] : llvm::zip_equal(axes, found)) {
    if (axis == kNoAxis)
      continue;
    if (!isResizable(op, axis))
      return std::nullopt;
    if (const int64_t *place = llvm::find(map, kept[axis]); place != map.end())
      own = place - map.begin();
    else if (!isa<ExpandOp>(op))
      return std::nullopt;
  }
  return found;
}

RankedTensorType fuser::withExtent(Type type, int64_t axis, int64_t extent) {
  auto tensor = cast<RankedTensorType>(type);
  SmallVector<int64_t> shape(tensor.getShape());
  shape[axis] = extent;
  return tensor.clone(shape);
}

RankedTensorType fuser::withExtent(Type type, int64_t axis,
                                   OpFoldResult extent) {
  return withExtent(type, axis, decomposeMixedValues(extent).first.front());
}

template <typename Op>
static void setSize(Op op, ptrdiff_t position, OpFoldResult extent) {
  SmallVector<OpFoldResult> all =
      getMixedValues(op.getStaticSizes(), op.getSizes(), op.getContext());
  all[position] = extent;
  auto [fixed, dynamic] = decomposeMixedValues(all);
  op.setStaticSizes(fixed);
  op.getSizesMutable().assign(dynamic);
}

void fuser::resize(Operation *op, int64_t axis, OpFoldResult extent) {
  for (Value result : op->getResults())
    result.setType(withExtent(result.getType(), axis, extent));
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    setSize(reshape, axis, extent);
  if (auto expand = dyn_cast<ExpandOp>(op);
      expand && llvm::is_contained(expand.getAxes(), axis))
    setSize(expand,
            llvm::find(expand.getAxes(), axis) - expand.getAxes().begin(),
            extent);
}

OpFoldResult fuser::materialize(OpBuilder &builder, Location loc, Expr size,
                                const SizeAnalysis &sizes) {
  if (std::optional<int64_t> constant = size.getConstant())
    return builder.getIndexAttr(*constant);
  return SizeMaterializer(sizes).get(builder, loc, size);
}
