// Builds each thread's part of a reduction, and hands on its states.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A thread does not add its elements to a state one by one. It collects all
// that straight-line code gives it, vector lanes and unrolled iterations alike,
// and asks the op for their states at once. That is what spares Welford a
// division, and the online softmax a rescaling, for each element. States live
// in memory only across the iterations of a loop that is not unrolled.

#include "KernelEmitter.h"

#include "fuser/Analysis/Products.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::fuser;

static ReductionOpInterface getReduction(const StagePlan &plan) {
  return cast<ReductionOpInterface>(*plan.stage.getOp());
}

static bool reduces(const StagePlan &plan, size_t loop) {
  return plan.domain.getLoops()[loop].kind == IterKind::Reduction;
}

/// Returns whether the stage's lanes are parts of one result, or separate
/// results.
static bool reducesLanes(const StagePlan &plan) {
  return plan.lane && reduces(plan, llvm::find(plan.indices, plan.lane) -
                                        plan.indices.begin());
}

Item KernelEmitter::getItem(TensorOpInterface op, ArrayRef<Expr> point) {
  Item item;
  for (OpOperand &operand : op->getOpOperands())
    item.inputs.push_back(getElement(
        operand.get(),
        op.getAccess(operand.getOperandNumber(), point, sizes).indices));
  return item;
}

auto KernelEmitter::getIdentities(ReductionOpInterface op) -> Values {
  return llvm::map_to_vector(
      op.getIdentity(indexer.indexType),
      [&](TypedAttr value) { return b.constant(value); });
}

/// Converts the states to the element types of the op's results.
static SmallVector<Value> toResults(LaneBuilder &b, Operation *op,
                                    ValueRange states) {
  SmallVector<Value> results;
  for (auto [state, result] : llvm::zip_equal(states, op->getResults()))
    results.push_back(b.resize(state, getElementTypeOrSelf(result)));
  return results;
}

auto KernelEmitter::reduceSerially(ReductionOpInterface op,
                                   ArrayRef<Expr> index) -> Values {
  auto tensorOp = cast<TensorOpInterface>(*op);
  SmallVector<Expr> point = getPointOf(tensorOp, index, sizes);
  SmallVector<Expr> variables;
  for (auto [part, kind] : llvm::zip_equal(point, tensorOp.getIterKinds()))
    if (kind == IterKind::Reduction && !part.is(0))
      variables.push_back(part);

  Values initial = getIdentities(op);
  if (llvm::any_of(index, [&](Expr part) { return indexer.varies(part); }))
    for (Value &state : initial)
      state = b.spread(state, indexer.getVectorType(state.getType()));
  auto build = [&](auto &self, ArrayRef<Expr> loops,
                   ValueRange states) -> Values {
    if (!loops.empty())
      return indexer.buildLoop(loops.front(), states, [&](ValueRange carried) {
        return self(self, loops.drop_front(), carried);
      });
    Item item = getItem(tensorOp, point);
    Values next =
        op.buildCombine(b, states, op.buildStates(b, item, indexer.indexType));
    for (auto [value, state] : llvm::zip_equal(next, states))
      value = b.spread(value, state.getType());
    return next;
  };
  return toResults(b, op, build(build, variables, initial));
}

//===----------------------------------------------------------------------===//
// Accumulators
//===----------------------------------------------------------------------===//

/// Which states differ between the lanes of a vector of results. Welford's
/// count does not, and it is worth a trial run of the op to find that out.
static SmallVector<bool> findLaneStates(const StagePlan &plan,
                                        const Indexer &indexer,
                                        const Sizes &sizes) {
  ReductionOpInterface op = getReduction(plan);
  LoopDomain::Point point = plan.domain.getPoint(plan.indices);
  bool isRagged = llvm::any_of(point.reductionBounds, [&](Bound bound) {
    return indexer.varies(bound.index);
  });
  Block scratch;
  LaneBuilder b(op.getLoc(), op.getContext());
  b.setInsertionPointToEnd(&scratch);
  auto createVector = [&](Type type) {
    return scratch.addArgument(VectorType::get({2}, getElementTypeOrSelf(type)),
                               op.getLoc());
  };
  Item item{llvm::map_to_vector<3>(
                op->getOperandTypes(),
                [&](Type type) -> Value { return createVector(type); }),
            isRagged ? createVector(b.getI1Type()) : Value()};
  // A row's scores serve all of its columns.
  if (std::optional<Product> product =
          Product::match(plan.stage.getOp(), sizes);
      product && product->isSoftmax &&
      llvm::all_of(llvm::enumerate(point.domain), [&](auto axis) {
        return llvm::is_contained(product->columns, axis.index()) ||
               !indexer.varies(axis.value());
      }))
    item.inputs[0] = b.getLane(item.inputs[0], 0);
  SmallVector<Value> states = op.buildStates(b, item, indexer.indexType);
  return llvm::map_to_vector(
      op.buildCombine(b, states, states),
      [](Value state) { return isa<VectorType>(state.getType()); });
}

