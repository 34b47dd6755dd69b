// Weighs computing a value again against storing it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_RECOMPUTATION_H
#define FUSER_LIB_SCHEDULE_RECOMPUTATION_H

// Inside a kernel, an op without loops of its own is computed anew for each
// element that reads it. That is free when each element is read once, and
// ruinous under a broadcast or in a chain of stencils. Both choices are priced
// in instructions, at the cost model's rates for a byte and for a launch. No
// kernel is built for that, as the choice comes up at almost every op.

#include "Cost/Model.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Schedule/Schedule.h"

namespace mlir::fuser {

class Recomputation {
public:
  explicit Recomputation(Schedule &schedule)
      : schedule(schedule), model(DeviceAttr::lookup(schedule.getFunction())) {}

  /// Takes each op in turn. Returns the values behind it that had better be
  /// stored, and from then on counts them as read from memory.
  SmallVector<Value> visit(TensorOpInterface op);
  /// Whether the readers of this op's results must be in later kernels.
  bool isStored(Operation *op) const { return stored.contains(op); }
  void store(Operation *op) { stored.insert(op); }
  /// Whether a second kernel had better load a value than compute it too, if
  /// that moves `extraBytes` more for each element.
  bool isCheaperToLoad(Value tensor, int64_t extraBytes);

private:
  /// The elements that one element of an op takes.
  struct Work {
    int64_t instructions = 0;
    /// At how many places each tensor is computed, and how many of its elements
    /// there are for each point.
    llvm::MapVector<Value, std::pair<int64_t, int64_t>> places;
    /// Its loads from tensors that are as large as its result.
    int64_t streams = 0;
    bool followsCollective = false;
  };

  const SizeAnalysis &getSizes() const { return schedule.getSizes(); }
  Bucket &getBucket() { return schedule.getBucket(); }
  int64_t countOwn(Operation *op) const;
  bool isInlined(Value tensor) const;
  Work measure(TensorOpInterface op) const;
  int64_t getBound(Value tensor) const;
  bool isWorthStoring(Value tensor, Expr reads);
  bool isWorthStoringFor(GatherOp gather);
  Value findRepeatedOperand(TensorOpInterface op);
  Value findSharedValue(TensorOpInterface op);

  Schedule &schedule;
  CostModel model;
  DenseSet<Operation *> stored;
  /// For each op, no less than the instructions of one element.
  DenseMap<Operation *, int64_t> bounds;
  /// The ops behind which some op reads another place than its own.
  DenseSet<Operation *> shifted;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_RECOMPUTATION_H
