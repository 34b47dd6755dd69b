// The ops of host functions and kernels, between loops and the GPU dialect.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERKERNELOPS_H
#define FUSER_DIALECT_FUSERKERNELOPS_H

#include "fuser/Dialect/FuserInterfaces.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserKernelOps.h.inc"

#endif // FUSER_DIALECT_FUSERKERNELOPS_H
