// Arranges a kernel's stages into loops and buffers.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/LoopNest.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Rows.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserSearchOps.h"
#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;
using namespace mlir::fuser;

/// A register buffer needs constant indices, so its short loops are unrolled.
static constexpr int64_t kMaxImplicitUnroll = 32;
/// Results that are reduced across threads in one batch all wait in registers,
/// which limits the size of a batch.
static constexpr int64_t kMaxBatchedVectors = 8, kMaxBatchedScalars = 16;

static bool isSearch(const StagePlan &plan) {
  return isa<SearchOp>(*plan.stage.getOp());
}

bool StagePlan::isPure() const {
  return producers.empty() && !isCollective(stage.getOp());
}

bool StagePlan::uses(ParallelType type) const {
  return llvm::any_of(domain.getLoops(), [&](const LoopDomain::Loop &loop) {
    return loop.type == type && !loop.extent.is(1);
  });
}

int64_t StagePlan::getResultBytes() const {
  int64_t bytes = 0;
  for (Type type : stage->getResultTypes())
    bytes += getElementBytes(type);
  return bytes;
}

Expr StagePlan::getCapacity(unsigned loop) const {
  // The guard on the index width gives every extent a bound near 2^31. That is
  // no use as a buffer's size, so only smaller bounds count.
  constexpr int64_t kMaxCapacity = 1 << 16;
  Expr extent = domain.getLoops()[loop].extent;
  int64_t most = extent.getRange().max;
  return most <= kMaxCapacity ? extent.getContext().getConstant(most) : extent;
}

namespace mlir::fuser {

class LoopNestBuilder {
public:
  explicit LoopNestBuilder(LoopNest &nest)
      : nest(nest), context(nest.sizes.getContext()) {}
  LogicalResult build();

  /// If this is set, the build stops at the first stage that is inlined too
  /// deep and records it here. It then does not check which thread reads what.
  std::optional<std::pair<StageOp, unsigned>> *overInlined = nullptr;

private:
  /// A step may find that a stage cannot be computed where the schedule puts
  /// it. If the stage can be recomputed instead, the step drops its buffer and
  /// asks for a retry.
  enum class Outcome : uint8_t { Done, Retry, Failed };
  using LoopRef = std::pair<StagePlan *, unsigned>;

  void describeLoops(StagePlan &plan);
  LogicalResult bindCoordinates();
  void batchReductions();
  void findProducers();
  Outcome shareLoops();
  Outcome arrange(LoopNode &node, ArrayRef<StagePlan *> members,
                  unsigned depth);
  void addLoop(LoopNode::Step &step, ArrayRef<StagePlan *> members,
               unsigned depth);
  Outcome checkReads(StagePlan &consumer);
  void chooseLastBlocks();
  void reverseSecondPasses();
  Outcome refuseInlining(StagePlan &producer, const StagePlan &consumer,
                         const Twine &why);
  SmallVector<StagePlan *> getComputed();

  LoopNest &nest;
  ExprContext &context;
  llvm::EquivalenceClasses<LoopRef> shared;
  DenseMap<Expr, Expr> lanes;
  DenseMap<const StagePlan *, const LoopNode::Step *> finishingStep;
};

} // namespace mlir::fuser

/// Returns whether the stage's value at an index can be computed from scratch
/// by the thread that needs it.
static bool canRecompute(const StagePlan &plan) {
  return plan.over.empty() && !isSearch(plan) &&
         plan.stage.getPartials().empty() &&
         !llvm::is_contained(plan.stage.getOp().getIterKinds(),
                             IterKind::Ordered);
}

static Expr getSerialExtent(const StagePlan &plan, unsigned depth) {
  return plan.domain.getLoops()[plan.serialLoops[depth]].extent;
}

SmallVector<StagePlan *> LoopNestBuilder::getComputed() {
  SmallVector<StagePlan *> computed;
  for (StagePlan &plan : nest.stages)
    if (plan.isComputed())
      computed.push_back(&plan);
  return computed;
}

