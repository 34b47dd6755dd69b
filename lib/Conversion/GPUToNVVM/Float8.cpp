// Conversions of 8-bit floats.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// LLVM has no 8-bit float type, so these work on the bits. Rounding is to the
// nearest even; what is too large becomes infinity in E5M2, and NaN in E4M3,
// which has no infinity.

#include "Expansions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;
using Is = LLVM::FCmpPredicate;

namespace {
struct Format {
  int mantissaBits;
  int bias;
  /// This is the code after that of the largest finite value.
  int overflowCode;
  /// This is the largest f32 that rounds to a finite value.
  float limit;
  /// This intrinsic converts two values at once, and saturates.
  StringLiteral intrinsic;
};
} // namespace

constexpr Format kE4M3{3, 7, 0x7f, 464.0F, "llvm.nvvm.ff.to.e4m3x2.rn"};
constexpr Format kE5M2{2, 15, 0x7c, 0x1.dffffep15F,
                       "llvm.nvvm.ff.to.e5m2x2.rn"};
constexpr int kNaNCode = 0x7f;
constexpr int kSignBit = 0x80;
/// These are the first chips that convert to 8-bit floats in one instruction.
constexpr int64_t kFloat8Capability = 89;

static const Format &getFormat(Type type) {
  return isa<Float8E5M2Type>(type) ? kE5M2 : kE4M3;
}

/// Moves the fields to where f16 has them, then corrects the bias.
static Value decode(ScalarBuilder &b, Value code, const Format &format) {
  Value sign = b.make<LLVM::AndOp>(code, b.i32(kSignBit));
  Value size = b.make<LLVM::AndOp>(code, b.i32(kSignBit - 1));
  Value bits = b.make<LLVM::OrOp>(
      b.make<LLVM::ShlOp>(sign, b.i32(8)),
      b.make<LLVM::ShlOp>(size, b.i32(10 - format.mantissaBits)));
  Value half = b.make<LLVM::BitcastOp>(
      b.getF16Type(), b.make<LLVM::TruncOp>(b.getI16Type(), bits));
  Value value = b.make<LLVM::FPExtOp>(b.getF32Type(), half);
  if (&format == &kE5M2)
    return value;
  Value isNaN =
      b.make<LLVM::ICmpOp>(LLVM::ICmpPredicate::eq, size, b.i32(kNaNCode));
  return b.select(isNaN, b.f32(NAN),
                  b.mul(value, b.f32(std::ldexp(1.0F, 15 - format.bias))));
}

static Value encodeNatively(ScalarBuilder &b, Value x, const Format &format) {
  Value pair = b.intrinsic(format.intrinsic, b.getI16Type(), {b.f32(0), x});
  Value overflows = b.compare(Is::ogt, b.abs(x), format.limit);
  return b.make<LLVM::AddOp>(b.make<LLVM::ZExtOp>(b.getI32Type(), pair),
                             b.make<LLVM::ZExtOp>(b.getI32Type(), overflows));
}

static Value encode(ScalarBuilder &b, Value x, const Format &format) {
  auto bitsOf = [&](Value v) {
    return b.make<LLVM::BitcastOp>(b.getI32Type(), v);
  };
  auto shiftRight = [&](Value v, int n) {
    return b.make<LLVM::LShrOp>(v, b.i32(n));
  };
  int dropped = 23 - format.mantissaBits;
  Value size = b.abs(x);

  // Add just under half a unit, and one more if the last bit kept is odd.
  Value odd = b.make<LLVM::AndOp>(shiftRight(bitsOf(size), dropped), b.i32(1));
  Value offset = b.i32((1 << (dropped - 1)) - 1 - ((127 - format.bias) << 23));
  Value normal = shiftRight(
      b.make<LLVM::AddOp>(b.make<LLVM::AddOp>(bitsOf(size), offset), odd),
      dropped);

  // Near this number, f32 values are as far apart as the format's subnormals.
  // So adding it rounds the value to a subnormal.
  Value large = b.f32(std::ldexp(1.0F, 1 - format.bias + dropped));
  Value subnormal =
      b.make<LLVM::SubOp>(bitsOf(b.add(size, large)), bitsOf(large));

  Value isSubnormal =
      b.compare(Is::olt, size, std::ldexp(1.0F, 1 - format.bias));
  Value code = b.make<LLVM::UMinOp>(b.select(isSubnormal, subnormal, normal),
                                    b.i32(format.overflowCode));
  code = b.select(b.compare(Is::uno, x, 0), b.i32(kNaNCode), code);
  return b.make<LLVM::OrOp>(
      code, b.make<LLVM::AndOp>(shiftRight(bitsOf(x), 24), b.i32(kSignBit)));
}

Value fuser::expandFloat8Pairs(ScalarBuilder &b, Value x, VectorType type,
                               bool saturates, int64_t capability) {
  if (capability < kFloat8Capability)
    return nullptr;
  const Format &format = getFormat(type.getElementType());
  Type word = b.getI16Type();
  SmallVector<Value> pairs;
  for (int64_t first = 0; first < type.getNumElements(); first += 2) {
    Value low = b.createOrFold<vector::ExtractOp>(x, first);
    Value high = b.createOrFold<vector::ExtractOp>(x, first + 1);
    Value pair = b.intrinsic(format.intrinsic, word, {high, low});
    for (auto [lane, unit] : {std::pair(low, 1), std::pair(high, 1 << 8)})
      if (!saturates)
        pair = b.make<LLVM::AddOp>(
            pair, b.select(b.compare(Is::ogt, b.abs(lane), format.limit),
                           b.constant(b.getIntegerAttr(word, unit)),
                           b.constant(b.getIntegerAttr(word, 0))));
    pairs.push_back(pair);
  }
  Value words = b.make<vector::FromElementsOp>(
      VectorType::get(type.getNumElements() / 2, word), pairs);
  return b.make<arith::BitcastOp>(
      type, b.make<LLVM::BitcastOp>(type.clone(b.getI8Type()), words));
}

Value fuser::expandFloat8Cast(ScalarBuilder &b, Operation *op,
                              int64_t capability) {
  Value x = op->getOperand(0);
  Type type = op->getResult(0).getType();
  if (isa<arith::ExtFOp>(op) && x.getType().isFloat(8)) {
    Value byte = b.make<arith::BitcastOp>(b.getI8Type(), x);
    return decode(b, b.make<LLVM::ZExtOp>(b.getI32Type(), byte),
                  getFormat(x.getType()));
  }
  if (isa<arith::TruncFOp>(op) && type.isFloat(8)) {
    Value code = capability >= kFloat8Capability
                     ? encodeNatively(b, x, getFormat(type))
                     : encode(b, x, getFormat(type));
    return b.make<arith::BitcastOp>(type,
                                    b.make<LLVM::TruncOp>(b.getI8Type(), code));
  }
  return nullptr;
}
