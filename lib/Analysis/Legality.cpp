// The rules that a schedule must keep, and what to tell a user who breaks one.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/LoopNest.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserSearchOps.h"

using namespace mlir;
using namespace mlir::fuser;

static constexpr int64_t kMaxLanes = 64;
/// Unrolling may make at most so many copies of one op, and of all the ops in a
/// kernel.
static constexpr int64_t kMaxCopiesOfOp = 4096, kMaxCopies = 1 << 19;

static std::string getName(const StagePlan &plan) {
  return plan.stage.getName().str();
}

static std::string describeAxis(const StagePlan &plan, size_t position) {
  return "axis " + std::to_string(position) + " of " + getName(plan) +
         " (extent " + plan.domain.getLoops()[position].extent.str() + ")";
}

static LogicalResult refuse(Location loc, const Twine &message,
                            ArrayRef<std::string> notes) {
  InFlightDiagnostic error = emitError(loc, message);
  for (const std::string &note : notes)
    error.attachNote() << note;
  return error;
}

/// Reports an error at the line of the user's schedule that last changed the
/// stage's loops.
static LogicalResult refuse(const StagePlan &plan, const Twine &message,
                            ArrayRef<std::string> notes) {
  LoopsOp loops = plan.stage.getLoops();
  return refuse(loops ? loops.getLoc() : plan.stage.getLoc(), message, notes);
}

LogicalResult LoopNest::checkLoops(const StagePlan &plan) const {
  ArrayRef<LoopDomain::Loop> loops = plan.domain.getLoops();
  for (auto [position, loop] : llvm::enumerate(loops)) {
    ParallelType type = loop.type;
    auto axis = [&, position = position] {
      return describeAxis(plan, position);
    };
    ArrayRef<LoopDomain::Loop> inner = loops.drop_front(position + 1);
    if (loop.kind == IterKind::Reduction && !isCoordinate(type) &&
        !loop.extent.is(1) && position < plan.stage.getInlineAt())
      return refuse(plan, "cannot inline past the reduction " + axis(),
                    "a consumer needs the finished reduction; inline at " +
                        std::to_string(position) + " or before");
    if (isCoordinate(type) &&
        llvm::any_of(inner, [&](auto &other) { return other.type == type; }))
      return refuse(plan,
                    stringifyParallelType(type) + " is on " + axis() +
                        " and on a later axis",
                    {"merge the two axes, or give one another parallel type"});
    if (isa<SearchOp>(*plan.stage.getOp()) && !isCoordinate(type) &&
        loop.kind == IterKind::Iteration && !loop.extent.is(1) &&
        (type == ParallelType::Vectorize ||
         llvm::any_of(loops.take_front(position), [](auto &outer) {
           return outer.kind == IterKind::Reduction &&
                  !isCoordinate(outer.type) && !outer.extent.is(1);
         })))
      return refuse(plan, "cannot search several rows at once along " + axis(),
                    {"reorder it to be outside the loops that reduce"});
    if (type == ParallelType::Cluster && !loop.extent.getConstant())
      return refuse(plan, "cannot spread " + axis() + " over a cluster",
                    {"a cluster's size is a constant; split the axis first"});
    if (type != ParallelType::Vectorize)
      continue;
    if (int64_t lanes = loop.extent.getConstant().value_or(0);
        lanes < 1 || lanes > kMaxLanes)
      return refuse(plan, "cannot vectorize " + axis(),
                    "a vector has a constant extent of at most " +
                        std::to_string(kMaxLanes) + "; split the axis first");
    if (llvm::any_of(inner, [](auto &other) {
          return !isCoordinate(other.type) && !other.extent.is(1);
        }))
      return refuse(plan, "cannot vectorize " + axis(),
                    {"there is a loop inside it; reorder it to be the last"});
  }
  return success();
}

LogicalResult LoopNest::checkThreads(const StagePlan &producer,
                                     ArrayRef<Expr> read,
                                     const StagePlan &consumer) const {
  for (auto [position, loop] : llvm::enumerate(producer.domain.getLoops())) {
    bool isWithinBlock = isBlockCoordinate(loop.type);
    if (!isCoordinate(loop.type) || loop.kind != IterKind::Iteration ||
        loop.extent.is(1) ||
        (isWithinBlock && producer.memory != MemoryType::Local) ||
        read[position].withoutBounds() == getCoordinate(loop.type))
      continue;
    std::string name = getName(producer);
    return refuse(
        producer,
        describeAxis(producer, position) + " is on " +
            stringifyParallelType(loop.type) + ", but " + getName(consumer) +
            " reads it from another " + (isWithinBlock ? "thread" : "block"),
        {isWithinBlock
             ? name + " is in registers; put it in shared memory with "
                      "set_memory_type, or give both tensors the same loops"
             : "blocks cannot see each other's registers or shared memory; "
               "give " +
                   name + " and " + getName(consumer) + " the same grid axes"});
  }
  return success();
}

