// Keeps the runtime usable in the child of a fork.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_FORK_H
#define FUSER_RUNTIME_FORK_H

// A child has only the thread that forked, so a lock that any other thread held
// stays locked for ever. Many of those locks are LLVM's, or guard a static
// variable, and cannot be reset. So a fork waits until no thread holds one.

#include <memory>
#include <mutex>

namespace mlir::fuser::runtime {

/// Says whether the process may fork while this thread is in a scope. The
/// innermost scope decides. A thread that delays forks must never wait for one
/// that may be forking, as it would by asking for Python's lock.
class ForkScope {
public:
  enum Policy : bool { Allow, Delay };

  explicit ForkScope(Policy policy);
  ForkScope(const ForkScope &) = delete;
  ForkScope &operator=(const ForkScope &) = delete;
  ~ForkScope();

private:
  Policy outer;
};

/// A recursive mutex that may be held while forks are allowed. Each process
/// has one of its own, so a child finds it free.
class PerProcessMutex {
public:
  using Lock = std::unique_lock<std::recursive_mutex>;

  /// Allows forks while it waits.
  Lock lock();

private:
  std::mutex guard;
  int process = 0;
  std::unique_ptr<std::recursive_mutex> mutex;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_FORK_H