void LoopNestBuilder::describeLoops(StagePlan &plan) {
  StageOp stage = plan.stage;
  ArrayRef<LoopDomain::Loop> loops = plan.domain.getLoops();
  plan.memory = stage.getMemory().value_or(MemoryType::Local);
  plan.indices.assign(loops.size(), context.getConstant(0));
  bool isParallel = false;
  bool hasReduced = false;
  for (auto [position, loop] : llvm::enumerate(loops)) {
    isParallel |= isCoordinate(loop.type);
    // An ordered axis gets no loop, because the sort or the scan walks along
    // it.
    if (loop.extent.is(1) || loop.kind == IterKind::Ordered)
      continue;
    bool reduces = loop.kind == IterKind::Reduction;
    bool isInlined = position < stage.getInlineAt();
    bool isAllocated = !reduces;
    if (isCoordinate(loop.type)) {
      isAllocated &=
          isBlockCoordinate(loop.type) && plan.memory != MemoryType::Local;
      if (reduces)
        plan.over.push_back(loop.type);
    } else if (loop.type == ParallelType::Vectorize) {
      Expr &lane = lanes[loop.extent];
      if (!lane)
        lane = context.createVariable("lane", loop.extent);
      plan.lane = plan.indices[position] = lane;
    } else {
      plan.serialLoops.push_back(position);
      plan.depth += isInlined;
      hasReduced |= reduces;
      plan.reductionDepth += !hasReduced;
      isAllocated &= !isInlined;
    }
    if (isAllocated)
      plan.allocated.push_back(position);
  }
  llvm::sort(plan.over);
  plan.bufferSize = context.getProduct(
      llvm::map_to_vector(plan.allocated, [&](unsigned loop) {
        // A shared buffer is not rounded up to its capacity, because the memory
        // that it saves may let one more block run on the SM.
        bool isExact = plan.memory == MemoryType::Shared &&
                       loop == plan.allocated.front() &&
                       loops[loop].type == ParallelType::Serial;
        return isExact ? loops[loop].extent : plan.getCapacity(loop);
      }));

  if (isOrdered(plan))
    describeRows(plan, nest.sizes);

  bool isRead = false;
  for (Operation *user : stage->getUsers()) {
    plan.isOutput |= isa<YieldOp>(user);
    isRead |= isa<TensorOpInterface>(user);
  }
  bool isCheap = !isCollective(stage.getOp());
  bool wantsBuffer =
      stage.getMemory().has_value() ||
      ((isParallel || stage.getInlineAt() > 0) && !(plan.isOutput && isCheap));
  bool fits = plan.memory != MemoryType::Local ||
              plan.bufferSize.getRange().max <= kMaxRegisterElements;
  plan.isBuffered = isRead && (!canRecompute(plan) || (wantsBuffer && fits));
}

/// Moves the start of a reduction out of a short unrolled loop, if no other
/// stage is inlined in that loop. The results of all its iterations are then
/// reduced across threads together.
void LoopNestBuilder::batchReductions() {
  unsigned deepest = 0;
  for (const StagePlan &plan : nest.stages)
    deepest = std::max(deepest, plan.depth);
  for (StagePlan &plan : nest.stages) {
    if (plan.over.empty() || plan.reductionDepth <= deepest || isSearch(plan))
      continue;
    const LoopDomain::Loop &loop =
        plan.domain.getLoops()[plan.serialLoops[plan.reductionDepth - 1]];
    if (loop.type == ParallelType::Unroll &&
        loop.extent.getRange().max <=
            (plan.lane ? kMaxBatchedVectors : kMaxBatchedScalars))
      --plan.reductionDepth;
  }
}

void LoopNestBuilder::findProducers() {
  for (StagePlan &plan : nest.stages) {
    plan.producers.clear();
    for (Value operand : plan.stage.getOp()->getOperands()) {
      StagePlan *producer = nest.getPlan(operand);
      if (producer && producer->isBuffered)
        plan.producers.insert(producer);
      else if (producer)
        plan.producers.insert_range(producer->producers);
    }
  }
}

