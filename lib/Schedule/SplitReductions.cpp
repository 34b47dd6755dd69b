// Takes a reduction in two steps where one would read memory in short or
// unaligned runs.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A channels-last group norm reduces a few neighbouring channels at every
// pixel. Whoever owns one group reads a few bytes here and there. So the pixels
// are reduced first, for each channel, which reads whole cache lines. The
// second step joins the channels of a group, and has next to nothing to read.
//
// The same serves planes of odd size, such as 7 x 7, where no vector is
// aligned. So it does an odd number of columns: eight rows of 101 are one row
// of 808, and the second step joins the eight sums of each column.

#include "Schedulers/Common.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/BatchInvariance.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserSearchOps.h"
#include "fuser/Schedule/Passes.h"
#include "fuser/Transforms/Passes.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERSPLITREDUCTIONS
#include "fuser/Schedule/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// Device memory is read in pairs of sectors, so shorter runs waste traffic.
static constexpr int64_t kMinRunBytes = 64;
/// The first step must leave so much less than it reads.
static constexpr int64_t kMinShrinkage = 256;
/// Below so many elements, the launches cost more than the short runs.
static constexpr int64_t kMinElements = 1 << 20;

/// A vector of at most a word leaves too few bytes in flight. That outweighs a
/// launch from so many elements on, even if the first step leaves more.
static constexpr int64_t kNarrowBytes = 4, kMinNarrowElements = 1 << 22,
                         kMinNarrowShrinkage = 64;
/// A reduction down columns has no longer vectors than this.
static constexpr int64_t kMaxLanes = 8;

namespace {

struct Split {
  /// The reduced axes that go first; none if one step will do.
  SmallVector<int64_t> first;
  /// If not 1, the last of those is cut into runs of this length, which the
  /// first step keeps.
  int64_t fold = 1;
};

} // namespace

/// Whether another op reduces the rows of these columns, and so may share their
/// kernel.
static bool hasReducedRows(Operation *op, const Probe &probe,
                           const Fusion &all) {
  return llvm::any_of(all.getNodes(), [&](Operation *other) {
    return other != op && isa<ReductionOpInterface>(other) &&
           getDomain(other, all.sizes) == probe.extents &&
           llvm::is_contained(getAxes(other, IterKind::Reduction, all.sizes),
                              probe.order.back());
  });
}

static Split findSplit(Operation *op, const Fusion &all, Bucket &bucket) {
  ExprContext &context = all.sizes.getContext();
  SmallVector<int64_t> reduced = getAxes(op, IterKind::Reduction, all.sizes);
  auto welford = dyn_cast<WelfordOp>(op);
  if (reduced.empty() || isa<SearchOp>(op) || isBatchInvariant(op) ||
      (welford && !welford.getInit().empty()))
    return {};
  // In memory come a reduced run, kept columns, and the outer reduced axes.
  Probe probe(all, op);
  ArrayRef<int64_t> order = probe.order;
  auto take = [&](bool areReduced) {
    Expr count = context.getConstant(1);
    for (; !order.empty() &&
           llvm::is_contained(reduced, order.back()) == areReduced;
         order = order.drop_back())
      count = count * probe.extents[order.back()];
    return count;
  };
  Expr run = take(/*areReduced=*/true), columns = take(/*areReduced=*/false);
  Split split;
  Expr outer = context.getConstant(1);
  for (int64_t axis : order)
    if (llvm::is_contained(reduced, axis)) {
      split.first.push_back(axis);
      outer = outer * probe.extents[axis];
    }
  int64_t bytes = 0;
  for (const Probe::Read &read : probe.reads)
    if (read.isFull && read.contiguous == probe.order.back())
      bytes = std::max<int64_t>(bytes, getElementBytes(read.tensor.getType()));
  if (split.first.empty() || bytes == 0)
    return {};

  Expr count = context.getProduct(probe.extents);
  if (!run.is(1) && bucket.isAtLeast(count, kMinElements) &&
      !bucket.isAtLeast(run, kMinRunBytes / bytes) &&
      bucket.isAtLeast(outer, kMinShrinkage))
    return split;

  int64_t lanes = std::min(kMaxAccessBytes / bytes, kMaxLanes);
  if (bytes > kNarrowBytes || (run.is(1) && hasReducedRows(op, probe, all)))
    return {};
  int64_t own = bucket.getFactor(run.is(1) ? columns : run, lanes);
  if (own * bytes > kNarrowBytes ||
      !bucket.isAtLeast(count, kMinNarrowElements))
    return {};
  int64_t wide = bucket.getFactor(columns * run, lanes);
  if (run.is(1))
    wide *= split.fold =
        bucket.getFactor(probe.extents[split.first.back()], lanes / own);
  return wide * bytes > kNarrowBytes &&
                 bucket.isAtLeast(outer, run.is(1) ? kMinShrinkage * split.fold
                                                   : kMinNarrowShrinkage)
             ? split
             : Split();
}

