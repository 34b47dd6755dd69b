//===- RelaxPrecision.cpp - Allow coarse maths for 16-bit results ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Expansions.h"

#include "fuser/Conversion/GPUToNVVM/Passes.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERRELAXPRECISION
#include "fuser/Conversion/GPUToNVVM/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

static bool holdsNarrowFloats(Type type) {
  auto element = dyn_cast<FloatType>(getElementTypeOrSelf(type));
  return element && element.getWidth() <= 16;
}

/// Whether a pointer is only prefetched or copied from.
static bool isOnlyRead(Value pointer) {
  return llvm::all_of(pointer.getUsers(), [&](Operation *user) {
    if (isa<LLVM::GEPOp>(user))
      return isOnlyRead(user->getResult(0));
    auto copy = dyn_cast<NVVM::CpAsyncOp>(user);
    return copy ? copy.getSrc() == pointer : isa<NVVM::PrefetchOp>(user);
  });
}

/// Whether all that leaves the kernel is rounded to 16 bits or fewer.
static bool storesOnlyNarrowFloats(gpu::LaunchOp launch) {
  WalkResult wide = launch.walk([](Operation *op) {
    auto store = dyn_cast<StoreOp>(op);
    if (!store && (!isa<AddressOp>(op) || isOnlyRead(op->getResult(0))))
      return WalkResult::advance();
    Value buffer = store ? store.getBuffer() : op->getOperand(0);
    return buffer.getDefiningOp<AllocOp>() ||
                   holdsNarrowFloats(buffer.getType())
               ? WalkResult::advance()
               : WalkResult::interrupt();
  });
  return !wide.wasInterrupted();
}

/// Whether a divisor is a whole number that the kernel does not compute, as
/// that of a mean is. The mean of equal values must cancel them exactly.
static bool isCount(Value divisor) {
  if (auto lanes = divisor.getDefiningOp<vector::BroadcastOp>())
    return isCount(lanes.getSource());
  APFloat constant(0.0);
  if (matchPattern(divisor, m_ConstantFloat(&constant)))
    return constant.isInteger();
  Operation *op = divisor.getDefiningOp();
  return isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(op) &&
         !op->getParentOfType<gpu::LaunchOp>();
}

static void relax(func::FuncOp function) {
  // A step turns an error in the last bit into a whole unit.
  if (contains<math::FloorOp, math::CeilOp, math::TruncOp, math::RoundOp,
               math::RoundEvenOp, arith::RemFOp, arith::FPToSIOp,
               arith::FPToUIOp>(function))
    return;
  // A quotient or a root of short numbers often equals a threshold exactly.
  bool compares = contains<arith::CmpFOp>(function);
  bool isNarrow = function.getNumResults() > 0 &&
                  all_of(function.getResultTypes(), holdsNarrowFloats);

  function.walk([&](gpu::LaunchOp launch) {
    if (!isNarrow && !storesOnlyNarrowFloats(launch))
      return;
    launch.walk([&](arith::ArithFastMathInterface op) {
      if (isa<arith::DivFOp, math::SqrtOp>(op)
              ? compares
              : !isa<math::MathDialect>(op->getDialect()))
        return;
      if (isa<arith::DivFOp>(op) && isCount(op->getOperand(1)))
        return;
      op->setAttr(op.getFastMathAttrName(),
                  arith::FastMathFlagsAttr::get(op.getContext(),
                                                arith::FastMathFlags::afn));
    });
  });
}

namespace {
struct RelaxPrecisionPass
    : fuser::impl::FuserRelaxPrecisionBase<RelaxPrecisionPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      relax(function);
  }
};
} // namespace