LogicalResult LoopNestBuilder::bindCoordinates() {
  std::array<const StagePlan *, kNumCoordinates> owners{};
  nest.extents.fill(context.getConstant(1));
  for (StagePlan &plan : nest.stages) {
    for (const LoopDomain::Loop &loop : plan.domain.getLoops()) {
      if (!isCoordinate(loop.type))
        continue;
      // A launch runs at least one thread, to write what an empty axis gives.
      Expr wanted = loop.extent.getRange().min > 0 ? loop.extent
                                                   : asSize(loop.extent + 1);
      auto number = llvm::to_underlying(loop.type);
      Expr &extent = nest.extents[number];
      if (isAtMost(wanted, extent))
        continue;
      if (owners[number] && !isAtMost(extent, wanted)) {
        StageOp owner = owners[number]->stage;
        InFlightDiagnostic error = emitError(plan.stage.getLoops().getLoc());
        error << "inconsistent extents on " << stringifyParallelType(loop.type)
              << ": axis " << &loop - plan.domain.getLoops().begin() << " of "
              << plan.stage.getName() << " has " << wanted.str() << ", but "
              << owner.getName() << " has " << extent.str();
        error.attachNote(owner.getLoops().getLoc())
            << "neither is known to be the larger; split both by one factor, "
               "and parallelize that part";
        return error;
      }
      extent = wanted;
      owners[number] = &plan;
    }
  }

  for (auto [type, extent, coordinate] :
       llvm::zip_equal(kCoordinates, nest.extents, nest.coordinates))
    coordinate =
        extent.is(1)
            ? context.getConstant(0)
            : context.createVariable(stringifyParallelType(type), extent);
  for (StagePlan &plan : nest.stages)
    for (auto [loop, index] : llvm::zip(plan.domain.getLoops(), plan.indices))
      if (isCoordinate(loop.type) && !loop.extent.is(1))
        index = nest.getCoordinate(loop.type);
  return success();
}

auto LoopNestBuilder::refuseInlining(StagePlan &producer,
                                     const StagePlan &consumer,
                                     const Twine &why) -> Outcome {
  if (overInlined) {
    if (producer.depth > 0)
      *overInlined = {producer.stage, producer.serialLoops[producer.depth - 1]};
    return Outcome::Failed;
  }
  if (canRecompute(producer) && producer.memory == MemoryType::Local) {
    producer.isBuffered = false;
    return Outcome::Retry;
  }
  StageOp reader = consumer.stage;
  InFlightDiagnostic error = emitError(producer.stage.getLoc());
  error << "cannot compute " << producer.stage.getName() << " in the loops of "
        << reader.getName() << ": " << why;
  error.attachNote(reader.getLoc())
      << "inline " << producer.stage.getName()
      << " and its producers at an earlier axis, or transform it like "
      << reader.getName();
  return Outcome::Failed;
}

auto LoopNestBuilder::shareLoops() -> Outcome {
  shared = {};
  for (StagePlan *consumer : getComputed()) {
    for (unsigned depth : llvm::seq<unsigned>(consumer->serialLoops.size()))
      shared.insert({consumer, depth});
    for (StagePlan *producer : consumer->producers) {
      for (unsigned depth : llvm::seq(producer->depth)) {
        if (depth >= consumer->serialLoops.size() ||
            getSerialExtent(*producer, depth) !=
                getSerialExtent(*consumer, depth))
          return refuseInlining(*producer, *consumer,
                                "no loop there matches its axis " +
                                    Twine(producer->serialLoops[depth]));
        shared.unionSets({producer, depth}, {consumer, depth});
      }
    }
  }
  return Outcome::Done;
}

/// Puts `members`, which share a loop at `depth`, into a loop of `step`. Loops
/// of one extent are joined, so that siblings share their loads.
void LoopNestBuilder::addLoop(LoopNode::Step &step,
                              ArrayRef<StagePlan *> members, unsigned depth) {
  Expr extent = getSerialExtent(*members[0], depth);
  auto *found = llvm::find_if(
      step.loops, [&](LoopNode *loop) { return loop->extent == extent; });
  LoopNode *node = found == step.loops.end() ? nullptr : *found;
  if (!node) {
    node = step.loops.emplace_back(&nest.nodes.emplace_back());
    node->extent = extent;
  }
  int64_t most = members[0]
                     ->getCapacity(members[0]->serialLoops[depth])
                     .getConstant()
                     .value_or(extent.getConstant().value_or(INT64_MAX));
  for (StagePlan *plan : members) {
    unsigned position = plan->serialLoops[depth];
    ParallelType type = plan->domain.getLoops()[position].type;
    bool indexesRegisters = plan->isBuffered &&
                            plan->memory == MemoryType::Local &&
                            llvm::is_contained(plan->allocated, position);
    // An axis of extent 1 is no loop, so its unswitch goes to the next one.
    unsigned first = depth == 0 ? 0 : plan->serialLoops[depth - 1] + 1;
    for (unsigned axis : llvm::seq_inclusive(first, position))
      node->isUnswitched |=
          plan->domain.getLoops()[axis].type == ParallelType::Unswitch;
    node->isUnrolled |= type == ParallelType::Unroll
                            ? most != INT64_MAX
                            : most <= kMaxImplicitUnroll &&
                                  (indexesRegisters || node->isUnswitched);
    plan->path.push_back(node);
  }
}

