// Spreads a few long jobs over the processor's cores.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// `llvm::parallelFor` keeps a pool of threads, which a forked child would wait
// for in vain. These threads end with their jobs.

#include "Parallel.h"

#include "fuser/Runtime/Fork.h"
#include "llvm/Support/Threading.h"
#include "llvm/Support/thread.h"

#include <atomic>
#include <optional>
#include <vector>

using namespace mlir::fuser;
using llvm::Error;

static constexpr unsigned kMaxCores = 16;
/// Helper threads get the usual stack of a main thread, since some systems give
/// them much less.
static constexpr std::optional<unsigned> kStackBytes = 8 << 20;

size_t runtime::getNumCores() {
  return std::min(llvm::hardware_concurrency().compute_thread_count(),
                  kMaxCores);
}

Error runtime::runInParallel(size_t count,
                             llvm::function_ref<Error(size_t)> job) {
  std::vector<std::optional<Error>> errors(count);
  std::atomic<size_t> next = 0;
  auto work = [&] {
    ForkScope scope(ForkScope::Delay);
    for (size_t index = next++; index < count; index = next++)
      if (Error error = job(index)) {
        errors[index].emplace(std::move(error));
        next = count;
      }
  };
  std::vector<llvm::thread> helpers;
  while (helpers.size() + 1 < std::min(count, getNumCores()))
    helpers.emplace_back(kStackBytes, work);
  work();
  for (llvm::thread &helper : helpers)
    helper.join();

  Error first = Error::success();
  for (std::optional<Error> &error : errors) {
    if (error && first)
      llvm::consumeError(std::move(*error));
    else if (error)
      first = std::move(*error);
  }
  return first;
}
