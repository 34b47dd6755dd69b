// Recognizes the sums that are matrix products.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_ANALYSIS_PRODUCTS_H
#define FUSER_ANALYSIS_PRODUCTS_H

// The dialect needs no op for a product. It is a sum of terms, of which each
// factor spans only some of the axes:
//
//   sum over k of  lhs[b, m, k] * rhs[b, n, k]
//
// Both factors are expanded to [b, m, n, k], and the multiplication is flagged
// `contract`, so that a term need not be rounded.
//
// A `fuser.softmax_sum` of operands that are so expanded is a product too. Its
// `lhs` holds scores, of which a softmax makes the first factor.

#include "fuser/Dialect/FuserInterfaces.h"

namespace mlir::fuser {

struct Product {
  static std::optional<Product> match(TensorOpInterface op, const Sizes &sizes);

  /// The factors, which have the shape of the sum's domain.
  Value lhs, rhs;
  /// The axes of that domain that both factors span, that `rhs` repeats along,
  /// that `lhs` repeats along, and that are summed. A kept axis of extent 1
  /// counts among the columns.
  SmallVector<int64_t> batch, rows, columns, inner;
  /// Whether the factors are both f16 or both bf16, and the sum is f32.
  bool suitsTensorCores = false;
  bool isSoftmax = false;
};

/// The tensor of which `tensor` is a view, or else `tensor` itself.
Value getViewed(Value tensor);
/// The tensor that says which scores count, if `op` sets the others to -inf;
/// else null.
Value getScoreMask(TensorOpInterface op);

/// The name of the scheduler whose kernels may use the tensor cores.
inline constexpr StringLiteral kProductSchedulerName = "product";

/// To `mma.sync.m16n8k16`, a warp is 8 groups of 4 threads. A thread gives 4
/// consecutive terms of its group's row and of its group's column. It gets the
/// sums of that row with 2 of the 8 columns.
inline constexpr int64_t kMmaGroups = 8, kMmaThreads = 4, kMmaTerms = 4,
                         kMmaSums = 2;
/// The first chips that have that instruction.
inline constexpr int64_t kMmaCapability = 80;

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_PRODUCTS_H
