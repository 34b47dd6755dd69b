//===- fuser-lsp-server.cpp - A language server for Fuser's IR ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Compiler/Registration.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::fuser::registerDialects(registry);
  mlir::fuser::registerLinalgDialect(registry);
  return mlir::MlirLspServerMain(argc, argv, registry).failed();
}
