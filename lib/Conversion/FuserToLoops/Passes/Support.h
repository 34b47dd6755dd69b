// What the passes over loop nests share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_FUSERTOLOOPS_PASSES_SUPPORT_H
#define FUSER_LIB_CONVERSION_FUSERTOLOOPS_PASSES_SUPPORT_H

#include "fuser/Conversion/FuserToLoops/Passes.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "fuser/Dialect/FuserLoopOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mlir::fuser {

/// Returns whether `op` is a read or a write through which threads pass values.
inline bool isExchange(Operation *op) {
  if (auto read = dyn_cast<ReadOp>(op))
    return read.getExchange();
  auto write = dyn_cast<WriteOp>(op);
  return write && write.getExchange();
}

/// Returns whether a read or a write is aligned as a whole.
template <typename Op>
bool isOnePiece(Op access) {
  return access.getOffsets().size() == 1 && !access.getWidth();
}

/// Calls `rewrite` on each launch, and returns whether any call changed one. A
/// pass that changed nothing says so, which spares a run of the verifier.
inline bool rewriteLaunches(ModuleOp module,
                            function_ref<bool(gpu::LaunchOp)> rewrite) {
  bool changed = false;
  module.walk<WalkOrder::PreOrder>([&](gpu::LaunchOp launch) {
    changed |= rewrite(launch);
    return WalkResult::skip();
  });
  return changed;
}

/// Converts the ops that `target` calls illegal, and returns whether there were
/// any. Most of a kernel is arithmetic, which the driver then need not visit.
inline FailureOr<bool> convertAccesses(ModuleOp module,
                                       ConversionTarget &target,
                                       RewritePatternSet &&patterns) {
  SmallVector<Operation *> illegal;
  module.walk([&](Operation *op) {
    if (isa<ReadOp, WriteOp>(op) && target.isIllegal(op))
      illegal.push_back(op);
  });
  if (illegal.empty())
    return false;
  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  ConversionConfig config;
  config.allowPatternRollback = false;
  if (failed(
          applyPartialConversion(illegal, target, std::move(patterns), config)))
    return failure();
  return true;
}

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_FUSERTOLOOPS_PASSES_SUPPORT_H
