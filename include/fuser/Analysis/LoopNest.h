// The loops, buffers and launch that a kernel's schedule stands for.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_ANALYSIS_LOOPNEST_H
#define FUSER_ANALYSIS_LOOPNEST_H

// This is where a schedule is checked, and what lowering reads.
//
// A stage is either *recomputed* wherever it is read, or *computed* in loops of
// its own. Loops that are bound to a coordinate of the launch are no loops at
// all. The serial ones form a tree, in which a stage shares a prefix of its
// loops with its consumers.
//
// The check is symbolic equality. Take the element of a producer that a
// consumer reads, and run it forward through the producer's transforms. That
// gives the thread and the iteration that computed it. Wherever the producer's
// buffer does not reach across threads or iterations, these must be the
// consumer's own.

#include "fuser/Analysis/Bucket.h"
#include "fuser/Analysis/LoopDomain.h"
#include "llvm/ADT/SetVector.h"

#include <array>
#include <deque>

namespace mlir::fuser {

struct LoopNode;

/// A plan says where and in which loops one stage is computed and stored.
struct StagePlan {
  StagePlan(StageOp stage, const Sizes &sizes)
      : stage(stage), domain(stage, sizes) {}

  mutable StageOp stage;
  LoopDomain domain;
  /// This says whether the kernel yields one of its results, or one of those of
  /// its epilogue.
  bool isOutput = false;
  /// This says whether consumers read its buffer, rather than recompute it.
  bool isBuffered = false;
  bool isComputed() const { return isOutput || isBuffered; }
  /// The stages of an ordered stage's epilogue are computed with each
  /// of its results, and have it as their `leader`.
  SmallVector<StagePlan *, 0> epilogue;
  StagePlan *leader = nullptr;

  // The remaining fields have a meaning only if the stage is computed.

  /// It reads these buffered stages, either directly or through stages that are
  /// recomputed.
  llvm::SmallSetVector<StagePlan *, 4> producers;
  /// This holds the value of each loop of the domain.
  SmallVector<Expr> indices;
  /// These are the positions of the serial loops in the domain, and their
  /// nodes.
  SmallVector<unsigned> serialLoops;
  SmallVector<LoopNode *> path;
  /// This is the variable of the vectorized loop, if there is one.
  Expr lane;

  MemoryType memory = MemoryType::Local;
  /// This counts how many serial loops the buffer lives inside.
  unsigned depth = 0;
  /// These are the positions of the loops that index the buffer.
  SmallVector<unsigned> allocated;
  Expr bufferSize;

  /// This counts how many serial loops lie outside the first one that reduces.
  unsigned reductionDepth = 0;
  /// These are the coordinates that it reduces over.
  SmallVector<ParallelType> over;
  /// If this is set, the stage's values are right only in the block that
  /// finishes that grid reduction. The reduction is this stage or one that it
  /// depends on.
  const StagePlan *lastBlockOf = nullptr;

  /// This is set if the stage's loops visit only the whole vectors of a row. It
  /// counts the serial loops that lie outside the row's own. The elements at
  /// the row's ends are visited after the row's loops.
  std::optional<unsigned> peelDepth;

  /// Returns whether each of its elements can be computed from the kernel's
  /// inputs, without a reduction or a buffer.
  bool isPure() const;
  bool uses(ParallelType type) const;
  /// Returns the bytes of one element of each result, together.
  int64_t getResultBytes() const;
  /// Returns the most iterations that a loop can have. That is a constant if
  /// the extent has a small bound, and the extent itself otherwise.
  Expr getCapacity(unsigned loop) const;
};

/// A node is a serial loop, or the body of the whole kernel.
struct LoopNode {
  /// The kernel's body has no variable.
  Expr variable;
  Expr extent;
  bool isUnrolled = false;
  bool isUnswitched = false;

