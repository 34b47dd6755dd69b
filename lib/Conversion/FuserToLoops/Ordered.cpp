// Builds the stages that sort, select, scan or scatter along an axis.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "KernelEmitter.h"

#include "fuser/Analysis/Rows.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserOrderOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;

namespace mlir::fuser {

/// Builds the row op of one stage. Its regions evaluate the stage's operands on
/// demand, which is how producers fuse into it.
class RowEmitter {
public:
  RowEmitter(KernelEmitter &emitter, const StagePlan &plan);
  void emit();

private:
  void emitSort(bool descending, bool isUnsigned);
  void emitScan(ScanOp scan);
  void emitScatter(ScatterOp scatter);

  /// Fills a region whose arguments are `positions` indices, and then `values`.
  void fill(Region &region, unsigned positions, TypeRange values,
            function_ref<SmallVector<Value>(ValueRange)> build);
  /// Fills a region that reads `tensors`, and gives the types that it yields.
  SmallVector<Type> fillRead(Region &region, ValueRange tensors);
  /// Returns the index of this row's element at a position below `extent`. With
  /// `lanes` above 1 it is that of a whole vector.
  SmallVector<Expr> locate(Value position, Expr extent, int64_t lanes = 1);
  void produce(ArrayRef<Expr> index, ValueRange values);
  /// Stores one element of those of a stage's results that the kernel yields.
  void store(StageOp stage, ArrayRef<Expr> index);

  KernelEmitter &emitter;
  const StagePlan &plan;
  LaneBuilder &b;
  Indexer &indexer;
  TensorOpInterface op;
  int64_t axis;
  RowShape shape;
  Expr length, count;
  ArrayAttr over;
  /// These are the loops' values and the point at the start of the row.
  SmallVector<Expr> indices;
  LoopDomain::Point start;
};

} // namespace mlir::fuser

RowEmitter::RowEmitter(KernelEmitter &emitter, const StagePlan &plan)
    : emitter(emitter), plan(plan), b(emitter.b), indexer(emitter.indexer),
      op(plan.stage.getOp()), axis(*getOrderedAxis(op)),
      shape(getRowShape(plan, emitter.nest, emitter.sizes)),
      length(getRowLength(op, emitter.sizes)),
      count(emitter.sizes.getShape(op->getResult(0))[axis]),
      indices(emitter.getIndices(plan)) {
  over = getParallelTypesAttr(b.getContext(), plan.over);
  for (auto [index, loop] : llvm::zip_equal(indices, plan.domain.getLoops()))
    if (loop.kind == IterKind::Ordered)
      index = emitter.context.getConstant(0);
  start = plan.domain.getPoint(indices);
}

void RowEmitter::emit() {
  TypeSwitch<Operation *>(op)
      .Case([&](SortOp sort) {
        emitSort(sort.getDescending(), sort.getIsUnsigned());
      })
      .Case([&](TopkOp topk) {
        emitSort(!topk.getSmallest(), topk.getIsUnsigned());
      })
      .Case([&](ScanOp scan) { emitScan(scan); })
      .Case([&](ScatterOp scatter) { emitScatter(scatter); });
}

void RowEmitter::emitSort(bool descending, bool isUnsigned) {
  SortAlgorithmAttr algorithm;
  if (shape.algorithm)
    algorithm = SortAlgorithmAttr::get(b.getContext(), *shape.algorithm);
  IntegerAttr bound = shape.bound ? b.getI64IntegerAttr(*shape.bound) : nullptr;
  Value wanted = indexer.getHostValue(count);
  auto row = SortRowOp::create(b, b.getI1Type(), algorithm, wanted,
                               indexer.getHostValue(length), over, shape.items,
                               bound, descending, isUnsigned);
  fillRead(row.getRead(), op->getOperand(0));
  fill(row.getWrite(), 2, getElementTypeOrSelf(op->getOperand(0)),
       [&](ValueRange args) {
         Value rank = args[0], position = args[1];
         SmallVector<Value> results = {
             args[2],
             b.resize(position, getElementTypeOrSelf(op->getResult(1)))};
         if (auto sort = dyn_cast<SortOp>(*op))
           for (Value payload : sort.getPayloads())
             results.push_back(
                 emitter.getElement(payload, locate(position, length)));
         produce(locate(rank, count), results);
         return SmallVector<Value>();
       });
  if (plan.lastBlockOf == &plan)
    emitter.isLastBlock[&plan] = row.getValid();
}

void RowEmitter::emitScan(ScanOp scan) {
  auto row = ScanRowOp::create(
      b, scan.getKindAttr(), indexer.getHostValue(length), over, shape.items,
      scan.getIdentitiesAttr(), scan.getCombiner().size());
  IRMapping mapping;
  for (auto [from, to] : llvm::zip_equal(scan.getCombiner(), row.getCombiner()))
    from.cloneInto(&to, mapping);
  SmallVector<Type> types = fillRead(row.getRead(), scan.getInputs());
  fill(row.getWrite(), 1, types, [&](ValueRange args) {
    produce(locate(args[0], length, shape.lanes), args.drop_front());
    return SmallVector<Value>();
  });
}

