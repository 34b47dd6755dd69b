// Lets a front end stop a long compilation.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Interrupt.h"

#include <utility>

using namespace mlir::fuser::runtime;
using Clock = std::chrono::steady_clock;

/// A poll may have to wait for a lock, such as Python's. With this interval,
/// most compilations end before their first poll.
static constexpr std::chrono::milliseconds kPollInterval(100);

static thread_local InterruptScope *innermost = nullptr;

InterruptScope::InterruptScope(llvm::function_ref<llvm::Error()> poll)
    : poll(poll), lastPoll(Clock::now()),
      outer(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer; }

llvm::Error InterruptScope::check() {
  if (!innermost || Clock::now() - innermost->lastPoll < kPollInterval)
    return llvm::Error::success();
  innermost->lastPoll = Clock::now();
  return innermost->poll();
}
