// The classes into which tensors' strides and alignments fall.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SUPPORT_LAYOUT_H
#define FUSER_SUPPORT_LAYOUT_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>

namespace mlir::fuser {

/// This is the widest access that one thread can make, in bytes.
inline constexpr int64_t kMaxAccessBytes = 16;
/// The least that moves between the caches.
inline constexpr int64_t kSectorBytes = 32;

/// A layout is what a kernel may assume about where a tensor's elements lie.
/// Each tensor has exactly one layout, so the variant that serves a call does
/// not depend on which calls came before it.
struct Layout {
  /// The stride is the span of the axes that follow in `order`.
  static constexpr int64_t kDense = -1;
  /// The stride is zero.
  static constexpr int64_t kRepeated = 0;

  /// These are the axes, from the largest stride to the smallest.
  SmallVector<int64_t, 8> order;
  /// For each axis: `kDense`, `kRepeated`, or a power of two that divides a
  /// stride known only at launch.
  SmallVector<int64_t, 8> strides;
  /// This is a power of two that divides the first element's address.
  int64_t alignment = kMaxAccessBytes;
  /// This says whether some element's offset needs more than 32 bits.
  bool wide = false;

  /// Finds the layout of a tensor whose strides count elements. It runs on
  /// every call, so it does not allocate for ranks up to 8.
  static Layout classify(ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides,
                         uint64_t address, int64_t elementBytes);
  /// Returns the layout of a new row-major allocation.
  static Layout rowMajor(int64_t rank);
  /// Returns the layout that assumes nothing, and so fits every tensor.
  static Layout unknown(int64_t rank, int64_t elementBytes);

  bool operator==(const Layout &other) const {
    return alignment == other.alignment && wide == other.wide &&
           order == other.order && strides == other.strides;
  }
  bool operator!=(const Layout &other) const { return !(*this == other); }
};

} // namespace mlir::fuser

#endif // FUSER_SUPPORT_LAYOUT_H
