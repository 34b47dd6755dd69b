// The passes that take fusions out of a function that holds other ops too.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_OUTLINE_PASSES_H
#define FUSER_CONVERSION_OUTLINE_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::fuser {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fuser/Conversion/Outline/Passes.h.inc"

/// Whether the pipeline can take a function as it is: one block, in which every
/// op on tensors is Fuser's, elementwise or a constant.
bool isOneFusion(func::FuncOp function);

} // namespace mlir::fuser

#endif // FUSER_CONVERSION_OUTLINE_PASSES_H
