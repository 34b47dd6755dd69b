// The C interface of the fuser dialect.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser-c/Dialect.h"

#include "fuser/Dialect/FuserDialect.h"
#include "mlir/CAPI/Registration.h"

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(Fuser, fuser, mlir::fuser::FuserDialect)
