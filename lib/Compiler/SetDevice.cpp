// Record the chip to compile for.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Compiler/Passes.h"
#include "fuser/Dialect/FuserDialect.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERSETDEVICE
#include "fuser/Compiler/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

namespace {
struct SetDevicePass : fuser::impl::FuserSetDeviceBase<SetDevicePass> {
  using Base::Base;

  void runOnOperation() override {
    if (chip.empty())
      return markAllAnalysesPreserved();
    ModuleOp module = getOperation();
    StringRef digits = chip;
    uint16_t capability = 0;
    if (!digits.consume_front("sm_") || digits.getAsInteger(10, capability) ||
        capability < 70) {
      emitError(module.getLoc())
          << "cannot compile for the chip '" << chip
          << "'; expected sm_70 or newer, such as sm_80, sm_90 or sm_100";
      return signalPassFailure();
    }
    if (DeviceAttr::lookup(module).getCapability() != capability)
      module->setAttr(FuserDialect::kDevice,
                      DeviceAttr::getTypical(&getContext(), capability));
  }
};
} // namespace
