// Counts the instructions of one element of an op.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_COST_INSTRUCTIONS_H
#define FUSER_LIB_SCHEDULE_COST_INSTRUCTIONS_H

#include "fuser/Dialect/FuserRowOps.h"

namespace mlir::fuser {

/// A loop of unknown length, which must never run more often than it has to.
inline constexpr int64_t kLoopInstructions = 1 << 10;

/// Those of the op itself, without its loads. For a reduction they are the ones
/// that take in an element.
int64_t countInstructions(Operation *op);
/// Those that a sort, a scan or a scatter spends on each item of a thread.
double countInstructions(Operation *op, const RowShape &shape);

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_COST_INSTRUCTIONS_H
