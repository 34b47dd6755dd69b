// An exception in an llvm::Error.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_NATIVE_PYTHONERROR_H
#define FUSER_PYTHON_NATIVE_PYTHONERROR_H

#include "Errors.h"
#include "llvm/Support/Error.h"

#include <nanobind/nanobind.h>

#include <exception>

namespace mlir::fuser::python {

/// Carries an exception from Python code through the compiler, whose frames
/// cannot be unwound, and back to Python with its traceback.
class PythonError : public llvm::ErrorInfo<PythonError> {
public:
  explicit PythonError(std::exception_ptr exception)
      : exception(std::move(exception)) {}

  [[noreturn]] void rethrow() const { std::rethrow_exception(exception); }

  void log(llvm::raw_ostream &os) const override {
    os << "Python code raised an exception";
  }
  std::error_code convertToErrorCode() const override {
    return llvm::inconvertibleErrorCode();
  }

  static inline char ID;

private:
  std::exception_ptr exception;
};

/// Calls `body`, which returns an `llvm::Error` or `llvm::Expected`, with the
/// GIL held. What it throws becomes a `PythonError`.
template <typename Body>
auto callPython(Body &&body) noexcept -> decltype(body()) {
  WithGIL gil;
  try {
    return body();
  } catch (...) {
    return llvm::make_error<PythonError>(std::current_exception());
  }
}

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_NATIVE_PYTHONERROR_H