/// Guesses which stage to blame for a loop that too many stages share. It picks
/// the stage inlined in the loop that is read furthest from where it is
/// computed.
static StagePlan &findSpanning(ArrayRef<StagePlan *> members, unsigned depth) {
  StagePlan *spanning = members.front();
  size_t longest = 0;
  for (auto [end, consumer] : llvm::enumerate(members)) {
    for (StagePlan *producer : consumer->producers) {
      size_t start = llvm::find(members, producer) - members.begin();
      if (producer->depth > depth && start < end && end - start > longest)
        std::tie(spanning, longest) = std::pair(producer, end - start);
    }
  }
  return *spanning;
}

/// Fills the body of `node` with `members`, each as early as it can run.
auto LoopNestBuilder::arrange(LoopNode &node, ArrayRef<StagePlan *> members,
                              unsigned depth) -> Outcome {
  llvm::MapVector<LoopRef, SmallVector<StagePlan *>> groups;
  DenseMap<StagePlan *, LoopRef> groupOf;
  for (StagePlan *plan : members) {
    LoopRef self{plan, depth};
    groupOf[plan] =
        depth < plan->serialLoops.size() ? shared.getLeaderValue(self) : self;
    groups[groupOf[plan]].push_back(plan);
  }

  DenseMap<LoopRef, size_t> levels;
  for (bool changed = true; std::exchange(changed, false);) {
    for (StagePlan *consumer : members) {
      for (StagePlan *producer : consumer->producers) {
        if (!groupOf.contains(producer) ||
            groupOf[producer] == groupOf[consumer])
          continue;
        size_t after = levels.lookup(groupOf[producer]) + 1;
        if (after > groups.size()) {
          return refuseInlining(findSpanning(members, depth), *consumer,
                                "one loop would have to finish inside itself");
        }
        size_t &level = levels[groupOf[consumer]];
        changed |= level < after;
        level = std::max(level, after);
      }
    }
  }

  // A search repeats its step, and so has one to itself.
  for (auto &[key, group] : groups)
    if (isSearch(*group.back()) && group.back()->reductionDepth == depth)
      for (LoopRef other : groups.keys())
        if (size_t own = levels[key]; other != key && levels[other] >= own)
          ++levels[other];

  for (auto &[key, group] : groups)
    node.steps.resize(std::max(node.steps.size(), levels[key] + 1));
  for (auto &[key, group] : groups) {
    LoopNode::Step &step = node.steps[levels[key]];
    if (depth < group[0]->serialLoops.size())
      addLoop(step, group, depth);
    else
      step.stages.push_back(group[0]);
    for (StagePlan *plan : group) {
      if (plan->reductionDepth == depth &&
          isa<ReductionOpInterface>(*plan->stage.getOp())) {
        step.reductions.push_back(plan);
        finishingStep[plan] = &step;
      }
    }
  }

  for (LoopNode::Step &step : node.steps) {
    for (LoopNode *loop : step.loops) {
      auto inside = llvm::filter_to_vector(members, [&](StagePlan *plan) {
        return plan->path.size() > depth && plan->path[depth] == loop;
      });
      if (loop->isUnrolled)
        loop->extent = inside[0]->getCapacity(inside[0]->serialLoops[depth]);
      loop->variable = context.createVariable("i" + Twine(depth), loop->extent);
      for (StagePlan *plan : inside)
        plan->indices[plan->serialLoops[depth]] = loop->variable;
      if (Outcome outcome = arrange(*loop, inside, depth + 1);
          outcome != Outcome::Done)
        return outcome;
    }
  }
  return Outcome::Done;
}

