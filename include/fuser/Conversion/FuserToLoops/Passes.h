// The pass that turns scheduled kernels into loops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_FUSERTOLOOPS_PASSES_H
#define FUSER_CONVERSION_FUSERTOLOOPS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::fuser {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fuser/Conversion/FuserToLoops/Passes.h.inc"
} // namespace mlir::fuser

#endif // FUSER_CONVERSION_FUSERTOLOOPS_PASSES_H
