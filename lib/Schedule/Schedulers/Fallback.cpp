// Schedules anything, plainly.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// One thread computes each element of each output from scratch, reductions
// included. No two threads ever exchange a value.

#include "Common.h"

using namespace mlir;
using namespace mlir::fuser;

namespace {

struct FallbackScheduler final : Scheduler {
  StringRef getName() const override { return "fallback"; }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion & /*fusion*/) const override {
    return {&Heuristics::threads, &Heuristics::blocks};
  }

  std::string getObjection(const Fusion &fusion,
                           Bucket & /*bucket*/) const override {
    return fusion.has(IterKind::Ordered) ? "it sorts or scans" : "";
  }

  Heuristics getHeuristics(const Fusion & /*fusion*/, Bucket & /*bucket*/,
                           DeviceAttr device) const override {
    Heuristics heuristics;
    heuristics.threads = kBlock;
    heuristics.blocks = device.getMultiprocessors();
    return heuristics;
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    for (Value output : fusion.getOutputs()) {
      // The copy has the loops, so the tensor itself stays free to be
      // recomputed.
      FailureOr<StageOp> copy = schedule.cacheFork(output);
      if (failed(copy))
        return failure();
      auto axes = llvm::to_vector(
          llvm::seq<int64_t>(fusion.sizes.getShape(output).size()));
      if (!axes.empty() &&
          failed(Recipe(schedule, *copy)
                     .flatten({axes})
                     .peel(0, heuristics.threads, ParallelType::BlockX)
                     .peel(0, heuristics.blocks, ParallelType::GridX)))
        return failure();
    }
    return success();
  }
};

} // namespace

const Scheduler &fuser::getFallbackScheduler() {
  static const FallbackScheduler scheduler;
  return scheduler;
}
