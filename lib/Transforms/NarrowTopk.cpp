// Narrows a top-k with a large k to the groups that hold its results.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The first k elements lie in the k groups of consecutive elements whose best
// elements come first. So the row is read once, and with groups of sqrt(n / k)
// elements the two sorts that follow have only sqrt(n * k) elements each.

#include "NarrowTopk.h"

#include "fuser/Analysis/Bucket.h"
#include "fuser/Builders/Ops.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserOrderOps.h"
#include "fuser/Dialect/FuserRowOps.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::build;

/// Below this a sort takes little more than its launch and its barriers.
static constexpr int64_t kManyElements = 1 << 20;

/// The elements of a group, or 0 if narrowing would not pay.
static int64_t chooseGroup(TopkOp op, const SizeAnalysis &sizes,
                           Bucket &bucket) {
  std::optional<int64_t> k = sizes.get(op.getK()).getConstant();
  Expr length = sizes.getShape(op.getSource())[*getOrderedAxis(op)];
  if (!k || *k <= getMostSelected(op) || *k > kManyElements ||
      !bucket.isAtLeast(length, *k * 16) ||
      !bucket.isAtLeast(sizes.getElementCount(op.getSource()), kManyElements))
    return 0;
  for (int64_t group : {64, 16})
    if (bucket.isAtLeast(length, *k * group * group / 2))
      return group;
  return 4;
}

/// The best element of each group along `axis`. NaN is the largest of all.
static Tensor findBest(Tensor groups, int64_t axis, bool takesLargest) {
  if (takesLargest)
    return reduce(Combiner::Max, groups, {axis});
  if (!isFloat(groups->dtype))
    return reduce(Combiner::Min, groups, {axis});
  Tensor numbers = map(
      [](Element x) { return select(isNaN(x), x.like(kInfinity), x); }, groups);
  return map(
      [](Element least, Element isAllNaN) {
        return select(isAllNaN, least.like(kNaN), least);
      },
      reduce(Combiner::Min, numbers, {axis}),
      reduce(Combiner::Min, map(isNaN, groups), {axis}));
}

static LogicalResult narrow(TopkOp op, int64_t k, int64_t group) {
  FusionBuilder b(op.getLoc(), OpBuilder(op));
  int64_t axis = *getOrderedAxis(op);
  bool takesLargest = !op.getSmallest();
  Tensor x = b.wrap(op.getSource());
  if (op.getIsUnsigned() && isInteger(x->dtype))
    x = b.wrap(op.getSource(), getIntegerType(getWidth(x->dtype), false));
  auto withRow = [&](const Shape &row) {
    return x->shape.take(axis) + row + x->shape.drop(axis + 1);
  };

  // The padding ties with the worst element at most, and then comes after it.
  Size length = x->shape.at(axis), count = (length + (group - 1)) / group;
  auto [least, greatest] = getRange(x->dtype);
  if (x->dtype == F8E4M3FN)
    least =
        APFloat::getLargest(APFloat::Float8E4M3FN(), true).convertToDouble();
  Real worst = takesLargest ? least : isFloat(x->dtype) ? kNaN : greatest;
  Tensor padded = pad(x, {{axis, 0, count * group - length}},
                      b.constant(Number(worst, x->dtype), x->dtype));
  Tensor groups = regroup(padded, withRow({count, group}));
  Tensor best =
      findBest(cast(groups, getComputeType(x->dtype)), axis + 1, takesLargest);

  // The candidates keep their order in the row, which decides ties.
  Tensor chosen = topk(best, b.constant(k), axis, takesLargest).back();
  chosen = sort(chosen, axis).front();
  Tensor candidates =
      regroup(gather(groups, unsqueeze(chosen, {axis + 1}), axis),
              withRow({k * group}));
  Tensors first = topk(candidates, b.constant(k), axis, takesLargest);
  Tensor rank = map([&](Element i) { return i / group; }, first[1]);
  Tensor indices =
      map([&](Element number, Element i) { return number * group + i % group; },
          gather(chosen, rank, axis), first[1]);
  first[1] = cast(indices, *getDataType(getElementTypeOrSelf(op.getIndices())));
  if (llvm::Error error = b.takeError())
    return op.emitOpError(toString(std::move(error)));

  for (auto [old, result] : llvm::zip_equal(op->getResults(), first))
    old.replaceAllUsesWith(
        b.ir.createOrFold<RetypeOp>(old.getType(), result.getValue()));
  op.erase();
  return success();
}

LogicalResult fuser::narrowTopks(func::FuncOp function) {
  SmallVector<std::tuple<TopkOp, int64_t, int64_t>> chosen;
  {
    SizeAnalysis sizes(function);
    Bucket bucket(sizes);
    for (TopkOp op : function.getOps<TopkOp>())
      if (int64_t group = chooseGroup(op, sizes, bucket))
        chosen.emplace_back(op, *sizes.get(op.getK()).getConstant(), group);
    bucket.commit();
  }
  for (auto [op, k, group] : chosen)
    if (failed(narrow(op, k, group)))
      return failure();
  return success();
}
