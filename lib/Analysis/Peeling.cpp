// Finds the stages that can visit the ends of their rows separately.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// In rows of odd length any vector might be a partial one, and testing each of
// its lanes doubles a kernel's instructions and registers. A peeled stage skips
// the partial vectors. Their elements, at most 14 in a row of 16-bit values, go
// one to a thread.
//
// That is another thread than the schedule names, so whatever is read there
// must be the same for the whole row, or else be computed from the inputs anew.

#include "fuser/Analysis/LoopNest.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Rows.h"

using namespace mlir;
using namespace mlir::fuser;

/// Returns how many serial loops lie outside the row's. It returns nothing if
/// the row cannot be peeled, as when another loop lies among the row's.
static std::optional<unsigned> getPeelDepth(const StagePlan &plan) {
  ArrayRef<unsigned> row = plan.domain.getPeelableLoops();
  if (row.empty() || !plan.lane ||
      (isCollective(plan.stage.getOp()) &&
       plan.domain.getLoops().back().kind != IterKind::Reduction))
    return std::nullopt;
  auto isInRow = [&](unsigned loop) { return llvm::is_contained(row, loop); };
  ArrayRef<unsigned> outside = ArrayRef(plan.serialLoops).take_until(isInRow);
  if (!llvm::all_of(llvm::drop_begin(plan.serialLoops, outside.size()),
                    isInRow))
    return std::nullopt;
  return outside.size();
}

/// Returns whether the producer's element is the same for the whole row, and is
/// still available after the row's loops have ended.
static bool servesWholeRow(const StagePlan &producer, ArrayRef<Expr> index,
                           const StagePlan &consumer, unsigned peelDepth) {
  if (peelDepth < consumer.path.size() &&
      llvm::is_contained(producer.path, consumer.path[peelDepth]))
    return false;
  return llvm::none_of(consumer.domain.getPeelableLoops(), [&](unsigned loop) {
    Expr variable = consumer.indices[loop];
    return !variable.is(0) && llvm::any_of(index, [&](Expr part) {
      return part.contains(variable);
    });
  });
}

/// Returns whether each whole vector of the consumer reads a whole one of the
/// producer.
static bool readsWholeVectors(const StagePlan &producer, ArrayRef<Expr> index,
                              const StagePlan &consumer, ArrayRef<Expr> point) {
  SmallVector<Bound> given = collectBounds(point);
  return consumer.peelDepth && producer.lane == consumer.lane &&
         producer.domain.getLoopIndices(index).back().withoutBounds() ==
             consumer.lane &&
         llvm::all_of(collectBounds(index), [&](Bound bound) {
           return llvm::is_contained(given, bound);
         });
}

void LoopNest::peelRows() {
  // Peeling pays only beside a reduction. Otherwise only the stores test their
  // lanes, and they do so behind a branch that is rarely taken.
  if (llvm::any_of(stages, isOrdered) ||
      llvm::none_of(stages, [](const StagePlan &plan) {
        return plan.isComputed() && isCollective(plan.stage.getOp()) &&
               getPeelDepth(plan);
      }))
    return;
  for (StagePlan &plan : stages)
    if (plan.isComputed())
      plan.peelDepth = getPeelDepth(plan);

  for (StagePlan &consumer : llvm::reverse(stages)) {
    if (!consumer.isComputed())
      continue;
    SmallVector<Expr> point = consumer.domain.getPoint(consumer.indices).domain;
    SmallVector<std::pair<StagePlan *, SmallVector<Expr>>> reads;
    walkReads(consumer.stage.getOp(), point, sizes,
              [&](Value tensor, ArrayRef<Expr> index) {
                StagePlan *producer = getPlan(tensor);
                if (producer && producer->isBuffered)
                  reads.emplace_back(producer, index);
                return producer && !producer->isBuffered;
              });
    for (auto &[producer, index] : reads)
      if (consumer.peelDepth && !producer->isPure() &&
          !servesWholeRow(*producer, index, consumer, *consumer.peelDepth))
        consumer.peelDepth.reset();
    // A peeled stage does not store the row's ends in its buffer, so it stays
    // peeled only if no consumer reads them there.
    for (auto &[producer, index] : reads)
      if (producer->peelDepth && !isCollective(producer->stage.getOp()) &&
          !(producer->isPure() &&
            readsWholeVectors(*producer, index, consumer, point)))
        producer->peelDepth.reset();
  }
}
