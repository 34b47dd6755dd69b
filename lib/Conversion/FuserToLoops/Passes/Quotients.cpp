// Divides indices by sizes with a multiplication.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A GPU has no instruction that divides integers. The method is Granlund and
// Montgomery's. With s = ceil(log2 d) and m = 2^32 (2^s - d) / d + 1,
//
//   x / d = (x + hi(x * m)) >> s
//
// where the sum cannot overflow, since x is below 2^31.

#include "Support.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERLOWERQUOTIENTS
#include "fuser/Conversion/FuserToLoops/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

namespace {
struct Reciprocal {
  Value multiplier, shift;
};
} // namespace

/// Computes m and s on the host.
static Reciprocal buildReciprocal(gpu::LaunchOp launch, Value divisor) {
  LaneBuilder b(launch.getLoc(), launch);
  Type i32 = b.getI32Type(), i64 = b.getI64Type();
  Value one = b.integer(i64, 1);
  Value d = b.apply<arith::MaxSIOp>(b.resize(divisor, i64), one);
  Value zeros =
      b.apply<math::CountLeadingZerosOp>(b.apply<arith::SubIOp>(d, one));
  Value s = b.apply<arith::SubIOp>(b.integer(i64, 64), zeros);
  Value excess = b.apply<arith::SubIOp>(b.apply<arith::ShLIOp>(one, s), d);
  Value scaled = b.apply<arith::ShLIOp>(excess, b.integer(i64, 32));
  Value m = b.apply<arith::AddIOp>(b.apply<arith::DivUIOp>(scaled, d), one);
  Reciprocal reciprocal{b.resize(m, i32), b.resize(s, i32)};

  // The mask tells the back end that the shift is in range.
  b.setInsertionPointToStart(&launch.getBody().front());
  reciprocal.shift =
      b.apply<arith::AndIOp>(reciprocal.shift, b.integer(i32, 31));
  return reciprocal;
}

namespace {
struct LowerQuotients : fuser::impl::FuserLowerQuotientsBase<LowerQuotients> {
  void runOnOperation() override {
    DenseMap<std::pair<Operation *, Value>, Reciprocal> reciprocals;
    WalkResult result = getOperation().walk([&](QuotientOp op) -> WalkResult {
      auto launch = op->getParentOfType<gpu::LaunchOp>();
      if (!launch ||
          launch.getBody().isAncestor(op.getDivisor().getParentRegion()))
        return op.emitOpError(
            "must be inside a gpu.launch, and its divisor outside");
      Reciprocal &by = reciprocals[{launch, op.getDivisor()}];
      if (!by.multiplier)
        by = buildReciprocal(launch, op.getDivisor());

      LaneBuilder b(op.getLoc(), op);
      Value x = op.getDividend();
      Value high =
          arith::MulUIExtendedOp::create(b, x, by.multiplier).getHigh();
      op.replaceAllUsesWith(
          b.apply<arith::ShRUIOp>(b.apply<arith::AddIOp>(x, high), by.shift));
      op.erase();
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      signalPassFailure();
    else if (reciprocals.empty())
      markAllAnalysesPreserved();
  }
};
} // namespace
