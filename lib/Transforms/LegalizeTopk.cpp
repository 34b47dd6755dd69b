// Rewrites each top-k into the cheapest form that its k allows.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Transforms/Passes.h"

#include "Axes.h"
#include "NarrowTopk.h"
#include "fuser/Analysis/Bucket.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserOrderOps.h"
#include "fuser/Dialect/FuserRowOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERLEGALIZETOPK
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// A run-time k is guarded by the first of these that holds it. A selection's
/// cost steps at powers of two from 32 on, and 8 results fit one thread.
static constexpr std::array<int64_t, 9> kBounds = {
    8, 32, 64, 128, 256, 512, 1024, 2048, kMaxSelected};

namespace {

enum class Form : uint8_t { Empty, Reduction, Selection, Sort, SortAndSlice };

struct Decision {
  Form form;
  /// The most that a selection's k may be.
  int64_t bound = 0;
};

/// Builds what replaces one top-k.
class Rewriter {
public:
  Rewriter(TopkOp op, const SizeAnalysis &sizes)
      : op(op), axis(*getOrderedAxis(op)), builder(op.getLoc(), op),
        sizes(sizes) {}

  void rewrite(Decision decision);

private:
  std::pair<SmallVector<Value>, SmallVector<int64_t>> getSizes(Value tensor);
  SmallVector<Value> buildEmpty();
  SmallVector<Value> buildReduction();
  SmallVector<Value> buildSort(bool slices);

  TopkOp op;
  int64_t axis;
  LaneBuilder builder;
  const SizeAnalysis &sizes;
};

struct LegalizeTopk : fuser::impl::FuserLegalizeTopkBase<LegalizeTopk> {
  void runOnOperation() override;
};

} // namespace

static Decision decide(Operation *op, Expr k, Expr length, Bucket &bucket) {
  if (k.is(0))
    return {Form::Empty};
  if (k.is(1))
    return {Form::Reduction};
  if (k == length)
    return {Form::Sort};
  // Selecting most of a row saves nothing.
  if (k.getRange().min > length.getRange().max / 2)
    return {Form::SortAndSlice};
  int64_t bound = std::min(bucket.roundUp(k, kBounds), k.getRange().max);
  if (bound > getMostSelected(op))
    return {Form::SortAndSlice};
  return {Form::Selection, std::max<int64_t>(bound, 1)};
}

//===----------------------------------------------------------------------===//
// From a top-k
//===----------------------------------------------------------------------===//

void Rewriter::rewrite(Decision decision) {
  SmallVector<Value> results;
  switch (decision.form) {
  case Form::Selection:
    op.setBound(decision.bound);
    return;
  case Form::Empty:
    results = buildEmpty();
    break;
  case Form::Reduction:
    results = buildReduction();
    break;
  case Form::Sort:
  case Form::SortAndSlice:
    results = buildSort(decision.form == Form::SortAndSlice);
    break;
  }
  for (auto [old, result] : llvm::zip_equal(op->getResults(), results)) {
    if (result.getType() != old.getType())
      result = RetypeOp::create(builder, old.getType(), result);
    old.replaceAllUsesWith(result);
  }
}

std::pair<SmallVector<Value>, SmallVector<int64_t>>
Rewriter::getSizes(Value tensor) {
  SizeMaterializer materializer(sizes);
  SmallVector<Value> dynamic;
  SmallVector<int64_t> fixed;
  for (Expr extent : sizes.getShape(tensor)) {
    fixed.push_back(extent.getConstant().value_or(ShapedType::kDynamic));
    if (!extent.getConstant())
      dynamic.push_back(materializer.get(builder, op.getLoc(), extent));
  }
  return {dynamic, fixed};
}

SmallVector<Value> Rewriter::buildEmpty() {
  auto [dynamic, fixed] = getSizes(op.getValues());
  SmallVector<Value> results;
  for (Type type : op->getResultTypes()) {
    Value zero =
        builder.constant(builder.getZeroAttr(getElementTypeOrSelf(type)));
    results.push_back(FullOp::create(builder, type, zero, dynamic, fixed));
  }
  return results;
}

