// Places each root of a function in a segment.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Results.h"
#include "Schedulers/Common.h"
#include "Segmenter.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Rows.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Schedule/Scheduler.h"

using namespace mlir;
using namespace mlir::fuser;

/// Past this, a kernel takes long to compile.
static constexpr size_t kMaxOps = 320;
/// More may spill registers, so only a price can justify them.
static constexpr size_t kFewCollectives = 8;
/// A launch has 4 KiB for its parameters: pointers, and their strides.
static constexpr size_t kMaxTensors = 96;
/// A floating op with a larger cone becomes a root.
static constexpr size_t kMaxCone = kMaxOps / 2;
/// How many segments with the same inputs a root tries to join.
static constexpr size_t kMaxSiblings = 8;

void Segmenter::addToCone(Operation *op, Cone &cone,
                          function_ref<bool(Value)> isLoaded) const {
  if (cone.ops.contains(op))
    return;
  for (Value operand : llvm::make_filter_range(op->getOperands(), isTensor)) {
    if (floats(operand) && !(isLoaded && isLoaded(operand)))
      addToCone(operand.getDefiningOp(), cone, isLoaded);
    else
      cone.leaves.insert(operand);
  }
  cone.ops.insert(op);
}

Cone Segmenter::getCone(Operation *op) const {
  Cone cone;
  addToCone(op, cone);
  return cone;
}

bool Segmenter::isTooLarge(TensorOpInterface op) {
  size_t bound = 1;
  for (Value operand : op->getOperands())
    bound += floats(operand) ? coneBounds.lookup(operand.getDefiningOp()) : 1;
  if (bound > kMaxTensors / 2) {
    Cone cone = getCone(op);
    if (cone.ops.size() > kMaxCone || cone.leaves.size() > kMaxTensors / 2)
      return true;
    bound = cone.ops.size() + cone.leaves.size();
  }
  coneBounds[op] = bound;
  return false;
}

bool Segmenter::isCheaperToStore(Value tensor) {
  if (tensor.getDefiningOp()->hasTrait<View>())
    return false;
  Cone cone = getCone(tensor.getDefiningOp());
  Expr count = getSizes().getElementCount(tensor);
  int64_t reread = 0;
  for (Value leaf : cone.leaves)
    if (isAtMost(count, getSizes().getElementCount(leaf)))
      reread += getElementBytes(leaf.getType());
  bool isStored =
      segments[firstComputed[tensor.getDefiningOp()]].outputs.contains(tensor);
  int64_t moved = getElementBytes(tensor.getType()) * (isStored ? 1 : 2);
  return reread > 0 && recomputation.isCheaperToLoad(tensor, moved - reread);
}

/// Makes roots of the values in a cone that other segments had better store.
void Segmenter::storeSharedValues(Operation *root, size_t joined) {
  llvm::SetVector<Operation *> work;
  work.insert(root);
  for (size_t next = 0; next < work.size(); ++next) {
    for (Value operand : work[next]->getOperands()) {
      if (!floats(operand))
        continue;
      Operation *op = operand.getDefiningOp();
      auto first = firstComputed.find(op);
      if (first != firstComputed.end() && first->second < joined &&
          isCheaperToStore(operand)) {
        chooseStrideOrder(op);
        Segment grown = segments[first->second];
        grown.outputs.insert(operand);
        if (getObjection(grown).empty() && op->getNumResults() == 1) {
          segments[first->second] = std::move(grown);
          homes[op] = first->second;
          continue;
        }
      }
      work.insert(op);
    }
  }
}

