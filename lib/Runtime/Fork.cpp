// Keeps the runtime usable in the child of a fork.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Fork.h"

#include "llvm/Support/BuryPointer.h"

#include <new>
#include <pthread.h>
#include <shared_mutex>
#include <unistd.h>
#include <utility>

using namespace mlir::fuser::runtime;

/// Threads that delay forks hold this lock shared, and a thread that forks
/// holds it exclusively. New readers must be let in while a fork waits, as
/// glibc does by default, because a compilation cannot end until its helper
/// threads have entered.
static std::shared_mutex gate;
static thread_local ForkScope::Policy current = ForkScope::Allow;

// The child cannot unlock the gate, because its thread has another identifier.
[[maybe_unused]] static const int registration =
    pthread_atfork([] { gate.lock(); }, [] { gate.unlock(); },
                   [] { new (&gate) std::shared_mutex; });

static ForkScope::Policy exchangePolicy(ForkScope::Policy policy) {
  if (policy == current)
    return policy;
  if (policy == ForkScope::Delay)
    gate.lock_shared();
  else
    gate.unlock_shared();
  return std::exchange(current, policy);
}

ForkScope::ForkScope(Policy policy) : outer(exchangePolicy(policy)) {}
ForkScope::~ForkScope() { exchangePolicy(outer); }

PerProcessMutex::Lock PerProcessMutex::lock() {
  std::unique_lock guarded(guard);
  if (std::exchange(process, getpid()) != getpid()) {
    // The mutex inherited from the parent may be locked, and a locked mutex
    // must not be destroyed.
    if (mutex)
      llvm::BuryPointer(std::move(mutex));
    mutex = std::make_unique<std::recursive_mutex>();
  }
  std::recursive_mutex &own = *mutex;
  guarded.unlock();
  ForkScope waiting(ForkScope::Allow);
  return Lock(own);
}
