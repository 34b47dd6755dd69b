// The primitives that carry one stage's schedule over to others.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "LoopEditor.h"
#include "fuser/Analysis/LoopNest.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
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
      // An axis of extent 1 stands for the axis that it is stretched to.
      if (auto expand = dyn_cast<ExpandOp>(*op))
        for (int64_t axis : expand.getAxes())
          domain[axis] = axes[axis];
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

/// The stage's producer, if that holds an rfactor's partial results.
static StageOp getPartialSource(StageOp stage) {
  auto source = stage.getOp()->getNumOperands() == 0
                    ? nullptr
                    : stage.getOp()->getOperand(0).getDefiningOp<StageOp>();
  bool isPartial =
      source && (!source.getPartials().empty() ||
                 (!isCollective(source.getOp()) && getPartialSource(source)));
  return isPartial ? source : nullptr;
}

namespace {

/// Finds the loops that stages have in common with a reference: those that the
/// same transforms derive from the same axes. The stages of an rfactor count as
/// one derivation, so the match reaches from either to the other's neighbours.
class LoopMatcher {
public:
  LoopMatcher(StageOp reference, const SizeAnalysis &sizes)
      : reference(reference), sizes(sizes) {
    StageOp origin = reference;
    while (StageOp source = getPartialSource(origin))
      origin = source;
    domains = relate(origin, sizes);
    classify(reference);
  }

  /// The stage's loop for each loop of the reference, or a position past the
  /// end.
  SmallVector<size_t> match(StageOp stage) {
    classify(stage);
    auto getClasses = [&](StageOp of) {
      return llvm::map_to_vector(of.getLoops().getIters(),
                                 [&](Value iter) { return getClass(iter); });
    };
    SmallVector<Value> ours = getClasses(stage);
    return llvm::map_to_vector(getClasses(reference), [&](Value theirs) {
      return static_cast<size_t>(llvm::find(ours, theirs) - ours.begin());
    });
  }

  Correspondence domains;

private:
  Value getClass(Value iter) const { return classes.lookup_or(iter, iter); }

  void classify(StageOp stage) {
    stage.getOrCreateLoops();
    SmallVector<Value> roots = domains.lookup(stage);
    if (StageOp source = getPartialSource(stage)) {
      classify(source);
      for (auto [iter, axis] : llvm::zip(getResultIters(source),
                                         stage.getOp().getAxisMap(0, sizes)))
        if (axis != kNoAxis)
          roots[axis] = getClass(iter);
    }
    for (auto [ours, theirs] :
         llvm::zip_equal(stage.getDomain().getArguments(), roots))
      if (theirs)
        classes[ours] = theirs;

    for (Operation &op : stage.getDomain().front().without_terminator()) {
      Value source = getClass(op.getOperand(0));
      if (isa<PartialOp>(op)) {
        classes[op.getResult(0)] = source;
        continue;
      }
      Value other =
          op.getNumOperands() > 1 ? getClass(op.getOperand(1)) : nullptr;
      Operation *first =
          transforms
              .try_emplace(
                  {op.getName(), op.getAttrDictionary(), source, other}, &op)
              .first->second;
      for (auto [ours, theirs] :
           llvm::zip_equal(op.getResults(), first->getResults()))
        classes[ours] = theirs;
    }
  }

  StageOp reference;
  const SizeAnalysis &sizes;
  /// For each iter domain, one that stands for all those like it.
  DenseMap<Value, Value> classes;
  DenseMap<std::tuple<OperationName, Attribute, Value, Value>, Operation *>
      transforms;
};

} // namespace

