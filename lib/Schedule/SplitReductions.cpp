// Takes a reduction in two steps where one would read memory in short runs.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A channels-last group norm reduces a few neighbouring channels at every
// pixel. Whoever owns one group reads a few bytes here and there. So the pixels
// are reduced first, for each channel, which reads whole cache lines. The
// second step joins the channels of a group, and has next to nothing to read.

#include "Schedulers/Common.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Schedule/Passes.h"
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

/// The reduced axes that had better go first; none if one step will do.
static SmallVector<int64_t> findOuterAxes(Operation *op, const Fusion &all,
                                          Bucket &bucket) {
  const SizeAnalysis &sizes = all.sizes;
  SmallVector<int64_t> reduced = getAxes(op, IterKind::Reduction, sizes);
  auto welford = dyn_cast<WelfordOp>(op);
  if (reduced.size() < 2 || (welford && !welford.getInit().empty()))
    return {};
  Probe probe(all, op);
  ArrayRef<int64_t> order = probe.order;
  Expr run = sizes.getContext().getConstant(1), outer = run;
  for (; !order.empty() && llvm::is_contained(reduced, order.back());
       order = order.drop_back()) {
    run = run * probe.extents[order.back()];
    llvm::erase(reduced, order.back());
  }
  int64_t bytes = 0;
  for (const Probe::Read &read : probe.reads)
    if (read.isFull && read.contiguous == probe.order.back())
      bytes = std::max<int64_t>(bytes, getElementBytes(read.tensor.getType()));
  for (int64_t axis : reduced)
    outer = outer * probe.extents[axis];
  if (run.is(1) || reduced.empty() || bytes == 0 ||
      !bucket.isAtLeast(sizes.getContext().getProduct(probe.extents),
                        kMinElements) ||
      bucket.isAtLeast(run, kMinRunBytes / bytes) ||
      !bucket.isAtLeast(outer, kMinShrinkage))
    return {};
  return reduced;
}

static void split(ReductionOpInterface op, ArrayRef<int64_t> first) {
  auto type = cast<RankedTensorType>(op->getOperand(0).getType());
  SmallVector<int64_t> shape, second;
  for (auto [axis, kind] :
       llvm::enumerate(cast<TensorOpInterface>(*op).getIterKinds())) {
    if (llvm::is_contained(first, static_cast<int64_t>(axis)))
      continue;
    if (kind == IterKind::Reduction)
      second.push_back(static_cast<int64_t>(shape.size()));
    shape.push_back(type.getDimSize(axis));
  }
  OpBuilder builder(op);
  Operation *partial = builder.clone(*op);
  // The name stays with the op that gives the results.
  if (auto named = dyn_cast<NameLoc>(op.getLoc()))
    partial->setLoc(named.getChildLoc());
  partial->setAttr("axes", builder.getDenseI64ArrayAttr(first));
  for (Value result : partial->getResults())
    result.setType(RankedTensorType::get(shape, getElementTypeOrSelf(result)));
  op->replaceAllUsesWith(
      op.createMerge(builder, partial->getResults(), second));
  op->erase();
}

static void splitReductions(func::FuncOp function) {
  auto reductions = llvm::filter_to_vector(
      function.front().getOps<ReductionOpInterface>(), [](Operation *op) {
        return llvm::count(cast<TensorOpInterface>(op).getIterKinds(),
                           IterKind::Reduction) > 1;
      });
  if (reductions.empty())
    return;
  {
    SizeAnalysis sizes(function);
    Bucket bucket(sizes);
    bucket.specialize();
    bucket.commit();
  }
  SizeAnalysis sizes(function);
  Bucket bucket(sizes);
  Fusion all(llvm::to_vector_of<Operation *>(
                 function.front().getOps<TensorOpInterface>()),
             {}, sizes);
  auto axes = llvm::map_to_vector(reductions, [&](Operation *op) {
    return findOuterAxes(op, all, bucket);
  });
  bucket.commit();
  for (auto [op, first] : llvm::zip_equal(reductions, axes))
    if (!first.empty())
      split(op, first);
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
