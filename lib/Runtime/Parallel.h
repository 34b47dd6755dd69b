// Spreads a few long jobs over the processor's cores.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_PARALLEL_H
#define FUSER_RUNTIME_PARALLEL_H

#include "llvm/Support/Error.h"
#include "llvm/Support/ThreadPool.h"

#include <optional>
#include <vector>

namespace mlir::fuser::runtime {

/// Those that this process may use, up to a number that bounds the memory.
inline unsigned getNumCores() {
  constexpr unsigned kMaxCores = 16;
  return std::min(llvm::hardware_concurrency().compute_thread_count(),
                  kMaxCores);
}

/// Calls `job` with each index below `count`, and returns the first one's
/// error. Unlike those of `llvm::parallelFor`, the threads end here, so that
/// the process can still fork.
inline llvm::Error runInParallel(size_t count,
                                 llvm::function_ref<llvm::Error(size_t)> job) {
  if (count == 1)
    return job(0);
  std::vector<std::optional<llvm::Error>> errors(count);
  {
    llvm::DefaultThreadPool pool(llvm::hardware_concurrency(getNumCores()));
    for (size_t index = 0; index < count; ++index)
      pool.async([&, index] { errors[index].emplace(job(index)); });
  }
  llvm::Error first = llvm::Error::success();
  for (std::optional<llvm::Error> &error : errors)
    if (first)
      llvm::consumeError(std::move(*error));
    else
      first = std::move(*error);
  return first;
}

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_PARALLEL_H
