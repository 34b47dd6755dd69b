// Kernels, stages and the transforms of iter domains.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERSCHEDULEOPS_H
#define FUSER_DIALECT_FUSERSCHEDULEOPS_H

#include "fuser/Dialect/FuserInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"

namespace mlir::fuser {
class LoopsOp;
class PartialOp;
} // namespace mlir::fuser

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserScheduleOps.h.inc"

namespace mlir::fuser {

inline IterKind getIterKind(Value iter) {
  return cast<IterType>(iter.getType()).getKind();
}

} // namespace mlir::fuser

#endif // FUSER_DIALECT_FUSERSCHEDULEOPS_H