auto LoopNestBuilder::checkReads(StagePlan &consumer) -> Outcome {
  // A stage that reads only global memory has nothing to check.
  if (consumer.producers.empty() &&
      llvm::none_of(nest.stages, [&](StagePlan &plan) {
        return !plan.isComputed() && plan.stage.getLoops();
      }))
    return Outcome::Done;

  TensorOpInterface op = consumer.stage.getOp();
  LoopDomain::Point point = consumer.domain.getPoint(consumer.indices);
  if (llvm::is_contained(op.getIterKinds(), IterKind::Ordered))
    point.domain = getPointOf(op, point.result, nest.sizes);
  Outcome outcome = Outcome::Done;
  walkReads(op, point.domain, nest.sizes, [&](Value tensor, auto index) {
    StagePlan *producer = nest.getPlan(tensor);
    if (!producer || outcome != Outcome::Done)
      return false;
    if (!producer->isBuffered &&
        (producer->isOutput || !producer->stage.getLoops()))
      return true;
    SmallVector<Expr> read = producer->domain.getLoopIndices(index);
    if (!overInlined && failed(nest.checkThreads(*producer, read, consumer)))
      outcome = Outcome::Failed;
    if (!producer->isBuffered || outcome != Outcome::Done)
      return outcome == Outcome::Done;
    for (auto [depth, position, node] :
         llvm::enumerate(producer->serialLoops, producer->path)) {
      if (depth >= consumer.path.size() || consumer.path[depth] != node)
        break;
      if (read[position] && read[position].withoutBounds() == node->variable)
        continue;
      auto inside =
          llvm::filter_to_vector(getComputed(), [loop = node](StagePlan *plan) {
            return llvm::is_contained(plan->path, loop);
          });
      outcome = refuseInlining(
          depth < producer->depth ? *producer : findSpanning(inside, depth),
          consumer,
          "axis " + Twine(position) + " of " + producer->stage.getName() +
              (read[position]
                   ? " would be read in another iteration"
                   : " is a reduction that would not have finished"));
      break;
    }
    return false;
  });
  return outcome;
}

/// A grid reduction needs no grid-wide barrier if the block that finishes it
/// can do all that follows from it.
void LoopNestBuilder::chooseLastBlocks() {
  auto reducesGrid = [](const StagePlan *plan) {
    return llvm::any_of(plan->over, isGridCoordinate);
  };
  auto spansBlocks = [](const StagePlan *plan) {
    return !llvm::all_of(plan->over, isBlockCoordinate);
  };
  SmallVector<StagePlan *> computed = getComputed();
  // Reductions that finish in one step share a ticket, so the first of them
  // represents all.
  DenseMap<const StagePlan *, llvm::SmallSetVector<const StagePlan *, 2>>
      sources;
  DenseSet<const StagePlan *> needsBarrier;
  for (StagePlan *plan : computed) {
    llvm::SmallSetVector<const StagePlan *, 2> from;
    for (StagePlan *producer : plan->producers)
      from.insert_range(sources[producer]);
    for (const StagePlan *source : from) {
      ArrayRef<LoopNode *> outside =
          ArrayRef(source->path).take_front(source->reductionDepth);
      if (from.size() > 1 || spansBlocks(plan) ||
          ArrayRef(plan->path).take_front(outside.size()) != outside ||
          llvm::any_of(source->over, [&](ParallelType type) {
            return !isBlockCoordinate(type) && plan->uses(type);
          }))
        needsBarrier.insert(source);
    }
    if (spansBlocks(plan) && isOrdered(*plan)) {
      from.insert(plan);
    } else if (reducesGrid(plan)) {
      const StagePlan *first =
          *llvm::find_if(finishingStep[plan]->reductions, [&](auto *sibling) {
            return sibling->over == plan->over;
          });
      from.insert(first);
      if (isSearch(*plan))
        needsBarrier.insert(first);
      for (auto [position, node] : llvm::drop_begin(
               llvm::zip(plan->serialLoops, plan->path), plan->reductionDepth))
        if (!node->isUnrolled &&
            plan->domain.getLoops()[position].kind != IterKind::Reduction)
          needsBarrier.insert(first);
    }
    sources[plan] = from;
  }
  for (StagePlan *plan : computed)
    for (const StagePlan *source : sources[plan])
      if (!needsBarrier.contains(source))
        plan->lastBlockOf = source;
}

