// The entry point of fuser._private._native.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Bindings.h"

using namespace mlir::fuser::python;

NB_MODULE(_native, module) {
  // Frameworks keep compiled functions until the process ends, which is no
  // leak.
  nanobind::set_leak_warnings(false);
  bindKernelFiles(module);
  bindModel(module);
  bindBuilders(module);
  bindPasses(module);
  bindProcess(module);
  bindProgram(module);
  bindSchedule(module);
  bindSimulation(module);
  bindXla(module);
}
