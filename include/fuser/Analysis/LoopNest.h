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

/// What becomes of one stage.
struct StagePlan {
  StagePlan(StageOp stage, const Sizes &sizes)
      : stage(stage), domain(stage, sizes) {}

  mutable StageOp stage;
  LoopDomain domain;
  /// Whether the kernel yields one of its results.
  bool isOutput = false;
  /// Whether consumers read its buffer, rather than recompute it.
  bool isBuffered = false;
  bool isComputed() const { return isOutput || isBuffered; }

  // The rest describes a computed stage.

  /// The buffered stages that it reads, through any recomputed ones.
  llvm::SmallSetVector<StagePlan *, 4> producers;
  /// The value of each loop of the domain.
  SmallVector<Expr> indices;
  /// The positions of the serial loops in the domain, and their nodes.
  SmallVector<unsigned> serialLoops;
  SmallVector<LoopNode *> path;
  /// The variable of the vectorized loop, if there is one.
  Expr lane;

  MemoryType memory = MemoryType::Local;
  /// How many serial loops the buffer lives inside.
  unsigned depth = 0;
  /// The positions of the loops that index the buffer.
  SmallVector<unsigned> allocated;
  Expr bufferSize;

  /// How many serial loops lie outside the first one that reduces.
  unsigned reductionDepth = 0;
  /// The coordinates that it reduces over.
  SmallVector<ParallelType> over;
  /// The grid reduction, this stage or one before it, in whose last block alone
  /// the stage's values are right.
  const StagePlan *lastBlockOf = nullptr;

  /// Set if its loops visit only a row's whole vectors: how many serial loops
  /// lie outside the row's. The row's ends are visited after those.
  std::optional<unsigned> peelDepth;

  /// Whether it follows from the kernel's inputs, element by element.
  bool isPure() const;
  bool uses(ParallelType type) const;
  /// The bytes of one element of each result, together.
  int64_t getResultBytes() const;
  /// The most iterations that a loop has: a constant wherever one is known.
  Expr getCapacity(unsigned loop) const;
};

/// A serial loop, or the kernel's body.
struct LoopNode {
  /// Null for the kernel's body.
  Expr variable;
  Expr extent;
  bool isUnrolled = false;
  bool isUnswitched = false;

  /// Loops and stages that do not depend on one another.
  struct Step {
    SmallVector<LoopNode *> loops;
    SmallVector<StagePlan *> stages;
    /// The reductions that start and finish in this step.
    SmallVector<StagePlan *> reductions;
  };
  SmallVector<Step> steps;
};

class LoopNest {
public:
  /// Whether no result has an element. Such a kernel is never launched.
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
  /// The plan of the stage that computes a tensor; null for a kernel's input.
  StagePlan *getPlan(Value tensor) const {
    return plans.lookup(tensor.getDefiningOp());
  }
  /// The number of threads or blocks along a coordinate.
  Expr getExtent(ParallelType type) const {
    return extents[llvm::to_underlying(type)];
  }
  /// The variable that stands for a coordinate; 0 where its extent is 1.
  Expr getCoordinate(ParallelType type) const {
    return coordinates[llvm::to_underlying(type)];
  }
  /// A coordinate along which several threads would compute the same element.
  std::optional<ParallelType> findIdleCoordinate(const StagePlan &plan) const;
  /// The largest extent that the device allows a coordinate.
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
  /// The stages that load an argument, themselves or through recomputed ones.
  SmallVector<const StagePlan *> findReaders(Value argument) const;
  /// Makes each update wait for whatever its argument's readers wait for.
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

/// The most stages that one kernel may hold.
inline constexpr size_t kMaxStages = 2048;
/// A thread has 255 registers. A larger buffer is recomputed if it can be, and
/// kept in global memory if not.
inline constexpr int64_t kMaxRegisterElements = 256;
/// The most threads that a block may have.
inline constexpr int64_t kMaxThreads = 1024;

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_LOOPNEST_H
