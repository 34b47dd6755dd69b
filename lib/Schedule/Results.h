// Decides where a function's results and indexed writes have their memory.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_RESULTS_H
#define FUSER_LIB_SCHEDULE_RESULTS_H

#include "fuser/Analysis/SizeAnalysis.h"

namespace mlir::fuser {

/// Inserts copies until each result is fresh, a view of an argument that stays
/// as it is, or an overwrite, until each `fuser.put` may write into its
/// destination, and until each foreign op gets strides that it takes.
void giveResultsMemory(func::FuncOp function);

/// The tensor that a result or a foreign op's operand is a view of, if the view
/// needs no kernel: it can be described by strides, and what it shows is in
/// memory anyway.
Value getViewedTensor(OpOperand &use, const SizeAnalysis &sizes);

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_RESULTS_H
