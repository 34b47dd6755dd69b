// The ops that replace elements by index, or combine others into them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Targets.h"
#include "fuser/Dialect/FuserOrderOps.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::fuser::build {

using E = Element;

/// `index`, or -1 and a fault where it is not below `extent`.
static Tensor checkRange(Tensor index, int64_t axis, Size extent) {
  Tensor places = iota(index->builder, index->shape.with(axis, extent), axis);
  // A gather gives 0 for an index out of range.
  Tensor fromOne = gather(map([](E i) { return i + 1; }, places), index, axis);
  return map([](E i) { return i - 1; }, fromOne);
}

/// The places that `indices` name, numbered row-major over the indexed axes.
/// The updates lie along the first of those axes. The indices and the mask have
/// the rank of `x`, or are all lists.
static Targets locate(Tensor x, const Indices &indices, MaybeTensor mask) {
  FusionBuilder &b = x->builder;
  auto [firstAxis, first] = indices.front();
  bool areLists = first->getRank() <= 1;
  int64_t axis = areLists ? 0 : firstAxis;
  Size length = first->shape.at(axis);
  auto make = [&] {
    Tensor total;
    Size count = 1;
    for (auto [indexed, given] : indices) {
      Size extent = x->shape.at(indexed);
      Tensor index = asIndices(given->unexpanded);
      if (mask)
        index = map([](E m, E i) { return select(m, i, 0); }, *mask, index);
      Tensor place = checkRange(index, axis, extent);
      auto append = [](E i, E j, E n) {
        return select(min(i, j) < 0, -1, i * n + j);
      };
      total =
          total ? Tensor(map(append, total, place, b.scalar(extent))) : place;
      count = count * extent;
    }
    if (mask)
      total = map([](E m, E i) { return select(m, i, -1); }, *mask, total);
    return Targets(stretch(total, total->shape.with(axis, length)), axis,
                   count);
  };

  // Writes with the same indices share their sort.
  SmallVector<const void *> key{mask.value_or(Tensor()).getNode()};
  for (auto [indexed, index] : indices)
    key.append({index.getNode(), b.getIndex(x->shape.at(indexed)).getImpl()});
  Targets &shared = b.once("targets", key, axis, make);
  int64_t along = areLists ? firstAxis : axis;
  return {lay(shared.positions, along, x->getRank()), along, shared.extent,
          &shared};
}

/// Calls `write` with the indexed axes of `x` merged into the first of them.
static Tensor alongOneAxis(Tensor x, const Indices &indices,
                           function_ref<Tensor(Tensor)> write) {
  if (indices.size() == 1)
    return write(x);
  int64_t first = indices.front().first;
  Axes order = getAxes(0, first);
  llvm::append_range(order, llvm::make_first_range(indices));
  order.append(getAxes(0, x->getRank(), order));
  Tensor grouped = permute(x, order);
  Shape merged = x->shape;
  for (auto [axis, index] : llvm::drop_begin(indices))
    merged =
        merged.with(first, merged.at(first) * merged.at(axis)).with(axis, 1);
  Axes inverse(order.size());
  for (auto [place, axis] : llvm::enumerate(order))
    inverse[axis] = static_cast<int64_t>(place);
  return permute(reshape(write(reshape(grouped, merged)), grouped->shape),
                 inverse);
}

/// Returns `result`, which then knows how to be written over `x`.
static Tensor offerInPlace(Tensor result, Tensor x, const Indices &indices,
                           Tensor updates, MaybeTensor mask) {
  if (result == x || x->builder.isScheduled || x->builder.hasFailed())
    return result;
  result->overwritten = x;
  result->buildInPlace = [=] {
    Targets targets = locate(x, indices, mask);
    Indices spelled = indices;
    for (Tensor &index : llvm::make_second_range(spelled))
      index =
          stretch(lay(asIndices(index->unexpanded), targets.axis, x->getRank()),
                  targets.positions->shape);
    return targets.replaceInPlace(x, spelled, updates);
  };
  return result;
}

static Tensor replace(Tensor x, const Indices &indices, Tensor updates,
                      MaybeTensor mask) {
  Targets targets = locate(x, indices, mask);
  Tensor result = alongOneAxis(
      x, indices, [&](Tensor old) { return targets.replace(old, updates); });
  return offerInPlace(result, x, indices, updates, mask);
}

