// Builds elementwise maths on a mix of scalars and vectors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/LaneBuilder.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

Type LaneBuilder::withElement(Type like, Type element) {
  auto vector = dyn_cast<VectorType>(like);
  return vector ? vector.clone(element) : element;
}

Value LaneBuilder::constant(TypedAttr value) {
  return arith::ConstantOp::create(*this, value);
}

Value LaneBuilder::constant(Type type, double value) {
  Type element = getElementTypeOrSelf(type);
  if (isa<FloatType>(element))
    return constant(getFloatAttr(element, value));
  return integer(element, static_cast<int64_t>(value));
}

Value LaneBuilder::integer(Type type, int64_t value) {
  Type element = getElementTypeOrSelf(type);
  unsigned width = element.isIndex() ? 64 : element.getIntOrFloatBitWidth();
  return constant(getIntegerAttr(
      element, APInt(64, value, /*isSigned=*/true).sextOrTrunc(width)));
}

Value LaneBuilder::spread(Value value, Type like) {
  if (!isa<VectorType>(like) || isa<VectorType>(value.getType()))
    return value;
  return vector::BroadcastOp::create(*this, withElement(like, value.getType()),
                                     value);
}

SmallVector<Value> LaneBuilder::unify(ArrayRef<Value> values) {
  const Value *vector = llvm::find_if(
      values, [](Value value) { return isa<VectorType>(value.getType()); });
  return llvm::map_to_vector(values, [&](Value value) {
    return vector == values.end() ? value : spread(value, vector->getType());
  });
}

Value LaneBuilder::combineLanes(Combiner kind, Value value) {
  Value total = getLane(value, 0);
  if (auto type = dyn_cast<VectorType>(value.getType()))
    for (int64_t lane : llvm::seq<int64_t>(1, type.getNumElements()))
      total = combine(kind, total, getLane(value, lane));
  return total;
}

Value LaneBuilder::getLane(Value value, int64_t lane) {
  if (!value || !isa<VectorType>(value.getType()))
    return value;
  if (auto elements = value.getDefiningOp<vector::FromElementsOp>())
    return elements.getElements()[lane];
  return vector::ExtractOp::create(*this, value, lane);
}

Value LaneBuilder::compare(arith::CmpIPredicate predicate, Value lhs,
                           Value rhs) {
  SmallVector<Value> operands = unify({lhs, rhs});
  return arith::CmpIOp::create(*this, predicate, operands[0], operands[1]);
}

Value LaneBuilder::compare(arith::CmpFPredicate predicate, Value lhs,
                           Value rhs) {
  SmallVector<Value> operands = unify({lhs, rhs});
  return arith::CmpFOp::create(*this, predicate, operands[0], operands[1]);
}

Value LaneBuilder::select(Value condition, Value ifTrue, Value ifFalse) {
  if (!condition)
    return ifTrue;
  SmallVector<Value> arms =
      unify({spread(ifTrue, condition.getType()), ifFalse});
  return arith::SelectOp::create(*this, condition, arms[0], arms[1]);
}

Value LaneBuilder::both(Value lhs, Value rhs) {
  if (!lhs || !rhs || lhs == rhs)
    return lhs ? lhs : rhs;
  return apply<arith::AndIOp>(lhs, rhs);
}

Value LaneBuilder::negate(Value condition) {
  return apply<arith::XOrIOp>(condition, integer(getI1Type(), 1));
}

Value LaneBuilder::resize(Value value, Type type) {
  Type from = getElementTypeOrSelf(value);
  if (from == type)
    return value;
  if (from.isIndex() || type.isIndex())
    return convert<arith::IndexCastOp>(value, type);
  return from.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth()
             ? convert<arith::ExtSIOp>(value, type)
             : convert<arith::TruncIOp>(value, type);
}

Value LaneBuilder::combine(Combiner kind, Value lhs, Value rhs) {
  bool isFloat = isa<FloatType>(getElementTypeOrSelf(lhs));
  switch (kind) {
  case Combiner::Add:
    return isFloat ? apply<arith::AddFOp>(lhs, rhs)
                   : apply<arith::AddIOp>(lhs, rhs);
  case Combiner::Mul:
    return isFloat ? apply<arith::MulFOp>(lhs, rhs)
                   : apply<arith::MulIOp>(lhs, rhs);
  case Combiner::Max:
    return isFloat ? apply<arith::MaximumFOp>(lhs, rhs)
                   : apply<arith::MaxSIOp>(lhs, rhs);
  case Combiner::Min:
    return isFloat ? apply<arith::MinimumFOp>(lhs, rhs)
                   : apply<arith::MinSIOp>(lhs, rhs);
  case Combiner::UMax:
    return apply<arith::MaxUIOp>(lhs, rhs);
  case Combiner::UMin:
    return apply<arith::MinUIOp>(lhs, rhs);
  case Combiner::And:
    return apply<arith::AndIOp>(lhs, rhs);
  case Combiner::Or:
    return apply<arith::OrIOp>(lhs, rhs);
  }
  llvm_unreachable("unknown combiner");
}

TypedAttr fuser::getIdentity(Combiner kind, Type type) {
  if (auto real = dyn_cast<FloatType>(type)) {
    if (kind == Combiner::Max || kind == Combiner::Min)
      return FloatAttr::get(type, APFloat::getInf(real.getFloatSemantics(),
                                                  kind == Combiner::Max));
    return FloatAttr::get(type, kind == Combiner::Mul ? 1.0 : 0.0);
  }
  unsigned width = type.getIntOrFloatBitWidth();
  switch (kind) {
  case Combiner::Mul:
    return IntegerAttr::get(type, APInt(width, 1));
  case Combiner::Max:
    return IntegerAttr::get(type, APInt::getSignedMinValue(width));
  case Combiner::Min:
    return IntegerAttr::get(type, APInt::getSignedMaxValue(width));
  case Combiner::UMin:
  case Combiner::And:
    return IntegerAttr::get(type, APInt::getAllOnes(width));
  default:
    return IntegerAttr::get(type, APInt::getZero(width));
  }
}

SmallVector<Value> LaneBuilder::inlineBody(Block &body, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(body.getArguments(), arguments);
  auto lookup = [&](Operation *op) {
    return llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return mapping.lookup(operand);
    });
  };
  for (Operation &op : body.without_terminator()) {
    SmallVector<Value> operands = unify(lookup(&op));
    Operation *copy = insert(op.cloneWithoutRegions());
    copy->setOperands(operands);
    for (OpResult result : copy->getResults())
      if (!operands.empty())
        result.setType(withElement(operands[0].getType(), result.getType()));
    mapping.map(op.getResults(), copy->getResults());
  }
  return lookup(body.getTerminator());
}
