// Ops that upstream lowers badly.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Each `expand` function takes one scalar op, builds its replacement at the
// builder's insertion point and returns it, or returns null if the op is not
// its business. A replacement may hold `arith` and `math` ops that need
// expanding in turn.

#ifndef FUSER_LIB_CONVERSION_GPUTONVVM_EXPANSIONS_H
#define FUSER_LIB_CONVERSION_GPUTONVVM_EXPANSIONS_H

#include "ScalarBuilder.h"

namespace mlir::gpu {
class GPUFuncOp;
class GPUModuleOp;
} // namespace mlir::gpu

namespace mlir::fuser {

/// An op's flags say how near to the true value its result must be.
enum class Accuracy {
  /// Without a flag, a quotient or a root is correctly rounded.
  Precise,
  /// With `arcp`, a quotient is within 2 ulp, and exact where f32 can hold it.
  Close,
  /// With `afn`, a result is only good enough for a 16-bit type.
  Coarse,
};

/// Expands divisions, roots, exponentials, tanh and erf of f32, and small
/// powers.
Value expandFloatMath(ScalarBuilder &b, Operation *op, Accuracy accuracy);

/// Expands the integer ops that LLVM lacks, or leaves undefined for some
/// inputs.
Value expandIntegerMath(ScalarBuilder &b, Operation *op);

/// Expands the conversions between f32 and the 8-bit floats.
Value expandFloat8Cast(ScalarBuilder &b, Operation *op, int64_t capability);

/// Converts a vector of an even number of f32 to 8-bit floats, two at a time.
/// With `saturates`, what is too large becomes the largest finite value.
Value expandFloat8Pairs(ScalarBuilder &b, Value x, VectorType type,
                        bool saturates, int64_t capability);

/// If `wide` is converted from a vector of bytes, this computes `wide - less`
/// directly in the 16-bit float `type`. Otherwise it returns null.
Value convertBytes(ScalarBuilder &b, Value wide, VectorType type,
                   int64_t less = 0);

/// Replaces the maths on vectors that a GPU can do on two lanes at once.
void packLanes(gpu::GPUFuncOp function, int64_t capability);

/// Applies all of the above.
LogicalResult expandMath(gpu::GPUModuleOp module, int64_t capability);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_GPUTONVVM_EXPANSIONS_H
