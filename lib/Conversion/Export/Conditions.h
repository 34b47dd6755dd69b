// Spells out a plan's guards and checks as conditions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_EXPORT_CONDITIONS_H
#define FUSER_CONVERSION_EXPORT_CONDITIONS_H

#include "mlir/IR/Builders.h"

namespace mlir::fuser {

/// Builds an i1 that is true if `op`, a check or a guard of either kind, holds.
Value buildCondition(ImplicitLocOpBuilder &b, Operation *op);

/// Builds the index that is the address of a memref's first element.
Value buildAddress(ImplicitLocOpBuilder &b, Value memref);

/// Copies the ops of `region` that compute `value`, and returns the copy. Gives
/// null if it depends on memory, or on a block argument that `copies` lacks.
Value copyComputation(OpBuilder &b, Value value, Region &region,
                      IRMapping &copies);

/// In a plan, division by zero gives zero, and may precede the check that
/// rules it out. On the host it would trap.
void protectDivision(Operation *op);

} // namespace mlir::fuser

#endif // FUSER_CONVERSION_EXPORT_CONDITIONS_H
