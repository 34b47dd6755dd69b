// What the passes over collectives share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_COLLECTIVES_LOWERING_H
#define FUSER_LIB_CONVERSION_COLLECTIVES_LOWERING_H

#include "fuser/Dialect/FuserDialect.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::fuser {

/// Checks that `op` is in a launch that a collective can work with, and that
/// the host knows `hostValues`. Null values are skipped.
LogicalResult verifyPlacement(Operation *op, ArrayRef<Value> hostValues);

/// Erases the pure ops that nothing uses, which builders of expressions leave
/// behind.
void eraseUnusedOps(Block &block);

/// Returns whether `root` holds one of `Ops`. A pass that finds none says that
/// it has changed nothing, which spares a run of the verifier.
template <typename... Ops>
bool holdsAnyOf(Operation *root) {
  auto visit = [](Operation *op) {
    return isa<Ops...>(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return root->walk(visit).wasInterrupted();
}

/// Calls `lower` on each `Op` inside `root`, in program order.
template <typename Op>
LogicalResult lowerCollectives(Operation *root,
                               function_ref<LogicalResult(Op)> lower) {
  SmallVector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  SetVector<Block *> hosts;
  for (Op op : ops) {
    auto launch = op->template getParentOfType<gpu::LaunchOp>();
    if (failed(lower(op)))
      return failure();
    hosts.insert(launch->getBlock());
  }
  for (Block *host : hosts)
    eraseUnusedOps(*host);
  return success();
}

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_COLLECTIVES_LOWERING_H
