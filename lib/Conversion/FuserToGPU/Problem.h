// One launch, seen as a problem that may share a grid and code with others.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A shared launch lays the grids of its problems end to end. Each block finds
// its problem by a binary search, takes that problem's row of pointers and
// sizes, and runs the problem's code with the coordinates that it would have
// had alone. So the results have the same bits, shared or not.
//
//   block < 1154 ? (block < 1152 ? update(p0, g0, start = 0, n = 589824)
//                                : update(p1, g1, start = 1152, n = 768))
//                : cast(w, y, start = 1154)
//
// Kernels that differ only in their sizes have one *structure*, and its code is
// there once. The rows are the leaves of the search: what the host knows only
// at launch is a parameter, and the rest is an immediate. That is ordinary
// control flow, so no runtime needs to know of it.

#ifndef FUSER_LIB_CONVERSION_FUSERTOGPU_PROBLEM_H
#define FUSER_LIB_CONVERSION_FUSERTOGPU_PROBLEM_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::fuser {

struct Problem {
  Problem(gpu::LaunchFuncOp launch, gpu::GPUFuncOp kernel);

  /// Whether the kernel would still work as a part of a larger grid.
  bool canShare = true;
  /// Whether it would also work in a larger block, whose other threads leave.
  bool canPad = true;
  gpu::LaunchFuncOp launch;
  gpu::GPUFuncOp kernel;
  /// The extents of its block; empty unless they are constants.
  SmallVector<int64_t, 3> block;
  int64_t countThreads() const { return llvm::product_of(block); }
  /// Equal for problems that can run the same code.
  std::vector<const void *> structure;
  /// The uses of integer constants whose values `structure` leaves out.
  SmallVector<OpOperand *> sizes;
  int64_t numOps = 0;
  /// What a thread loads from global memory, counting each loop once.
  int64_t loadedBytes = 0;
};

/// Replaces the problems' launches, which are independent and have clusters of
/// one shape, with one launch where the last of them is. Where their blocks
/// differ, those with fewer threads than the largest must allow padding.
void shareLaunch(ArrayRef<const Problem *> problems, SymbolTable &kernels);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_FUSERTOGPU_PROBLEM_H
