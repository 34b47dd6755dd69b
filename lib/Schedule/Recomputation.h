// Weighs computing a value again against storing it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_RECOMPUTATION_H
#define FUSER_LIB_SCHEDULE_RECOMPUTATION_H

// Inside a kernel, an op without loops of its own is computed anew for each
// element that reads it. That is free when each element is read once, and
// ruinous under a broadcast or in a chain of stencils. Both choices are priced
// in instructions: an SM runs about ten in the time that it moves a byte.

#include "fuser/Analysis/Bucket.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::fuser {

class Recomputation {
public:
  Recomputation(const SizeAnalysis &sizes, Bucket &bucket)
      : sizes(sizes), bucket(bucket) {}

  /// Takes each op in turn. Returns the values behind it that had better be
  /// stored, and from then on counts them as read from memory.
  SmallVector<Value> visit(TensorOpInterface op);
  /// Whether the readers of this op's results must be in later kernels.
  bool isStored(Operation *op) const { return stored.contains(op); }
  /// Whether a second kernel had better load a value than compute it too, if
  /// that moves `extraBytes` more for each element.
  bool isCheaperToLoad(Value tensor, int64_t extraBytes);

private:
  /// The elements that one element of an op takes.
  struct Work {
    int64_t instructions = 0;
    /// At how many places each tensor is computed.
    llvm::MapVector<Value, int64_t> places;
    bool followsCollective = false;
  };

  bool isInlined(Value tensor) const;
  Work measure(TensorOpInterface op) const;
  int64_t getBound(Value tensor) const;
  bool isWorthStoring(Value tensor, Expr reads);
  Value findRepeatedOperand(TensorOpInterface op);
  Value findSharedValue(TensorOpInterface op);

  const SizeAnalysis &sizes;
  Bucket &bucket;
  DenseSet<Operation *> stored;
  /// For each op, no less than the instructions of one element.
  DenseMap<Operation *, int64_t> bounds;
  /// The ops behind which some op reads another place than its own.
  DenseSet<Operation *> shifted;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_RECOMPUTATION_H
