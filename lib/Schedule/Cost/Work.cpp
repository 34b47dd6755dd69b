// Counts what a scheduled kernel does.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Work.h"

#include "Instructions.h"
#include "Model.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Rows.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserOrderOps.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;

static constexpr double kWarp = 32;
/// A load or a store, with its address and its predicate.
static constexpr double kAccessInstructions = 5;
/// A division by an invariant is a multiplication, a shift and a correction.
static constexpr double kDivisionInstructions = 3;
/// A shuffle and the step that takes in its value.
static constexpr double kExchangeInstructions = 3;
/// Two partial softmaxes each take an exponential, to meet at one maximum.
static constexpr double kRescaleInstructions = 16;
/// An element of shared memory, whose address is swizzled.
static constexpr double kSharedInstructions = 2;
/// A range is taken to have so many elements, as data decides its length.
static constexpr double kTypicalRange = 8;
/// A tensor of up to so many bytes stays in L1.
static constexpr double kWeightBytes = 32768;

void CacheTraffic::add(const Requests &requests, bool isStore) {
  (isStore ? storedLines : loadedLines) += requests.lines;
  storedSectors += isStore ? requests.sectors : 0;
}

namespace {

class Counter {
public:
  Counter(KernelOp kernel, const LoopNest &nest, const SizeAnalysis &sizes,
          TypicalSizes &typical)
      : kernel(kernel), nest(nest), sizes(sizes), context(sizes.getContext()),
        numbers(typical) {}
  Work run();

private:
  /// What a thread does between two long reductions. It loads nothing twice.
  struct Pass {
    double turns = 0, words = 0, weightWords = 0;
    bool readsData = false, readsTile = false;
    /// The sectors that each tensor's accesses fetch: all, and the largest's.
    llvm::MapVector<Value, std::pair<double, double>> sectors;
    /// The elements, accesses and divisions that are paid for already.
    DenseSet<std::pair<const void *, const void *>> counted;
  };

  bool isNew(const Sweep &sweep, const void *source, ArrayRef<Expr> index);
  void countStage(const StagePlan &plan);
  void countOrdered(const Sweep &rows, SmallVector<Expr> point);
  void countReduction(const Sweep &sweep);
  void countReads(const Sweep &sweep, const StagePlan &plan,
                  ArrayRef<Expr> point);
  void countWrites(const Sweep &sweep, const StagePlan &plan,
                   ArrayRef<Expr> index);
  void countTensor(const Sweep &sweep, Value tensor, ArrayRef<Expr> index,
                   bool isStore);
  Requests countAccess(const Sweep &sweep, Expr offset, int64_t bytes,
                       bool isStore);
  void countDeviceMemory();
  double countTeam(const StagePlan &plan);
  bool isLong(const StagePlan &plan);

  KernelOp kernel;
  const LoopNest &nest;
  const SizeAnalysis &sizes;
  ExprContext &context;
  TypicalSizes &numbers;
  Work work;
  SmallVector<Pass> passes;
  /// That of the stage that is being counted.
  Pass *pass = nullptr;
  /// These stand for the unrolled loops of any stage.
  SmallVector<Expr> steps;
  /// The variables that move along a sorted or scanned axis.
  SmallVector<Expr> positions;
};

} // namespace

//===----------------------------------------------------------------------===//
// Accesses
//===----------------------------------------------------------------------===//

/// Whether no stage of the pass has loaded or computed these elements yet.
/// Unrolled loops leave no variables, so those of two stages may go over the
/// same ones.
bool Counter::isNew(const Sweep &sweep, const void *source,
                    ArrayRef<Expr> index) {
  SmallVector<Expr> key(index);
  for (auto [number, variable] : llvm::enumerate(sweep.getUnrolled())) {
    if (number == steps.size())
      steps.push_back(context.createVariable("step", {}));
    for (Expr &part : key)
      part = part.replace(variable, steps[number]);
  }
  return pass->counted.insert({source, context.getList(key).data()}).second;
}

