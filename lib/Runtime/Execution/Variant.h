// A program, compiled for one class of inputs.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_VARIANT_H
#define FUSER_RUNTIME_VARIANT_H

#include "Plan.h"
#include "Relocation.h"
#include "fuser/Runtime/Call.h"
#include "fuser/Runtime/Device.h"

namespace mlir::fuser::runtime {

class Executor;

struct Variant {
  /// Takes an image for each module, and makes the variant fit to run.
  llvm::Error load(ArrayRef<std::string> images, Executor &owner);

  Plan plan;
  /// The `fuser.heuristics` that the autotuner gave it, or empty.
  std::string tuning;
  /// From the source's lines when it was compiled, to the present ones.
  Relocation relocation;
  /// That of the `PassContext` under which it was compiled, if there was one.
  std::optional<std::weak_ptr<const void>> session;
  /// Null if the variant can only be inspected.
  Executor *executor = nullptr;
  /// One for each of `plan.constants`. They outlive the modules, whose
  /// unloading waits for the kernels that may be reading them.
  std::vector<std::shared_ptr<void>> constants;
  /// The plan's kernels are dealt to them in turn.
  std::vector<std::unique_ptr<DeviceModule>> modules;
  /// One for each of `plan.kernels`.
  std::vector<DeviceKernel *> kernels;
  /// The sizes of the latest call that found it in memory. The lock of its
  /// program's variants guards this.
  std::optional<Call> latest;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_VARIANT_H
