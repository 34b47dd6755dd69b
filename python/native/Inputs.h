// Turns the inputs of a call into the runtime's arguments.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_INPUTS_H
#define FUSER_PYTHON_INPUTS_H

#include "Framework.h"
#include "fuser/Runtime/Executor.h"

namespace mlir::fuser::python {

/// Borrows the memory of each array for as long as it lives.
class Inputs {
public:
  /// Throws an `InputError` for what is not a number or an array, and for
  /// arrays on different devices. `like` counts only if there is no array.
  Inputs(const runtime::Signature &signature, nanobind::handle inputs,
         nanobind::handle like = nanobind::none());

  ArrayRef<runtime::Argument> getArguments() const { return arguments; }
  const Array &getArray(unsigned index) const { return arrays[index]; }
  /// The array whose framework and device the outputs take.
  const Array &getModel() const { return arrays[model]; }
  runtime::Executor &getExecutor() const;
  bool mixesFrameworks() const;

  /// Refuses in-place updates that cannot be right, and copies each input that
  /// an update would change while it is being read.
  void protectFromUpdates();
  /// Replaces each input that is updated in place with a copy.
  void copyUpdated();

private:
  void readArray(unsigned index, nanobind::object object);
  runtime::Argument readScalar(unsigned index, nanobind::handle object) const;
  void addModel(nanobind::handle like);
  void replaceWithCopy(unsigned index);
  [[noreturn]] void reject(unsigned index, const Twine &problem) const;

  const runtime::Signature &signature;
  SmallVector<runtime::Argument, 8> arguments;
  /// One for each argument, and one more if the model is not among them.
  SmallVector<Array, 8> arrays;
  unsigned model = 0;
};

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_INPUTS_H
