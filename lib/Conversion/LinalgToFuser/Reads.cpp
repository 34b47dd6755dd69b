//===- Reads.cpp - Turns an extract into views and a gather ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

/// The label of the axis that is gathered along.
static constexpr int64_t kGathered = -2;

static bool isInRange(const AffineIndex &index, ArrayRef<Expr> variables,
                      Expr extent) {
  Expr value = index.offset;
  for (auto [loop, step] : index.loopsAndSteps)
    value = value + variables[loop] * step;
  return Bound{value, extent}.isAlwaysTrue();
}

/// One loop makes a slice. Two make windows, if one of them is static.
bool Domain::canView(const AffineIndex &index, Expr extent, bool isGuarded) {
  ArrayRef<std::pair<int64_t, int64_t>> terms = index.loopsAndSteps;
  if (isGuarded && !isInRange(index, variables, extent))
    return terms.empty() || (terms.size() == 1 && terms[0].second == 1);
  return terms.size() < 2 ||
         (terms.size() == 2 && terms[0].second > 0 && terms[1].second > 0 &&
          (extents[terms[0].first].getConstant() ||
           extents[terms[1].first].getConstant()));
}

Value Domain::view(Value tensor, int64_t axis, const AffineIndex &index,
                   bool isGuarded, Labels &labels) {
  auto terms = index.loopsAndSteps;
  auto getLength = [&](std::pair<int64_t, int64_t> term) {
    return extents[term.first].getConstant().value_or(INT64_MAX);
  };
  if (terms.size() == 2 && getLength(terms[0]) < getLength(terms[1]))
    std::swap(terms[0], terms[1]);
  auto [loop, step] = terms.empty() ? std::pair(kNoLoop, int64_t(1)) : terms[0];
  Expr count = terms.empty() ? b.number(1) : extents[loop];
  Expr extent = b.getShape(tensor)[axis];
  labels[axis] = loop;

  // Where the guard fails, any value will do.
  if (isGuarded && !isInRange(index, variables, extent))
    return b.pad(tensor, axis, index.offset * -1, index.offset + count - extent,
                 b.constant(tensor.getType(), 0));
  if (terms.size() < 2)
    return b.slice(tensor, axis, index.offset, count, step);

  auto [inner, dilation] = terms[1];
  int64_t size = (getLength(terms[1]) - 1) * dilation + 1;
  tensor = b.slice(tensor, axis, index.offset, (count - 1) * step + size);
  labels.push_back(inner);
  slidingLoops |= index.loops;
  return b.slice(b.unfold(tensor, axis, size, step), labels.size() - 1,
                 b.number(0), extents[inner], dilation);
}

/// A gather has one axis, so `axes` become one. The last of them may be a
/// range.
Lifted Domain::readMerged(Value tensor, ValueRange indices,
                          ArrayRef<int64_t> axes, Value guard,
                          std::optional<Range> range) {
  Shape shape = b.getShape(tensor);
  Value row = scalars.integer(b.getIndexType(), 0), position = row, isValid;
  for (int64_t axis : axes) {
    Value extent = b.materialize(shape[axis]);
    row = scalars.apply<arith::MulIOp>(position, extent);
    position = scalars.apply<arith::AddIOp>(row, indices[axis]);
    isValid = scalars.both(isValid, scalars.compare(arith::CmpIPredicate::ult,
                                                    indices[axis], extent));
  }
  int64_t first = *llvm::min_element(axes);
  if (range)
    range = {range->kind, first, scalars.apply<arith::AddIOp>(row, range->end)};
  else
    position =
        scalars.select(isValid, position, scalars.integer(row.getType(), -1));

  SmallVector<int64_t> order;
  Values merged;
  for (auto [axis, index] : llvm::enumerate(indices)) {
    if (int64_t(axis) == first) {
      llvm::append_range(order, axes);
      merged.push_back(position);
    } else if (!llvm::is_contained(axes, axis)) {
      order.push_back(axis);
      merged.push_back(index);
    }
  }
  return read(b.merge(b.permute(tensor, order), first, axes.size()), merged,
              guard, range);
}

