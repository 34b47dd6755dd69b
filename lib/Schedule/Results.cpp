// Decides where a function's results and indexed writes have their memory.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Results.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"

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
    if (taken.contains(base) || (has(FuserDialect::kStrideOrder) && !isOwn) ||
        (has(FuserDialect::kAlias) && (!isOwn || (put && !isInPlace(put)))))
      copy(use, ret);
    else if (isComputed)
      taken.insert(base);
  }
}

void fuser::giveResultsMemory(func::FuncOp function) {
  copyConstrainedResults(function);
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
