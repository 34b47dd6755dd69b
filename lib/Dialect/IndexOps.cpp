// The ops that write or combine elements at places that the data names.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserIndexOps.h"

#include "OpSupport.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserIndexOps.cpp.inc"

void FuserDialect::registerIndexOps() {
  addOperations<
#define GET_OP_LIST
#include "fuser/Dialect/FuserIndexOps.cpp.inc"
      >();
}

//===----------------------------------------------------------------------===//
// PlaceOp and PutOp
//===----------------------------------------------------------------------===//

PutOp fuser::getPut(Value placed) {
  for (Operation *user : placed.getUsers())
    if (auto put = dyn_cast<PutOp>(user); put && put.getPlaced() == placed)
      return put;
  return nullptr;
}

LogicalResult PlaceOp::verify() {
  if (getIndices().size() != getAxes().size() || getAxes().empty())
    return emitOpError("needs one tensor of indices for each of its axes, and "
                       "at least one");
  ArrayRef<int64_t> shape = getStaticShape(getUpdates());
  for (auto [number, operand] : llvm::enumerate(getOperands()))
    if (failed(verifyShape(*this, "operand " + Twine(number), operand, shape)))
      return failure();
  if (!isa<StageOp>((*this)->getParentOp()) &&
      llvm::any_of(getResult().getUsers(), [&](Operation *user) {
        return !isa<DimOp>(user) && user != getPut(getResult());
      }))
    return emitOpError("may be read only by one fuser.put");
  return failure(failed(verifyAxes(*this, getAxes(), getRank(getUpdates()))) ||
                 failed(verifyShape(*this, "the result", getResult(), shape)));
}

LogicalResult PutOp::verify() {
  if (!isa_and_present<PlaceOp, KernelOp>(getPlaced().getDefiningOp()) ||
      getPlaced() == getDestination())
    return emitOpError("needs updates that come from a fuser.place");
  if (getRank(getPlaced()) != getRank(getDestination()))
    return emitOpError("has updates of rank ")
           << getRank(getPlaced()) << " for a destination of rank "
           << getRank(getDestination());
  Type element = getType().getElementType();
  if (std::optional<Combiner> kind = getKind();
      kind && (!(element.isInteger(32) || element.isInteger(64)) ||
               !llvm::is_contained(
                   {Combiner::Add, Combiner::Max, Combiner::Min}, *kind)))
    return emitOpError("can combine only i32 and i64, by add, max or min");
  return success();
}

//===----------------------------------------------------------------------===//
// ReduceRangeOp
//===----------------------------------------------------------------------===//

LogicalResult ReduceRangeOp::verify() {
  if (failed(verifyAxes(*this, getAxisAttr().getInt(), getRank(getBegin()))))
    return failure();
  if (getKind() > Combiner::Min && isa<FloatType>(getType().getElementType()))
    return emitOpError("can apply '")
           << stringifyCombiner(getKind()) << "' only to integers";
  SmallVector<int64_t> shape(getStaticShape(getBegin()));
  if (failed(verifyShape(*this, "the ends", getEnd(), shape)) ||
      failed(verifyShape(*this, "the result", getResult(), shape)))
    return failure();
  shape[getAxis()] = ShapedType::kDynamic;
  return verifyShape(*this, "the source", getSource(), shape);
}

SmallVector<int64_t> ReduceRangeOp::getAxisMap(unsigned operand,
                                               const Sizes & /*sizes*/) {
  if (operand == getSourceMutable().getOperandNumber())
    return getMapWithout(getSource(), getAxisAttr().getInt());
  return detail::getIdentityMap(getBegin());
}

Access ReduceRangeOp::getAccess(unsigned operand, ArrayRef<Expr> index,
                                const Sizes &sizes) {
  return getDataAccess(*this, operand, getAxisAttr().getInt(), index, sizes);
}

SmallVector<Value> ReduceRangeOp::buildElements(ElementBuilder &builder) {
  Value begin = builder.read(1);
  return {builder.reduceAt(0, getAxisAttr().getInt(), begin, builder.read(2),
                           getKind())};
}
