// The online softmax that also weighs values, as attention does.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_FUSERSOFTMAXOPS_H
#define FUSER_DIALECT_FUSERSOFTMAXOPS_H

#include "fuser/Dialect/FuserInterfaces.h"

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserSoftmaxOps.h.inc"

#endif // FUSER_DIALECT_FUSERSOFTMAXOPS_H
