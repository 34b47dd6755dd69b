// Follows an element back to the elements that it is computed from.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/Reads.h"

#include "fuser/Dialect/FuserScheduleOps.h"

using namespace mlir;
using namespace mlir::fuser;

TensorOpInterface fuser::getProducer(Value tensor) {
  if (auto stage = tensor.getDefiningOp<StageOp>())
    return stage.getOp();
  return tensor.getDefiningOp<TensorOpInterface>();
}

bool fuser::isCollective(TensorOpInterface op) {
  return isa<ReductionOpInterface>(*op) ||
         llvm::is_contained(op.getIterKinds(), IterKind::Ordered);
}

static SmallVector<int64_t> findAxes(TensorOpInterface op, bool areReduced) {
  SmallVector<int64_t> axes;
  for (auto [axis, kind] : llvm::enumerate(op.getIterKinds()))
    if ((kind == IterKind::Reduction) == areReduced)
      axes.push_back(static_cast<int64_t>(axis));
  return axes;
}

SmallVector<int64_t> fuser::getKeptAxes(TensorOpInterface op) {
  return findAxes(op, /*areReduced=*/false);
}

SmallVector<int64_t> fuser::getReducedAxes(TensorOpInterface op) {
  return findAxes(op, /*areReduced=*/true);
}

bool fuser::isTensor(Value value) {
  return isa<RankedTensorType>(value.getType());
}

SmallVector<Expr> fuser::createVariables(ArrayRef<Expr> extents) {
  return llvm::map_to_vector(extents, [](Expr extent) {
    ExprContext &context = extent.getContext();
    return extent.is(1) ? context.getConstant(0)
                        : context.createVariable("i", extent);
  });
}

SmallVector<Expr> fuser::getPointOf(TensorOpInterface op, ArrayRef<Expr> result,
                                    const Sizes &sizes) {
  if (!isCollective(op))
    return SmallVector<Expr>(result);
  SmallVector<Expr> point = createVariables(op.getDomain(sizes));
  const Expr *next = result.begin();
  for (auto [index, kind] : llvm::zip_equal(point, op.getIterKinds())) {
    if (kind == IterKind::Iteration)
      index = *next;
    next += kind != IterKind::Reduction;
  }
  return point;
}

void fuser::walkReads(TensorOpInterface op, ArrayRef<Expr> point,
                      const Sizes &sizes,
                      function_ref<bool(Value, ArrayRef<Expr>)> visit) {
  DenseSet<std::pair<Value, const Expr *>> seen;
  SmallVector<std::pair<TensorOpInterface, SmallVector<Expr>>> work;
  work.emplace_back(op, point);
  for (size_t next = 0; next < work.size(); ++next) {
    auto [reader, at] = std::move(work[next]);
    for (OpOperand &operand : reader->getOpOperands()) {
      Value tensor = operand.get();
      if (!isTensor(tensor))
        continue;
      ArrayRef<Expr> index = sizes.getContext().getList(
          reader.getAccess(operand.getOperandNumber(), at, sizes).indices);
      if (!seen.insert({tensor, index.data()}).second || !visit(tensor, index))
        continue;
      if (TensorOpInterface producer = getProducer(tensor))
        work.emplace_back(producer, getPointOf(producer, index, sizes));
    }
  }
}
