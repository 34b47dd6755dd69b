// Weighs computing a value again against storing it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Recomputation.h"

#include "Cost/Instructions.h"
#include "Schedulers/Common.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// One lane's share of a load, its address and its predicate.
static constexpr int64_t kLoad = 2;
/// Fewer instructions than this hide behind the traffic of any kernel.
static constexpr int64_t kHidden = 32;
/// A lane that is gathered alone occupies L1 for as long as so many take.
static constexpr int64_t kGatheredLane = 64;
/// Past this, the unrolled copies of an element are slow to compile.
static constexpr int64_t kTooLong = 256;

/// Storing a value that is only moved or padded would save no work.
static bool onlyMoves(Operation *op) {
  return op->hasTrait<View>() || isa<PadOp, ExtendOp>(op);
}

/// How many elements lie between the windows of neighbouring points.
static int64_t getStep(ArrayRef<Expr> index) {
  int64_t step = 1;
  for (Expr part : index) {
    auto moving = llvm::filter_to_vector(
        part.withoutBounds().getTerms(), [&](const Term &term) {
          return !part.getContext().getSum(term).isInvariant();
        });
    if (moving.size() == 1)
      step = llvm::SaturatingMultiply<uint32_t>(
          step, std::abs(moving[0].coefficient));
  }
  return std::max<int64_t>(step, 1);
}

/// Whether each element follows from its position, and so needs no load.
static bool isFromPositions(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  return op && (isa<IotaOp>(op) ||
                ((isa<MapOp>(op) || op->hasTrait<View>()) &&
                 llvm::count_if(op->getOperands(), isTensor) == 1 &&
                 isFromPositions(op->getOperand(0))));
}

int64_t Recomputation::countOwn(Operation *op) const {
  auto gather = dyn_cast<GatherOp>(op);
  if (!gather || isFromPositions(gather.getSource()))
    return countInstructions(op);
  // Lanes come from one place only if they lie in one row of the source.
  constexpr int64_t kShortRow = 8;
  Storage storage = getStorage(gather.getSource(), getSizes());
  std::optional<int64_t> inner = storage.getContiguousAxis();
  bool isByLane = inner && (inner == gather.getAxisAttr().getInt() ||
                            storage.shape[*inner].getRange().max < kShortRow);
  return isByLane ? kGatheredLane : countInstructions(op);
}

