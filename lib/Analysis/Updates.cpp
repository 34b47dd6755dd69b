// When a kernel may store a result over the argument that it reads.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Each element must be read only by the thread that overwrites it, and no later
// than that. The emitter loads an element before it stores over it, and serves
// the rest of that iteration from the register.

#include "fuser/Analysis/LoopNest.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"

using namespace mlir;
using namespace mlir::fuser;

void LoopNest::forEachUpdate(
    function_ref<void(Value, StagePlan &)> visit) const {
  for (auto [value, result] : llvm::zip_equal(
           kernel.getBody().front().back().getOperands(), kernel.getResults()))
    if (Value argument = getOverwrittenArgument(result);
        argument && getPlan(value))
      visit(argument,
            getPlan(value)->leader ? *getPlan(value)->leader : *getPlan(value));
}

SmallVector<const StagePlan *> LoopNest::findReaders(Value argument) const {
  llvm::SetVector<const StagePlan *> readers;
  auto readsArgument = [&](Value operand) {
    const StagePlan *producer = getPlan(operand);
    return producer ? !producer->isBuffered && readers.contains(producer)
                    : getOuterValue(operand) == argument;
  };
  for (const StagePlan &plan : stages)
    if (llvm::any_of(plan.stage.getOp()->getOperands(), readsArgument))
      readers.insert(&plan);
  for (const StagePlan &plan : stages)
    if (plan.leader && readers.contains(&plan))
      readers.insert(plan.leader);
  return llvm::to_vector(readers);
}

void LoopNest::delayUpdates() {
  forEachUpdate([&](Value argument, StagePlan &writer) {
    if (writer.isBuffered)
      return;
    for (const StagePlan *reader : findReaders(argument))
      if (reader != &writer && reader->isComputed())
        writer.producers.insert_range(reader->producers);
  });
}

/// Returns whether each thread visits the same elements in both stages, in one
/// order.
static bool haveSameLoops(const StagePlan &reader, const StagePlan &writer) {
  auto isAlike = [](const LoopDomain::Loop &a, const LoopDomain::Loop &b) {
    return a.type == b.type && a.extent == b.extent;
  };
  return reader.peelDepth == writer.peelDepth &&
         llvm::equal(reader.domain.getLoops(), writer.domain.getLoops(),
                     isAlike) &&
         reader.domain.getPoint(writer.indices).domain ==
             writer.domain.getPoint(writer.indices).result;
}

/// Returns whether a thread is done with `reader` before `writer`, or runs both
/// in one iteration.
static bool isInTime(const StagePlan &reader, const StagePlan &writer,
                     const LoopNode &node, size_t depth = 0) {
  auto getLoop = [&](const StagePlan &plan) {
    return depth < plan.path.size() ? plan.path[depth] : nullptr;
  };
  auto findStep = [&](const StagePlan &plan) {
    return llvm::find_if(node.steps, [&](const LoopNode::Step &step) {
      return llvm::is_contained(step.loops, getLoop(plan)) ||
             llvm::is_contained(step.stages, &plan);
    });
  };
  if (findStep(reader) != findStep(writer))
    return findStep(reader) < findStep(writer);
  return getLoop(reader) == getLoop(writer) &&
         (!getLoop(reader) ||
          isInTime(reader, writer, *getLoop(reader), depth + 1));
}

std::optional<ParallelType>
LoopNest::findIdleCoordinate(const StagePlan &plan) const {
  for (ParallelType type : kCoordinates)
    if (!getExtent(type).is(1) && !plan.uses(type))
      return type;
  return std::nullopt;
}

LogicalResult LoopNest::checkUpdate(Value argument,
                                    const StagePlan &writer) const {
  llvm::SetVector<const StagePlan *> sources;
  sources.insert(&writer);
  for (size_t i = 0; i < sources.size(); ++i)
    sources.insert_range(sources[i]->producers);

  for (const StagePlan *reader : findReaders(argument)) {
    // Such a read is safe, because only the thread that overwrites the element
    // computes it.
    bool readsRows = isCollective(reader->stage.getOp());
    if (!readsRows &&
        (reader == &writer ? !writer.isBuffered : !reader->isComputed()))
      continue;
    std::string name = reader->stage.getName().str(), why;
    bool isCache = sources.contains(reader) && !readsRows;
    if (readsRows && !reader->isBuffered && reader->epilogue.empty() &&
        llvm::any_of(reader->stage->getUsers(), [](Operation *user) {
          return isa<StageOp>(user->getParentOp());
        }))
      why = name + " is computed again wherever it is read";
    else if (std::optional<ParallelType> idle = findIdleCoordinate(*reader))
      why = name + " has no axis on " + stringifyParallelType(*idle).str() +
            ", and so reads it more than once";
    else if (!isCache && !(haveSameLoops(*reader, writer) &&
                           isInTime(*reader, writer, getBody())))
      why = name + " reads it in other loops than those of " +
            writer.stage.getName().str();
    if (why.empty())
      continue;

    LoopsOp loops = reader->stage.getLoops();
    loops = loops ? loops : writer.stage.getLoops();
    InFlightDiagnostic error =
        emitError(loops ? loops.getLoc() : writer.stage.getLoc())
        << "cannot update " << getTensorName(argument) << " in place: " << why;
    error.attachNote() << "give all outputs the same loops; without segment(), "
                          "an update gets a kernel of its own";
    return error;
  }
  return success();
}

LogicalResult LoopNest::checkUpdates() const {
  bool isSafe = true;
  forEachUpdate([&](Value argument, const StagePlan &writer) {
    isSafe = isSafe && succeeded(checkUpdate(argument, writer));
  });
  return success(isSafe);
}
