// Scalar maths, and the ops that map it over tensors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "fuser/Dialect/FuserOps.h"

namespace mlir::fuser::build {

using arith::CmpFPredicate;
using arith::CmpIPredicate;
using arith::FastMathFlags;

Element::Element(FusionBuilder &b, Number number) {
  Number wide = number.to(getComputeType(number.dtype));
  Value value =
      arith::ConstantOp::create(b.ir, wide.getAttr(b.ir.getContext()));
  *this = Element(b, value, wide.dtype).to(number.dtype);
  constant = number.value;
}

Element::Element(const Element &real, const Element &imaginary)
    : builder(real.builder), value(real.value), imaginary(imaginary.value),
      dtype(getComplexType(real.dtype)) {}

Element Element::like(const Element &other) const {
  if (isComplex(dtype) && !isComplex(other.dtype))
    return {re().like(other), re().like(0)};
  if (other.builder || !builder)
    return other;
  return {*builder, Number(*other.constant, other.dtype).to(dtype)};
}

template <typename Op>
static Element convert(const Element &x, DataType dtype) {
  Type type = getType(x.value.getContext(), dtype);
  return {*x.builder, Op::create(x.builder->ir, type, x.value), dtype};
}

Element Element::bitcast(DataType other) const {
  if (getType(value.getContext(), other) == value.getType())
    return {*builder, value, other};
  return convert<arith::BitcastOp>(*this, other);
}

Element Element::to(DataType other) const {
  if (other == dtype)
    return *this;
  // Narrow floats convert to and from float32 alone, as they do in PyTorch.
  if ((getComputeType(dtype) != dtype || getComputeType(other) != other) &&
      dtype != F32 && other != F32)
    return to(F32).to(other);
  if (other == Bool)
    return *this != 0;
  bool widens = getWidth(other) > getWidth(dtype);
  if (isFloat(dtype) && isFloat(other))
    return widens ? convert<arith::ExtFOp>(*this, other)
                  : convert<arith::TruncFOp>(*this, other);
  if (isFloat(other))
    return isUnsigned(dtype) ? convert<arith::UIToFPOp>(*this, other)
                             : convert<arith::SIToFPOp>(*this, other);
  if (isFloat(dtype) && getWidth(other) < 32)
    return to(I32).to(other);
  if (isFloat(dtype))
    return isUnsigned(other) ? convert<arith::FPToUIOp>(*this, other)
                             : convert<arith::FPToSIOp>(*this, other);
  if (getWidth(other) == getWidth(dtype))
    return bitcast(other);
  if (!widens)
    return convert<arith::TruncIOp>(*this, other);
  return isUnsigned(dtype) ? convert<arith::ExtUIOp>(*this, other)
                           : convert<arith::ExtSIOp>(*this, other);
}

/// The one of two operands that gives a number its type.
static const Element &getModel(const Element &a, const Element &b) {
  return a.builder && !isComplex(b.dtype) ? a : b;
}

static bool areComplex(const Element &a, const Element &b) {
  return isComplex(a.dtype) || isComplex(b.dtype);
}

Element createOp(const Twine &name, ArrayRef<Element> operands,
                 FastMathFlags flags) {
  const Element &model = getModel(operands.front(), operands.back());
  ImplicitLocOpBuilder &ir = model.builder->ir;
  OperationState state(ir.getLoc(), name.str());
  for (const Element &operand : operands)
    state.addOperands(model.like(operand).value);
  state.addTypes(model.value.getType());
  if (flags != FastMathFlags::none)
    state.addAttribute("fastmath", ir.getAttr<arith::FastMathFlagsAttr>(flags));
  return {*model.builder, ir.OpBuilder::create(state)->getResult(0),
          model.dtype};
}

Element math(StringRef name, Element x, ArrayRef<Element> others) {
  if (isComplex(x.dtype))
    return complex::math(name, x);
  // These have a quicker form, which is good enough for 16 bits.
  static constexpr StringLiteral kCoarse[] = {"erf", "exp",  "exp2",
                                              "log", "log2", "tanh"};
  bool isCoarse = x.builder->isCoarse && llvm::is_contained(kCoarse, name);
  Elements operands{x};
  llvm::append_range(operands, others);
  return createOp("math." + name, operands,
                  isCoarse ? FastMathFlags::afn : FastMathFlags::none);
}

/// The arith op for floats, for signed or for unsigned integers.
static Element byType(StringRef real, StringRef withSign, StringRef noSign,
                      const Element &a, const Element &b) {
  DataType dtype = getModel(a, b).dtype;
  StringRef name = isUnsigned(dtype) ? noSign : withSign;
  return createOp("arith." + (isFloat(dtype) ? real : name), {a, b});
}

Element operator+(Element a, Element b) {
  if (!areComplex(a, b))
    return byType("addf", "addi", a.dtype == Bool ? "ori" : "addi", a, b);
  if (!isComplex(a.dtype))
    std::swap(a, b);
  if (!isComplex(b.dtype))
    return {a.re() + b, a.im()};
  return {a.re() + b.re(), a.im() + b.im()};
}

Element operator-(Element a, Element b) {
  if (areComplex(a, b))
    return a + -b;
  const Element &model = getModel(a, b);
  model.builder->require(model.dtype != Bool,
                         "cannot subtract or negate bools; use logical ops");
  return byType("subf", "subi", "subi", a, b);
}

Element operator-(Element x) {
  if (!x.builder)
    return Number(-*x.constant, x.dtype);
  if (isComplex(x.dtype))
    return {-x.re(), -x.im()};
  return isFloat(x.dtype) ? createOp("arith.negf", x) : 0 - x;
}

Element operator*(Element a, Element b) {
  if (areComplex(a, b))
    return complex::multiply(a, b);
  return byType("mulf", "muli", a.dtype == Bool ? "andi" : "muli", a, b);
}

Element operator/(Element a, Element b) {
  return areComplex(a, b) ? complex::divide(a, b)
                          : byType("divf", "divsi", "divui", a, b);
}

Element operator%(Element a, Element b) {
  return byType("remf", "remsi", "remui", a, b);
}

Element max(Element a, Element b) {
  return byType("maximumf", "maxsi", "maxui", a, b);
}

Element min(Element a, Element b) {
  return byType("minimumf", "minsi", "minui", a, b);
}

Element operator&(Element a, Element b) {
  return createOp("arith.andi", {a, b});
}
Element operator|(Element a, Element b) {
  return createOp("arith.ori", {a, b});
}
Element operator^(Element a, Element b) {
  return createOp("arith.xori", {a, b});
}
Element operator<<(Element a, Element b) {
  return createOp("arith.shli", {a, b});
}
Element operator>>(Element a, Element b) {
  return createOp("arith.shrui", {a, b});
}
Element operator~(Element x) { return x ^ -1; }

Element fma(Element a, Element b, Element c) {
  return isFloat(a.dtype) ? math("fma", a, {b, c}) : a * b + c;
}

Element over(Element a, Element b) {
  if (areComplex(a, b))
    return a / b;
  bool isCoarse = getModel(a, b).builder->isCoarse;
  return createOp("arith.divf", {a, b},
                  isCoarse ? FastMathFlags::afn : FastMathFlags::arcp);
}

Element abs(Element x) {
  if (isComplex(x.dtype))
    return complex::length(x);
  if (isFloat(x.dtype))
    return math("absf", x);
  return isUnsigned(x.dtype) ? x : select(x < 0, -x, x);
}

static Element compare(CmpFPredicate real, CmpIPredicate withSign,
                       CmpIPredicate noSign, Element a, Element b) {
  const Element &model = getModel(a, b);
  FusionBuilder &builder = *model.builder;
  Value lhs = model.like(a).value, rhs = model.like(b).value;
  if (isFloat(model.dtype))
    return {builder, arith::CmpFOp::create(builder.ir, real, lhs, rhs), Bool};
  CmpIPredicate predicate = isUnsigned(model.dtype) ? noSign : withSign;
  return {builder, arith::CmpIOp::create(builder.ir, predicate, lhs, rhs),
          Bool};
}

using F = CmpFPredicate;
using I = CmpIPredicate;

Element operator<(Element a, Element b) {
  return compare(F::OLT, I::slt, I::ult, a, b);
}
Element operator<=(Element a, Element b) {
  return compare(F::OLE, I::sle, I::ule, a, b);
}
Element operator>(Element a, Element b) {
  return compare(F::OGT, I::sgt, I::ugt, a, b);
}
Element operator>=(Element a, Element b) {
  return compare(F::OGE, I::sge, I::uge, a, b);
}

Element operator==(Element a, Element b) {
  if (!isComplex(a.dtype))
    return compare(F::OEQ, I::eq, I::eq, a, b);
  b = a.like(b);
  return (a.re() == b.re()) & (a.im() == b.im());
}

Element operator!=(Element a, Element b) {
  return isComplex(a.dtype) ? ~(a == b) : compare(F::UNE, I::ne, I::ne, a, b);
}

Element isNaN(Element x) {
  return isComplex(x.dtype) ? isNaN(x.re()) | isNaN(x.im())
                            : compare(F::UNO, I::ne, I::ne, x, x);
}

Element select(Element condition, Element ifTrue, Element ifFalse) {
  const Element &model = getModel(ifTrue, ifFalse);
  Element a = model.like(ifTrue), b = model.like(ifFalse);
  if (isComplex(a.dtype))
    return {select(condition, a.re(), b.re()),
            select(condition, a.im(), b.im())};
  return {
      *a.builder,
      arith::SelectOp::create(a.builder->ir, condition.value, a.value, b.value),
      a.dtype};
}

//===----------------------------------------------------------------------===//
// Maps
//===----------------------------------------------------------------------===//

using Formula = function_ref<Element(ArrayRef<Element>)>;

/// Runs `formula` on the constants of `operands`, and `values` for the others.
static Element evaluate(Formula formula, ArrayRef<Operand> operands,
                        ValueRange values) {
  FusionBuilder &b = operands.front()->builder;
  auto value = values.begin();
  Elements elements;
  for (Operand x : operands)
    elements.push_back(x->constant ? Element(b, Number(*x->constant, x->dtype))
                                   : Element(b, *value++, x->dtype));
  Element result = formula(elements);
  return result.builder ? result : elements.front().like(result);
}

/// The body's one op, if it can be applied to the tensors themselves.
static Operation *getSoleOp(Block &body, ValueRange inputs, Value result) {
  bool suits = llvm::hasSingleElement(body) && result.getDefiningOp() &&
               llvm::all_of(inputs.getTypes(), llvm::IsaPred<TensorType>) &&
               llvm::none_of(body.getArguments(),
                             [](Value value) { return value.use_empty(); });
  return suits ? &body.front() : nullptr;
}

static Operand mapReal(ArrayRef<Operand> operands, Formula formula) {
  FusionBuilder &b = operands.front()->builder;
  Shape shape = getCommonShape(operands);
  SmallVector<Operand> variables;
  for (Operand x : operands)
    if (!x->constant)
      variables.push_back(x->isTensor ? stretch(x, shape) : x);
  auto inputs = llvm::map_to_vector(variables, std::mem_fn(&Operand::getValue));
  if (b.hasFailed())
    return b.fail("");
  if (llvm::none_of(operands, [](Operand x) { return x->isTensor; })) {
    Element result = evaluate(formula, operands, inputs);
    return b.addNode(result.dtype, result.value);
  }

  auto body = std::make_unique<Block>();
  for (Value input : inputs)
    body->addArgument(getElementTypeOrSelf(input), b.ir.getLoc());
  Element result;
  b.buildIsolated(*body, [&] {
    result = evaluate(formula, operands, body->getArguments());
  });
  if (b.hasFailed())
    return b.fail("");
  if (Operation *op = getSoleOp(*body, inputs, result.value)) {
    op->remove();
    for (auto [argument, input] : llvm::zip_equal(body->getArguments(), inputs))
      argument.replaceAllUsesWith(input);
    result.value.setType(
        RankedTensorType::get(shape.getStatic(), result.value.getType()));
    return b.addNode(result.dtype, b.ir.insert(op)->getResult(0), shape);
  }
  b.buildIsolated(*body, [&] { YieldOp::create(b.ir, result.value); });
  Tensor mapped = b.create<MapOp>(result.dtype, shape, inputs);
  mapped->value.getDefiningOp()->getRegion(0).push_back(body.release());
  return mapped;
}

/// Each part of a complex result is a map of its own, of the operands' parts.
Operand mapAll(ArrayRef<Operand> operands, Formula formula) {
  SmallVector<Operand> parts;
  for (Operand x : operands)
    parts.append(x->real ? SmallVector{x->real, x->imaginary} : SmallVector{x});
  bool givesComplex = false;
  auto mapPart = [&](bool isImaginary) {
    return mapReal(parts, [&](ArrayRef<Element> given) {
      Elements elements;
      for (Operand x : operands) {
        elements.push_back(x->real ? Element(given[0], given[1]) : given[0]);
        given = given.drop_front(x->real ? 2 : 1);
      }
      Element result = formula(elements);
      givesComplex = isComplex(result.dtype);
      return !givesComplex ? result : isImaginary ? result.im() : result.re();
    });
  };
  Operand real = mapPart(false);
  return givesComplex ? makeComplex(real, mapPart(true)) : real;
}

} // namespace mlir::fuser::build
