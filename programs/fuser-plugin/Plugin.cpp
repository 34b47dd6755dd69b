//===- Plugin.cpp - Fuser as a plugin for mlir-opt ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Compiler/Registration.h"
#include "fuser/ExternalModels/Registration.h"
#include "fuser/TransformOps/Registration.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

extern "C" LLVM_ATTRIBUTE_WEAK DialectPluginLibraryInfo
mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Fuser", FUSER_VERSION,
          [](DialectRegistry *registry) {
            fuser::registerDialects(*registry);
            fuser::registerExternalModels(*registry);
            fuser::registerTransformOps(*registry);
          }};
}

extern "C" LLVM_ATTRIBUTE_WEAK PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Fuser", FUSER_VERSION, [] {
            fuser::registerPasses();
            fuser::registerLinalgConversions();
          }};
}
