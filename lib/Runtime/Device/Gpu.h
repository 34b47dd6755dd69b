// Makes calls to the CUDA driver in the context of one GPU.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_RUNTIME_DEVICE_GPU_H
#define FUSER_LIB_RUNTIME_DEVICE_GPU_H

#include "CudaDriver.h"
#include "fuser/Runtime/Device.h"

namespace mlir::fuser::cuda {

/// Holds a GPU's primary context. Green contexts share its code and its memory,
/// and differ only in their streams and in the SMs that those may use.
struct Gpu {
  const Driver &driver;
  Context context;
  int device;
  DeviceInfo info;

  /// These two implement the methods of `Device` with the same names.
  llvm::Expected<std::string> assemble(llvm::StringRef code) const;
  llvm::Expected<std::unique_ptr<DeviceModule>>
  load(llvm::StringRef image) const;

  /// Returns whether the thread's current context is a green one of this GPU.
  bool isCurrentGreen() const {
    GreenContext green = nullptr;
    Context current = nullptr;
    int owner = -1;
    // compute-sanitizer reports asking for the device of no context.
    return driver.hasGreenContexts() &&
           driver.cuCtxGetCurrent(&current) == Result::Success && current &&
           driver.cuCtxGetDevice(&owner) == Result::Success &&
           owner == device &&
           driver.cuStreamGetGreenCtx(nullptr, &green) == Result::Success &&
           green;
  }

  /// Runs driver calls in the primary context, and then restores the thread's
  /// own. If the calls use a default stream and a green context is current,
  /// they run in that one, since the stream belongs to it.
  template <typename Fn>
  Result run(std::optional<Stream> stream, Fn &&calls) const {
    if (Driver::isInForkedChild())
      return Result::NotInitialized;
    Context current = nullptr;
    driver.cuCtxGetCurrent(&current);
    if (current == context ||
        (stream && isDefaultStream(*stream) && isCurrentGreen()))
      return calls();
    Result result = driver.cuCtxPushCurrent(context);
    if (result != Result::Success)
      return result;
    result = calls();
    driver.cuCtxPopCurrent(&current);
    return result;
  }
  template <typename Fn>
  Result run(Fn &&calls) const {
    return run(std::nullopt, calls);
  }

  /// Works like `run`, for calls that a graph capture would otherwise forbid.
  template <typename Fn>
  Result runBesideCapture(std::optional<Stream> stream, Fn &&calls) const {
    return run(stream, [&] {
      CaptureMode mode = CaptureMode::Relaxed;
      driver.cuThreadExchangeStreamCaptureMode(&mode);
      Result result = calls();
      driver.cuThreadExchangeStreamCaptureMode(&mode);
      return result;
    });
  }
  template <typename Fn>
  Result runBesideCapture(Fn &&calls) const {
    return runBesideCapture(std::nullopt, calls);
  }
};

/// Runs the calls in order until one fails.
template <typename... Fns>
Result sequence(Fns &&...calls) {
  Result result = Result::Success;
  (void)(((result = calls()) == Result::Success) && ...);
  return result;
}

} // namespace mlir::fuser::cuda

#endif // FUSER_LIB_RUNTIME_DEVICE_GPU_H
