//===- Passes.h - Linalg into the fuser dialect -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_CONVERSION_LINALGTOFUSER_PASSES_H
#define FUSER_CONVERSION_LINALGTOFUSER_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::fuser {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fuser/Conversion/LinalgToFuser/Passes.h.inc"

/// Adds stand-ins for `stablehlo`, `chlo` and `tm_tensor`, which parse the ops
/// that JAX and torch-mlir leave among their linalg. A program that has one of
/// those dialects itself must register it first.
void registerProducerDialects(DialectRegistry &registry);

} // namespace mlir::fuser

#endif // FUSER_CONVERSION_LINALGTOFUSER_PASSES_H
