// Maps between a stage's loops and its op's domain.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/LoopDomain.h"

using namespace mlir;
using namespace mlir::fuser;

LoopDomain::LoopDomain(StageOp stage, const Sizes &sizes)
    : stage(stage), kinds(stage.getOp().getIterKinds()) {
  SmallVector<Expr> roots = stage.getOp().getDomain(sizes);
  // Consumers compare their extents with those of the results, so the loops
  // take theirs from the results too.
  const Expr *extent = sizes.getShape(stage.getOp()->getResult(0)).begin();
  for (auto [root, kind] : llvm::zip_equal(roots, kinds))
    if (kind != IterKind::Reduction)
      root = *extent++;

  LoopsOp end = stage.getLoops();
  if (!end) {
    for (auto [root, kind] : llvm::zip_equal(roots, kinds))
      loops.push_back({nullptr, root, ParallelType::Serial, kind});
    return;
  }
  for (auto [iter, root] :
       llvm::zip_equal(stage.getDomain().getArguments(), roots))
    extents[iter] = root;
  for (Operation &op : stage.getDomain().front().without_terminator()) {
    Expr source = getExtent(op.getOperand(0));
    if (auto split = dyn_cast<SplitOp>(op)) {
      Expr factor = split.getFactor() ? sizes.get(split.getFactor())
                                      : sizes.get(split.getStaticFactorAttr());
      Expr rest = ceilDiv(source, factor);
      extents[split.getOuter()] = split.getFactorIsOuter() ? factor : rest;
      extents[split.getInner()] = split.getFactorIsOuter() ? rest : factor;
    } else if (auto merge = dyn_cast<MergeOp>(op)) {
      Expr product = source * getExtent(merge.getInner());
      extents[merge] = product;
    } else if (auto align = dyn_cast<AlignOp>(op)) {
      auto multiple = static_cast<int64_t>(align.getMultiple());
      bool shifts = source.getKnownFactor() % multiple != 0;
      extents[align] = asSize(source + (shifts ? multiple - 1 : 0));
    } else {
      extents[op.getResult(0)] = source;
    }
  }
  for (auto [iter, type] :
       llvm::zip_equal(end.getIters(), end.getParallelTypes()))
    loops.push_back({iter, getExtent(iter), type, getIterKind(iter)});
  findPeelableLoops();
}

void LoopDomain::findPeelableLoops() {
  if (loops.empty() || loops.back().type != ParallelType::Vectorize)
    return;
  auto vectors = loops.back().iter.getDefiningOp<SplitOp>();
  std::optional<int64_t> lanes = loops.back().extent.getConstant();
  if (!vectors || !lanes || *lanes == 0 ||
      vectors.getInner() != loops.back().iter)
    return;
  Value row = vectors.getSource();
  if (auto align = row.getDefiningOp<AlignOp>()) {
    if (static_cast<int64_t>(align.getMultiple()) != lanes)
      return;
    row = align.getSource();
  }
  Expr length = getExtent(row);
  if (length.getKnownFactor() % *lanes == 0 || length.getRange().min < lanes)
    return;

  DenseSet<Value> parts{vectors.getSource()};
  for (Operation &op : stage.getDomain().front().without_terminator()) {
    if (llvm::none_of(op.getOperands(),
                      [&](Value iter) { return parts.contains(iter); }))
      continue;
    if (!isa<SplitOp>(op))
      return;
    parts.insert(op.result_begin(), op.result_end());
  }
  peeled = row;
  shifted = vectors.getSource();
  for (auto [position, loop] : llvm::enumerate(loops))
    if (parts.contains(loop.iter))
      peelable.push_back(position);
}

Expr LoopDomain::getShift(AlignOp align, Expr row) const {
  Expr length = getExtent(align.getSource());
  if (getExtent(align) == length)
    return row.getContext().getConstant(0);
  Expr multiple =
      row.getContext().getConstant(static_cast<int64_t>(align.getMultiple()));
  return divide(row * length, multiple).second;
}

LoopDomain::Point LoopDomain::getPoint(ArrayRef<Expr> loopIndices,
                                       Placement place) const {
  Point point;
  auto getBounds = [&](IterKind kind) -> SmallVector<Bound> & {
    return kind == IterKind::Reduction ? point.reductionBounds : point.bounds;
  };
  auto limit = [&](Expr index, Expr extent, IterKind kind) {
    Expr limited = bounded(index, extent);
    if (limited != index)
      getBounds(kind).push_back({index, extent});
    return limited;
  };
  DenseMap<Value, Expr> indices;
  for (auto [loop, index] : llvm::zip_equal(loops, loopIndices))
    point.domain.push_back(indices[loop.iter] =
                               limit(index, loop.extent, loop.kind));

  if (stage.getLoops()) {
    auto define = [&](Value iter, Expr index, Expr shift = {}) {
      IterKind kind = getIterKind(iter);
      if (place && iter == peeled) {
        indices[iter] = place(index, shift ? shift : index * 0);
        collectBounds(indices[iter], getBounds(kind));
      } else if (place && iter == shifted) {
        // The shifted axis needs no bound, since `place` adds a tighter one.
        indices[iter] = index;
      } else {
        indices[iter] =
            limit(shift ? index - shift : index, getExtent(iter), kind);
      }
    };
    for (Operation &op :
         llvm::reverse(stage.getDomain().front().without_terminator())) {
      Expr index = indices.lookup(op.getResult(0));
      if (auto split = dyn_cast<SplitOp>(op)) {
        define(split.getSource(),
               linearize(
                   {index, indices.lookup(split.getInner())},
                   {getExtent(split.getOuter()), getExtent(split.getInner())}));
      } else if (auto merge = dyn_cast<MergeOp>(op)) {
        auto [outer, inner] = divide(index, getExtent(merge.getInner()));
        define(merge.getOuter(), outer);
        define(merge.getInner(), inner);
      } else if (auto align = dyn_cast<AlignOp>(op)) {
        define(align.getSource(), index,
               getShift(align, indices.lookup(align.getRow())));
      } else {
        indices[op.getOperand(0)] = index;
      }
    }
    point.domain =
        llvm::map_to_vector(stage.getDomain().getArguments(),
                            [&](Value root) { return indices.lookup(root); });
  }

  for (auto [index, kind] : llvm::zip_equal(point.domain, kinds))
    if (kind != IterKind::Reduction)
      point.result.push_back(index);
  for (PartialOp partial : stage.getPartials())
    point.result.push_back(indices.lookup(partial));
  return point;
}

