// Finds a kernel's grid-wide barriers, and what lives across them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_EXPORT_BARRIERS_H
#define FUSER_LIB_CONVERSION_EXPORT_BARRIERS_H

#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::fuser {

/// The barriers of one launch, numbered from 1 in the order of its text.
class Barriers {
public:
  /// Leaves only a block's barrier in the place of each. Fails, with a
  /// diagnostic, if the kernel could not go on from one in a new launch.
  static FailureOr<Barriers> extract(gpu::LaunchOp launch);

  /// The numbers of the barriers that an op is or holds.
  struct Range {
    int64_t first = 0, last = 0;
    explicit operator bool() const { return first != 0; }
  };
  Range getRange(Operation *op) const { return ranges.lookup(op); }
  bool isBarrier(Operation *op) const { return kept.contains(op); }
  ArrayRef<Operation *> getAll() const { return all; }
  /// Whether every thread meets each barrier exactly once.
  bool areUnconditional() const { return ranges.size() == all.size(); }

  /// The local and shared buffers whose contents are needed after a barrier.
  ArrayRef<AllocOp> getKept(Operation *barrier) const {
    return kept.at(barrier);
  }

  /// Computes on the host how many barriers a block meets at most.
  FailureOr<Value> buildCount(ImplicitLocOpBuilder &host) const;

private:
  explicit Barriers(gpu::LaunchOp launch) : launch(launch) {}
  void findKeptBuffers();

  gpu::LaunchOp launch;
  SmallVector<Operation *> all;
  DenseMap<Operation *, Range> ranges;
  DenseMap<Operation *, SmallVector<AllocOp>> kept;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_EXPORT_BARRIERS_H
