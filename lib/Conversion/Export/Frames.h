// The memory in which a kernel's threads wait for their next launch.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_EXPORT_FRAMES_H
#define FUSER_LIB_CONVERSION_EXPORT_FRAMES_H

#include "../Collectives/DeviceBuilder.h"
#include "fuser/Dialect/FuserKernelOps.h"

namespace mlir::fuser {

/// Each thread has a *frame* of 32-bit words in global memory. A word of all
/// threads' frames lies together, so that saving a value is coalesced.
class Frames {
public:
  /// The memory lasts as long as the host's op `launches`. `b` must be at the
  /// top of the kernel now, and says where each later access goes.
  Frames(DeviceBuilder &b, Operation *launches);

  /// Sets aside words of every frame, and returns the first.
  int64_t reserve(TypeRange types);
  void save(int64_t first, ValueRange values);
  Vals restore(int64_t first, TypeRange types);

  /// The same for a whole buffer. A block's threads share the work on a shared
  /// one, and the caller orders that with their other accesses.
  void save(AllocOp buffer) { copy(buffer, /*isSaving=*/true); }
  void restore(AllocOp buffer) { copy(buffer, /*isSaving=*/false); }
  void clear(AllocOp buffer);

private:
  Value allocate(Type element, Value count);
  Value getSize(AllocOp buffer);
  void forEachPiece(AllocOp buffer, function_ref<void(Val, Type)> visit);
  void copy(AllocOp buffer, bool isSaving);

  DeviceBuilder &b;
  Operation *launches;
  ImplicitLocOpBuilder host;
  /// The block's and the thread's numbers in the grid.
  Val block, thread;
  /// Indices on the host.
  Value blocks, blockSize, threads;
  arith::ConstantIndexOp words;
  Value frame;
  DenseMap<Operation *, Value> copies;
};

inline bool isShared(AllocOp buffer) {
  return buffer.getMemory() == MemoryType::Shared;
}

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_EXPORT_FRAMES_H
