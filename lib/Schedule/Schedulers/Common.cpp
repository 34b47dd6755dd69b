// What the automatic schedulers share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Common.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserSearchOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

Fusion::Fusion(KernelOp kernel, const SizeAnalysis &sizes)
    : sizes(sizes), outputs(kernel.getBody().front().back().getOperands()) {
  for (StageOp stage : kernel.getOps<StageOp>())
    nodes.insert(stage);
}

TensorOpInterface Fusion::getOp(Operation *node) {
  return getProducer(node->getResult(0));
}

bool Fusion::has(IterKind kind) const {
  return llvm::any_of(nodes, [&](Operation *node) {
    TensorOpInterface op = getOp(node);
    return kind == IterKind::Reduction
               ? isa<ReductionOpInterface>(*op)
               : llvm::is_contained(op.getIterKinds(), kind);
  });
}

bool fuser::hasSearch(const Fusion &fusion) {
  return llvm::any_of(fusion.getNodes(), [](Operation *node) {
    return isa<SearchOp>(*Fusion::getOp(node));
  });
}

Value fuser::getStoredTensor(Value output) {
  for (OpOperand &use : output.getUses())
    if (isa<YieldOp>(use.getOwner()))
      return use.getOwner()->getParentOp()->getResult(use.getOperandNumber());
  return output;
}

SmallVector<Expr> fuser::getDomain(Operation *node, const SizeAnalysis &sizes) {
  return llvm::map_to_vector(
      Fusion::getOp(node).getDomain(sizes),
      [&](Expr extent) { return sizes.resolve(asSize(extent)); });
}

SmallVector<int64_t> fuser::getAxes(Operation *node, IterKind wanted,
                                    const SizeAnalysis &sizes, bool all) {
  SmallVector<int64_t> axes;
  for (auto [axis, kind, extent] : llvm::enumerate(
           Fusion::getOp(node).getIterKinds(), getDomain(node, sizes)))
    if (kind == wanted && (all || !extent.is(1)))
      axes.push_back(static_cast<int64_t>(axis));
  return axes;
}

std::string fuser::describeNode(Operation *node) {
  std::string name = getTensorName(node->getResult(0));
  return name.empty()
             ? "a " + Fusion::getOp(node)->getName().stripDialect().str()
             : name;
}

SmallVector<Operation *> fuser::getOutputNodes(const Fusion &fusion) {
  llvm::SmallSetVector<Operation *, 4> nodes;
  for (Value output : fusion.getOutputs())
    nodes.insert(output.getDefiningOp());
  return llvm::to_vector(nodes);
}

SmallVector<int64_t> fuser::getPowersOfTwo(int64_t first, int64_t last) {
  SmallVector<int64_t> powers;
  for (int64_t power = first; power <= last; power *= 2)
    powers.push_back(power);
  return powers;
}

int64_t fuser::getLanes(ArrayRef<Value> tensors) {
  constexpr int64_t kWordBytes = 4;
  int64_t lanes = 1;
  int64_t limit = kMaxAccessBytes;
  for (Value tensor : tensors) {
    int64_t perAccess = kMaxAccessBytes / getElementBytes(tensor.getType());
    // Longer vectors of the other tensors would cost more than a mask's save.
    bool isMask =
        getElementTypeOrSelf(tensor).isInteger(1) && tensors.size() > 1;
    lanes = std::max(lanes, isMask ? kWordBytes : perAccess);
    limit = std::min(limit, 2 * perAccess);
  }
  return std::min(lanes, limit);
}

int64_t fuser::getStoredLanes(ArrayRef<Value> tensors) {
  int64_t lanes = kMaxAccessBytes;
  for (Value tensor : tensors)
    lanes =
        std::min(lanes, kMaxAccessBytes / getElementBytes(tensor.getType()));
  return lanes;
}

bool fuser::permutes(const Fusion &fusion) {
  auto isPermuted = [&](Value tensor) {
    return !llvm::is_sorted(getStorage(tensor, fusion.sizes).order);
  };
  return llvm::any_of(fusion.getOutputs(),
                      [&](Value output) {
                        return isPermuted(getStoredTensor(output));
                      }) ||
         llvm::any_of(fusion.getNodes(), [&](Operation *node) {
           Operation *op = Fusion::getOp(node);
           return isa<PermuteOp>(op) ||
                  llvm::any_of(op->getOperands(), [&](Value operand) {
                    return isTensor(operand) && !fusion.computes(operand) &&
                           isPermuted(operand);
                  });
         });
}

SmallVector<Heuristics, 0> fuser::withShorterVectors(const Scheduler &scheduler,
                                                     Fusion fusion,
                                                     Bucket &bucket,
                                                     DeviceAttr device) {
  SmallVector<Heuristics, 0> all;
  for (int64_t lanes : {4, 2, 1}) {
    fusion.maxLanes = lanes;
    all.push_back(scheduler.getHeuristics(fusion, bucket, device));
  }
  return all;
}

RowOrder::RowOrder(ArrayRef<int64_t> rows, ArrayRef<int64_t> memoryOrder) {
  for (int64_t axis : memoryOrder)
    if (const int64_t *found = llvm::find(rows, axis); found != rows.end())
      positions.push_back(found - rows.begin());
}

