// What the passes over collectives share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Lowering.h"

#include "Team.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::fuser {

LogicalResult verifyPlacement(Operation *op, ArrayRef<Value> hostValues) {
  auto launch = op->getParentOfType<gpu::LaunchOp>();
  if (!launch)
    return op->emitOpError("must be inside a gpu.launch");
  if (getClusterSize(launch).value_or(0) < 1)
    return op->emitOpError("needs a constant, positive cluster size");
  gpu::KernelDim3 block = launch.getBlockSizeOperandValues();
  int64_t threads = 1;
  for (Value size : {block.x, block.y, block.z})
    threads *= std::clamp<int64_t>(getConstantIntValue(size).value_or(1), 1,
                                   kMaxBlockThreads + 1);
  if (threads > kMaxBlockThreads)
    return op->emitOpError("is in a block of more than ")
           << kMaxBlockThreads << " threads";
  for (Value value : hostValues)
    if (value && launch.getBody().isAncestor(value.getParentRegion()))
      return op->emitOpError("sizes its workspace with a value that must be "
                             "defined outside the gpu.launch");
  return success();
}

void eraseUnusedOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        eraseUnusedOps(nested);
    if (op.use_empty() && op.getNumRegions() == 0 && isOpTriviallyDead(&op))
      op.erase();
  }
}

} // namespace mlir::fuser
