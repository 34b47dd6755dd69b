// Builds the body of one launch from a kernel's loop nest.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_FUSERTOLOOPS_KERNELEMITTER_H
#define FUSER_LIB_CONVERSION_FUSERTOLOOPS_KERNELEMITTER_H

#include "Indexer.h"
#include "fuser/Analysis/LoopNest.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserLoopOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::fuser {

/// This is what a kernel's code needs from the host function around it.
struct Host {
  const SizeAnalysis &sizes;
  /// This maps each scalar to its copy in the host function, and each tensor to
  /// its memref.
  IRMapping values;
  SizeMaterializer materializer;
};

class KernelEmitter {
public:
  /// Builds the launch at the builder's position. The kernel's results must be
  /// allocated already.
  static void emit(OpBuilder &builder, KernelOp kernel, const LoopNest &nest,
                   IntegerType indexType, Host &host);

private:
  friend class PointBuilder;
  friend class RowEmitter;
  friend class TensorCoreEmitter;
  using Values = SmallVector<Value>;

  /// An allocation is a stage's buffer for one result, or for one state of a
  /// reduction.
  struct Allocation {
    KernelBuffer buffer;
    /// The part that belongs to this thread or this block starts at this
    /// offset.
    Expr base;
    /// This says whether it is in registers.
    bool isLocal;
  };

  /// An addend is the element, or the vector of elements, that one iteration
  /// adds to a reduction.
  struct Addend {
    Item item;
    /// The elements count only where these hold.
    SmallVector<Bound> bounds;
    /// So many lanes add to the same result.
    int64_t lanes;
  };

  /// An accumulator holds a reduction that a thread has started and not yet
  /// finished.
  struct Accumulator {
    /// Each iteration of these loops, which lie inside the reduction, has its
    /// own states.
    SmallVector<unsigned> slots;
    /// This says whether each state differs from lane to lane.
    SmallVector<bool> hasLanes;
    /// This is empty if the reduction is fully unrolled, and so needs no
    /// memory.
    SmallVector<Allocation> states;
    /// These elements have not been added to the states yet. The key is the
    /// loop indices of their result.
    llvm::MapVector<ArrayRef<Expr>, SmallVector<Addend, 0>> pending;
  };

  /// A partial holds one thread's finished states for one result of a
  /// reduction.
  struct Partial {
    const StagePlan *plan;
    SmallVector<Expr> indices;
    Values states;
  };

  KernelEmitter(KernelOp kernel, const LoopNest &nest, IntegerType indexType,
                Host &host, gpu::LaunchOp launch);

  // KernelEmitter.cpp: loops and stages.
  void bindCoordinates();
  void emitBody(const LoopNode &node);
  /// All of a step but the ends of its reductions, and then those.
  void startStep(const LoopNode::Step &step);
  void finishStep(const LoopNode::Step &step);
  void emitLoop(const LoopNode &node, function_ref<void()> emitIteration);
  void enterStage(const StagePlan &plan);
  void emitStage(const StagePlan &plan);
  /// Visits the elements of a peeled row that its loops have left out.
  void emitEnds(const StagePlan &plan);
  /// Returns the plan's loop indices, with the current value of each unrolled
  /// loop put in.
  SmallVector<Expr> getIndices(const StagePlan &plan) const;
  /// Stores a stage's values for one iteration in its buffer and in the
  /// kernel's outputs.
  void produce(const StagePlan &plan, ArrayRef<Expr> indices,
               const LoopDomain::Point &point, ValueRange values);
  void storeOutputs(const StagePlan &plan, LoopDomain::Point point,
                    ValueRange values);
  bool overwritesArgument(const StagePlan &plan);
  /// Returns conditions that hold in only one of the threads that compute the
  /// same value, so that only it stores the value.
  SmallVector<Bound> getElection(const StagePlan &plan, bool withinBlock) const;

  // Elements.cpp: values on demand, and where they are kept.
  /// Computes or loads an element of a tensor. A scalar operand is returned as
  /// it is.
  Value getElement(Value tensor, ArrayRef<Expr> index);
  Values buildElements(TensorOpInterface op, ArrayRef<Expr> point);
  Value loadGlobal(Value tensor, ArrayRef<Expr> index);
  void storeGlobal(Value tensor, ArrayRef<Expr> index, ArrayRef<Bound> bounds,
                   Value value, Value condition);
  KernelBuffer getBuffer(Value tensor);
  Allocation allocate(StringRef name, MemoryType memory, Type element,
                      Expr size);
  const Allocation &getAllocation(const StagePlan &plan, unsigned result);
  /// Returns the offset of `indices` in a buffer that is indexed by `loops`,
  /// and appends the bounds under which it is inside the buffer.
  Expr getSlot(const StagePlan &plan, ArrayRef<unsigned> loops,
               ArrayRef<Expr> indices, SmallVectorImpl<Bound> &bounds) const;
  Value loadBuffered(const StagePlan &plan, unsigned result,
                     ArrayRef<Expr> index);
  void storeBuffered(const StagePlan &plan, unsigned result,
                     ArrayRef<Expr> indices, Value value);

