// Walks a kernel's loop nest, and builds its loops and stages.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "KernelEmitter.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Rows.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::fuser;

KernelEmitter::KernelEmitter(KernelOp kernel, const LoopNest &nest,
                             IntegerType indexType, Host &host,
                             gpu::LaunchOp launch)
    : kernel(kernel), nest(nest), host(host), sizes(host.sizes),
      context(sizes.getContext()), launch(launch),
      b(kernel.getLoc(), kernel.getContext()),
      indexer(b, indexType, host.materializer, launch) {}

static gpu::LaunchOp createLaunch(OpBuilder &builder, KernelOp kernel,
                                  const LoopNest &nest, Host &host) {
  Location loc = kernel.getLoc();
  auto size = [&](Expr extent) {
    return host.materializer.get(builder, loc, extent);
  };
  auto extent = [&](ParallelType type) { return size(nest.getExtent(type)); };
  Expr cluster = nest.getExtent(ParallelType::Cluster);
  std::array<Value, 6> sizes = {
      size(nest.getExtent(ParallelType::GridX) * cluster),
      extent(ParallelType::GridY),
      extent(ParallelType::GridZ),
      extent(ParallelType::BlockX),
      extent(ParallelType::BlockY),
      extent(ParallelType::BlockZ)};
  Value clusterX = cluster.is(1) ? nullptr : size(cluster);
  Value clusterYZ = cluster.is(1) ? nullptr : size(cluster * 0 + 1);
  auto launch = gpu::LaunchOp::create(
      builder, loc, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5],
      /*dynamicSharedMemorySize=*/nullptr, /*asyncTokenType=*/nullptr,
      ValueRange(), TypeRange(), TypeRange(), clusterX, clusterYZ, clusterYZ);
  // The builder leaves out the arguments for a cluster's ids and sizes.
  while (launch.getBody().getNumArguments() <
         launch.getNumConfigRegionAttributes())
    launch.getBody().addArgument(builder.getIndexType(), loc);
  launch->setAttr(FuserDialect::kName, kernel.getNameAttr());
  if (IntegerAttr blocks = kernel.getMinBlocksAttr())
    launch->setAttr(FuserDialect::kMinBlocks, blocks);
  auto body = OpBuilder::atBlockEnd(&launch.getBody().front());
  gpu::TerminatorOp::create(body, loc);
  return launch;
}

/// Erases the indices that were built in case they were needed, and the buffers
/// whose values all went straight to their readers.
static void eraseDeadCode(gpu::LaunchOp launch) {
  for (AllocOp alloc : launch.getOps<AllocOp>())
    if (llvm::all_of(alloc->getUsers(), llvm::IsaPred<WriteOp>))
      for (Operation *store : llvm::make_early_inc_range(alloc->getUsers()))
        store->erase();
  launch.getBody().walk<WalkOrder::PostOrder, ReverseIterator>(
      [](Operation *op) {
        if (isOpTriviallyDead(op))
          op->erase();
      });
}

void KernelEmitter::emit(OpBuilder &builder, KernelOp kernel,
                         const LoopNest &nest, IntegerType indexType,
                         Host &host) {
  gpu::LaunchOp launch = createLaunch(builder, kernel, nest, host);
  KernelEmitter emitter(kernel, nest, indexType, host, launch);
  emitter.indexer.inScope(&launch.getBody().front(), [&] {
    emitter.bindCoordinates();
    emitter.emitBody(nest.getBody());
  });
  eraseDeadCode(launch);
}

