//===- Register.cpp - What mlir.dialects.fuser calls ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Dialect/FuserDialect.h"
#include "fuser/Transforms/Passes.h"
#include "mlir/CAPI/IR.h"

extern "C" void fuserRegisterWithBindings(MlirDialectRegistry registry) {
  unwrap(registry)->insert<mlir::fuser::FuserDialect>();
  mlir::fuser::registerFuserTransformsPasses();
}
