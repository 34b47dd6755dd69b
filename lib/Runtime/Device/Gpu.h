// Makes calls to the CUDA driver in the context of one GPU.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_RUNTIME_DEVICE_GPU_H
#define FUSER_LIB_RUNTIME_DEVICE_GPU_H

#include "CudaDriver.h"
#include "fuser/Runtime/Device.h"

namespace mlir::fuser::cuda {

/// A GPU's primary context. Its green contexts share its code and its memory,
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

  /// Whether the thread's current context is a green one of this GPU.
  bool isCurrentGreen() const {
    GreenContext green = nullptr;
    int owner = -1;
    return driver.hasGreenContexts() &&
           driver.cuCtxGetDevice(&owner) == Result::Success &&
           owner == device &&
           driver.cuStreamGetGreenCtx(nullptr, &green) == Result::Success &&
           green;
  }

  /// Runs driver calls in the context, and leaves the thread as it was. For
  /// calls on a default stream, a green context that is current stays so, since
  /// the stream is then its own.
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

  /// Like `run`, for calls that a graph capture would otherwise forbid.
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
