// Puts a variant's code on a device.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Variant.h"

#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/Executor.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
namespace endian = llvm::support::endian;

static constexpr size_t kLengthBytes = sizeof(uint64_t);

std::string Variant::joinImages(ArrayRef<std::string> images) {
  std::string joined;
  for (const std::string &image : images) {
    char length[kLengthBytes];
    endian::write64le(length, image.size());
    joined.append(length, kLengthBytes).append(image);
  }
  return joined;
}

Error Variant::load(StringRef images, Executor &owner) {
  while (images.size() >= kLengthBytes) {
    StringRef image =
        images.substr(kLengthBytes, endian::read64le(images.data()));
    images = images.drop_front(kLengthBytes + image.size());
    if (Error error =
            owner.getDevice().load(image).moveInto(modules.emplace_back()))
      return error;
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