/// The element that sorts after all others.
static TypedAttr getLastElement(Type type, bool smallest, bool isUnsigned) {
  if (auto real = dyn_cast<FloatType>(type)) {
    const llvm::fltSemantics &semantics = real.getFloatSemantics();
    if (smallest)
      return FloatAttr::get(type, APFloat::getNaN(semantics));
    return FloatAttr::get(type, APFloat::semanticsHasInf(semantics)
                                    ? APFloat::getInf(semantics, true)
                                    : APFloat::getLargest(semantics, true));
  }
  return getIdentity(isUnsigned ? (smallest ? Combiner::UMin : Combiner::UMax)
                                : (smallest ? Combiner::Min : Combiner::Max),
                     type);
}

/// Whether `lhs` is below `rhs`, in an order that puts NaN on top.
static Value buildBelow(LaneBuilder &builder, Value lhs, Value rhs,
                        bool isUnsigned) {
  if (!isa<FloatType>(lhs.getType()))
    return builder.compare(isUnsigned ? arith::CmpIPredicate::ult
                                      : arith::CmpIPredicate::slt,
                           lhs, rhs);
  return builder.both(builder.compare(arith::CmpFPredicate::ULT, lhs, rhs),
                      builder.compare(arith::CmpFPredicate::ORD, lhs, lhs));
}

/// `max` and `argmin` would not do: they differ from the sort on NaNs and
/// zeros.
SmallVector<Value> Rewriter::buildReduction() {
  auto sourceType = cast<RankedTensorType>(op.getSource().getType());
  Type element = sourceType.getElementType();
  Type index = getElementTypeOrSelf(op.getIndices());
  bool isUnsigned = op.getIsUnsigned() || element.isInteger(1);
  auto [dynamic, fixed] = getSizes(op.getSource());
  Value positions =
      IotaOp::create(builder, sourceType.clone(index), dynamic, fixed, axis);

  RankedTensorType reduced =
      RankedTensorType::Builder(sourceType).dropDim(axis);
  auto reduce = ReduceOp::create(
      builder, TypeRange{reduced, reduced.clone(index)}, CombinerAttr(),
      ValueRange{op.getSource(), positions}, builder.getDenseI64ArrayAttr(axis),
      builder.getArrayAttr(
          {getLastElement(element, op.getSmallest(), isUnsigned),
           getIdentity(Combiner::Min, index)}),
      /*nonempty=*/builder.getUnitAttr());
  {
    OpBuilder::InsertionGuard guard(builder);
    Block *body = builder.createBlock(&reduce.getCombiner(), {},
                                      {element, index, element, index},
                                      SmallVector<Location>(4, op.getLoc()));
    Value lhs = body->getArgument(0), lhsIndex = body->getArgument(1);
    Value rhs = body->getArgument(2), rhsIndex = body->getArgument(3);
    Value wins = buildBelow(builder, rhs, lhs, isUnsigned);
    Value loses = buildBelow(builder, lhs, rhs, isUnsigned);
    if (op.getSmallest())
      std::swap(wins, loses);
    Value earlier =
        builder.compare(arith::CmpIPredicate::slt, lhsIndex, rhsIndex);
    Value keeps =
        builder.select(loses, wins, builder.apply<arith::OrIOp>(wins, earlier));
    YieldOp::create(builder,
                    ValueRange{builder.select(keeps, lhs, rhs),
                               builder.select(keeps, lhsIndex, rhsIndex)});
  }
  return llvm::map_to_vector(reduce.getOutputs(), [&](Value result) -> Value {
    Type type =
        withExtent(sourceType.clone(getElementTypeOrSelf(result)), axis, 1);
    return BroadcastOp::create(builder, type, result, ArrayRef(axis));
  });
}

SmallVector<Value> Rewriter::buildSort(bool slices) {
  auto type = cast<RankedTensorType>(op.getSource().getType());
  auto sort = SortOp::create(
      builder, type, type.clone(getElementTypeOrSelf(op.getIndices())),
      TypeRange(), op.getSource(), ValueRange(), axis, !op.getSmallest(),
      op.getIsUnsigned(), SortAlgorithmAttr());
  SmallVector<Value> results(sort->getResults());
  if (!slices)
    return results;

  SmallVector<Value> dynamic;
  SmallVector<int64_t> fixed;
  dispatchIndexOpFoldResult(getAsOpFoldResult(op.getK()), dynamic, fixed);
  for (auto [old, result] : llvm::zip_equal(op->getResults(), results))
    result = SliceOp::create(builder, old.getType(), result, ArrayRef(axis),
                             ValueRange(), ArrayRef<int64_t>{0}, dynamic, fixed,
                             ArrayRef<int64_t>{1});
  return results;
}

//===----------------------------------------------------------------------===//
// To a top-k
//===----------------------------------------------------------------------===//

