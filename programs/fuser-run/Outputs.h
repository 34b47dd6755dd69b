// Prints and saves what a run produced.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUN_OUTPUTS_H
#define FUSER_RUN_OUTPUTS_H

#include "HostTensor.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace mlir::fuser::run {

/// Replaces `path` only once all of it is written. "-" is standard output.
llvm::Error writeFile(StringRef path, function_ref<void(raw_ostream &)> write);

/// Finds, before any work is done, what would keep `saveResults` from `path`.
llvm::Error checkDestination(StringRef path, size_t numResults);
/// The extension picks the format.
llvm::Error saveResults(StringRef path, std::vector<HostTensor> results);

void printResults(raw_ostream &os, ArrayRef<HostTensor> results);

} // namespace mlir::fuser::run

#endif // FUSER_RUN_OUTPUTS_H
