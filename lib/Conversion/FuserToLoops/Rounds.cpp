// Repeats a search's reduction, until it has all the bits of its threshold.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "KernelEmitter.h"

#include "fuser/Dialect/FuserSearchOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::fuser;

/// Whether the threads of a block all work on one row.
static bool hasOneRow(const StagePlan &plan) {
  return llvm::none_of(
      plan.domain.getLoops(), [](const LoopDomain::Loop &loop) {
        return isBlockCoordinate(loop.type) &&
               loop.kind == IterKind::Iteration && !loop.extent.is(1);
      });
}

bool KernelEmitter::emitRounds(const LoopNode::Step &step) {
  const StagePlan *plan =
      step.reductions.empty() ? nullptr : step.reductions[0];
  auto op = plan ? dyn_cast<SearchOp>(*plan->stage.getOp()) : nullptr;
  if (!op)
    return false;
  flushAccumulators();
  enterStage(*plan);
  indexer.lane = Expr();
  SmallVector<Expr> indices = getIndices(*plan);
  for (auto [loop, index] : llvm::zip_equal(plan->domain.getLoops(), indices))
    if (loop.kind == IterKind::Reduction)
      index = context.getConstant(0);
  LoopDomain::Point point = plan->domain.getPoint(indices);
  Value limit = getElement(op.getLimit(), point.result);
  Values nothing{b.integer(b.getI32Type(), 0), b.constant(b.getF32Type(), 0)};

  Expr round =
      context.createVariable("round", context.getConstant(op.countRounds()));
  auto narrow = [&](ValueRange carried) {
    llvm::SaveAndRestore restore(
        pivots, op.buildPivots(b, carried[0], indexer.getValue(round)));
    openLoops.push_back(round);
    startStep(step);
    finishReduction(*plan);
    Partial sums = partials.pop_back_val();
    if (Partial *group = &sums; !plan->over.empty())
      reduceAcrossThreads(group);
    openLoops.pop_back();
    Values found(carried);
    for (auto [pivot, sum] : llvm::zip_equal(pivots, sums.states)) {
      Value fits = b.compare(arith::CmpFPredicate::OLE, sum, limit);
      found = {b.select(fits, pivot, found[0]), b.select(fits, sum, found[1])};
    }
    return found;
  };
  Values results;
  auto search = [&] {
    results = Values(indexer.buildLoop(round, nothing, narrow));
  };
  // A negative limit needs no round, but only whole blocks can skip those.
  if (hasOneRow(*plan)) {
    Value isDue = b.compare(arith::CmpFPredicate::OGE, limit, nothing[1]);
    auto branch = scf::IfOp::create(b, ValueRange(nothing).getTypes(), isDue,
                                    /*withElseRegion=*/true);
    indexer.inScope(branch.thenBlock(), [&] {
      search();
      scf::YieldOp::create(b, results);
    });
    indexer.inScope(branch.elseBlock(),
                    [&] { scf::YieldOp::create(b, nothing); });
    results = Values(branch.getResults());
  } else {
    search();
  }
  indexer.lane = Expr();
  produce(*plan, indices, point, results);
  return true;
}