void KernelEmitter::forEachSlot(const StagePlan &plan, unsigned depth,
                                function_ref<void()> visit) {
  if (depth == plan.path.size()) {
    indexer.lane = reducesLanes(plan) ? Expr() : plan.lane;
    b.setLoc(plan.stage.getOp().getLoc());
    return visit();
  }
  if (reduces(plan, plan.serialLoops[depth]))
    return forEachSlot(plan, depth + 1, visit);
  emitLoop(*plan.path[depth], [&] { forEachSlot(plan, depth + 1, visit); });
}

/// Returns the loop indices that identify one result. Those of the reducing
/// loops are set to 0.
static ArrayRef<Expr> getResultIndices(const StagePlan &plan,
                                       SmallVector<Expr> indices,
                                       ExprContext &context) {
  for (auto [loop, index] : llvm::enumerate(indices))
    if (reduces(plan, loop))
      index = context.getConstant(0);
  // A trailing entry keeps the list from being empty, which no map key may be.
  indices.push_back(context.getConstant(0));
  return context.getList(indices);
}

auto KernelEmitter::loadStates(const StagePlan &plan, ArrayRef<Expr> indices)
    -> Values {
  Accumulator &accumulator = accumulators[&plan];
  SmallVector<Bound> bounds;
  Expr slot = getSlot(plan, accumulator.slots, indices, bounds);
  Values states;
  for (auto [state, hasLanes] :
       llvm::zip(accumulator.states, accumulator.hasLanes))
    states.push_back(indexer.load(
        state.buffer,
        state.base +
            (hasLanes ? slot * indexer.getLaneCount() + plan.lane : slot),
        {}));
  return states;
}

void KernelEmitter::storeStates(const StagePlan &plan, ArrayRef<Expr> indices,
                                ValueRange states) {
  Accumulator &accumulator = accumulators[&plan];
  SmallVector<Bound> bounds;
  Expr slot = getSlot(plan, accumulator.slots, indices, bounds);
  for (auto [state, hasLanes, value] :
       llvm::zip(accumulator.states, accumulator.hasLanes, states))
    indexer.store(state.buffer,
                  state.base + (hasLanes
                                    ? slot * indexer.getLaneCount() + plan.lane
                                    : slot),
                  {}, value);
}

void KernelEmitter::startReduction(const StagePlan &plan) {
  if (accumulators.empty())
    prefetchMatrices();
  ReductionOpInterface op = getReduction(plan);
  ArrayRef<LoopNode *> inner =
      ArrayRef(plan.path).drop_front(plan.reductionDepth);
  auto [entry, isNew] = accumulators.try_emplace(&plan);
  bool mayBeSkipped = !isa<ReduceOp>(*op) && findMasked();
  if (!mayBeSkipped && llvm::all_of(inner, [](const LoopNode *node) {
        return node->isUnrolled && !node->isUnswitched;
      }))
    return;

  if (Accumulator &accumulator = entry->second; isNew) {
    Expr size = context.getConstant(1);
    for (unsigned loop :
         llvm::drop_begin(plan.serialLoops, plan.reductionDepth)) {
      if (!reduces(plan, loop)) {
        accumulator.slots.push_back(loop);
        size = size * plan.getCapacity(loop);
      }
    }
    indexer.lane = plan.lane;
    accumulator.hasLanes.assign(op.getIdentity(indexer.indexType).size(),
                                false);
    if (plan.lane && !reducesLanes(plan))
      accumulator.hasLanes = findLaneStates(plan, indexer, sizes);
    for (auto [identity, hasLanes] :
         llvm::zip(op.getIdentity(indexer.indexType), accumulator.hasLanes))
      accumulator.states.push_back(
          allocate(plan.stage.getName(), MemoryType::Local, identity.getType(),
                   size * (hasLanes ? indexer.getLaneCount() : 1)));
  }
  forEachSlot(plan, plan.reductionDepth,
              [&] { storeStates(plan, getIndices(plan), getIdentities(op)); });
}

