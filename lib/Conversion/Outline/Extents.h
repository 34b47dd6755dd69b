// The extents of fusible tensors, in terms of what is known without them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_OUTLINE_EXTENTS_H
#define FUSER_LIB_CONVERSION_OUTLINE_EXTENTS_H

#include "fuser/Analysis/SizeAnalysis.h"

namespace mlir::fuser {

/// Whether an op computes tensors, and can be part of a fusion.
bool isFusible(Operation *op);

/// Whether a kernel can take a scalar of this type.
bool isKernelScalar(Type type);

/// Whether an op, or any inside it, takes or gives a tensor.
bool holdsTensors(Operation *root);

/// Erases the ops on scalars that nothing uses, at any depth.
void eraseDeadScalars(func::FuncOp function);

/// It relies on no check, so its answers hold in any block of the function.
class Extents {
public:
  explicit Extents(func::FuncOp function);

  /// Computes an extent from scalars, and from the `fuser.dim`s of tensors that
  /// no fusible op gives.
  Value build(OpBuilder &builder, Location loc, Value tensor, int64_t axis);

  /// Does that for each `fuser.dim` of a fusible tensor, which is left unused.
  void replaceDims();

private:
  SizeAnalysis sizes;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_OUTLINE_EXTENTS_H