void KernelEmitter::bindCoordinates() {
  auto narrow = [&](Value id) { return b.resize(id, indexer.indexType); };
  auto bind = [&](ParallelType type, Value value) {
    if (!nest.getExtent(type).is(1))
      indexer.bind(nest.getCoordinate(type), value);
  };
  gpu::KernelDim3 thread = launch.getThreadIds();
  gpu::KernelDim3 block = launch.getBlockIds();
  bind(ParallelType::BlockX, narrow(thread.x));
  bind(ParallelType::BlockY, narrow(thread.y));
  bind(ParallelType::BlockZ, narrow(thread.z));
  bind(ParallelType::GridY, narrow(block.y));
  bind(ParallelType::GridZ, narrow(block.z));
  Value x = narrow(block.x);
  if (int64_t size = nest.getExtent(ParallelType::Cluster).getConstantTerm();
      size > 1) {
    Value cluster = b.integer(indexer.indexType, size);
    bind(ParallelType::Cluster, b.apply<arith::RemUIOp>(x, cluster));
    x = b.apply<arith::DivUIOp>(x, cluster);
  }
  bind(ParallelType::GridX, x);
  indexer.fenceLoads();
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

/// Returns whether the threads of a block must reach something in the loop
/// together.
static bool needsAllThreads(const LoopNode &node) {
  auto exchanges = [](const StagePlan *plan) {
    return plan->isBuffered &&
           (plan->memory != MemoryType::Local ||
            llvm::is_contained(plan->stage.getOp().getIterKinds(),
                               IterKind::Ordered));
  };
  return llvm::any_of(node.steps, [&](const LoopNode::Step &step) {
    return llvm::any_of(step.loops,
                        [](auto *loop) { return needsAllThreads(*loop); }) ||
           llvm::any_of(step.reductions,
                        [](auto *plan) { return !plan->over.empty(); }) ||
           llvm::any_of(step.stages, [&](const StagePlan *plan) {
             return exchanges(plan) ||
                    llvm::any_of(plan->producers, exchanges) ||
                    llvm::is_contained(plan->stage.getOp().getIterKinds(),
                                       IterKind::Ordered);
           });
  });
}

void KernelEmitter::emitLoop(const LoopNode &node,
                             function_ref<void()> emitIteration) {
  if (node.isUnrolled) {
    for (int64_t i : llvm::seq(node.extent.getConstantTerm())) {
      unrolled[node.variable] = context.getConstant(i);
      emitIteration();
    }
    unrolled.erase(node.variable);
    return;
  }
  // Pending elements must be added to their states in the scope that computed
  // them, so that happens before the loop.
  flushAccumulators();
  flushPartials();
  openLoops.push_back(node.variable);
  // No loads are in flight while the threads reduce among themselves. Such a
  // loop prefetches, to keep the memory busy.
  bool stalls = llvm::any_of(node.steps, [](const LoopNode::Step &step) {
    return llvm::any_of(step.reductions,
                        [](auto *plan) { return !plan->over.empty(); });
  });
  llvm::SaveAndRestore prefetch(
      indexer.prefetched, stalls && !isTurn(node) ? node.variable : Expr());
  indexer.buildLoop(node.variable, {}, [&](ValueRange) {
    indexer.buildIf(isTurnNeeded(node), [&] {
      emitIteration();
      flushAccumulators();
      flushPartials();
    });
    return Values();
  });
  openLoops.pop_back();
}

/// Returns whether a peeled stage's loops along its row are all in `step`.
static bool walksRow(const LoopNode::Step &step, const StagePlan &plan) {
  if (!plan.peelDepth)
    return false;
  return *plan.peelDepth < plan.path.size()
             ? llvm::is_contained(step.loops, plan.path[*plan.peelDepth])
             : llvm::is_contained(step.stages, &plan);
}

void KernelEmitter::startStep(const LoopNode::Step &step) {
  for (const StagePlan *plan : step.reductions)
    startReduction(*plan);
  for (const LoopNode *loop : step.loops) {
    auto emitWhole = [&] { emitLoop(*loop, [&] { emitBody(*loop); }); };
    if (!loop->isUnswitched || needsAllThreads(*loop)) {
      emitWhole();
      continue;
    }
    flushAccumulators();
    indexer.buildUnswitched([&] {
      emitWhole();
      flushAccumulators();
    });
  }
  for (const StagePlan *plan : step.stages)
    emitStage(*plan);
  for (const StagePlan &plan : nest.getStages())
    if (walksRow(step, plan))
      emitEnds(plan);
}

void KernelEmitter::finishStep(const LoopNode::Step &step) {
  for (const StagePlan *plan : step.reductions)
    finishReduction(*plan);
  flushPartials();
}

void KernelEmitter::emitBody(const LoopNode &node) {
  size_t done = &node == &nest.getBody() ? emitOnlyTurn() : 0;
  for (const LoopNode::Step &step : llvm::drop_begin(node.steps, done)) {
    // A step's loads are issued together. They do not move ahead of earlier
    // steps, where they would only occupy registers.
    if (!node.isUnrolled && !isTurn(node) && &step != node.steps.begin())
      indexer.fenceLoads();
    if (emitRounds(step))
      continue;
    startStep(step);
    finishStep(step);
  }
}

SmallVector<Expr> KernelEmitter::getIndices(const StagePlan &plan) const {
  return llvm::map_to_vector(plan.indices, [&](Expr index) {
    return unrolled.lookup_or(index, index);
  });
}

//===----------------------------------------------------------------------===//
// Stages
//===----------------------------------------------------------------------===//

void KernelEmitter::enterStage(const StagePlan &plan) {
  b.setLoc(plan.stage.getOp().getLoc());
  indexer.lane = plan.lane;
  isLive = nullptr;
  for (const StagePlan *producer : plan.producers)
    if (producer->lastBlockOf)
      isLive = isLastBlock.lookup(producer->lastBlockOf);
}

void KernelEmitter::emitStage(const StagePlan &plan) {
  enterStage(plan);
  if (isOrdered(plan))
    return emitOrdered(plan);
  TensorOpInterface op = plan.stage.getOp();
  SmallVector<Expr> indices = getIndices(plan);
  LoopDomain::Point point = plan.peelDepth ? plan.domain.getWholeVector(indices)
                                           : plan.domain.getPoint(indices);
  if (isa<ReductionOpInterface>(*op))
    return accumulate(plan, point);
  // If several threads compute one element of an update in place, only the one
  // that stores it may read the old value. The others would race with that
  // store.
  Value isElected;
  if (!plan.isBuffered && overwritesArgument(plan))
    isElected = b.both(
        indexer.getCondition(getElection(plan, /*withinBlock=*/false)), isLive);
  indexer.buildIf(isElected, [&] {
    produce(plan, indices, point, buildElements(op, point.domain));
  });
}

bool KernelEmitter::overwritesArgument(const StagePlan &plan) {
  return llvm::any_of(plan.stage->getUses(), [&](OpOperand &use) {
    return isa<YieldOp>(use.getOwner()) &&
           getOverwrittenArgument(kernel.getResult(use.getOperandNumber()));
  });
}

void KernelEmitter::emitEnds(const StagePlan &plan) {
  enterStage(plan);
  indexer.lane = Expr();
  llvm::SaveAndRestore atEnds(isAtEnds, true);
  TensorOpInterface op = plan.stage.getOp();
  for (const LoopDomain::Point &end : plan.domain.getEnds(getIndices(plan))) {
    if (isa<ReductionOpInterface>(*op))
      accumulate(plan, end);
    else if (plan.isOutput)
      storeOutputs(plan, end, buildElements(op, end.domain));
  }
}

SmallVector<Bound> KernelEmitter::getElection(const StagePlan &plan,
                                              bool withinBlock) const {
  SmallVector<Bound> bounds;
  for (ParallelType type : kCoordinates) {
    bool tellsApart = plan.uses(type) &&
                      (isOrdered(plan) || !llvm::is_contained(plan.over, type));
    bool hasLastBlock = !isBlockCoordinate(type) && plan.lastBlockOf &&
                        llvm::is_contained(plan.lastBlockOf->over, type);
    if (!tellsApart && !hasLastBlock &&
        (!withinBlock || isBlockCoordinate(type)))
      bounds.push_back({nest.getCoordinate(type), context.getConstant(1)});
  }
  return bounds;
}

void KernelEmitter::produce(const StagePlan &plan, ArrayRef<Expr> indices,
                            const LoopDomain::Point &point, ValueRange values) {
  if (plan.isBuffered)
    for (auto [number, value] : llvm::enumerate(values))
      storeBuffered(plan, number, indices, value);
  if (plan.isOutput)
    storeOutputs(plan, point, values);
}

void KernelEmitter::storeOutputs(const StagePlan &plan, LoopDomain::Point point,
                                 ValueRange values) {
  llvm::append_range(point.bounds, getElection(plan, /*withinBlock=*/false));
  for (auto [result, value] : llvm::zip_equal(plan.stage.getResults(), values))
    for (OpOperand &use : result.getUses())
      if (use.getOwner() == &kernel.getBody().front().back()) {
        Value tensor = kernel.getResult(use.getOperandNumber());
        Value isFinal = isLastBlock.lookup(plan.lastBlockOf);
        if (PutOp put = getPut(tensor))
          storePlaced(put, result, point, value, isFinal);
        else
          storeGlobal(tensor, point.result, point.bounds, value, isFinal);
      }
}
