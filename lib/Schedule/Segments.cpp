// Decides which ops share a kernel, and which values are stored.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Only some ops have a place of their own: the *roots*, which are the
// collectives and whatever the rest of the function uses. The other ops float.
// Each root brings along the floating ops that it needs, its *cone*, and joins
// the latest segment that it reads, or one that reads the same inputs.
//
// The time model is that of memory-bound work: a kernel costs a launch and the
// bytes that it moves. Joining saves a launch and never adds bytes, so it is
// done whenever a tuned scheduler agrees. What is left to weigh is a floating
// value that an earlier segment computes too: storing it against rereading what
// it is made from.

#include "Segments.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Schedule/Scheduler.h"

using namespace mlir;
using namespace mlir::fuser;

/// Past these, a kernel spills registers and takes long to compile.
static constexpr size_t kMaxOps = 320;
static constexpr size_t kMaxCollectives = 8;
/// A launch has 4 KiB for its parameters: pointers, and their strides.
static constexpr size_t kMaxTensors = 96;
/// A floating op with a larger cone, or one that reads more elements to make
/// one, becomes a root.
static constexpr size_t kMaxCone = kMaxOps / 2;
static constexpr size_t kMaxReads = 4 * kMaxOps;
/// An SM runs about so many instructions in the time that it moves an element.
static constexpr size_t kMaxRecomputed = 32;
/// How far back a root looks for a segment with the same inputs.
static constexpr size_t kMaxSiblingDistance = 8;

namespace {

/// The floating ops behind a value, and the tensors that they start from.
struct Cone {
  llvm::SetVector<Operation *> ops;
  llvm::SetVector<Value> leaves;
};

class Segmenter {
public:
  Segmenter(const SizeAnalysis &sizes, bool whole)
      : sizes(sizes), bucket(sizes), whole(whole) {}
  SmallVector<Segment, 0> run(Block &body);

private:
  bool floats(Value tensor) const {
    return tensor.getDefiningOp<TensorOpInterface>() &&
           !homes.contains(tensor.getDefiningOp());
  }
  void addToCone(Operation *op, Cone &cone) const;
  Cone getCone(Operation *op) const;
  bool isTooLarge(TensorOpInterface op);
  bool isCheaperToStore(Value tensor);
  void storeSharedValues(Operation *root, size_t joined);
  std::string getObjection(const Segment &segment);
  std::string join(size_t number, Operation *root, ArrayRef<Value> outputs);
  void place(Operation *root, ArrayRef<Value> outputs);
  void require(Value tensor);
  void visitOutsider(Operation *op);

  const SizeAnalysis &sizes;
  Bucket bucket;
  bool whole;
  SmallVector<Segment, 0> segments;
  /// The segments from this one on can still grow.
  size_t firstOpen = 0;
  /// The segment of each root, and the first one to compute each floating op.
  DenseMap<Operation *, size_t> homes, firstComputed;
  /// For each floating op, no less than the reads that one element takes.
  DenseMap<Operation *, size_t> readBounds;
};

} // namespace

