// The passes that rewrite tensor IR, or the inside of kernels.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_TRANSFORMS_PASSES_H
#define FUSER_TRANSFORMS_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::fuser {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fuser/Transforms/Passes.h.inc"

/// What `--fuser-normalize` does to one function.
LogicalResult normalize(func::FuncOp function);

/// Whether a function is still plain tensor IR: one block, and no kernel yet.
bool isTensorFunction(func::FuncOp function);

/// Erases the ops of a block that have no use and no effect.
void eraseDeadOps(Block &block);
/// Merges the equal ops of a function, and erases the dead ones.
void mergeEqualOps(func::FuncOp function);
/// The op's location without its name, for the helpers made around it.
Location getUnnamedLoc(Operation *op);
/// Applies a map of one operand and one result to a tensor of any shape.
Value cloneOnto(OpBuilder &builder, Operation *map, Value tensor);

} // namespace mlir::fuser

#endif // FUSER_TRANSFORMS_PASSES_H