std::string Segmenter::getObjection(const Segment &segment) {
  if (whole)
    return "";
  auto collectives = llvm::filter_to_vector(segment.ops, [](Operation *op) {
    return isCollective(cast<TensorOpInterface>(op));
  });
  constexpr const char *kTooLarge = "the kernel would be too large";
  if (segment.ops.size() > kMaxOps ||
      segment.inputs.size() + segment.outputs.size() > kMaxTensors)
    return kTooLarge;
  // A later segment may need any collective's results.
  SmallVector<Value> outputs(segment.outputs.getArrayRef());
  for (Operation *op : collectives)
    outputs.push_back(op->getResult(0));
  Fusion fusion(segment.ops.getArrayRef(), outputs, getSizes());
  std::string objection;
  const Scheduler *scheduler =
      findScheduler(fusion, schedule.getBucket(), objection);
  if (!scheduler)
    return objection;
  // A record's results take a few registers, and no memory.
  return collectives.size() <= kFewCollectives ||
                 scheduler == &getRecordScheduler() ||
                 (!fusion.has(IterKind::Ordered) && isWorthPricing(segment))
             ? ""
             : kTooLarge;
}

/// Adds a root to a segment. Returns why not, if it cannot be done.
std::string Segmenter::join(size_t number, Operation *root,
                            ArrayRef<Value> outputs) {
  Segment grown = segments[number];
  Cone cone;
  cone.ops = std::move(grown.ops);
  addToCone(root, cone);
  grown.ops = std::move(cone.ops);
  grown.outputs.insert_range(outputs);
  for (Value leaf : cone.leaves)
    if (!grown.ops.contains(leaf.getDefiningOp()))
      grown.inputs.insert(leaf);
  if (!segments[number].ops.empty()) {
    std::string objection = getObjection(grown);
    if (objection.empty())
      objection = weighJoin(number, grown, root, outputs);
    if (!objection.empty())
      return objection;
  }

  for (Value leaf : cone.leaves)
    if (auto home = homes.find(leaf.getDefiningOp());
        home != homes.end() && home->second != number &&
        !grown.ops.contains(home->first))
      segments[home->second].outputs.insert(leaf);
  for (Operation *op :
       llvm::drop_begin(grown.ops, segments[number].ops.size())) {
    firstComputed.try_emplace(op, number);
    holders[op->getResult(0)].insert(number);
  }
  for (Value leaf : cone.leaves)
    holders[leaf].insert(number);
  segments[number] = std::move(grown);
  homes[root] = number;
  return "";
}

/// Whether all of a tensor's elements are one number in memory.
static bool isOneNumber(Value tensor, const SizeAnalysis &sizes) {
  if (llvm::all_of(sizes.getShape(tensor), [](Expr n) { return n.is(1); }))
    return true;
  Operation *op = tensor.getDefiningOp();
  return op && op->hasTrait<View>() && isOneNumber(op->getOperand(0), sizes);
}

/// Whether a number, or those that follow from it, go into many larger tensors.
static bool isWidelyRead(Value number, const SizeAnalysis &sizes) {
  llvm::SetVector<Value> numbers;
  numbers.insert(number);
  size_t readers = 0;
  for (size_t next = 0; next < numbers.size(); ++next)
    for (Operation *user : numbers[next].getUsers()) {
      if (!isa<TensorOpInterface>(user))
        continue;
      if (isOneNumber(user->getResult(0), sizes))
        numbers.insert(user->getResult(0));
      else if (++readers > kMaxSiblings)
        return true;
    }
  return false;
}

/// The segments that share a tensor with a root. One number that many problems
/// read, as an optimizer's do, makes no relation between them.
llvm::SetVector<size_t> Segmenter::findRelated(Operation *root,
                                               const Cone &cone) const {
  llvm::SetVector<size_t> related;
  bool isSingle = getSizes().getElementCount(root->getResult(0)).is(1) &&
                  !isCollective(cast<TensorOpInterface>(root));
  auto add = [&](Value tensor) {
    if (auto found = holders.find(tensor);
        found != holders.end() &&
        (isSingle || !isOneNumber(tensor, getSizes())))
      related.insert_range(
          llvm::reverse(found->second.getArrayRef().take_back(kMaxSiblings)));
  };
  for (Value leaf : cone.leaves) {
    if (auto home = homes.find(leaf.getDefiningOp());
        home != homes.end() && (isSingle || !isOneNumber(leaf, getSizes()) ||
                                !isWidelyRead(leaf, getSizes())))
      related.insert(home->second);
    add(leaf);
  }
  for (Operation *op : cone.ops)
    add(op->getResult(0));
  return related;
}

