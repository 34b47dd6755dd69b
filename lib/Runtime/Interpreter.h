// Runs the control flow between the programs of a model.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_INTERPRETER_H
#define FUSER_RUNTIME_INTERPRETER_H

#include "Execution/Plan.h"
#include "fuser/Runtime/Model.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::fuser::runtime {

/// A host function as a list of closures, which refer to nothing of MLIR. Its
/// scalars live in registers and are computed as a plan's are.
class Interpreter {
public:
  /// Takes what `--fuser-outline=runtime` leaves, in the `cf` dialect, and
  /// lists the functions that it calls. Returns null after a diagnostic.
  static std::unique_ptr<Interpreter>
  translate(func::FuncOp function, SmallVectorImpl<func::FuncOp> &callees);

  struct Environment {
    /// One for each callee.
    ArrayRef<std::shared_ptr<Program>> programs;
    Executor &executor;
    const RunOptions &options;
    function_ref<llvm::Error(const Model::Step &)> visit;
  };

  /// The arguments must suit the function. Stops at the call before a `return`.
  llvm::Expected<Model::Step> run(ArrayRef<Argument> arguments,
                                  const Environment &environment) const;

  /// Where a value lives: in a register, or among the tensors.
  struct Slot {
    uint32_t index;
    ElementType type;
    bool isTensor;
  };
  struct Frame;
  using Action = std::function<llvm::Error(Frame &)>;

private:
  friend class HostTranslator;

  Plan scalars;
  uint32_t numTensors = 0;
  SmallVector<Slot> parameters;
  /// Each block ends in an action that picks the next, or that ends the run.
  std::vector<std::vector<Action>> blocks;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_INTERPRETER_H
