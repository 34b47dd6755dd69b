// The state of a schedule in progress, and the primitives on one stage.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Schedule/Schedule.h"

#include "LoopEditor.h"
#include "fuser/Analysis/LoopNest.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserOrderOps.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::fuser;

/// No multiprocessor holds more blocks at once.
static constexpr int64_t kMaxResidentBlocks = 32;

int64_t fuser::getFirstFreeNumber(func::FuncOp function) {
  int64_t next = 0;
  auto skip = [&](ValueRange values) {
    for (Value value : values) {
      std::string name = getTensorName(value);
      StringRef digits = name;
      int32_t number = 0;
      // In Python, an op's further results have the numbers that follow.
      auto result = dyn_cast<OpResult>(value);
      int64_t offset = result && !isa<KernelOp>(result.getOwner())
                           ? result.getResultNumber()
                           : 0;
      if (digits.consume_front("T") && !digits.getAsInteger(10, number))
        next = std::max(next, number + offset + 1);
    }
  };
  skip(function.getArguments());
  for (Operation &op : function.front()) {
    skip(op.getResults());
    if (auto kernel = dyn_cast<KernelOp>(op))
      for (StageOp stage : kernel.getOps<StageOp>())
        skip(stage.getResults());
  }
  return next;
}

Schedule::Schedule(func::FuncOp function)
    : function(function), sizes(std::make_unique<SizeAnalysis>(function)),
      bucket(std::make_unique<Bucket>(*sizes)),
      nextNumber(getFirstFreeNumber(function)) {}

Schedule::~Schedule() = default;

void Schedule::commitGuards() {
  if (bucket->getGuards().empty())
    return;
  for (const auto &[size, guard] : bucket->getGuards()) {
    SmallVector<std::string> arguments{quote(size.str())};
    if (guard.range.min != INT64_MIN)
      arguments.push_back("min=" + std::to_string(guard.range.min));
    if (guard.range.max != INT64_MAX)
      arguments.push_back("max=" + std::to_string(guard.range.max));
    if (guard.factor != 1)
      arguments.push_back("multiple_of=" + std::to_string(guard.factor));
    note("assume", arguments);
  }
  bucket->commit();
  sizes = std::make_unique<SizeAnalysis>(function);
  bucket = std::make_unique<Bucket>(*sizes);
}

std::string Schedule::createName() {
  return "T" + std::to_string(nextNumber++);
}

/// Which result a tensor is of the op that computes it, in whichever kernel.
static unsigned getOriginalNumber(Value tensor) {
  auto result = dyn_cast<OpResult>(getOuterValue(tensor));
  if (!result)
    return 0;
  auto kernel = dyn_cast<KernelOp>(result.getOwner());
  return kernel ? getOriginalNumber(kernel.getBody().front().back().getOperand(
                      result.getResultNumber()))
                : result.getResultNumber();
}

Value Schedule::lookUp(StringRef name, unsigned result,
                       std::optional<unsigned> kernel) const {
  Value firstInput;
  for (auto [number, op] : llvm::enumerate(getFunction().getOps<KernelOp>())) {
    if (kernel && number != *kernel)
      continue;
    for (StageOp stage : op.getOps<StageOp>())
      if (stage.getName() == name && result < stage.getNumResults())
        return stage.getResult(result);
    for (Value input : op.getBody().getArguments())
      if (!firstInput && isTensor(input) && getTensorName(input) == name &&
          getOriginalNumber(input) == result)
        firstInput = input;
  }
  return firstInput;
}

LogicalResult Schedule::tryOnCopy(KernelOp kernel,
                                  function_ref<LogicalResult(KernelOp)> trial) {
  llvm::SaveAndRestore<std::vector<std::string> *> quiet(trace, nullptr);
  llvm::SaveAndRestore<int64_t> names(nextNumber);
  Operation *before = kernel->getPrevNode();
  auto copy = cast<KernelOp>(OpBuilder(kernel).clone(*kernel));
  // The users of a result decide its layout.
  kernel->replaceAllUsesWith(copy);
  LogicalResult result = trial(copy);
  copy->replaceAllUsesWith(kernel);
  // The trial may have computed sizes too.
  while (kernel->getPrevNode() != before)
    erase(kernel->getPrevNode());
  return result;
}

