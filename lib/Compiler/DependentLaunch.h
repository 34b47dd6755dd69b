//===- DependentLaunch.h - Lets a kernel start early ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// From Hopper on, a kernel's blocks may start while the kernel before it still
// runs, and wait inside. That hides the launch, and lets prefetches into L2 run
// ahead, which is safe whatever is still being written. Since every kernel
// waits before it ends, it is also ordered after all those further back.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_COMPILER_DEPENDENTLAUNCH_H
#define FUSER_LIB_COMPILER_DEPENDENTLAUNCH_H

#include "llvm/IR/Module.h"

namespace mlir::fuser {

/// Makes each kernel let the next one start, and wait for the last one before
/// its own first access. No optimization may follow, as it could move a load.
void allowDependentLaunch(llvm::Module &module);

} // namespace mlir::fuser

#endif // FUSER_LIB_COMPILER_DEPENDENTLAUNCH_H
