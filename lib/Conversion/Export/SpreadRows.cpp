// Gives exported code a variant for few, long rows of any size.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A generic schedule cannot ask how many rows there are, so it gives each row
// one block, which walks along it. With one row that is the whole launch. The
// variant that is made here deals the steps of that walk to more blocks, as
// many as the sizes of the call leave room for.

#include "fuser/Analysis/LoopNest.h"
#include "fuser/Conversion/Export/Passes.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Schedule/Schedule.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERSPREADROWS
#include "fuser/Conversion/Export/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// With two blocks on an SM, one loads while the other reduces.
static constexpr int64_t kBlocksPerSM = 2;
/// A shorter walk takes less time than it takes the blocks to meet.
static constexpr int64_t kMinSteps = 8;
static constexpr int64_t kStepsPerBlock = 2;

namespace {
/// A kernel whose few blocks may each have a long way to go.
struct Walk {
  KernelOp kernel;
  Expr blocks, steps;
};
} // namespace

static std::optional<Walk> findWalk(Schedule &schedule, KernelOp kernel) {
  const SizeAnalysis &sizes = schedule.getSizes();
  if (LoopNest::isEmpty(kernel, sizes))
    return std::nullopt;
  for (StageOp stage : kernel.getOps<StageOp>()) {
    LoopDomain domain = schedule.getDomain(stage);
    for (const LoopDomain::Loop &loop : domain.getLoops()) {
      if (loop.type != ParallelType::Serial ||
          loop.kind == IterKind::Iteration ||
          loop.extent.getRange().max < kMinSteps)
        continue;
      std::unique_ptr<LoopNest> nest = LoopNest::build(kernel, sizes);
      if (!nest || !nest->getExtent(ParallelType::GridY).is(1))
        return std::nullopt;
      Expr blocks = nest->getExtent(ParallelType::GridX) *
                    nest->getExtent(ParallelType::GridZ) *
                    nest->getExtent(ParallelType::Cluster);
      // Where all is known, the scheduler has weighed this already.
      if ((blocks.getConstant() && loop.extent.getConstant()) ||
          blocks.getRange().min >
              DeviceAttr::lookup(kernel).getMultiprocessors())
        return std::nullopt;
      return Walk{kernel, blocks, loop.extent};
    }
  }
  return std::nullopt;
}

/// The walks of a function, grouped by their number of blocks. The kernels of
/// one group are short of blocks in the same calls.
static SmallVector<SmallVector<Walk>> findWalks(Schedule &schedule) {
  llvm::MapVector<Expr, SmallVector<Walk>> groups;
  for (KernelOp kernel : schedule.getFunction().getOps<KernelOp>())
    if (std::optional<Walk> walk = findWalk(schedule, kernel))
      groups[walk->blocks].push_back(*walk);
  return llvm::to_vector(groups.values());
}

static void guardFewAndLong(const SizeAnalysis &sizes, ArrayRef<Walk> walks) {
  KernelOp first = walks.front().kernel;
  ImplicitLocOpBuilder b(first.getLoc(), first);
  SizeMaterializer materializer(sizes);
  Value longest = arith::ConstantIndexOp::create(b, 0);
  for (const Walk &walk : walks)
    longest = arith::MaxSIOp::create(
        b, materializer.get(b, b.getLoc(), walk.steps), longest);
  GuardOp::create(b, longest, b.getI64IntegerAttr(kMinSteps), IntegerAttr(),
                  IntegerAttr());
  GuardOp::create(
      b, materializer.get(b, b.getLoc(), walks.front().blocks),
      b.getI64IntegerAttr(1),
      b.getI64IntegerAttr(DeviceAttr::lookup(first).getMultiprocessors()),
      IntegerAttr());
}

static LogicalResult spread(Schedule &schedule, Walk walk) {
  ExprContext &context = walk.steps.getContext();
  Expr resident = context.getConstant(
      kBlocksPerSM * DeviceAttr::lookup(walk.kernel).getMultiprocessors());
  Expr shares =
      clamped(divide(walk.steps, context.getConstant(kStepsPerBlock)).first,
              divide(resident, walk.blocks).first) +
      1;
  for (StageOp stage : walk.kernel.getOps<StageOp>()) {
    LoopDomain domain = schedule.getDomain(stage);
    const LoopDomain::Loop *loop =
        llvm::find_if(domain.getLoops(), [&](const LoopDomain::Loop &loop) {
          return loop.type == ParallelType::Serial && loop.extent == walk.steps;
        });
    if (!stage.getLoops() || loop == domain.getLoops().end())
      continue;
    int64_t axis = loop - domain.getLoops().begin();
    if (failed(schedule.split(stage, axis, shares)) ||
        failed(schedule.parallelize(stage, axis + 1, ParallelType::GridY)))
      return failure();
    // The kernel now knows the number by a name, which all stages must share.
    shares = schedule.getDomain(stage).getLoops()[axis + 1].extent;
  }
  std::unique_ptr<LoopNest> nest =
      LoopNest::build(walk.kernel, schedule.getSizes());
  return success(nest && !nest->getExtent(ParallelType::GridY).is(1));
}

/// Spreads one group of the function's kernels, under guards.
static LogicalResult spreadGroup(func::FuncOp function, size_t group) {
  ScopedDiagnosticHandler silence(function.getContext(),
                                  [](Diagnostic &) { return success(); });
  Schedule schedule(function);
  SmallVector<Walk> walks = findWalks(schedule)[group];
  guardFewAndLong(schedule.getSizes(), walks);
  return success(llvm::all_of(
      walks, [&](Walk walk) { return succeeded(spread(schedule, walk)); }));
}

/// Puts the variants between `last` and its generic fallback.
static void addVariants(func::FuncOp last, func::FuncOp generic,
                        SymbolTable &symbols) {
  Schedule schedule(generic);
  for (auto [group, walks] : llvm::enumerate(findWalks(schedule))) {
    func::FuncOp variant = generic.clone();
    variant.setName((generic.getName() + "_spread").str());
    StringAttr name = symbols.insert(variant, generic->getIterator());
    if (failed(spreadGroup(variant, group))) {
      symbols.erase(variant);
      emitWarning(walks.front().kernel.getLoc())
          << "for inputs unlike the examples, this kernel gives each row to "
             "one block, however few and long the rows are; list such inputs "
             "in 'fuser.variants'";
      continue;
    }
    variant->setAttr(kFallbackAttrName, last->getAttr(kFallbackAttrName));
    last->setAttr(kFallbackAttrName, FlatSymbolRefAttr::get(name));
    last = variant;
  }
}

namespace {
struct SpreadRowsPass : fuser::impl::FuserSpreadRowsBase<SpreadRowsPass> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      auto name = function->getAttrOfType<FlatSymbolRefAttr>(kFallbackAttrName);
      auto next = name ? symbols.lookup<func::FuncOp>(name.getAttr()) : nullptr;
      if (next && next->hasAttr(FuserDialect::kGeneric) &&
          !next->hasAttr(kFallbackAttrName) && next.getBody().hasOneBlock())
        addVariants(function, next, symbols);
    }
  }
};
} // namespace
