// Spreads a few long jobs over the processor's cores.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_PARALLEL_H
#define FUSER_RUNTIME_PARALLEL_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

namespace mlir::fuser::runtime {

/// Returns how many cores this process may use, up to a limit that bounds the
/// memory of the jobs.
size_t getNumCores();

/// Calls `job` with each index below `count`, on this thread and others. No job
/// starts after one has failed, and the error is that of the lowest index.
llvm::Error runInParallel(size_t count,
                          llvm::function_ref<llvm::Error(size_t)> job);

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_PARALLEL_H
