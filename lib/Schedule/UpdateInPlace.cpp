// Removes the kernels that only copy an update over its argument.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Schedule/Passes.h"

#include "fuser/Analysis/LoopNest.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERUPDATEINPLACE
#include "fuser/Schedule/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// The result of an earlier kernel that `update` is a copy of, if nothing else
/// gives that result to the caller. Null otherwise.
static Value getTemporary(OpResult update) {
  Operation &yield = update.getOwner()->getRegion(0).front().back();
  TensorOpInterface op =
      getProducer(yield.getOperand(update.getResultNumber()));
  if (!isa_and_present<CopyOp>(op) || !update.hasOneUse() ||
      !getOverwrittenArgument(update))
    return nullptr;
  Value source = getOuterValue(op->getOperand(0));
  return source.getDefiningOp<KernelOp>() &&
                 llvm::all_of(source.getUsers(), llvm::IsaPred<KernelOp>)
             ? source
             : nullptr;
}

static bool isSafe(Value update, const SizeAnalysis &sizes) {
  auto kernel = update.getDefiningOp<KernelOp>();
  ScopedDiagnosticHandler silence(kernel.getContext(),
                                  [](Diagnostic &) { return success(); });
  return canWriteInPlace(cast<OpResult>(update)) &&
         LoopNest::build(kernel, sizes);
}

/// Returns the temporaries in place of their copies, and takes that back unless
/// their kernels' schedules allow it.
static bool tryToBypass(KernelOp copies, const SizeAnalysis &sizes) {
  llvm::SetVector<Value> temporaries;
  for (OpResult update : copies.getResults())
    if (Value temporary = getTemporary(update);
        !temporary || !temporaries.insert(temporary))
      return false;
  auto uses = llvm::map_to_vector(
      copies.getResults(), [](Value update) { return &*update.use_begin(); });
  for (auto [use, temporary] : llvm::zip_equal(uses, temporaries))
    use->set(temporary);
  if (llvm::all_of(temporaries,
                   [&](Value update) { return isSafe(update, sizes); }))
    return true;
  for (auto [use, update] : llvm::zip_equal(uses, copies.getResults()))
    use->set(update);
  return false;
}

namespace {
struct UpdateInPlace : fuser::impl::FuserUpdateInPlaceBase<UpdateInPlace> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      auto candidates = llvm::filter_to_vector(
          function.getOps<KernelOp>(), [](KernelOp kernel) {
            return kernel.getNumResults() > 0 &&
                   getTemporary(kernel->getResult(0));
          });
      if (candidates.empty() || !function.getBody().hasOneBlock())
        continue;
      SizeAnalysis sizes(function);
      for (KernelOp copies : candidates)
        if (tryToBypass(copies, sizes))
          copies.erase();
    }
  }
};
} // namespace
