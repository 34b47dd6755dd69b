// What the loops of a stage that sorts, selects, scans or scatters mean.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/Rows.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserOrderOps.h"
#include "fuser/Dialect/SharedMemory.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

bool fuser::isOrdered(const StagePlan &plan) {
  return getOrderedAxis(plan.stage.getOp()).has_value();
}

Expr fuser::getRowLength(TensorOpInterface op, const Sizes &sizes) {
  auto scatter = dyn_cast<ScatterOp>(*op);
  Value read = scatter ? Value(scatter.getIndices()) : op->getOperand(0);
  if (std::optional<int64_t> axis = getOrderedAxis(op))
    return sizes.getShape(read)[*axis];
  SmallVector<Expr> domain = op.getDomain(sizes);
  Expr length = sizes.getContext().getConstant(1);
  for (int64_t axis : getReducedAxes(op))
    length = length * domain[axis];
  return length;
}

Expr fuser::getRowCapacity(const StagePlan &plan, const Sizes &sizes) {
  TensorOpInterface op = plan.stage.getOp();
  Expr extent = sizes.getShape(op->getResult(0))[*getOrderedAxis(op)];
  int64_t most = extent.getRange().max;
  return most <= kMaxSharedResults
             ? sizes.getContext().getConstant(std::max<int64_t>(most, 1))
             : extent;
}

SmallVector<Operation *>
fuser::findEpilogue(ArrayRef<Operation *> nodes, Operation *ordered,
                    function_ref<bool(Operation *)> isKept) {
  llvm::SetVector<Operation *> followers, kept;
  followers.insert(ordered);
  for (Operation *node : nodes) {
    TensorOpInterface op = getProducer(node->getResult(0));
    auto reads = [&](const llvm::SetVector<Operation *> &others) {
      return llvm::any_of(op->getOperands(), [&](Value operand) {
        return others.contains(operand.getDefiningOp());
      });
    };
    if (node == ordered)
      continue;
    bool waits = isCollective(op) || (isKept && isKept(node)) || reads(kept);
    if (!reads(followers)) {
      if (waits)
        kept.insert(node);
    } else if (waits || !isa<MapOp, CopyOp, RetypeOp>(*op)) {
      return {};
    } else {
      followers.insert(node);
    }
  }
  return llvm::to_vector(llvm::drop_begin(followers));
}

void fuser::attachEpilogue(StagePlan &plan, const LoopNest &nest) {
  if (plan.stage.getMemory() || plan.stage.getInlineAt() > 0)
    return;
  auto getPlan = [&](Operation *node) {
    return nest.getPlan(node->getResult(0));
  };
  auto stages =
      llvm::map_to_vector(nest.getStages(), [](const StagePlan &each) {
        return each.stage.getOperation();
      });
  SmallVector<Operation *> epilogue =
      findEpilogue(stages, plan.stage, [&](Operation *node) {
        const StagePlan *other = getPlan(node);
        return other->isBuffered ||
               (other->stage.getLoops() && !other->isOutput);
      });
  if (llvm::any_of(epilogue, [](Operation *node) {
        return cast<StageOp>(node).getLoops();
      }))
    return;
  for (StagePlan *follower : llvm::map_range(epilogue, getPlan)) {
    follower->leader = &plan;
    plan.epilogue.push_back(follower);
    plan.isOutput |= std::exchange(follower->isOutput, false);
    plan.isBuffered = false;
  }
}

void fuser::describeRows(StagePlan &plan, const Sizes &sizes) {
  Expr size = getRowCapacity(plan, sizes);
  // A result comes from any thread, so it cannot stay in registers.
  plan.allocated.clear();
  for (auto [position, loop] : llvm::enumerate(plan.domain.getLoops())) {
    if (loop.extent.is(1))
      continue;
    if (loop.kind == IterKind::Ordered) {
      if (isCoordinate(loop.type))
        plan.over.push_back(loop.type);
    } else if (isCoordinate(loop.type) ? isBlockCoordinate(loop.type)
                                       : position >= plan.stage.getInlineAt()) {
      plan.allocated.push_back(position);
      size = size * plan.getCapacity(position);
    }
  }
  llvm::sort(plan.over);
  plan.bufferSize = size;
  if (plan.memory == MemoryType::Local)
    plan.memory = size.getRange().max <= kMaxSharedResults ? MemoryType::Shared
                                                           : MemoryType::Global;
}

static SortAlgorithmAttr getNamedAlgorithm(Operation *op) {
  if (auto sort = dyn_cast<SortOp>(op))
    return sort.getAlgorithmAttr();
  auto topk = dyn_cast<TopkOp>(op);
  return topk ? topk.getAlgorithmAttr() : nullptr;
}

