// The ways to carry out an indexed write, and the choice among them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Targets.h"

#include "fuser/Dialect/FuserIndexOps.h"

namespace mlir::fuser::build {

using E = Element;

/// A GPU makes so many comparisons, or fills so many words, during a launch.
static constexpr uint64_t kFreeWork = 1 << 20;
/// A thread compares each target with so few updates itself.
static constexpr int64_t kFewUpdates = 4;
/// A thread looks through so many for a later one sooner than a kernel starts.
static constexpr int64_t kShortList = 64;
/// One thread combines the terms of a chunk in turn, so there are 64 to 256.
static constexpr int64_t kChunkBits = 8, kLeastChunkBits = 6;

static bool isFree(const Shape &shape) {
  uint64_t work = 1;
  for (Size size : shape)
    work = llvm::SaturatingMultiply<uint64_t>(work, getMost(size));
  return work <= kFreeWork;
}

bool areFew(Size count) {
  return count.isStatic() && count.value <= kFewUpdates;
}

Tensor lay(Tensor x, int64_t axis, int64_t rank) {
  return x->getRank() == rank ? x : unsqueeze(x, getAxes(0, rank, axis));
}

/// The indices and the mask broadcast to the shape of `updates`.
static Tensor put(Tensor x, const Indices &indices, Tensor updates, Tensor mask,
                  std::optional<Combiner> combiner = {}) {
  FusionBuilder &b = x->builder;
  Axes axes;
  Tensors places;
  for (auto [axis, index] : indices) {
    axes.push_back(axis);
    places.push_back(stretch(index, updates->shape));
  }
  Value isWanted = stretch(mask, updates->shape).getValue();
  Tensor placed =
      b.create<PlaceOp>(x->dtype, updates->shape, updates.getValue(),
                        getValues(places), isWanted, axes);
  return b.create<PutOp>(x->dtype, x->shape, x.getValue(), placed.getValue(),
                         combiner ? b.ir.getAttr<CombinerAttr>(*combiner)
                                  : CombinerAttr());
}

Targets::Targets(Tensor positions, int64_t axis, Size extent, Targets *listed)
    : positions(positions), axis(axis), extent(extent), b(positions->builder),
      listed(listed), count(positions->shape.at(axis)),
      places(positions->shape.with(axis, extent)) {
  b.check(
      count, Relation::AtMost, INT32_MAX,
      "an indexed write takes {0} updates along its axis; the limit is {1}");
}

Tensor Targets::number(const Shape &shape, int64_t along) {
  return cast(iota(b, shape, along), I32);
}

Tensor Targets::shift(Tensor x, int64_t steps) {
  return retype(pad(x, {{axis, steps, -steps}}, b.constant(0)), x->shape);
}

Tensor Targets::getWanted() {
  if (!wanted)
    wanted = map([](E position) { return position >= 0; }, positions);
  return wanted;
}

Targets::Pair Targets::getSorted() {
  if (sorted[0])
    return sorted;
  if (listed)
    return sorted = {spread(listed->getSorted()[0]),
                     spread(listed->getSorted()[1])};
  // A radix sort takes a pass for each byte of its keys.
  DataType dtype = U32;
  for (DataType narrower : {U16, U8})
    if (getMost(extent) >> getWidth(narrower) == 0)
      dtype = narrower;
  b.check(extent, Relation::AtMost, UINT32_MAX,
          "an indexed write has {0} places along its axis; the limit is {1}");
  Tensor keys =
      map([&](E position) { return (position + 1).to(dtype); }, positions);
  Tensors results = sort(keys, axis, false, true, I32);
  return sorted = {cast(results[0], I64), results[1]};
}

//===----------------------------------------------------------------------===//
// Plain writes
//===----------------------------------------------------------------------===//

Tensor Targets::getWinners() {
  if (winners)
    return winners;
  if (listed)
    return winners = spread(listed->getWinners());
  Tensor numbers =
      map([](E i) { return i + 1; }, number(positions->shape, axis));
  Tensor table = broadcastTo(b.constant(0, I32), places);
  return winners = put(table, {{axis, positions}}, numbers, getWanted(),
                       Combiner::Max);
}

static Element chooseIfEqual(E i, E j, E a, E b) {
  return select(i == j, a, b);
}

Tensor Targets::replace(Tensor x, Tensor updates) {
  if (!areFew(count)) {
    Tensor padded = pad(updates, {{axis, 1, 0}}, b.constant(0));
    Tensor taken = gather(padded, getWinners(), axis);
    return map([](E winner, E a, E b) { return select(winner > 0, a, b); },
               getWinners(), taken, x);
  }
  Tensor place = iota(b, places, axis);
  for (int64_t update : llvm::seq(count.value)) {
    Tensor position = slice(positions, {{axis, update, 1}});
    x = map(chooseIfEqual, place, position, slice(updates, {{axis, update, 1}}),
            x);
  }
  return x;
}

Tensor Targets::replaceInPlace(Tensor x, Indices indices, Tensor updates) {
  Tensor numbers = number(positions->shape, axis), mask;
  if (count == 1) {
    mask = getWanted();
  } else if (isFree(positions->shape + Shape{count})) {
    // The list that is searched gets a constant length, by which it is priced.
    Size most = getMost(count);
    bool isShort = most.value <= kShortList;
    Tensor list = positions;
    if (isShort && most != count)
      list = retype(pad(list, {{axis, 0, most - count}}, b.constant(0)),
                    list->shape.with(axis, most));
    SmallVector<Operand> pairs{
        unsqueeze(positions, {axis + 1}), unsqueeze(numbers, {axis + 1}),
        unsqueeze(list, {axis}),
        unsqueeze(list == positions ? numbers : number(list->shape, axis),
                  {axis})};
    Tensor isHidden = mapAll(
        pairs, [](ArrayRef<E> x) { return (x[0] == x[2]) & (x[1] < x[3]); });
    auto findInThread = [&] {
      Shape shape = isHidden->shape.with(axis + 1, 1);
      auto fill = [&](Size n) {
        return broadcastTo(cast(b.scalar(n), I32), shape).getValue();
      };
      Value begin = fill(0), end = fill(count);
      return squeeze(b.create<ReduceRangeOp>(isHidden->dtype, shape,
                                             Combiner::Or, isHidden.getValue(),
                                             begin, end, axis + 1),
                     {axis + 1});
    };
    Tensor isLost =
        isShort ? findInThread() : Tensor(apply("any", isHidden, axis + 1));
    mask = map([](E a, E b) { return a & ~b; }, getWanted(), isLost);
  } else if (isFree(places)) {
    Tensor safe = map([](E position) { return max(position, 0); }, positions);
    mask = map([](E winner, E i) { return winner == i + 1; },
               gather(getWinners(), safe, axis), numbers);
  } else {
    auto [keys, order] = getSorted();
    mask = map([](E key, E next) { return (key != next) & (key > 0); }, keys,
               shift(keys, -1));
    for (Tensor &index : llvm::make_second_range(indices))
      index = gather(index, order, axis);
    updates = gather(updates, order, axis);
  }
  return put(x, indices, updates, mask);
}

//===----------------------------------------------------------------------===//
// Writes that combine
//===----------------------------------------------------------------------===//

Targets::Pair Targets::getRuns() {
  if (runs[0])
    return runs;
  if (listed)
    return runs = {spread(listed->getRuns()[0]), spread(listed->getRuns()[1])};
  // A new first axis tells the beginnings from the ends.
  Tensor own = getSorted()[0], keys = unsqueeze(own, {0});
  Tensor before = unsqueeze(shift(own, 1), {0});
  Tensor after = unsqueeze(shift(own, -1), {0});
  Shape shape = Shape{2} + positions->shape;
  Tensor side = number(shape, 0);
  auto isEdgeOf = [](E side, E key, E before, E after) {
    return (key != select(side == 0, before, after)) & (key > 0);
  };
  Tensor isEdge = map(isEdgeOf, side, keys, before, after);
  Tensor edges = map(std::plus<E>(), number(shape, axis + 1), side);
  Indices indices{{axis + 1, map([](E key) { return key - 1; }, keys)}};
  Tensor table = put(broadcastTo(b.constant(0, I32), Shape{2} + places),
                     indices, edges, isEdge);
  return runs = {pick(table, 0, 0), pick(table, 0, 1)};
}

/// One place may get most of the updates. So the sorted updates are cut into
/// chunks, and those that lie within one run are combined beforehand, side by
/// side. Many chunks are in turn cut into chunks. A place then takes only the
/// two ends of its run from each level.
Tensors Targets::reduceSorted(Combiner combiner, Tensor updates) {
  auto reduceRanges = [&](Tensor x, Tensor begin, Tensor end) {
    Shape shape = x->shape.with(axis, begin->shape.at(axis));
    Value from = stretch(begin, shape).getValue();
    return b.create<ReduceRangeOp>(x->dtype, shape, combiner, x.getValue(),
                                   from, stretch(end, shape).getValue(), axis);
  };
  auto [keys, order] = getSorted();
  auto [begin, end] = getRuns();
  // An unknown number of updates is planned as a few million.
  int64_t bits = count.isStatic() ? llvm::Log2_64_Ceil(count.value) : 21;
  int64_t levels =
      std::max<int64_t>(llvm::divideCeilSigned(bits, kChunkBits), 1);
  int64_t length = int64_t(1) << std::max(kLeastChunkBits, bits / levels);

  Tensors parts;
  Tensor terms = gather(updates, order, axis);
  for (int64_t level = 1, span = length; level < levels;
       ++level, span *= length) {
    Tensor chunk = number(positions->shape.with(axis, count / span), axis);
    auto getKey = [&, keys = keys](int64_t offset) {
      return gather(keys, map([&](E i) { return i * span + offset; }, chunk),
                    axis);
    };
    Tensor starts = map([&](E i) { return i * length; }, chunk);
    Tensor stops =
        map([&](E i, E a,
                E b) { return select((a == b) & (a > 0), i + length, i); },
            starts, getKey(0), getKey(span - 1));
    Tensor low = map([&](E i) { return (i + (length - 1)) / length; }, begin);
    Tensor high = map([&](E i) { return i / length; }, end);
    auto getEdge = [&, end = end](Tensor inner) {
      return map(
          [&](E a, E b, E i, E e) { return select(a < b, i * length, e); }, low,
          high, inner, end);
    };
    parts.push_back(reduceRanges(terms, begin, getEdge(low)));
    parts.push_back(reduceRanges(terms, getEdge(high), end));
    terms = reduceRanges(terms, starts, stops);
    begin = low;
    end = high;
  }
  parts.push_back(reduceRanges(terms, begin, end));
  return parts;
}

Tensors Targets::reduce(Combiner combiner, Tensor updates) {
  DataType dtype = updates->dtype;
  Shape shape = updates->shape.with(axis, extent);
  auto [low, high] = getRange(dtype);
  Number identity(combiner == Combiner::Max   ? low
                  : combiner == Combiner::Min ? high
                                              : combiner == Combiner::Mul,
                  dtype);
  Scalar idle = b.constant(identity, dtype);
  if (areFew(count)) {
    Tensor nothing = broadcastTo(idle, shape);
    Tensors parts;
    for (int64_t update : llvm::seq(count.value)) {
      Targets one(slice(positions, {{axis, update, 1}}), axis, extent);
      parts.push_back(
          one.replace(nothing, slice(updates, {{axis, update, 1}})));
    }
    return parts.empty() ? Tensors{nothing} : parts;
  }
  if (isFree(shape + Shape{count})) {
    Tensor place = unsqueeze(iota(b, places, axis), {axis + 1});
    Tensor position = unsqueeze(positions, {axis});
    Tensor terms =
        map(chooseIfEqual, place, position, unsqueeze(updates, {axis}), idle);
    return {build::reduce(combiner, terms, {axis + 1}, identity)};
  }
  combiner = getCombinerFor(combiner, dtype);
  if (isFloat(dtype) ||
      !llvm::is_contained({Combiner::Add, Combiner::Max, Combiner::Min},
                          combiner))
    return reduceSorted(combiner, updates);
  Tensor nothing = broadcastTo(idle, shape);
  return {put(nothing, {{axis, positions}}, updates, getWanted(), combiner)};
}

Tensor Targets::getCounts() {
  if (runs[0])
    return map([](E begin, E end) { return end - begin; }, runs[0], runs[1]);
  Tensors parts =
      reduce(Combiner::Add, broadcastTo(b.constant(1, I32), positions->shape));
  return std::accumulate(parts.begin() + 1, parts.end(), Operand(parts.front()),
                         std::plus<>());
}

} // namespace mlir::fuser::build
