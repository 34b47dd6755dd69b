// Makes foreign ops of those that the caller will compute.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Extents.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Conversion/Outline/Passes.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERCLAIMOPS
#include "fuser/Conversion/Outline/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

static StringRef getCallee(Operation *op) {
  auto call = dyn_cast<func::CallOp>(op);
  return call ? call.getCallee() : op->getName().getStringRef();
}

static FailureOr<Value> buildExtent(OpBuilder &b, OpResult result,
                                    int64_t axis) {
  Operation *op = result.getOwner();
  if (auto tied = dyn_cast<DestinationStyleOpInterface>(op))
    return b.createOrFold<tensor::DimOp>(
        op->getLoc(), tied.getTiedOpOperand(result)->get(), axis);
  if (op->hasTrait<OpTrait::Elementwise>())
    return b.createOrFold<tensor::DimOp>(
        op->getLoc(), *llvm::find_if(op->getOperands(), isTensor), axis);
  ReifiedRankedShapedTypeDims shapes;
  if (failed(reifyResultShapes(b, op, shapes)))
    return op->emitOpError("does not say what extent axis ")
           << axis << " of result " << result.getResultNumber()
           << " has; write a fuser.foreign with sizes in its place";
  return getValueOrCreateConstantIndexOp(
      b, op->getLoc(), shapes[result.getResultNumber()][axis]);
}

static LogicalResult claim(Operation *op) {
  for (Type type : llvm::concat<Type>(llvm::to_vector(op->getOperandTypes()),
                                      llvm::to_vector(op->getResultTypes())))
    if (!isKernelTensor(type) && !isKernelScalar(type))
      return op->emitOpError("cannot be a foreign op: the runtime has no "
                             "values of type ")
             << type;
  llvm::SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  if (!captured.empty() || op == &op->getBlock()->back())
    return op->emitOpError("cannot be a foreign op: it must be computed from "
                           "its operands and attributes alone");

  ImplicitLocOpBuilder b(op->getLoc(), op);
  SmallVector<Type> types;
  SmallVector<Value> sizes;
  for (OpResult result : op->getResults()) {
    auto type = dyn_cast<RankedTensorType>(result.getType());
    if (!type)
      type = RankedTensorType::get(
          {}, result.getType().isIndex() ? b.getI64Type() : result.getType());
    types.push_back(type);
    for (int64_t axis : llvm::seq(type.getRank())) {
      if (!type.isDynamicDim(axis))
        continue;
      FailureOr<Value> extent = buildExtent(b, result, axis);
      if (failed(extent))
        return failure();
      sizes.push_back(*extent);
    }
  }

  NamedAttrList options(isa<func::CallOp>(op)
                            ? op->getDiscardableAttrDictionary()
                            : op->getAttrDictionary());
  // An op that is not registered keeps its properties in one attribute.
  if (!op->isRegistered())
    if (auto properties =
            dyn_cast_if_present<DictionaryAttr>(op->getPropertiesAsAttribute()))
      for (NamedAttribute property : properties)
        options.set(property.getName(), property.getValue());
  auto foreign = ForeignOp::create(
      b, types, getCallee(op), op->getOperands(), sizes, /*strided=*/true,
      !isMemoryEffectFree(op),
      options.empty() ? nullptr : options.getDictionary(b.getContext()));

  for (auto [result, tensor] :
       llvm::zip_equal(op->getResults(), foreign.getOutputs())) {
    Value value = tensor;
    if (value.getType() != result.getType())
      value = tensor::ExtractOp::create(b, value, ValueRange());
    if (result.getType().isIndex())
      value = arith::IndexCastOp::create(b, result.getType(), value);
    result.replaceAllUsesWith(value);
  }
  op->erase();
  return success();
}

namespace {

struct ClaimOps : fuser::impl::FuserClaimOpsBase<ClaimOps> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<Operation *> claimed;
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isa<ModuleOp, func::FuncOp, RegionBranchOpInterface>(op))
        return WalkResult::advance();
      // The ops in any other region compute one element, inside a kernel.
      if (op->getParentOfType<func::FuncOp>() &&
          llvm::is_contained(ops, getCallee(op)))
        claimed.push_back(op);
      return WalkResult::skip();
    });
    for (Operation *op : claimed)
      if (failed(claim(op)))
        return signalPassFailure();
  }
};

} // namespace
