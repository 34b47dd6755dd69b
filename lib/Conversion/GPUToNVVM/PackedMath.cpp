// Narrow floats, two lanes at a time.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Rounding after every op, as PyTorch does, can be nearly free. An f32 has more
// than twice the digits of a 16-bit float. So widening two such floats, adding
// or multiplying them and rounding the result gives the same bits as the 16-bit
// instruction, which computes two lanes at once. The conversions from f32 also
// take two lanes at once.

#include "Expansions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;

/// These are the first chips that compute with pairs of both f16 and bf16.
constexpr int64_t kPackedCapability = 80;

static Value skipBroadcast(Value value) {
  auto broadcast = value.getDefiningOp<vector::BroadcastOp>();
  return broadcast ? broadcast.getSource() : value;
}

static std::optional<APFloat> getConstant(Value value) {
  APFloat constant(0.0);
  if (!matchPattern(skipBroadcast(value), m_ConstantFloat(&constant)))
    return std::nullopt;
  return constant;
}

/// Returns the same lanes in the narrow type if that holds them exactly, and
/// null otherwise.
static Value narrow(ScalarBuilder &b, Value wide, VectorType type) {
  auto element = cast<FloatType>(type.getElementType());
  Value source;
  if (auto widening = skipBroadcast(wide).getDefiningOp<arith::ExtFOp>())
    source = widening.getIn();
  if (std::optional<APFloat> constant = getConstant(wide)) {
    bool losesBits = false;
    constant->convert(element.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                      &losesBits);
    if (!losesBits)
      source = b.constant(b.getFloatAttr(element, *constant));
  }
  if (!source || getElementTypeOrSelf(source) != element)
    return nullptr;
  return b.createOrFold<vector::BroadcastOp>(type, source);
}

/// Computes the rounded result of `op` directly in `type`. Returns null if that
/// could give other bits.
static Value computeNarrowly(ScalarBuilder &b, Operation *op, VectorType type) {
  if (!isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp,
                       arith::MaximumFOp, arith::MinimumFOp>(op))
    return nullptr;
  Value lhs = narrow(b, op->getOperand(0), type);
  Value rhs = narrow(b, op->getOperand(1), type);
  if (!lhs || !rhs)
    return nullptr;
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::AddFOp) { return b.add(lhs, rhs); })
      .Case([&](arith::SubFOp) { return b.sub(lhs, rhs); })
      .Case([&](arith::MulFOp) { return b.mul(lhs, rhs); })
      .Case(
          [&](arith::MaximumFOp) { return b.make<LLVM::MaximumOp>(lhs, rhs); })
      .Default([&](Operation *) { return b.make<LLVM::MinimumOp>(lhs, rhs); });
}

/// Returns the value that `x` clamps to the finite range of `type`, or null.
static Value matchSaturation(Value x, FloatType type) {
  auto isLimit = [&](Value bound, bool isNegative) {
    std::optional<APFloat> constant = getConstant(bound);
    return constant &&
           constant->convertToDouble() ==
               APFloat::getLargest(type.getFloatSemantics(), isNegative)
                   .convertToDouble();
  };
  auto upper = x.getDefiningOp<arith::MinimumFOp>();
  if (!upper || !isLimit(upper.getRhs(), /*isNegative=*/false))
    return nullptr;
  auto lower = upper.getLhs().getDefiningOp<arith::MaximumFOp>();
  if (!lower || !isLimit(lower.getRhs(), /*isNegative=*/true))
    return nullptr;
  return lower.getLhs();
}

/// Bytes that are converted and then lose a zero point need one subtraction.
static Value convertLessZeroPoint(ScalarBuilder &b, arith::TruncFOp rounding) {
  auto type = dyn_cast<VectorType>(rounding.getType());
  auto difference = rounding.getIn().getDefiningOp<arith::SubFOp>();
  if (!type || !isa<Float16Type, BFloat16Type>(type.getElementType()) ||
      !difference || rounding.getRoundingmode())
    return nullptr;
  auto widening = difference.getLhs().getDefiningOp<arith::ExtFOp>();
  auto conversion =
      widening ? widening.getIn().getDefiningOp<arith::TruncFOp>() : nullptr;
  std::optional<APFloat> zero = getConstant(difference.getRhs());
  APSInt integer(/*BitWidth=*/8);
  bool isExact = false;
  if (!conversion || conversion.getType() != type || !zero ||
      zero->convertToInteger(integer, APFloat::rmTowardZero, &isExact) !=
          APFloat::opOK)
    return nullptr;
  return convertBytes(b, conversion.getIn(), type, integer.getExtValue());
}

static Value pack(ScalarBuilder &b, arith::TruncFOp rounding,
                  int64_t capability) {
  Value x = rounding.getIn();
  auto type = dyn_cast<VectorType>(rounding.getType());
  if (!type || type.getRank() != 1 || type.getNumElements() % 2 ||
      !getElementTypeOrSelf(x).isF32() || rounding.getRoundingmode())
    return nullptr;
  auto element = cast<FloatType>(type.getElementType());
  if (isa<Float8E4M3FNType, Float8E5M2Type>(element)) {
    Value unclamped = matchSaturation(x, element);
    return expandFloat8Pairs(b, unclamped ? unclamped : x, type,
                             unclamped != nullptr, capability);
  }
  if (!isa<Float16Type, BFloat16Type>(element))
    return nullptr;
  if (Value result = convertBytes(b, x, type))
    return result;
  if (Value result = computeNarrowly(b, x.getDefiningOp(), type))
    return result;
  return b.make<LLVM::FPTruncOp>(type, x);
}

void fuser::packLanes(gpu::GPUFuncOp function, int64_t capability) {
  if (capability < kPackedCapability)
    return;
  ScalarBuilder b(function.front());
  auto replaceRoundings = [&](function_ref<Value(arith::TruncFOp)> replace) {
    function.walk([&](arith::TruncFOp rounding) {
      b.setInsertionPoint(rounding);
      b.setLoc(rounding.getLoc());
      if (Value packed = rounding->use_empty() ? nullptr : replace(rounding))
        rounding.replaceAllUsesWith(packed);
    });
  };
  replaceRoundings(
      [&](arith::TruncFOp op) { return convertLessZeroPoint(b, op); });
  replaceRoundings([&](arith::TruncFOp op) { return pack(b, op, capability); });
  // The ops that only the replaced ones used are erased now, before they would
  // be split into lanes.
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isa_and_present<arith::ArithDialect>(op->getDialect()) &&
        op->use_empty())
      op->erase();
  });
}