/// A vectorized loop is always computed correctly, lane by lane if need be. But
/// where it can widen none of the stage's own accesses, it is surely a mistake.
LogicalResult LoopNest::checkVectors(const StagePlan &plan) const {
  StageOp stage = plan.stage;
  if (!plan.lane || kernel.getScheduler())
    return success();
  LoopDomain::Point point = plan.domain.getPoint(plan.indices);
  Expr zero = sizes.getContext().getConstant(0);
  bool widens = false;
  std::string obstacle;
  auto inspect = [&](Value tensor, ArrayRef<Expr> index, const Twine &what) {
    Expr offset = getStorage(tensor, sizes).getOffset(index, zero);
    Expr stride =
        divideExactly(offset - offset.replace(plan.lane, zero), plan.lane);
    widens |= !stride || stride.is(1);
    if (stride && !stride.is(0))
      obstacle = (stage.getName() + what + " with stride " + stride.str() +
                  " along this axis; a vector needs stride 1")
                     .str();
  };

  TensorOpInterface op = stage.getOp();
  for (OpOperand &operand : op->getOpOperands())
    if (isTensor(operand.get()) && !getPlan(operand.get()))
      inspect(
          operand.get(),
          op.getAccess(operand.getOperandNumber(), point.domain, sizes).indices,
          " reads " + getTensorName(operand.get()));
  Operation &yield = stage->getBlock()->back();
  for (auto [value, result] :
       llvm::zip(yield.getOperands(), kernel->getResults()))
    if (value.getDefiningOp() == stage)
      inspect(result, point.result, " is stored");
  if (widens || obstacle.empty())
    return success();
  size_t position = llvm::find(plan.indices, plan.lane) - plan.indices.begin();
  return refuse(plan, "cannot vectorize " + describeAxis(plan, position),
                {obstacle, "reorder " + getName(plan) +
                               ", or stage the tensor through shared memory "
                               "with cache_after"});
}

LogicalResult LoopNest::checkCodeSize() const {
  for (const StagePlan &plan : stages) {
    // Any of the stages may be recomputed in this one's loops.
    int64_t limit =
        std::min<int64_t>(kMaxCopiesOfOp, kMaxCopies / stages.size());
    int64_t copies = plan.lane ? plan.lane.getRange().max + 1 : 1;
    for (auto [position, node] : llvm::zip(plan.serialLoops, plan.path)) {
      int64_t factor = node->isUnrolled ? node->extent.getRange().max : 1;
      copies *= std::min(factor, limit + 1) * (node->isUnswitched ? 2 : 1);
      if (copies > limit)
        return refuse(
            plan, "cannot unroll " + describeAxis(plan, position),
            "unrolling and vectors may copy this kernel's ops at most " +
                std::to_string(limit) +
                " times; split the axis and unroll its inner part");
    }
  }
  return success();
}

int64_t LoopNest::getLimit(ParallelType type, DeviceAttr device) {
  switch (type) {
  case ParallelType::BlockZ:
    return 64;
  case ParallelType::Cluster:
    return device.getMaxCluster();
  case ParallelType::GridX:
    return INT32_MAX;
  default:
    return isBlockCoordinate(type) ? kMaxThreads : 65535;
  }
}

LogicalResult LoopNest::checkLimits(Bucket &bucket) const {
  DeviceAttr device = DeviceAttr::lookup(kernel);
  auto exceeds = [&](Expr size, int64_t limit) {
    return size.getRange().max > limit && bucket.isAtLeast(size, limit + 1);
  };
  Expr threads = getExtent(ParallelType::BlockX) *
                 getExtent(ParallelType::BlockY) *
                 getExtent(ParallelType::BlockZ);
  for (const StagePlan &plan : stages) {
    for (auto [position, loop] : llvm::enumerate(plan.domain.getLoops())) {
      if (!isCoordinate(loop.type))
        continue;
      int64_t limit = getLimit(loop.type, device);
      if (exceeds(loop.extent, limit))
        return refuse(plan,
                      describeAxis(plan, position) + " is too long for " +
                          stringifyParallelType(loop.type) +
                          ", whose limit on this device is " + Twine(limit),
                      {"split the axis, and parallelize only one part"});
      if (isBlockCoordinate(loop.type) && exceeds(threads, kMaxThreads))
        return refuse(
            plan,
            "a block would have " + threads.str() +
                " threads, but the device's limit is " + Twine(kMaxThreads),
            "split " + describeAxis(plan, position) + " by a smaller factor");
    }
    if (!plan.isBuffered || plan.memory != MemoryType::Shared)
      continue;
    if (Expr size = plan.bufferSize * plan.getResultBytes();
        exceeds(size, device.getSharedPerBlock()))
      return refuse(
          plan.stage.getLoc(),
          getName(plan) + " needs " + size.str() +
              " bytes of shared memory, but the device's limit is " +
              Twine(device.getSharedPerBlock()),
          {"inline it at a later axis, or put more axes on the grid"});
  }
  return success();
}
