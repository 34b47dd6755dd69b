// The ops that read or change a tensor's shape, and those that make a tensor.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "fuser/Dialect/FuserOps.h"
#include "llvm/Support/InterleavedRange.h"

namespace mlir::fuser::build {

static bool checkLength(size_t length, StringRef what, Tensor x) {
  return x->builder.require(length == x->shape.size(),
                            "`{0}` has {1} entries, but {2} has rank {3}", what,
                            length, x, x->getRank());
}

static int64_t getAxis(Tensor x, int64_t dim) {
  return x->builder.getAxis(dim, x->getRank());
}

static Scalar sizeOf(Tensor x, int64_t dim) {
  return x->builder.scalar(x->shape.at(getAxis(x, dim)));
}

static SmallVector<Scalar> shapeOf(Tensor x) {
  return llvm::map_to_vector(
      x->shape, [&](Size size) { return x->builder.scalar(size); });
}

static Scalar at(FusionBuilder &b, ArrayRef<Scalar> vector, int64_t index) {
  auto size = static_cast<int64_t>(vector.size());
  if (index < -size || index >= size)
    return b.fail("index {0} is outside a vector of size {1}", index, size);
  return vector[index < 0 ? index + size : index];
}

static Tensor broadcast(Tensor x, ArrayRef<bool> isNew) {
  x->builder.require(llvm::count(isNew, false) == x->getRank(),
                     "expected one False for each axis of {0}", x);
  Axes axes = getAxes(0, static_cast<int64_t>(isNew.size()));
  llvm::erase_if(axes, [&](int64_t axis) { return !isNew[axis]; });
  return unsqueeze(x, axes);
}

static Tensor expand(Tensor x, Shape shape) {
  for (auto [axis, size] : llvm::zip(getAxes(-shape.getRank(), 0), shape))
    size = size == -1 ? x->shape.at(axis) : size;
  Tensor result = broadcastTo(x, shape);
  for (int64_t axis : llvm::seq(shape.getRank()))
    x->builder.check(result->shape.at(axis), Relation::Equal, shape[axis],
                     "cannot expand axis " + Twine(axis) +
                         " from size {0} to {1}: an axis stretches only if it "
                         "is defined with size 1");
  return result;
}

static Tensor broadcastInDim(Tensor x, const Shape &shape,
                             ArrayRef<int64_t> dims) {
  checkLength(dims.size(), "broadcast_dims", x);
  Axes kept = x->builder.getAxes(dims, shape.getRank());
  x->builder.require(llvm::is_sorted(kept),
                     "`broadcast_dims` must increase, but is {0}",
                     llvm::interleaved_array(kept));
  return expand(unsqueeze(x, getAxes(0, shape.getRank(), kept)), shape);
}

static Tensor squeezeDims(Tensor x, ArrayRef<int64_t> dims, bool takesFirst) {
  Axes axes = x->builder.getAxes(dims, x->getRank());
  auto firsts = llvm::map_to_vector(
      axes, [](int64_t axis) { return Window{axis, 0, 1}; });
  return squeeze(takesFirst ? slice(x, firsts) : x, axes);
}

static Tensor unsqueezeDims(Tensor x, const Dims &dims) {
  int64_t rank = x->getRank() + static_cast<int64_t>(dims.size());
  return unsqueeze(x, x->builder.getAxes(dims, rank));
}

/// Python's rule: count a negative index from the end, then clamp it.
static Size clampIndex(Size index, Size size, int64_t low) {
  Size high = size + low;
  if (index.value <= -kUnbounded)
    return low;
  if (isAtMost(0, index))
    return minimum(index, high);
  Size fromEnd = maximum(size - (0 - index), low);
  return ifNegative(index, fromEnd, minimum(index, high));
}

/// How many of `start`, `start + step` and so on come before `end`.
static Size countSteps(Size start, Size end, int64_t step) {
  Size span = maximum(step > 0 ? end - start : start - end, 0);
  if (span.isStatic())
    return llvm::divideCeilSigned(span.value, std::abs(step));
  return (span + (std::abs(step) - 1)) / std::abs(step);
}

static Window getWindow(int64_t axis, Size size, Size start, Size end,
                        int64_t step, bool clamps) {
  Size first = clamps ? clampIndex(start, size, -(step < 0)) : start;
  Size last = clamps ? clampIndex(end, size, -(step < 0)) : end;
  Size count = countSteps(first, last, step);
  // The bounds alone may show that the slice has one element at most.
  if (start.isStatic() && end.isStatic() && !count.isStatic() &&
      (start.value < 0) == (end.value < 0)) {
    Size most = countSteps(start, end, step);
    count.node->isNonNegative = true;
    count.node->bounds.push_back(most);
    count = most == 0 ? most : count;
  }
  return {axis, first, count, step};
}

static Tensor sliceBetween(Tensor x, const Shape &starts, const Shape &ends,
                           std::optional<Axes> strides, bool isInRange) {
  // No larger step could take a second element.
  Axes steps = strides.value_or(Axes(x->shape.size(), 1));
  for (int64_t &step : steps)
    step = std::clamp(step, -kUnbounded, kUnbounded);
  if (!checkLength(starts.size(), "start_indices", x) ||
      !checkLength(ends.size(), "end_indices", x) ||
      !checkLength(steps.size(), "strides", x) || llvm::is_contained(steps, 0))
    return x->builder.fail("a stride must not be 0");
  SmallVector<Window> windows;
  for (int64_t axis : llvm::seq(x->getRank()))
    windows.push_back(getWindow(axis, x->shape[axis], starts[axis], ends[axis],
                                steps[axis], !isInRange));
  return slice(x, windows);
}

static Tensor flip(Tensor x, ArrayRef<int64_t> dims) {
  SmallVector<Window> windows;
  for (int64_t axis : x->builder.getAxes(dims, x->getRank()))
    windows.push_back({axis, x->shape.at(axis) - 1, x->shape.at(axis), -1});
  return slice(x, windows);
}

static Tensor padLastAxes(Tensor x, const Shape &widths,
                          std::optional<Scalar> value, StringRef mode) {
  FusionBuilder &b = x->builder;
  if (widths.size() % 2 || widths.getRank() > 2 * x->getRank())
    return b.fail("expected at most one pair of widths for each axis of {0}",
                  x);
  SmallVector<Margin> margins;
  for (int64_t pair : llvm::seq(widths.getRank() / 2))
    margins.push_back(
        {x->getRank() - 1 - pair, widths[2 * pair], widths[2 * pair + 1]});
  if (mode == "constant")
    return pad(x, margins, value.value_or(b.constant(0)));
  std::optional<Border> border = symbolizeBorder(mode);
  if (!border)
    return b.fail("expected one of the modes 'constant', 'wrap', 'edge', "
                  "'reflect', but got '{0}'",
                  mode);
  b.require(!value, "the mode '{0}' takes no value", mode);
  return extend(x, margins, *border);
}

static Tensor join(FusionBuilder &b, const Tensors &tensors, int64_t dim,
                   bool arePadded) {
  if (tensors.empty())
    return b.fail("expected at least one tensor");
  if (!arePadded)
    return cat(tensors, dim);
  // The caller has padded each one with zeros to the whole result.
  Operand total = tensors.front();
  DataType dtype = total->dtype;
  for (Tensor x : llvm::drop_begin(tensors))
    total = total + x, dtype = promote(dtype, x->dtype);
  return cast(total, dtype);
}

static Tensor stack(FusionBuilder &b, Tensors tensors, int64_t dim) {
  for (Tensor &x : tensors)
    x = unsqueeze(x, {b.getAxis(dim, x->getRank() + 1)});
  return join(b, tensors, dim, /*arePadded=*/false);
}

static Tensors split(Tensor x, const Argument &given, int64_t dim) {
  FusionBuilder &b = x->builder;
  int64_t axis = getAxis(x, dim);
  Size length = x->shape.at(axis), offset = 0;
  Reader reader(b);
  reader.name = "sizes";
  Shape sizes;
  if (given.get<Argument::List>()) {
    reader.read(given, sizes);
  } else {
    // Each piece is a tensor of the definition, which has room for so many.
    constexpr int64_t kMaxPieces = 1 << 16;
    int64_t size = 0;
    reader.read(given, size);
    if (b.require(size > 0, "the size of a piece must be positive") &&
        b.require(length.isStatic() && length.value / size < kMaxPieces,
                  "axis {0} of {1} must have a static size of fewer than {2} "
                  "pieces; otherwise list the pieces' sizes",
                  axis, x, kMaxPieces))
      sizes.assign(length.value / size, size);
    if (!b.hasFailed() && (length.value % size || sizes.empty()))
      sizes.push_back(length.value % size);
  }
  Tensors pieces;
  for (Size size : sizes) {
    pieces.push_back(slice(x, {{axis, offset, size}}));
    offset = offset + size;
  }
  b.check(offset, Relation::Equal, length,
          "the sizes add up to {0}, but axis " + Twine(axis) + " has size {1}");
  return pieces;
}

Axes getAxesByStride(FusionBuilder &b, ArrayRef<int64_t> ranks, int64_t rank) {
  Axes order(rank, -1);
  for (auto [axis, place] : llvm::enumerate(ranks))
    if (place >= -rank && place < rank)
      order[rank - 1 - (place + rank) % rank] = static_cast<int64_t>(axis);
  if (!b.require(ranks.size() == order.size() && !llvm::is_contained(order, -1),
                 "a stride order must be a permutation of {0} axes", rank))
    return getAxes(0, rank);
  return order;
}

static Tensor withStrideOrder(Tensor x, ArrayRef<int64_t> ranks) {
  Tensor result = copy(x);
  if (!ranks.empty())
    result->order = getAxesByStride(x->builder, ranks, x->getRank());
  return result;
}

template <bool IsUpper>
static Tensor triangle(Tensor x, Size diagonal) {
  FusionBuilder &b = x->builder;
  b.require(x->getRank() >= 2, "expected a rank of at least 2, but got {0}", x);
  Tensor rows = iota(b, x->shape.drop(-2), 0);
  Tensor keeps = map(
      [](Element row, Element column, Element k) {
        return IsUpper ? column - row >= k : column - row <= k;
      },
      rows, iota(b, x->shape.drop(-2), 1), b.scalar(diagonal));
  return choose(keeps, x, b.constant(0), x->dtype);
}

/// Rolls each axis by no more than its size.
static Tensor shift(Tensor x, const Shape &shifts) {
  SmallVector<Margin> margins;
  for (int64_t axis : llvm::seq(shifts.getRank()))
    margins.push_back({axis, shifts[axis], 0 - shifts[axis]});
  Tensor result = checkLength(shifts.size(), "shifts", x)
                      ? extend(x, margins, Border::Wrap)
                      : x;
  if (result->builder.hasFailed() || result == x)
    return result;
  // The op does not see that opposite widths keep the shape.
  result->shape = x->shape;
  result->value.setType(x->value.getType());
  return result;
}

static Tensor roll(Tensor x, const Shape &shifts, ArrayRef<int64_t> dims) {
  if (shifts.size() != dims.size())
    return x->builder.fail(
        "expected one shift for each of {0} axes, but got {1}", dims.size(),
        shifts.size());
  Shape totals(x->shape.size(), 0);
  for (auto [dim, count] : llvm::zip_equal(dims, shifts)) {
    int64_t axis = getAxis(x, dim);
    totals = totals.with(axis, totals.at(axis) + count);
  }
  for (auto [total, size] : llvm::zip(totals, x->shape)) {
    Size period = total == 0 ? 1 : maximum(size, 1);
    total = total - total / period * period;
  }
  return shift(x, totals);
}

static Tensor unfold(Tensor x, int64_t dim, int64_t size, int64_t step) {
  int64_t axis = getAxis(x, dim);
  x->builder.require(size >= 0 && step > 0,
                     "no window has the size {0} and the step {1}", size, step);
  return x->builder.infer<UnfoldOp>(x->dtype, x->getRank() + 1, x.getValue(),
                                    axis, size, std::min(step, kUnbounded));
}

/// Makes one axis of `axis` and the next.
static Tensor mergeAxes(Tensor x, int64_t axis) {
  const Shape &shape = x->shape;
  return regroup(x, shape.take(axis) +
                        Shape{shape.at(axis) * shape.at(axis + 1)} +
                        shape.drop(axis + 2));
}

static Tensor repeatInterleave(Tensor x, Size repeats, int64_t dim) {
  int64_t axis = getAxis(x, dim);
  if (repeats == 1)
    return x;
  x = unsqueeze(x, {axis + 1});
  return mergeAxes(broadcastTo(x, x->shape.with(axis + 1, repeats)), axis);
}

static Tensor full(const Shape &shape, Operand value, DataType dtype) {
  checkElement(value, dtype);
  return broadcastTo(cast(value, dtype), shape);
}

/// Refuses the definition, or else the call, unless the count goes somewhere.
static void checkSteps(Scalar start, Scalar step, DataType dtype) {
  FusionBuilder &b = start->builder;
  Operand first = cast(start, F64), stride = cast(step, F64);
  Operand converted = cast(step, dtype);
  auto isBad = [](Element first, Element stride, Element converted) {
    return (~(isFinite(first) & isFinite(stride)) | (converted == 0)).to(I64);
  };
  Size bad = first->constant && stride->constant
                 ? !std::isfinite(*first->constant) ||
                       !std::isfinite(*stride->constant) ||
                       converted->constant == 0
                 : b.getSize(map(isBad, first, stride, converted));
  b.check(bad, Relation::Equal, 0,
          "the start and the step must be finite, and the step must not be 0");
}

static Tensor count(FusionBuilder &b, Size length, std::optional<Scalar> start,
                    std::optional<Scalar> step, DataType dtype) {
  b.require(dtype != Bool, "cannot count in bools");
  Scalar first = start.value_or(b.constant(0));
  Scalar stride = step.value_or(b.constant(1));
  Tensor result = iota(b, {length}, 0);
  if (first->constant != 0 || stride->constant != 1) {
    DataType wide = isFloat(dtype) ? F64 : I64;
    checkSteps(first, stride, wide);
    result = mapAll({cast(result, wide), cast(first, wide), cast(stride, wide)},
                    [](ArrayRef<Element> x) { return fma(x[0], x[2], x[1]); });
  }
  return cast(result, dtype);
}

void addShapes(Table &table) {
  table.group = "Shapes";
  table.add("size(arg, dim)", sizeOf, "The size of one axis.", kAccept);
  table.add("shape(arg)", shapeOf, "The sizes of all axes.", kAccept);
  table.add("tensor_sizes(arg)", shapeOf, "`shape`.", kAccept);
  table.add("at(arg, index)", at, "One entry of a vector.");
  table.add("broadcast(arg, is_broadcast_dim)", broadcast,
            "Adds an axis of size 1 wherever the list says True.", kEachPart);
  table.add("unsqueeze(arg, dims)", unsqueezeDims,
            "Adds axes of size 1. `dims` are the result's.", kEachPart);
  table.add(
      "expand(arg, shape)", expand,
      "Stretches axes of size 1, and adds leading axes. A size of -1 stays.",
      kEachPart);
  table.add("broadcast_in_dim(arg, shape, broadcast_dims)", broadcastInDim,
            "Broadcasts to `shape`, in which axis `i` of `arg` is "
            "`broadcast_dims[i]`.",
            kEachPart);
  table.add("squeeze(arg, dims, squeeze_expanded=False)", squeezeDims,
            "Removes axes of size 1, or with `squeeze_expanded` keeps their "
            "first slice.",
            kEachPart);
  table.add("permute(arg, dims)", permute,
            "Reorders axes: axis `i` of the result is axis `dims[i]`.",
            kEachPart);
  table.add("reshape(arg, new_shape)", reshape,
            "The same elements in row-major order. One size may be -1.",
            kEachPart);
  table.add("slice(arg, start_indices, end_indices, strides=None, "
            "manual_normalization=False)",
            sliceBetween,
            "Python's `arg[start:end:stride, ...]`. With "
            "`manual_normalization` the bounds must be in range already.",
            kEachPart);
  table.add("flip(arg, dims)", flip, "Reverses axes.", kEachPart);
  table.add("pad(arg, pad_widths, value=None, mode='constant')", padLastAxes,
            "Surrounds with `value` or 0, or with its own elements if `mode` "
            "is \"wrap\", \"edge\" or \"reflect\". The widths come in pairs, "
            "from the last axis back; a negative one crops.",
            kEachPart);
  table.add("cat(tensors, dim=0, manual_padding=False)", join,
            "Joins tensors along one axis.", kEachPart);
  table.add("stack(tensors, dim=0)", stack,
            "Joins tensors of one shape along a new axis.", kEachPart);
  table.add("split(arg, sizes, dim=0)", split,
            "Cuts one axis into pieces of the listed sizes. If the axis has a "
            "static size, `sizes` may be one size for all pieces but the last.",
            kEachPart);
  table.add("stride_order(arg, stride_order)", withStrideOrder,
            "A copy that has this stride order if it is an output.", kEachPart);
  table.add("triu(arg, diagonal=0)", triangle<true>,
            "Zeroes what is below a diagonal of the last two axes.", kEachPart);
  table.add("tril(arg, diagonal=0)", triangle<false>,
            "Zeroes what is above a diagonal of the last two axes.", kEachPart);
  table.add("roll(arg, shifts, dims)", roll,
            "Moves the elements along each of `dims`; those that leave one end "
            "enter the other.",
            kEachPart);
  table.add("unfold(arg, dim, size, step=1)", unfold,
            "The windows of `size` elements along `dim`, `step` apart. Their "
            "elements are a new last axis.",
            kEachPart);
  table.add("repeat_interleave(arg, repeats, dim)", repeatInterleave,
            "Each slice along `dim`, so many times in a row.", kEachPart);
  table.group = "Sources";
  table.add("full(shape, fill_value, dtype)", full, "A tensor of one value.",
            kAccept);
  table.add("iota(length, start=None, step=None, dtype='int64')", count,
            "`start + i * step` for each `i` below `length`; by default, `i`.");
  table.group = "";
  table.add("shift(arg, shifts)", shift);
  table.add("merge_axes(arg, axis)", mergeAxes);
}

} // namespace mlir::fuser::build