/// Whether a slice takes consecutive elements from the start of `axis`.
static bool startsAtFront(SliceOp slice, int64_t axis, const Sizes &sizes) {
  SmallVector<Expr> index =
      llvm::map_to_vector(sizes.getShape(slice), [&](Expr) {
        return sizes.getContext().createVariable("i", Expr());
      });
  return slice.getAccess(0, index, sizes).indices[axis].withoutBounds() ==
         index[axis];
}

/// How many leading elements along `axis` the op takes, if it is such a slice.
static Expr getLeadingCount(Operation *op, int64_t axis, const Sizes &sizes) {
  auto slice = dyn_cast<SliceOp>(op);
  return slice && startsAtFront(slice, axis, sizes)
             ? sizes.getShape(slice)[axis]
             : Expr();
}

/// Makes a top-k of a sort of which only the first few results are used.
static void recognizeTopk(SortOp sort, const SizeAnalysis &sizes,
                          Bucket &bucket) {
  int64_t axis = *getOrderedAxis(sort);
  SmallVector<Operation *> slices(sort->getUsers());
  if (slices.empty())
    return;
  Expr k = getLeadingCount(slices.front(), axis, sizes);
  if (!k || llvm::any_of(slices, [&](Operation *slice) {
        return slice->getBlock() != sort->getBlock() ||
               getLeadingCount(slice, axis, sizes) != k;
      }))
    return;
  Form form =
      decide(sort, k, sizes.getShape(sort.getKeys())[axis], bucket).form;
  if (form != Form::Selection && form != Form::Reduction)
    return;

  OpBuilder builder(*llvm::min_element(slices, [](Operation *a, Operation *b) {
    return a->isBeforeInBlock(b);
  }));
  Location loc = sort.getLoc();
  auto shorten = [&](Value result) {
    return withExtent(result.getType(), axis,
                      k.getConstant().value_or(ShapedType::kDynamic));
  };
  auto topk = TopkOp::create(
      builder, loc, shorten(sort.getValues()), shorten(sort.getIndices()),
      sort.getKeys(), SizeMaterializer(sizes).get(builder, loc, k), axis,
      !sort.getDescending(), /*unsorted=*/false, sort.getIsUnsigned(),
      IntegerAttr(), SortAlgorithmAttr());
  SmallVector<Value> results(topk->getResults());
  for (Value payload : sort.getPayloads())
    results.push_back(GatherOp::create(builder, loc, shorten(payload), payload,
                                       topk.getIndices(), axis));
  for (Operation *slice : slices) {
    Value result =
        results[cast<OpResult>(slice->getOperand(0)).getResultNumber()];
    Value old = slice->getResult(0);
    // A slice that also cuts other axes still has work to do.
    if (sizes.getShape(old) != sizes.getShape(result) ||
        !llvm::all_of(
            llvm::seq(int64_t(sizes.getShape(old).size())), [&](int64_t other) {
              return startsAtFront(cast<SliceOp>(slice), other, sizes);
            })) {
      slice->setOperand(0, result);
      continue;
    }
    if (result.getType() != old.getType())
      result =
          RetypeOp::create(builder, slice->getLoc(), old.getType(), result);
    old.replaceAllUsesWith(result);
  }
}

void LegalizeTopk::runOnOperation() {
  for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
    if (!isTensorFunction(function))
      continue;
    Block &body = function.front();
    if (llvm::none_of(body, llvm::IsaPred<SortOp, TopkOp>))
      continue;

    if (failed(narrowTopks(function)))
      return signalPassFailure();

    // Nothing is erased while the analysis, which knows values by address,
    // lives.
    SizeAnalysis sizes(function);
    Bucket bucket(sizes);
    for (SortOp sort : llvm::to_vector(body.getOps<SortOp>()))
      recognizeTopk(sort, sizes, bucket);
    SmallVector<std::pair<TopkOp, Decision>> decisions;
    for (TopkOp op : body.getOps<TopkOp>()) {
      Expr length = sizes.getShape(op.getSource())[*getOrderedAxis(op)];
      if (op->use_empty() ||
          (op.getBound() && op.getBoundAttr().getInt() <= getMostSelected(op)))
        continue;
      decisions.emplace_back(op,
                             decide(op, sizes.get(op.getK()), length, bucket));
    }
    bucket.commit();
    for (auto [op, decision] : decisions)
      Rewriter(op, sizes).rewrite(decision);
    eraseDeadOps(body);
  }
}
