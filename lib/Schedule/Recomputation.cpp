// Weighs computing a value again against storing it.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Recomputation.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;

/// An H100 issues 30 trillion instructions a second, and moves 3 trillion
/// bytes.
static constexpr int64_t kInstructionsPerByte = 10;
/// It issues so many in the 2 us that another launch takes.
static constexpr int64_t kInstructionsPerLaunch = int64_t{1} << 26;
/// One lane's share of a load, its address and its predicate.
static constexpr int64_t kLoad = 2;
/// Fewer instructions than this hide behind the traffic of any kernel.
static constexpr int64_t kHidden = 32;
/// A loop of unknown length, which must never run more often than it has to.
static constexpr int64_t kLoop = 1 << 10;
/// Past this, the unrolled copies of an element are slow to compile.
static constexpr int64_t kTooLong = 256;

static int64_t countScalarInstructions(Operation *op) {
  return TypeSwitch<Operation *, int64_t>(op)
      .Case<arith::ConstantOp, arith::BitcastOp, arith::ExtFOp, arith::NegFOp,
            math::AbsFOp, YieldOp>([](auto) { return 0; })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(
          [](auto op) {
            return matchPattern(op.getRhs(), m_Constant()) ? 4 : 24;
          })
      .Case<arith::DivFOp, math::SqrtOp, math::RsqrtOp, math::ExpOp,
            math::Exp2Op>([](auto) { return 8; })
      .Case<math::FmaOp, math::FloorOp, math::CeilOp, math::TruncOp,
            math::RoundEvenOp, math::CopySignOp>([](auto) { return 1; })
      .Default([](Operation *op) {
        return isa<math::MathDialect>(op->getDialect()) ||
                       isa<arith::RemFOp>(op)
                   ? 24
                   : 1;
      });
}

/// The op's own instructions for one element.
static int64_t countInstructions(Operation *op) {
  return TypeSwitch<Operation *, int64_t>(op)
      .Case([](MapOp map) {
        int64_t count = 0;
        for (Operation &inner : map.getBody().front())
          count += countScalarInstructions(&inner);
        return count;
      })
      .Case<PadOp, CatOp>([](auto op) { return op->getNumOperands(); })
      .Case([](GatherOp) { return 2 * kLoad; })
      .Case([](RandomOp) { return 24; })
      .Case([](ReduceRangeOp) { return kLoop; })
      .Default([](Operation *) { return 0; });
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
  Work work{countInstructions(op)};
  walkReads(op, createVariables(op.getDomain(sizes)), sizes,
            [&](Value tensor, ArrayRef<Expr>) {
              if (isInlined(tensor)) {
                work.instructions += countInstructions(tensor.getDefiningOp());
                ++work.places[tensor];
                return true;
              }
              work.instructions += kLoad;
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
  Expr count = sizes.getElementCount(tensor);
  auto isCheap = [&](int64_t instructions) {
    return isAtMost(reads, count) || !bucket.knows(reads) ||
           bucket.isAtMost(reads, kInstructionsPerLaunch /
                                      llvm::bit_ceil<uint64_t>(instructions));
  };
  // To measure at each link of a chain would take quadratic time.
  if (getBound(tensor) < kLoop && isCheap(getBound(tensor)))
    return false;
  Work work = measure(getProducer(tensor));
  bounds[tensor.getDefiningOp()] = work.instructions;
  if (work.instructions >= kLoop)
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
    return bucket.isAtLeast(repeats, 4);
  return bucket.roundUp(count, steps) < bucket.roundUp(reads, steps);
}

/// An operand of which each element serves many points.
Value Recomputation::findRepeatedOperand(TensorOpInterface op) {
  if (!isa<ExpandOp, GatherOp, ReduceRangeOp, CatOp>(op))
    return nullptr;
  if (!isa<CatOp>(op)) {
    Value tensor = skipViews(op->getOperand(0));
    return isWorthStoring(tensor, sizes.getElementCount(op->getResult(0)))
               ? tensor
               : nullptr;
  }
  // A concatenation computes each of its operands at every point.
  for (Value operand : op->getOperands())
    if (isWorthStoring(skipViews(operand),
                       sizes.getElementCount(operand) * op->getNumOperands()))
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
  for (auto [tensor, places] : work.places) {
    // Slices that share out a tensor compute no element twice.
    if (places == 1 || tensor.getDefiningOp()->hasTrait<View>() ||
        isAtMost(sizes.getElementCount(op->getResult(0)) * places,
                 sizes.getElementCount(tensor)))
      continue;
    // It would be written and read, and as much again hides behind the traffic
    // that the kernel has anyway.
    int64_t traffic =
        4 * kInstructionsPerByte * getElementBytes(tensor.getType());
    if ((places - 1) * (getBound(tensor) - kLoad) <= traffic)
      continue;
    Work own = measure(getProducer(tensor));
    bounds[tensor.getDefiningOp()] = own.instructions;
    int64_t saved = (places - 1) * (own.instructions - kLoad) - traffic;
    // A small tensor is not worth a launch, unless the code gets too long.
    if (saved > 0 && (work.instructions > kTooLong ||
                      bucket.isAtLeast(sizes.getElementCount(tensor),
                                       kInstructionsPerLaunch / (2 * kHidden))))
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
  int64_t bound = countInstructions(op);
  for (Value operand : op->getOperands())
    bound += getBound(operand);
  bounds[op] = std::min(bound, kLoop * kLoop);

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
  int64_t budget = std::max(kHidden, extraBytes * kInstructionsPerByte);
  return getBound(tensor) > budget &&
         measure(getProducer(tensor)).instructions > budget;
}
