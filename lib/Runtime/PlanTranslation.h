// Reads signatures and launch plans from the IR.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_PLANTRANSLATION_H
#define FUSER_RUNTIME_PLANTRANSLATION_H

#include "Execution/Plan.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/JSON.h"

namespace mlir::fuser::runtime {

/// Returns "file:line", or nothing if `location` has no file.
std::string formatLocation(Location location);

/// Numbers, strings, lists and dictionaries become their like, and any other
/// attribute its text.
llvm::json::Value toJSON(Attribute attribute);

ConstantKey getConstantKey(StringRef bytes);

/// Emits a diagnostic for a type that no caller could pass or receive.
FailureOr<Signature> readSignature(func::FuncOp function);

/// Translates a host function, or emits a diagnostic at an op that has no place
/// in one. `signature` is that of the function before it was lowered.
FailureOr<Plan> translateHostFunction(func::FuncOp function,
                                      const Signature &signature);

/// Translates the checks and guards of a function at any stage, as far as they
/// depend only on its arguments.
Plan translateChecks(func::FuncOp function, const Signature &signature);

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_PLANTRANSLATION_H
