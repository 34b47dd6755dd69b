// The parts of the native module, one for each file of bindings.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_BINDINGS_H
#define FUSER_PYTHON_BINDINGS_H

#include <nanobind/nanobind.h>

namespace mlir::fuser::python {

void bindKernelFiles(nanobind::module_ &module);
void bindModel(nanobind::module_ &module);
void bindBuilders(nanobind::module_ &module);
void bindPasses(nanobind::module_ &module);
void bindProcess(nanobind::module_ &module);
void bindProgram(nanobind::module_ &module);
void bindSchedule(nanobind::module_ &module);
void bindSimulation(nanobind::module_ &module);
void bindXla(nanobind::module_ &module);

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_BINDINGS_H
