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

/// Runs `call` without the GIL. Ctrl-C stops it.
void simulate(runtime::Call &call, ArrayRef<void *> outputs,
              runtime::RunOptions options);

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_SIMULATION_H