LoopDomain::Point LoopDomain::getWholeVector(ArrayRef<Expr> loopIndices) const {
  Expr lane = loopIndices.back();
  Expr starts = getExtent(peeled) - loops.back().extent + 1;
  return getPoint(loopIndices, [&](Expr index, Expr shift) {
    return bounded(index - lane - shift, starts) + lane;
  });
}

auto LoopDomain::getEnds(ArrayRef<Expr> loopIndices) const
    -> SmallVector<Point, 1> {
  Expr length = getExtent(peeled), lanes = loops.back().extent;
  // Each end of a row has fewer elements than a vector.
  Expr most = lanes * (shifted == peeled ? 1 : 2);
  SmallVector<Expr> indices(loopIndices);
  Expr thread = length * 0, threads = thread + 1;
  for (unsigned position : peelable) {
    if (const Loop &loop = loops[position]; isCoordinate(loop.type)) {
      thread = thread * loop.extent + bounded(indices[position], loop.extent);
      threads = threads * loop.extent;
    }
    indices[position] = length * 0;
  }

  SmallVector<Point, 1> ends;
  int64_t turns = llvm::divideCeilSigned(
      most.getConstantTerm(), std::max<int64_t>(threads.getRange().min, 1));
  for (int64_t turn : llvm::seq(turns)) {
    Expr number = bounded(thread + threads * turn, most);
    ends.push_back(getPoint(indices, [&](Expr /*index*/, Expr shift) {
      Expr head = divide(lanes - shift, lanes).second;
      Expr body = divide(length - head, lanes).first * lanes;
      Expr isTail = divide(number + most - head, most).first;
      return bounded(number + isTail * body, length);
    }));
  }
  return ends;
}

/// Splits an index into its outer and inner parts. If the axis is shorter than
/// `factor`, `divide` would fold the outer part to 0. But a reader that is
/// split in the same way has a loop for each part, and keeping both is what
/// proves that it is the same thread.
static std::pair<Expr, Expr> splitIndex(Expr index, Expr factor) {
  const Atom *atom = index.getAtom();
  Expr whole = atom && atom->kind == Atom::Bounded ? atom->lhs : index;
  Expr outer = index * 0;
  for (const Term &term : whole.getTerms())
    if (Expr part = divideExactly(index.getContext().getSum(term), factor))
      outer = outer + part;
  Expr inner = whole - outer * factor;
  return Bound{inner, factor}.isAlwaysTrue() ? std::pair(outer, inner)
                                             : divide(index, factor);
}

SmallVector<Expr> LoopDomain::getLoopIndices(ArrayRef<Expr> result) const {
  const Expr *next = result.begin();
  auto roots = llvm::map_to_vector(kinds, [&](IterKind kind) {
    return kind == IterKind::Reduction ? Expr() : *next++;
  });
  if (!stage.getLoops())
    return roots;

  DenseMap<Value, Expr> indices;
  for (auto [iter, index] :
       llvm::zip_equal(stage.getDomain().getArguments(), roots))
    indices[iter] = index;
  for (Operation &op : stage.getDomain().front().without_terminator()) {
    Expr index = indices.lookup(op.getOperand(0));
    if (isa<PartialOp>(op)) {
      index = *next++;
    } else if (!index) {
      continue;
    } else if (auto split = dyn_cast<SplitOp>(op)) {
      std::tie(index, indices[split.getInner()]) =
          splitIndex(index, getExtent(split.getInner()));
    } else if (auto merge = dyn_cast<MergeOp>(op)) {
      // An axis of extent 1 is only ever read at index 0, so any other index
      // can be dropped.
      auto at = [&](Value iter) {
        return indices.lookup(iter) * (getExtent(iter).is(1) ? 0 : 1);
      };
      index =
          linearize({at(merge.getOuter()), at(merge.getInner())},
                    {getExtent(merge.getOuter()), getExtent(merge.getInner())});
    } else if (auto align = dyn_cast<AlignOp>(op)) {
      index = index + getShift(align, indices.lookup(align.getRow()));
    }
    indices[op.getResult(0)] = index;
  }
  return llvm::map_to_vector(
      loops, [&](const Loop &loop) { return indices.lookup(loop.iter); });
}
