// The steps of the host's lowering that have files of their own.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_EXPORT_HOST_H
#define FUSER_LIB_CONVERSION_EXPORT_HOST_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::fuser {

/// Makes each plan take its memory and its stream from the caller. Appends the
/// new functions that say how much memory, in the order of their plans.
LogicalResult makeAsync(SmallVectorImpl<func::FuncOp> &plans,
                        SymbolTable &symbols);

/// Replaces each `fuser.device_constant` with memory that is filled when the
/// code is loaded.
LogicalResult lowerConstants(ModuleOp module, SymbolTable &symbols);

/// Upstream lowers a memory op only in its asynchronous form. This gives each
/// one under `root` a stream of its own, and waits for it.
void addTokens(Operation *root);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_EXPORT_HOST_H
