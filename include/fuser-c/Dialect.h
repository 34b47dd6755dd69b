// The C interface of the fuser dialect.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_C_DIALECT_H
#define FUSER_C_DIALECT_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(Fuser, fuser);

#ifdef __cplusplus
}
#endif

#endif // FUSER_C_DIALECT_H
