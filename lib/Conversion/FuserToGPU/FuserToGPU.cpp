//===- FuserToGPU.cpp - Launches to kernels and a launch plan -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Buffers.h"

#include "fuser/Conversion/FuserToGPU/Passes.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_CONVERTFUSERTOGPU
#include "fuser/Conversion/FuserToGPU/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// CUDA's limits on a block's threads and on a kernel's parameters, which take
/// at most 8 bytes each.
constexpr int64_t kMaxThreads = 1024;
constexpr size_t kMaxParameters = 32764 / 8;

static std::array<Value, 3> toArray(gpu::KernelDim3 axes) {
  return {axes.x, axes.y, axes.z};
}

/// Replaces the body's arguments with ops that read the hardware's registers,
/// or with constants where the launch decides them.
static void replaceCoordinates(gpu::LaunchOp launch) {
  Block &body = launch.getBody().front();
  auto b = ImplicitLocOpBuilder::atBlockBegin(launch.getLoc(), &body);
  auto replace = [&](auto makeId, auto makeSize, gpu::KernelDim3 ids,
                     gpu::KernelDim3 sizes, gpu::KernelDim3 extents) {
    for (auto [i, id, size, extent] :
         llvm::enumerate(toArray(ids), toArray(sizes), toArray(extents))) {
      auto axis = static_cast<gpu::Dimension>(i);
      std::optional<int64_t> known = getConstantIntValue(extent);
      if (!id.use_empty())
        id.replaceAllUsesWith(known == 1 ? arith::ConstantIndexOp::create(b, 0)
                                         : makeId(axis));
      if (!size.use_empty())
        size.replaceAllUsesWith(known ? extent : makeSize(axis));
    }
  };
  auto reader = [&](auto op) {
    return [&](gpu::Dimension axis) -> Value {
      return decltype(op)::create(b, axis);
    };
  };

  replace(reader(gpu::ThreadIdOp()), reader(gpu::BlockDimOp()),
          launch.getThreadIds(), launch.getBlockSize(),
          launch.getBlockSizeOperandValues());
  replace(reader(gpu::BlockIdOp()), reader(gpu::GridDimOp()),
          launch.getBlockIds(), launch.getGridSize(),
          launch.getGridSizeOperandValues());
  if (launch.hasClusterSize())
    for (auto [i, id, size, extent] :
         llvm::enumerate(toArray(*launch.getClusterIds()),
                         toArray(*launch.getClusterSize()),
                         toArray(*launch.getClusterSizeOperandValues()))) {
      if (!id.use_empty())
        id.replaceAllUsesWith(
            gpu::ClusterIdOp::create(b, static_cast<gpu::Dimension>(i)));
      size.replaceAllUsesWith(extent);
    }
  body.eraseArguments(0, body.getNumArguments());
}

static std::string getParameterName(Value value, size_t number) {
  auto address = value.getDefiningOp<AddressOp>();
  std::string name = getTensorName(address ? address.getSource() : value);
  return name.empty() ? "p" + std::to_string(number) : name;
}

namespace {
struct Parameters {
  SmallVector<Value> operands;
  SmallVector<Attribute> names;
};
} // namespace