/// The segments of earlier reductions, over the same short rows as a root,
/// whose results meet the root's. What follows both could otherwise join only
/// one of them, and would read the other's rows again.
SmallVector<size_t> Segmenter::findPartners(Operation *root) {
  constexpr size_t kMaxSearched = 64;
  // A block's registers hold two such rows.
  constexpr int64_t kLongestRow = 8192;
  if (!isa<ReductionOpInterface>(root))
    return {};
  const SizeAnalysis &sizes = getSizes();
  auto reduction = cast<TensorOpInterface>(root);
  Expr count = sizes.getElementCount(root->getOperand(0));
  auto isBetween = [&](Operation *op) {
    auto between = dyn_cast_if_present<TensorOpInterface>(op);
    return between && !isCollective(between) &&
           (!isa<ExpandOp>(op) ||
            sizes.getElementCount(op->getResult(0)) == count);
  };
  llvm::SetVector<Operation *> near;
  near.insert(root);
  for (size_t next = 0; next < near.size() && near.size() < kMaxSearched;
       ++next)
    near.insert_range(
        llvm::make_filter_range(near[next]->getUsers(), isBetween));

  SmallVector<size_t> partners;
  for (size_t next = 1; next < std::min(near.size(), 2 * kMaxSearched); ++next)
    for (Value operand : near[next]->getOperands()) {
      auto other = operand.getDefiningOp<TensorOpInterface>();
      if (isBetween(other))
        near.insert(other);
      else if (homes.contains(other) &&
               other.getIterKinds() == reduction.getIterKinds() &&
               other.getDomain(sizes) == reduction.getDomain(sizes))
        partners.push_back(homes[other]);
    }
  if (!partners.empty() && !schedule.getBucket().isAtMost(
                               getRowLength(reduction, sizes), kLongestRow))
    partners.clear();
  return partners;
}

/// Finishes all that reads or computes the destination of an indexed write, and
/// returns the first segment that may then change it.
size_t Segmenter::isolate(PlaceOp write) {
  Value destination = getPut(write).getDestination();
  require(destination);
  for (auto next = write; next; next = dyn_cast<PlaceOp>(next->getNextNode()))
    for (Value operand : next->getOperands())
      if (floats(operand) &&
          getCone(operand.getDefiningOp()).leaves.contains(destination))
        require(operand);
  auto found = holders.find(destination);
  return found == holders.end() ? 0 : *llvm::max_element(found->second) + 1;
}

void Segmenter::place(Operation *root, ArrayRef<Value> outputs) {
  chooseStrideOrder(root);
  size_t earliest = firstOpen;
  if (auto write = dyn_cast<PlaceOp>(root))
    earliest = std::max(earliest, isolate(write));
  Cone cone = getCone(root);
  for (Value leaf : cone.leaves)
    if (auto home = homes.find(leaf.getDefiningOp()); home != homes.end())
      earliest = std::max(earliest,
                          home->second + recomputation.isStored(home->first));
  llvm::SetVector<size_t> related = findRelated(root, cone);
  if (!whole && related.empty())
    related.insert_range(findPartners(root));
  auto candidates = llvm::filter_to_vector(
      related, [&](size_t number) { return number >= earliest; });
  if (whole)
    candidates = llvm::to_vector(llvm::seq(earliest, segments.size()));
  llvm::sort(candidates);

  std::string why;
  for (size_t number : ArrayRef(candidates).take_front(kMaxSiblings)) {
    storeSharedValues(root, number);
    std::string objection = join(number, root, outputs);
    if (objection.empty())
      return;
    if (why.empty())
      why =
          "not joined with kernel " + std::to_string(number) + ": " + objection;
  }
  storeSharedValues(root, segments.size());
  if (isCollective(cast<TensorOpInterface>(root)) &&
      storeOperandIfCheaper(root))
    return place(root, outputs);
  if (why.empty() && !segments.empty())
    why = "it shares no tensor with a kernel that it could join";
  segments.emplace_back().why = why;
  (void)join(segments.size() - 1, root, outputs);
}

