// Moves the ops on tensors into kernels.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Kernels.h"
#include "Results.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Schedule/Passes.h"
#include "fuser/Schedule/Scheduler.h"
#include "fuser/Transforms/Passes.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERSEGMENT
#include "fuser/Schedule/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// Whether any schedule of the automatic ones lets a kernel write its result in
/// place: all outputs are computed by the same thread at each point.
static bool isPlainUpdate(Value value, const SizeAnalysis &sizes) {
  auto kernel = value.getDefiningOp<KernelOp>();
  return kernel && canWriteInPlace(cast<OpResult>(value)) &&
         (!llvm::is_contained(kernel.getInputs(),
                              getOverwrittenArgument(value)) ||
          (llvm::none_of(
               kernel.getOps<StageOp>(),
               [](StageOp stage) { return isCollective(stage.getOp()); }) &&
           llvm::all_of(kernel.getResults(), [&](Value output) {
             return sizes.getShape(output) == sizes.getShape(value) &&
                    getStorage(output, sizes).order ==
                        getStorage(value, sizes).order;
           })));
}

/// Any other update goes to a temporary, and a last kernel copies that. Once
/// there are schedules, `--fuser-update-in-place` may remove the copy.
static void deferUnsafeUpdates(func::FuncOp function, KernelBuilder &kernels,
                               bool whole) {
  Operation *ret = function.front().getTerminator();
  SmallVector<OpOperand *> updates;
  for (OpOperand &use : ret->getOpOperands())
    if (function.getResultAttr(use.getOperandNumber(), FuserDialect::kAlias) &&
        !use.get().getDefiningOp<PutOp>())
      updates.push_back(&use);
  if (updates.empty())
    return;

  // A temporary may have other strides than the argument, so deferring one of a
  // kernel's updates can make the others unsafe.
  SizeAnalysis sizes(function);
  DenseSet<Operation *> unsafeKernels;
  for (OpOperand *use : updates)
    if (whole || !isPlainUpdate(use->get(), sizes))
      unsafeKernels.insert(use->get().getDefiningOp());
  auto unsafe = llvm::filter_to_vector(updates, [&](OpOperand *use) {
    return unsafeKernels.contains(use->get().getDefiningOp());
  });
  OpBuilder builder(ret);
  llvm::MapVector<std::pair<ArrayRef<Expr>, ArrayRef<Expr>>, Segment> segments;
  for (OpOperand *use : unsafe) {
    Value value = use->get();
    Storage storage = getStorage(value, sizes);
    Segment &segment =
        segments[{storage.shape, sizes.getContext().getList(storage.strides)}];
    use->set(CopyOp::create(builder, value.getLoc(), value.getType(), value));
    segment.ops.insert(use->get().getDefiningOp());
    segment.outputs.insert(use->get());
    segment.why = "it overwrites an input that earlier kernels still read";
    segment.position = ret;
  }
  for (const Segment &segment : segments.values())
    kernels.build(segment);
  kernels.redirectUses();
}

/// Erases the ops that the kernels replace. The views that are returned, or
/// that foreign ops read, stay. They move down to their first use, which is
/// after the kernels that now give their sources.
static void eraseOriginals(Block &body) {
  auto originals =
      llvm::to_vector_of<Operation *>(body.getOps<TensorOpInterface>());
  for (Operation *op : llvm::reverse(originals)) {
    Operation *first = body.getTerminator();
    for (Operation *user : op->getUsers())
      if (user = body.findAncestorOpInBlock(*user);
          user->isBeforeInBlock(first))
        first = user;
    if (op->use_empty())
      op->erase();
    else
      op->moveBefore(first);
  }
}

LogicalResult fuser::segment(func::FuncOp function, bool whole) {
  if (!function.getBody().hasOneBlock() ||
      function->hasAttr(FuserDialect::kReport))
    return success();
  // Kernels rely on the checks, whichever passes came before.
  if (failed(normalize(function)))
    return failure();
  Bucket::specialize(function);
  if (!isTensorFunction(function))
    return success();
  for (Operation &op : function.front())
    if (whole && isa<PutOp, ForeignOp>(op))
      return op.emitOpError(isa<PutOp>(op) ? "needs kernels of its own"
                                           : "cannot be part of a kernel")
             << "; segment the fusion first";
  if (!whole)
    mergeEqualOps(function);
  giveResultsMemory(function);

  KernelBuilder kernels(function);
  for (const Segment &segment : findSegments(function, whole))
    kernels.build(segment);
  kernels.redirectUses();
  eraseOriginals(function.front());
  deferUnsafeUpdates(function, kernels, whole);
  if (!whole) {
    Schedule schedule(function);
    transposeAround(schedule, kernels);
    schedule.commitGuards();
  }
  eraseDeadOps(function.front());
  return success();
}

namespace {

struct SegmentPass : fuser::impl::FuserSegmentBase<SegmentPass> {
  using FuserSegmentBase::FuserSegmentBase;

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(segment(function, whole)))
        return signalPassFailure();
  }
};

} // namespace
