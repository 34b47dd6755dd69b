// Sizes, and the ops on tensors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSEROPS_H
#define FUSER_DIALECT_FUSEROPS_H

#include "fuser/Dialect/FuserInterfaces.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserOps.h.inc"

namespace mlir::fuser {

/// Creates a map whose body `buildBody` fills, given one scalar for each input.
/// The results have the shape of the first input that is a tensor.
MapOp createMap(
    OpBuilder &builder, Location loc, ValueRange inputs,
    function_ref<SmallVector<Value>(LaneBuilder &, ValueRange)> buildBody);

/// Returns whether `lhs relation rhs` holds.
bool holds(int64_t lhs, Relation relation, int64_t rhs);
/// Returns the message of a check, with the two values put in.
std::string formatCheckMessage(StringRef message, StringRef lhs, StringRef rhs);

} // namespace mlir::fuser

#endif // FUSER_DIALECT_FUSEROPS_H