  /// A step holds loops and stages that do not depend on one another.
  struct Step {
    SmallVector<LoopNode *> loops;
    SmallVector<StagePlan *> stages;
    /// These are the reductions that start and finish in this step.
    SmallVector<StagePlan *> reductions;
  };
  SmallVector<Step> steps;
};

class LoopNest {
public:
  /// Returns whether all of the kernel's results are empty. Such a kernel is
  /// never launched.
  static bool isEmpty(KernelOp kernel, const Sizes &sizes);
  /// Fails, with a diagnostic, if the schedule would not compute the kernel.
  static std::unique_ptr<LoopNest> build(KernelOp kernel,
                                         const SizeAnalysis &sizes);
  /// Finds a stage that is inlined deeper than its consumers allow, and a lower
  /// position to try. Reports nothing.
  static std::optional<std::pair<StageOp, unsigned>>
  findOverInlined(KernelOp kernel, const SizeAnalysis &sizes);
  /// Fails, with a diagnostic, if the example's launch does not fit the device.
  LogicalResult checkLimits(Bucket &bucket) const;

  const LoopNode &getBody() const { return nodes.front(); }
  const std::deque<StagePlan> &getStages() const { return stages; }
  /// Returns the plan of the stage that computes a tensor, or null for a
  /// kernel's input.
  StagePlan *getPlan(Value tensor) const {
    return plans.lookup(tensor.getDefiningOp());
  }
  /// Returns the number of threads or blocks along a coordinate.
  Expr getExtent(ParallelType type) const {
    return extents[llvm::to_underlying(type)];
  }
  /// Returns whether a stage's team is four or more neighbours in one warp.
  bool meetsInWarp(const StagePlan &plan) const {
    std::optional<int64_t> team = getExtent(ParallelType::BlockX).getConstant();
    return ArrayRef(plan.over) == ArrayRef(ParallelType::BlockX) &&
           llvm::is_contained({4, 8, 16, 32}, team.value_or(0));
  }
  /// Returns the variable that stands for a coordinate, or 0 where its extent
  /// is 1.
  Expr getCoordinate(ParallelType type) const {
    return coordinates[llvm::to_underlying(type)];
  }
  /// Finds a coordinate that the stage does not use, so that several threads
  /// along it would compute the same element.
  std::optional<ParallelType> findIdleCoordinate(const StagePlan &plan) const;
  /// Returns the largest extent that the device allows a coordinate.
  static int64_t getLimit(ParallelType type, DeviceAttr device);

private:
  friend class LoopNestBuilder;
  LoopNest(KernelOp kernel, const SizeAnalysis &sizes)
      : kernel(kernel), sizes(sizes) {}

  LogicalResult checkLoops(const StagePlan &plan) const;
  LogicalResult checkThreads(const StagePlan &producer, ArrayRef<Expr> read,
                             const StagePlan &consumer) const;
  LogicalResult checkVectors(const StagePlan &plan) const;
  LogicalResult checkCodeSize() const;
  void peelRows();

  // Updates.cpp.
  void forEachUpdate(
      function_ref<void(Value argument, StagePlan &writer)> visit) const;
  /// Returns the stages that load an argument, themselves or through recomputed
  /// ones.
  SmallVector<const StagePlan *> findReaders(Value argument) const;
  /// Makes a stage that overwrites an argument depend on the producers of that
  /// argument's readers, so that it does not run before them.
  void delayUpdates();
  LogicalResult checkUpdate(Value argument, const StagePlan &writer) const;
  LogicalResult checkUpdates() const;

  mutable KernelOp kernel;
  const SizeAnalysis &sizes;
  std::deque<StagePlan> stages;
  DenseMap<Operation *, StagePlan *> plans;
  std::deque<LoopNode> nodes;
  std::array<Expr, kNumCoordinates> extents;
  std::array<Expr, kNumCoordinates> coordinates;
};

/// This is the most stages that one kernel may hold.
inline constexpr size_t kMaxStages = 2048;
/// A thread has 255 registers. A larger buffer is recomputed if it can be, and
/// kept in global memory if not.
inline constexpr int64_t kMaxRegisterElements = 256;
/// This is the most threads that a block may have.
inline constexpr int64_t kMaxThreads = 1024;

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_LOOPNEST_H
