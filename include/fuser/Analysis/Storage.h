// Where the elements of tensors in global memory lie.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_ANALYSIS_STORAGE_H
#define FUSER_ANALYSIS_STORAGE_H

#include "fuser/Analysis/SizeAnalysis.h"

namespace mlir::fuser {

class KernelOp;

/// A tensor in global memory.
struct Storage {
  ArrayRef<Expr> shape;
  /// In elements.
  SmallVector<Expr> strides;
  /// The axes, from the largest stride to the smallest.
  SmallVector<int64_t> order;
  /// A power of two that divides the first element's address.
  int64_t alignment = kMaxAccessBytes;
  /// Whether the elements fill a range of addresses, once each.
  bool isDense = true;
  /// Whether an offset may need 64 bits for a reason other than the shape.
  bool isWide = false;

  /// The element offset of an index; `zero` for a tensor of rank 0.
  Expr getOffset(ArrayRef<Expr> index, Expr zero) const;
  /// The axis that steps from one element to the next, if there is one.
  std::optional<int64_t> getContiguousAxis() const;
};

/// The storage of an argument, or of a tensor that is passed between kernels or
/// returned. A kernel's block argument has that of its input.
Storage getStorage(Value tensor, const SizeAnalysis &sizes);

/// The argument that the function overwrites with this value, or null.
Value getOverwrittenArgument(Value tensor);
/// Whether some schedule may let a kernel store its result straight into that
/// argument: each point reads only its own element, and nothing reads it later.
/// `LoopNest::build` judges the schedule that the kernel has.
bool canWriteInPlace(OpResult result);

/// A tensor that is another's memory under other strides.
struct StridedView {
  Value base;
  Expr offset;
  SmallVector<Expr> strides;
};

/// Follows view ops back from `tensor`. Fails if no strides describe the
/// result.
std::optional<StridedView> getStridedView(Value tensor,
                                          const SizeAnalysis &sizes);

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_STORAGE_H
