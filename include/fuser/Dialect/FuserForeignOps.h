// What a function gets from outside its kernels: foreign ops and constants.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERFOREIGNOPS_H
#define FUSER_DIALECT_FUSERFOREIGNOPS_H

#include "fuser/Dialect/FuserInterfaces.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserForeignOps.h.inc"

namespace mlir::fuser {

/// Whether a type is a ranked tensor that kernels can read and write.
bool isKernelTensor(Type type);

/// The elements of a constant as they lie in device memory, where a bool takes
/// a byte. Emits a diagnostic if the attribute does not hold them.
FailureOr<std::string> getConstantBytes(ElementsAttr value, Location loc);

} // namespace mlir::fuser

#endif // FUSER_DIALECT_FUSERFOREIGNOPS_H
