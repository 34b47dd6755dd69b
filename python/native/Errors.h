// Raises the runtime's errors as Python exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_PYTHON_ERRORS_H
#define FUSER_PYTHON_ERRORS_H

#include "fuser/Runtime/Fork.h"
#include "llvm/Support/Error.h"

#include <nanobind/nanobind.h>

namespace mlir::fuser::python {

/// Throws `error`, which is a failure, as a class of `fuser._private.errors`.
/// Like all in this file, it needs the GIL.
[[noreturn]] void throwError(llvm::Error error);

inline void check(llvm::Error error) {
  if (error)
    throwError(std::move(error));
}

template <typename T>
T unwrap(llvm::Expected<T> value) {
  if (!value)
    throwError(value.takeError());
  return std::forward<T>(*value);
}

/// Calls `work` while other Python threads run, but do not fork.
template <typename Work>
auto withoutGIL(Work &&work) {
  nanobind::gil_scoped_release release;
  runtime::ForkScope scope(runtime::ForkScope::Delay);
  return work();
}

/// Takes the GIL back, from within such work.
class WithGIL {
  /// A thread that forks has the GIL, and would wait for this one.
  runtime::ForkScope scope{runtime::ForkScope::Allow};
  nanobind::gil_scoped_acquire gil;
};

/// Bytes that are not UTF-8, as in a file's name, become escapes.
nanobind::str toPython(llvm::StringRef text);

} // namespace mlir::fuser::python

#endif // FUSER_PYTHON_ERRORS_H
