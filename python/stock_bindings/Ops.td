//===- Ops.td - The ops that get Python classes ------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

include "fuser/Dialect/FuserOps.td"
include "fuser/Dialect/FuserIndexOps.td"
include "fuser/Dialect/FuserOrderOps.td"
include "fuser/Dialect/FuserScheduleOps.td"
