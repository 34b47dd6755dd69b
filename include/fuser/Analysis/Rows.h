// What the loops of a stage that sorts, selects, scans or scatters mean.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_ANALYSIS_ROWS_H
#define FUSER_ANALYSIS_ROWS_H

// Such a stage works on whole *rows* along its ordered axis. The loops that
// derive from that axis are never built. They say how a row is spread: a
// coordinate names the threads or blocks that share it, and the unrolled and
// vectorized loops count the elements that a thread holds at a time. So the op
// may read any element of a row in any of those threads, and write any result
// there.

#include "fuser/Analysis/LoopNest.h"
#include "fuser/Dialect/FuserRowOps.h"

namespace mlir::fuser {

/// More results than this would crowd the algorithm out of shared memory, so
/// they wait for their consumers in global memory.
inline constexpr int64_t kMaxSharedResults = 4096;

bool isOrdered(const StagePlan &plan);

/// Returns how many elements of a row the op reads. It may be a reduction too.
Expr getRowLength(TensorOpInterface op, const Sizes &sizes);
/// Returns how many elements a row of results takes in the stage's buffer. Rows
/// are the buffer's innermost axis.
Expr getRowCapacity(const StagePlan &plan, const Sizes &sizes);

/// Returns the *epilogue* of `ordered`, which is one of a kernel's ops or
/// stages: all that depends on it, if that only maps its results, and reads
/// nothing else that comes from a collective or from a node for which `isKept`
/// holds. Each result can then be finished and stored where it appears, with no
/// buffer.
SmallVector<Operation *>
findEpilogue(ArrayRef<Operation *> nodes, Operation *ordered,
             function_ref<bool(Operation *)> isKept = nullptr);
/// Gives an ordered stage its epilogue, if no stage of that has loops.
void attachEpilogue(StagePlan &plan, const LoopNest &nest);

/// Completes the buffer and the coordinates of an ordered stage.
void describeRows(StagePlan &plan, const Sizes &sizes);

/// Describes how the stage's loops spread a row. If `sort_with` named no
/// algorithm, it picks the first one that suits the loops, if any does.
RowShape getRowShape(const StagePlan &plan, const LoopNest &nest,
                     const Sizes &sizes);

/// Moves the results of ordered stages to global memory, the largest first,
/// until the rest fit shared memory beside the algorithms. A stage that the
/// schedule puts in shared memory stays there.
void spillRows(ArrayRef<StagePlan *> computed, const LoopNest &nest,
               const Sizes &sizes);

/// Fails, with a diagnostic, if the op cannot run in the stage's loops.
LogicalResult checkRows(const StagePlan &plan, const LoopNest &nest,
                        const Sizes &sizes);

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_ROWS_H
