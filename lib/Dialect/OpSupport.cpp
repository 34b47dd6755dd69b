// What the ops' verifiers, parsers and printers share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "OpSupport.h"

#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SmallSet.h"

using namespace mlir;
using namespace mlir::fuser;

LogicalResult fuser::verifyAxes(Operation *op, ArrayRef<int64_t> axes,
                                int64_t rank) {
  llvm::SmallSet<int64_t, 8> seen;
  for (int64_t axis : axes) {
    if (axis < 0 || axis >= rank)
      return op->emitOpError("axis ")
             << axis << " is out of range for rank " << rank;
    if (!seen.insert(axis).second)
      return op->emitOpError("axis ") << axis << " is listed twice";
  }
  return success();
}

LogicalResult fuser::verifyShape(Operation *op, const Twine &what, Value value,
                                 ArrayRef<int64_t> expected) {
  ArrayRef<int64_t> shape = getStaticShape(value);
  if (shape.size() != expected.size())
    return op->emitOpError(what)
           << " has rank " << shape.size() << ", but rank " << expected.size()
           << " is expected";
  for (auto [axis, found, wanted] : llvm::enumerate(shape, expected))
    if (ShapedType::isStatic(found) && ShapedType::isStatic(wanted) &&
        found != wanted)
      return op->emitOpError(what)
             << " has extent " << found << " on axis " << axis << ", but "
             << wanted << " is expected";
  return success();
}

LogicalResult fuser::verifyMixedList(Operation *op, StringRef what,
                                     ArrayRef<int64_t> entries,
                                     ValueRange operands, size_t count) {
  if (entries.size() != count)
    return op->emitOpError("has ") << entries.size() << " " << what << ", but "
                                   << count << " are expected";
  if (static_cast<size_t>(llvm::count(entries, ShapedType::kDynamic)) !=
      operands.size())
    return op->emitOpError("needs one operand for each of its dynamic ")
           << what;
  return success();
}

LogicalResult fuser::verifyScalarBody(Operation *op, Region &body,
                                      TypeRange arguments, TypeRange results) {
  if (TypeRange(body.getArgumentTypes()) != arguments)
    return op->emitOpError("has a body that takes (")
           << TypeRange(body.getArgumentTypes()) << "), but (" << arguments
           << ") is expected";
  auto yield = dyn_cast<YieldOp>(body.front().getTerminator());
  if (!yield || TypeRange(yield.getOperandTypes()) != results)
    return op->emitOpError("has a body that must end in a 'fuser.yield' of (")
           << results << ")";
  return success();
}

std::string fuser::describe(Value value, StringRef fallback) {
  std::string name = getTensorName(value);
  return name.empty() ? fallback.str() : name;
}

SmallVector<int64_t> fuser::getMapWithout(Value operand,
                                          ArrayRef<int64_t> axes) {
  SmallVector<int64_t> map = detail::getIdentityMap(operand);
  for (int64_t axis : axes)
    map[axis] = kNoAxis;
  return map;
}

SmallVector<Expr> fuser::getMixed(const Sizes &sizes, ArrayRef<int64_t> entries,
                                  ValueRange operands) {
  auto operand = operands.begin();
  return llvm::map_to_vector(entries, [&](int64_t entry) {
    return ShapedType::isDynamic(entry) ? sizes.get(*operand++)
                                        : sizes.getContext().getConstant(entry);
  });
}

/// The op that computes a tensor, if it is a view.
static TensorOpInterface getView(Value tensor) {
  auto stage = tensor.getDefiningOp<StageOp>();
  auto op = stage ? stage.getOp() : tensor.getDefiningOp<TensorOpInterface>();
  return op && op->hasTrait<View>() ? op : TensorOpInterface();
}

Access fuser::getDataAccess(TensorOpInterface op, unsigned operand,
                            int64_t axis, ArrayRef<Expr> index,
                            const Sizes &sizes) {
  Access access = detail::getMappedAccess(op, operand, index, sizes);
  if (operand != 0)
    return access;
  // The position comes from the data, so it is opaque. It is made to depend on
  // the element of that data, since it may differ wherever that element does.
  ExprContext &context = sizes.getContext();
  Expr varying = context.getConstant(0);
  for (Value positions : op->getOperands().drop_front()) {
    SmallVector<Expr> at(index);
    while (TensorOpInterface view = getView(positions)) {
      at = view.getAccess(0, at, sizes).indices;
      positions = view->getOperand(0);
    }
    if (!at.empty())
      varying = varying + linearize(at, sizes.getShape(positions));
  }
  Expr position = context.getAtom(
      Atom::Element, varying,
      context.createVariable(describe(op->getOperand(1), "indices"), {}));
  access.indices[axis] =
      bounded(position, sizes.getShape(op->getOperand(0))[axis]);
  return access;
}
