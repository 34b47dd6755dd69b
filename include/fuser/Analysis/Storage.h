// Where the elements of tensors in global memory lie.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_ANALYSIS_STORAGE_H
#define FUSER_ANALYSIS_STORAGE_H

#include "fuser/Analysis/SizeAnalysis.h"

namespace mlir::fuser {

class KernelOp;

/// Describes where the elements of a tensor lie in global memory.
struct Storage {
  ArrayRef<Expr> shape;
  /// The strides count elements.
  SmallVector<Expr> strides;
  /// These are the axes, from the largest stride to the smallest.
  SmallVector<int64_t> order;
  /// This is a power of two that divides the first element's address.
  int64_t alignment = kMaxAccessBytes;
  /// This says whether the elements fill a range of addresses, once each.
  bool isDense = true;
  /// This says whether an offset may need 64 bits for a reason other than the
  /// shape.
  bool isWide = false;

  /// Returns the offset of an index, in elements. The sum starts from `zero`,
  /// which is the result for rank 0.
  Expr getOffset(ArrayRef<Expr> index, Expr zero) const;
  /// Returns the axis that steps from one element to the next, if there is one.
  std::optional<int64_t> getContiguousAxis() const;
};

/// Returns the storage of an argument, or of a tensor that is passed between
/// kernels or returned. A kernel's block argument has that of its input.
Storage getStorage(Value tensor, const SizeAnalysis &sizes);

/// Returns the axes of a tensor that only kernels read, from the largest stride
/// to the smallest. With none it is row-major. The op keeps them in its
/// `fuser.stride_orders`.
ArrayRef<int64_t> getStrideOrder(OpResult tensor);
void setStrideOrder(OpResult tensor, ArrayRef<int64_t> order);

/// Returns the argument that the function overwrites with this value, or null.
Value getOverwrittenArgument(Value tensor);
/// Returns whether a kernel could store its result straight into that argument.
/// For that, each point must read only its own element of the argument, and no
/// later op may read it. `LoopNest::build` then checks that the kernel's
/// schedule allows it too.
bool canWriteInPlace(OpResult result);

/// A view is a tensor that uses the memory of another with its own strides.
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
