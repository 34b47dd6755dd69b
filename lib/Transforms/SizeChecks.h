// Writes down what a function's ops assume of their sizes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_TRANSFORMS_SIZECHECKS_H
#define FUSER_LIB_TRANSFORMS_SIZECHECKS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::fuser {

/// Adds a `fuser.check` for each assumption that the earlier ones do not imply.
/// Fails, with a diagnostic, where no call could run the function.
LogicalResult writeSizeChecks(func::FuncOp function);

} // namespace mlir::fuser

#endif // FUSER_LIB_TRANSFORMS_SIZECHECKS_H