void Schedule::erase(Operation *op) {
  op->walk([&](Operation *inner) {
    for (Value value : inner->getResults())
      sizes->forget(value);
    for (Region &region : inner->getRegions())
      for (Block &block : region)
        for (Value value : block.getArguments())
          sizes->forget(value);
  });
  op->erase();
}

LogicalResult Schedule::verify() {
  commitGuards();
  Bucket trial(*sizes);
  for (KernelOp kernel : function.getOps<KernelOp>()) {
    // A scheduler owes no proof for a kernel that never runs.
    if (kernel.getScheduler() && LoopNest::isEmpty(kernel, *sizes))
      continue;
    std::unique_ptr<LoopNest> nest = LoopNest::build(kernel, *sizes);
    if (!nest || failed(nest->checkLimits(trial)))
      return failure();
  }
  return success();
}

//===----------------------------------------------------------------------===//
// The record
//===----------------------------------------------------------------------===//

std::string Schedule::quote(StringRef text) {
  // A JSON string is a Python string too.
  return llvm::formatv("{0}", llvm::json::Value(llvm::json::fixUTF8(text)))
      .str();
}

std::string Schedule::quote(StageOp stage) {
  return "s.tensor(" + quote(stage.getName()) + ")";
}

std::string Schedule::quoteTensor(Value tensor) {
  std::string call = "s.tensor(" + quote(getTensorName(tensor));
  if (unsigned result = getOriginalNumber(tensor))
    call += ", " + std::to_string(result);
  if (isa<BlockArgument>(tensor)) {
    Operation *kernel = tensor.getParentBlock()->getParentOp();
    if (auto number =
            std::count_if(kernel->getBlock()->begin(), kernel->getIterator(),
                          llvm::IsaPred<KernelOp>))
      call += ", kernel=" + std::to_string(number);
  }
  return call + ")";
}

void Schedule::note(StringRef method, ArrayRef<std::string> arguments) {
  if (trace)
    trace->push_back(
        ("s." + method + "(" + llvm::join(arguments, ", ") + ")").str());
}

//===----------------------------------------------------------------------===//
// One stage's loops
//===----------------------------------------------------------------------===//

FailureOr<size_t> Schedule::getAxis(StageOp stage, int64_t axis,
                                    bool mayBeEnd) {
  auto count = static_cast<int64_t>(stage.getLoops()
                                        ? stage.getLoops().getIters().size()
                                        : stage.getOp().getIterKinds().size());
  int64_t limit = count + (mayBeEnd ? 1 : 0);
  if (axis < -limit || axis >= limit)
    return emitError(getLocation(stage), "axis ")
           << axis << " is out of range: " << stage.getName() << " has "
           << count << " axes";
  return axis < 0 ? axis + limit : axis;
}

/// An axis can change only while nothing depends on what it is.
static LogicalResult checkFree(Location loc, StringRef verb, StageOp stage,
                               size_t axis) {
  LoopsOp loops = stage.getLoops();
  ParallelType type =
      loops ? loops.getParallelTypes()[axis] : ParallelType::Serial;
  if (type == ParallelType::Serial && axis >= stage.getInlineAt())
    return success();
  InFlightDiagnostic error = emitError(loc, "cannot ")
                             << verb << " axis " << axis << " of "
                             << stage.getName();
  if (type == ParallelType::Serial)
    error.attachNote() << "it is shared with the consumers' loops; transform "
                          "first and inline afterwards";
  else
    error.attachNote() << "it is on " << stringifyParallelType(type)
                       << "; transform first and parallelize afterwards";
  return error;
}

Value Schedule::importSize(KernelOp kernel, Expr size) {
  Block &body = kernel.getBody().front();
  for (Value argument : body.getArguments())
    if (argument.getType().isIndex() && sizes->get(argument) == size)
      return argument;
  OpBuilder builder(kernel);
  Value value = SizeMaterializer(*sizes).get(builder, kernel.getLoc(), size);
  kernel.getInputsMutable().append(value);
  return body.addArgument(value.getType(), value.getLoc());
}

LogicalResult Schedule::split(StageOp stage, int64_t axis, int64_t factor,
                              bool factorIsInner) {
  return split(stage, axis, sizes->getContext().getConstant(factor),
               factorIsInner);
}

