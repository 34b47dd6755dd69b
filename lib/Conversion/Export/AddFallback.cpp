// Copies each function for other examples, and for any input.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Conversion/Export/Passes.h"
#include "fuser/Dialect/BatchInvariance.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERADDFALLBACK
#include "fuser/Conversion/Export/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

static bool needsFallback(func::FuncOp function) {
  return !function.isExternal() && !function->hasAttr(kFallbackAttrName) &&
         !function->hasAttr(FuserDialect::kGeneric) &&
         !function->hasAttr(FuserDialect::kReport) &&
         function.getOps<KernelOp>().empty() &&
         llvm::any_of(function.getOps(), [](Operation &op) {
           return llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType>);
         });
}

/// Copies `last`, and makes the copy its fallback.
static func::FuncOp extendChain(func::FuncOp last, const Twine &name,
                                SymbolTable &symbols) {
  func::FuncOp copy = last.clone();
  copy.setName(name.str());
  copy.setPrivate();
  StringAttr unique = symbols.insert(copy, std::next(last->getIterator()));
  last->setAttr(kFallbackAttrName, FlatSymbolRefAttr::get(unique));
  for (unsigned index = 0; index < copy.getNumArguments(); ++index)
    copy.removeArgAttr(index, FuserDialect::kExample);
  return copy;
}

static LogicalResult addChain(func::FuncOp function, SymbolTable &symbols) {
  Attribute listed = function->removeAttr(FuserDialect::kVariants);
  func::FuncOp last = function;
  for (Attribute variant :
       listed ? cast<ArrayAttr>(listed).getValue() : ArrayRef<Attribute>()) {
    last = extendChain(last, function.getName() + "_variant", symbols);
    for (auto [index, example] : llvm::enumerate(cast<ArrayAttr>(variant)))
      if (!isa<UnitAttr>(example))
        last.setArgAttr(index, FuserDialect::kExample, example);
    if (failed(verify(last, /*verifyRecursively=*/false)))
      return failure();
  }
  // A variant without guards would sum in another order.
  if (isBatchInvariant(function))
    return success();
  extendChain(last, function.getName() + "_fallback", symbols)
      ->setAttr(FuserDialect::kGeneric, UnitAttr::get(function.getContext()));
  return success();
}

static void limitClusters(ModuleOp module) {
  DeviceAttr device = DeviceAttr::lookup(module);
  if (device.getMaxCluster() > kMaxPortableCluster)
    module->setAttr(FuserDialect::kDevice,
                    DeviceAttr::get(module.getContext(), device.getCapability(),
                                    device.getMultiprocessors(),
                                    device.getSharedPerBlock(),
                                    kMaxPortableCluster, device.getBandwidth(),
                                    device.getCache()));
}

namespace {
struct AddFallbackPass : fuser::impl::FuserAddFallbackBase<AddFallbackPass> {
  void runOnOperation() override {
    limitClusters(getOperation());
    SymbolTable symbols(getOperation());
    for (func::FuncOp function : llvm::filter_to_vector(
             getOperation().getOps<func::FuncOp>(), needsFallback))
      if (failed(addChain(function, symbols)))
        return signalPassFailure();
  }
};
} // namespace
