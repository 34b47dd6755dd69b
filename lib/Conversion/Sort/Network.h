//===- Network.h - Sorting networks -----------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_SORT_NETWORK_H
#define FUSER_LIB_CONVERSION_SORT_NETWORK_H

#include "Row.h"

namespace mlir::fuser {

/// A key and an index in one integer, a *word*. Words with different indices
/// never tie, so any algorithm that sorts them is stable.
class WordFormat {
public:
  /// The indices are below `indices`, a power of two.
  WordFormat(const KeyCodec &codec, int64_t indices);

  unsigned getWidth() const { return width; }
  Val pack(Val key, Val index) const;
  Val getKey(Val word) const { return (word >> shift).resize(keyWidth); }
  Val getIndex(Val word) const;

private:
  unsigned keyWidth, width, shift;
};

/// Sorts the words of each run of `threads` threads, so that the first thread
/// gets the smallest. Both counts are powers of two. Above a warp's size the
/// whole block must take part.
Vals sortWords(const Row &row, Vals words, int64_t threads);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_SORT_NETWORK_H
