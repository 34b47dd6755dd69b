// What the compiler and the runtime agree on for dependent launches.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SUPPORT_DEPENDENTLAUNCH_H
#define FUSER_SUPPORT_DEPENDENTLAUNCH_H

#include "llvm/ADT/StringRef.h"

namespace mlir::fuser {

/// A module has this symbol if each of its kernels waits for the kernel before
/// it to end, and until then touches no memory. Such a kernel may be started
/// early. The name shows in PTX and in a cubin alike.
inline constexpr llvm::StringLiteral kWaitsSymbol = "fuser_kernels_wait";

} // namespace mlir::fuser

#endif // FUSER_SUPPORT_DEPENDENTLAUNCH_H
