// A program, compiled for one class of inputs.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_VARIANT_H
#define FUSER_RUNTIME_VARIANT_H

#include "Plan.h"
#include "fuser/Runtime/Device.h"

namespace mlir::fuser::runtime {

class Executor;

struct Variant {
  Plan plan;
  /// The `fuser.heuristics` that the autotuner gave it, or empty.
  std::string tuning;
  /// Null if the variant can only be inspected.
  Executor *executor = nullptr;
  /// Null if the plan launches nothing.
  std::unique_ptr<DeviceModule> module;
  /// One for each of `plan.kernels`.
  std::vector<DeviceKernel *> kernels;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_VARIANT_H