Requests Counter::countAccess(const Sweep &sweep, Expr offset, int64_t bytes,
                              bool isStore) {
  Requests requests = sweep.measure(offset, bytes, isStore);
  work.traffic.add(requests, isStore);
  work.instructions += requests.count * kAccessInstructions;
  bool readsData = false;
  offset.walk([&](const Atom &atom) {
    readsData |= atom.kind == Atom::Element;
    if ((atom.kind == Atom::Quotient || atom.kind == Atom::Remainder) &&
        !atom.self.isInvariant() &&
        pass->counted.insert({&atom, nullptr}).second)
      work.instructions +=
          sweep.countEvaluations(atom.self) * kDivisionInstructions;
  });
  // An address that comes from data takes two registers of its own.
  pass->words += isStore ? 0 : requests.words * (readsData ? 3 : 1);
  pass->readsData |= readsData;
  return requests;
}

/// Makes a position that data decides stay within its axis.
static Expr confine(Expr index) {
  return index.replace([&](const Atom &atom) -> Expr {
    const Atom *inner =
        atom.kind == Atom::Bounded ? atom.lhs.getAtom() : nullptr;
    return inner && inner->kind == Atom::Element
               ? index.getContext().getAtom(Atom::Remainder, atom.lhs, atom.rhs)
               : Expr();
  });
}

void Counter::countTensor(const Sweep &sweep, Value tensor,
                          ArrayRef<Expr> index, bool isStore) {
  Expr offset = getStorage(tensor, sizes)
                    .getOffset(llvm::map_to_vector(index, confine),
                               context.getConstant(0));
  int64_t bytes = getElementBytes(tensor.getType());
  // Taps that lie within one piece of each other share their loads.
  Expr piece =
      sweep.lane ? offset - offset.getConstantTerm() % (kMaxAccessBytes / bytes)
                 : offset;
  if (!isNew(sweep, tensor.getAsOpaquePointer(), piece))
    return;

  Requests requests = countAccess(sweep, offset, bytes, isStore);
  auto &[all, largest] = pass->sectors[tensor];
  all += requests.fetched;
  largest = std::max(largest, isStore ? 0 : requests.fetched);
  Grain &grain = work.grains[tensor];
  grain.traffic.add(requests, isStore);
  grain.bytes = numbers.count(sizes.getElementCount(tensor) * bytes);
  if (!isStore && grain.bytes <= kWeightBytes)
    pass->weightWords += requests.words;
  if (grain.across == kNoAxis)
    grain.across = sweep.findAcross(index);
  for (auto [axis, part] : llvm::enumerate(index))
    for (Expr position : positions)
      if (part.contains(position))
        grain.ordered = static_cast<int64_t>(axis);
}

/// A pass fetches each tensor once at the least. The next one finds some of it
/// in L2.
void Counter::countDeviceMemory() {
  double cached = CostModel(DeviceAttr::lookup(kernel)).getUsableCache();
  DenseSet<Value> seen;
  for (const Pass &each : passes) {
    double again = 0;
    for (auto [tensor, sectors] : each.sectors) {
      // The gaps between a tensor's elements are fetched too.
      Storage storage = getStorage(tensor, sizes);
      double whole = work.grains[tensor].bytes;
      if (!storage.getContiguousAxis() && !storage.order.empty())
        whole *=
            std::max(numbers.count(storage.strides[storage.order.back()]), 1.0);
      (seen.insert(tensor).second ? work.bytes : again) +=
          std::min(sectors.first * kSectorBytes, whole);
      double excess = std::max(sectors.second * kSectorBytes - whole, 0.0);
      work.refetched += excess;
      work.missed += excess * std::max(1 - cached / std::max(whole, 1.0), 0.0);
    }
    work.reread += std::max(again - cached, 0.0);
  }
  work.bytes += work.reread;
}

//===----------------------------------------------------------------------===//
// Stages
//===----------------------------------------------------------------------===//

