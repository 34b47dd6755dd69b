// Lets a front end stop a long compilation.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_INTERRUPT_H
#define FUSER_RUNTIME_INTERRUPT_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <chrono>

namespace mlir::fuser::runtime {

/// While one lives, the compilations of its thread call `poll` between passes,
/// a few times a second, and end with the first error that it returns.
class InterruptScope {
public:
  explicit InterruptScope(llvm::function_ref<llvm::Error()> poll);
  InterruptScope(const InterruptScope &) = delete;
  InterruptScope &operator=(const InterruptScope &) = delete;
  ~InterruptScope();

  /// Polls the calling thread's innermost scope, if that is due.
  static llvm::Error check();

private:
  llvm::function_ref<llvm::Error()> poll;
  std::chrono::steady_clock::time_point lastPoll;
  InterruptScope *outer;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_INTERRUPT_H
