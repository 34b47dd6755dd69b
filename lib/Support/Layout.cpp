// Classifies tensors' strides and alignments.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Support/Layout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"

#include <cstdlib>

using namespace mlir;
using namespace mlir::fuser;

Layout Layout::rowMajor(int64_t rank) {
  Layout layout;
  llvm::append_range(layout.order, llvm::seq(rank));
  layout.strides.assign(rank, kDense);
  return layout;
}

Layout Layout::unknown(int64_t rank, int64_t elementBytes) {
  Layout layout = rowMajor(rank);
  layout.strides.assign(rank, 1);
  layout.alignment = elementBytes;
  layout.wide = true;
  return layout;
}

Layout Layout::classify(ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides,
                        uint64_t address, int64_t elementBytes) {
  Layout layout = rowMajor(static_cast<int64_t>(sizes.size()));
  if (llvm::is_contained(sizes, 0))
    return layout;
  layout.alignment =
      static_cast<int64_t>(llvm::MinAlign(address, kMaxAccessBytes));

  // An axis that never moves the address keeps its place, whatever its stride.
  auto moves = [&](int64_t axis) {
    return sizes[axis] > 1 && strides[axis] != 0;
  };
  auto getStep = [&](int64_t axis) {
    auto bits = static_cast<uint64_t>(strides[axis]);
    return strides[axis] < 0 ? -bits : bits;
  };
  MutableArrayRef<int64_t> order = layout.order;
  for (size_t i = 0; i < order.size(); ++i)
    for (size_t j = i + 1; j < order.size() && moves(order[i]); ++j)
      if (moves(order[j]) && getStep(order[j]) > getStep(order[i]))
        std::swap(order[i], order[j]);

  int64_t denseStride = 1;
  uint64_t span = 0;
  for (int64_t axis : llvm::reverse(order)) {
    if (!moves(axis)) {
      layout.strides[axis] = sizes[axis] > 1 ? kRepeated : kDense;
      continue;
    }
    if (strides[axis] != denseStride)
      layout.strides[axis] = static_cast<int64_t>(
          llvm::MinAlign(strides[axis], kMaxAccessBytes / elementBytes));
    // After an overflow, 0 serves as a dense stride that no later axis can
    // match, since those with a stride of 0 were skipped above.
    if (llvm::MulOverflow(strides[axis], sizes[axis], denseStride))
      denseStride = 0;
    span = llvm::SaturatingMultiplyAdd<uint64_t>(getStep(axis), sizes[axis] - 1,
                                                 span);
  }
  layout.wide = span > INT32_MAX - kMaxAccessBytes;
  return layout;
}
