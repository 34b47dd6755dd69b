//===- Passes.h - Launches to kernels and a launch plan ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_CONVERSION_FUSERTOGPU_PASSES_H
#define FUSER_CONVERSION_FUSERTOGPU_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::fuser {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fuser/Conversion/FuserToGPU/Passes.h.inc"

} // namespace mlir::fuser

#endif // FUSER_CONVERSION_FUSERTOGPU_PASSES_H