void KernelEmitter::accumulate(const StagePlan &plan,
                               const LoopDomain::Point &point) {
  SmallVector<Bound> bounds = simplifyBounds(point.reductionBounds);
  if (llvm::any_of(bounds, std::mem_fn(&Bound::isAlwaysFalse)))
    return;
  std::optional<Item> sums = sumOnTensorCores(plan);
  if (sums && sums->inputs.empty())
    return;
  Addend addend =
      sums ? Addend{*sums, {}, 1}
           : Addend{getItem(plan.stage.getOp(), point.domain), bounds,
                    reducesLanes(plan) ? indexer.getLaneCount() : 1};
  llvm::append_range(addend.item.inputs, pivots);
  accumulators[&plan]
      .pending[getResultIndices(plan, getIndices(plan), context)]
      .push_back(addend);
}

auto KernelEmitter::buildStates(const StagePlan &plan, ArrayRef<Addend> addends)
    -> Values {
  ReductionOpInterface op = getReduction(plan);
  if (addends.empty())
    return getIdentities(op);
  llvm::SaveAndRestore<Expr> restore(indexer.lane, plan.lane);
  SmallVector<Item> items;
  for (const Addend &addend : addends) {
    if (addend.lanes == 1) {
      items.push_back(
          {addend.item.inputs, indexer.getCondition(addend.bounds)});
      continue;
    }
    for (int64_t lane : llvm::seq(addend.lanes)) {
      items.push_back(
          {addend.item.inputs, indexer.getCondition(addend.bounds, lane)});
      for (Value &input : items.back().inputs)
        input = b.getLane(input, lane);
    }
  }
  if (kernel.getScheduler() != kProductSchedulerName || !isa<ReduceOp>(*op) ||
      !Product::match(plan.stage.getOp(), sizes))
    return op.buildStates(b, items, indexer.indexType);
  // In a chain, unlike in a tree, each term is one fused multiply-add.
  Value sum;
  for (const Item &item : items) {
    Value term = item.inputs[0];
    Value before = sum ? sum : getIdentities(op)[0];
    sum = b.select(item.valid, sum ? b.combine(Combiner::Add, sum, term) : term,
                   before);
  }
  return {sum};
}

void KernelEmitter::flushAccumulators() {
  for (auto &[plan, accumulator] : accumulators) {
    if (accumulator.states.empty())
      continue;
    ReductionOpInterface op = getReduction(*plan);
    indexer.lane = reducesLanes(*plan) ? Expr() : plan->lane;
    for (auto &[indices, items] : accumulator.pending.takeVector()) {
      b.setLoc(op.getLoc());
      Values added = buildStates(*plan, items);
      storeStates(*plan, indices,
                  op.buildCombine(b, loadStates(*plan, indices), added));
    }
  }
}

void KernelEmitter::finishReduction(const StagePlan &plan) {
  if (!accumulators[&plan].states.empty())
    flushAccumulators();
  forEachSlot(plan, plan.reductionDepth, [&] {
    Accumulator &accumulator = accumulators[&plan];
    ArrayRef<Expr> indices = getResultIndices(plan, getIndices(plan), context);
    SmallVector<Addend, 0> addends = std::move(accumulator.pending[indices]);
    accumulator.pending.erase(indices);
    Values states = accumulator.states.empty() ? buildStates(plan, addends)
                                               : loadStates(plan, indices);
    partials.push_back({&plan, SmallVector<Expr>(indices.drop_back()), states});
  });
}

//===----------------------------------------------------------------------===//
// Across threads
//===----------------------------------------------------------------------===//

