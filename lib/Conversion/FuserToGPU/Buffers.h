//===- Buffers.h - Buffers to pointers --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_FUSERTOGPU_BUFFERS_H
#define FUSER_LIB_CONVERSION_FUSERTOGPU_BUFFERS_H

#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::fuser {

/// The global, in the kernel's module, at which dynamic shared memory starts.
inline constexpr StringLiteral kSharedSymbol = "__fuser_shared";
/// The alignment of every buffer that a kernel allocates: the widest access.
inline constexpr int64_t kBufferAlignment = 16;

struct SharedMemory {
  /// An i32 on the host, or null if the kernel has no shared buffer.
  Value bytes;
  /// The value of `fuser.shared`.
  SmallVector<Attribute> layout;
};

/// Offsets for shared buffers of so many `bytes`, which overlap where the
/// buffers are used at different times. Adds the barriers that this takes.
SmallVector<int64_t> overlay(gpu::LaunchOp launch, ArrayRef<AllocOp> buffers,
                             ArrayRef<int64_t> bytes);

/// Rewrites `launch` so that it uses pointers and no memref. What the host has
/// to compute for that goes before it.
FailureOr<SharedMemory> lowerBuffers(gpu::LaunchOp launch);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_FUSERTOGPU_BUFFERS_H
