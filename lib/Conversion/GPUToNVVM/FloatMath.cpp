// Branch-free f32 functions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A memory-bound kernel on 16-bit data has time for about twenty instructions
// an element, and libdevice's functions and IEEE division spend that on one
// call. These are built on the special function unit, whose instructions are
// good to about 2 ulp. docs/numerics.md states the resulting bounds.
//
// The polynomials are minimax fits over the intervals named beside them.

#include "Expansions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;
using llvm::numbers::ln2f;
using llvm::numbers::log2ef;
using Is = LLVM::FCmpPredicate;

/// Builds an instruction of the special function unit. Those named `ftz` treat
/// subnormals as zero, and the others cost three more instructions.
static Value special(ScalarBuilder &b, const Twine &name, Value x) {
  return b.intrinsic(("llvm.nvvm." + name).str(), x.getType(), x);
}
static Value ex2(ScalarBuilder &b, Value x) {
  return special(b, "ex2.approx", x);
}
static Value ex2Ftz(ScalarBuilder &b, Value x) {
  return special(b, "ex2.approx.ftz", x);
}
static Value rcpFtz(ScalarBuilder &b, Value x) {
  return special(b, "rcp.approx.ftz.f", x);
}

/// Evaluates a polynomial by Horner's rule. The highest coefficient comes
/// first.
static Value polynomial(ScalarBuilder &b, Value x, ArrayRef<float> terms) {
  Value sum = b.f32(terms.front());
  for (float term : terms.drop_front())
    sum = b.fma(sum, x, b.f32(term));
  return sum;
}

static std::optional<double> getConstant(Value value) {
  APFloat constant(0.0);
  if (!matchPattern(value, m_ConstantFloat(&constant)))
    return std::nullopt;
  return constant.convertToDouble();
}

//===----------------------------------------------------------------------===//
// Approximate division
//===----------------------------------------------------------------------===//

/// One Newton step on `x * inverse` makes a quotient that f32 can hold exact,
/// so that the mean of equal values is that value.
static Value refineQuotient(ScalarBuilder &b, Value x, Value y, Value inverse) {
  Value guess = b.mul(x, inverse);
  Value refined = b.fma(b.fma(b.neg(guess), y, x), inverse, guess);
  // The step turns infinities into NaN, and loses the sign of a zero.
  return b.select(b.compare(Is::one, refined, 0), refined, guess);
}

/// Divides approximately. The work that depends only on `y` is kept separate,
/// so that a row that is divided by one value does it only once.
static Value divide(ScalarBuilder &b, Value x, Value y, bool coarse) {
  if (std::optional<double> divisor = getConstant(y)) {
    auto inverse = static_cast<float>(1 / *divisor);
    if (std::isnormal(inverse)) {
      bool isExact = inverse * *divisor == 1;
      return coarse || isExact ? b.mul(x, b.f32(inverse))
                               : refineQuotient(b, x, y, b.f32(inverse));
    }
  }

  // Scale both until neither `y` nor its inverse is subnormal.
  Value size = b.abs(y);
  Value down = b.f32(0.25F);
  if (!coarse)
    down = b.select(b.compare(Is::ogt, size, 0x1p126F), down, b.f32(1));
  Value scale =
      b.select(b.compare(Is::olt, size, 0x1p-64F), b.f32(0x1p24F), down);
  x = b.mul(x, scale);
  y = b.mul(y, scale);
  Value inverse = rcpFtz(b, y);
  return coarse ? b.mul(x, inverse) : refineQuotient(b, x, y, inverse);
}

//===----------------------------------------------------------------------===//
// Transcendental functions
//===----------------------------------------------------------------------===//

static Value exp(ScalarBuilder &b, Value x, bool coarse) {
  Value power = b.mul(x, b.f32(log2ef));
  if (coarse)
    return ex2Ftz(b, power);
  // Rounding `power` would cost up to 64 ulp. The error is d = x - power * ln
  // 2, so exp(x) = 2^power * (1 + d) corrects it.
  constexpr auto ln2Tail = static_cast<float>(llvm::numbers::ln2 - ln2f);
  Value d = b.fma(power, b.f32(-ln2Tail), b.fma(power, b.f32(-ln2f), x));
  // Far out of range, d is noise or NaN, and must not disturb the 0 or the inf.
  Value factor = b.make<LLVM::MaxNumOp>(b.add(d, b.f32(1)), b.f32(0.5F));
  return b.mul(ex2(b, power), factor);
}

