// Hands an llvm::Error to a C caller.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CAPI_ERROR_H
#define FUSER_CAPI_ERROR_H

#include "fuser-c/Error.h"
#include "llvm/Support/Error.h"

namespace mlir::fuser {

MlirFuserError wrapError(llvm::Error error);

} // namespace mlir::fuser

#endif // FUSER_CAPI_ERROR_H