LogicalResult Schedule::split(StageOp stage, int64_t axis, Expr factor,
                              bool factorIsInner) {
  FailureOr<size_t> position = getAxis(stage, axis);
  if (failed(position) ||
      failed(checkFree(getLocation(stage), "split", stage, *position)))
    return failure();
  std::optional<int64_t> constant = factor.getConstant();
  if (constant ? *constant < 1 || *constant > INT32_MAX
               : bucket->knows(factor) && !bucket->isAtLeast(factor, 1))
    return emitError(getLocation(stage), "cannot split axis ")
           << *position << " of " << stage.getName() << " by " << factor.str()
           << ": a factor is from 1 to " << INT32_MAX;

  uint64_t iterations = 1;
  LoopDomain domain = getDomain(stage);
  for (auto [number, loop] : llvm::enumerate(domain.getLoops()))
    iterations = llvm::SaturatingMultiply<uint64_t>(
        iterations,
        std::max({int64_t{1}, loop.extent.getRange().min,
                  number == *position ? factor.getRange().min : 1}));
  if (iterations > kMaxIterations)
    return emitError(getLocation(stage), "cannot split axis ")
           << *position << " of " << stage.getName() << " by " << factor.str()
           << ": its loops would have more than 2^48 iterations";

  Value runTime = constant ? nullptr : importSize(stage.getParentOp(), factor);
  if (runTime && !bucket->knows(factor) && factor.getRange().min < 1) {
    LaneBuilder outside(getLocation(stage), stage.getParentOp());
    CheckOp::create(outside, outside.integer(outside.getIndexType(), 1),
                    Relation::AtMost, getOuterValue(runTime),
                    "a split factor must be positive, but it is {1}");
  }
  LoopEditor loops(*this, stage);
  Value source = loops.iters[*position];
  auto op = SplitOp::create(
      loops.b, source.getType(), source.getType(), source, runTime,
      constant ? loops.b.getI64IntegerAttr(*constant) : nullptr,
      !factorIsInner);
  loops.replace(*position, 1, op.getResults());

  SmallVector<std::string> arguments{quote(stage), std::to_string(*position),
                                     constant ? factor.str()
                                              : quote(factor.str())};
  if (!factorIsInner)
    arguments.emplace_back("inner_split=False");
  note("split", arguments);
  return success();
}

LogicalResult Schedule::merge(StageOp stage, int64_t axis) {
  FailureOr<size_t> outer = getAxis(stage, axis);
  Location at = getLocation(stage);
  if (failed(outer) ||
      failed(getAxis(stage, static_cast<int64_t>(*outer) + 1)) ||
      failed(checkFree(at, "merge", stage, *outer)) ||
      failed(checkFree(at, "merge", stage, *outer + 1)))
    return failure();
  LoopDomain domain = getDomain(stage);
  IterKind first = domain.getLoops()[*outer].kind;
  IterKind second = domain.getLoops()[*outer + 1].kind;
  if (first != second)
    return emitError(at, "cannot merge axes ")
           << *outer << " and " << *outer + 1 << " of " << stage.getName()
           << ": their kinds are " << stringifyIterKind(first) << " and "
           << stringifyIterKind(second);
  LoopEditor loops(*this, stage);
  Value lhs = loops.iters[*outer];
  Value rhs = loops.iters[*outer + 1];
  loops.replace(*outer, 2,
                MergeOp::create(loops.b, lhs.getType(), lhs, rhs).getResult());
  note("merge", {quote(stage), std::to_string(*outer)});
  return success();
}

LogicalResult Schedule::reorder(StageOp stage,
                                ArrayRef<std::pair<int64_t, int64_t>> moves) {
  constexpr size_t kUnset = SIZE_MAX;
  SmallVector<size_t> order(getDomain(stage).getLoops().size(), kUnset);
  SmallVector<std::string> entries;
  for (auto [oldAxis, newAxis] : moves) {
    FailureOr<size_t> from = getAxis(stage, oldAxis);
    FailureOr<size_t> to = failed(from) ? from : getAxis(stage, newAxis);
    if (failed(to))
      return failure();
    if (order[*to] != kUnset || llvm::is_contained(order, *from))
      return emitError(getLocation(stage), "cannot reorder ")
             << stage.getName() << ": the move from " << oldAxis << " to "
             << newAxis << " repeats an axis or a position";
    order[*to] = *from;
    entries.push_back(std::to_string(*from) + ": " + std::to_string(*to));
  }
  for (size_t axis : llvm::seq(order.size()))
    if (!llvm::is_contained(order, axis))
      *llvm::find(order, kUnset) = axis;
  if (llvm::is_sorted(order))
    return success();
  for (size_t axis : llvm::seq<size_t>(stage.getInlineAt()))
    if (order[axis] != axis)
      return checkFree(getLocation(stage), "reorder", stage, axis);

  LoopEditor loops(*this, stage);
  loops.iters = llvm::map_to_vector(
      order, [&](size_t axis) { return loops.iters[axis]; });
  loops.types = llvm::map_to_vector(
      order, [&](size_t axis) { return loops.types[axis]; });
  note("reorder", {quote(stage), "{" + llvm::join(entries, ", ") + "}"});
  return success();
}

