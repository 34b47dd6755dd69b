// The unary, binary and ternary ops: a promotion rule and a formula each.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "fuser/Dialect/FuserOps.h"

namespace mlir::fuser::build {

namespace {
/// The type that an op converts its operands to.
enum Promotion {
  /// Their common type, and at least float32 if it is a float.
  Common,
  /// The same, and integers become float32.
  Floats,
  /// As `Common`, after each is rounded to their common type.
  Rounded,
  /// As `Rounded`, and integers are widened until the constants fit.
  Compared,
  /// Their common type, which must not be a float.
  Integers,
  Bools,
  /// Their common type, which must be a float.
  Exact,
};
using Formula = std::function<Element(ArrayRef<Element>)>;
} // namespace

static DataType getPromoted(Promotion rule, ArrayRef<Operand> operands) {
  FusionBuilder &b = operands.front()->builder;
  DataType dtype = rule == Bools ? Bool : getResultType(operands);
  b.require(rule != Integers || getKind(dtype) <= Kind::Integer,
            "expected integers or bools, but got {0}", dtype);
  if (rule == Exact) {
    b.require(isFloat(dtype) && getWidth(dtype) >= 16,
              "expected floats of 16 bits or more, but got {0}", dtype);
    return dtype;
  }
  if (rule == Floats && getKind(dtype) < Kind::Float)
    return llvm::any_of(operands, [](Operand x) { return x->isTensor; }) ? F32
                                                                         : F64;
  if (rule == Compared && isInteger(dtype)) {
    auto [low, high] = getRange(dtype);
    for (Operand x : operands)
      if (!x->isTensor && !(x->constant >= low && x->constant <= high))
        dtype = promote(dtype, x->dtype);
  }
  return getComputeType(dtype);
}

/// Keeps arithmetic on sizes in the form that the size passes understand.
static std::optional<Size> foldSizes(StringRef name,
                                     ArrayRef<Operand> operands) {
  if (operands.size() != 2 || !llvm::all_of(operands, [](Operand x) {
        return x->dtype == I64 && (x->constant || x->value.getType().isIndex());
      }))
    return std::nullopt;
  FusionBuilder &b = operands[0]->builder;
  Size lhs = b.getSize(operands[0]), rhs = b.getSize(operands[1]);
  if (name == "add" || name == "sub" || name == "mul")
    return name == "add" ? lhs + rhs : name == "sub" ? lhs - rhs : lhs * rhs;
  if (name == "minimum" || name == "maximum")
    return name == "minimum" ? minimum(lhs, rhs) : maximum(lhs, rhs);
  if (rhs.value <= 0)
    return std::nullopt;
  if (name == "floor_divide" || (name == "div" && isAtMost(0, lhs)))
    return lhs / rhs;
  if (name == "ceil_div")
    return lhs.isStatic() ? llvm::divideCeilSigned(lhs.value, rhs.value)
                          : (lhs + (rhs - 1)) / rhs;
  return std::nullopt;
}

/// Compares a uint64 with a signed integer, though no type holds both.
static Element compareAcrossSigns(const Formula &compare, Element a,
                                  Element b) {
  Element withSign = isUnsigned(a.dtype) ? b : a, zero = withSign.like(0);
  Element ifNegative =
      isUnsigned(a.dtype) ? compare({zero, b}) : compare({a, zero});
  Element otherwise = compare({a.to(U64), b.to(U64)});
  return select(withSign < 0, ifNegative, otherwise);
}

static Operand buildElementwise(StringRef name, Promotion rule,
                                const Formula &formula,
                                MutableArrayRef<Operand> operands) {
  if (std::optional<Size> size = foldSizes(name, operands))
    return operands[0]->builder.scalar(*size);
  DataType dtype = getPromoted(rule, operands);
  if (rule == Compared && dtype == I64 &&
      (operands[0]->dtype == U64 || operands[1]->dtype == U64))
    return mapAll(operands, [&](ArrayRef<Element> x) {
      return compareAcrossSigns(formula, x[0], x[1]);
    });
  // A bfloat16 tensor of 0.1 equals the number 0.1, as it does in PyTorch.
  DataType common = getResultType(operands);
  if ((common == F16 || common == BF16) &&
      (rule == Rounded || rule == Compared))
    for (Operand &x : operands)
      x = cast(x, common);
  for (Operand &x : operands)
    x = cast(x, dtype);
  return mapAll(operands, formula);
}

/// A name without parameters gets `arg`, or `lhs` and `rhs`.
static void addFormula(Table &table, StringRef signature, size_t arity,
                       Promotion rule, Formula formula, StringRef summary,
                       OnComplex onComplex) {
  table.group = arity == 1 ? "Unary" : arity == 2 ? "Binary" : "Ternary";
  const char *parameters = arity == 1   ? "(arg)"
                           : arity == 2 ? "(lhs, rhs)"
                                        : "";
  Entry &entry =
      table.addEntry(signature.str() + parameters, summary, onComplex);
  entry.resultType = "operand";
  for (Parameter &parameter : entry.parameters)
    parameter.type = "operand";
  entry.build = [=, &entry](FusionBuilder &b, ArrayRef<Argument> given) {
    Reader reader(b);
    SmallVector<Operand> operands;
    for (auto [parameter, argument] : llvm::zip(entry.parameters, given)) {
      reader.name = parameter.name;
      reader.read(argument, operands.emplace_back());
    }
    return b.hasFailed()
               ? b.fail("")
               : buildElementwise(entry.name, rule, formula, operands);
  };
}

template <typename... Es, size_t... Is>
static Formula unpack(Element (*formula)(Es...), std::index_sequence<Is...>) {
  return [=](ArrayRef<Element> x) { return formula(x[Is]...); };
}

template <typename... Es>
static void addFormula(Table &table, StringRef signature, Promotion rule,
                       Element (*formula)(Es...), StringRef summary,
                       OnComplex onComplex) {
  addFormula(table, signature, sizeof...(Es), rule,
             unpack(formula, std::index_sequence_for<Es...>()), summary,
             onComplex);
}

static Element isInfinite(Element x) {
  return isComplex(x.dtype) ? isInfinite(x.re()) | isInfinite(x.im())
                            : abs(x) == kInfinity;
}

static Element isNotFinite(Element x) {
  return isComplex(x.dtype) ? isNotFinite(x.re()) | isNotFinite(x.im())
                            : ~isFinite(x);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
static Element tanhGelu(Element x) {
  double scale = -2 * std::sqrt(2 / llvm::numbers::pi);
  return over(x, math("exp", x * fma(x * x, 0.044715 * scale, scale)) + 1);
}

/// Each end is exact at its own weight.
static Element lerp(Element start, Element end, Element weight) {
  Element gap = end - start;
  return select(abs(weight) < 0.5, fma(weight, gap, start),
                fma(-gap, 1 - weight, end));
}

static Element ceilDivide(Element a, Element b) {
  Element isInexact = (formulas::fmod(a, b) != 0).to(a.dtype);
  return floorDivide(a, b) + isInexact;
}

/// The extreme that prefers a number to NaN.
static Element getExtreme(bool isMax, Element a, Element b) {
  if (isFloat(a.dtype))
    return createOp(isMax ? "arith.maxnumf" : "arith.minnumf", {a, b});
  return isMax ? max(a, b) : min(a, b);
}

static void addMathFunctions(Table &table) {
  auto add = [&](StringRef name, StringRef summary,
                 OnComplex onComplex = kAccept) {
    auto formula = [=](ArrayRef<Element> x) { return math(name, x[0]); };
    addFormula(table, name, 1, Floats, formula, summary, onComplex);
  };
  add("acos", "The inverse cosine.");
  add("acosh", "The inverse hyperbolic cosine.");
  add("asin", "The inverse sine.");
  add("asinh", "The inverse hyperbolic sine.");
  add("atan", "The inverse tangent.");
  add("atanh", "The inverse hyperbolic tangent.");
  add("cos", "The cosine.");
  add("cosh", "The hyperbolic cosine.");
  add("exp", "e to the power.");
  add("exp2", "2 to the power.");
  add("expm1", "`exp(arg) - 1`, accurate near 0.");
  add("log", "The natural logarithm.");
  add("log10", "The logarithm to base 10.");
  add("log1p", "`log(1 + arg)`, accurate near 0.");
  add("log2", "The logarithm to base 2.");
  add("rsqrt", "`1 / sqrt(arg)`.");
  add("sin", "The sine.");
  add("sinh", "The hyperbolic sine.");
  add("sqrt", "The square root.");
  add("tan", "The tangent.");
  add("tanh", "The hyperbolic tangent.");
  add("erf", "The error function.", OnComplex::Refuse);
  add("erfc", "`1 - erf(arg)`, accurate in the tail.", OnComplex::Refuse);

  auto addRounding = [&](StringRef name, StringRef op, StringRef summary) {
    auto formula = [=](ArrayRef<Element> x) {
      return isFloat(x[0].dtype) ? math(op, x[0]) : x[0];
    };
    addFormula(table, name, 1, Common, formula, summary, OnComplex::Refuse);
  };
  addRounding("ceil", "ceil", "Rounds up.");
  addRounding("floor", "floor", "Rounds down.");
  addRounding("round", "roundeven", "Rounds to nearest, ties to even.");
  addRounding("trunc", "trunc", "Rounds toward zero.");
}

static void addFormulas(Table &table) {
  using E = Element;
  using namespace formulas;
  // The ops for real numbers, and those that take complex ones too.
  auto real = [&](StringRef name, Promotion rule, auto f, StringRef summary) {
    addFormula(table, name, rule, +f, summary, OnComplex::Refuse);
  };
  auto any = [&](StringRef name, Promotion rule, auto f, StringRef summary) {
    addFormula(table, name, rule, +f, summary, kAccept);
  };

  // clang-format off
  any("abs", Common, [](E x) { return abs(x); }, "The magnitude.");
  any("neg", Common, [](E x) { return -x; }, "The negative.");
  any("reciprocal", Floats, [](E x) { return 1 / x; }, "`1 / arg`.");
  any("sigmoid", Floats, [](E x) { return over(x.like(1), math("exp", -x) + 1); }, "`1 / (1 + exp(-arg))`.");
  real("silu", Floats, [](E x) { return over(x, math("exp", -x) + 1); }, "`arg * sigmoid(arg)`.");
  real("gelu", Floats, [](E x) { return x * 0.5 * (math("erf", x * std::sqrt(0.5)) + 1); }, "GELU, through `erf`.");
  real("tanh_gelu", Floats, tanhGelu, "GELU's tanh approximation.");
  real("relu", Common, [](E x) { return max(x, 0); }, "`maximum(arg, 0)`.");
  real("erfinv", Floats, erfinv, "The inverse of `erf`.");
  real("erfcinv", Floats, erfcinv, "The inverse of `erfc`.");
  real("lgamma", Floats, formulas::lgamma, "`log(abs(tgamma(arg)))`.");
  real("tgamma", Floats, formulas::tgamma, "The gamma function.");
  real("frac", Floats, [](E x) { return x - math("trunc", x); }, "`arg - trunc(arg)`.");
  real("sign", Common, [](E x) { return select(x > 0, x.like(1), select(x < 0, x.like(-1), 0)); }, "-1, 0 or 1; 0 for NaN.");
  real("signbit", Common, signBit, "Whether the sign is set.");
  any("isfinite", Floats, [](E x) { return ~isNotFinite(x); }, "Neither infinite nor NaN.");
  any("isinf", Floats, isInfinite, "Whether it is infinite.");
  any("isnan", Floats, isNaN, "Whether it is NaN.");
  real("isneginf", Floats, [](E x) { return x == -kInfinity; }, "Whether it is -inf.");
  real("isposinf", Floats, [](E x) { return x == kInfinity; }, "Whether it is +inf.");
  any("logical_not", Bools, [](E x) { return ~x; }, "Whether it is zero.");
  real("bitwise_not", Integers, [](E x) { return ~x; }, "Flips every bit.");

  any("add", Common, [](E a, E b) { return a + b; }, "The sum.");
  any("sub", Common, [](E a, E b) { return a - b; }, "The difference.");
  any("mul", Common, [](E a, E b) { return a * b; }, "The product.");
  any("div", Common, formulas::divide, "The quotient; that of integers is truncated.");
  any("truediv", Floats, [](E a, E b) { return a / b; }, "The quotient, as a float.");
  real("floor_divide", Common, floorDivide, "Python's `//`.");
  real("ceil_div", Integers, ceilDivide, "The quotient, rounded up.");
  real("remainder", Rounded, formulas::remainder, "Python's `%`.");
  real("fmod", Rounded, formulas::fmod, "The remainder with the sign of `lhs`.");
  real("mod", Rounded, formulas::fmod, "C's `%`, which is `fmod`.");
  any("pow", Common, power, "`lhs` to the power `rhs`.");
  real("atan2", Floats, [](E y, E x) { return math("atan2", y, x); }, "The angle of (`rhs`, `lhs`).");
  real("copysign", Floats, [](E a, E b) { return math("copysign", a, b); }, "`lhs` with the sign of `rhs`.");
  real("nextafter", Exact, nextAfter, "The next float after `lhs`, toward `rhs`.");
  real("maximum", Common, max, "The greater; NaN if either is.");
  real("minimum", Common, min, "The lesser; NaN if either is.");
  real("fmax", Common, [](E a, E b) { return getExtreme(true, a, b); }, "The greater; if one is NaN, the other.");
  real("fmin", Common, [](E a, E b) { return getExtreme(false, a, b); }, "The lesser; if one is NaN, the other.");
  real("hypot", Floats, formulas::hypot, "`sqrt(lhs**2 + rhs**2)`, without overflow.");
  real("gcd", Integers, gcd, "The greatest common divisor.");
  any("eq", Compared, [](E a, E b) { return a == b; }, "`lhs == rhs`.");
  any("ne", Compared, [](E a, E b) { return a != b; }, "`lhs != rhs`.");
  real("lt", Compared, [](E a, E b) { return a < b; }, "`lhs < rhs`.");
  real("le", Compared, [](E a, E b) { return a <= b; }, "`lhs <= rhs`.");
  real("gt", Compared, [](E a, E b) { return a > b; }, "`lhs > rhs`.");
  real("ge", Compared, [](E a, E b) { return a >= b; }, "`lhs >= rhs`.");
  any("logical_and", Bools, [](E a, E b) { return a & b; }, "Whether both are nonzero.");
  any("logical_or", Bools, [](E a, E b) { return a | b; }, "Whether either is nonzero.");
  any("logical_xor", Bools, [](E a, E b) { return a ^ b; }, "Whether just one is nonzero.");
  real("bitwise_and", Integers, [](E a, E b) { return a & b; }, "`lhs & rhs`.");
  real("bitwise_or", Integers, [](E a, E b) { return a | b; }, "`lhs | rhs`.");
  real("bitwise_xor", Integers, [](E a, E b) { return a ^ b; }, "`lhs ^ rhs`.");
  real("bitwise_left_shift", Integers, [](E a, E b) { return shift("arith.shli", a, b); }, "`lhs << rhs`.");
  real("bitwise_right_shift", Integers, [](E a, E b) { return shift(isUnsigned(a.dtype) ? "arith.shrui" : "arith.shrsi", a, b); }, "`lhs >> rhs`, keeping the sign.");
  real("logical_right_shift", Integers, [](E a, E b) { return shift("arith.shrui", a, b); }, "`lhs >> rhs`, filling with zeros.");

  any("fma(lhs, rhs, term)", Common, fma, "`lhs * rhs + term`, rounded once.");
  any("add_alpha(lhs, rhs, alpha)", Common, [](E a, E b, E k) { return fma(b, k, a); }, "`lhs + alpha * rhs`.");
  any("sub_alpha(lhs, rhs, alpha)", Common, [](E a, E b, E k) { return fma(b, -k, a); }, "`lhs - alpha * rhs`.");
  any("addcmul(arg, lhs, rhs, alpha)", Common, [](E x, E a, E b, E k) { return fma(k * a, b, x); }, "`arg + alpha * lhs * rhs`.");
  any("lerp(start, end, weight)", Floats, lerp, "`start + weight * (end - start)`.");
  real("threshold(arg, threshold, value)", Rounded, [](E x, E t, E v) { return select(x <= t, v, x); }, "`value` where `arg <= threshold`, else `arg`.");
  // clang-format on
}

static Operand mapFlagged(StringRef op, arith::FastMathFlags flags, Operand x,
                          Operand y) {
  DataType dtype = getPromoted(Floats, {x, y});
  return mapAll({cast(x, dtype), cast(y, dtype)},
                [&](ArrayRef<Element> xs) { return createOp(op, xs, flags); });
}

Operand share(Operand total, Operand count) {
  return mapFlagged("arith.divf", arith::FastMathFlags::arcp, total, count);
}

Operand estimate(Operand x, Operand y) {
  return mapFlagged("arith.divf", arith::FastMathFlags::afn, x, y);
}

Operand terms(Operand x, Operand y) {
  return mapFlagged("arith.mulf", arith::FastMathFlags::contract, x, y);
}

Operand choose(Operand condition, Operand x, Operand y, DataType dtype) {
  x = cast(x, dtype);
  return map(select, condition, x, cast(y, dtype));
}

static Operand where(Operand condition, Operand x, Operand y) {
  condition->builder.require(condition->dtype == Bool,
                             "the condition must be Bool, but is {0}",
                             condition->dtype);
  DataType dtype = getPromoted(Common, {x, y});
  auto isDouble = [](Operand x) { return x->dtype == F64 && !x->isLiteral; };
  if (dtype == F64 && condition->isTensor && !isDouble(x) && !isDouble(y))
    dtype = F32;
  return choose(condition, x, y, dtype);
}

static Operand clamp(Operand x, std::optional<Operand> low,
                     std::optional<Operand> high) {
  x = low ? apply("maximum", x, *low) : x;
  return high ? apply("minimum", x, *high) : x;
}

static Operand complexOf(Operand real, Operand imaginary) {
  DataType dtype = getPromoted(Floats, {real, imaginary});
  real = cast(real, dtype);
  Operand z = makeComplex(real, cast(imaginary, dtype));
  // There may be no op that reads both parts.
  for (int64_t axis : llvm::seq(z->getRank()))
    z->builder.check(z->real->shape.at(axis), Relation::Equal,
                     z->imaginary->shape.at(axis),
                     "the parts have sizes {0} and {1} on axis " + Twine(axis));
  return z;
}

static Tensor print(Tensor x, StringRef label) {
  return x->builder.create<PrintOp>(x->dtype, x->shape,
                                    label.empty() ? StringRef(x->name) : label,
                                    x.getValue());
}

static Tensor assertThat(Tensor x, Tensor condition, StringRef message) {
  Value isTrue = stretch(condition, x->shape).getValue();
  return x->builder.create<AssertOp>(x->dtype, x->shape, x.getValue(), isTrue,
                                     message);
}

void addElementwise(Table &table) {
  addMathFunctions(table);
  addFormulas(table);
  auto set = [](Operand x) -> Operand { return x->isTensor ? copy(x) : x; };

  table.group = "Unary";
  table.add("cast(arg, dtype)", cast,
            "Converts to `dtype`. A float becomes an integer by truncation.",
            kAccept);
  table.add("set(arg)", set, "A copy, which a schedule can place on its own.",
            kEachPart);
  table.add("segment_set(arg)", set,
            "`set`. Fuser chooses its own cuts between kernels.", kEachPart);
  table.add("print(arg, label='')", print,
            "`arg`, whose elements the kernel prints as it computes them.");
  table.add(
      "real(arg)", [](Operand x) { return x->real ? x->real : x; },
      "The real part.", kAccept);
  table.add(
      "imag(arg)", [](Operand x) { return getParts(x)[1]; },
      "The imaginary part.", kAccept);
  table.add(
      "isreal(arg)", [](Operand x) { return apply("eq", getParts(x)[1], 0); },
      "Whether the imaginary part is zero.", kAccept);
  table.add(
      "conj(arg)",
      [](Operand x) { return x->real ? map(complex::conjugate, x) : x; },
      "The complex conjugate.", kAccept);
  table.group = "Binary";
  table.add("complex(real, imag)", complexOf,
            "The complex number with these parts.");
  table.group = "Ternary";
  table.add("where(condition, x, y)", where,
            "`x` where `condition` holds, else `y`.", kAccept);
  table.add("clamp(arg, min=None, max=None)", clamp,
            "`minimum(maximum(arg, min), max)`.");
  table.group = "";
  table.add("choose(condition, x, y, dtype)", choose);
  table.add("require(arg, condition, message)", assertThat);
  table.add("result_type(operands)", getResultType);
  table.add("terms(lhs, rhs)", terms);
}

} // namespace mlir::fuser::build