static Value tanh(ScalarBuilder &b, Value x, bool coarse) {
  // `tanh.approx` is not used. It has only 11 good bits, and GELU's 1 + tanh(x)
  // cancels those for negative x.
  auto viaExp = [&](Value v) {
    Value e = ex2Ftz(b, b.mul(v, b.f32(2 * log2ef)));
    return b.fma(rcpFtz(b, b.add(e, b.f32(1))), b.f32(-2), b.f32(1));
  };
  Value size = b.abs(x);
  if (coarse)
    return b.select(b.compare(Is::olt, size, 0x1p-7F), x, viaExp(x));

  // This polynomial in x^2 fits (tanh(x) / x - 1) / x^2 for x in [0, 0.625].
  Value square = b.mul(x, x);
  Value series = polynomial(
      b, square,
      {-0.0057049333F, 0.020639041F, -0.0537397F, 0.13331442F, -0.3333328F});
  Value near = b.fma(b.mul(series, square), size, size);
  Value result = b.select(b.compare(Is::olt, size, 0.625F), near, viaExp(size));
  return b.make<LLVM::CopySignOp>(result, x);
}

static Value erf(ScalarBuilder &b, Value x, bool coarse) {
  // `terms` fit log2(erfc(x)) / x. The leading one is negative, so that the
  // result stays at 1 beyond their interval.
  Value size = b.abs(x);
  auto viaExp = [&](ArrayRef<float> terms) {
    Value erfc = ex2Ftz(b, b.mul(polynomial(b, size, terms), size));
    return b.make<LLVM::CopySignOp>(b.sub(b.f32(1), erfc), x);
  };
  if (coarse) {
    // This fit is for x in [0, 4.1].
    Value far = viaExp(
        {-0.0029546875F, 0.029636376F, -0.14873508F, -0.91846806F, -1.627897F});
    Value near = b.mul(x, b.f32(2 * llvm::numbers::inv_sqrtpif));
    return b.select(b.compare(Is::olt, size, 0x1p-7F), near, far);
  }

  // This fit is for x in [0.875, 4.1].
  Value far = viaExp({-1.4065841e-05F, 0.00044438298F, -0.0051685753F,
                      0.03409949F, -0.15305725F, -0.91645604F, -1.6282647F});
  // This polynomial in x^2 fits erf(x) / x - 1 for x in [0, 0.875].
  Value series = polynomial(b, b.mul(x, x),
                            {-0.00062032044F, 0.0050321724F, -0.026791457F,
                             0.11282455F, -0.3761255F, 0.12837915F});
  return b.select(b.compare(Is::olt, size, 0.875F), b.fma(series, x, x), far);
}

/// Multiplies out the first, second and third power, as PyTorch does.
static Value smallPower(ScalarBuilder &b, Value x, Value exponent) {
  std::optional<double> n = getConstant(exponent);
  if (n == 1)
    return x;
  if (n == 2)
    return b.mul(x, x);
  if (n == 3)
    return b.mul(b.mul(x, x), x);
  return nullptr;
}

Value fuser::expandFloatMath(ScalarBuilder &b, Operation *op,
                             Accuracy accuracy) {
  bool coarse = accuracy == Accuracy::Coarse;
  Value x = op->getOperand(0);
  if (auto power = dyn_cast<math::PowFOp>(op))
    return smallPower(b, x, power.getRhs());
  if (!x.getType().isF32())
    return nullptr;

  auto coarseLog = [&](float scale) -> Value {
    return coarse ? b.mul(special(b, "lg2.approx.f", x), b.f32(scale))
                  : nullptr;
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::DivFOp div) {
        return accuracy == Accuracy::Precise
                   ? b.make<LLVM::FDivOp>(x, div.getRhs())
                   : divide(b, x, div.getRhs(), coarse);
      })
      .Case([&](math::SqrtOp) {
        return special(b, coarse ? "sqrt.approx.f" : "sqrt.rn.f", x);
      })
      .Case([&](math::RsqrtOp) { return special(b, "rsqrt.approx.f", x); })
      .Case([&](math::ExpOp) { return exp(b, x, coarse); })
      .Case([&](math::Exp2Op) { return coarse ? ex2Ftz(b, x) : ex2(b, x); })
      // `lg2` has few good bits near 1, so it serves only the coarse
      // logarithms. The precise ones come from libdevice, whose logarithms do
      // not branch.
      .Case([&](math::LogOp) { return coarseLog(ln2f); })
      .Case([&](math::Log2Op) { return coarseLog(1); })
      .Case([&](math::TanhOp) { return tanh(b, x, coarse); })
      .Case([&](math::ErfOp) { return erf(b, x, coarse); })
      .Default(Value());
}
