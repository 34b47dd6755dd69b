//===- OrderedOps.cpp - Sorts, scans and scatters, in linalg and scf ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LinalgBuilder.h"

#include "fuser/Dialect/FuserOrderOps.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::fuser;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

static SmallVector<Value> withIndex(ValueRange indices, int64_t axis,
                                    Value index) {
  SmallVector<Value> changed(indices);
  changed[axis] = index;
  return changed;
}

namespace {
/// A bottom-up merge sort of positions. In each pass every element of the
/// result finds its own source by a binary search, so a pass is parallel.
struct Sorter {
  LinalgBuilder &b;
  Value keys;
  int64_t axis;
  bool descending, isUnsigned;

  Value sort();
  /// The results of `op`: the keys, their positions and the payloads, sorted.
  SmallVector<Value> take(TensorOpInterface op, ValueRange payloads);

private:
  Value precedes(Value lhs, Value rhs);
  Value merge(Value order, Value width, Value length, ValueRange indices);
};
} // namespace

Value Sorter::precedes(Value lhs, Value rhs) {
  if (descending)
    std::swap(lhs, rhs);
  if (isa<IntegerType>(lhs.getType()))
    return b.compare(isUnsigned || lhs.getType().isInteger(1)
                         ? CmpIPredicate::ult
                         : CmpIPredicate::slt,
                     lhs, rhs);
  // A number is below any NaN.
  return b.both(b.compare(CmpFPredicate::ULT, lhs, rhs),
                b.compare(CmpFPredicate::ORD, lhs, lhs));
}

Value Sorter::merge(Value order, Value width, Value length,
                    ValueRange indices) {
  auto add = [&](Value x, Value y) { return b.apply<arith::AddIOp>(x, y); };
  auto sub = [&](Value x, Value y) { return b.apply<arith::SubIOp>(x, y); };
  auto min = [&](Value x, Value y) { return b.apply<arith::MinSIOp>(x, y); };
  auto below = [&](Value x, Value y) {
    return b.compare(CmpIPredicate::slt, x, y);
  };
  Value one = b.index(1), last = sub(length, one);
  auto getSource = [&](Value place) -> Value {
    return tensor::ExtractOp::create(
        b, order, withIndex(indices, axis, min(place, last)));
  };
  auto rightIsFirst = [&](Value left, Value right) {
    auto getKey = [&](Value place) -> Value {
      return tensor::ExtractOp::create(
          b, keys, withIndex(indices, axis, getSource(place)));
    };
    Value rightKey = getKey(right);
    return precedes(rightKey, getKey(left));
  };

  // The runs are [begin, middle) and [middle, end). The elements before this
  // one come from [begin, left) and [middle, diagonal - left).
  Value place = indices[axis];
  Value begin = sub(place, b.apply<arith::RemUIOp>(place, add(width, width)));
  Value middle = min(add(begin, width), length);
  Value end = min(add(middle, width), length);
  Value diagonal = add(place, middle);
  Value lowest = b.apply<arith::MaxSIOp>(begin, sub(diagonal, end));
  Value highest = min(place, middle);
  auto search =
      scf::WhileOp::create(b, TypeRange{one.getType(), one.getType()},
                           ValueRange{lowest, highest}, nullptr, nullptr);
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(search.getBeforeBody());
    ValueRange range = search.getBeforeArguments();
    scf::ConditionOp::create(b, below(range[0], range[1]), range);
    b.setInsertionPointToStart(search.getAfterBody());
    range = search.getAfterArguments();
    Value probe = b.apply<arith::ShRUIOp>(add(range[0], range[1]), one);
    Value next = add(probe, one);
    Value isTooFar = rightIsFirst(probe, sub(diagonal, next));
    scf::YieldOp::create(b, ValueRange{b.select(isTooFar, range[0], next),
                                       b.select(isTooFar, probe, range[1])});
  }
  Value left = search.getResult(0), right = sub(diagonal, left);
  Value rightRemains = below(right, end);
  Value rightWins = b.both(rightRemains, rightIsFirst(left, right));
  Value ifLeftRemains = b.select(rightWins, right, left);
  return getSource(b.select(below(left, middle), ifLeftRemains, right));
}