RowShape fuser::getRowShape(const StagePlan &plan, const LoopNest &nest,
                            const Sizes &sizes) {
  TensorOpInterface op = plan.stage.getOp();
  auto getThreads = [&](ParallelType type) {
    return nest.getExtent(type).getConstant().value_or(1);
  };
  RowShape shape;
  for (ParallelType type : plan.over) {
    if (isBlockCoordinate(type))
      shape.threads *= getThreads(type);
    else
      shape.spansBlocks = true;
  }
  shape.blockThreads = getThreads(ParallelType::BlockX) *
                       getThreads(ParallelType::BlockY) *
                       getThreads(ParallelType::BlockZ);
  shape.repeated = llvm::any_of(
      plan.path, [](const LoopNode *loop) { return !loop->isUnrolled; });

  for (const LoopDomain::Loop &loop : plan.domain.getLoops()) {
    if (loop.kind != IterKind::Ordered ||
        (loop.type != ParallelType::Unroll &&
         loop.type != ParallelType::Vectorize))
      continue;
    int64_t extent =
        std::clamp<int64_t>(loop.extent.getRange().max, 1, kMaxRowItems);
    shape.items = std::min<int64_t>(llvm::PowerOf2Ceil(shape.items * extent),
                                    kMaxRowItems);
    if (loop.type == ParallelType::Vectorize && !isa<ScatterOp>(*op))
      shape.lanes = int64_t(llvm::PowerOf2Ceil(extent));
  }
  Expr length = getRowLength(op, sizes);
  shape.lanes = std::gcd(shape.lanes, length.getKnownFactor());
  shape.maxLength = length.getRange().max;
  if (!isa<SortOp, TopkOp>(*op))
    return shape;

  int64_t most =
      sizes.getShape(op->getResult(0))[*getOrderedAxis(op)].getRange().max;
  if (most <= kMaxSelected)
    shape.bound = std::max<int64_t>(most, 1);
  SortAlgorithmAttr named = getNamedAlgorithm(op);
  shape.algorithm = named ? named.getValue() : shape.findAlgorithm();
  // A radix sort reads its elements one by one.
  if (shape.algorithm == SortAlgorithm::Radix)
    shape.lanes = 1;
  return shape;
}

/// Returns the shared memory that a stage's results take at the least.
static int64_t getSharedBytes(const StagePlan &plan) {
  if (!plan.isBuffered || plan.memory != MemoryType::Shared)
    return 0;
  return (plan.bufferSize * plan.getResultBytes()).getRange().min;
}

void fuser::spillRows(ArrayRef<StagePlan *> computed, const LoopNest &nest,
                      const Sizes &sizes) {
  SmallVector<StagePlan *> movable;
  int64_t total = 0;
  for (StagePlan *plan : computed) {
    TensorOpInterface op = plan->stage.getOp();
    total += isCollective(op) ? kExchangeBytes : 0;
    total += getSharedBytes(*plan);
    if (!isOrdered(*plan))
      continue;
    total += getRowShape(*plan, nest, sizes).getScratchBytes(getKeyBytes(op));
    if (getSharedBytes(*plan) > 0 &&
        plan->stage.getMemory() != MemoryType::Shared)
      movable.push_back(plan);
  }
  auto isSmaller = [](StagePlan *lhs, StagePlan *rhs) {
    return getSharedBytes(*lhs) < getSharedBytes(*rhs);
  };
  while (!movable.empty() &&
         total > DeviceAttr::lookup(movable[0]->stage).getSharedPerBlock()) {
    StagePlan **largest = llvm::max_element(movable, isSmaller);
    total -= getSharedBytes(**largest);
    (*largest)->memory = MemoryType::Global;
    movable.erase(largest);
  }
}

LogicalResult fuser::checkRows(const StagePlan &plan, const LoopNest &nest,
                               const Sizes &sizes) {
  StageOp stage = plan.stage;
  auto refuse = [&](const Twine &problem) -> LogicalResult {
    return emitError(stage.getLoops() ? stage.getLoops().getLoc()
                                      : stage.getLoc())
           << stage.getName() << ' ' << problem;
  };
  if (plan.lane)
    return refuse("can be vectorized only along its ordered axis");
  for (ParallelType type :
       {ParallelType::BlockX, ParallelType::BlockY, ParallelType::BlockZ}) {
    if (!nest.getExtent(type).getConstant())
      return refuse("needs a constant extent on " +
                    stringifyParallelType(type) +
                    "; split that axis, and parallelize its inner part");
    if (type != ParallelType::BlockX && llvm::is_contained(plan.over, type))
      return refuse("has its ordered axis on " + stringifyParallelType(type) +
                    "; put it on block_x");
  }

  RowShape shape = getRowShape(plan, nest, sizes);
  if (shape.algorithm || !isa<SortOp, TopkOp>(*stage.getOp()))
    if (std::optional<std::string> problem = shape.findProblem())
      return refuse(*problem);
  if (shape.spansBlocks && plan.isBuffered &&
      (shape.algorithm != SortAlgorithm::Select || plan.lastBlockOf != &plan))
    return refuse("spreads its ordered axis over blocks, so that no block has "
                  "what its consumers in this kernel read; keep the axis in "
                  "one block");
  return success();
}
