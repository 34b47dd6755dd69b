// The primitives that carry one stage's schedule over to others.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "LoopEditor.h"
#include "fuser/Analysis/LoopNest.h"
#include "fuser/Analysis/Reads.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::fuser;

/// For each stage, the reference's iter domain that each axis of its own domain
/// is, or null.
using Correspondence = llvm::MapVector<StageOp, SmallVector<Value>>;

/// Spreads the reference's axes over its kernel, through the ops' axis maps.
static Correspondence relate(StageOp reference, const Sizes &sizes) {
  Correspondence domains;
  llvm::MapVector<Value, SmallVector<Value>> tensors;
  auto enter = [&](StageOp stage, ArrayRef<Value> domain) {
    if (!domains.try_emplace(stage, domain).second)
      return;
    TensorOpInterface op = stage.getOp();
    SmallVector<Value> result;
    for (auto [iter, kind] : llvm::zip_equal(domain, op.getIterKinds()))
      if (kind != IterKind::Reduction)
        result.push_back(iter);
    for (PartialOp partial : stage.getPartials())
      result.push_back(stage == reference ? partial.getResult() : Value());
    for (Value tensor : stage.getResults())
      tensors.try_emplace(tensor, result);
    for (OpOperand &operand : op->getOpOperands())
      if (isTensor(operand.get()))
        tensors.try_emplace(
            operand.get(), llvm::map_to_vector(
                               op.getAxisMap(operand.getOperandNumber(), sizes),
                               [&](int64_t axis) {
                                 return axis == kNoAxis ? Value()
                                                        : domain[axis];
                               }));
  };

  reference.getOrCreateLoops();
  enter(reference,
        SmallVector<Value>(ValueRange(reference.getDomain().getArguments())));
  // The tensor that shares the most axes goes first, so that an axis lost on
  // one path, such as to a reduction, is still found on another.
  for (DenseSet<Value> done; done.size() < tensors.size();) {
    auto countShared = [&](const auto &entry) {
      return done.contains(entry.first)
                 ? -1
                 : llvm::count_if(entry.second, [](Value iter) {
                     return static_cast<bool>(iter);
                   });
    };
    auto [tensor, axes] =
        *llvm::max_element(tensors, [&](auto &lhs, auto &rhs) {
          return countShared(lhs) < countShared(rhs);
        });
    done.insert(tensor);
    if (auto producer = tensor.getDefiningOp<StageOp>()) {
      const Value *next = axes.begin();
      enter(producer, llvm::map_to_vector(
                          producer.getOp().getIterKinds(), [&](IterKind kind) {
                            return kind == IterKind::Reduction ? Value()
                                                               : *next++;
                          }));
    }
    for (OpOperand &use : tensor.getUses()) {
      auto op = dyn_cast<TensorOpInterface>(use.getOwner());
      if (!op)
        continue;
      SmallVector<Value> domain(op.getIterKinds().size());
      for (auto [iter, axis] :
           llvm::zip_equal(axes, op.getAxisMap(use.getOperandNumber(), sizes)))
        if (axis != kNoAxis)
          domain[axis] = iter;
      enter(cast<StageOp>(op->getParentOp()), domain);
    }
  }

  // An axis that was expanded back is the one that was reduced or broadcast:
  // its consumers, or its reduction's operand, know which that is.
  for (auto &[stage, domain] : domains) {
    SmallVector<Expr> extents = stage.getOp().getDomain(sizes);
    LoopDomain known(reference, sizes);
    for (auto [iter, extent] : llvm::zip_equal(domain, extents)) {
      auto isCandidate = [&, extent = extent, &domain = domain](Value root) {
        return !llvm::is_contained(domain, root) &&
               known.getExtent(root) == extent;
      };
      auto roots = reference.getDomain().getArguments();
      if (!iter && isCollective(stage.getOp()) &&
          llvm::count_if(roots, isCandidate) == 1)
        iter = *llvm::find_if(roots, isCandidate);
    }
  }
  return domains;
}

static SmallVector<StageOp> select(const Correspondence &domains,
                                   ArrayRef<StageOp> selected) {
  return llvm::filter_to_vector(domains.keys(), [&](StageOp stage) {
    return selected.empty() || llvm::is_contained(selected, stage);
  });
}

static std::string quoteAll(ArrayRef<StageOp> stages) {
  return "selected_tensors=[" +
         llvm::join(
             llvm::map_range(
                 stages, [](StageOp stage) { return Schedule::quote(stage); }),
             ", ") +
         "]";
}

