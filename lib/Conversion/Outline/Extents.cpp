// The extents of fusible tensors, in terms of what is known without them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Extents.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;
using namespace mlir::fuser;

bool fuser::isKernelScalar(Type type) {
  return type.isIndex() || (type.isIntOrFloat() &&
                            isKernelTensor(RankedTensorType::get({}, type)));
}

/// `--fuser-normalize` makes a map of such an op.
static bool isElementwise(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         OpTrait::hasElementwiseMappableTraits(op) &&
         llvm::all_of(op->getResultTypes(), isKernelTensor) &&
         llvm::all_of(op->getOperandTypes(), [](Type type) {
           return isKernelTensor(type) || isKernelScalar(type);
         });
}

bool fuser::isFusible(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isKernelTensor(constant.getType());
  return isa<TensorOpInterface, PutOp, ForeignOp>(op) || isElementwise(op);
}

bool fuser::holdsTensors(Operation *root) {
  auto visit = [](Operation *op) {
    return llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) ||
                   llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return root->walk(visit).wasInterrupted();
}

void fuser::eraseDeadScalars(func::FuncOp function) {
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isa_and_present<FuserDialect, arith::ArithDialect, math::MathDialect>(
            op->getDialect()) &&
        llvm::none_of(op->getResults(), isTensor) && isOpTriviallyDead(op))
      op->erase();
  });
}

Extents::Extents(func::FuncOp function)
    : sizes(function, SizeAnalysis::Unvisited()) {
  // Asking in order keeps the recursion shallow, however long the function.
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (!isFusible(op))
      return WalkResult::advance();
    for (Value result : op->getResults())
      (void)sizes.getShape(result);
    return WalkResult::skip();
  });
}

Value Extents::build(OpBuilder &builder, Location loc, Value tensor,
                     int64_t axis) {
  auto read = [&](OpBuilder &b, Location at,
                  const SizeAnalysis::Definition &definition) {
    Value source = definition.source;
    if (definition.kind != SizeAnalysis::Definition::Extent)
      return SizeMaterializer::readFromTensors(b, at, definition);
    while (source.getDefiningOp() && isElementwise(source.getDefiningOp()))
      source = *llvm::find_if(source.getDefiningOp()->getOperands(), isTensor);
    return source == definition.source
               ? SizeMaterializer::readFromTensors(b, at, definition)
               : build(b, at, source, definition.axis);
  };
  return SizeMaterializer(sizes, read)
      .get(builder, loc, sizes.getShape(tensor)[axis]);
}

void Extents::replaceDims() {
  sizes.getFunction().walk([&](DimOp dim) {
    Operation *producer = dim.getSource().getDefiningOp();
    OpBuilder builder(dim);
    if (producer && isFusible(producer))
      dim.replaceAllUsesWith(build(builder, dim.getLoc(), dim.getSource(),
                                   dim.getAxisAttr().getInt()));
  });
}