/// `replace`, where updates are combined. Narrow floats become float32.
static Tensor combine(Tensor x, const Indices &indices, Tensor updates,
                      StringRef how, bool includesOld, MaybeTensor mask) {
  auto combiner = llvm::StringSwitch<std::optional<Combiner>>(how)
                      .Cases({"sum", "mean"}, Combiner::Add)
                      .Case("prod", Combiner::Mul)
                      .Case("amax", Combiner::Max)
                      .Case("amin", Combiner::Min)
                      .Default(std::nullopt);
  if (!combiner)
    return x->builder.fail("`reduce` is '{0}', but must be one of 'sum', "
                           "'mean', 'prod', 'amax' and 'amin'",
                           how);
  auto formula = [&](E a, E b) {
    // As a difference, a sum keeps the sign of a zero that no update reaches.
    if (combiner == Combiner::Add || combiner == Combiner::Mul)
      return combiner == Combiner::Add ? a - (0 - b) : a * b;
    return combiner == Combiner::Max ? max(a, b) : min(a, b);
  };
  auto average = [&](E total, E count) {
    count = max(count + int(includesOld), 1).to(total.dtype);
    return isFloat(total.dtype) ? total / count : floorDivide(total, count);
  };

  Targets targets = locate(x, indices, mask);
  // Atomics take whole words.
  DataType dtype = getComputeType(x->dtype);
  DataType wide = getWidth(dtype) < 32 ? I32 : dtype;
  x = cast(x, wide), updates = cast(updates, wide);
  auto write = [&](Tensor old) -> Tensor {
    Tensor total = includesOld ? old : Tensor();
    for (Tensor part : targets.reduce(*combiner, updates))
      total = total ? Tensor(map(formula, total, part)) : part;
    if (how == "mean")
      total = map(average, total, targets.getCounts());
    if (includesOld)
      return total;
    return map([](E n, E a, E b) { return select(n > 0, a, b); },
               targets.getCounts(), total, old);
  };
  return cast(alongOneAxis(x, indices, write), dtype);
}

Tensor update(Tensor x, int64_t axis, Tensor index, Tensor updates,
              StringRef how, MaybeTensor mask) {
  return how.empty() ? replace(x, {{axis, index}}, updates, mask)
                     : combine(x, {{axis, index}}, updates, how, true, mask);
}

/// Calls `write` with the corner of `x` that `index` covers, and the updates.
static Tensor inCorner(Tensor x, Tensor index, Operand source, int64_t axis,
                       function_ref<Tensor(Tensor, Tensor)> write) {
  FusionBuilder &b = x->builder;
  source = cast(source, x->dtype);
  if (source->isTensor)
    getIndexedAxis(source, index, axis);
  Tensor updates = source->isTensor ? getCorner(source, index)
                                    : broadcastTo(source, index->shape);
  Tensor part = getCorner(x, index, axis), result = write(part, updates);
  if (part == x)
    return result;
  // Outside the corner, `x` shows through.
  SmallVector<Margin> margins;
  for (int64_t other : llvm::seq(x->getRank()))
    margins.push_back({other, 0, x->shape[other] - part->shape.at(other)});
  Tensor isCovered =
      pad(broadcastTo(b.constant(true), part->shape), margins, b.constant(0));
  return choose(isCovered, pad(result, margins, b.constant(0)), x,
                result->dtype);
}

static Tensor scatter(Tensor x, Tensor index, Operand source, int64_t dim) {
  FusionBuilder &b = x->builder;
  int64_t axis = getIndexedAxis(x, index, dim);
  Tensor written;
  Tensor result =
      inCorner(x, index, source, axis, [&](Tensor part, Tensor updates) {
        written = updates;
        bool isInRows = axis == x->getRank() - 1 &&
                        index->unexpanded == index &&
                        !areFew(index->shape.at(axis));
        if (!isInRows && !b.isScheduled)
          return locate(part, {{axis, index}}, {}).replace(part, updates);
        // This op can share a kernel with the sorts and reductions of its rows.
        Value indices = asIndices(index).getValue();
        return b.create<ScatterOp>(x->dtype, part->shape, part.getValue(),
                                   indices, updates.getValue(), axis);
      });
  return offerInPlace(result, x, {{axis, index}}, written, {});
}

static Tensor scatterReduce(Tensor x, Tensor index, Operand source, int64_t dim,
                            StringRef how, bool includesOld) {
  int64_t axis = getIndexedAxis(x, index, dim);
  return inCorner(x, index, source, axis, [&](Tensor part, Tensor updates) {
    return combine(part, {{axis, index}}, updates, how, includesOld, {});
  });
}