/// A team within a warp meets at no barrier, so it may meet several times.
LogicalResult KernelEmitter::meetInWarp(Partial &partial) {
  const StagePlan &plan = *partial.plan;
  if (!nest.meetsInWarp(plan))
    return failure();
  b.setLoc(plan.stage.getOp().getLoc());
  auto overTeam = [&](Combiner kind, Value value) {
    Type type = value.getType();
    auto reduce = AllReduceOp::create(
        b, type, b.getI1Type(), value,
        getParallelTypesAttr(b.getContext(), plan.over),
        b.getArrayAttr(getIdentity(kind, getElementTypeOrSelf(type))),
        /*lastBlock=*/false, /*round=*/Value(), /*rounds=*/Value());
    Block &body = reduce.getCombiner().emplaceBlock();
    body.addArguments({type, type}, {b.getLoc(), b.getLoc()});
    LaneBuilder inner(b.getLoc(), &body, body.end());
    YieldOp::create(
        inner, inner.combine(kind, body.getArgument(0), body.getArgument(1)));
    return reduce.getCombined().front();
  };
  Values states = getReduction(plan).buildMeeting(b, partial.states, overTeam);
  if (states.empty())
    return failure();
  partial.states = states;
  return success();
}

/// Reduces a group of partials with one op, so that they share its barriers and
/// its workspace.
void KernelEmitter::reduceAcrossThreads(MutableArrayRef<Partial *> group) {
  const StagePlan &first = *group.front()->plan;
  b.setLoc(first.stage.getOp().getLoc());
  Values states;
  SmallVector<Attribute> identities;
  for (Partial *partial : group) {
    ReductionOpInterface op = getReduction(*partial->plan);
    // Combining may turn a scalar state into a vector. The op needs one type
    // for each state, so a trial run finds those, and they are spread
    // beforehand.
    Block scratch;
    LaneBuilder trial(b.getLoc(), b.getContext());
    trial.setInsertionPointToEnd(&scratch);
    for (auto [state, combined] : llvm::zip_equal(
             partial->states,
             op.buildCombine(trial, partial->states, partial->states)))
      states.push_back(b.spread(state, combined.getType()));
    llvm::append_range(identities, op.getIdentity(indexer.indexType));
  }

  Value round, rounds;
  if (!openLoops.empty() && llvm::any_of(first.over, isGridCoordinate)) {
    auto extents = llvm::map_to_vector(
        openLoops, [](Expr variable) { return variable.getAtom()->rhs; });
    round = indexer.getValue(linearize(openLoops, extents));
    rounds = indexer.getHostValue(context.getProduct(extents));
  }
  bool lastBlock = first.lastBlockOf && first.lastBlockOf->over == first.over;
  auto reduce = AllReduceOp::create(
      b, TypeRange(ValueRange(states)), b.getI1Type(), states,
      getParallelTypesAttr(b.getContext(), first.over),
      b.getArrayAttr(identities), lastBlock, round, rounds);
  if (lastBlock)
    isLastBlock[first.lastBlockOf] = reduce.getValid();

  Block &body = reduce.getCombiner().emplaceBlock();
  for (int side = 0; side < 2; ++side)
    for (Value state : states)
      body.addArgument(state.getType(), b.getLoc());
  LaneBuilder inner(b.getLoc(), &body, body.end());
  Values combined;
  for (Partial *partial : group) {
    size_t start = combined.size();
    size_t count = partial->states.size();
    for (Value state :
         getReduction(*partial->plan)
             .buildCombine(
                 inner, body.getArguments().slice(start, count),
                 body.getArguments().slice(states.size() + start, count)))
      combined.push_back(
          inner.spread(state, states[combined.size()].getType()));
    partial->states = reduce.getCombined().slice(start, count);
  }
  YieldOp::create(inner, combined);
}

void KernelEmitter::flushPartials() {
  SmallVector<Partial> finished = std::move(partials);
  partials.clear();
  llvm::MapVector<ArrayRef<ParallelType>, SmallVector<Partial *>> groups;
  for (Partial &partial : finished)
    if (!partial.plan->over.empty() && failed(meetInWarp(partial)))
      groups[partial.plan->over].push_back(&partial);
  for (auto &[over, group] : groups)
    reduceAcrossThreads(group);

  for (const Partial &partial : finished) {
    const StagePlan &plan = *partial.plan;
    indexer.lane = reducesLanes(plan) ? Expr() : plan.lane;
    b.setLoc(plan.stage.getOp().getLoc());
    produce(plan, partial.indices, plan.domain.getPoint(partial.indices),
            toResults(b, plan.stage.getOp(), partial.states));
  }
}
