// The scalar functions that take more than a few arith and math ops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"

namespace mlir::fuser::build {

using llvm::numbers::pi;

static Element asBits(Element x) {
  return x.bitcast(getIntegerType(getWidth(x.dtype), /*isSigned=*/true));
}

Element formulas::signBit(Element x) {
  return (isFloat(x.dtype) ? asBits(x) : x) < 0;
}

/// Whether a division by `b` cannot trap.
static bool isSafeDivisor(Element b) {
  return getKind(b.dtype) >= Kind::Float ||
         (b.constant && b.constant != 0 && b.constant != -1);
}

Element formulas::divide(Element a, Element b) {
  if (isSafeDivisor(b))
    return a / b;
  if (isUnsigned(a.dtype))
    return select(b == 0, 0, a / max(b, 1));
  // Over -1, the least integer overflows. Over 0 or -1, a product does as well.
  Element isSpecial = (b == 0) | (b == -1);
  return select(isSpecial, a * b, a / select(isSpecial, 1, b));
}

Element formulas::fmod(Element a, Element b) {
  if (isSafeDivisor(b))
    return a % b;
  return a %
         (isUnsigned(a.dtype) ? max(b, 1) : select((b == 0) | (b == -1), 1, b));
}

/// Whether truncating the quotient moved it up.
static Element wasRoundedUp(Element rest, Element divisor) {
  return (rest != 0) & ((rest < 0) ^ (divisor < 0));
}

Element formulas::remainder(Element a, Element b) {
  Element rest = fmod(a, b);
  return isUnsigned(a.dtype) ? rest
                             : select(wasRoundedUp(rest, b), rest + b, rest);
}

Element floorDivide(Element a, Element b) {
  if (isUnsigned(a.dtype))
    return formulas::divide(a, b);
  Element rest = formulas::fmod(a, b);
  Element excess = wasRoundedUp(rest, b).to(a.dtype);
  if (!isFloat(a.dtype))
    return formulas::divide(a, b) - excess;
  // Flooring a / b would be off by one where the quotient rounds to an integer.
  Element quotient = math("roundeven", (a - rest) / b - excess), ratio = a / b;
  Element withSign =
      select(quotient == 0, math("copysign", quotient, ratio), quotient);
  return select(b == 0, ratio, withSign);
}

static Element floatPower(Element base, Element exponent) {
  std::optional<Real> known = exponent.constant;
  if (known == 1 || known == -1)
    return known == 1 ? base : 1 / base;
  if (known == 2 || known == -2)
    return known == 2 ? base * base : 1 / (base * base);
  if (known == 0.5 || known == -0.5)
    return math(known == 0.5 ? "sqrt" : "rsqrt", base);
  return known == 3 ? base * base * base : math("powf", base, exponent);
}

Element formulas::power(Element base, Element exponent) {
  if (isComplex(base.dtype))
    return complex::power(base, exponent);
  if (isFloat(base.dtype))
    return floatPower(base, exponent);
  unsigned bits = exponent.constant >= 0
                      ? llvm::bit_width(uint64_t(*exponent.constant))
                      : getWidth(base.dtype);
  Element result = base.like(1), square = base;
  for (unsigned bit = 0; bit < bits; ++bit) {
    result =
        select((exponent & uint64_t(1) << bit) != 0, result * square, result);
    square = square * square;
  }
  if (isUnsigned(base.dtype))
    return result;
  return select((exponent < 0) & (abs(base) != 1), 0, result);
}

/// Stein's algorithm. Each step at least halves the sum of the two odd numbers.
Element formulas::gcd(Element a, Element b) {
  DataType dtype = a.dtype, word = getWidth(dtype) == 64 ? U64 : U32;
  uint64_t mask = llvm::maxUIntN(getWidth(dtype));
  auto countZeros = [&](Element x) {
    return math("cttz", x) & (getWidth(word) - 1);
  };
  a = abs(a), b = abs(b);
  a = a.to(word) & mask, b = b.to(word) & mask;
  Element twos = countZeros(a | b);
  Element x = select(a == 0, b, a), y = select(b == 0, a, b);
  x = x >> countZeros(x), y = y >> countZeros(y);
  for (unsigned step = 0; step < getWidth(dtype); ++step) {
    Element low = min(x, y), gap = max(x, y) - low;
    x = low, y = select(gap == 0, low, gap >> countZeros(gap));
  }
  return (x << twos).to(dtype);
}

/// A count that is negative, or not below the width, shifts every bit out.
Element formulas::shift(StringRef op, Element x, Element count) {
  unsigned width = getWidth(x.dtype);
  Element isInside =
      (x.dtype == Bool ? count : count.bitcast(getIntegerType(width, false))) <
      width;
  Element shifted = createOp(op, {x, select(isInside, count, width - 1)});
  return op == "arith.shrsi" ? shifted : select(isInside, shifted, 0);
}

Element formulas::nextAfter(Element x, Element target) {
  Element bits = asBits(x), targetBits = asBits(target);
  Element a = x.to(getComputeType(x.dtype)), b = target.to(a.dtype);
  Element moved = select((a < b) ^ (a < 0), bits + 1, bits - 1);
  Element smallest = (targetBits & uint64_t(1) << (getWidth(x.dtype) - 1)) | 1;
  Element result = select(a == b, targetBits, select(a == 0, smallest, moved));
  return select(isNaN(a), bits, select(isNaN(b), targetBits, result))
      .bitcast(x.dtype);
}

/// A power of two brings the operands to where their squares keep every digit.
Element formulas::hypot(Element a, Element b) {
  double huge = a.dtype == F64 ? 0x1p450 : 0x1p45;
  double step = a.dtype == F64 ? 0x1p600 : 0x1p90;
  Element size = max(abs(a), abs(b));
  auto getFactor = [&](double ifTiny) {
    return select(size > huge, 1 / ifTiny,
                  select(size < 1 / huge, ifTiny, a.like(1)));
  };
  Element scale = getFactor(step), inverse = getFactor(1 / step);
  Element x = a * scale, y = b * scale;
  Element isInfinite = (abs(a) == kInfinity) | (abs(b) == kInfinity);
  return select(isInfinite, kInfinity,
                math("sqrt", fma(x, x, y * y)) * inverse);
}

/// The x >= 0 with erf(x) = p and erfc(x) = q, each given to full precision.
static Element invertErf(Element p, Element q) {
  Element isCentral = p < 0.5;
  // Winitzki's approximation has two or three digits.
  constexpr double kA = 0.147;
  Element log =
      select(isCentral, math("log1p", -p * p), math("log", q * (2 - q)));
  Element t = log * 0.5 + 2 / (pi * kA);
  Element x = math("sqrt", max(math("sqrt", t * t - log / kA) - t, 0));
  // Newton's method, on log erfc in the tail, where erfc itself is too steep.
  for (int round = 0; round < (x.dtype == F64 ? 4 : 2); ++round) {
    Element tail = math("erfc", x);
    Element error =
        select(isCentral, p - math("erf", x), math("log", tail / q) * tail);
    Element step = error / (math("exp", -x * x) * (2 / std::sqrt(pi)));
    x = select(isFinite(step), x + step, x);
  }
  return select(q == 0, kInfinity, select(q > 0, x, kNaN));
}

Element formulas::erfinv(Element y) {
  return math("copysign", invertErf(abs(y), 1 - abs(y)), y);
}

Element formulas::erfcinv(Element y) {
  return math("copysign", invertErf(abs(1 - y), min(y, 2 - y)), 1 - y);
}

/// Of a float64, whose spare digits absorb the cancellation near the zeros.
static Element logGamma(Element x) {
  // B(2k) / (2k (2k - 1)), the coefficients of Stirling's series. From
  // `kStart` up, they give a float64 all of its digits.
  static constexpr double kSeries[] = {1. / 12,    -1. / 360, 1. / 1260,
                                       -1. / 1680, 1. / 1188, -691. / 360360,
                                       1. / 156};
  constexpr int kStart = 10;
  Element size = abs(x), isSmall = size < kStart, rising = size;
  for (int step = 1; step < kStart; ++step)
    rising = rising * (size + step);
  Element z = select(isSmall, size + kStart, size), inverse = 1 / (z * z);
  Element series = z.like(ArrayRef(kSeries).back());
  for (double coefficient : llvm::reverse(ArrayRef(kSeries).drop_back()))
    series = series * inverse + coefficient;
  Element result =
      (z - 0.5) * (math("log", z) - 1) + (std::log(2 * pi) - 1) / 2;
  result = result + series / z - select(isSmall, math("log", rising), 0);
  Element sine = abs(math("sin", (x - math("roundeven", x)) * pi));
  Element reflected =
      std::log(pi) - math("log", size) - math("log", sine) - result;
  result = select((x == 1) | (x == 2), 0, select(x < 0, reflected, result));
  Element isPole = (x <= 0) & (sine == 0);
  return select(isPole | (size == kInfinity), kInfinity, result);
}

Element formulas::lgamma(Element x) { return logGamma(x.to(F64)).to(x.dtype); }

Element formulas::tgamma(Element x) {
  Element size = math("exp", logGamma(x.to(F64))).to(x.dtype);
  Element floor = math("floor", x);
  Element isNegative = signBit(x) & ((x == 0) | (floor % 2 != 0));
  return select((x < 0) & (x == floor), kNaN, select(isNegative, -size, size));
}

} // namespace mlir::fuser::build