/// The updates for whole slices along `axis`.
static Tensor getSlices(Tensor x, Tensor index, Operand source, int64_t axis,
                        MaybeTensor mask) {
  FusionBuilder &b = x->builder;
  b.require(index->getRank() == 1, "expected a list of indices, but got {0}",
            index);
  if (mask && ((*mask)->getRank() != 1 || (*mask)->dtype != Bool))
    b.fail("expected a list of bools as the mask, but got {0}", *mask);
  Shape shape = x->shape.with(axis, index->shape.at(0));
  source = cast(source, x->dtype);
  source = source->getRank() ? source : broadcastTo(source, shape);
  b.require(source->getRank() == x->getRank(),
            "{0} and its updates, {1}, differ in rank", x, source);
  for (int64_t other : llvm::seq(shape.getRank()))
    b.check(source->shape.at(other), Relation::Equal, shape[other],
            "axis " + Twine(other) +
                " of the values has size {0}, but must have {1}");
  return source;
}

static Tensor indexCopy(Tensor x, Tensor index, Operand source, int64_t dim,
                        MaybeTensor mask) {
  int64_t axis = x->builder.getAxis(dim, x->getRank());
  return replace(x, {{axis, index}}, getSlices(x, index, source, axis, mask),
                 mask);
}

static Tensor indexReduce(Tensor x, Tensor index, Operand source, int64_t dim,
                          StringRef how, bool includesOld, MaybeTensor mask) {
  int64_t axis = x->builder.getAxis(dim, x->getRank());
  return combine(x, {{axis, index}}, getSlices(x, index, source, axis, mask),
                 how, includesOld, mask);
}

static Tensor accumulateRows(Tensor x, Tensor index, Tensor rows) {
  x->builder.require(rows->getRank() == x->getRank() && rows->dtype == x->dtype,
                     "expected one rank and type, but got {0} and {1}", x,
                     rows);
  return indexReduce(x, index, rows, 0, "sum", /*includesOld=*/true, {});
}

/// Writes at one list of indices for each of `dims`, which rise. The updates
/// lie along the first of those axes, and have size 1 on the others.
static Tensor putAt(Tensor x, ArrayRef<int64_t> dims, const Tensors &lists,
                    Tensor updates, bool accumulates) {
  Axes axes = x->builder.getAxes(dims, x->getRank());
  if (x->builder.hasFailed() || axes.empty() || axes.size() != lists.size())
    return x->builder.fail("expected one list of indices for each axis");
  Indices indices;
  for (auto [axis, list] : llvm::zip_equal(axes, lists))
    indices.emplace_back(axis, list);
  return accumulates ? combine(x, indices, updates, "sum", true, {})
                     : replace(x, indices, updates, {});
}

static Tensor binCount(Tensor index, Size size, MaybeTensor weights) {
  FusionBuilder &b = index->builder;
  Tensor terms = weights ? *weights : broadcastTo(b.constant(1), index->shape);
  Tensor zeros = broadcastTo(b.constant(0, terms->dtype), {size});
  return apply("index_reduce", zeros, index, terms, 0);
}

void addUpdates(Table &table) {
  table.group = "Indexing";
  table.add("scatter(arg, index, src, dim)", scatter,
            "`torch.scatter`, of a tensor or a scalar. Of equal indices the "
            "last wins.",
            kEachPart);
  table.add(
      "scatter_reduce(arg, index, src, dim, reduce='sum', include_self=True)",
      scatterReduce,
      "`torch.scatter_reduce`, with the same bits on every run.");
  table.add(
      "index_copy(arg, index, src, dim, mask=None)", indexCopy,
      "`arg` with slice `index[i]` along `dim` replaced by slice `i` of `src`, "
      "or by a scalar, where `mask[i]`. Of equal indices the last wins.",
      kEachPart);
  table.add("index_reduce(arg, index, src, dim, reduce='sum', "
            "include_self=True, mask=None)",
            indexReduce,
            "`index_copy` that takes the `sum`, `prod`, `mean`, `amax` or "
            "`amin`, with the same bits on every run.");
  table.add("index_put_accumulate(acc, index, value)", accumulateRows,
            "`acc`, with `value[i]` added to its row `index[i]`.");
  table.add("bincount(index, size, weights=None)", binCount,
            "How often each number below `size` is in `index`, or the sum of "
            "its `weights`, with the same bits on every run.");
  table.group = "";
  table.add("put_at(arg, dims, lists, updates, accumulates)", putAt);
}

} // namespace mlir::fuser::build
