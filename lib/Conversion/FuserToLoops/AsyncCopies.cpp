// Copies from the inputs to shared memory with `cp.async`.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A thread need not wait for such a copy until the barrier before its first
// reader. So all of a block's loads are in flight at once, even from a loop,
// and hold no registers.

#include "KernelEmitter.h"

#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fuser;

/// The first chips that have the instruction.
static constexpr int64_t kMinCapability = 80;

/// The load that `store` only passes on, if it is one full vector of an input.
static LoadOp getCopiedLoad(StoreOp store) {
  auto load = store.getValue().getDefiningOp<LoadOp>();
  if (!load || !load.getReadonly() || !load->hasOneUse())
    return nullptr;
  auto vector = dyn_cast<VectorType>(load.getType());
  return vector && vector.getNumElements() * vector.getElementTypeBitWidth() ==
                       8 * kMaxAccessBytes
             ? load
             : nullptr;
}

static void replaceWithCopy(LoadOp load, StoreOp store) {
  LaneBuilder b(store.getLoc(), store);
  Value target = getPointer(b, store.getBuffer(), store.getOffset(),
                            NVVM::NVVMMemorySpace::Shared);
  Value source = getPointer(b, load.getBuffer(), load.getOffset(),
                            NVVM::NVVMMemorySpace::Global);

  // Idle threads load the input's start. A copy goes past L1, so they would all
  // queue for one line of L2. They copy no bytes instead.
  Value bytes;
  if (auto select = load.getOffset().getDefiningOp<arith::SelectOp>();
      select && matchPattern(select.getFalseValue(), m_Zero()))
    bytes = b.select(select.getCondition(),
                     b.integer(b.getI32Type(), kMaxAccessBytes),
                     b.integer(b.getI32Type(), 0));
  NVVM::CpAsyncOp::create(b, target, source, kMaxAccessBytes,
                          NVVM::LoadCacheModifierKind::CG, bytes);
  store.erase();
  load.erase();
}

void fuser::copyAsynchronously(gpu::LaunchOp launch, ArrayRef<Value> buffers,
                               DeviceAttr device) {
  if (device.getCapability() < kMinCapability)
    return;
  SmallVector<StoreOp> stores;
  launch.walk([&](StoreOp store) {
    if (llvm::is_contained(buffers, store.getBuffer()) &&
        store.getBuffer().getDefiningOp<AllocOp>() && getCopiedLoad(store))
      stores.push_back(store);
  });
  if (stores.empty())
    return;
  for (StoreOp store : stores)
    replaceWithCopy(getCopiedLoad(store), store);
  launch.walk([](gpu::BarrierOp barrier) {
    ImplicitLocOpBuilder b(barrier.getLoc(), barrier);
    NVVM::CpAsyncCommitGroupOp::create(b);
    NVVM::CpAsyncWaitGroupOp::create(b, 0);
  });
}