void Segmenter::addToCone(Operation *op, Cone &cone) const {
  if (cone.ops.contains(op))
    return;
  for (Value operand : llvm::make_filter_range(op->getOperands(), isTensor)) {
    if (floats(operand))
      addToCone(operand.getDefiningOp(), cone);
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
  size_t reads = 1;
  for (Value operand : op->getOperands())
    reads += floats(operand) ? readBounds.lookup(operand.getDefiningOp()) : 1;
  if (reads > kMaxCone) {
    Cone cone = getCone(op);
    if (cone.ops.size() > kMaxCone || cone.leaves.size() > kMaxTensors / 2)
      return true;
  }
  if (reads > kMaxReads) {
    // The bound counts paths. Count what is distinct.
    reads = 0;
    walkReads(op, createVariables(sizes.getShape(op->getResult(0))), sizes,
              [&](Value tensor, ArrayRef<Expr>) {
                return ++reads <= kMaxReads && floats(tensor);
              });
  }
  readBounds[op] = reads;
  return reads > kMaxReads;
}

bool Segmenter::isCheaperToStore(Value tensor) {
  if (tensor.getDefiningOp()->hasTrait<View>())
    return false;
  Cone cone = getCone(tensor.getDefiningOp());
  Expr count = sizes.getElementCount(tensor);
  int64_t reread = 0;
  for (Value leaf : cone.leaves)
    if (isAtMost(count, sizes.getElementCount(leaf)))
      reread += getElementBytes(leaf.getType());
  bool isStored =
      segments[firstComputed[tensor.getDefiningOp()]].outputs.contains(tensor);
  int64_t moved = getElementBytes(tensor.getType()) * (isStored ? 1 : 2);
  return reread > moved || (reread > 0 && cone.ops.size() > kMaxRecomputed);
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
  if (segment.ops.size() > kMaxOps || collectives.size() > kMaxCollectives ||
      segment.inputs.size() + segment.outputs.size() > kMaxTensors)
    return "the kernel would be too large";
  // A later segment may need any collective's results.
  SmallVector<Value> outputs(segment.outputs.getArrayRef());
  for (Operation *op : collectives)
    outputs.push_back(op->getResult(0));
  std::string objection;
  return findScheduler({segment.ops.getArrayRef(), outputs, sizes}, bucket,
                       objection)
             ? ""
             : objection;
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
  if (!segments[number].ops.empty())
    if (std::string objection = getObjection(grown); !objection.empty())
      return objection;

  for (Value leaf : cone.leaves)
    if (auto home = homes.find(leaf.getDefiningOp());
        home != homes.end() && home->second != number &&
        !grown.ops.contains(home->first))
      segments[home->second].outputs.insert(leaf);
  for (Operation *op : llvm::drop_begin(grown.ops, segments[number].ops.size()))
    firstComputed.try_emplace(op, number);
  segments[number] = std::move(grown);
  homes[root] = number;
  return "";
}

void Segmenter::place(Operation *root, ArrayRef<Value> outputs) {
  Cone cone = getCone(root);
  size_t earliest = firstOpen;
  for (Value leaf : cone.leaves)
    if (auto home = homes.find(leaf.getDefiningOp()); home != homes.end())
      earliest = std::max(earliest, home->second);
  auto isRelated = [&](const Segment &segment) {
    return whole ||
           llvm::any_of(cone.leaves,
                        [&](Value leaf) {
                          return segment.ops.contains(leaf.getDefiningOp()) ||
                                 segment.inputs.contains(leaf);
                        }) ||
           llvm::any_of(cone.ops, [&](Operation *op) {
             return segment.ops.contains(op);
           });
  };

  std::string why;
  for (size_t number = earliest; number < segments.size(); ++number) {
    if ((number > earliest && number + kMaxSiblingDistance < segments.size()) ||
        !isRelated(segments[number]))
      continue;
    storeSharedValues(root, number);
    std::string objection = join(number, root, outputs);
    if (objection.empty())
      return;
    if (why.empty())
      why =
          "not joined with kernel " + std::to_string(number) + ": " + objection;
  }
  storeSharedValues(root, segments.size());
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

/// The tensor that a result is a view of, if the view needs no kernel: it can
/// be described by strides, and what it shows is in memory anyway.
static Value getViewedTensor(OpOperand &use, const SizeAnalysis &sizes) {
  auto ret = dyn_cast<func::ReturnOp>(use.getOwner());
  Operation *op = use.get().getDefiningOp();
  if (!ret || !op || !op->hasTrait<View>() ||
      ret.getParentOp().getResultAttr(use.getOperandNumber(),
                                      FuserDialect::kStrideOrder))
    return nullptr;
  std::optional<StridedView> view = getStridedView(use.get(), sizes);
  // PyTorch has no negative strides.
  if (!view || llvm::any_of(view->strides, [](Expr stride) {
        return llvm::any_of(stride.getTerms(),
                            [](Term term) { return term.coefficient < 0; });
      }))
    return nullptr;
  TensorOpInterface producer = getProducer(view->base);
  return !producer || isCollective(producer) ||
                 llvm::is_contained(ret.getOperands(), view->base)
             ? view->base
             : nullptr;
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
      Value viewed = whole ? nullptr : getViewedTensor(use, sizes);
      require(viewed ? viewed : use.get());
    }
  });
  // What follows may need this op's results, which earlier kernels cannot see.
  if (!readsKernel &&
      llvm::none_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
    return;
  for (; firstOpen < segments.size(); ++firstOpen)
    segments[firstOpen].position = op;
}

SmallVector<Segment, 0> Segmenter::run(Block &body) {
  for (Operation &op : body) {
    auto tensorOp = dyn_cast<TensorOpInterface>(op);
    if (!tensorOp) {
      visitOutsider(&op);
    } else if (isCollective(tensorOp)) {
      place(&op, {});
    } else if (isTooLarge(tensorOp)) {
      place(&op,
            whole ? SmallVector<Value>() : SmallVector<Value>(op.getResults()));
    } else {
      // A result that is placed in order can share its producer's kernel.
      for (OpOperand &use : op.getUses())
        if (!isa<TensorOpInterface>(use.getOwner()) && floats(use.get()) &&
            (whole || !getViewedTensor(use, sizes)))
          require(use.get());
    }
  }
  bucket.commit();
  return std::move(segments);
}

SmallVector<Segment, 0> fuser::findSegments(func::FuncOp function,
                                            const SizeAnalysis &sizes,
                                            bool whole) {
  return Segmenter(sizes, whole).run(function.front());
}
