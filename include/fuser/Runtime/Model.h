// A whole function from any producer, with its control flow.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_MODEL_H
#define FUSER_RUNTIME_MODEL_H

#include "fuser/Runtime/Program.h"

namespace mlir::fuser::runtime {

class Interpreter;

/// A program knows every size and launch before it runs, so it cannot branch on
/// its data. A model can. It imports linalg, and outlines a program from each
/// stretch between control flow and reads of elements, which it interprets.
/// Most models are one program. Any thread may use a model.
///
///   Model::Step last = model.start(arguments, executor, options);
///   last.program->prepare(last.arguments, executor, call);
///
/// That call's results are the model's. None is a view of the step's `memory`.
class Model {
public:
  /// A call of one of the programs.
  struct Step {
    std::shared_ptr<Program> program;
    /// In the last step, the model's own arguments come first.
    SmallVector<Argument> arguments;
    /// For each argument, what keeps it alive, unless the caller does. The
    /// memory is freed in the order of the stream on which it was computed.
    SmallVector<std::shared_ptr<void>> memory;
  };

  using ProgramFactory =
      function_ref<llvm::Expected<std::shared_ptr<Program>>(Source)>;

  /// The ops and the functions that `foreign` names become foreign ops.
  static llvm::Expected<std::unique_ptr<Model>>
  create(Source source, ArrayRef<std::string> foreign = {},
         ProgramFactory createProgram = {});
  ~Model();

  const Signature &getSignature() const { return signature; }
  ArrayRef<std::shared_ptr<Program>> getPrograms() const { return programs; }
  /// Whether the one program is the whole function, so `start` does nothing.
  bool isOneProgram() const { return !interpreter; }

  /// Runs all but the last step, and returns that. It waits for the stream
  /// wherever it reads an element. `visit` sees each step before it runs.
  llvm::Expected<Step>
  start(ArrayRef<Argument> arguments, Executor &executor,
        const RunOptions &options,
        function_ref<llvm::Error(const Step &)> visit = {}) const;

  /// As `Program::emit`. Where there is control flow, the arguments of each
  /// program depend on data, so each is compiled without any.
  llvm::Expected<std::string> emit(Form form,
                                   std::optional<ArrayRef<Argument>> arguments,
                                   const DeviceInfo *device) const;
  /// The one program, or an error that says why `purpose` needs that.
  llvm::Expected<Program &> getOnlyProgram(StringRef purpose) const;

private:
  Model();

  Signature signature;
  std::vector<std::shared_ptr<Program>> programs;
  std::unique_ptr<Interpreter> interpreter;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_MODEL_H