/// Cuts an axis of a reduction's inputs into runs, which are a new axis after
/// it.
static void fold(ReductionOpInterface op, int64_t axis, int64_t run) {
  OpBuilder builder(op);
  for (OpOperand &operand : op->getOpOperands()) {
    auto type = dyn_cast<RankedTensorType>(operand.get().getType());
    if (!type)
      continue;
    SmallVector<int64_t> shape(type.getShape());
    SmallVector<Value> dynamic;
    for (int64_t other : llvm::seq(type.getRank()))
      if (other != axis && type.isDynamicDim(other))
        dynamic.push_back(DimOp::create(builder, op.getLoc(),
                                        builder.getIndexType(), operand.get(),
                                        other));
    shape.insert(shape.begin() + axis + 1, run);
    SmallVector<int64_t> wanted = shape;
    wanted[axis] = -1;
    shape[axis] /= type.isDynamicDim(axis) ? 1 : run;
    operand.set(ReshapeOp::create(builder, op.getLoc(), type.clone(shape),
                                  operand.get(), dynamic, wanted));
  }
}

static void split(ReductionOpInterface op, Split how) {
  SmallVector<IterKind> kinds = cast<TensorOpInterface>(*op).getIterKinds();
  SmallVector<int64_t> &first = how.first;
  if (int64_t axis = first.back(); how.fold > 1) {
    fold(op, axis, how.fold);
    kinds.insert(kinds.begin() + axis, IterKind::Reduction);
    for (int64_t &other : first)
      other += other > axis ? 1 : 0;
  }
  llvm::sort(first);
  auto type = cast<RankedTensorType>(op->getOperand(0).getType());
  SmallVector<int64_t> shape, second;
  for (auto [axis, kind] : llvm::enumerate(kinds)) {
    if (llvm::is_contained(first, static_cast<int64_t>(axis)))
      continue;
    if (kind == IterKind::Reduction)
      second.push_back(static_cast<int64_t>(shape.size()));
    shape.push_back(type.getDimSize(axis));
  }
  OpBuilder builder(op);
  Operation *partial = builder.clone(*op);
  // The name stays with the op that gives the results.
  partial->setLoc(getUnnamedLoc(op));
  partial->setAttr("axes", builder.getDenseI64ArrayAttr(first));
  for (Value result : partial->getResults())
    result.setType(RankedTensorType::get(shape, getElementTypeOrSelf(result)));
  op->replaceAllUsesWith(
      op.createMerge(builder, partial->getResults(), second));
  op->erase();
}

static void splitReductions(func::FuncOp function) {
  auto reductions =
      llvm::to_vector(function.front().getOps<ReductionOpInterface>());
  if (reductions.empty())
    return;
  Bucket::specialize(function);
  SizeAnalysis sizes(function);
  Bucket bucket(sizes);
  Fusion all(llvm::to_vector_of<Operation *>(
                 function.front().getOps<TensorOpInterface>()),
             {}, sizes);
  auto splits = llvm::map_to_vector(
      reductions, [&](Operation *op) { return findSplit(op, all, bucket); });
  bucket.commit();
  for (auto [op, how] : llvm::zip_equal(reductions, splits))
    if (!how.first.empty())
      split(op, how);
}

namespace {

struct SplitReductions
    : fuser::impl::FuserSplitReductionsBase<SplitReductions> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock() &&
          !function->hasAttr(FuserDialect::kReport))
        splitReductions(function);
  }
};

} // namespace