/// Makes the body self-contained: it gets copies of the host's constants, and
/// an argument for each other value. `index` is not a parameter type, and is
/// passed in 32 bits where no more are used.
static Parameters capture(gpu::LaunchOp launch) {
  Region &region = launch.getBody();
  Block &body = region.front();
  ImplicitLocOpBuilder host(launch.getLoc(), launch);
  auto entry = ImplicitLocOpBuilder::atBlockBegin(launch.getLoc(), &body);
  // An op of our own marks the top, since the first one may be erased.
  Operation *top = arith::ConstantIndexOp::create(entry, 0);
  entry.setInsertionPoint(top);

  llvm::MapVector<Value, SmallVector<OpOperand *>> uses;
  visitUsedValuesDefinedAbove(
      region, region, [&](OpOperand *use) { uses[use->get()].push_back(use); });

  Parameters parameters;
  for (auto &[value, operands] : uses) {
    auto pass = [&, value = value](Type type) {
      parameters.names.push_back(
          host.getStringAttr(getParameterName(value, parameters.names.size())));
      parameters.operands.push_back(
          type == value.getType()
              ? value
              : arith::IndexCastOp::create(host, type, value));
      return body.addArgument(type, value.getLoc());
    };
    auto isNarrowed = [](OpOperand *use) {
      Operation *user = use->getOwner();
      return isa<arith::IndexCastOp, arith::IndexCastUIOp>(user) &&
             user->getResult(0).getType().isInteger(32);
    };

    Operation *definition = value.getDefiningOp();
    Value inside;
    if (definition && definition->hasTrait<OpTrait::ConstantLike>()) {
      inside = entry.clone(*definition)->getResult(0);
    } else if (!value.getType().isIndex()) {
      inside = pass(value.getType());
    } else if (all_of(operands, isNarrowed)) {
      Value narrow = pass(host.getI32Type());
      for (OpOperand *use : operands) {
        use->getOwner()->getResult(0).replaceAllUsesWith(narrow);
        use->getOwner()->erase();
      }
      continue;
    } else {
      inside = arith::IndexCastOp::create(entry, value.getType(),
                                          pass(host.getI64Type()));
    }
    for (OpOperand *use : operands)
      use->set(inside);
  }
  top->erase();
  return parameters;
}

/// A name that PTX accepts, and that is neither a keyword nor in libdevice.
static std::string getKernelName(gpu::LaunchOp launch) {
  auto attribute = launch->getAttrOfType<StringAttr>(FuserDialect::kName);
  std::string name = attribute ? attribute.str() : "kernel";
  std::replace_if(
      name.begin(), name.end(), [](char c) { return !llvm::isAlnum(c); }, '_');
  bool isSafe = StringRef(name).contains('_') && llvm::isLower(name.front());
  return isSafe ? name : "fuser_" + name;
}

/// Without a bound, the driver's compiler may take so many registers that the
/// block cannot be launched.
static LogicalResult setLaunchBounds(gpu::LaunchOp launch,
                                     gpu::GPUFuncOp kernel) {
  Builder b(launch);
  if (Attribute blocks = launch->getAttr(FuserDialect::kMinBlocks))
    kernel->setAttr(FuserDialect::kMinBlocks, blocks);

  SmallVector<int32_t, 3> known;
  int64_t threads = 1;
  for (Value extent : toArray(launch.getBlockSizeOperandValues())) {
    std::optional<int64_t> size = getConstantIntValue(extent);
    if (size > 0) {
      known.push_back(std::min<int64_t>(*size, 1 << 20));
      threads *= known.back();
    }
  }
  if (threads > kMaxThreads)
    return emitError(launch.getLoc())
           << "a block would have " << threads << " threads, but the limit is "
           << kMaxThreads;
  if (known.size() == 3) {
    kernel.setKnownBlockSize(known);
    return success();
  }
  auto bound = launch->getAttrOfType<IntegerAttr>(FuserDialect::kMaxThreads);
  threads = std::clamp<int64_t>(
      bound ? bound.getValue().getLimitedValue(kMaxThreads) : kMaxThreads, 1,
      kMaxThreads);
  kernel->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                  b.getDenseI32ArrayAttr({static_cast<int32_t>(threads)}));
  return success();
}

static void declareSharedMemory(SymbolTable &kernels) {
  if (kernels.lookup(kSharedSymbol))
    return;
  OpBuilder b(kernels.getOp()->getContext());
  kernels.insert(LLVM::GlobalOp::create(
      b, kernels.getOp()->getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), 0),
      /*isConstant=*/false, LLVM::Linkage::External, kSharedSymbol,
      /*value=*/Attribute(), kBufferAlignment,
      static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared)));
}