/// Follows the reference's transforms in the target. `follow` gets each one
/// whose operands the target has, and gives the target's op for it, or null.
/// The result is the target's iter domain for each loop of the reference, or
/// null.
static SmallVector<Value>
mirror(StageOp reference, StageOp target, ArrayRef<Value> roots,
       function_ref<Operation *(Operation &, ArrayRef<Value>)> follow) {
  target.getOrCreateLoops();
  DenseMap<Value, Value> iters;
  for (auto [theirs, ours] :
       llvm::zip_equal(roots, target.getDomain().getArguments()))
    if (theirs)
      iters.try_emplace(theirs, ours);
  // A partial axis is the same axis under another kind.
  auto skipPartial = [](Value iter) -> Value {
    auto partial = iter && iter.hasOneUse()
                       ? dyn_cast<PartialOp>(*iter.user_begin())
                       : nullptr;
    return partial ? partial.getResult() : iter;
  };
  for (Operation &op : reference.getDomain().front().without_terminator()) {
    SmallVector<Value> operands;
    for (Value operand : op.getOperands())
      operands.push_back(isa<IterType>(operand.getType())
                             ? skipPartial(iters.lookup(operand))
                             : operand);
    if (llvm::is_contained(operands, Value()))
      continue;
    if (isa<PartialOp>(op))
      iters.try_emplace(op.getResult(0), operands[0]);
    else if (Operation *ours = follow(op, operands))
      for (auto [theirs, result] :
           llvm::zip_equal(op.getResults(), ours->getResults()))
        iters[theirs] = result;
  }
  return llvm::map_to_vector(reference.getLoops().getIters(), [&](Value iter) {
    return skipPartial(iters.lookup(iter));
  });
}

/// The target's loop for each loop of the reference, or a position past the
/// end.
static SmallVector<size_t> matchLoops(StageOp reference, StageOp target,
                                      ArrayRef<Value> roots) {
  auto findTwin = [](Operation &op, ArrayRef<Value> operands) -> Operation * {
    for (Operation *user : operands[0].getUsers())
      if (user->getName() == op.getName() &&
          llvm::equal(user->getOperands(), operands) &&
          user->getAttrDictionary() == op.getAttrDictionary())
        return user;
    return nullptr;
  };
  return llvm::map_to_vector(
      mirror(reference, target, roots, findTwin), [&](Value iter) {
        OperandRange loops = target.getLoops().getIters();
        return static_cast<size_t>(llvm::find(loops, iter) - loops.begin());
      });
}

void Schedule::replay(StageOp reference, StageOp target,
                      ArrayRef<Value> roots) {
  target.getDomain().dropAllReferences();
  target.getDomain().getBlocks().clear();
  target.setInlineAt(0);
  LoopEditor loops(*this, target);
  auto copy = [&](Operation &op, ArrayRef<Value> operands) -> Operation * {
    size_t consumed = isa<MergeOp>(op) ? 2 : 1;
    if (getIterKind(operands[0]) == IterKind::Ordered ||
        operands[0].getType() != operands[consumed - 1].getType() ||
        (isa<AlignOp>(op) && getIterKind(operands[1]) != IterKind::Iteration))
      return nullptr;
    Operation *ours = loops.b.clone(op);
    ours->setOperands(operands);
    for (Value result : ours->getResults())
      result.setType(operands[0].getType());
    for (Value operand : operands.take_front(consumed))
      llvm::erase(loops.iters, operand);
    llvm::append_range(loops.iters, ours->getResults());
    return ours;
  };
  // The loops that the reference has come first, in its order.
  SmallVector<Value> ordered = mirror(reference, target, roots, copy);
  llvm::erase(ordered, Value());
  for (Value iter : loops.iters)
    if (!llvm::is_contained(ordered, iter))
      ordered.push_back(iter);
  loops.iters = ordered;
  loops.types.assign(ordered.size(), ParallelType::Serial);
}

LogicalResult Schedule::transformLike(StageOp reference,
                                      ArrayRef<StageOp> selected) {
  note("transform_like", {quote(reference), quoteAll(selected)});
  Correspondence domains = relate(reference, *sizes);
  // The two halves of another rfactor are bound to each other's axes.
  auto isPartial = [&](Value tensor) {
    auto stage = tensor.getDefiningOp<StageOp>();
    return stage && stage != reference && !stage.getPartials().empty();
  };
  for (StageOp stage : select(domains, selected))
    if (stage != reference && !isPartial(stage.getResult(0)) &&
        llvm::none_of(stage.getOp()->getOperands(), isPartial))
      replay(reference, stage, domains[stage]);
  return success();
}

