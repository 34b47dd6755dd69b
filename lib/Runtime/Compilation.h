// One trip of a program through the pipeline.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_COMPILATION_H
#define FUSER_RUNTIME_COMPILATION_H

#include "Execution/Plan.h"
#include "fuser/Compiler/OwnedModule.h"
#include "fuser/Compiler/Pipeline.h"
#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/Program.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::fuser::runtime {

/// The methods are the steps, in order. They turn diagnostics into errors.
class Compilation {
public:
  /// Parses and verifies the source, and keeps only the chosen function.
  llvm::Expected<Signature> parse(const Source &source);
  /// The first half of that, for a module that may hold unregistered ops.
  llvm::Error parseAnyProducer(const Source &source);
  llvm::Expected<Signature> getSignature();
  /// Takes the places out of the module, so no step should follow.
  Identity takeIdentity();

  void setDevice(const DeviceInfo &device);
  void setExamples(ArrayRef<Argument> arguments);
  /// Takes the text of a `fuser.heuristics` attribute.
  llvm::Error setHeuristics(StringRef text);

  llvm::Error runFront();
  Plan getChecks(const Signature &signature);
  llvm::Error runBack(KernelFormat format, Stage stopAfter);
  /// Goes on from `Stage::GPU` to the code of each module, which `assembler`
  /// turns into an image if it is given. The `kernels` are dealt to the modules
  /// in turn, which compile side by side. Without an assembler, the step can be
  /// taken again for another format.
  llvm::Expected<std::vector<std::string>>
  buildCode(ArrayRef<std::string> kernels, KernelFormat format,
            Device *assembler = nullptr);

  func::FuncOp getFunction();
  llvm::Expected<Plan> getPlan(const Signature &signature);
  /// The bytes of each of the plan's constants. These two work at any step.
  llvm::Expected<std::vector<std::string>> getConstants(const Plan &plan);
  llvm::Error uploadConstants(Variant &variant, Executor &executor);
  /// The contents of the `gpu.binary`; empty if there are no kernels.
  std::string getCode();
  llvm::json::Value getReport();
  std::string print(bool withLocations);

  llvm::Error takeDiagnostics(ErrorKind kind);
  llvm::Error run(ErrorKind kind, function_ref<void(OpPassManager &)> build);

private:
  llvm::Error parseFunction(const Source &source);
  ErrorKind getBackErrorKind() const;
  /// Returns the bytecode of each module; nothing if one is best.
  std::vector<std::string> dealKernels(ArrayRef<std::string> kernels);
  llvm::Expected<std::string> buildModule(KernelFormat format,
                                          Device *assembler);

  OwnedModule module;
  std::string functionName;
  std::string chip;
  bool isUserScheduled = false;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_COMPILATION_H
