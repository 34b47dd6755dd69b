// Notes the faults that a thread meets, and reports them when it ends.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A fault does no harm where it happens, since an index out of range touches no
// memory. So a thread only keeps one bit for it, and its loads stay free of
// branches.

#include "Support.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERLOWERFAULTS
#include "fuser/Conversion/FuserToLoops/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

static Value loadBit(LaneBuilder &b, Value buffer) {
  return LoadOp::create(b, b.getI1Type(), buffer, b.integer(b.getI32Type(), 0));
}

static void storeFirst(LaneBuilder &b, Value value, Value buffer) {
  StoreOp::create(b, value, buffer, b.integer(b.getI32Type(), 0));
}

/// Creates a bit at the start of the launch, and reports it at the end.
static Value createBit(gpu::LaunchOp launch, FaultOp fault) {
  Block &body = launch.getBody().front();
  LaneBuilder b(fault.getLoc(), &body, body.begin());
  Value bit = AllocOp::create(b, MemRefType::get({1}, b.getI1Type()),
                              MemoryType::Local, "fault", /*size=*/nullptr);
  storeFirst(b, b.integer(b.getI1Type(), 0), bit);

  b.setInsertionPoint(body.getTerminator());
  Value failed = loadBit(b, bit);
  if (fault.getMessage() ||
      launch->getParentOp()->hasAttr(FuserDialect::kAsserts)) {
    cf::AssertOp::create(
        b, b.negate(failed),
        fault.getMessage().value_or("an index is out of range"));
    return bit;
  }
  auto branch = scf::IfOp::create(b, failed, /*withElseRegion=*/false);
  b.setInsertionPoint(launch);
  Value flag = FaultFlagOp::create(b, MemRefType::get({1}, b.getI32Type()));
  b.setInsertionPoint(branch.thenYield());
  storeFirst(b, b.integer(b.getI32Type(), 1), flag);
  return bit;
}

static bool lowerFaults(gpu::LaunchOp launch) {
  // Unrolling copies an op, and all of the copies share one bit.
  DenseMap<std::pair<Location, StringAttr>, Value> bits;
  launch.walk([&](FaultOp fault) {
    Value &bit = bits[{fault.getLoc(), fault.getMessageAttr()}];
    if (!bit)
      bit = createBit(launch, fault);
    LaneBuilder b(fault.getLoc(), fault);
    Value any = loadBit(b, bit);
    for (int64_t lane : llvm::seq(getLaneCount(fault.getCondition().getType())))
      any = b.apply<arith::OrIOp>(any, b.getLane(fault.getCondition(), lane));
    storeFirst(b, any, bit);
    fault.erase();
  });
  return !bits.empty();
}

namespace {
struct LowerFaults : fuser::impl::FuserLowerFaultsBase<LowerFaults> {
  void runOnOperation() override {
    if (!rewriteLaunches(getOperation(), lowerFaults))
      markAllAnalysesPreserved();
  }
};
} // namespace
