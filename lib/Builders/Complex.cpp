// The maths of complex elements, as pairs of real ones.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::fuser::build {

using llvm::numbers::ln10;
using llvm::numbers::ln2;

Element complex::multiply(Element a, Element b) {
  if (!isComplex(a.dtype))
    std::swap(a, b);
  if (!isComplex(b.dtype))
    return {a.re() * b, a.im() * b};
  return {a.re() * b.re() - a.im() * b.im(), a.re() * b.im() + a.im() * b.re()};
}

Element complex::divide(Element a, Element b) {
  if (!isComplex(b.dtype))
    return {a.re() / b, a.im() / b};
  a = b.like(a);
  // Scaling keeps the squares of the divisor's parts in range.
  Element scale = max(abs(b.re()), abs(b.im())), unit = b / scale;
  Element quotient = a / scale * conjugate(unit) /
                     (unit.re() * unit.re() + unit.im() * unit.im());
  return select(scale == 0, a / scale, quotient);
}

Element complex::conjugate(Element z) { return {z.re(), -z.im()}; }

Element complex::length(Element z) {
  Element a = abs(z.re()), b = abs(z.im()), large = max(a, b);
  Element ratio = select(large == 0, 0, min(a, b) / large);
  Element result = large * build::math("sqrt", ratio * ratio + 1);
  return select((a == kInfinity) | (b == kInfinity), kInfinity, result);
}

static Element timesI(Element z) { return {-z.im(), z.re()}; }
static Element overI(Element z) { return {z.im(), -z.re()}; }

static Element exp(Element z) {
  Element size = math("exp", z.re());
  Element im = select(z.im() == 0, z.im(), size * math("sin", z.im()));
  return {size * math("cos", z.im()), im};
}

static Element expm1(Element z) {
  Element half = math("sin", z.im() * 0.5);
  return {math("expm1", z.re()) * math("cos", z.im()) - half * half * 2,
          exp(z).im()};
}

static Element log(Element z) {
  return {math("log", abs(z)), math("atan2", z.im(), z.re())};
}

static Element log1p(Element z) {
  Element plain = log(z + 1);
  Element near = math("log1p", z.re() * (z.re() + 2) + z.im() * z.im()) * 0.5;
  return {select(abs(z) < 0.5, near, plain.re()), plain.im()};
}

static Element sqrt(Element z) {
  Element large = math("sqrt", abs(z.re()) * 0.5 + abs(z) * 0.5);
  Element small = select(large == 0, 0, abs(z.im()) / (large * 2));
  Element isRight = z.re() >= 0;
  Element im = math("copysign", select(isRight, small, large), z.im());
  return {select(isRight, large, small), im};
}

static Element sinh(Element z) {
  return {math("sinh", z.re()) * math("cos", z.im()),
          math("cosh", z.re()) * math("sin", z.im())};
}

static Element cosh(Element z) {
  return {math("cosh", z.re()) * math("cos", z.im()),
          math("sinh", z.re()) * math("sin", z.im())};
}

static Element tanh(Element z) {
  Element a = math("tanh", z.re()), b = math("tan", z.im());
  Element secant = 1 / math("cosh", z.re());
  return Element{a * (b * b + 1), b * secant * secant} / (a * a * b * b + 1);
}

// The inverse functions are in Kahan's forms, which do not cancel.

static Element asin(Element z) {
  Element low = sqrt(1 - z), high = sqrt(z + 1);
  return {math("atan2", z.re(), (low * high).re()),
          math("asinh", (complex::conjugate(low) * high).im())};
}

static Element acos(Element z) {
  Element low = sqrt(1 - z), high = sqrt(z + 1);
  Element im = math("asinh", (complex::conjugate(high) * low).im());
  return {math("atan2", low.re(), high.re()) * 2, im};
}

static Element acosh(Element z) {
  Element low = sqrt(z - 1), high = sqrt(z + 1);
  return {math("asinh", (complex::conjugate(low) * high).re()),
          math("atan2", low.im(), high.re()) * 2};
}

static Element atanh(Element z) { return (log1p(z) - log1p(-z)) * 0.5; }

Element complex::power(Element base, Element exponent) {
  Element general = exp(exponent * log(base));
  Element atZero =
      select((base == 0) & (exponent.re() > 0), base.like(0), general);
  return select(exponent == 0, base.like(1), atZero);
}

Element complex::math(StringRef name, Element z) {
  return llvm::StringSwitch<Element (*)(Element)>(name)
      .Case("exp", exp)
      .Case("exp2", [](Element z) { return exp(z * ln2); })
      .Case("expm1", expm1)
      .Case("log", log)
      .Case("log2", [](Element z) { return log(z) / ln2; })
      .Case("log10", [](Element z) { return log(z) / ln10; })
      .Case("log1p", log1p)
      .Case("sqrt", sqrt)
      .Case("rsqrt", [](Element z) { return 1 / sqrt(z); })
      .Case("sinh", sinh)
      .Case("cosh", cosh)
      .Case("tanh", tanh)
      .Case("sin", [](Element z) { return overI(sinh(timesI(z))); })
      .Case("cos", [](Element z) { return cosh(timesI(z)); })
      .Case("tan", [](Element z) { return overI(tanh(timesI(z))); })
      .Case("asin", asin)
      .Case("acos", acos)
      .Case("atan", [](Element z) { return overI(atanh(timesI(z))); })
      .Case("asinh", [](Element z) { return overI(asin(timesI(z))); })
      .Case("acosh", acosh)
      .Case("atanh", atanh)
      .Default([](Element z) {
        z.builder->fail("this op is not defined for complex numbers");
        return z;
      })(z);
}

} // namespace mlir::fuser::build