static LogicalResult outline(gpu::LaunchOp launch, SymbolTable &kernels,
                             llvm::StringMap<unsigned> &namesakes) {
  if (launch.getAsyncToken() || launch.getDynamicSharedMemorySize() ||
      launch.getNumWorkgroupAttributions() ||
      launch.getNumPrivateAttributions() ||
      launch->getParentOfType<gpu::LaunchOp>())
    return launch.emitOpError("must be synchronous, on the host, and allocate "
                              "only with fuser.alloc");
  FailureOr<SharedMemory> shared = lowerBuffers(launch);
  if (failed(shared))
    return failure();
  replaceCoordinates(launch);
  Parameters parameters = capture(launch);
  if (parameters.operands.size() > kMaxParameters)
    return emitError(launch.getLoc())
           << "a kernel would have " << parameters.operands.size()
           << " parameters, but the limit is " << kMaxParameters;

  // The table would try every number from 0 again for each of many namesakes.
  std::string name = getKernelName(launch);
  if (unsigned earlier = namesakes[name]++)
    name += "_" + std::to_string(earlier - 1);
  OpBuilder b(launch.getContext());
  auto kernel = gpu::GPUFuncOp::create(
      b, launch.getLoc(), name,
      b.getFunctionType(launch.getBody().getArgumentTypes(), {}));
  kernels.insert(kernel);
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  kernel->setAttr(FuserDialect::kParams, b.getArrayAttr(parameters.names));
  if (shared->bytes) {
    declareSharedMemory(kernels);
    kernel->setAttr(FuserDialect::kShared, b.getArrayAttr(shared->layout));
  }
  if (failed(setLaunchBounds(launch, kernel)))
    return failure();

  IRRewriter rewriter(launch.getContext());
  kernel.getBody().takeBody(launch.getBody());
  for (Block &block : kernel.getBody())
    if (auto end = dyn_cast<gpu::TerminatorOp>(block.back())) {
      rewriter.setInsertionPoint(end);
      rewriter.replaceOpWithNewOp<gpu::ReturnOp>(end);
    }

  rewriter.setInsertionPoint(launch);
  auto call = gpu::LaunchFuncOp::create(
      rewriter, launch.getLoc(), kernel, launch.getGridSizeOperandValues(),
      launch.getBlockSizeOperandValues(), shared->bytes, parameters.operands,
      /*asyncTokenType=*/nullptr, launch.getAsyncDependencies(),
      launch.getClusterSizeOperandValues());
  if (launch->hasAttr(FuserDialect::kCooperative))
    call->setAttr(FuserDialect::kCooperative, b.getUnitAttr());
  launch.erase();
  return success();
}

namespace {
struct FuserToGPUPass : fuser::impl::ConvertFuserToGPUBase<FuserToGPUPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SmallVector<gpu::LaunchOp> launches;
    // As in the other passes, a nested module is left to a run of its own.
    module.walk([&](gpu::LaunchOp launch) {
      if (launch->getParentOfType<ModuleOp>() == module)
        launches.push_back(launch);
    });
    if (launches.empty())
      return markAllAnalysesPreserved();

    OpBuilder b(&getContext());
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                    b.getUnitAttr());
    auto container = gpu::GPUModuleOp::create(b, module.getLoc(), "kernels");
    SymbolTable(module).insert(container);
    SymbolTable kernels(container);
    llvm::StringMap<unsigned> namesakes;
    for (gpu::LaunchOp launch : launches)
      if (failed(outline(launch, kernels, namesakes)))
        return signalPassFailure();

    // The canonicalizer hoists constants, of types that the host need not know.
    module.walk([](Operation *op) {
      if (op->hasTrait<OpTrait::ConstantLike>() && op->use_empty())
        op->erase();
    });
  }
};
} // namespace
