// The ops that exist only between the passes of --fuser-lower-to-loops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERLOOPOPS_H
#define FUSER_DIALECT_FUSERLOOPOPS_H

#include "fuser/Dialect/FuserInterfaces.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserLoopOps.h.inc"

namespace mlir::fuser {

/// Returns the number of lanes of a vector type, or 1 for a scalar type.
inline int64_t getLaneCount(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.getNumElements() : 1;
}

} // namespace mlir::fuser

#endif // FUSER_DIALECT_FUSERLOOPOPS_H