  // Indexed.cpp: accesses at places that the data names.
  /// Returns a bounded index that stands for the computed `position`. A
  /// position out of range is a fault wherever `isWanted` holds or is null.
  Expr bindPosition(Value position, Expr extent, Value isWanted);
  /// Combines the elements of `source` that differ from `index` along `axis`.
  Value reduceRange(Value source, SmallVector<Expr> index, int64_t axis,
                    Value begin, Value end, Combiner kind, Expr numRanges);
  /// Writes the element of `placed` at `point` to where it belongs.
  void storePlaced(PutOp put, Value placed, const LoopDomain::Point &point,
                   Value value, Value condition);

  // Reductions.cpp.
  Item getItem(TensorOpInterface op, ArrayRef<Expr> point);
  Values reduceSerially(ReductionOpInterface op, ArrayRef<Expr> index);
  Values getIdentities(ReductionOpInterface op);
  void startReduction(const StagePlan &plan);
  void accumulate(const StagePlan &plan, const LoopDomain::Point &point);
  Values buildStates(const StagePlan &plan, ArrayRef<Addend> addends);
  /// Folds the pending elements of reductions into their states in memory.
  void flushAccumulators();
  void forEachSlot(const StagePlan &plan, unsigned depth,
                   function_ref<void()> visit);
  Values loadStates(const StagePlan &plan, ArrayRef<Expr> indices);
  void storeStates(const StagePlan &plan, ArrayRef<Expr> indices,
                   ValueRange states);
  void finishReduction(const StagePlan &plan);
  /// Combines the partials across threads, and produces the results.
  void flushPartials();
  LogicalResult meetInWarp(Partial &partial);
  void reduceAcrossThreads(MutableArrayRef<Partial *> group);

  // Prefetches.cpp.
  void prefetchMatrices();

  // TensorCores.cpp.
  /// The thread's share of a product's terms in hand, as states. It is empty if
  /// an earlier call took them along, and nothing if the tensor cores cannot.
  std::optional<Item> sumOnTensorCores(const StagePlan &plan);

  // Rounds.cpp.
  /// Builds the step if it is a search's, and returns whether it is.
  bool emitRounds(const LoopNode::Step &step);

  // Turns.cpp.
  /// Whether each run of the node's body computes scores, and weighs values.
  bool isTurn(const LoopNode &node) const;
  /// The stage that masks the scores, if a turn can be skipped; else null.
  const StagePlan *findMasked() const;
  /// Whether the block has a score that counts in this run of the node's body;
  /// null if it must run anyway.
  Value isTurnNeeded(const LoopNode &node);
  /// Builds the first steps of the kernel's body, if they are a turn that can
  /// be skipped. Returns their number.
  size_t emitOnlyTurn();

  // Ordered.cpp.
  void emitOrdered(const StagePlan &plan);
  Value loadOrdered(const StagePlan &plan, unsigned result,
                    ArrayRef<Expr> index);

  KernelOp kernel;
  const LoopNest &nest;
  Host &host;
  const SizeAnalysis &sizes;
  ExprContext &context;
  gpu::LaunchOp launch;
  LaneBuilder b;
  Indexer indexer;

  DenseMap<Expr, Expr> unrolled;
  /// These are the variables of the loops around the current position.
  SmallVector<Expr> openLoops;
  DenseMap<std::pair<const StagePlan *, unsigned>, Allocation> allocations;
  llvm::MapVector<const StagePlan *, Accumulator> accumulators;
  SmallVector<Partial> partials;
  /// The pivots of the search whose round is in hand.
  Values pivots;
  /// By length, the lanes of the vectors that go to the tensor cores.
  DenseMap<int64_t, Expr> termLanes;
  /// This holds, for each grid reduction, the condition that this block
  /// finished it.
  DenseMap<const StagePlan *, Value> isLastBlock;
  /// The current stage's values are right only where this holds. It is null if
  /// they always are.
  Value isLive;
  /// The results of an ordered stage, while its epilogue is built.
  DenseMap<Value, Value> freshResults;
  /// This is true while the elements at the ends of a peeled row are built.
  bool isAtEnds = false;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_FUSERTOLOOPS_KERNELEMITTER_H
