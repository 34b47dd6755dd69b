//===- Pipeline.cpp - From tensor IR to PTX -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Compiler/Pipeline.h"

#include "fuser/Compiler/Passes.h"
#include "fuser/Conversion/Export/Passes.h"
#include "fuser/Conversion/FuserToGPU/Passes.h"
#include "fuser/Conversion/FuserToLoops/Passes.h"
#include "fuser/Conversion/GPUToNVVM/Passes.h"
#include "fuser/Conversion/LinalgToFuser/Passes.h"
#include "fuser/Conversion/Outline/Passes.h"
#include "fuser/Conversion/Reductions/Passes.h"
#include "fuser/Conversion/Sort/Passes.h"
#include "fuser/Schedule/Passes.h"
#include "fuser/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::fuser;

void fuser::buildFrontPipeline(OpPassManager &pm) {
  pm.addPass(createFuserNormalize());
  pm.addPass(createFuserCanonicalizeSizes());
}

void fuser::buildBackPipeline(OpPassManager &pm,
                              const PipelineOptions &options) {
  if (!options.chip.empty())
    pm.addPass(createFuserSetDevice({options.chip}));
  if (options.standalone)
    pm.addPass(createFuserAddFallback());
  if (!options.precise)
    pm.addPass(createFuserRelaxPrecision());
  pm.addPass(createFuserHoistRowMoves());
  pm.addPass(createFuserLegalizeTopk());
  pm.addPass(createFuserOnlineSoftmax());
  pm.addPass(createFuserSimplifyReductions());
  pm.addPass(createFuserSplitCat());
  pm.addPass(createFuserSplitReductions());
  pm.addPass(createFuserSegment());
  pm.addPass(createFuserAutoSchedule());
  if (options.standalone)
    pm.addPass(createFuserSpreadRows());
  pm.addPass(createFuserUpdateInPlace());
  if (options.stopAfter == Stage::Schedule)
    return;

  pm.addPass(createFuserLowerToLoops());
  pm.addPass(createFuserReduceStrength());
  pm.addPass(createFuserLowerReductions());
  pm.addPass(createFuserLowerSort());
  if (options.standalone)
    pm.addPass(createFuserCutBarriers());
  pm.addPass(createConvertFuserToGPU());
  pm.addPass(createFuserShareLaunches());
  if (options.stopAfter == Stage::Binary)
    buildKernelPipeline(pm, options.format);
  // A function that the host links could not keep to the caller's stream.
  if (options.standalone && !options.async)
    pm.addPass(createFuserLowerForeignCalls());
  if (options.standalone)
    pm.addPass(createFuserLowerHost({options.async}));
}

void fuser::buildKernelPipeline(OpPassManager &pm, KernelFormat format) {
  pm.addPass(createFuserGPUToNVVM());
  pm.addPass(createFuserEmitPTX({format}));
}

void fuser::buildPipeline(OpPassManager &pm, const PipelineOptions &options) {
  pm.addPass(createConvertLinalgToFuser());
  pm.addPass(createFuserOutline());
  pm.addPass(createFuserBufferizeCalls());
  buildFrontPipeline(pm);
  buildBackPipeline(pm, options);
}
