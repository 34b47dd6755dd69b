// What the classes Program and Model share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_PROGRAM_H
#define FUSER_PYTHON_PROGRAM_H

#include "Errors.h"
#include "fuser/Runtime/Interrupt.h"
#include "fuser/Runtime/Program.h"

namespace mlir::fuser::python {

/// `functions` maps the callees of foreign ops to what computes them.
nanobind::object wrapProgram(std::shared_ptr<runtime::Program> program,
                             nanobind::object functions);

/// Runs Python's signal handlers, and returns what they raise.
llvm::Error checkSignals();

/// Calls `work`, which compiles, without the GIL. Ctrl-C stops it.
template <typename Work>
auto interruptibly(Work &&work) {
  runtime::InterruptScope scope(checkSignals);
  return withoutGIL(work);
}

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_PROGRAM_H
