// Turns the inputs of a call into the runtime's arguments.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_INPUTS_H
#define FUSER_PYTHON_INPUTS_H

#include "Framework.h"
#include "fuser/Runtime/Executor.h"

namespace mlir::fuser::python {

/// Who is calling, which decides how much is asked of PyTorch.
enum class Caller {
  /// Anyone, with any tensors and under any mode.
  User,
  /// A graph of `torch.compile`. PyTorch has vetted its tensors, and keeps
  /// their
  /// versions and their history itself.
  CompiledGraph,
};

/// Borrows the memory of each array for as long as it lives.
class Inputs {
public:
  /// Throws an `InputError` for what is not a number or an array, and for
  /// arrays on different devices. `like` counts only if there is no array.
  Inputs(const runtime::Signature &signature, nanobind::handle inputs,
         nanobind::handle like = nanobind::none(),
         Caller caller = Caller::User);

  ArrayRef<runtime::Argument> getArguments() const { return arguments; }
  /// One for each argument, and one more if the model is not among them.
  ArrayRef<Array> getArrays() const { return arrays; }
  /// The array whose framework and device the outputs take.
  const Array &getModel() const { return arrays[model]; }
  /// The stream that the model's framework is using; null on the host.
  Stream getStream() const { return stream; }
  runtime::Executor &getExecutor() const;
  bool mixesFrameworks() const;
  /// Whether any array is a copy that dies with this object.
  bool hasCopies() const { return isAnyCopied; }

  /// Refuses in-place updates that cannot be right, and copies each input that
  /// an update would change while it is being read.
  void protectFromUpdates();
  /// Replaces each input that is updated in place with a copy.
  void copyUpdated();

  // The steps that keep PyTorch informed of a user's call, in their order.

  /// Refuses a call of which PyTorch would draw a wrong picture.
  void checkAutograd();
  /// Comes just before the kernels run.
  void recordUpdates() const;
  /// Makes a backward pass through the results fail, where it would otherwise
  /// pass them by.
  void recordResults(nanobind::list &results) const;

private:
  void readArray(unsigned index, nanobind::object object);
  runtime::Argument readScalar(unsigned index, nanobind::handle object);
  void noteScalarTensor(unsigned index, nanobind::handle object);
  void addModel(nanobind::handle like);
  void inspectTensors();
  void replaceWithCopy(unsigned index);
  [[noreturn]] void reject(unsigned index, const Twine &problem) const;
  /// The same, in better words if the input is a wrapper of PyTorch's.
  [[noreturn]] void rejectUnreadable(unsigned index, StringRef problem) const;
  /// Rejects the input if `obstacle`, a string, is not empty.
  void checkObstacle(unsigned index, nanobind::handle obstacle) const;

  const runtime::Signature &signature;
  nanobind::handle originals;
  Caller caller;
  SmallVector<runtime::Argument, 8> arguments;
  SmallVector<Array, 8> arrays;
  unsigned model = 0;
  Stream stream = nullptr;
  bool isAnyCopied = false;

  /// The inputs that are PyTorch's, as they were given. Some may be scalars.
  SmallVector<std::pair<unsigned, nanobind::object>, 8> tensors;
  bool hasFunctionMode = false, needsGradient = false;
};

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_INPUTS_H
