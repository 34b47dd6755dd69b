// The promise that a row's result does not depend on the other rows.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_BATCHINVARIANCE_H
#define FUSER_DIALECT_BATCHINVARIANCE_H

#include "mlir/IR/Operation.h"

namespace mlir::fuser {

/// In a function with this attribute, the order in which a reduction or a
/// product takes its terms follows from their number and layout alone.
inline constexpr StringLiteral kBatchInvariantAttrName =
    "fuser.batch_invariant";

/// Whether the op is such a function, or is inside one.
inline bool isBatchInvariant(Operation *op) {
  return op && (op->hasAttr(kBatchInvariantAttrName) ||
                isBatchInvariant(op->getParentOp()));
}

} // namespace mlir::fuser

#endif // FUSER_DIALECT_BATCHINVARIANCE_H
