// Kernels to the LLVM and NVVM dialects.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Expansions.h"

#include "fuser/Conversion/GPUToNVVM/Passes.h"
#include "fuser/Dialect/FuserDialect.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Rewrite/PatternApplicator.h"
#include "mlir/Transforms/DialectConversion.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERGPUTONVVM
#include "fuser/Conversion/GPUToNVVM/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

namespace {
struct Chip {
  int64_t capability;
  /// This is the oldest PTX version that has the chip, so that old drivers
  /// accept it. It is at least 8.1, which allows more than 4 KB of parameters.
  int ptxVersion;
};
} // namespace

constexpr Chip kChips[] = {{70, 81},  {75, 81},  {80, 81},  {86, 81},
                           {87, 81},  {89, 81},  {90, 81},  {100, 86},
                           {103, 88}, {110, 90}, {120, 87}, {121, 88}};

/// The driver compiles PTX for any later chip too, so a chip that is not listed
/// gets the code of the one before it.
static const Chip *findChip(int64_t capability) {
  for (const Chip &chip : llvm::reverse(kChips))
    if (chip.capability <= capability)
      return &chip;
  return nullptr;
}

static bool hasImpossibleWidth(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (!element.isIntOrFloat())
    return false;
  unsigned width = element.getIntOrFloatBitWidth();
  return width == 0 || width > (isa<FloatType>(element) ? 64 : 128);
}

/// Reports what LLVM would abort on: a type of a width that no GPU has, or an
/// instruction that the chip lacks. A kernel may hold one if it was lowered for
/// another chip.
static LogicalResult checkInstructions(gpu::GPUModuleOp module,
                                       int64_t capability) {
  using namespace NVVM;
  WalkResult result = module.walk([&](Operation *op) -> WalkResult {
    SmallVector<Type> types(op->getResultTypes());
    for (Region &region : op->getRegions())
      llvm::append_range(types, region.getArgumentTypes());
    if (Type *type = llvm::find_if(types, hasImpossibleWidth);
        type != types.end())
      return emitError(op->getLoc(), "a GPU has no type ") << *type;

    int64_t first = 0;
    if (isa<CpAsyncOp, CpAsyncCommitGroupOp, CpAsyncWaitGroupOp>(op))
      first = 80;
    if (isa<ClusterArriveOp, ClusterArriveRelaxedOp, ClusterWaitOp, MapaOp,
            MBarrierInitOp>(op))
      first = 90;
    if (capability >= first)
      return WalkResult::advance();
    return op->emitOpError("needs sm_")
           << first << ", but the device is sm_" << capability
           << "; set the device before lowering";
  });
  return failure(result.wasInterrupted());
}

/// LLVM's attributes hold only text, so this is how the simulator learns the
/// names of the shared buffers. Version 1 stored the text itself.
static std::string listBuffers(Attribute shared) {
  if (auto text = dyn_cast<StringAttr>(shared))
    return text.str();
  SmallVector<std::string> entries;
  for (auto buffer : cast<ArrayAttr>(shared).getAsRange<SharedBufferAttr>())
    entries.push_back(llvm::formatv("{0}:{1}:{2}", buffer.getName(),
                                    buffer.getOffset(),
                                    buffer.getElementBytes()));
  return llvm::join(entries, ";");
}

/// Restates Fuser's attributes of a kernel as LLVM's.
static void translateAttributes(gpu::GPUFuncOp kernel) {
  Builder b(kernel);
  if (auto blocks =
          kernel->getAttrOfType<IntegerAttr>(FuserDialect::kMinBlocks))
    kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                    b.getI32IntegerAttr(blocks.getInt()));
  if (Attribute shared = kernel->getAttr(FuserDialect::kShared))
    kernel->setAttr("passthrough", b.getArrayAttr(b.getStrArrayAttr(
                                       {"fuser-shared", listBuffers(shared)})));
}

/// Lowering an `scf` op moves the rest of its block to a new one. Going
/// backwards moves each op once, where a conversion would take time and memory
/// quadratic in the length of an unrolled kernel.
static void lowerStructuredControlFlow(gpu::GPUModuleOp module) {
  RewritePatternSet patterns(module.getContext());
  populateSCFToControlFlowConversionPatterns(patterns);
  FrozenRewritePatternSet frozen(std::move(patterns));
  PatternApplicator applicator(frozen);
  applicator.applyDefaultCostModel();

  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op))
      ops.push_back(op);
  });
  PatternRewriter rewriter(module.getContext());
  for (Operation *op : llvm::reverse(ops)) {
    rewriter.setInsertionPoint(op);
    // The conversion reports whatever is left.
    (void)applicator.matchAndRewrite(op, rewriter);
  }
}

static LogicalResult convert(gpu::GPUModuleOp module) {
  lowerStructuredControlFlow(module);
  MLIRContext *context = module.getContext();
  LLVMTypeConverter converter(context);
  configureGpuToNVVMTypeConverter(converter);

  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);
  populateVectorToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  // NVPTX has no libm behind LLVM's maths intrinsics, and its `frem` is
  // inexact, so the calls to libdevice come first.
  populateGpuToNVVMConversionPatterns(converter, patterns, /*benefit=*/2);

  LLVMConversionTarget target(*context);
  configureGpuToNVVMConversionLegality(target);
  // Upstream sends these to libdevice, though NVPTX has instructions for them.
  target.addLegalOp<LLVM::CopySignOp, LLVM::FAbsOp, LLVM::FCeilOp,
                    LLVM::FFloorOp, LLVM::FTruncOp, LLVM::RoundEvenOp>();
  if (failed(applyFullConversion(module, target, std::move(patterns))))
    return failure();

  SmallVector<UnrealizedConversionCastOp> casts;
  module.walk([&](UnrealizedConversionCastOp op) { casts.push_back(op); });
  reconcileUnrealizedCasts(casts);
  return success();
}

namespace {
struct GPUToNVVMPass : fuser::impl::FuserGPUToNVVMBase<GPUToNVVMPass> {
  void runOnOperation() override {
    int64_t capability = DeviceAttr::lookup(getOperation()).getCapability();
    const Chip *chip = findChip(capability);
    if (!chip) {
      emitError(getOperation().getLoc())
          << "sm_" << capability << " is too old; Fuser needs sm_"
          << kChips[0].capability << " or newer";
      return signalPassFailure();
    }
    auto target = NVVM::NVVMTargetAttr::get(
        &getContext(), /*optLevel=*/3, "nvptx64-nvidia-cuda",
        "sm_" + std::to_string(chip->capability),
        "+ptx" + std::to_string(chip->ptxVersion));

    for (auto module : getOperation().getOps<gpu::GPUModuleOp>()) {
      module.setTargetsAttr(ArrayAttr::get(&getContext(), {target}));
      for (auto kernel : module.getOps<gpu::GPUFuncOp>())
        translateAttributes(kernel);
      // LLVM selects this hint only from Hopper on.
      if (chip->capability < 90)
        module.walk([](NVVM::PrefetchOp op) { op.erase(); });
      if (failed(checkInstructions(module, chip->capability)) ||
          failed(expandMath(module, chip->capability)) ||
          failed(convert(module)))
        return signalPassFailure();
    }
  }
};
} // namespace
