// The kinds of failure that users see.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_ERROR_H
#define FUSER_RUNTIME_ERROR_H

#include "llvm/ADT/Twine.h"
#include "llvm/Support/Error.h"

#include <string>

namespace mlir::fuser {

/// Who is at fault. Each kind is an exception class in Python.
enum class ErrorKind {
  /// The fusion is malformed.
  Definition,
  /// The user's schedule is illegal.
  Schedule,
  /// The arguments of a call do not fit the fusion.
  Input,
  /// The compiler failed on a valid fusion.
  Compile,
  /// The device is missing, exhausted or refused a request.
  Device,
  /// A running kernel did something undefined. Always a `KernelFault`.
  KernelFault,
  /// The user stopped the work, with Ctrl-C for instance.
  Interrupted,
};

/// This is the payload of every `llvm::Error` that Fuser returns.
class FuserError : public llvm::ErrorInfo<FuserError> {
public:
  static char ID;

  FuserError(ErrorKind kind, std::string text)
      : kind(kind), text(std::move(text)) {}

  ErrorKind getKind() const { return kind; }
  void log(llvm::raw_ostream &os) const override;
  std::error_code convertToErrorCode() const override;

private:
  ErrorKind kind;
  std::string text;
};

/// Describes a fault inside a kernel. The message tells the whole story, and
/// the details repeat it for programs.
class KernelFault : public llvm::ErrorInfo<KernelFault, FuserError> {
public:
  static char ID;

  struct Details {
    /// Such as "out-of-bounds" or "shared-race"; docs/debugging.md lists them.
    std::string kind;
    std::string kernel;
    /// The tensor that was accessed and the index in it, if there are any.
    std::string tensor;
    llvm::SmallVector<int64_t> index;
    /// The threads involved, each as "block (x, y, z) thread (x, y, z)".
    llvm::SmallVector<std::string, 2> threads;
    /// The user's source line, as "file:line", if the kernel has line info.
    std::string location;
    /// The simulator seed that replays the fault.
    uint64_t seed = 0;
  };

  KernelFault(std::string text, Details details)
      : ErrorInfo(ErrorKind::KernelFault, std::move(text)),
        details(std::move(details)) {}

  const Details &getDetails() const { return details; }

private:
  Details details;
};

llvm::Error makeError(ErrorKind kind, const llvm::Twine &message);

inline llvm::Error makeInputError(const llvm::Twine &message) {
  return makeError(ErrorKind::Input, message);
}
inline llvm::Error makeCompileError(const llvm::Twine &message) {
  return makeError(ErrorKind::Compile, message);
}
inline llvm::Error makeDeviceError(const llvm::Twine &message) {
  return makeError(ErrorKind::Device, message);
}

} // namespace mlir::fuser

#endif // FUSER_RUNTIME_ERROR_H
