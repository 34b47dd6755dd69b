// Edits the list of a stage's loops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_LOOPEDITOR_H
#define FUSER_LIB_SCHEDULE_LOOPEDITOR_H

#include "fuser/Schedule/Schedule.h"

namespace mlir::fuser {

/// More iterations than any device's memory has elements, and few enough that
/// arithmetic on sizes does not overflow.
inline constexpr uint64_t kMaxIterations = uint64_t{1} << 48;

/// Holds a stage's loops as two lists, and writes them back when it dies. Its
/// builder adds transforms at the end of the domain.
class LoopEditor {
public:
  LoopEditor(Schedule &schedule, StageOp stage)
      : end(stage.getOrCreateLoops()), b(schedule.getLocation(stage), end),
        iters(end.getIters()), types(end.getParallelTypes()) {}
  LoopEditor(const LoopEditor &) = delete;
  LoopEditor &operator=(const LoopEditor &) = delete;
  ~LoopEditor() {
    end.setLoops(iters, types);
    end->setLoc(b.getLoc());
  }

  /// Replaces `count` loops, from `axis` on, by serial loops over `results`.
  void replace(size_t axis, size_t count, ValueRange results) {
    iters.insert(
        iters.erase(iters.begin() + axis, iters.begin() + axis + count),
        results.begin(), results.end());
    types.insert(
        types.erase(types.begin() + axis, types.begin() + axis + count),
        results.size(), ParallelType::Serial);
  }

  LoopsOp end;
  ImplicitLocOpBuilder b;
  SmallVector<Value> iters;
  SmallVector<ParallelType> types;
};

/// For each axis of a stage's results, the iter domain that it is.
SmallVector<Value> getResultIters(StageOp stage);

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_LOOPEDITOR_H