/// A loop that reads its inputs again after a reduction runs backwards. It then
/// starts with what was read last, which L2 still holds.
void LoopNestBuilder::reverseSecondPasses() {
  DenseSet<Expr> reducing;
  for (const LoopNode::Step &step : nest.getBody().steps) {
    for (const LoopNode *loop : step.loops) {
      auto isInside = [&](const StagePlan *plan) {
        return llvm::is_contained(plan->path, loop);
      };
      auto mayReverse = [&](const StagePlan *plan) {
        return !plan->peelDepth && !isCollective(plan->stage.getOp()) &&
               llvm::all_of(plan->producers, [&](const StagePlan *producer) {
                 return isInside(producer) ||
                        isa<ReductionOpInterface>(*producer->stage.getOp());
               });
      };
      auto inside = llvm::filter_to_vector(getComputed(), isInside);
      if (!loop->isUnrolled && !loop->isUnswitched &&
          reducing.contains(loop->extent) && llvm::all_of(inside, mayReverse))
        for (StagePlan *plan : inside)
          plan->indices[plan->serialLoops.front()] =
              loop->extent - 1 - loop->variable;
    }
    for (const StagePlan *plan : step.reductions)
      if (!plan->path.empty())
        reducing.insert(plan->path.front()->extent);
  }
}

LogicalResult LoopNestBuilder::build() {
  for (StageOp stage : nest.kernel.getBody().getOps<StageOp>()) {
    if (nest.stages.size() == kMaxStages)
      return nest.kernel.emitError("a kernel may hold at most ")
             << kMaxStages << " ops";
    StagePlan &plan = nest.stages.emplace_back(stage, nest.sizes);
    nest.plans[stage] = &plan;
    if (failed(nest.checkLoops(plan)))
      return failure();
    describeLoops(plan);
  }
  for (StagePlan &plan : nest.stages)
    if (isOrdered(plan))
      attachEpilogue(plan, nest);
  if (failed(bindCoordinates()))
    return failure();
  batchReductions();

  Outcome outcome = Outcome::Retry;
  while (outcome == Outcome::Retry) {
    findProducers();
    nest.delayUpdates();
    nest.nodes.assign(1, LoopNode());
    for (StagePlan &plan : nest.stages)
      plan.path.clear();
    outcome = shareLoops();
    if (outcome == Outcome::Done)
      outcome = arrange(nest.nodes.front(), getComputed(), 0);
    for (StagePlan *plan : getComputed())
      if (outcome == Outcome::Done)
        outcome = checkReads(*plan);
  }
  if (outcome == Outcome::Failed || failed(nest.checkCodeSize()))
    return failure();
  for (StagePlan *plan : getComputed())
    if (failed(nest.checkVectors(*plan)))
      return failure();
  chooseLastBlocks();
  for (StagePlan *plan : getComputed())
    if (isOrdered(*plan) && failed(checkRows(*plan, nest, nest.sizes)))
      return failure();
  spillRows(getComputed(), nest, nest.sizes);
  nest.peelRows();
  if (failed(nest.checkUpdates()))
    return failure();
  if (nest.kernel.getScheduler())
    reverseSecondPasses();
  return success();
}

bool LoopNest::isEmpty(KernelOp kernel, const Sizes &sizes) {
  return llvm::all_of(kernel.getResults(), [&](Value result) {
    return sizes.getElementCount(result).is(0);
  });
}

std::unique_ptr<LoopNest> LoopNest::build(KernelOp kernel,
                                          const SizeAnalysis &sizes) {
  std::unique_ptr<LoopNest> nest(new LoopNest(kernel, sizes));
  return succeeded(LoopNestBuilder(*nest).build()) ? std::move(nest) : nullptr;
}

std::optional<std::pair<StageOp, unsigned>>
LoopNest::findOverInlined(KernelOp kernel, const SizeAnalysis &sizes) {
  ScopedDiagnosticHandler silence(kernel.getContext(),
                                  [](Diagnostic &) { return success(); });
  LoopNest nest(kernel, sizes);
  LoopNestBuilder builder(nest);
  std::optional<std::pair<StageOp, unsigned>> found;
  builder.overInlined = &found;
  (void)builder.build();
  return found;
}
