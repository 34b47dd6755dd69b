// Copies from the inputs to shared memory with `cp.async`.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A thread need not wait for such a copy until the barrier before its first
// reader. So all of a block's loads are in flight at once, even from a loop,
// and hold no registers.

#include "Support.h"

#include "../Indexer.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERCOPYASYNC
#include "fuser/Conversion/FuserToLoops/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// These are the first chips that have the instruction.
static constexpr int64_t kMinCapability = 80;

/// Returns the read that `write` only passes on to shared memory, if it is one
/// aligned vector of 16 bytes from an input. Otherwise null.
static ReadOp getCopiedRead(WriteOp write) {
  auto read = write.getValue().getDefiningOp<ReadOp>();
  if (!read || !read.getReadonly() || !read->hasOneUse() ||
      (read.getCondition() && !read.getOrStart()) || !write.getExchange() ||
      !write.getBuffer().getDefiningOp<AllocOp>())
    return nullptr;
  auto vector = dyn_cast<VectorType>(read.getType());
  bool isFull =
      vector && vector.getNumElements() * vector.getElementTypeBitWidth() ==
                    8 * kMaxAccessBytes;
  return isFull && isOnePiece(read) && isOnePiece(write) ? read : nullptr;
}

static void replaceWithCopy(ReadOp read, WriteOp write) {
  LaneBuilder b(read.getLoc(), read);
  Value offset = read.getOffsets().front();
  Value condition = read.getCondition();
  if (condition)
    offset = b.select(condition, offset, b.integer(offset.getType(), 0));

  b.setInsertionPoint(write);
  b.setLoc(write.getLoc());
  Value target = getPointer(b, write.getBuffer(), write.getOffsets().front(),
                            NVVM::NVVMMemorySpace::Shared);
  Value source =
      getPointer(b, read.getBuffer(), offset, NVVM::NVVMMemorySpace::Global);
  // A copy goes past L1, so idle threads that all read the input's start would
  // queue for one line of L2. They copy no bytes instead.
  Value bytes;
  if (condition)
    bytes = b.select(condition, b.integer(b.getI32Type(), kMaxAccessBytes),
                     b.integer(b.getI32Type(), 0));
  NVVM::CpAsyncOp::create(b, target, source, kMaxAccessBytes,
                          NVVM::LoadCacheModifierKind::CG, bytes);
  write.erase();
  read.erase();
}

static bool copyAsynchronously(gpu::LaunchOp launch) {
  if (DeviceAttr::lookup(launch).getCapability() < kMinCapability)
    return false;
  SmallVector<WriteOp> writes;
  launch.walk([&](WriteOp write) {
    if (getCopiedRead(write))
      writes.push_back(write);
  });
  if (writes.empty())
    return false;
  for (WriteOp write : writes)
    replaceWithCopy(getCopiedRead(write), write);
  launch.walk([](gpu::BarrierOp barrier) {
    ImplicitLocOpBuilder b(barrier.getLoc(), barrier);
    NVVM::CpAsyncCommitGroupOp::create(b);
    NVVM::CpAsyncWaitGroupOp::create(b, 0);
  });
  return true;
}

namespace {
struct CopyAsync : fuser::impl::FuserCopyAsyncBase<CopyAsync> {
  void runOnOperation() override {
    if (!rewriteLaunches(getOperation(), copyAsynchronously))
      markAllAnalysesPreserved();
  }
};
} // namespace
