//===- StructuredOps.h - Converts linalg's structured ops -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_LINALGTOFUSER_STRUCTUREDOPS_H
#define FUSER_LIB_CONVERSION_LINALGTOFUSER_STRUCTUREDOPS_H

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"

namespace mlir::fuser {

/// Why fuser ops cannot, or should not, replace `op`; empty if they can.
StringRef findObstacle(linalg::LinalgOp op, bool contractions);

/// Replaces an op that has no obstacle.
void convertStructuredOp(linalg::LinalgOp op);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_LINALGTOFUSER_STRUCTUREDOPS_H
