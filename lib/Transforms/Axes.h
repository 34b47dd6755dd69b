// Follows axes through the ops that treat all positions along them alike.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_TRANSFORMS_AXES_H
#define FUSER_LIB_TRANSFORMS_AXES_H

#include "fuser/Analysis/SizeAnalysis.h"

namespace mlir::fuser {

/// Where each of some axes is in a tensor, or `kNoAxis`.
using Axes = SmallVector<int64_t>;

/// Where axes of an op's results are in its operand, which may lack those that
/// the op repeats it along. Fails unless the op treats all positions along them
/// alike, and `resize` can change their extents.
std::optional<Axes> getOperandAxes(OpOperand &operand, ArrayRef<int64_t> axes,
                                   const SizeAnalysis &sizes);

/// Gives an axis of an op's results another extent. The caller does so for its
/// operands.
void resize(Operation *op, int64_t axis, OpFoldResult extent);
/// A tensor's type with another extent on one axis.
RankedTensorType withExtent(Type type, int64_t axis, int64_t extent);
RankedTensorType withExtent(Type type, int64_t axis, OpFoldResult extent);

/// A constant, or else a value that `builder` computes.
OpFoldResult materialize(OpBuilder &builder, Location loc, Expr size,
                         const SizeAnalysis &sizes);

} // namespace mlir::fuser

#endif // FUSER_LIB_TRANSFORMS_AXES_H
