// Marks every function as batch-invariant.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Compiler/Passes.h"
#include "fuser/Dialect/BatchInvariance.h"
#include "fuser/Dialect/FuserDialect.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERMARKBATCHINVARIANT
#include "fuser/Compiler/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

namespace {
struct MarkBatchInvariant
    : fuser::impl::FuserMarkBatchInvariantBase<MarkBatchInvariant> {
  void runOnOperation() override {
    getOperation().walk([&](func::FuncOp function) {
      function->setAttr(kBatchInvariantAttrName, UnitAttr::get(&getContext()));
    });
  }
};
} // namespace
