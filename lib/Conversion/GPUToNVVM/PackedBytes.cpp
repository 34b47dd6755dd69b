// Bytes to 16-bit floats, a word at a time.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// An SM converts only 16 integers a clock, which is too few for quantized
// weights. But the f16 whose upper byte is that of 1024, and whose lower byte
// is n, has the value 1024 + n. A bf16 does the same for 128 and seven bits. So
// one permutation and one subtraction convert two bytes. The masks and shifts
// that unpack smaller fields are done on four bytes at once.

#include "Expansions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

constexpr unsigned kLowBits = 0x7f, kHighBit = 0x80, kAllBits = 0xff;

/// Returns the value of an integer that is the same constant in each lane.
static std::optional<APInt> evaluate(Value value) {
  APInt constant;
  if (matchPattern(value, m_ConstantInt(&constant)))
    return constant;
  if (auto broadcast = value.getDefiningOp<vector::BroadcastOp>())
    return evaluate(broadcast.getSource());
  if (auto select = value.getDefiningOp<arith::SelectOp>())
    if (std::optional<APInt> holds = evaluate(select.getCondition()))
      return evaluate(select->getOperand(holds->isOne() ? 1 : 2));
  auto comparison = value.getDefiningOp<arith::CmpIOp>();
  std::optional<APInt> lhs, rhs;
  if (!comparison || !(lhs = evaluate(comparison.getLhs())) ||
      !(rhs = evaluate(comparison.getRhs())))
    return std::nullopt;
  return APInt(1,
               arith::applyCmpPredicate(comparison.getPredicate(), *lhs, *rhs));
}

static Value skipDecided(Value value) {
  auto select = value.getDefiningOp<arith::SelectOp>();
  std::optional<APInt> holds =
      select ? evaluate(select.getCondition()) : std::nullopt;
  return holds ? skipDecided(select->getOperand(holds->isOne() ? 1 : 2))
               : value;
}

/// If an `Op` computes the value, this returns the op's constant right operand.
template <typename Op>
static std::optional<APInt> getConstantOperand(Value value) {
  auto op = value.getDefiningOp<Op>();
  return op ? evaluate(op.getRhs()) : std::nullopt;
}

static Value repeat(ScalarBuilder &b, unsigned byte) {
  return b.i32(static_cast<int32_t>(byte * 0x01010101U));
}

namespace {
/// Holds a vector of bytes as words of four.
struct Bytes {
  SmallVector<Value> words;
  /// These are the bits that a byte may have set.
  unsigned bits = kAllBits;

  Bytes mask(ScalarBuilder &b, unsigned kept) const {
    Bytes masked{words, bits & kept};
    for (Value &word : masked.words)
      word = b.make<LLVM::AndOp>(word, repeat(b, kept));
    return masked;
  }
};
} // namespace

static Bytes getBytes(ScalarBuilder &b, Value vector) {
  vector = skipDecided(vector);
  auto getSource = [&] {
    return getBytes(b, vector.getDefiningOp()->getOperand(0));
  };
  if (std::optional<APInt> kept = getConstantOperand<arith::AndIOp>(vector))
    return getSource().mask(b, kept->getZExtValue());
  if (std::optional<APInt> count = getConstantOperand<arith::ShRUIOp>(vector);
      count && count->ult(8)) {
    auto by = static_cast<int32_t>(count->getZExtValue());
    Bytes shifted = getSource();
    for (Value &word : shifted.words)
      word = b.make<LLVM::LShrOp>(word, b.i32(by));
    shifted.bits >>= by;
    return shifted.mask(b, kAllBits >> by);
  }
  int64_t count = cast<VectorType>(vector.getType()).getNumElements() / 4;
  Value words = b.make<vector::BitCastOp>(
      VectorType::get({count}, b.getI32Type()), vector);
  return {llvm::map_to_vector(llvm::seq(count), [&](int64_t i) {
    return b.make<vector::ExtractOp>(words, i);
  })};
}

/// Builds the 16-bit floats that have `bytes` as their lower bytes, and `upper`
/// as their upper one.
static Value spread(ScalarBuilder &b, const Bytes &bytes, unsigned upper,
                    VectorType type) {
  SmallVector<Value> pairs;
  for (Value word : bytes.words)
    for (int32_t order : {0x4140, 0x4342})
      pairs.push_back(b.intrinsic("llvm.nvvm.prmt", b.getI32Type(),
                                  {word, repeat(b, upper), b.i32(order)}));
  return b.make<vector::BitCastOp>(
      type,
      b.make<vector::FromElementsOp>(
          VectorType::get({type.getNumElements() / 2}, b.getI32Type()), pairs));
}

Value fuser::convertBytes(ScalarBuilder &b, Value wide, VectorType type,
                          int64_t less) {
  Operation *conversion = wide.getDefiningOp();
  if (!isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(conversion) ||
      !getElementTypeOrSelf(conversion->getOperand(0)).isInteger(8) ||
      type.getNumElements() % 4 != 0 || less < 0 || less > kLowBits)
    return nullptr;
  bool isSigned = isa<arith::SIToFPOp>(conversion);
  bool isHalf = type.getElementType().isF16();
  unsigned upper = isHalf ? 0x64 : 0x43;
  int64_t excess = isHalf ? 1024 : 128;
  auto subtract = [&](Value x, int64_t amount) {
    Value constant = b.constant(
        b.getFloatAttr(type.getElementType(), static_cast<double>(amount)));
    return amount == 0 ? x
                       : b.sub(x, b.make<vector::BroadcastOp>(type, constant));
  };

  Value source = skipDecided(conversion->getOperand(0));
  // If the field has at most seven bits, subtracting its zero point cannot wrap
  // around, and can be done on the floats.
  if (std::optional<APInt> zero = getConstantOperand<arith::SubIOp>(source);
      zero && isSigned && less == 0 && zero->isNonNegative()) {
    Bytes field = getBytes(b, source.getDefiningOp()->getOperand(0));
    if (field.bits <= kLowBits)
      return subtract(spread(b, field, upper, type),
                      excess + zero->getSExtValue());
  }
  Bytes bytes = getBytes(b, source);
  if (bytes.bits <= kLowBits)
    return subtract(spread(b, bytes, upper, type), excess + less);

  // Flipping the highest bit adds 128 to a signed byte, which makes it
  // unsigned, or takes 128 from an unsigned byte, which makes it signed. The
  // method for f16 needs an unsigned byte, and that for bf16 a signed one.
  if (isSigned == isHalf)
    for (Value &word : bytes.words)
      word = b.make<LLVM::XOrOp>(word, repeat(b, kHighBit));
  if (isHalf)
    return subtract(spread(b, bytes, upper, type),
                    excess + less + (isSigned ? kHighBit : 0));
  // In a bf16, the byte's highest bit falls into the exponent and turns 128
  // into 256. Subtracting that from 128 plus the low bits gives the signed
  // value.
  Value result = b.sub(spread(b, bytes.mask(b, kLowBits), upper, type),
                       spread(b, bytes.mask(b, kHighBit), upper, type));
  return subtract(result, isSigned ? less : less - kHighBit);
}
