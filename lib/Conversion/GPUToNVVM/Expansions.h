//===- Expansions.h - Ops that upstream lowers badly ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each `expand` function takes one scalar op, builds its replacement at the
// builder's insertion point and returns it, or returns null if the op is not
// its business. A replacement may hold `arith` and `math` ops that need
// expanding in turn.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_GPUTONVVM_EXPANSIONS_H
#define FUSER_LIB_CONVERSION_GPUTONVVM_EXPANSIONS_H

#include "ScalarBuilder.h"

namespace mlir::gpu {
class GPUModuleOp;
} // namespace mlir::gpu

namespace mlir::fuser {

/// Whether any op in `root` is one of `Ops`.
template <typename... Ops>
bool contains(Operation *root) {
  return root
      ->walk([](Operation *op) {
        return isa<Ops...>(op) ? WalkResult::interrupt()
                               : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Division, roots, exponentials, tanh and erf of f32, and small powers. With
/// `coarse`, the result need only be good to a 16-bit type.
Value expandFloatMath(ScalarBuilder &b, Operation *op, bool coarse);

/// Integer ops that LLVM leaves undefined for some inputs, or does not have.
Value expandIntegerMath(ScalarBuilder &b, Operation *op);

/// Conversions between f32 and the 8-bit floats.
Value expandFloat8Cast(ScalarBuilder &b, Operation *op, int64_t capability);

/// Applies all of the above, and forms fused multiply-adds.
LogicalResult expandMath(gpu::GPUModuleOp module, int64_t capability);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_GPUTONVVM_EXPANSIONS_H