/// Makes sure that some segment stores a tensor.
void Segmenter::require(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (floats(tensor))
    place(op, SmallVector<Value>(op->getResults()));
  else if (homes.contains(op))
    segments[homes[op]].outputs.insert(tensor);
}

/// Stores what is computed from memory before `effect`, and used after it.
void Segmenter::finishBefore(Operation *effect) {
  for (Operation &op : llvm::reverse(llvm::make_range(
           effect->getBlock()->begin(), effect->getIterator())))
    for (OpOperand &use : op.getUses())
      if (floats(use.get()) && use.getOwner()->getBlock() == op.getBlock() &&
          effect->isBeforeInBlock(use.getOwner()) &&
          !getCone(&op).leaves.empty())
        require(use.get());
}

/// An op that is no part of any kernel needs its operands stored before it.
void Segmenter::visitOutsider(Operation *op) {
  bool readsKernel = op->hasTrait<OpTrait::IsTerminator>();
  op->walk([&](Operation *inner) {
    for (OpOperand &use : inner->getOpOperands()) {
      Operation *producer = use.get().getDefiningOp<TensorOpInterface>();
      if (!producer || producer->getBlock() != op->getBlock())
        continue;
      readsKernel = true;
      Value viewed = whole ? nullptr : getViewedTensor(use, getSizes());
      require(viewed ? viewed : use.get());
    }
  });
  if (auto foreign = dyn_cast<ForeignOp>(op);
      foreign && foreign.getHasEffects())
    finishBefore(op);
  else if (!readsKernel)
    return;
  for (; firstOpen < segments.size(); ++firstOpen)
    segments[firstOpen].position = op;
}

/// Whether a returned tensor follows from single numbers alone, and other
/// tensors follow from it.
bool Segmenter::isReadSource(OpOperand &use) const {
  Value tensor = use.get();
  return use.getOwner()->hasTrait<OpTrait::IsTerminator>() &&
         llvm::any_of(tensor.getUsers(), llvm::IsaPred<TensorOpInterface>) &&
         !isOneNumber(tensor, getSizes()) &&
         llvm::all_of(getCone(tensor.getDefiningOp()).leaves, [&](Value leaf) {
           return isOneNumber(leaf, getSizes());
         });
}

SmallVector<Segment, 0> Segmenter::run(Block &body) {
  for (Operation &op : body) {
    auto tensorOp = dyn_cast<TensorOpInterface>(op);
    if (!tensorOp) {
      visitOutsider(&op);
      continue;
    }
    if (!whole)
      for (Value repeated : recomputation.visit(tensorOp))
        require(repeated);
    if (isCollective(tensorOp)) {
      place(&op, {});
    } else if (isTooLarge(tensorOp)) {
      place(&op,
            whole ? SmallVector<Value>() : SmallVector<Value>(op.getResults()));
    } else {
      // A result that is placed in order can share its producer's kernel. One
      // that has none, such as a random mask, waits for those of its readers.
      for (OpOperand &use : op.getUses())
        if (!isa<TensorOpInterface>(use.getOwner()) && floats(use.get()) &&
            (whole || !isReadSource(use)) &&
            (whole || !getViewedTensor(use, getSizes())))
          require(use.get());
    }
  }
  schedule.commitGuards();
  return std::move(segments);
}

SmallVector<Segment, 0> fuser::findSegments(func::FuncOp function, bool whole) {
  return Segmenter(function, whole).run(function.front());
}
