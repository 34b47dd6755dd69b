// What mlir.dialects.fuser calls when it is imported.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Compiler/Registration.h"
#include "fuser/ExternalModels/Registration.h"
#include "fuser/TransformOps/Registration.h"
#include "mlir/CAPI/IR.h"

using namespace mlir::fuser;

extern "C" void fuserRegisterWithBindings(MlirDialectRegistry registry) {
  registerDialects(*unwrap(registry));
  registerExternalModels(*unwrap(registry));
  registerTransformOps(*unwrap(registry));
  registerPasses();
  registerLinalgConversions();
}
