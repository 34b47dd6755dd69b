// Scalar maths, written as C++ expressions and built as arith and math ops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_BUILDERS_ELEMENT_H
#define FUSER_BUILDERS_ELEMENT_H

#include "fuser/Builders/FusionBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::fuser::build {

/// A scalar in a formula, such as `1 / (math("exp", -x) + 1)`. One formula
/// serves a `fuser.map`, a combiner and the host, for real and complex numbers.
/// Operands have one type, and a C++ number takes that of the other operand.
struct Element {
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  Element(T number) : Element(Number(number)) {}
  Element(Number number = 0) : dtype(number.dtype), constant(number.value) {}
  Element(FusionBuilder &builder, Value value, DataType dtype)
      : builder(&builder), value(value), dtype(dtype) {}
  /// Creates the constant.
  Element(FusionBuilder &builder, Number number);
  /// The complex number with these parts.
  Element(const Element &real, const Element &imaginary);

  Element re() const { return {*builder, value, getRealType(dtype)}; }
  Element im() const { return {*builder, imaginary, getRealType(dtype)}; }
  /// `other`, with this type if it is a number or lacks an imaginary part.
  Element like(const Element &other) const;
  Element to(DataType other) const;
  Element bitcast(DataType other) const;

  /// Null for a number that has met no other element yet.
  FusionBuilder *builder = nullptr;
  Value value, imaginary;
  DataType dtype;
  std::optional<Real> constant;
};
using Elements = SmallVector<Element, 4>;

/// The op of this name, whose operands and result have one type.
Element createOp(const Twine &name, ArrayRef<Element> operands,
                 arith::FastMathFlags flags = {});
/// The function of this name in the math dialect.
Element math(StringRef name, Element x, ArrayRef<Element> others = {});

Element operator+(Element a, Element b);
Element operator-(Element a, Element b);
Element operator*(Element a, Element b);
Element operator/(Element a, Element b);
/// C's remainder, which has the dividend's sign.
Element operator%(Element a, Element b);
Element operator-(Element x);
Element operator&(Element a, Element b);
Element operator|(Element a, Element b);
Element operator^(Element a, Element b);
Element operator~(Element x);
Element operator<<(Element a, Element b);
/// A logical shift.
Element operator>>(Element a, Element b);
Element operator==(Element a, Element b);
Element operator!=(Element a, Element b);
Element operator<(Element a, Element b);
Element operator<=(Element a, Element b);
Element operator>(Element a, Element b);
Element operator>=(Element a, Element b);

Element select(Element condition, Element ifTrue, Element ifFalse);
Element abs(Element x);
Element isNaN(Element x);
inline Element isFinite(Element x) { return abs(x) < kInfinity; }
Element max(Element a, Element b);
Element min(Element a, Element b);
/// `a * b + c`, rounded once.
Element fma(Element a, Element b, Element c);
/// The quotient inside a function, which need not be correctly rounded.
Element over(Element a, Element b);

/// Maps `formula` over operands that broadcast. Their types stay as they are.
/// Without a tensor among them, the host computes a scalar.
Operand mapAll(ArrayRef<Operand> operands,
               function_ref<Element(ArrayRef<Element>)> formula);

/// The same, for a formula with one parameter for each operand.
template <typename Formula, typename... Operands>
Operand map(Formula formula, Operands... operands) {
  return mapAll({operands...}, [&](ArrayRef<Element> elements) {
    const Element *next = elements.begin();
    return std::apply(formula, std::array{((void)operands, *next++)...});
  });
}

} // namespace mlir::fuser::build

#endif // FUSER_BUILDERS_ELEMENT_H