Value Sorter::sort() {
  ArrayRef<Expr> shape = b.getShape(keys);
  Type type = cast<ShapedType>(keys.getType()).clone(b.getIndexType());
  Value order = b.generate(b.createEmpty(type, shape), [&](ValueRange indices) {
    return SmallVector<Value>{indices[axis]};
  })[0];

  // There is a pass for each bit of the last position.
  Value length = b.emit(shape[axis]), one = b.index(1);
  Value last =
      b.apply<arith::SubIOp>(b.apply<arith::MaxSIOp>(length, one), one);
  Value zeros =
      b.apply<math::CountLeadingZerosOp>(b.resize(last, b.getI64Type()));
  Value first = b.resize(zeros, b.getIndexType());
  auto passes = scf::ForOp::create(b, first, b.index(64), one, order);

  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(passes.getBody());
  order = passes.getRegionIterArg(0);
  Value width = b.apply<arith::ShLIOp>(
      one, b.apply<arith::SubIOp>(passes.getInductionVar(), first));
  Value merged =
      b.generate(b.createEmpty(type, shape), [&](ValueRange indices) {
        return SmallVector<Value>{merge(order, width, length, indices)};
      })[0];
  // Bufferization wants a loop to yield the buffer that it was given.
  scf::YieldOp::create(b,
                       linalg::CopyOp::create(b, merged, order).getResults());
  return passes.getResult(0);
}

SmallVector<Value> Sorter::take(TensorOpInterface op, ValueRange payloads) {
  Value order = sort();
  SmallVector<Expr> domain = op.getDomain(b);
  auto inits = llvm::map_to_vector(op->getResultTypes(), [&](Type type) {
    return b.createEmpty(type, domain);
  });
  return b.generate(inits, [&](ValueRange indices) {
    Value position = tensor::ExtractOp::create(b, order, indices);
    SmallVector<Value> source = withIndex(indices, axis, position);
    SmallVector<Value> elements{
        tensor::ExtractOp::create(b, keys, source),
        b.resize(position, getElementTypeOrSelf(op->getResult(1)))};
    for (Value payload : payloads)
      elements.push_back(tensor::ExtractOp::create(b, payload, source));
    return elements;
  });
}

/// Updates `tensors` once for each element of `over`, in row-major order.
static scf::ValueVector updateAllInOrder(
    LinalgBuilder &b, ValueRange tensors, Value over,
    function_ref<scf::ValueVector(ValueRange, ValueRange)> update) {
  auto sizes = llvm::map_to_vector(b.getShape(over),
                                   [&](Expr size) { return b.emit(size); });
  SmallVector<Value> zeros(sizes.size(), b.index(0)),
      ones(sizes.size(), b.index(1));
  return scf::buildLoopNest(b, b.getLoc(), zeros, sizes, ones, tensors,
                            [&](OpBuilder &inner, Location, ValueRange indices,
                                ValueRange current) {
                              OpBuilder::InsertionGuard guard(b);
                              b.restoreInsertionPoint(
                                  inner.saveInsertionPoint());
                              return update(current, indices);
                            })
      .results;
}

static Value updateInOrder(LinalgBuilder &b, Value tensor, Value over,
                           function_ref<Value(Value, ValueRange)> update) {
  return updateAllInOrder(
      b, tensor, over, [&](ValueRange current, ValueRange indices) {
        return scf::ValueVector{update(current[0], indices)};
      })[0];
}