SmallVector<int64_t> RowOrder::apply(ArrayRef<int64_t> rows,
                                     ArrayRef<Expr> domain) const {
  if (llvm::is_sorted(positions))
    return llvm::to_vector(rows);
  SmallVector<int64_t> ordered, others;
  for (int64_t axis : rows)
    (domain[axis].is(1) ? ordered : others).push_back(axis);
  for (int64_t position : positions)
    ordered.push_back(others[position]);
  return ordered;
}

//===----------------------------------------------------------------------===//
// Probe
//===----------------------------------------------------------------------===//

Probe::Probe(const Fusion &fusion, Operation *node) {
  const SizeAnalysis &sizes = fusion.sizes;
  TensorOpInterface op = Fusion::getOp(node);
  extents = getDomain(node, sizes);
  point = createVariables(extents);
  for (auto [axis, extent] : llvm::enumerate(extents))
    if (!extent.is(1))
      order.push_back(static_cast<int64_t>(axis));

  // Before segmentation, each stencil in a chain multiplies the elements that
  // are read. No kernel computes this many for one result.
  int64_t budget = 4096;
  walkReads(op, point, sizes, [&](Value tensor, ArrayRef<Expr> index) {
    if (fusion.computes(tensor))
      return !isCollective(getProducer(tensor)) && budget-- > 0;
    reads.push_back({tensor, SmallVector<Expr>(index)});
    return false;
  });

  int64_t widest = 0;
  SmallVector<int64_t> logical = order;
  for (Read &read : reads) {
    Storage storage = getStorage(read.tensor, sizes);
    // The innermost axis of the tensor that each axis of the domain moves.
    SmallVector<int64_t> depths(extents.size(), -1);
    for (auto [depth, axis] : llvm::enumerate(storage.order))
      for (int64_t moved : logical)
        if (!storage.strides[axis].is(0) &&
            read.index[axis].contains(point[moved]))
          depths[moved] = static_cast<int64_t>(depth);
    read.isFull =
        llvm::all_of(logical, [&](int64_t axis) { return depths[axis] >= 0; });
    SmallVector<int64_t> sorted = logical;
    llvm::sort(sorted, [&](int64_t lhs, int64_t rhs) {
      return std::pair(depths[lhs], lhs) < std::pair(depths[rhs], rhs);
    });
    if (std::optional<int64_t> axis = storage.getContiguousAxis();
        axis && !sorted.empty() &&
        read.index[*axis].contains(point[sorted.back()]))
      read.contiguous = sorted.back();
    if (int64_t bytes = getElementBytes(read.tensor.getType());
        read.isFull && bytes > widest) {
      widest = bytes;
      order = sorted;
    }
  }
}

void Probe::askIfRound(int64_t axis, int64_t lanes, const Fusion &fusion,
                       Bucket &bucket) const {
  auto askOffset = [&](Expr index) {
    for (const Term &term : index.getTerms())
      if (Expr part = index.getContext().getSum(term); part.isInvariant())
        bucket.isMultiple(part, lanes);
  };
  for (const Read &read : reads) {
    if (read.contiguous != axis)
      continue;
    Storage storage = getStorage(read.tensor, fusion.sizes);
    int64_t inner = storage.getContiguousAxis().value_or(0);
    bool isRound = bucket.isMultiple(storage.shape[inner], lanes);
    // Lanes are shifted out of whole words only if the buffer's end is known.
    for (auto [other, stride] : llvm::enumerate(storage.strides))
      if (!storage.isDense && static_cast<int64_t>(other) != inner &&
          !(isRound && stride.getKnownFactor() % lanes == 0))
        bucket.isAtLeast(stride, 0);
    // A slice's length says too little of the buffer's.
    if (!isRound && storage.shape[inner] != extents[axis])
      bucket.isAtLeast(storage.shape[inner], lanes);
    askOffset(read.index[inner]);
    // The walk meets inner atoms first, so it knows which depend on the axis.
    DenseSet<const Atom *> moving;
    auto moves = [&](Expr index) {
      return index && llvm::any_of(index.getTerms(), [&](const Term &term) {
               return llvm::any_of(term.factors, [&](const Atom *factor) {
                 return moving.contains(factor);
               });
             });
    };
    read.index[inner].walk([&](const Atom &atom) {
      if (atom.self == point[axis] || moves(atom.lhs))
        moving.insert(&atom);
      if (!moves(atom.lhs) || !atom.rhs || !atom.rhs.isInvariant())
        return;
      bucket.isMultiple(atom.rhs, lanes);
      askOffset(atom.lhs);
    });
  }
}

//===----------------------------------------------------------------------===//
// Recipe
//===----------------------------------------------------------------------===//

Recipe &Recipe::flatten(ArrayRef<ArrayRef<int64_t>> groups) {
  SmallVector<std::pair<int64_t, int64_t>> moves;
  for (ArrayRef<int64_t> group : groups)
    for (int64_t axis : group)
      moves.emplace_back(axis, moves.size());
  then([&] { return schedule.reorder(stage, moves); });
  int64_t position = 0;
  for (ArrayRef<int64_t> group : groups) {
    // From the inside: a vector may span rows of a plane, but not two planes.
    for (auto left = static_cast<int64_t>(group.size()); left > 1; --left)
      then([&] { return schedule.merge(stage, position + left - 2); });
    position += group.empty() ? 0 : 1;
  }
  return *this;
}

Recipe &Recipe::peel(int64_t axis, int64_t extent, ParallelType type) {
  if (extent == 1)
    return *this;
  then([&] { return schedule.split(stage, axis, extent); });
  return type == ParallelType::Serial ? *this : parallelize(axis + 1, type);
}
