//===- fuser-lsp-server.cpp - A language server for Fuser's IR ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Compiler/Registration.h"
#include "fuser/Conversion/LinalgToFuser/Passes.h"
#include "fuser/TransformOps/Registration.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::fuser::registerDialects(registry);
  mlir::fuser::registerLinalgDialect(registry);
  mlir::fuser::registerProducerDialects(registry);
  mlir::fuser::registerTransformOps(registry);
  mlir::fuser::registerUpstreamTransforms(registry);
  return mlir::MlirLspServerMain(argc, argv, registry).failed();
}
