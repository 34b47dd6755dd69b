// Whether the elements of strided arrays share memory.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_OVERLAP_H
#define FUSER_RUNTIME_OVERLAP_H

#include "fuser/Runtime/Argument.h"

namespace mlir::fuser::runtime {

/// Returns whether a byte belongs to an element of both. Two columns of a
/// matrix do not overlap, though they interleave. The question is NP-hard, so
/// the answer is also yes where contrived strides defeat a bounded search.
bool mayOverlap(const TensorRef &a, const TensorRef &b);

/// Returns whether two elements of one array may share memory.
bool mayOverlapItself(const TensorRef &tensor);

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_OVERLAP_H
