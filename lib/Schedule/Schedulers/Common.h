// What the automatic schedulers share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_SCHEDULE_SCHEDULERS_COMMON_H
#define FUSER_LIB_SCHEDULE_SCHEDULERS_COMMON_H

#include "fuser/Dialect/SharedMemory.h"
#include "fuser/Schedule/Scheduler.h"

namespace mlir::fuser {

const Scheduler &getPointwiseScheduler();
const Scheduler &getTransposeScheduler();
const Scheduler &getInnerReductionScheduler();
const Scheduler &getInnerPersistentScheduler();
const Scheduler &getOuterReductionScheduler();
const Scheduler &getOuterPersistentScheduler();
const Scheduler &getInnerOuterScheduler();
const Scheduler &getRecordScheduler();
const Scheduler &getOrderedScheduler();
const Scheduler &getProductScheduler();
/// The tuned schedulers, or what stands for them in a batch-invariant function.
ArrayRef<const Scheduler *> getSchedulersFor(const Fusion &fusion);
/// Whether one of the fusion's reductions runs in rounds.
bool hasSearch(const Fusion &fusion);

inline constexpr int64_t kWarp = 32;
/// Eight warps: enough to hide a barrier, and eight such blocks fill an SM.
inline constexpr int64_t kBlock = 256;

/// How one point of a node's domain reaches into the fusion's inputs.
struct Probe {
  Probe(const Fusion &fusion, Operation *node);

  struct Read {
    Value tensor;
    SmallVector<Expr> index;
    /// The innermost axis of the domain that moves along the tensor's
    /// contiguous axis, or `kNoAxis`.
    int64_t contiguous = kNoAxis;
    /// Whether it reads a different element at each point.
    bool isFull = true;
  };

  SmallVector<Expr> extents;
  /// A variable for each axis; 0 for those of extent 1.
  SmallVector<Expr> point;
  SmallVector<Read> reads;
  /// The axes whose extent is not 1, as the widest input orders them in memory.
  SmallVector<int64_t> order;

  /// Asks whether the sizes that stand between `axis` and aligned vectors are
  /// round, so that the indexer can prove what is true.
  void askIfRound(int64_t axis, int64_t lanes, const Fusion &fusion,
                  Bucket &bucket) const;
};

/// The elements in a vector: 16 bytes of the narrowest of these tensors, but no
/// more than 32 of the widest. A mask takes a word.
int64_t getLanes(ArrayRef<Value> tensors);
/// The most lanes that one store holds of each of these tensors. L1 merges the
/// halves of a sector for two loads, but sends those of two stores to L2 apart.
int64_t getStoredLanes(ArrayRef<Value> tensors);

/// The tensor outside the kernel that an output is stored to.
Value getStoredTensor(Value output);
/// The extents of a node's domain, as they read under the guards.
SmallVector<Expr> getDomain(Operation *node, const SizeAnalysis &sizes);
/// The node's axes of one kind, without those of extent 1 unless `all`.
SmallVector<int64_t> getAxes(Operation *node, IterKind wanted,
                             const SizeAnalysis &sizes, bool all = false);
/// The node's name in an objection.
std::string describeNode(Operation *node);
/// The nodes that give the outputs, each once.
SmallVector<Operation *> getOutputNodes(const Fusion &fusion);

/// Whether anything in the fusion departs from the row-major order.
bool permutes(const Fusion &fusion);
/// Whether so many elements take longer than a launch, however they are read.
inline bool isLarge(Expr count, Bucket &bucket) {
  constexpr int64_t kManyElements = 1 << 19;
  return bucket.isAtLeast(count, kManyElements);
}
/// A scheduler's parameters with shorter vectors. Those suit lanes that are not
/// adjacent in memory, and give more threads where there are too few.
SmallVector<Heuristics, 0> withShorterVectors(const Scheduler &scheduler,
                                              Fusion fusion, Bucket &bucket,
                                              DeviceAttr device);

/// The order in which the rows of a fusion's members are numbered, so that
/// neighbouring threads take rows that are neighbours in memory.
class RowOrder {
public:
  RowOrder() = default;
  /// `rows` are axes of the probe's domain, none of extent 1.
  RowOrder(ArrayRef<int64_t> rows, ArrayRef<int64_t> memoryOrder);
  /// Puts the axes that stand for those rows in a node's domain in that order.
  SmallVector<int64_t> apply(ArrayRef<int64_t> rows,
                             ArrayRef<Expr> domain) const;

private:
  SmallVector<int64_t> positions;
};

/// Powers of two from `first` to `last`.
SmallVector<int64_t> getPowersOfTwo(int64_t first, int64_t last);

/// Schedules one stage, from the innermost loop outwards. After a failure it
/// does nothing more.
class Recipe {
public:
  Recipe(Schedule &schedule, Operation *node)
      : schedule(schedule), stage(cast<StageOp>(node)) {}

  /// Makes one axis of each group that is not empty, in the order given. The
  /// groups must cover the loops.
  Recipe &flatten(ArrayRef<ArrayRef<int64_t>> groups);
  /// Splits a loop of this extent and type off the inside of `axis`, unless the
  /// extent is 1.
  Recipe &peel(int64_t axis, int64_t extent, ParallelType type);
  Recipe &parallelize(int64_t axis, ParallelType type) {
    return then([&] { return schedule.parallelize(stage, axis, type); });
  }
  Recipe &move(int64_t from, int64_t to) {
    return then([&] { return schedule.reorder(stage, {{from, to}}); });
  }
  Recipe &then(function_ref<LogicalResult()> step) {
    ok = ok && succeeded(step());
    return *this;
  }
  operator LogicalResult() const { return success(ok); }

  Schedule &schedule;
  StageOp stage;

private:
  bool ok = true;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_SCHEDULE_SCHEDULERS_COMMON_H
