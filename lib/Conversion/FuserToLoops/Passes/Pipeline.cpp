// Runs the passes that turn scheduled kernels into loops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Conversion/FuserToLoops/Passes.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERLOWERTOLOOPS
#include "fuser/Conversion/FuserToLoops/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

static OpPassManager getSteps() {
  OpPassManager pm(ModuleOp::getOperationName());
  pm.addPass(createFuserBuildLoops());
  pm.addPass(createFuserReuseBuffers());
  pm.addPass(createFuserPlaceBarriers());
  pm.addPass(createFuserCopyAsync());
  pm.addPass(createFuserLowerFaults());
  pm.addPass(createFuserLowerQuotients());
  pm.addPass(createFuserLowerPredicates());
  pm.addPass(createFuserLowerVectors());
  return pm;
}

namespace {
/// This is a pass, not a registered pipeline, so that an instrument can watch
/// the lowering as a whole as well as its steps.
struct LowerToLoops : fuser::impl::FuserLowerToLoopsBase<LowerToLoops> {
  void getDependentDialects(DialectRegistry &registry) const override {
    getSteps().getDependentDialects(registry);
  }

  void runOnOperation() override {
    OpPassManager steps = getSteps();
    if (failed(runPipeline(steps, getOperation())))
      return signalPassFailure();
    // Each step has verified its result, and dropped the analyses it spoiled.
    markAllAnalysesPreserved();
  }
};
} // namespace
