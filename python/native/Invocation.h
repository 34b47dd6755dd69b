// One call of a program, with memory from the framework of its inputs.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_INVOCATION_H
#define FUSER_PYTHON_INVOCATION_H

#include "Foreign.h"
#include "Inputs.h"
#include "fuser/Runtime/Program.h"

namespace mlir::fuser::python {

class Invocation {
public:
  Invocation(runtime::Program &program, const Inputs &inputs,
             nanobind::handle functions);

  void run(decltype(runtime::RunOptions::launcher) launcher = {});
  /// Leaves out the inputs that were updated, unless `withUpdated`.
  nanobind::list takeResults(nanobind::handle originals, bool withUpdated);

  runtime::Executor &executor;
  runtime::Call call;

private:
  void allocateWorkspace();
  void keepMemoryForCapture();
  nanobind::object getResult(unsigned index, nanobind::handle originals);

  const runtime::Signature &signature;
  const Inputs &inputs;
  const Array &model;
  ForeignFunctions foreign;
  SmallVector<Array, 4> outputs;
  SmallVector<void *, 4> addresses;
  runtime::RunOptions options;
  /// The framework orders the reuse of either on the same stream.
  ManagedMemory rawWorkspace{nullptr, nullptr};
  Array workspace;
};

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_INVOCATION_H