void Counter::countReads(const Sweep &sweep, const StagePlan &plan,
                         ArrayRef<Expr> point) {
  auto countOp = [&](Operation *op, ArrayRef<Expr> index) {
    double own = isa<ReduceRangeOp>(op)
                     ? kTypicalRange * kAccessInstructions
                     : static_cast<double>(countInstructions(op));
    if (own > 0 && isNew(sweep, op, index))
      work.instructions += own * sweep.countEvaluations(index);
  };
  auto visit = [&](Value tensor, ArrayRef<Expr> index) {
    const StagePlan *producer = nest.getPlan(tensor);
    if (producer && producer == plan.leader)
      return false;
    if (!producer) {
      countTensor(sweep, tensor, index, /*isStore=*/false);
      pass->turns = std::max(pass->turns, sweep.countTurns());
    } else if (!producer->isBuffered) {
      countOp(getProducer(tensor), index);
    } else if (producer->memory != MemoryType::Local) {
      pass->readsTile |= !isCollective(getProducer(tensor));
      work.instructions += kSharedInstructions * sweep.countEvaluations(index);
    }
    return producer && !producer->isBuffered;
  };
  TensorOpInterface op = plan.stage.getOp();
  if (!isOrdered(plan)) {
    countOp(op, point);
    return walkReads(op, point, sizes, visit);
  }
  // The op's own accesses would stand for any element of a row.
  for (Value operand : llvm::make_filter_range(op->getOperands(), isTensor))
    if (visit(operand, point))
      walkReads(getProducer(operand),
                getPointOf(getProducer(operand), point, sizes), sizes, visit);
}

void Counter::countWrites(const Sweep &sweep, const StagePlan &plan,
                          ArrayRef<Expr> index) {
  for (OpOperand &use : plan.stage->getUses())
    if (isa<YieldOp>(use.getOwner()))
      countTensor(sweep, kernel->getResult(use.getOperandNumber()), index,
                  /*isStore=*/true);
}

/// The threads, in all blocks, that work on one result together.
double Counter::countTeam(const StagePlan &plan) {
  double team = 1;
  for (ParallelType type : plan.over)
    team *= std::max(numbers.count(nest.getExtent(type)), 1.0);
  return team;
}

void Counter::countReduction(const Sweep &sweep) {
  const StagePlan &plan = sweep.plan;
  auto states = static_cast<double>(plan.stage->getNumResults());
  double held = 1, turns = 1;
  for (const LoopDomain::Loop &loop : plan.domain.getLoops())
    if (loop.kind != IterKind::Reduction && !isCoordinate(loop.type))
      (loop.type == ParallelType::Serial ? turns : held) *=
          numbers.count(loop.extent);
  pass->words += held * states;
  double exchange = states * states * kExchangeInstructions;
  if (isa<MaxSumExpOp>(*plan.stage.getOp()) && !nest.meetsInWarp(plan))
    exchange += kRescaleInstructions;
  work.instructions += sweep.countThreads() * turns * held * exchange *
                       std::log2(countTeam(plan));
  // More threads than a warp's meet at a barrier, which is half of a wait.
  work.waits += countTeam(plan) > kWarp ? turns / 2 : 0;
  if (llvm::any_of(plan.over, isGridCoordinate))
    work.meetings += plan.lastBlockOf ? 1 : 2;
}

