// Narrows a top-k with a large k to the groups that hold its results.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_TRANSFORMS_NARROWTOPK_H
#define FUSER_LIB_TRANSFORMS_NARROWTOPK_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::fuser {

/// Replaces each top-k that is too large for a selection, and yet wants a small
/// share of its row, by two of much shorter rows.
LogicalResult narrowTopks(func::FuncOp function);

} // namespace mlir::fuser

#endif // FUSER_LIB_TRANSFORMS_NARROWTOPK_H
