// Chooses a scheduler for each kernel, and applies it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Candidates.h"
#include "Kernels.h"
#include "Schedulers/Common.h"
#include "fuser/Dialect/BatchInvariance.h"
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
      &getRecordScheduler(),         &getOrderedScheduler()};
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
  for (const Scheduler *scheduler : getSchedulersFor(fusion)) {
    std::string own = scheduler->getObjection(fusion, bucket);
    if (own.empty())
      return scheduler;
    if (scheduler->getName() == closest->getName() || objection.empty())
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

/// A price that is only reported is for sizes within this ratio of the true
/// ones.
static constexpr double kReportedRatio = 1.1;

/// Lists the candidates on a scheduled kernel, for `explain`. One that needed
/// no price gets it now, under no guard.
static void notePrices(Schedule &schedule, Proposal &proposal,
                       Candidate &chosen) {
  KernelOp kernel = proposal.kernel;
  const SizeAnalysis &sizes = schedule.getSizes();
  ScopedDiagnosticHandler silence(kernel.getContext(),
                                  [](Diagnostic &) { return success(); });
  if (std::unique_ptr<LoopNest> nest =
          chosen.price || LoopNest::isEmpty(kernel, sizes)
              ? nullptr
              : LoopNest::build(kernel, sizes)) {
    Bucket unguarded(sizes);
    TypicalSizes typical(sizes, unguarded, kReportedRatio);
    chosen.price = CostModel(DeviceAttr::lookup(kernel))
                       .price(Work::count(kernel, *nest, sizes, typical));
  }
  SmallVector<Attribute> prices;
  for (auto [number, candidate] : llvm::enumerate(proposal.candidates))
    if (candidate.price)
      prices.push_back(candidate.price->getAttr(
          kernel.getContext(),
          std::to_string(number + 1) + ". " + candidate.describe()));
  kernel->setAttr("candidates", ArrayAttr::get(kernel.getContext(), prices));
}

static int64_t getOverride(DictionaryAttr overrides,
                           Heuristics::Parameter parameter, int64_t otherwise) {
  auto given =
      overrides ? overrides.getAs<IntegerAttr>(Heuristics::getName(parameter))
                : nullptr;
  return given ? given.getValue().getSExtValue() : otherwise;
}

/// The cheapest candidate, unless the function asks for something else.
static Candidate *decide(Schedule &schedule, Proposal &proposal,
                         DictionaryAttr overrides) {
  Candidate *chosen = choose(schedule, proposal);
  // Parameters that were tuned for one batch would give it another order.
  if (!chosen || !overrides || isBatchInvariant(proposal.kernel))
    return chosen;
  if (auto number = static_cast<size_t>(
          getOverride(overrides, &Heuristics::candidate, 0));
      number > 0 && number <= proposal.candidates.size())
    chosen = &proposal.candidates[number - 1];
  for (Heuristics::Parameter parameter : chosen->parameters)
    chosen->heuristics.*parameter =
        getOverride(overrides, parameter, chosen->heuristics.*parameter);
  chosen->price.reset();
  return isLegal(schedule, proposal.kernel, *chosen) ? chosen : nullptr;
}

/// Schedules the kernels that have no schedule yet. A guard that came after the
/// segmenter's choice can hide that two sizes are equal, and then no candidate
/// is legal. Such a kernel goes to `refused`, or else to the fallback.
static LogicalResult scheduleKernels(Schedule &schedule,
                                     SmallVectorImpl<KernelOp> *refused) {
  func::FuncOp function = schedule.getFunction();
  SmallVector<KernelOp> kernels;
  SmallVector<DictionaryAttr> overrides;
  for (auto [number, kernel] : llvm::enumerate(function.getOps<KernelOp>())) {
    if (!isUnscheduled(kernel))
      continue;
    kernels.push_back(kernel);
    overrides.push_back(
        getOverrides(function->getAttr(kHeuristicsAttrName), number));
  }
  SmallVector<Proposal, 1> proposals = propose(schedule, kernels);
  for (auto [proposal, given] : llvm::zip_equal(proposals, overrides)) {
    Candidate *chosen = decide(schedule, proposal, given);
    if (!chosen && refused) {
      refused->push_back(proposal.kernel);
      continue;
    }
    if (!chosen) {
      const Scheduler &plain = getFallbackScheduler();
      Fusion fusion(proposal.kernel, schedule.getSizes());
      chosen = &proposal.candidates.emplace_back(
          plain, fusion,
          plain.getHeuristics(fusion, schedule.getBucket(),
                              DeviceAttr::lookup(function)));
    }
    if (failed(applyScheduler(schedule, proposal.kernel, *chosen->scheduler,
                              chosen->heuristics)))
      return failure();
    notePrices(schedule, proposal, *chosen);
  }
  schedule.commitGuards();
  return success();
}

LogicalResult fuser::autoSchedule(Schedule &schedule) {
  return scheduleKernels(schedule, nullptr);
}

static LogicalResult scheduleOrCut(func::FuncOp function) {
  SmallVector<KernelOp> refused;
  if (Schedule schedule(function); failed(scheduleKernels(schedule, &refused)))
    return failure();
  if (refused.empty())
    return success();
  for (KernelOp kernel : refused)
    (void)cutIntoPlainKernels(kernel);
  Schedule schedule(function);
  return autoSchedule(schedule);
}

namespace {

struct AutoSchedule : fuser::impl::FuserAutoScheduleBase<AutoSchedule> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock() &&
          llvm::any_of(function.getOps<KernelOp>(), isUnscheduled) &&
          failed(scheduleOrCut(function)))
        return signalPassFailure();
  }
};

} // namespace
