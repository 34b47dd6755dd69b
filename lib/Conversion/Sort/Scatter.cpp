//===- Scatter.cpp - The last update to each element of a row -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each update raises a counter of its target to its own number. A maximum of
// integers is the same in any order, so the last update wins whichever thread
// comes first.
//
//===----------------------------------------------------------------------===//

#include "Row.h"

namespace mlir::fuser {

void scatterRow(const Row &row, ScatterRowOp op) {
  DeviceBuilder &b = row.b;
  unsigned width = row.length.getWidth();
  Val targets = b.fromIndex(op.getTargets(), width);
  Buffer winners = row.blocks.getWorkspace(
      width,
      onHost(b, [&] { return umax(b.wrap(op.getTargets()) * row.rows, 1); }));
  // Neighbouring threads get neighbouring counters.
  auto locate = [&](Val target) {
    return row.threads == 1 ? target.resize(64) * row.rows + row.row
                            : row.row.resize(64) * targets + target;
  };

  std::optional<GridBarrier> barrier;
  if (row.blocks.member.bound > 1)
    barrier.emplace(b, row.blocks);
  auto sync = [&](int64_t turn) {
    barrier ? barrier->sync(b.i32(turn)) : row.sync();
  };
  // A target belongs to the same thread in the first and the last step.
  auto forEach = [&](Val count, function_ref<void(Val)> body) {
    b.forRange(row.blocks.member.index * row.threads + row.thread, count,
               row.blocks.member.extent * row.threads, body);
  };

  forEach(targets,
          [&](Val target) { winners.store(locate(target), target.like(0)); });
  sync(0);
  forEach(row.length, [&](Val update) {
    Val target = row.read(update, 1, row.length).front();
    b.ifThen(target < targets,
             [&] { winners.raiseTo(locate(target), update + 1); });
  });
  sync(1);
  forEach(targets, [&](Val target) {
    b.inlineRegion(op.getWrite(), {target, winners.load(locate(target))});
  });
}

} // namespace mlir::fuser
