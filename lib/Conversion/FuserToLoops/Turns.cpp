// Skips the keys that attention's mask leaves out.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A block takes its keys in turns. Each computes some scores, and adds the
// values that they weigh to an online softmax. A score of -inf adds nothing,
// and a mask says which scores are so before any key is read. So the threads
// first vote, and a turn that is wholly masked reads neither keys nor values.

#include "KernelEmitter.h"

#include "fuser/Analysis/Products.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserSoftmaxOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// The online softmax that the product scheduler has put in turns, or null.
static const StagePlan *findSoftmax(KernelOp kernel, const LoopNest &nest) {
  if (kernel.getScheduler() == kProductSchedulerName)
    for (const StagePlan &plan : nest.getStages())
      if (isa<SoftmaxSumOp>(*plan.stage.getOp()) && plan.reductionDepth == 0)
        return &plan;
  return nullptr;
}

/// The loop of the turns, or the kernel's body where there is only one.
static const LoopNode &getTurns(const StagePlan &softmax,
                                const LoopNest &nest) {
  return softmax.path.empty() || softmax.path.front()->isUnrolled
             ? nest.getBody()
             : *softmax.path.front();
}

bool KernelEmitter::isTurn(const LoopNode &node) const {
  const StagePlan *softmax = findSoftmax(kernel, nest);
  return softmax && &getTurns(*softmax, nest) == &node;
}

const StagePlan *KernelEmitter::findMasked() const {
  const StagePlan *softmax = findSoftmax(kernel, nest);
  const StagePlan *scores =
      softmax ? nest.getPlan(getViewed(softmax->stage.getOp()->getOperand(0)))
              : nullptr;
  Value mask = scores ? getScoreMask(scores->stage.getOp()) : nullptr;
  if (!mask || !scores->isBuffered)
    return nullptr;
  // The mask must come from the inputs, and only the turn may need its scores.
  unsigned depth = isTurn(nest.getBody()) ? 0 : 1;
  auto isInTurn = [&](const StagePlan *plan) {
    return plan->depth == depth && !plan->isOutput;
  };
  const StagePlan *source = nest.getPlan(mask);
  return (!source || source->isPure()) && isInTurn(scores) &&
                 llvm::all_of(scores->producers, isInTurn) &&
                 llvm::all_of(llvm::drop_begin(scores->path, depth),
                              std::mem_fn(&LoopNode::isUnrolled))
             ? scores
             : nullptr;
}

Value KernelEmitter::isTurnNeeded(const LoopNode &node) {
  const StagePlan *scores = isTurn(node) ? findMasked() : nullptr;
  if (!scores)
    return nullptr;
  Value mask = getScoreMask(scores->stage.getOp());
  BoolAttr no = b.getBoolAttr(false);
  Value any = b.constant(no);
  forEachSlot(*scores, scores->depth, [&] {
    LoopDomain::Point point = scores->domain.getPoint(getIndices(*scores));
    Value counts = b.both(getElement(mask, point.domain),
                          indexer.getCondition(point.bounds));
    for (int64_t lane : llvm::seq(indexer.getLaneCount()))
      any = b.combine(Combiner::Or, any, b.getLane(counts, lane));
  });

  SmallVector<Attribute> block;
  for (ParallelType type :
       {ParallelType::BlockX, ParallelType::BlockY, ParallelType::BlockZ})
    if (!nest.getExtent(type).is(1))
      block.push_back(ParallelTypeAttr::get(b.getContext(), type));
  if (block.empty())
    return any;
  auto vote = AllReduceOp::create(b, any.getType(), any.getType(), any,
                                  b.getArrayAttr(block), b.getArrayAttr(no),
                                  /*last_block=*/false, Value(), Value());
  Block &body = vote.getCombiner().emplaceBlock();
  LaneBuilder inner(b.getLoc(), &body, body.end());
  Value lhs = body.addArgument(any.getType(), b.getLoc());
  Value rhs = body.addArgument(any.getType(), b.getLoc());
  YieldOp::create(inner, inner.combine(Combiner::Or, lhs, rhs));
  return vote.getCombined().front();
}

size_t KernelEmitter::emitOnlyTurn() {
  const LoopNode &body = nest.getBody();
  Value isNeeded = isTurnNeeded(body);
  if (!isNeeded)
    return 0;
  const StagePlan *softmax = findSoftmax(kernel, nest);
  const auto *last = llvm::find_if(body.steps, [&](const LoopNode::Step &step) {
    return llvm::is_contained(step.reductions, softmax);
  });
  startReduction(*softmax);
  indexer.buildIf(isNeeded, [&] {
    for (const LoopNode::Step &step :
         llvm::make_range(body.steps.begin(), last)) {
      startStep(step);
      finishStep(step);
    }
    startStep(*last);
    flushAccumulators();
  });
  finishStep(*last);
  return last + 1 - body.steps.begin();
}
