// The ops with which the threads of a kernel order or scan one row.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERROWOPS_H
#define FUSER_DIALECT_FUSERROWOPS_H

#include "fuser/Dialect/FuserInterfaces.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserRowOps.h.inc"

namespace mlir::fuser {

/// One digit of a radix sort has so many values. Each has a thread of its own.
inline constexpr int64_t kRadixDigits = 256;
/// This is the largest `k` that a selection takes: a block holds four times as
/// many candidates in its registers.
inline constexpr int64_t kMaxSelected = 4096;
/// Returns that limit for a top-k or a sort on its own device, whose shared
/// memory must hold the chosen elements and the results.
int64_t getMostSelected(Operation *op);
/// Returns the bytes of an element that an ordered op reads.
int64_t getKeyBytes(Operation *op);
/// This is the most elements that a thread holds at a time.
inline constexpr int64_t kMaxRowItems = 32;

/// Returns the entries that a selection keeps at each step, for `k` up to
/// `bound`.
inline int64_t getSelectionCapacity(int64_t bound) {
  return std::max<int64_t>(int64_t(llvm::PowerOf2Ceil(bound)), 32);
}

/// Describes how a row is spread over threads.
struct RowShape {
  /// A scan or a scatter has no algorithm.
  std::optional<SortAlgorithm> algorithm;
  /// These are the most elements that are wanted, and that the row may have.
  std::optional<int64_t> bound, maxLength;
  /// These are the threads of one row in a block, and all those of the block.
  int64_t threads = 1, blockThreads = 1;
  /// These are the elements that a thread holds, and that one read gives.
  int64_t items = 1, lanes = 1;
  bool spansBlocks = false;
  /// This says whether the op is inside a loop.
  bool repeated = false;

  /// Says why the algorithm cannot work in this shape, if it cannot. The text
  /// continues a sentence that starts with the op's name.
  std::optional<std::string> findProblem() const;
  /// Returns the algorithm that suits this shape best, if any does.
  std::optional<SortAlgorithm> findAlgorithm() const;
  /// Returns an upper bound on the shared memory that the algorithm needs.
  int64_t getScratchBytes(int64_t keyBytes) const;
  /// Says whether a block of `op`'s device holds that, and so many results.
  bool fitsWithResults(Operation *op, int64_t results) const;
};

} // namespace mlir::fuser

#endif // FUSER_DIALECT_FUSERROWOPS_H
