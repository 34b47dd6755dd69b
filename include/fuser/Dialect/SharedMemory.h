// What a block's shared memory must hold beside a kernel's own buffers.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_SHAREDMEMORY_H
#define FUSER_DIALECT_SHAREDMEMORY_H

#include "fuser/Dialect/FuserDialect.h"

namespace mlir::fuser {

/// The warps of a reduction, a sort or a scan exchange at most so many bytes.
inline constexpr int64_t kExchangeBytes = 2048;
/// A reduction with a wide state goes through a tree of at most so many, which
/// does not lower the occupancy.
inline constexpr int64_t kTreeBytes = 16384;
/// The driver keeps so many for each resident block.
inline constexpr int64_t kDriverBytes = 1024;

/// Returns the bytes that each of so many blocks of an SM has for its buffers.
inline int64_t getSharedRoom(DeviceAttr device, int64_t blocks) {
  return device.getSharedPerBlock() / blocks - kExchangeBytes - kDriverBytes;
}

} // namespace mlir::fuser

#endif // FUSER_DIALECT_SHAREDMEMORY_H
