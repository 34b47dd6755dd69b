// Runs a pipeline on the modules inside a module.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Conversion/Outline/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERINNESTEDMODULES
#include "fuser/Conversion/Outline/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

namespace {

struct InNestedModules
    : fuser::impl::FuserInNestedModulesBase<InNestedModules> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager passes;
    if (succeeded(parsePassPipeline(pipeline, passes, llvm::nulls())))
      passes.getDependentDialects(registry);
  }

  void runOnOperation() override {
    OpPassManager passes(ModuleOp::getOperationName());
    std::string problem;
    if (llvm::raw_string_ostream os(problem);
        failed(parsePassPipeline(pipeline, passes, os))) {
      emitError(getOperation().getLoc(), problem);
      return signalPassFailure();
    }
    SmallVector<ModuleOp> modules;
    getOperation().walk([&](ModuleOp module) { modules.push_back(module); });
    // The inner ones come first, and the last is this pass's own.
    for (ModuleOp module : ArrayRef(modules).drop_back())
      if (failed(runPipeline(passes, module)))
        return signalPassFailure();
  }
};

} // namespace
