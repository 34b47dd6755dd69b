//===- TMTensor.cpp - Converts torch-mlir's sorts, scans and scatters -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Producers.h"

#include "fuser/Dialect/FuserOrderOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

static Results convertScan(Importer &importer, Operation *op) {
  std::optional<int64_t> axis = getAxis(op);
  auto isInclusive = op->getAttrOfType<BoolAttr>("inclusive");
  if (!isWellFormed(op, 3, 2, 1) || !axis || !isInclusive)
    return importer.refuse(kIsMalformed);
  if (!isInclusive.getValue() || !op->getResult(1).use_empty())
    return importer.refuse("it is exclusive, or its accumulator is used");
  Value source = importer.resolve(op->getOperand(0));
  Domain domain(importer, importer.b.getShape(source));
  Value total = domain.extract(source, domain.getIndices());
  Value term = domain.extract(source, domain.getIndices());
  Results next = domain.inlineBody(op->getRegion(0).front(), {total, term});
  if (failed(next) || next->size() != 1)
    return failure();
  std::optional<Accumulation> step =
      domain.matchAccumulation(next->front(), total, total);
  if (!step || step->term != term || !getBuiltIn(step->combiner))
    return importer.refuse(
        "its step is no sum, product, extremum, 'and' or 'or'");
  return Values{importer.b.scan(*getBuiltIn(step->combiner), source, *axis),
                Value()};
}

static Results convertTopk(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  std::optional<int64_t> axis = getAxis(op);
  if (!isWellFormed(op, 3, 2, 1) || !axis ||
      getRank(op->getOperand(1)) != getRank(op->getOperand(0)) ||
      !getElementTypeOrSelf(op->getResult(1)).isInteger(32))
    return importer.refuse("it does not take one tensor and give i32 indices");
  Block &body = op->getRegion(0).front();
  std::optional<Comparison> order =
      body.back().getNumOperands() == 1
          ? matchComparison(body.back().getOperand(0))
          : std::nullopt;
  if (!order ||
      !llvm::equal(body.getArguments(), Values{order->lhs, order->rhs}))
    return importer.refuse("its comparator is not one comparison");
  Value source = importer.resolve(op->getOperand(0));
  Shape shape = b.getShape(source);
  shape[*axis] = b.getShape(importer.resolve(op->getOperand(1)))[*axis];
  return Values(TopkOp::create(b,
                               b.getType(shape, getElementTypeOrSelf(source)),
                               b.getType(shape, b.getI32Type()), source,
                               b.materialize(shape[*axis]), *axis,
                               !order->isGreater, false, order->isUnsigned,
                               IntegerAttr(), SortAlgorithmAttr())
                    ->getResults());
}

/// torch-mlir lists the updates of `torch.scatter` one by one, each with a full
/// index. This finds the shape that they had, in which all components of the
/// index but one are the update's own.
static Shape findListedShape(TensorBuilder &b, Value indices,
                             ArrayRef<Expr> destination) {
  Expr count = b.getShape(indices)[0];
  for (size_t free : llvm::seq(destination.size())) {
    Shape shape(destination);
    shape[free] = b.number(1);
    Expr others = b.multiply(shape);
    shape[free] = others.is(0) ? Expr() : divideExactly(count, others);
    if (!shape[free])
      continue;
    Shape point = createVariables(shape);
    Expr row = linearize(point, shape);
    if (llvm::all_of(llvm::seq(shape.size()), [&](size_t axis) {
          return axis == free ||
                 b.getElement(indices, {row, b.number(axis)}) == point[axis];
        }))
      return shape;
  }
  return {count};
}

static Results convertScatter(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  auto map = op->getAttrOfType<DenseI64ArrayAttr>("dimension_map");
  if (!isWellFormed(op, 3, 1, 1) || !map)
    return importer.refuse(kIsMalformed);
  Value updates = importer.resolve(op->getOperand(0));
  Value indices = importer.resolve(op->getOperand(1));
  Value destination = importer.resolve(op->getOperand(2));
  Shape shape = b.getShape(destination), window = b.getShape(updates);
  if (getRank(indices) != 2 || window.empty() ||
      window.size() > shape.size() + 1 || !areAxes(map, shape.size()) ||
      !isa<IntegerType>(getElementTypeOrSelf(indices)))
    return importer.refuse(kIsMalformed);
  b.check(window[0], Relation::Equal, b.getShape(indices)[0],
          "a scatter has {0} updates, but {1} indices");

  Shape batch{window[0]};
  if (map.size() == int64_t(shape.size()) && llvm::is_sorted(map.asArrayRef()))
    batch = findListedShape(b, indices, shape);
  size_t batchRank = batch.size();
  Shape extents = batch;
  llvm::append_range(extents, llvm::drop_begin(window));
  batch.push_back(b.getShape(indices)[1]);
  indices = b.reshape(indices, batch);

  Domain domain(importer, extents);
  LaneBuilder &s = domain.scalars;
  Value zero = s.integer(s.getIndexType(), 0);
  Write write;
  write.indices.assign(shape.size() + 1 - window.size(), zero);
  llvm::append_range(write.indices, domain.getIndices().drop_front(batchRank));
  for (auto [component, axis] : llvm::enumerate(map.asArrayRef())) {
    Values point = domain.getIndices().take_front(batchRank);
    point.push_back(s.integer(s.getIndexType(), component));
    Value start = s.resize(domain.extract(indices, point), s.getIndexType());
    // torch-mlir passes on PyTorch's negative indices, which count from the
    // end.
    start = s.select(s.compare(arith::CmpIPredicate::slt, start, zero),
                     s.apply<arith::AddIOp>(start, b.materialize(shape[axis])),
                     start);
    write.indices[axis] = s.apply<arith::AddIOp>(write.indices[axis], start);
  }
  Value old = domain.extract(destination, write.indices);
  Value update =
      domain.extract(b.reshape(updates, extents), domain.getIndices());
  return scatterWith(domain, destination, write, op->getRegion(0).front(),
                     {update, old}, old);
}

Results importer::convertTMTensorOp(Importer &importer, Operation *op) {
  StringRef name = op->getName().stripDialect();
  if (name == "scan")
    return convertScan(importer, op);
  if (name == "topk")
    return convertTopk(importer, op);
  if (name == "scatter")
    return convertScatter(importer, op);
  if (name != "sort")
    return failure();
  if (!isWellFormed(op, op->getNumResults(), op->getNumOperands(), 1))
    return importer.refuse(kIsMalformed);
  return convertSort(importer, op->getOperands(), getAxis(op).value_or(-1),
                     op->getRegion(0).front());
}
