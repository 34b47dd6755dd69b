// Replaces a kernel's ops on vectors by cheaper ones that give the same bits.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Quantization divides each element by its group's scale, exactly. The GPU's
// own division takes a dozen instructions and a branch for that, which is more
// time than the element's traffic takes. But the lanes can share the
// reciprocal:
//
//   r = 1 / y     q = x * r     e = fma(y, q, -x)     x / y = fma(-e, r, q)
//
// Brisebarre, Muller and Raina showed that this is correctly rounded, as long
// as nothing overflows or underflows. Where something might, the vector is
// divided in the plain way.

#include "fuser/Transforms/Passes.h"

#include "fuser/Dialect/LaneBuilder.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERREDUCESTRENGTH
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// Fewer lanes do not repay the reciprocal and the test.
static constexpr int64_t kMinLanes = 4;
/// Within these, the reciprocal, the quotient and its residue are all normal.
static constexpr float kLeastDivisor = 0x1p-100F, kGreatestDivisor = 0x1p60F;
static constexpr float kLeastDividend = 0x1p-60F, kGreatestQuotient = 0x1p120F;

/// Combines the lanes of a vector pairwise.
static Value combineLanes(LaneBuilder &b, Combiner kind, Value vector) {
  auto values = llvm::map_to_vector(
      llvm::seq(cast<VectorType>(vector.getType()).getNumElements()),
      [&](int64_t lane) { return b.getLane(vector, lane); });
  for (size_t next = 0; next + 1 < values.size(); next += 2)
    values.push_back(b.combine(kind, values[next], values[next + 1]));
  return values.back();
}

/// Whether the short way stays among the normal numbers. Asking first spares
/// the registers that would hold the dividends beside their quotients.
static Value isInRange(LaneBuilder &b, Value x, Value y, Value reciprocal) {
  using Is = arith::CmpFPredicate;
  Type real = y.getType(), word = b.getI32Type();
  // Doubling drops the sign, and the decrement makes zero the greatest.
  auto getRank = [&](Value value) {
    Value bits = b.convert<arith::BitcastOp>(value, word);
    return b.apply<arith::SubIOp>(b.apply<arith::AddIOp>(bits, bits),
                                  b.integer(word, 1));
  };
  Value holds = b.compare(arith::CmpIPredicate::uge,
                          combineLanes(b, Combiner::UMin, getRank(x)),
                          getRank(b.constant(real, kLeastDividend)));
  // A sum bounds the lanes as a maximum would, and the GPU adds twice as fast.
  Value total = combineLanes(b, Combiner::Add, b.apply<math::AbsFOp>(x));
  for (Value condition :
       {b.compare(Is::OLE, b.apply<arith::MulFOp>(total, reciprocal),
                  b.constant(real, kGreatestQuotient)),
        b.compare(Is::OGE, y, b.constant(real, kLeastDivisor)),
        b.compare(Is::OLE, y, b.constant(real, kGreatestDivisor))})
    holds = b.both(holds, condition);
  return holds;
}

static bool shareDivisor(arith::DivFOp division) {
  auto type = dyn_cast<VectorType>(division.getType());
  auto spread = division.getRhs().getDefiningOp<vector::BroadcastOp>();
  if (!type || !type.getElementType().isF32() ||
      type.getNumElements() < kMinLanes ||
      division.getFastmath() != arith::FastMathFlags::none || !spread ||
      !spread.getSourceType().isF32() ||
      matchPattern(spread.getSource(), m_Constant()))
    return false;
  LaneBuilder b(division.getLoc(), division);
  Value x = division.getLhs(), y = spread.getSource();
  Value reciprocal = b.apply<arith::DivFOp>(b.constant(y.getType(), 1), y);
  auto branch =
      scf::IfOp::create(b, TypeRange(type), isInRange(b, x, y, reciprocal),
                        /*withElseRegion=*/true);
  division.replaceAllUsesWith(branch.getResult(0));
  b.setInsertionPointToEnd(branch.thenBlock());
  Value estimate = b.apply<arith::MulFOp>(x, reciprocal);
  // With these signs and a positive divisor, a zero keeps its own.
  Value excess = b.apply<math::FmaOp>(y, estimate, b.apply<arith::NegFOp>(x));
  scf::YieldOp::create(b, b.apply<math::FmaOp>(b.apply<arith::NegFOp>(excess),
                                               reciprocal, estimate));
  b.setInsertionPointToEnd(branch.elseBlock());
  division->moveBefore(scf::YieldOp::create(b, division.getResult()));
  return true;
}

/// The magnitude of a 16-bit float needs no widening and no rounding.
static bool clearSignInPlace(arith::TruncFOp rounding) {
  auto magnitude = rounding.getIn().getDefiningOp<math::AbsFOp>();
  auto widening = magnitude
                      ? magnitude.getOperand().getDefiningOp<arith::ExtFOp>()
                      : nullptr;
  Type element = getElementTypeOrSelf(rounding.getType());
  if (!widening || widening.getIn().getType() != rounding.getType() ||
      element.getIntOrFloatBitWidth() != 16)
    return false;
  LaneBuilder b(rounding.getLoc(), rounding);
  Value bits = b.convert<arith::BitcastOp>(widening.getIn(), b.getI16Type());
  bits = b.apply<arith::AndIOp>(bits, b.integer(b.getI16Type(), INT16_MAX));
  rounding.replaceAllUsesWith(b.convert<arith::BitcastOp>(bits, element));
  rounding.erase();
  return true;
}

namespace {

struct ReduceStrength : fuser::impl::FuserReduceStrengthBase<ReduceStrength> {
  void runOnOperation() override {
    bool changed = false;
    getOperation().walk([&](gpu::LaunchOp launch) {
      launch.walk([&](arith::DivFOp op) { changed |= shareDivisor(op); });
      launch.walk([&](arith::TruncFOp op) { changed |= clearSignInPlace(op); });
    });
    if (!changed)
      markAllAnalysesPreserved();
  }
};

} // namespace
