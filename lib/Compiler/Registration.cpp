//===- Registration.cpp - Dialects, passes and contexts -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Compiler/Registration.h"

#include "fuser/Compiler/PassContext.h"
#include "fuser/Compiler/Passes.h"
#include "fuser/Conversion/Export/Passes.h"
#include "fuser/Conversion/FuserToGPU/Passes.h"
#include "fuser/Conversion/FuserToLoops/Passes.h"
#include "fuser/Conversion/GPUToNVVM/Passes.h"
#include "fuser/Conversion/LinalgToFuser/Passes.h"
#include "fuser/Conversion/Outline/Passes.h"
#include "fuser/Conversion/Reductions/Passes.h"
#include "fuser/Conversion/Sort/Passes.h"
#include "fuser/Dialect/FuserDialect.h"
#include "fuser/ExternalModels/Registration.h"
#include "fuser/Schedule/Passes.h"
#include "fuser/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassOptions.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

#include <mutex>

using namespace mlir;
using namespace mlir::fuser;

void fuser::registerDialects(DialectRegistry &registry) {
  registry.insert<FuserDialect, arith::ArithDialect, cf::ControlFlowDialect,
                  func::FuncDialect, gpu::GPUDialect, LLVM::LLVMDialect,
                  math::MathDialect, memref::MemRefDialect, NVVM::NVVMDialect,
                  scf::SCFDialect, tensor::TensorDialect, ub::UBDialect,
                  vector::VectorDialect>();
  registerInlinerInterface(registry);
  func::registerInlinerExtension(registry);
}

namespace {
struct ToPTXOptions : PassPipelineOptions<ToPTXOptions> {
  Option<std::string> chip{
      *this, "chip",
      llvm::cl::desc("The chip; by default that of fuser.device, or sm_90")};
  Option<KernelFormat> format{
      *this, "format", llvm::cl::desc("What the gpu.binary holds"),
      llvm::cl::init(KernelFormat::PTX), getKernelFormatValues()};
  Option<bool> standalone{
      *this, "standalone",
      llvm::cl::desc("End in upstream dialects alone, with a fallback for "
                     "inputs that fail the guards"),
      llvm::cl::init(true)};
  Option<bool> async{
      *this, "async",
      llvm::cl::desc("Export functions that take the caller's memory and "
                     "stream, and do not wait")};
  Option<bool> precise{
      *this, "precise",
      llvm::cl::desc("Use the precise functions, also for 16-bit results")};
  Option<bool> batchInvariant{
      *this, "batch-invariant",
      llvm::cl::desc("Give a row's result the same bits in any batch")};
  Option<Stage> stopAfter{
      *this, "stop-after", llvm::cl::desc("Where to stop"),
      llvm::cl::init(Stage::Binary),
      llvm::cl::values(
          clEnumValN(Stage::Schedule, "schedule", "Scheduled kernels"),
          clEnumValN(Stage::GPU, "gpu", "A launch plan and a gpu.module"),
          clEnumValN(Stage::Binary, "binary", "The end"))};
};
} // namespace

static void registerPassesOnce() {
  registerCanonicalizerPass();
  registerCSEPass();
  registerFuserTransformsPasses();
  registerFuserSchedulePasses();
  registerFuserToLoopsPasses();
  registerFuserReductionsPasses();
  registerFuserSortPasses();
  registerFuserToGPUPasses();
  registerFuserGPUToNVVMPasses();
  registerFuserCompilerPasses();
  registerFuserOutlinePasses();
  registerLinalgToFuserPasses();
  registerFuserExportPasses();

  PassPipelineRegistration<ToPTXOptions>(
      "fuser-to-ptx", "Compile tensor IR to a launch plan and PTX",
      [](OpPassManager &pm, const ToPTXOptions &options) {
        if (options.batchInvariant)
          pm.addPass(createFuserMarkBatchInvariant());
        bool exports = options.standalone && options.stopAfter == Stage::Binary;
        PipelineOptions chosen{options.chip,      options.format,
                               options.stopAfter, options.precise,
                               exports,           options.async};
        OpPassManager nested;
        buildPipeline(nested, chosen);
        std::string text;
        llvm::raw_string_ostream os(text);
        llvm::interleaveComma(nested.getPasses(), os, [&](Pass &pass) {
          pass.printAsTextualPipeline(os);
        });
        pm.addPass(createFuserInNestedModules({text}));
        buildPipeline(pm, chosen);
      });
}

void fuser::registerPasses() {
  static std::once_flag registered;
  std::call_once(registered, registerPassesOnce);
}

std::unique_ptr<MLIRContext> fuser::createContext() {
  DialectRegistry registry;
  registerDialects(registry);
  registerLinalgDialect(registry);
  auto context =
      std::make_unique<MLIRContext>(registry, MLIRContext::Threading::DISABLED);
  enablePassVetoes(*context);
  return context;
}
