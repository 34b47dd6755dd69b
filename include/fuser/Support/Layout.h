// The classes into which tensors' strides and alignments fall.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SUPPORT_LAYOUT_H
#define FUSER_SUPPORT_LAYOUT_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>

namespace mlir::fuser {

/// The widest access that one thread can make, in bytes.
inline constexpr int64_t kMaxAccessBytes = 16;

/// What a kernel may assume about where a tensor's elements lie. Each tensor
/// has exactly one layout, so the variant that serves a call does not depend
/// on which calls came before it.
struct Layout {
  /// The stride is the span of the axes that follow in `order`.
  static constexpr int64_t kDense = -1;
  /// The stride is zero.
  static constexpr int64_t kRepeated = 0;

  /// The axes, from the largest stride to the smallest.
  SmallVector<int64_t, 8> order;
  /// For each axis: `kDense`, `kRepeated`, or a power of two that divides a
  /// stride known only at launch.
  SmallVector<int64_t, 8> strides;
  /// A power of two that divides the first element's address.
  int64_t alignment = kMaxAccessBytes;
  /// Whether some element's offset needs more than 32 bits.
  bool wide = false;

  /// Classifies a tensor. Strides count elements. Allocates nothing up to
  /// rank 8.
  static Layout classify(ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides,
                         uint64_t address, int64_t elementBytes);
  /// A fresh row-major allocation.
  static Layout rowMajor(int64_t rank);
  /// What holds for every tensor.
  static Layout unknown(int64_t rank, int64_t elementBytes);

  bool operator==(const Layout &other) const {
    return alignment == other.alignment && wide == other.wide &&
           order == other.order && strides == other.strides;
  }
  bool operator!=(const Layout &other) const { return !(*this == other); }
};

} // namespace mlir::fuser

#endif // FUSER_SUPPORT_LAYOUT_H
