// Checks that a function's kernels can be lowered, and plans each one.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "KernelPlans.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserPieceOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// Returns whether 32 bits hold every index of the kernel, spare iterations
/// included.
static bool fitsNarrowIndices(KernelOp kernel, const LoopNest &nest,
                              const SizeAnalysis &sizes, Bucket &bucket) {
  constexpr int64_t kLimit = INT32_MAX - kMaxThreads;
  ExprContext &context = sizes.getContext();
  llvm::SetVector<Expr> counts;
  for (Value tensor :
       llvm::concat<Value>(kernel.getInputs(), kernel.getResults())) {
    if (!isTensor(tensor))
      continue;
    if (PutOp put = getPut(tensor))
      tensor = put.getDestination();
    if (getStorage(tensor, sizes).isWide)
      return false;
    counts.insert(sizes.getElementCount(tensor));
  }
  Expr blocks = context.getConstant(1);
  for (ParallelType type : {ParallelType::Cluster, ParallelType::GridX,
                            ParallelType::GridY, ParallelType::GridZ})
    blocks = blocks * nest.getExtent(type);
  for (const StagePlan &plan : nest.getStages()) {
    Expr count = context.getConstant(1);
    for (const LoopDomain::Loop &loop : plan.domain.getLoops())
      count = count * loop.extent;
    counts.insert(count);
    if (plan.isComputed() && plan.memory != MemoryType::Shared &&
        (plan.memory == MemoryType::Global ||
         plan.bufferSize.getRange().max > kMaxRegisterElements) &&
        (plan.isBuffered || plan.reductionDepth < plan.path.size()))
      counts.insert(plan.bufferSize * blocks * kMaxThreads);
  }
  return llvm::all_of(
      counts, [&](Expr count) { return bucket.isAtMost(count, kLimit); });
}

static LogicalResult checkPieces(AssembleOp whole, const SizeAnalysis &sizes) {
  for (auto [number, piece] : llvm::enumerate(whole.getPieces()))
    if (!piece.getDefiningOp<KernelOp>() || !piece.hasOneUse())
      return whole.emitOpError("needs piece ")
             << number << " to be a kernel's result with no other use";
  // The assembled tensor is allocated before its first piece is computed, so
  // its sizes must be known by then.
  bool areSizesKnown = true;
  for (Expr extent : sizes.getShape(whole))
    extent.walk([&](const Atom &atom) {
      areSizesKnown &=
          atom.kind != Atom::Symbol || sizes.getDefinition(atom).isEarly;
    });
  if (!areSizesKnown)
    return whole.emitOpError("needs sizes that follow from the arguments");
  if (getOverwrittenArgument(whole))
    return whole.emitOpError("needs memory of its own");
  return success();
}

FailureOr<KernelPlans> fuser::planKernels(func::FuncOp function,
                                          const SizeAnalysis &sizes) {
  for (AssembleOp whole : function.getOps<AssembleOp>())
    if (failed(checkPieces(whole, sizes)))
      return failure();
  KernelPlans plans;
  Bucket bucket(sizes);
  for (KernelOp kernel : function.getOps<KernelOp>()) {
    for (OpResult result : kernel.getResults())
      if (getOverwrittenArgument(result) && !canWriteInPlace(result))
        return kernel.emitError("cannot update ")
               << getTensorName(getOverwrittenArgument(result))
               << " in place while it is still being read; copy the new value "
                  "in a later kernel";
    if (LoopNest::isEmpty(kernel, sizes))
      continue;
    std::unique_ptr<LoopNest> nest = LoopNest::build(kernel, sizes);
    if (!nest || failed(nest->checkLimits(bucket)))
      return failure();
    IntegerType indexType = IntegerType::get(
        kernel.getContext(),
        fitsNarrowIndices(kernel, *nest, sizes, bucket) ? 32 : 64);
    plans[kernel] = {std::move(nest), indexType};
  }
  bucket.commit();
  return plans;
}