static SmallVector<Value> convertScan(LinalgBuilder &b, ScanOp op,
                                      int64_t axis) {
  auto update = [&](ValueRange states, ValueRange indices) {
    Value one = b.index(1), place = indices[axis];
    Value previous =
        b.apply<arith::SubIOp>(b.apply<arith::MaxSIOp>(place, one), one);
    SmallVector<Value> pair;
    for (Value at : {previous, place})
      for (Value state : states)
        pair.push_back(
            tensor::ExtractOp::create(b, state, withIndex(indices, axis, at)));
    SmallVector<Value> combined =
        op.getKind()
            ? SmallVector<Value>{b.combine(*op.getKind(), pair[0], pair[1])}
            : b.inlineBody(op.getCombiner()[0].front(), pair);
    Value isFirst = b.compare(CmpIPredicate::eq, place, previous);
    scf::ValueVector updated;
    for (auto [number, state] : llvm::enumerate(states)) {
      Value own = pair[states.size() + number];
      updated.push_back(tensor::InsertOp::create(
          b, b.select(isFirst, own, combined[number]), state, indices));
    }
    return updated;
  };
  return updateAllInOrder(b, op.getInputs(), op.getInputs()[0], update);
}

static Value convertScatter(LinalgBuilder &b, ScatterOp op, int64_t axis) {
  Value extent = b.emit(b.getShape(op.getSource())[axis]);
  return updateInOrder(
      b, op.getSource(), op.getIndices(),
      [&](Value result, ValueRange indices) {
        Value target =
            b.resize(tensor::ExtractOp::create(b, op.getIndices(), indices),
                     b.getIndexType());
        cf::AssertOp::create(b, b.isWithin(target, extent),
                             "a scatter's index is out of range");
        Value update = tensor::ExtractOp::create(b, op.getUpdates(), indices);
        return tensor::InsertOp::create(b, update, result,
                                        withIndex(indices, axis, target));
      });
}

Value fuser::convertPut(LinalgBuilder &b, PutOp put) {
  auto place = put.getPlaced().getDefiningOp<PlaceOp>();
  auto write = [&](Value result, ValueRange point) -> Value {
    SmallVector<Value> target(point);
    for (auto [axis, indices] :
         llvm::zip_equal(place.getAxes(), place.getIndices())) {
      target[axis] = b.resize(tensor::ExtractOp::create(b, indices, point),
                              b.getIndexType());
      Value extent = tensor::DimOp::create(b, result, axis);
      cf::AssertOp::create(b, b.isWithin(target[axis], extent),
                           "an index is out of range");
    }
    Value value = tensor::ExtractOp::create(b, place.getUpdates(), point);
    if (std::optional<Combiner> kind = put.getKind())
      value =
          b.combine(*kind, tensor::ExtractOp::create(b, result, target), value);
    return tensor::InsertOp::create(b, value, result, target);
  };
  auto writeIfWanted = [&](Value result, ValueRange point) -> Value {
    if (!place.getMask())
      return write(result, point);
    Value isWanted = tensor::ExtractOp::create(b, place.getMask(), point);
    auto branch = scf::IfOp::create(b, result.getType(), isWanted,
                                    /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.thenBlock());
    scf::YieldOp::create(b, write(result, point));
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, result);
    return branch.getResult(0);
  };
  return updateInOrder(b, put.getDestination(), place.getUpdates(),
                       writeIfWanted);
}

SmallVector<Value> fuser::convertOrderedOp(LinalgBuilder &b, Operation *op,
                                           int64_t axis) {
  if (auto sort = dyn_cast<SortOp>(op))
    return Sorter{b, sort.getKeys(), axis, sort.getDescending(),
                  sort.getIsUnsigned()}
        .take(sort, sort.getPayloads());
  if (auto topk = dyn_cast<TopkOp>(op))
    return Sorter{b, topk.getSource(), axis, !topk.getSmallest(),
                  topk.getIsUnsigned()}
        .take(topk, {});
  if (auto scan = dyn_cast<ScanOp>(op))
    return convertScan(b, scan, axis);
  return {convertScatter(b, cast<ScatterOp>(op), axis)};
}
