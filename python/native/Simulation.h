// Runs calls on the simulator under a thread's options.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_SIMULATION_H
#define FUSER_PYTHON_SIMULATION_H

#include "fuser/Runtime/Call.h"

namespace mlir::fuser::python {

/// The simulator of the chip that this thread has asked for.
runtime::Executor &getCurrentSimulator();

/// Whether this thread's simulations look for faults.
bool isSimulationChecked();

/// Adds this thread's simulation to `options`, and calls `work` with them and
/// without the GIL. Ctrl-C stops it.
void simulate(runtime::RunOptions options,
              function_ref<llvm::Error(const runtime::RunOptions &)> work);

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_SIMULATION_H