LogicalResult Schedule::parallelize(StageOp stage, int64_t axis,
                                    ParallelType type) {
  FailureOr<size_t> position = getAxis(stage, axis);
  if (failed(position))
    return failure();
  LoopEditor(*this, stage).types[*position] = type;
  note("parallelize", {quote(stage), std::to_string(*position),
                       "ParallelType." + stringifyParallelType(type).str()});
  return success();
}

LogicalResult Schedule::align(StageOp stage, int64_t axis, int64_t row,
                              int64_t multiple) {
  FailureOr<size_t> position = getAxis(stage, axis);
  FailureOr<size_t> rowPosition =
      failed(position) ? position : getAxis(stage, row);
  if (failed(rowPosition) ||
      failed(checkFree(getLocation(stage), "align", stage, *position)))
    return failure();
  LoopEditor loops(*this, stage);
  Value source = loops.iters[*position];
  Value rows = loops.iters[*rowPosition];
  if (source == rows || getIterKind(rows) != IterKind::Iteration ||
      getIterKind(source) == IterKind::Ordered || multiple < 1 ||
      multiple > 1024)
    return emitError(getLocation(stage), "cannot align axis ")
           << *position << " of " << stage.getName()
           << ": the row must be another iteration axis, and the multiple "
              "from 1 to 1024";
  loops.replace(
      *position, 1,
      AlignOp::create(loops.b, source.getType(), source, rows, multiple)
          .getResult());
  note("align", {quote(stage), std::to_string(*position),
                 std::to_string(*rowPosition), std::to_string(multiple)});
  return success();
}

//===----------------------------------------------------------------------===//
// Memory and the launch
//===----------------------------------------------------------------------===//

LogicalResult Schedule::setMemoryType(StageOp stage, MemoryType type) {
  stage.setMemory(type);
  stage->setLoc(getLocation(stage));
  note("set_memory_type",
       {quote(stage), "MemoryType." + stringifyMemoryType(type).str() +
                          (type == MemoryType::Global ? "_" : "")});
  return success();
}

LogicalResult Schedule::swizzle(StageOp stage, int64_t period) {
  if (stage.getMemory() != MemoryType::Shared || period < 1 ||
      period > kMaxThreads)
    return emitError(getLocation(stage), "cannot swizzle ")
           << stage.getName()
           << ": it must be in shared memory, and the period from 1 to "
           << kMaxThreads;
  stage.setSwizzle(period);
  note("swizzle", {quote(stage), std::to_string(period)});
  return success();
}

LogicalResult Schedule::sortWith(StageOp stage, SortAlgorithm algorithm) {
  if (auto sort = dyn_cast<SortOp>(*stage.getOp()))
    sort.setAlgorithm(algorithm);
  else if (auto topk = dyn_cast<TopkOp>(*stage.getOp()))
    topk.setAlgorithm(algorithm);
  else
    return emitError(getLocation(stage), "cannot choose how to sort ")
           << stage.getName() << ", which is neither a sort nor a top-k";
  note("sort_with", {quote(stage), quote(stringifySortAlgorithm(algorithm))});
  return success();
}

void Schedule::configureKernel(StageOp stage, StringRef scheduler,
                               int64_t minBlocks) {
  KernelOp kernel = stage.getParentOp();
  if (!scheduler.empty())
    kernel.setScheduler(scheduler);
  if (minBlocks > 0)
    kernel.setMinBlocks(std::min(minBlocks, kMaxResidentBlocks));
  note("configure_kernel", {quote(stage), "scheduler=" + quote(scheduler),
                            "min_blocks=" + std::to_string(minBlocks)});
}