/// The op itself runs over its ordered axis, so the nest has no loops for it.
void Counter::countOrdered(const Sweep &rows, SmallVector<Expr> point) {
  const StagePlan &plan = rows.plan;
  TensorOpInterface op = plan.stage.getOp();
  int64_t axis = *getOrderedAxis(op);
  RowShape shape = getRowShape(plan, nest, sizes);
  // A scan gives a thread neighbouring items. A sort takes them in stripes.
  auto spread = [&](Expr length, int64_t items, int64_t lanes) {
    Sweep sweep = rows;
    double tiles =
        numbers.count(length) / countTeam(plan) / static_cast<double>(items);
    sweep.share = tiles / std::max(std::ceil(tiles), 1.0);
    Expr tile = positions.emplace_back(
        sweep.addLoop(std::ceil(tiles), /*isUnrolled=*/false));
    Expr item =
        sweep.addLoop(static_cast<double>(items) / static_cast<double>(lanes),
                      /*isUnrolled=*/true);
    Expr thread =
        nest.getCoordinate(ParallelType::BlockX) * (shape.threads > 1);
    point[axis] = tile * (shape.threads * items) +
                  (shape.algorithm ? (item * shape.threads + thread) * lanes
                                   : thread * items + item * lanes);
    if (lanes > 1) {
      sweep.lane = context.createVariable("lane", context.getConstant(lanes));
      point[axis] = point[axis] + sweep.lane;
    }
    return sweep;
  };
  Sweep reading = spread(getRowLength(op, sizes), shape.items, shape.lanes);
  reading.share = 1;
  countReads(reading, plan, point);
  work.instructions +=
      reading.countEvaluations(point) * countInstructions(op, shape);
  work.sharedBytes +=
      static_cast<double>(shape.getScratchBytes(getKeyBytes(op)));
  work.meetings += shape.spansBlocks ? 2 : 0;

  Value result = op->getResult(0);
  Expr length = sizes.getShape(result)[axis];
  Sweep writing = shape.algorithm ? spread(length, 1, 1)
                                  : spread(length, shape.items, shape.lanes);
  countWrites(writing, plan, point);
  for (const StagePlan *follower : plan.epilogue) {
    countReads(writing, *follower, point);
    countWrites(writing, *follower, point);
  }
  if (!plan.isBuffered || plan.memory != MemoryType::Global)
    return;
  // Results that wait in global memory lie row after row.
  Expr slot = context.getConstant(0);
  for (unsigned loop : plan.allocated)
    slot = slot * plan.getCapacity(loop) + plan.indices[loop];
  Expr offset = slot * getRowCapacity(plan, sizes) + point[axis];
  for (bool isStore : {true, false})
    countAccess(writing, offset, getKeyBytes(op), isStore);
  work.bytes += numbers.count(sizes.getElementCount(result) * getKeyBytes(op));
}

void Counter::countStage(const StagePlan &plan) {
  if (plan.isBuffered && plan.memory == MemoryType::Shared)
    work.sharedBytes += numbers.count(plan.bufferSize * plan.getResultBytes());
  Sweep sweep(plan, nest, numbers);
  LoopDomain::Point point = plan.domain.getPoint(plan.indices);
  if (isOrdered(plan))
    return countOrdered(sweep, point.result);
  countReads(sweep, plan, point.domain);
  if (isCollective(plan.stage.getOp()))
    countReduction(sweep);
  // One of the threads that share a reduction writes its results.
  sweep.share /= countTeam(plan);
  countWrites(sweep, plan, point.result);
}

/// Whether a collective keeps nothing of what it has read.
bool Counter::isLong(const StagePlan &plan) {
  return isOrdered(plan) ||
         llvm::any_of(plan.domain.getLoops(),
                      [&](const LoopDomain::Loop &loop) {
                        return loop.kind == IterKind::Reduction &&
                               loop.type == ParallelType::Serial &&
                               numbers.count(loop.extent) > 1;
                      });
}

Work Counter::run() {
  for (unsigned number : llvm::seq(kNumCoordinates)) {
    auto type = static_cast<ParallelType>(number);
    (isBlockCoordinate(type) ? work.blockThreads : work.blocks) *=
        std::max(numbers.count(nest.getExtent(type)), 1.0);
  }
  work.minBlocks = static_cast<double>(kernel.getMinBlocks().value_or(1));
  DenseMap<const StagePlan *, size_t> passOf;
  for (const StagePlan &plan : nest.getStages()) {
    if (!plan.isComputed())
      continue;
    size_t number = 0;
    for (const StagePlan *producer : plan.producers)
      number = std::max(number, passOf.lookup(producer) + isLong(*producer));
    passes.resize(std::max(passes.size(), number + 1));
    pass = &passes[passOf[&plan] = number];
    countStage(plan);
  }
  // A load whose address is data waits for another load first. A loop over
  // tiles waits for its barriers too.
  for (const Pass &each : passes) {
    work.waits +=
        each.turns * (1 + each.readsData + (each.readsTile && each.turns > 1));
    if (each.words > work.words)
      std::tie(work.words, work.weightWords) =
          std::tie(each.words, each.weightWords);
  }
  countDeviceMemory();
  return std::move(work);
}

Work Work::count(KernelOp kernel, const LoopNest &nest,
                 const SizeAnalysis &sizes, TypicalSizes &typical) {
  return Counter(kernel, nest, sizes, typical).run();
}
