// The devices and programs that a Python process shares.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_PROCESS_H
#define FUSER_PYTHON_PROCESS_H

#include "fuser/Runtime/Executor.h"
#include "fuser/Runtime/ProgramCache.h"

namespace mlir::fuser::python {

/// These open a device on first use, and throw if they cannot. The GIL guards
/// them.
runtime::Executor &getGPU(int ordinal);
runtime::Executor &getSimulator(llvm::StringRef chip);

runtime::ProgramCache &getProgramCache();

/// Whether calls on the host only compile, for `save_kernels(run=False)`.
bool skipsSimulation();

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_PROCESS_H
