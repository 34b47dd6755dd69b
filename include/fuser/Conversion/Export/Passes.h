// The passes that make output which needs nothing of Fuser.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_EXPORT_PASSES_H
#define FUSER_CONVERSION_EXPORT_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::fuser {

/// On a function: the one to call when its guards fail.
inline constexpr StringLiteral kFallbackAttrName = "fuser.fallback";

/// A larger cluster needs an opt-in, which upstream's runtime does not make.
inline constexpr int64_t kMaxPortableCluster = 8;

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fuser/Conversion/Export/Passes.h.inc"

} // namespace mlir::fuser

#endif // FUSER_CONVERSION_EXPORT_PASSES_H
