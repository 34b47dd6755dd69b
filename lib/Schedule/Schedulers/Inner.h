// The loops that the schedulers of contiguous rows share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SCHEDULERS_INNER_H
#define FUSER_LIB_SCHEDULE_SCHEDULERS_INNER_H

// Rows:    [grid_x, row_unroll, rows on block_y]
// Columns: [serial, splits on grid_y, unroll, cluster, threads on block_x,
// lanes]
//
// With groups, the threads of a group are on block_x, the groups on block_y,
// and the rows on block_z.
//
// Where the guards prove that the serial loop runs once, a row is straight-line
// code: it is loaded once, and stays in registers for whatever reads it again.

#include "Rows.h"

namespace mlir::fuser {

/// Up to this width, rows that are no multiple of a vector get fewer variants.
inline constexpr int64_t kShortOddRow = 1024;

/// Chooses `lanes`, and `align` for rows whose length is not a multiple of
/// them. Up to `shortWidth`, such a row's two ragged ends would be most of it.
Heuristics chooseVectors(Rows &rows, Bucket &bucket, int64_t shortWidth);
/// The vectors that a row takes under those parameters.
Expr getVectorCount(const Rows &rows, const Heuristics &heuristics);

/// Chooses `threads`, `unroll` and `rows` so that one block holds at least one
/// row of up to `limit` vectors at once. Fails if the rows are longer.
LogicalResult fitInBlock(Rows &rows, Bucket &bucket, int64_t limit,
                         int64_t perThread, Heuristics &heuristics);

/// The blocks that each row may have without overfilling `blocks`: a power of
/// two, up to `limit`.
int64_t getBlocksPerRow(Expr rowCount, int64_t blocks, int64_t limit,
                        Bucket &bucket);

/// The inputs that every pass over a row reads at the same place. With `shared`
/// set, a block copies its part of them to shared memory first.
SmallVector<Value> getCacheableInputs(Rows &rows);

LogicalResult applyInner(Schedule &schedule, const Fusion &fusion,
                         const Heuristics &heuristics);

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SCHEDULERS_INNER_H