void RowEmitter::emitScatter(ScatterOp scatter) {
  Value targets = indexer.getHostValue(count);
  auto row = ScatterRowOp::create(b, targets, indexer.getHostValue(length),
                                  over, shape.items);
  Type type = indexer.indexType;
  fill(row.getRead(), 1, {}, [&](ValueRange args) -> SmallVector<Value> {
    Value target = b.resize(
        emitter.getElement(scatter.getIndices(), locate(args[0], length)),
        b.getI64Type());
    Value isOutside =
        b.compare(arith::CmpIPredicate::uge, target,
                  b.resize(indexer.getValue(count), b.getI64Type()));
    Value isReal = b.both(indexer.getCondition(start.bounds), emitter.isLive);
    FaultOp::create(b, b.both(isOutside, isReal), /*message=*/nullptr);
    return {b.select(isOutside, b.integer(type, -1), b.resize(target, type))};
  });
  fill(row.getWrite(), 2, {}, [&](ValueRange args) {
    SmallVector<Expr> target = locate(args[0], count), update = target;
    Value last = b.apply<arith::SubIOp>(args[1], b.integer(type, 1));
    update[axis] = bounded(indexer.bindData(emitter.context, last), length);
    Value kept = emitter.getElement(scatter.getSource(), target);
    Value updated = emitter.getElement(scatter.getUpdates(), update);
    Value isKept =
        b.compare(arith::CmpIPredicate::eq, args[1], b.integer(type, 0));
    produce(target, b.select(isKept, kept, updated));
    return SmallVector<Value>();
  });
}

void RowEmitter::fill(Region &region, unsigned positions, TypeRange values,
                      function_ref<SmallVector<Value>(ValueRange)> build) {
  Block &body = region.emplaceBlock();
  for (unsigned i = 0; i < positions; ++i)
    body.addArgument(indexer.indexType, b.getLoc());
  for (Type value : values)
    body.addArgument(value, b.getLoc());
  indexer.inScope(&body,
                  [&] { YieldOp::create(b, build(body.getArguments())); });
  indexer.lane = Expr();
}

SmallVector<Type> RowEmitter::fillRead(Region &region, ValueRange tensors) {
  fill(region, 1, {}, [&](ValueRange args) {
    SmallVector<Expr> index = locate(args[0], length, shape.lanes);
    SmallVector<Value> values;
    for (Value tensor : tensors) {
      Type type = getElementTypeOrSelf(tensor);
      if (shape.lanes > 1)
        type = VectorType::get({shape.lanes}, type);
      values.push_back(b.spread(emitter.getElement(tensor, index), type));
    }
    return values;
  });
  return llvm::to_vector(region.front().back().getOperandTypes());
}

SmallVector<Expr> RowEmitter::locate(Value position, Expr extent,
                                     int64_t lanes) {
  ExprContext &context = emitter.context;
  Expr width = context.getConstant(lanes);
  Expr vector = context.createVariable("position", divide(extent, width).first);
  SmallVector<Expr> index = start.result;
  index[axis] = vector * width;
  if (lanes > 1) {
    position =
        b.apply<arith::DivUIOp>(position, b.integer(position.getType(), lanes));
    indexer.lane = context.createVariable("lane", width);
    index[axis] = index[axis] + indexer.lane;
    indexer.fenceLoads();
  }
  indexer.bind(vector, position);
  return index;
}

void RowEmitter::produce(ArrayRef<Expr> index, ValueRange values) {
  for (auto [result, value] :
       llvm::zip_equal(plan.stage.getResults(), values)) {
    if (plan.isBuffered &&
        llvm::any_of(result.getUsers(), llvm::IsaPred<TensorOpInterface>)) {
      SmallVector<Bound> bounds =
          emitter.getElection(plan, /*withinBlock=*/true);
      Expr slot = emitter.getSlot(plan, plan.allocated, indices, bounds) *
                      getRowCapacity(plan, emitter.sizes) +
                  index[axis];
      auto buffer = emitter.getAllocation(plan, result.getResultNumber());
      indexer.store(buffer.buffer, buffer.base + slot, bounds, value);
    }
    emitter.freshResults[result] = value;
  }
  store(plan.stage, index);
  for (const StagePlan *follower : plan.epilogue)
    store(follower->stage, index);
  emitter.freshResults.clear();
}

void RowEmitter::store(StageOp stage, ArrayRef<Expr> index) {
  SmallVector<Bound> bounds = emitter.getElection(plan, /*withinBlock=*/false);
  llvm::append_range(bounds, start.bounds);
  for (OpOperand &use : stage->getUses())
    if (isa<YieldOp>(use.getOwner()))
      emitter.storeGlobal(emitter.kernel.getResult(use.getOperandNumber()),
                          index, bounds, emitter.getElement(use.get(), index),
                          emitter.isLive);
}

void KernelEmitter::emitOrdered(const StagePlan &plan) {
  RowEmitter(*this, plan).emit();
}

Value KernelEmitter::loadOrdered(const StagePlan &plan, unsigned result,
                                 ArrayRef<Expr> index) {
  TensorOpInterface op = plan.stage.getOp();
  int64_t axis = *getOrderedAxis(op);
  Expr rank = index[axis].withoutBounds();
  SmallVector<Bound> bounds = {{rank, sizes.getShape(op->getResult(0))[axis]}};
  Expr row =
      getSlot(plan, plan.allocated, plan.domain.getLoopIndices(index), bounds);
  // Only the block that finished a selection has written its buffer.
  if (plan.lastBlockOf == &plan) {
    Value missing =
        b.select(isLastBlock.lookup(&plan), b.integer(indexer.indexType, 0),
                 b.integer(indexer.indexType, 1));
    bounds.push_back(
        {indexer.bindData(context, missing), context.getConstant(1)});
  }
  Allocation allocation = getAllocation(plan, result);
  return indexer.load(
      allocation.buffer,
      allocation.base + row * getRowCapacity(plan, sizes) + rank, bounds);
}
