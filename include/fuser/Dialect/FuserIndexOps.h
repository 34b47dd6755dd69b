// The ops that write or combine elements at places that the data names.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERINDEXOPS_H
#define FUSER_DIALECT_FUSERINDEXOPS_H

#include "fuser/Dialect/FuserInterfaces.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserIndexOps.h.inc"

namespace mlir::fuser {

/// Returns the op that writes these placed updates, or null for any other
/// value.
PutOp getPut(Value placed);

} // namespace mlir::fuser

#endif // FUSER_DIALECT_FUSERINDEXOPS_H
