// Lets Python functions see device memory, and compute foreign ops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_FOREIGN_H
#define FUSER_PYTHON_FOREIGN_H

#include "Inputs.h"
#include "fuser/Runtime/Call.h"

namespace mlir::fuser::python {

/// A number, or an array of the inputs' framework with the elements of a tensor
/// in the runtime's memory. PyTorch and CuPy get that very memory on a GPU, and
/// then hold `owner` while they use it. Otherwise the array is a copy.
nanobind::object lend(const runtime::Argument &value, const Inputs &inputs,
                      std::shared_ptr<void> owner = nullptr);

/// Serves as `RunOptions::foreign`, with or without the GIL.
struct ForeignFunctions {
  llvm::Error operator()(const runtime::ForeignCall &call) const;

  /// The user's mapping from callees to functions, or None.
  nanobind::handle functions;
  const Inputs &inputs;
};

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_FOREIGN_H
