//===- Passes.h - The fuser dialect into linalg -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_CONVERSION_FUSERTOLINALG_PASSES_H
#define FUSER_CONVERSION_FUSERTOLINALG_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::fuser {

/// What `--convert-fuser-to-linalg` does, to the ops under `root`.
LogicalResult convertToLinalg(Operation *root);

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fuser/Conversion/FuserToLinalg/Passes.h.inc"

} // namespace mlir::fuser

#endif // FUSER_CONVERSION_FUSERTOLINALG_PASSES_H
