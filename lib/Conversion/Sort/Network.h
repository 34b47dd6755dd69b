//===- Network.h - Sorting networks -----------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_SORT_NETWORK_H
#define FUSER_LIB_CONVERSION_SORT_NETWORK_H

#include "Row.h"

namespace mlir::fuser {

/// Sorts distinct integers, *words*, that lie in the registers of each run of
/// `threads` threads. Both counts are powers of two. Above a warp's size the
/// whole block must take part.
class Network {
public:
  /// A thread gives at most `bits` in all.
  Network(const Row &row, int64_t threads, int64_t bits);

  /// The first thread gets the smallest.
  Vals sort(Vals words) const;
  /// Gives every thread the `bound` smallest, if they all share a warp.
  Vals findSmallest(Vals words, int64_t bound) const;
  /// The values of the next thread, or of the one before. At an end of the run
  /// they mean nothing.
  Vals getNeighbour(ArrayRef<Val> values, bool isNext) const;
  /// Combines one tuple from each thread, in any order.
  Vals combine(Vals tuple, Combine function) const;

  const Row &row;
  DeviceBuilder &b;
  int64_t threads;

private:
  Vals passThroughBlock(ArrayRef<Val> values, Val source) const;

  Buffer exchange;
};

/// Keys, with the indices that they had before a sort.
struct Ranked {
  Vals keys, indices;
};

/// What a thread holds of the keys to be sorted.
struct Unsorted {
  /// The indices are distinct, and below the number of keys in all threads.
  Ranked own;
  /// Indices from here on are padding. Their keys repeat real ones.
  Val count;
  /// Reads the key of any index below `count`, if `needsTable`.
  function_ref<Val(Val)> lookUp;
};

/// Whether `sortKeys` looks keys up, for so many in a thread and so many
/// threads.
bool needsTable(const KeyCodec &codec, int64_t items, int64_t threads);

/// A stable sort with a network. With a `bound`, as `Network::findSmallest`.
Ranked sortKeys(const KeyedRow &row, const Unsorted &keys, int64_t threads,
                std::optional<int64_t> bound = std::nullopt);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_SORT_NETWORK_H
