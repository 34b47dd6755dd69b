// The passes that form kernels and schedule them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SCHEDULE_PASSES_H
#define FUSER_SCHEDULE_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::fuser {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fuser/Schedule/Passes.h.inc"
} // namespace mlir::fuser

#endif // FUSER_SCHEDULE_PASSES_H