void Schedule::replay(StageOp reference, StageOp target,
                      ArrayRef<Value> roots) {
  target.getDomain().dropAllReferences();
  target.getDomain().getBlocks().clear();
  target.setInlineAt(0);
  LoopEditor loops(*this, target);
  DenseMap<Value, Value> iters;
  for (auto [theirs, ours] : llvm::zip_equal(roots, loops.iters))
    if (theirs)
      iters.try_emplace(theirs, ours);
  for (Operation &op : reference.getDomain().front().without_terminator()) {
    auto operands = llvm::map_to_vector(op.getOperands(), [&](Value operand) {
      return isa<IterType>(operand.getType()) ? iters.lookup(operand) : operand;
    });
    if (llvm::is_contained(operands, Value()))
      continue;
    // A partial axis is the same axis under another kind.
    if (isa<PartialOp>(op)) {
      iters.try_emplace(op.getResult(0), operands[0]);
      continue;
    }
    size_t consumed = isa<MergeOp>(op) ? 2 : 1;
    if (getIterKind(operands[0]) == IterKind::Ordered ||
        operands[0].getType() != operands[consumed - 1].getType() ||
        (isa<AlignOp>(op) && getIterKind(operands[1]) != IterKind::Iteration))
      continue;
    Operation *copy = loops.b.clone(op);
    copy->setOperands(operands);
    for (auto [theirs, ours] :
         llvm::zip_equal(op.getResults(), copy->getResults())) {
      ours.setType(operands[0].getType());
      iters[theirs] = ours;
    }
    for (Value operand : ArrayRef(operands).take_front(consumed))
      llvm::erase(loops.iters, operand);
    llvm::append_range(loops.iters, copy->getResults());
  }

  // The loops that the reference has come first, in its order.
  SmallVector<Value> ordered =
      llvm::map_to_vector(reference.getLoops().getIters(),
                          [&](Value iter) { return iters.lookup(iter); });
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
  for (StageOp stage : select(domains, selected)) {
    StageOp source = getPartialSource(stage);
    if (stage != reference && stage.getPartials().empty() &&
        (!source || source == reference))
      replay(reference, stage, domains[stage]);
  }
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
  SmallVector<ParallelType> wanted =
      reference.getOrCreateLoops().getParallelTypes();
  LoopMatcher matcher(reference, *sizes);
  for (StageOp stage : select(matcher.domains, selected)) {
    if (stage == reference)
      continue;
    SmallVector<size_t> matches = matcher.match(stage);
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

static void setPosition(StageOp stage, size_t position, Location loc) {
  if (position > stage.getInlineAt())
    stage->setLoc(loc);
  stage.setInlineAt(position);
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
        setPosition(stage, getInlineLimit(getDomain(stage)),
                    getLocation(stage));
    fitInlining(kernel);
  }
  return success();
}

LogicalResult Schedule::inlineAt(StageOp reference, int64_t position,
                                 bool bestEffort, ArrayRef<StageOp> selected) {
  FailureOr<size_t> end = getAxis(reference, position, /*mayBeEnd=*/true);
  if (failed(end))
    return failure();
  LoopMatcher matcher(reference, *sizes);
  SmallVector<std::pair<StageOp, size_t>> positions;
  for (StageOp stage : select(matcher.domains, selected)) {
    SmallVector<size_t> matches = matcher.match(stage);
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
    setPosition(stage, depth, getLocation(stage));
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
  auto apply = [&](StageOp reference, ArrayRef<StageOp> selected) {
    return success(succeeded(transformLike(reference, selected)) &&
                   succeeded(parallelizeLike(reference, -1, selected)) &&
                   succeeded(inlineAt(reference, position, /*bestEffort=*/false,
                                      selected)));
  };
  // The last step may fail, and must not leave the first two behind.
  auto rehearse = [&](KernelOp copy) {
    DenseMap<StageOp, StageOp> twins;
    for (auto [ours, theirs] : llvm::zip(
             consumer.getParentOp().getOps<StageOp>(), copy.getOps<StageOp>()))
      twins[ours] = theirs;
    return apply(twins[consumer],
                 llvm::map_to_vector(
                     stages, [&](StageOp stage) { return twins[stage]; }));
  };
  if (failed(tryOnCopy(consumer.getParentOp(), rehearse)))
    return failure();
  return apply(consumer, stages);
}
