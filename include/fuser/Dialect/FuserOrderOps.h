// The ops whose results depend on the order of elements along an axis.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERORDEROPS_H
#define FUSER_DIALECT_FUSERORDEROPS_H

#include "fuser/Dialect/FuserInterfaces.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserOrderOps.h.inc"

namespace mlir::fuser {

/// Returns the axis along which `op` sorts, selects, scans or scatters, counted
/// from the front. Other ops have none.
std::optional<int64_t> getOrderedAxis(Operation *op);

} // namespace mlir::fuser

#endif // FUSER_DIALECT_FUSERORDEROPS_H
