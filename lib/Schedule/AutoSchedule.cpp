// Chooses a scheduler for each kernel, and applies it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Schedulers/Common.h"
#include "fuser/Analysis/LoopNest.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserPieceOps.h"
#include "fuser/Schedule/Passes.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERAUTOSCHEDULE
#include "fuser/Schedule/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

ArrayRef<const Scheduler *> fuser::getTunedSchedulers() {
  static const Scheduler *const schedulers[] = {
      &getProductScheduler(),        &getTransposeScheduler(),
      &getPointwiseScheduler(),      &getInnerPersistentScheduler(),
      &getInnerReductionScheduler(), &getOuterPersistentScheduler(),
      &getOuterReductionScheduler(), &getInnerOuterScheduler(),
      &getOrderedScheduler()};
  return schedulers;
}

const Scheduler *fuser::lookUpScheduler(StringRef name) {
  for (const Scheduler *scheduler : getTunedSchedulers())
    if (scheduler->getName() == name)
      return scheduler;
  return getFallbackScheduler().getName() == name ? &getFallbackScheduler()
                                                  : nullptr;
}

const Scheduler *fuser::findScheduler(const Fusion &fusion, Bucket &bucket,
                                      std::string &objection) {
  const Scheduler *closest =
      fusion.has(IterKind::Ordered)     ? getTunedSchedulers().back()
      : fusion.has(IterKind::Reduction) ? &getInnerPersistentScheduler()
                                        : &getPointwiseScheduler();
  for (const Scheduler *scheduler : getTunedSchedulers()) {
    std::string own = scheduler->getObjection(fusion, bucket);
    if (own.empty())
      return scheduler;
    if (scheduler == closest)
      objection = own;
  }
  return nullptr;
}

LogicalResult fuser::applyScheduler(Schedule &schedule, KernelOp kernel,
                                    const Scheduler &scheduler,
                                    const Heuristics &heuristics) {
  Fusion fusion(kernel, schedule.getSizes());
  schedule.configureKernel(
      cast<StageOp>(fusion.getNodes().front()), scheduler.getName(),
      heuristics.minBlocks == 1 ? 0 : heuristics.minBlocks);
  kernel->setAttr(
      "heuristics",
      heuristics.getAttr(kernel.getContext(), scheduler.getParameters(fusion)));
  return scheduler.apply(schedule, fusion, heuristics);
}

bool fuser::isUnscheduled(KernelOp kernel) {
  return !kernel.getScheduler() && !kernel.getOutputs().empty() &&
         llvm::none_of(kernel.getOps<StageOp>(), [](StageOp stage) {
           return stage.getLoops() || stage.getMemory() ||
                  stage.getInlineAt() > 0;
         });
}

/// Whether a schedule may rest on more than its scheduler checks: rows that are
/// matched through reshapes by their sizes, or sizes that are equal only by a
/// check.
static bool needsProof(KernelOp kernel, const SizeAnalysis &sizes) {
  Fusion fusion(kernel, sizes);
  bool hasRows =
      fusion.has(IterKind::Reduction) || fusion.has(IterKind::Ordered);
  for (Operation *node : fusion.getNodes()) {
    Operation *op = Fusion::getOp(node);
    auto differs = [&](Value operand) {
      return isa<RankedTensorType>(operand.getType()) &&
             sizes.getShape(operand) != sizes.getShape(op->getResult(0));
    };
    if ((hasRows && isa<ReshapeOp>(op)) ||
        (isa<MapOp>(op) && llvm::any_of(op->getOperands(), differs)))
      return true;
  }
  return false;
}

/// Should the loop nest fail to prove a schedule, the kernel must still run.
static bool isProvable(Schedule &schedule, KernelOp kernel,
                       const Scheduler &scheduler,
                       const Heuristics &heuristics) {
  if (!needsProof(kernel, schedule.getSizes()))
    return true;
  ScopedDiagnosticHandler silence(kernel.getContext(),
                                  [](Diagnostic &) { return success(); });
  return schedule
      .tryOnCopy(kernel,
                 [&](KernelOp copy) {
                   return success(succeeded(applyScheduler(
                                      schedule, copy, scheduler, heuristics)) &&
                                  LoopNest::build(copy, schedule.getSizes()));
                 })
      .succeeded();
}

using Choices =
    SmallVector<std::tuple<KernelOp, const Scheduler *, Heuristics>, 1>;

