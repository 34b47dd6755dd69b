// Decides where a function's results and indexed writes have their memory.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Results.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fuser;

static void copy(OpOperand &use, Operation *before) {
  OpBuilder builder(before);
  Value value = use.get();
  use.set(CopyOp::create(builder, value.getLoc(), value.getType(), value));
}

/// Whether `put` may write straight into the argument that it replaces.
static bool isInPlace(PutOp put) {
  return put->hasOneUse() &&
         getOverwrittenArgument(put) == put.getDestination();
}

static void copyConstrainedResults(func::FuncOp function) {
  Operation *ret = function.front().getTerminator();
  DenseSet<Value> taken;
  for (unsigned result : llvm::seq(function.getNumResults()))
    if (auto alias = function.getResultAttrOfType<IntegerAttr>(
            result, FuserDialect::kAlias))
      taken.insert(function.getArgument(alias.getInt()));

  for (OpOperand &use : ret->getOpOperands()) {
    Value value = use.get();
    Value base = value;
    while (base.getDefiningOp() && base.getDefiningOp()->hasTrait<View>())
      base = base.getDefiningOp()->getOperand(0);
    auto has = [&](StringRef name) {
      return function.getResultAttr(use.getOperandNumber(), name) != nullptr;
    };
    auto put = base.getDefiningOp<PutOp>();
    bool isComputed = getProducer(base) || put;
    bool isOwn = value == base && isComputed;
    if (taken.contains(base) || matchPattern(base, m_Constant()) ||
        (has(FuserDialect::kStrideOrder) && !isOwn) ||
        (has(FuserDialect::kAlias) && (!isOwn || (put && !isInPlace(put)))))
      copy(use, ret);
    else if (isComputed || base.getDefiningOp<ForeignOp>())
      taken.insert(base);
  }
}

static bool isRowMajor(ArrayRef<Expr> shape, ArrayRef<Expr> strides) {
  Expr dense;
  for (auto [extent, stride] : llvm::reverse(llvm::zip_equal(shape, strides))) {
    dense = dense ? dense : extent.getContext().getConstant(1);
    if (!extent.is(1) && stride != dense)
      return false;
    dense = dense * extent;
  }
  return true;
}

/// Makes the views between `base` and `use` anew, so that no kernel that stores
/// one of them for a later reader comes between.
static void cloneViews(OpOperand &use, Value base) {
  if (use.get() == base)
    return;
  Operation *view = OpBuilder(use.getOwner()).clone(*use.get().getDefiningOp());
  use.set(view->getResult(0));
  cloneViews(view->getOpOperand(0), base);
}

/// A view with the wrong strides gets a kernel anyway. An argument or a result
/// keeps its own strides, so it needs a copy.
static void prepareOperands(ForeignOp op, const SizeAnalysis &sizes) {
  for (OpOperand &use : op->getOpOperands()) {
    if (!isTensor(use.get()))
      continue;
    Storage storage = getStorage(use.get(), sizes);
    if (Value base = getViewedTensor(use, sizes))
      cloneViews(use, base);
    else if (!op.getStrided() && !isRowMajor(storage.shape, storage.strides))
      copy(use, op);
  }
}

Value fuser::getViewedTensor(OpOperand &use, const SizeAnalysis &sizes) {
  auto ret = dyn_cast<func::ReturnOp>(use.getOwner());
  auto foreign = dyn_cast<ForeignOp>(use.getOwner());
  Operation *op = use.get().getDefiningOp();
  if ((!ret && !foreign) || !op || !op->hasTrait<View>() ||
      (ret && ret.getParentOp().getResultAttr(use.getOperandNumber(),
                                              FuserDialect::kStrideOrder)))
    return nullptr;
  std::optional<StridedView> view = getStridedView(use.get(), sizes);
  // PyTorch has no negative strides.
  if (!view || llvm::any_of(view->strides, [](Expr stride) {
        return llvm::any_of(stride.getTerms(),
                            [](Term term) { return term.coefficient < 0; });
      }))
    return nullptr;
  // An update may yet move to a temporary, which has other strides.
  if (foreign && (getOverwrittenArgument(view->base) ||
                  (!foreign.getStrided() &&
                   !isRowMajor(sizes.getShape(use.get()), view->strides))))
    return nullptr;
  TensorOpInterface producer = getProducer(view->base);
  bool isStored = llvm::any_of(view->base.getUsers(),
                               llvm::IsaPred<func::ReturnOp, ForeignOp>);
  return !producer || isCollective(producer) || isStored ? view->base : nullptr;
}

void fuser::giveResultsMemory(func::FuncOp function) {
  copyConstrainedResults(function);
  if (auto foreign = function.getOps<ForeignOp>(); !foreign.empty()) {
    SizeAnalysis sizes(function);
    for (ForeignOp op : foreign)
      prepareOperands(op, sizes);
  }
  auto puts = llvm::to_vector(function.getOps<PutOp>());
  auto inPlace = llvm::filter_to_vector(puts, isInPlace);
  for (PutOp put : puts) {
    if (isInPlace(put))
      continue;
    copy(put.getDestinationMutable(), put);
    put.getPlaced().getDefiningOp()->moveBefore(put);
  }

  // Every other op sees the arguments' old values, so these writes come last.
  Operation *ret = function.front().getTerminator();
  auto isDestination = [&](Value value) {
    return llvm::any_of(
        inPlace, [&](PutOp put) { return put.getDestination() == value; });
  };
  for (PutOp put : inPlace) {
    Operation *place = put.getPlaced().getDefiningOp();
    for (OpOperand &use : place->getOpOperands())
      if (isDestination(use.get()))
        copy(use, place);
    place->moveBefore(ret);
  }
  for (PutOp put : inPlace)
    put->moveBefore(ret);
}