Lifted Domain::read(Value tensor, Values indices, Value guard,
                    std::optional<Range> range) {
  if (llvm::is_contained(extents, b.number(0)))
    return {b.constant(tensor.getType(), 0)};

  // What a tensor repeats is read once. An index from data keeps its axis, so
  // that it is still tested.
  auto isComputed = [&](int64_t axis) { return bool(evaluate(indices[axis])); };
  if (auto uniform = tensor.getDefiningOp<FullOp>();
      uniform && !range &&
      llvm::all_of(llvm::seq<int64_t>(indices.size()), isComputed))
    return {uniform.getValue()};
  if (auto expand = tensor.getDefiningOp<ExpandOp>();
      expand && !range && llvm::all_of(expand.getAxes(), isComputed)) {
    for (int64_t axis : expand.getAxes())
      indices[axis] = scalars.integer(b.getIndexType(), 0);
    return read(expand.getSource(), indices, guard);
  }
  if (auto added = tensor.getDefiningOp<BroadcastOp>();
      added && !range && llvm::all_of(added.getAxes(), isComputed)) {
    Values kept;
    for (auto [axis, index] : llvm::enumerate(indices))
      if (!llvm::is_contained(added.getAxes(), axis))
        kept.push_back(index);
    return read(added.getSource(), kept, guard);
  }

  Shape shape = b.getShape(tensor);
  SmallVector<std::optional<AffineIndex>> views(indices.size());
  SmallVector<int64_t> gathered;
  LoopSet loops = 0;
  for (int64_t axis : llvm::seq<int64_t>(indices.size())) {
    if (range && axis == range->axis)
      continue;
    std::optional<AffineIndex> index = getAffine(indices[axis]);
    if (index && !(index->loops & loops) &&
        canView(*index, shape[axis], bool(guard))) {
      loops |= index->loops;
      views[axis] = index;
    } else {
      gathered.push_back(axis);
    }
  }
  if (range)
    gathered.push_back(range->axis);
  if (gathered.size() > 1)
    return readMerged(tensor, indices, gathered, guard, range);

  Labels labels(indices.size(), kGathered);
  for (auto [axis, index] : llvm::enumerate(views))
    if (index)
      tensor = view(tensor, axis, *index, bool(guard), labels);
  tensor = b.squeeze(
      tensor,
      llvm::filter_to_vector(llvm::seq<int64_t>(labels.size()),
                             [&](int64_t i) { return labels[i] == kNoLoop; }));
  llvm::erase(labels, kNoLoop);
  if (gathered.empty())
    return {relabel(tensor, labels, listLoops(loops)), loops};

  // Where the guard fails, the first element is read, or an empty range.
  auto liftPosition = [&](Value index) {
    return lift(
        scalars.select(guard, index, scalars.integer(index.getType(), 0)));
  };
  if (guard && !range && !isAtMost(b.number(1), shape[gathered[0]]))
    tensor = b.pad(tensor, llvm::find(labels, kGathered) - labels.begin(),
                   b.number(0), b.number(1), b.constant(tensor.getType(), 0));
  Lifted position = liftPosition(indices[gathered[0]]);
  Lifted end = range ? liftPosition(range->end) : position;

  // The gathered axis takes the place of a loop that only the index has.
  LoopSet free = (position.loops | end.loops) & ~loops;
  loops |= free;
  Labels domain = listLoops(loops);
  int64_t along = free ? listLoops(free).back() : kNoLoop;
  if (!free)
    domain.insert(domain.begin(), kNoLoop);
  int64_t axis = llvm::find(domain, along) - domain.begin();
  llvm::replace(labels, kGathered, along);
  tensor = relabel(tensor, labels, domain);
  auto narrow = [&](Lifted bound) {
    return b.castTo(arrange(bound, domain), b.getI32Type());
  };
  if (range) {
    Value begin = narrow(position);
    tensor = b.reduceRange(range->kind, tensor, begin, narrow(end), axis);
  } else {
    tensor = b.gather(tensor, arrange(position, domain), axis);
  }
  return {free ? tensor : b.squeeze(tensor, 0), loops};
}
