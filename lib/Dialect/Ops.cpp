// The generated definitions of the ops on sizes and tensors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserOps.h"

#include "Combiners.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

using namespace mlir;
using namespace mlir::fuser;

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserOps.cpp.inc"

void FuserDialect::registerTensorOps() {
  addOperations<
#define GET_OP_LIST
#include "fuser/Dialect/FuserOps.cpp.inc"
      >();
}
