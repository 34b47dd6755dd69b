// The ops that take elements by index.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "fuser/Dialect/FuserOps.h"

namespace mlir::fuser::build {

Tensor asIndices(Tensor index) {
  index->builder.require(isInteger(index->dtype),
                         "indices must be integers, but are {0}", index->dtype);
  return index->dtype == I32 ? index : cast(index, I64);
}

int64_t getIndexedAxis(Tensor x, Tensor index, int64_t dim) {
  x->builder.require(x->getRank() == index->getRank(),
                     "{0} and its indices, {1}, differ in rank", x, index);
  return x->builder.getAxis(dim, x->getRank());
}

Tensor getCorner(Tensor x, Tensor index, int64_t skipped) {
  SmallVector<Window> windows;
  for (int64_t axis : getAxes(0, x->getRank(), skipped)) {
    x->builder.check(
        index->shape.at(axis), Relation::AtMost, x->shape[axis],
        "axis " + Twine(axis) +
            " of the indices has size {0}, which exceeds the {1} of " +
            (x->name.empty() ? "the tensor" : x->name));
    windows.push_back({axis, 0, index->shape.at(axis)});
  }
  return slice(x, windows);
}

static Tensor createGather(Tensor x, Tensor index, int64_t axis) {
  Value indices = asIndices(index).getValue();
  return x->builder.create<GatherOp>(x->dtype, index->shape, x.getValue(),
                                     indices, axis);
}

Tensor gather(Tensor x, Tensor index, int64_t axis) {
  return createGather(
      x, stretch(index, x->shape.with(axis, index->shape.at(axis))), axis);
}

static Tensor gatherCorner(Tensor x, Tensor index, int64_t dim) {
  int64_t axis = getIndexedAxis(x, index, dim);
  return createGather(getCorner(x, index, axis), index, axis);
}

static Tensor takeAlongAxis(Tensor x, Tensor index, int64_t dim) {
  int64_t axis = getIndexedAxis(x, index, dim);
  Shape shape = getCommonShape({x, index});
  x = stretch(x, shape.with(axis, x->shape.at(axis)));
  return createGather(
      x, stretch(index, shape.with(axis, index->shape.at(axis))), axis);
}

/// NumPy's `take`: the axes of `index` replace that of `dim`.
static Tensor take(Tensor x, Tensor index, int64_t dim) {
  int64_t axis = x->builder.getAxis(dim, x->getRank());
  int64_t count = std::max<int64_t>(index->getRank(), 1),
          last = axis + count - 1;
  Tensor list = index->getRank() ? index : unsqueeze(index, {0});
  x = unsqueeze(x, getAxes(axis, last));
  list = unsqueeze(list, getAxes(0, x->getRank(), getAxes(axis, last + 1)));
  Tensor taken = takeAlongAxis(x, list, last);
  return index->getRank() ? taken : squeeze(taken, {axis});
}

static Tensor indexSelect(Tensor x, Tensor index, int64_t dim) {
  x->builder.require(index->getRank() <= 1,
                     "expected a list of indices, but got {0}", index);
  return take(x, index->getRank() ? index : unsqueeze(index, {0}), dim);
}

static Tensor selectSlice(Tensor x, Size index, int64_t dim) {
  int64_t axis = x->builder.getAxis(dim, x->getRank());
  Size size = x->shape.at(axis);
  x->builder.require(
      !index.isStatic() || !size.isStatic() ||
          (index.value >= -size.value && index.value < size.value),
      "index {0} is outside axis {1} of {2}", index.value, axis, x);
  return pick(x, axis, ifNegative(index, index + size, index));
}

/// The other options matter only to the gradient.
using Option = std::optional<Operand>;
static Tensor embed(Tensor index, Tensor weight, Option /*paddingIndex*/,
                    Option maxNorm, Option, Option, Option) {
  index->builder.require(!maxNorm, "Fuser does not support `max_norm`");
  index->builder.require(weight->getRank() == 2,
                         "expected a weight of rank 2, but got {0}", weight);
  return take(weight, index, 0);
}

void addIndexing(Table &table) {
  table.group = "Indexing";
  table.add("gather(arg, index, dim)", gatherCorner,
            "`torch.gather`: off `dim`, `index` may be smaller than `arg`.",
            kEachPart);
  table.add("take_along_axis(arg, index, dim)", takeAlongAxis,
            "`gather`, where `arg` and `index` broadcast off `dim`.",
            kEachPart);
  table.add("take(arg, index, dim)", take,
            "NumPy's `take`: the axes of `index` replace the axis `dim`.",
            kEachPart);
  table.add("index_select(arg, index, dim)", indexSelect,
            "The slices along `dim` that a list of indices names.", kEachPart);
  table.add("select(arg, index, dim)", selectSlice,
            "One slice along `dim`, without that axis.", kEachPart);
  table.add(
      "embedding_fwd(input, weight, padding_idx=None, max_norm=None, "
      "norm_type=None, scale_grad_by_freq=None, sparse=None)",
      embed,
      "The rows of `weight` that `input` names. `max_norm` is not supported.",
      kEachPart);
}

} // namespace mlir::fuser::build
