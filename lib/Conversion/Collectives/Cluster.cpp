// Messages between the blocks of a cluster.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Cluster.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::fuser {

void awaitPeers(DeviceBuilder &b) {
  Block &entry = b.getLaunch().getBody().front();
  if (!entry.getOps<NVVM::ClusterArriveRelaxedOp>().empty())
    return;
  OpBuilder::InsertionGuard guard(b);
  // The wait must come before any other use of the cluster's barrier.
  Operation *first = entry.findAncestorOpInBlock(*b.getInsertionPoint());
  b.getLaunch().walk([&](NVVM::ClusterArriveOp arrive) {
    Operation *ancestor = entry.findAncestorOpInBlock(*arrive);
    if (ancestor->isBeforeInBlock(first))
      first = ancestor;
  });
  b.setInsertionPoint(first);
  NVVM::ClusterWaitOp::create(b, UnitAttr());
  b.setInsertionPointToStart(&entry);
  NVVM::ClusterArriveRelaxedOp::create(b, UnitAttr());
}

Mailbox::Mailbox(DeviceBuilder &b, Val bytes) : b(b) {
  awaitPeers(b);
  mbarrier = Buffer::getShared(b, "mailbox", 64, 1);
  auto inOneThread = [&](function_ref<void(Value)> body) {
    b.ifThen(b.getThread() == 0, [&] { body(mbarrier.getAddress(b.i32(0))); });
  };
  {
    // The barrier must be initialized before the block signals that it has
    // started.
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(
        *b.getLaunch().getOps<NVVM::ClusterArriveRelaxedOp>().begin());
    inOneThread([&](Value address) {
      NVVM::MBarrierInitOp::create(b, address, b.i32(1), Value());
      NVVM::FenceMbarrierInitOp::create(b);
    });
  }
  inOneThread([&](Value address) {
    NVVM::MBarrierArriveExpectTxOp::create(b, b.getI64Type(), address, bytes,
                                           NVVM::MemScopeKind::CTA,
                                           /*relaxed=*/false, Value());
  });
}

void Mailbox::wait() const {
  Value address = mbarrier.getAddress(b.i32(0));
  b.doWhile({}, [&] {
    return ~b.make<NVVM::MBarrierTryWaitOp>(b.getI1Type(), address,
                                            /*phase=*/b.i32(0), Value(),
                                            NVVM::MemScopeKind::CLUSTER);
  });
}

} // namespace mlir::fuser
