// The CUDA driver, opened at run time.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "CudaDriver.h"

#include "fuser/Runtime/Error.h"

#include "llvm/ADT/STLExtras.h"

#include <atomic>
#include <dlfcn.h>
#include <pthread.h>

using namespace mlir::fuser;
using namespace mlir::fuser::cuda;

/// CUDA 12.1 is the first release that reads PTX 8.1, the oldest that we emit.
static constexpr int kOldestVersion = 12010;
static constexpr int kFirstGreenVersion = 12040;

static std::atomic<bool> forked;

static std::string formatVersion(int version) {
  return std::to_string(version / 1000) + "." +
         std::to_string(version % 1000 / 10);
}

template <typename Fn>
static bool resolve(void *library, const char *symbol, Fn &function) {
  function = reinterpret_cast<Fn>(dlsym(library, symbol));
  return function != nullptr;
}

llvm::Error Driver::load() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return makeDeviceError("no NVIDIA driver was found (" +
                           llvm::Twine(dlerror()) +
                           "); install one, or run on the simulator");

  Result (*getVersion)(int *) = nullptr;
  if (!resolve(library, "cuDriverGetVersion", getVersion) ||
      getVersion(&version) != Result::Success)
    return makeDeviceError(
        "libcuda.so.1 is not a working NVIDIA driver; if it is the CUDA "
        "toolkit's stub, take the `stubs` folder off the library path");
  if (version < kOldestVersion)
    return makeDeviceError("the NVIDIA driver supports CUDA " +
                           formatVersion(version) + ", but Fuser needs " +
                           formatVersion(kOldestVersion) +
                           " or later; update the driver");

#define FUSER_RESOLVE(name, suffix, ...)                                       \
  if (!resolve(library, "cu" #name suffix, cu##name))                          \
    return makeDeviceError("the NVIDIA driver lacks cu" #name suffix);
  FUSER_CUDA_FUNCTIONS(FUSER_RESOLVE)
  if (version >= kFirstGreenVersion) {
    FUSER_CUDA_GREEN_FUNCTIONS(FUSER_RESOLVE)
  }
#undef FUSER_RESOLVE

  if (llvm::Error error = check(cuInit(0), "initialize the NVIDIA driver"))
    return error;
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return llvm::Error::success();
}

llvm::Expected<const Driver *> Driver::get() {
  static Driver driver;
  static const std::string failure = llvm::toString(driver.load());
  if (!failure.empty())
    return makeDeviceError(failure);
  if (isInForkedChild())
    return driver.explain(Result::NotInitialized, "use the GPU");
  return &driver;
}

bool Driver::isInForkedChild() {
  return forked.load(std::memory_order_relaxed);
}

/// Returns whether the result is left by a kernel that died, earlier or just
/// now.
static bool isKernelFault(Result result) {
  return llvm::is_contained(
      {Result::IllegalAddress, Result::Assert, Result::HardwareStackError,
       Result::IllegalInstruction, Result::MisalignedAddress,
       Result::InvalidAddressSpace, Result::InvalidProgramCounter,
       Result::LaunchFailed},
      result);
}

static llvm::StringRef getAdvice(Result result) {
  if (isKernelFault(result))
    return "; a kernel of this process faulted, and the GPU is unusable until "
           "the process ends; run on the simulator to find the thread and the "
           "line";
  switch (result) {
  case Result::NotInitialized:
    return "; CUDA does not work in a process forked after its first use; "
           "start workers with the 'spawn' method";
  case Result::NoDevice:
    return "; check CUDA_VISIBLE_DEVICES, or run on the simulator";
  case Result::UnsupportedPtxVersion:
    return "; update the NVIDIA driver";
  default:
    return "";
  }
}

llvm::Error Driver::explain(Result result, const llvm::Twine &action) const {
  const char *name = nullptr, *text = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &text);
  return makeError(
      isKernelFault(result) ? ErrorKind::KernelFault : ErrorKind::Device,
      "cannot " + action + ": " + (text ? text : "unknown driver error") +
          " (" + (name ? name : std::to_string(static_cast<int>(result))) +
          ")" + getAdvice(result));
}