/// The parameters of a pointwise kernel that only writes pieces. They rest on
/// no guard of its own sizes, or each of many pieces would double the variants.
static Heuristics getPieceHeuristics(KernelOp kernel, const Fusion &fusion,
                                     DeviceAttr device) {
  // So much from each thread saturates HBM, in at most so many loads.
  constexpr int64_t kBytesPerThread = 32, kMaxLoads = 8;
  Bucket unguarded(fusion.sizes);
  Heuristics heuristics =
      getPointwiseScheduler().getHeuristics(fusion, unguarded, device);
  // Lanes that are stored one by one would each touch every sector.
  int64_t &lanes = heuristics.lanes;
  int64_t bytes = 0;
  for (Value piece : kernel.getResults()) {
    int64_t elementBytes = getElementBytes(piece.getType());
    lanes = std::min(lanes,
                     getStorage(piece, fusion.sizes).alignment / elementBytes);
    bytes += elementBytes;
  }
  heuristics.rows = 1;
  heuristics.unroll =
      std::clamp<int64_t>(kBytesPerThread / (lanes * bytes), 1, kMaxLoads);
  return heuristics;
}

static Choices choose(Schedule &schedule, DeviceAttr device) {
  func::FuncOp function = schedule.getFunction();
  Choices choices;
  for (auto [number, kernel] : llvm::enumerate(function.getOps<KernelOp>())) {
    if (!isUnscheduled(kernel))
      continue;
    DictionaryAttr overrides =
        getOverrides(function->getAttr(kHeuristicsAttrName), number);
    Fusion fusion(kernel, schedule.getSizes());
    std::string objection;
    const Scheduler *scheduler =
        findScheduler(fusion, schedule.getBucket(), objection);
    // A guard that came after the segmenter's choice can hide that two sizes
    // are equal. The kernel must still run, even if it sorts.
    scheduler = scheduler ? scheduler : &getFallbackScheduler();
    Heuristics heuristics =
        scheduler == &getPointwiseScheduler() &&
                llvm::all_of(kernel.getResults(), AssembleOp::ofPiece)
            ? getPieceHeuristics(kernel, fusion, device)
            : scheduler->getHeuristics(fusion, schedule.getBucket(), device);
    for (Heuristics::Parameter parameter : scheduler->getParameters(fusion))
      if (Attribute given = overrides
                                ? overrides.get(Heuristics::getName(parameter))
                                : nullptr)
        heuristics.*parameter =
            cast<IntegerAttr>(given).getValue().getSExtValue();
    choices.emplace_back(kernel, scheduler, heuristics);
  }
  return choices;
}

/// The axes of extent 1, which schedulers treat as if they were not there.
static size_t countUnitAxes(Schedule &schedule) {
  size_t count = 0;
  for (KernelOp kernel : schedule.getFunction().getOps<KernelOp>())
    for (StageOp stage : kernel.getOps<StageOp>())
      count += llvm::count_if(stage.getOp().getDomain(schedule.getSizes()),
                              [](Expr extent) { return extent.is(1); });
  return count;
}

LogicalResult fuser::autoSchedule(Schedule &schedule) {
  DeviceAttr device = DeviceAttr::lookup(schedule.getFunction());
  // Guards can change what a choice was made for. They may pin an extent to 1,
  // or rewrite the factors of two products that were known to be equal.
  auto isStale = [&](const Choices::value_type &choice) {
    const auto *scheduler = std::get<const Scheduler *>(choice);
    return scheduler != &getFallbackScheduler() &&
           !scheduler
                ->getObjection(
                    {std::get<KernelOp>(choice), schedule.getSizes()},
                    schedule.getBucket())
                .empty();
  };
  Choices choices;
  size_t before = 0;
  size_t after = countUnitAxes(schedule);
  do {
    choices = choose(schedule, device);
    schedule.commitGuards();
    before = std::exchange(after, countUnitAxes(schedule));
  } while (after > before || llvm::any_of(choices, isStale));

  for (auto &[kernel, scheduler, heuristics] : choices) {
    if (!isProvable(schedule, kernel, *scheduler, heuristics)) {
      scheduler = &getFallbackScheduler();
      heuristics = scheduler->getHeuristics({kernel, schedule.getSizes()},
                                            schedule.getBucket(), device);
    }
    if (failed(applyScheduler(schedule, kernel, *scheduler, heuristics)))
      return failure();
  }
  schedule.commitGuards();
  return success();
}

namespace {

struct AutoSchedule : fuser::impl::FuserAutoScheduleBase<AutoSchedule> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!function.getBody().hasOneBlock() ||
          llvm::none_of(function.getOps<KernelOp>(), isUnscheduled))
        continue;
      Schedule schedule(function);
      if (failed(autoSchedule(schedule)))
        return signalPassFailure();
    }
  }
};

} // namespace
