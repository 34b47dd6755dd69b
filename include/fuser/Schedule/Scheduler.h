// The interface of the automatic schedulers.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SCHEDULE_SCHEDULER_H
#define FUSER_SCHEDULE_SCHEDULER_H

#include "fuser/Dialect/Heuristics.h"
#include "fuser/Schedule/Schedule.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::fuser {

/// The ops that are, or might become, one kernel. A node is a stage, or an op
/// that is in no stage yet.
class Fusion {
public:
  Fusion(ArrayRef<Operation *> nodes, ArrayRef<Value> outputs,
         const SizeAnalysis &sizes)
      : sizes(sizes), nodes(nodes.begin(), nodes.end()), outputs(outputs) {}
  Fusion(KernelOp kernel, const SizeAnalysis &sizes);

  /// Producers come before their consumers.
  ArrayRef<Operation *> getNodes() const { return nodes.getArrayRef(); }
  ArrayRef<Value> getOutputs() const { return outputs; }
  bool computes(Value tensor) const {
    return nodes.contains(tensor.getDefiningOp());
  }
  static TensorOpInterface getOp(Operation *node);
  /// Whether some node has an axis of this kind.
  bool has(IterKind kind) const;

  const SizeAnalysis &sizes;
  /// No vector of a proposal may be longer.
  int64_t maxLanes = kMaxAccessBytes;

private:
  llvm::SetVector<Operation *> nodes;
  SmallVector<Value> outputs;
};

/// A function's overrides of the schedulers' parameters.
inline constexpr StringLiteral kHeuristicsAttrName = "fuser.heuristics";

class Scheduler {
public:
  virtual ~Scheduler() = default;
  virtual StringRef getName() const = 0;
  /// The parameters that it reads for this fusion.
  virtual SmallVector<Heuristics::Parameter>
  getParameters(const Fusion &fusion) const = 0;
  /// Why the scheduler does not take the fusion; empty if it does.
  virtual std::string getObjection(const Fusion &fusion,
                                   Bucket &bucket) const = 0;
  /// Chooses the parameters. It learns of sizes only by asking the bucket.
  virtual Heuristics getHeuristics(const Fusion &fusion, Bucket &bucket,
                                   DeviceAttr device) const = 0;
  /// Other parameters that may be faster. The cost model decides.
  virtual SmallVector<Heuristics, 0>
  getAlternatives(const Fusion & /*fusion*/, Bucket & /*bucket*/,
                  DeviceAttr /*device*/) const {
    return {};
  }
  /// Schedules a fusion of stages with primitives, and nothing else.
  virtual LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                              const Heuristics &heuristics) const = 0;
};

/// The tuned schedulers. Of two that are priced alike, the earlier wins.
ArrayRef<const Scheduler *> getTunedSchedulers();
/// The plain scheduler, for a kernel that no other takes and that cannot be
/// cut.
const Scheduler &getFallbackScheduler();
/// Any of those, by name; null if there is none.
const Scheduler *lookUpScheduler(StringRef name);
/// The first tuned scheduler that takes the fusion. If none does, null, and
/// `objection` is that of the one that came closest.
const Scheduler *findScheduler(const Fusion &fusion, Bucket &bucket,
                               std::string &objection);

/// Whether no primitive has touched the kernel, as a scheduler expects.
bool isUnscheduled(KernelOp kernel);
/// Applies a scheduler to one kernel. The heuristics' guards must be committed.
LogicalResult applyScheduler(Schedule &schedule, KernelOp kernel,
                             const Scheduler &scheduler,
                             const Heuristics &heuristics);
/// What `--fuser-auto-schedule` does to one function, except that it cuts no
/// kernel.
LogicalResult autoSchedule(Schedule &schedule);
/// What `--fuser-segment` does to one function.
LogicalResult segment(func::FuncOp function, bool whole = false);

} // namespace mlir::fuser

#endif // FUSER_SCHEDULE_SCHEDULER_H
