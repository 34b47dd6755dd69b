//===- LinalgBuilder.cpp - Builds linalg in place of one op ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LinalgBuilder.h"

#include "fuser/Dialect/FuserOps.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::fuser;
using arith::CmpIPredicate;

Expr LinalgBuilder::createSymbol(Value value, Interval range) const {
  Expr symbol = expressions.createSymbol("s" + Twine(values.size()), range);
  values[symbol] = value;
  return symbol;
}

ArrayRef<Expr> LinalgBuilder::getShape(Value tensor) const {
  if (auto known = shapes.find(tensor); known != shapes.end())
    return known->second;
  // At the tensor's definition, a size comes before anything that may need it.
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfterValue(tensor);
  SmallVector<Expr> shape;
  for (auto [axis, size] :
       llvm::enumerate(cast<ShapedType>(tensor.getType()).getShape()))
    shape.push_back(ShapedType::isStatic(size)
                        ? expressions.getConstant(size)
                        : createSymbol(tensor::DimOp::create(builder, getLoc(),
                                                             tensor, axis),
                                       Interval::atLeast(0)));
  return shapes[tensor] = expressions.getList(shape);
}

Expr LinalgBuilder::get(OpFoldResult size) const {
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return expressions.getConstant(*constant);
  Expr &symbol = symbols[cast<Value>(size)];
  if (!symbol)
    symbol = createSymbol(cast<Value>(size), Interval{});
  return symbol;
}

Value LinalgBuilder::emit(const Atom &atom) {
  if (atom.kind == Atom::Symbol || atom.kind == Atom::Variable)
    return values.at(atom.self);
  Value lhs = emit(atom.lhs);
  if (atom.kind == Atom::Bounded || atom.kind == Atom::Sum)
    return lhs;
  assert(atom.kind != Atom::Element && "only a gather's own read has those");
  if (atom.kind == Atom::Clamped)
    return createOrFold<arith::MaxSIOp>(
        createOrFold<arith::MinSIOp>(lhs, emit(atom.rhs - 1)), index(0));
  Value rhs = emit(atom.rhs);
  return atom.kind == Atom::Quotient ? createOrFold<arith::DivUIOp>(lhs, rhs)
                                     : createOrFold<arith::RemUIOp>(lhs, rhs);
}

Value LinalgBuilder::emit(Expr expr) {
  Value sum = index(0);
  for (const Term &term : expr.getTerms()) {
    Value product = index(term.coefficient);
    for (const Atom *factor : term.factors)
      product = createOrFold<arith::MulIOp>(emit(*factor), product);
    sum = createOrFold<arith::AddIOp>(product, sum);
  }
  return sum;
}

Value LinalgBuilder::isWithin(Value position, Value extent) {
  return compare(CmpIPredicate::ult, position, extent);
}

void LinalgBuilder::emitCheck(Value lhs, Relation relation, Value rhs,
                              StringRef message) {
  auto describe = [](Value size) {
    std::optional<int64_t> constant = getConstantIntValue(size);
    return constant ? std::to_string(*constant) : "?";
  };
  std::string text = formatCheckMessage(message, describe(lhs), describe(rhs));
  auto require = [&](CmpIPredicate predicate, Value lhs, Value rhs) {
    Value holds = createOrFold<arith::CmpIOp>(predicate, lhs, rhs);
    if (!matchPattern(holds, m_One()))
      cf::AssertOp::create(*this, holds, text);
  };
  if (relation != Relation::MultipleOf)
    return require(relation == Relation::Equal ? CmpIPredicate::eq
                                               : CmpIPredicate::sle,
                   lhs, rhs);
  require(CmpIPredicate::sgt, rhs, index(0));
  require(CmpIPredicate::eq, createOrFold<arith::RemSIOp>(lhs, rhs), index(0));
}

Value LinalgBuilder::createEmpty(Type type, ArrayRef<Expr> shape) {
  auto tensor = cast<RankedTensorType>(type);
  SmallVector<Value> sizes;
  for (auto [axis, size] : llvm::enumerate(shape))
    if (tensor.isDynamicDim(axis))
      sizes.push_back(emit(size));
  return tensor::EmptyOp::create(*this, tensor, sizes);
}

Value LinalgBuilder::castTo(Value tensor, Type type) {
  if (tensor.getType() == type)
    return tensor;
  return tensor::CastOp::create(*this, type, tensor);
}

ValueRange LinalgBuilder::createGeneric(ValueRange inputs, ValueRange inits,
                                        ArrayRef<AffineMap> maps,
                                        ArrayRef<utils::IteratorType> iterators,
                                        BodyBuilder buildBody) {
  auto generic = linalg::GenericOp::create(*this, inits.getTypes(), inputs,
                                           inits, maps, iterators);
  InsertionGuard guard(*this);
  Block *body = createBlock(&generic.getRegion());
  for (Value operand : generic.getOperands())
    body->addArgument(getElementTypeOrSelf(operand), getLoc());
  SmallVector<Value> indices;
  for (size_t loop = 0; loop < iterators.size(); ++loop)
    indices.push_back(linalg::IndexOp::create(*this, loop));
  linalg::YieldOp::create(*this, buildBody(indices, body->getArguments()));
  return generic.getResults();
}

ValueRange LinalgBuilder::generate(
    ValueRange inits, function_ref<SmallVector<Value>(ValueRange)> buildBody) {
  int64_t rank = cast<ShapedType>(inits[0].getType()).getRank();
  return createGeneric(
      {}, inits, SmallVector(inits.size(), getMultiDimIdentityMap(rank)),
      SmallVector(rank, utils::IteratorType::parallel),
      [&](ValueRange indices, ValueRange) { return buildBody(indices); });
}

Value LinalgBuilder::ifOrZero(Value condition, Type type,
                              function_ref<Value()> inside) {
  if (!condition)
    return inside();
  auto branch = scf::IfOp::create(*this, type, condition, true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(*this, inside());
  setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(*this, constant(type, 0));
  return branch.getResult(0);
}
