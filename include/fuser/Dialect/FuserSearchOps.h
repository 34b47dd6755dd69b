// The reduction that finds a threshold without sorting.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERSEARCHOPS_H
#define FUSER_DIALECT_FUSERSEARCHOPS_H

#include "fuser/Dialect/FuserInterfaces.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserSearchOps.h.inc"

#endif // FUSER_DIALECT_FUSERSEARCHOPS_H
