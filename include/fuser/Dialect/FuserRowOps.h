// The ops with which the threads of a kernel order or scan one row.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERROWOPS_H
#define FUSER_DIALECT_FUSERROWOPS_H

#include "fuser/Dialect/FuserInterfaces.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserRowOps.h.inc"

namespace mlir::fuser {

/// The values of one digit of a radix sort. Each has a thread of its own.
inline constexpr int64_t kRadixDigits = 256;
/// The largest `k` that a selection takes: a block holds four times as many
/// candidates in its registers.
inline constexpr int64_t kMaxSelected = 4096;
/// The same, for a top-k or a sort on its device, whose shared memory must hold
/// the chosen elements and the results.
int64_t getMostSelected(Operation *op);
/// The bytes of an element that an ordered op reads.
int64_t getKeyBytes(Operation *op);
/// The most elements that a thread holds at a time.
inline constexpr int64_t kMaxRowItems = 32;

/// The entries that a selection keeps at each step, for `k` up to `bound`.
inline int64_t getSelectionCapacity(int64_t bound) {
  return std::max<int64_t>(int64_t(llvm::PowerOf2Ceil(bound)), 32);
}

/// How a row is spread over threads.
struct RowShape {
  /// Empty for a scan or a scatter.
  std::optional<SortAlgorithm> algorithm;
  /// The most elements that are wanted, and that the row may have.
  std::optional<int64_t> bound, maxLength;
  /// The threads of one row in a block, and all those of the block.
  int64_t threads = 1, blockThreads = 1;
  /// The elements that a thread holds, and that one read gives.
  int64_t items = 1, lanes = 1;
  bool spansBlocks = false;
  /// Whether the op is inside a loop.
  bool repeated = false;

  /// What keeps the algorithm from working in this shape, as a predicate whose
  /// subject is the op.
  std::optional<std::string> findProblem() const;
  /// The algorithm that suits this shape best, if any does.
  std::optional<SortAlgorithm> findAlgorithm() const;
  /// No less than the shared memory that the algorithm works in.
  int64_t getScratchBytes(int64_t keyBytes) const;
};

} // namespace mlir::fuser

#endif // FUSER_DIALECT_FUSERROWOPS_H