LogicalResult Schedule::parallelizeLike(StageOp reference, int64_t count,
                                        ArrayRef<StageOp> selected,
                                        ArrayRef<ParallelType> types) {
  FailureOr<size_t> end = getAxis(reference, count, /*mayBeEnd=*/true);
  if (failed(end))
    return failure();
  auto names = llvm::map_range(types, [](ParallelType type) {
    return "ParallelType." + stringifyParallelType(type).str();
  });
  note("parallelize_like",
       {quote(reference), std::to_string(*end), quoteAll(selected),
        "selected_parallel_types=[" + llvm::join(names, ", ") + "]"});
  Correspondence domains = relate(reference, *sizes);
  SmallVector<ParallelType> wanted = reference.getLoops().getParallelTypes();
  for (StageOp stage : select(domains, selected)) {
    if (stage == reference)
      continue;
    SmallVector<size_t> matches = matchLoops(reference, stage, domains[stage]);
    LoopEditor loops(*this, stage);
    for (auto [type, position] :
         llvm::zip(ArrayRef(wanted).take_front(*end), matches))
      if (position < loops.types.size() && type != ParallelType::Serial &&
          (types.empty() || llvm::is_contained(types, type)) &&
          (type != ParallelType::Vectorize ||
           position + 1 == loops.types.size() || &type != &wanted.back()))
        loops.types[position] = type;
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Inlining
//===----------------------------------------------------------------------===//

/// The deepest position that the stage's own loops allow.
static size_t getInlineLimit(const LoopDomain &domain) {
  return llvm::find_if(domain.getLoops(),
                       [](const LoopDomain::Loop &loop) {
                         return loop.kind != IterKind::Iteration ||
                                loop.type == ParallelType::Vectorize;
                       }) -
         domain.getLoops().begin();
}

void Schedule::fitInlining(KernelOp kernel) {
  while (auto found = LoopNest::findOverInlined(kernel, *sizes))
    found->first.setInlineAt(found->second);
}

LogicalResult Schedule::inlineMost(ArrayRef<StageOp> selected) {
  note("inline_most", quoteAll(selected));
  for (KernelOp kernel : function.getOps<KernelOp>()) {
    for (StageOp stage : kernel.getOps<StageOp>())
      if (selected.empty() || llvm::is_contained(selected, stage))
        stage.setInlineAt(getInlineLimit(getDomain(stage)));
    fitInlining(kernel);
  }
  return success();
}

LogicalResult Schedule::inlineAt(StageOp reference, int64_t position,
                                 bool bestEffort, ArrayRef<StageOp> selected) {
  FailureOr<size_t> end = getAxis(reference, position, /*mayBeEnd=*/true);
  if (failed(end))
    return failure();
  Correspondence domains = relate(reference, *sizes);
  SmallVector<std::pair<StageOp, size_t>> positions;
  for (StageOp stage : select(domains, selected)) {
    SmallVector<size_t> matches = matchLoops(reference, stage, domains[stage]);
    LoopDomain domain = getDomain(stage);
    size_t depth = 0;
    while (depth < domain.getLoops().size() &&
           llvm::is_contained(ArrayRef(matches).take_front(*end), depth))
      ++depth;
    size_t limit = getInlineLimit(domain);
    bool isRead =
        llvm::any_of(stage->getUsers(), llvm::IsaPred<TensorOpInterface>);
    if (depth > limit && !bestEffort && isRead &&
        domain.getLoops()[limit].kind != IterKind::Iteration) {
      InFlightDiagnostic error =
          emitError(getLocation(reference), "cannot inline ")
          << stage.getName() << " past its "
          << stringifyIterKind(domain.getLoops()[limit].kind) << " axis "
          << limit;
      error.attachNote() << "its consumers need the finished result; inline at "
                         << limit << " or before, or pass best_effort";
      return error;
    }
    positions.emplace_back(stage, std::min(depth, limit));
  }
  note("inline_at", {quote(reference), std::to_string(*end),
                     bestEffort ? "best_effort=True" : "best_effort=False",
                     quoteAll(selected)});
  for (auto [stage, depth] : positions)
    stage.setInlineAt(depth);
  fitInlining(reference.getParentOp());
  return success();
}

LogicalResult Schedule::computeAt(StageOp producer, StageOp consumer,
                                  int64_t position) {
  // The stages on some path from the one to the other.
  llvm::SetVector<StageOp> after, between;
  after.insert(producer);
  for (size_t next = 0; next < after.size(); ++next)
    for (Operation *user : after[next]->getUsers())
      if (auto stage = dyn_cast<StageOp>(user->getParentOp()))
        after.insert(stage);
  if (producer == consumer || !after.contains(consumer))
    return emitError(getLocation(producer), "cannot compute ")
           << producer.getName() << " at " << consumer.getName()
           << ", which does not read it";
  between.insert(consumer);
  for (size_t next = 0; next < between.size(); ++next)
    for (Value operand : StageOp(between[next]).getOp()->getOperands())
      if (auto stage = operand.getDefiningOp<StageOp>();
          stage && after.contains(stage))
        between.insert(stage);
  ArrayRef<StageOp> stages = between.getArrayRef().drop_front();
  return success(
      succeeded(getAxis(consumer, position, /*mayBeEnd=*/true)) &&
      succeeded(transformLike(consumer, stages)) &&
      succeeded(parallelizeLike(consumer, -1, stages)) &&
      succeeded(inlineAt(consumer, position, /*bestEffort=*/false, stages)));
}
