// Notes the faults that a thread meets, and reports them when it ends.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A fault does no harm where it happens, since an index out of range touches no
// memory. So a thread only keeps one bit for it, and its loads stay free of
// branches.

#include "KernelEmitter.h"

#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

using namespace mlir;
using namespace mlir::fuser;

static Value loadBit(LaneBuilder &b, Value buffer) {
  return LoadOp::create(b, b.getI1Type(), buffer, b.integer(b.getI32Type(), 0));
}

static void storeWord(LaneBuilder &b, Value value, Value buffer) {
  StoreOp::create(b, value, buffer, b.integer(b.getI32Type(), 0));
}

void KernelEmitter::raiseFault(Value failed, StringAttr message) {
  Value &bit = faults[{b.getLoc(), message}];
  if (!bit)
    indexer.atEntry([&] {
      bit = AllocOp::create(b, MemRefType::get({1}, b.getI1Type()),
                            MemoryType::Local, "fault", /*size=*/nullptr);
      storeWord(b, b.integer(b.getI1Type(), 0), bit);
    });
  Value any = loadBit(b, bit);
  auto type = dyn_cast<VectorType>(failed.getType());
  for (int64_t lane : llvm::seq(type ? type.getNumElements() : 1))
    any = b.apply<arith::OrIOp>(any, b.getLane(failed, lane));
  storeWord(b, any, bit);
}

void KernelEmitter::reportFaults() {
  bool asserts = kernel->getParentOp()->hasAttr(FuserDialect::kAsserts);
  for (auto [site, bit] : faults) {
    auto [loc, message] = site;
    b.setLoc(loc);
    Value failed = loadBit(b, bit);
    if (message || asserts) {
      cf::AssertOp::create(b, b.negate(failed),
                           message ? message.getValue()
                                   : "an index is out of range");
      continue;
    }
    OpBuilder outside = indexer.getHostBuilder();
    Value flag =
        FaultFlagOp::create(outside, loc, MemRefType::get({1}, b.getI32Type()));
    indexer.buildIf(failed,
                    [&] { storeWord(b, b.integer(b.getI32Type(), 1), flag); });
  }
}
