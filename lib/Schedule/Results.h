// Decides where a function's results and indexed writes have their memory.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_RESULTS_H
#define FUSER_LIB_SCHEDULE_RESULTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::fuser {

/// Inserts copies until each result is fresh, a view of an argument that stays
/// as it is, or an overwrite, and until each `fuser.put` may write into its
/// destination.
void giveResultsMemory(func::FuncOp function);

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_RESULTS_H
