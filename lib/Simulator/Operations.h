//===- Operations.h - Arithmetic on the lanes of a warp ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_SIMULATOR_OPERATIONS_H
#define FUSER_LIB_SIMULATOR_OPERATIONS_H

#include "Program.h"

namespace mlir::fuser::sim {

struct Operation {
  LaneFunction function = nullptr;
  /// A result has the type of the operands, unless it is a predicate.
  bool isPredicate = false;
};

/// Finds an operation on integers, floats or doubles. The names are those of
/// LLVM's instructions, predicates and intrinsics. The function is null for an
/// unknown one. No operation traps, whatever its operands.
Operation findOperation(llvm::StringRef name, ScalarType type);

/// Copies lanes, cutting or extending them to another size.
LaneFunction getResize(unsigned fromSize, unsigned toSize, bool isSigned);

/// Computes `a ? b : c`.
LaneFunction getSelect(unsigned laneSize);

/// Converts between a float and any other floating-point type, or from a double
/// to a 16-bit one.
LaneFunction getFloatConversion(ScalarType from, ScalarType to);

/// Converts a float to the bits of an E4M3 or an E5M2, saturating at the
/// largest finite value.
LaneFunction getFloat8Conversion(unsigned exponentBits);

/// Converts a 64-bit integer to a float or a double.
LaneFunction getIntegerToFloat(ScalarType to, bool isSigned);

/// Converts a double to a 64-bit integer that saturates at the given width.
LaneFunction getDoubleToInteger(bool isSigned);

bool isNaN(Bits value, ScalarType type);

} // namespace mlir::fuser::sim

#endif // FUSER_LIB_SIMULATOR_OPERATIONS_H
