// Gives assertions a place that the runtime can change.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_COMPILER_ASSERTIONS_H
#define FUSER_COMPILER_ASSERTIONS_H

namespace llvm {
class Module;
} // namespace llvm

namespace mlir::fuser {

/// Replaces the file and the line of each `__assertfail` by one record, as
/// Support/AssertionPlace.h describes it.
void recordAssertionPlaces(llvm::Module &module);

} // namespace mlir::fuser

#endif // FUSER_COMPILER_ASSERTIONS_H