static Value skipViews(Value tensor) {
  while (tensor.getDefiningOp() && tensor.getDefiningOp()->hasTrait<View>())
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

bool Recomputation::isInlined(Value tensor) const {
  auto op = tensor.getDefiningOp<TensorOpInterface>();
  return op && !isCollective(op) && !isStored(op);
}

int64_t Recomputation::getBound(Value tensor) const {
  if (!isTensor(tensor))
    return 0;
  return isInlined(tensor) ? bounds.lookup(tensor.getDefiningOp()) : kLoad;
}

auto Recomputation::measure(TensorOpInterface op) const -> Work {
  Work work{countOwn(op)};
  Expr count = getSizes().getElementCount(op->getResult(0));
  walkReads(op, createVariables(op.getDomain(getSizes())), getSizes(),
            [&](Value tensor, ArrayRef<Expr> index) {
              if (isInlined(tensor)) {
                work.instructions += countOwn(tensor.getDefiningOp());
                auto &[places, step] = work.places[tensor];
                ++places;
                step = getStep(index);
                return true;
              }
              work.instructions += kLoad;
              work.streams +=
                  isAtMost(count, getSizes().getElementCount(tensor));
              TensorOpInterface producer = getProducer(tensor);
              work.followsCollective |= producer && isCollective(producer);
              return false;
            });
  return work;
}

/// Whether to store a tensor whose elements are read `reads` times in all.
bool Recomputation::isWorthStoring(Value tensor, Expr reads) {
  if (!isInlined(tensor) || getBound(tensor) <= kHidden)
    return false;
  Expr count = getSizes().getElementCount(tensor);
  auto isCheap = [&](int64_t instructions) {
    return isAtMost(reads, count) || !getBucket().knows(reads) ||
           getBucket().isAtMost(reads,
                                model.getInstructionsPerLaunch() /
                                    llvm::bit_ceil<uint64_t>(instructions));
  };
  // To measure at each link of a chain would take quadratic time.
  if (getBound(tensor) < kLoopInstructions && isCheap(getBound(tensor)))
    return false;
  Work work = measure(getProducer(tensor));
  bounds[tensor.getDefiningOp()] = work.instructions;
  if (work.instructions >= kLoopInstructions)
    return true;
  // What follows from a row's reduction is computed once by each of its
  // threads.
  if (work.instructions <= kHidden || work.followsCollective ||
      isCheap(work.instructions))
    return false;
  // Coarse steps keep the variants few.
  SmallVector<int64_t> steps;
  for (int shift = 12; shift <= 36; shift += 4)
    steps.push_back(int64_t{1} << shift);
  if (Expr repeats = divideExactly(reads, count))
    return getBucket().isAtLeast(repeats, 4);
  return getBucket().roundUp(count, steps) < getBucket().roundUp(reads, steps);
}

/// Whether each element of a gather comes from a place of its own in memory.
static bool isScattered(GatherOp gather, const SizeAnalysis &sizes) {
  // Within a shorter row L1 serves them, and among fewer rows they share
  // sectors.
  constexpr int64_t kLongRow = 1 << 16, kManyRows = 16;
  Storage storage = getStorage(gather.getSource(), sizes);
  int64_t axis = gather.getAxisAttr().getInt();
  int64_t extent = storage.shape[axis].getRange().min;
  if (storage.getContiguousAxis() == axis)
    return extent >= kLongRow;
  return extent >= kManyRows &&
         isAtMost(sizes.getElementCount(gather),
                  sizes.getElementCount(skipViews(gather.getIndices())));
}

/// Whether to fetch one stored value at random, and not each that it is made
/// of.
bool Recomputation::isWorthStoringFor(GatherOp gather) {
  // Device memory gives two sectors at a time.
  constexpr int64_t kFetchedBytes = 64;
  Value tensor = skipViews(gather.getSource());
  if (!isInlined(tensor) || !isScattered(gather, getSizes()))
    return false;
  int64_t streams = measure(getProducer(tensor)).streams;
  Expr reads = getSizes().getElementCount(gather);
  return streams > 1 &&
         isAtMost(getSizes().getElementCount(tensor) *
                      ((streams + 1) * getElementBytes(tensor.getType())),
                  reads * ((streams - 1) * kFetchedBytes)) &&
         isLarge(reads, getBucket());
}

/// An operand of which each element serves many points.
Value Recomputation::findRepeatedOperand(TensorOpInterface op) {
  if (!isa<ExpandOp, GatherOp, ReduceRangeOp, CatOp>(op))
    return nullptr;
  if (!isa<CatOp>(op)) {
    Value tensor = skipViews(op->getOperand(0));
    // An indexed write finds its place once for all the lanes of a vector.
    if (llvm::all_of(op->getUsers(), llvm::IsaPred<PlaceOp>) &&
        getBound(tensor) < kLoopInstructions)
      return nullptr;
    if (auto gather = dyn_cast<GatherOp>(*op);
        gather && isWorthStoringFor(gather))
      return tensor;
    return isWorthStoring(tensor, getSizes().getElementCount(op->getResult(0)))
               ? tensor
               : nullptr;
  }
  // A concatenation computes each of its operands at every point.
  for (Value operand : op->getOperands())
    if (isWorthStoring(skipViews(operand), getSizes().getElementCount(operand) *
                                               op->getNumOperands()))
      return skipViews(operand);
  return nullptr;
}

/// The last value that one point needs at so many places that to store it and
/// to load it again is less work.
Value Recomputation::findSharedValue(TensorOpInterface op) {
  auto branches = llvm::count_if(op->getOperands(), [&](Value operand) {
    return isInlined(operand) && shifted.contains(operand.getDefiningOp());
  });
  auto computed = llvm::count_if(
      op->getOperands(), [&](Value operand) { return isInlined(operand); });
  if (branches == 0 || computed < 2 || bounds[op] <= 2 * kHidden)
    return nullptr;
  Work work = measure(op);
  bounds[op] = work.instructions;
  for (auto [tensor, window] : work.places) {
    auto [places, step] = window;
    // Slices that share out a tensor compute no element twice.
    if (places <= step || onlyMoves(tensor.getDefiningOp()) ||
        isAtMost(getSizes().getElementCount(op->getResult(0)) * places,
                 getSizes().getElementCount(tensor)))
      continue;
    // A step's worth of it would be written and read, and as much again hides
    // behind the traffic that the kernel has anyway.
    int64_t traffic = 4 * step * model.getInstructionsPerByte() *
                      getElementBytes(tensor.getType());
    if ((places - step) * (getBound(tensor) - kLoad) <= traffic)
      continue;
    Work own = measure(getProducer(tensor));
    bounds[tensor.getDefiningOp()] = own.instructions;
    // What follows from a row's reduction alone is the same at every place.
    if (own.followsCollective)
      for (auto [part, uses] : own.places)
        if (!isAtMost(getSizes().getElementCount(tensor),
                      getSizes().getElementCount(part)))
          own.instructions -= uses.first * countOwn(part.getDefiningOp());
    int64_t saved = (places - step) * (own.instructions - kLoad) - traffic;
    // A small tensor is not worth a launch, unless the code gets too long.
    if (saved > 0 && (work.instructions > kTooLong ||
                      getBucket().isAtLeast(getSizes().getElementCount(tensor),
                                            model.getInstructionsPerLaunch() /
                                                (2 * kHidden))))
      return tensor;
  }
  return nullptr;
}

SmallVector<Value> Recomputation::visit(TensorOpInterface op) {
  if (isCollective(op))
    return {};
  auto isShifted = [&](Value operand) {
    return isInlined(operand) && shifted.contains(operand.getDefiningOp());
  };
  if (isa<SliceOp, PadOp, ExtendOp, UnfoldOp, CatOp, PermuteOp, ReshapeOp,
          GatherOp>(op) ||
      llvm::any_of(op->getOperands(), isShifted))
    shifted.insert(op);
  int64_t bound = countOwn(op);
  for (Value operand : op->getOperands())
    bound += getBound(operand);
  bounds[op] = std::min(bound, kLoopInstructions * kLoopInstructions);

  SmallVector<Value> chosen;
  while (true) {
    Value tensor = findRepeatedOperand(op);
    if (!tensor && !(tensor = findSharedValue(op)))
      return chosen;
    stored.insert(tensor.getDefiningOp());
    chosen.push_back(tensor);
  }
}

bool Recomputation::isCheaperToLoad(Value tensor, int64_t extraBytes) {
  if (extraBytes < 0)
    return true;
  int64_t budget =
      std::max(kHidden, extraBytes * model.getInstructionsPerByte());
  return getBound(tensor) > budget &&
         measure(getProducer(tensor)).instructions > budget;
}
