// Puts a variant's code on a device.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Variant.h"

#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/Executor.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;

Error Variant::load(ArrayRef<std::string> images, Executor &owner) {
  kernels.clear();
  modules.clear();
  bool isSimulated = owner.getInfo().isSimulator;
  for (std::string image : images) {
    if (!isSimulated)
      relocation.applyToCubin(image);
    std::unique_ptr<DeviceModule> &module = modules.emplace_back();
    if (Error error = owner.getDevice().load(image).moveInto(module))
      return error;
    if (isSimulated)
      module = relocation.applyToFaults(std::move(module));
  }
  if (modules.empty() && !plan.kernels.empty())
    return makeCompileError("the plan launches kernels, but there is no code");
  for (auto [index, name] : llvm::enumerate(plan.kernels))
    if (Error error = modules[index % modules.size()]->getKernel(name).moveInto(
            kernels.emplace_back()))
      return error;
  executor = &owner;
  return Error::success();
}
