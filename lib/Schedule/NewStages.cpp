// The primitives that add a stage: caches and rfactor.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "LoopEditor.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserSearchOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::fuser;

SmallVector<Value> fuser::getResultIters(StageOp stage) {
  stage.getOrCreateLoops();
  SmallVector<Value> iters;
  for (Value root : stage.getDomain().getArguments())
    if (getIterKind(root) != IterKind::Reduction)
      iters.push_back(root);
  for (PartialOp partial : stage.getPartials())
    iters.push_back(partial);
  return iters;
}

StageOp Schedule::insertCopy(Value tensor) {
  OpBuilder builder(tensor.getContext());
  builder.setInsertionPointAfterValue(tensor);
  auto copy = CopyOp::create(builder, loc.value_or(tensor.getLoc()),
                             tensor.getType(), tensor);
  return StageOp::wrap(builder, copy, createName());
}

FailureOr<StageOp> Schedule::cacheAfter(Value tensor) {
  auto isConsumer = [](OpOperand &use) {
    return isa<TensorOpInterface>(use.getOwner());
  };
  if (llvm::none_of(tensor.getUses(), isConsumer))
    return emitError(loc.value_or(tensor.getLoc()), "cannot cache after ")
           << getTensorName(tensor)
           << ": nothing reads it; cache_before keeps an "
              "output in registers";
  note("cache_after", quoteTensor(tensor));
  StageOp cache = insertCopy(tensor);
  cache.setMemory(MemoryType::Local);
  tensor.replaceUsesWithIf(cache.getResult(0), [&](OpOperand &use) {
    return isConsumer(use) && use.getOwner() != cache.getOp();
  });
  return cache;
}

FailureOr<StageOp> Schedule::cacheFork(Value tensor) {
  auto isOutput = [](OpOperand &use) { return isa<YieldOp>(use.getOwner()); };
  if (llvm::none_of(tensor.getUses(), isOutput))
    return emitError(loc.value_or(tensor.getLoc()), "cannot fork ")
           << getTensorName(tensor) << ": it is not an output";
  note("cache_fork", quoteTensor(tensor));
  StageOp fork = insertCopy(tensor);
  tensor.replaceUsesWithIf(fork.getResult(0), isOutput);
  return fork;
}

StageOp Schedule::moveIntoNewStage(StageOp stage) {
  OpBuilder builder(stage);
  auto moved = cast<StageOp>(builder.insert(stage->cloneWithoutRegions()));
  moved.getBody().takeBody(stage.getBody());
  moved.getDomain().takeBody(stage.getDomain());
  moved.setName(createName());
  moved.setMemory(MemoryType::Local);
  moved.removeSwizzleAttr();
  moved.setInlineAt(0);
  stage.setInlineAt(0);
  return moved;
}

/// Gives an emptied stage the op that `create` makes.
static void refill(StageOp stage,
                   function_ref<Operation *(OpBuilder &)> create) {
  auto builder = OpBuilder::atBlockEnd(&stage.getBody().emplaceBlock());
  YieldOp::create(builder, stage.getLoc(), create(builder)->getResults());
}

FailureOr<StageOp> Schedule::cacheBefore(StageOp stage) {
  note("cache_before", quote(stage));
  StageOp cache = moveIntoNewStage(stage);
  refill(stage, [&](OpBuilder &builder) -> Operation * {
    if (cache.getNumResults() == 1)
      return CopyOp::create(builder, stage.getLoc(), cache.getType(0),
                            cache.getResult(0));
    return createMap(
        builder, stage.getLoc(), cache.getResults(),
        [](LaneBuilder &, ValueRange x) { return SmallVector<Value>(x); });
  });
  if (cache.getLoops())
    replay(cache, stage, getResultIters(cache));
  return cache;
}

FailureOr<StageOp> Schedule::rfactor(StageOp stage, ArrayRef<int64_t> axes) {
  LoopDomain domain = getDomain(stage);
  ArrayRef<LoopDomain::Loop> loops = domain.getLoops();
  auto refuse = [&] {
    return emitError(getLocation(stage), "cannot rfactor ")
           << stage.getName() << ": ";
  };
  if (isa<SearchOp>(*stage.getOp()))
    return refuse() << "a search has no partial results";
  SmallVector<size_t> first;
  for (int64_t axis : axes) {
    FailureOr<size_t> position = getAxis(stage, axis);
    if (failed(position))
      return failure();
    if (loops[*position].kind != IterKind::Reduction)
      return refuse() << "axis " << *position << " is not a reduction axis";
    first.push_back(*position);
  }
  auto rest =
      llvm::filter_to_vector(llvm::seq(loops.size()), [&](size_t position) {
        return loops[position].kind == IterKind::Reduction &&
               !llvm::is_contained(first, position);
      });
  if (first.empty() || rest.empty())
    return refuse()
           << "each of the two stages needs a reduction axis; split one first";
  if (getResultIters(stage).size() + rest.size() > kMaxRank)
    return refuse() << "its rank would pass the limit of " << kMaxRank;
  note("rfactor", {quote(stage),
                   "[" +
                       llvm::join(llvm::map_range(first,
                                                  [](size_t axis) {
                                                    return std::to_string(axis);
                                                  }),
                                  ", ") +
                       "]"});

  StageOp partial = moveIntoNewStage(stage);
  auto kept = static_cast<int64_t>(getResultIters(partial).size());
  {
    LoopEditor editor(*this, partial);
    for (size_t position : rest)
      editor.iters[position] = PartialOp::create(
          editor.b, IterType::get(stage.getContext(), IterKind::Iteration),
          editor.iters[position]);
  }
  for (auto [result, type] :
       llvm::zip_equal(partial.getResults(), partial.inferResultTypes()))
    result.setType(type);

  refill(stage, [&](OpBuilder &builder) {
    auto merged = llvm::to_vector(
        llvm::seq(kept, kept + static_cast<int64_t>(rest.size())));
    return cast<ReductionOpInterface>(*partial.getOp())
        .createMerge(builder, partial.getResults(), merged);
  });
  replay(partial, stage, getResultIters(partial));
  llvm::SaveAndRestore<std::vector<std::string> *> quiet(trace, nullptr);
  if (failed(parallelizeLike(partial, -1, stage)))
    return failure();
  return partial;
}
