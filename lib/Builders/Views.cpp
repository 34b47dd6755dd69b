// The dialect's shape ops, and the broadcasts that the other builders insert.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "fuser/Dialect/FuserOps.h"

namespace mlir::fuser::build {

/// An op of one tensor that keeps the element type.
template <typename Op, typename... Args>
static Tensor createView(Tensor x, int64_t rank, Args &&...args) {
  return x->builder.infer<Op>(x->dtype, rank, x.getValue(), args...);
}

Tensor unsqueeze(Tensor x, Axes axes) {
  llvm::sort(axes);
  int64_t rank = x->getRank() + static_cast<int64_t>(axes.size());
  return axes.empty() ? x : createView<BroadcastOp>(x, rank, axes);
}

Tensor squeeze(Tensor x, Axes axes) {
  llvm::sort(axes);
  int64_t rank = x->getRank() - static_cast<int64_t>(axes.size());
  return axes.empty() ? x : createView<SqueezeOp>(x, rank, axes);
}

Tensor copy(Tensor x) {
  return x->builder.create<CopyOp>(x->dtype, x->shape, x.getValue());
}

Tensor retype(Tensor x, const Shape &shape) {
  Shape refined = x->shape;
  for (auto [old, size] : llvm::zip(refined, shape))
    old = size.isStatic() && size.value >= 0 ? size : old;
  if (refined == x->shape)
    return x;
  return x->builder.create<RetypeOp>(x->dtype, refined, x.getValue());
}

/// Whether an axis broadcasts: it has size 1, or a slice has made it at most 1.
static bool isSingle(Size size) {
  return size.isStatic() ? size == 1 : isAtMost(size, 1);
}

Size getCommonSize(ArrayRef<Size> sizes) {
  return *llvm::min_element(sizes, [](Size a, Size b) {
    return std::tuple(a == 1, isSingle(a), !a.isStatic()) <
           std::tuple(b == 1, isSingle(b), !b.isStatic());
  });
}

Shape getCommonShape(ArrayRef<Operand> operands) {
  Shape shape;
  for (Operand x : operands) {
    int64_t missing = std::max<int64_t>(x->getRank() - shape.getRank(), 0);
    shape.insert(shape.begin(), missing, 1);
    for (auto [common, size] :
         llvm::zip(llvm::reverse(shape), llvm::reverse(x->shape)))
      common = getCommonSize({common, size});
  }
  return shape;
}

Tensor stretch(Tensor source, const Shape &shape) {
  FusionBuilder &b = source->builder;
  int64_t added = shape.getRank() - source->getRank();
  if (added < 0)
    return b.fail("cannot broadcast {0} to rank {1}", source, shape.size());
  Tensor x = unsqueeze(source, getAxes(0, added));
  Axes axes;
  Shape sizes, narrow = shape;
  for (auto [axis, size] : llvm::zip(getAxes(0, shape.getRank()), shape)) {
    Size old = x->shape.at(axis);
    if (old == size || (size == 1 && !old.isStatic()))
      continue;
    if (old != 1 && (!isSingle(old) || isSingle(size))) {
      b.require(!old.isStatic() || !size.isStatic(),
                "cannot broadcast {0}: axis {1} has size {2}, but must have "
                "size {3} or 1",
                source, axis - added, old.value, size.value);
      continue;
    }
    if (old != 1) {
      // The slice is empty if its source was, and then so must the result be.
      Size missing = 1 - old;
      b.check(
          missing * size, Relation::Equal, 0,
          llvm::formatv("cannot broadcast an empty axis of {0} to size {{0}",
                        source));
      x = pad(x, {{axis, 0, missing}}, b.constant(0));
    }
    axes.push_back(axis);
    sizes.push_back(std::exchange(narrow[axis], 1));
  }
  x = retype(x, narrow);
  if (axes.empty())
    return x;
  Tensor result = createView<ExpandOp>(x, x->getRank(), axes, sizes.getValues(),
                                       sizes.getStatic());
  if (!b.hasFailed())
    result->unexpanded = x->unexpanded;
  return result;
}

Tensor broadcastTo(Operand x, const Shape &shape) {
  for (auto [axis, size] : llvm::enumerate(shape))
    x->builder.require(size.value >= 0, "axis {0} has the negative size {1}",
                       axis, size.value);
  if (x->real) {
    Tensor real = broadcastTo(x->real, shape);
    return makeComplex(real, broadcastTo(x->imaginary, shape));
  }
  if (x->isTensor)
    return stretch(x, shape);
  return x->builder.create<FullOp>(x->dtype, shape, x.getValue(),
                                   shape.getValues(), shape.getStatic());
}

Tensor iota(FusionBuilder &b, const Shape &shape, int64_t axis) {
  return b.infer<IotaOp>(I64, shape.getRank(), shape.getValues(),
                         shape.getStatic(), axis);
}

Tensor permute(Tensor x, ArrayRef<int64_t> dims) {
  x->builder.require(dims.size() == x->shape.size(),
                     "`dims` has {0} entries, but {1} has rank {2}",
                     dims.size(), x, x->getRank());
  Axes order = x->builder.getAxes(dims, x->getRank());
  return llvm::is_sorted(order) ? x
                                : createView<PermuteOp>(x, x->getRank(), order);
}

Tensor regroup(Tensor x, const Shape &shape) {
  return createView<ReshapeOp>(x, shape.getRank(), shape.getValues(),
                               shape.getStatic());
}

Tensor reshape(Tensor x, Shape shape) {
  FusionBuilder &b = x->builder;
  auto count = llvm::count(shape, -1);
  if (count > 1 || llvm::any_of(shape, [](Size n) { return n.value < -1; }))
    return b.fail("a shape has at most one -1 and no other negative size");
  if (count && llvm::is_contained(shape, 0))
    return b.fail("-1 is ambiguous beside a size of 0");
  uint64_t known = 1;
  for (Size size : shape)
    known = llvm::SaturatingMultiply<uint64_t>(
        known, std::max<int64_t>(size.value, 1));
  if (known > INT64_MAX)
    return b.fail("the product of the sizes does not fit in 64 bits");
  bool isStatic = x->shape.getValues().empty() && shape.getValues().empty();
  if (count ? isStatic
            : !llvm::all_of(shape, [](Size n) { return isAtMost(0, n); })) {
    // The -1 stands for what is left, also where it arrives in a scalar.
    Size others = 1;
    for (Size size : shape)
      others = others * ifNegative(size, 1, size);
    Size total = x->shape.getProduct(), rest = total / maximum(others, 1);
    b.require(!isStatic || rest * others == total,
              "cannot reshape {0} to a multiple of {1} elements", x,
              others.value);
    for (Size &size : shape)
      size = ifNegative(size, rest, size);
  }
  return shape == x->shape ? x : regroup(x, shape);
}

Tensor cat(const Tensors &tensors, int64_t dim) {
  Tensor first = tensors.front();
  FusionBuilder &b = first->builder;
  int64_t axis = b.getAxis(dim, first->getRank());
  DataType dtype = first->dtype;
  for (Tensor x : tensors) {
    b.require(x->getRank() == first->getRank(),
              "cannot join {0} and {1}, whose ranks differ", first, x);
    dtype = promote(dtype, x->dtype);
  }
  Tensors inputs;
  for (Tensor x : tensors)
    inputs.push_back(cast(x, dtype));
  if (inputs.size() == 1)
    return inputs.front();
  return b.infer<CatOp>(dtype, first->getRank(), getValues(inputs), axis);
}

static constexpr auto kByAxis = [](auto &a, auto &b) {
  return a.axis < b.axis;
};

Tensor slice(Tensor x, SmallVector<Window> windows) {
  llvm::sort(windows, kByAxis);
  Axes axes, steps;
  Shape offsets, sizes;
  for (auto [axis, offset, size, step] : windows) {
    if (offset == 0 && size == x->shape.at(axis) && step == 1)
      continue;
    axes.push_back(axis);
    offsets.push_back(offset);
    sizes.push_back(size);
    steps.push_back(step);
  }
  if (axes.empty())
    return x;
  return createView<SliceOp>(x, x->getRank(), axes, offsets.getValues(),
                             offsets.getStatic(), sizes.getValues(),
                             sizes.getStatic(), steps);
}

Tensor pick(Tensor x, int64_t axis, Size index) {
  return squeeze(slice(x, {{axis, index, 1}}), {axis});
}

template <typename Op, typename Make>
static Tensor widen(Tensor x, SmallVector<Margin> margins, Make makeFiller) {
  llvm::sort(margins, kByAxis);
  Axes axes;
  Shape lows, highs;
  for (auto [axis, low, high] : margins) {
    if (low == 0 && high == 0)
      continue;
    axes.push_back(axis);
    lows.push_back(low);
    highs.push_back(high);
  }
  if (axes.empty())
    return x;
  return createView<Op>(x, x->getRank(), makeFiller(), axes, lows.getValues(),
                        lows.getStatic(), highs.getValues(), highs.getStatic());
}

Tensor pad(Tensor x, SmallVector<Margin> margins, Operand value) {
  return widen<PadOp>(x, std::move(margins), [&] {
    checkElement(value, x->dtype);
    return cast(value, x->dtype).getValue();
  });
}

Tensor extend(Tensor x, SmallVector<Margin> margins, Border border) {
  return widen<ExtendOp>(x, std::move(margins), [&] { return border; });
}

SmallVector<Value> getValues(const Tensors &tensors) {
  return llvm::map_to_vector(tensors, std::mem_fn(&Tensor::getValue));
}

SmallVector<DataType> getDataTypes(const Tensors &tensors) {
  return llvm::map_to_vector(tensors, [](Tensor x) { return x->dtype; });
}

/// For front ends, windows and margins are rows of sizes that start with their
/// axis.
static int64_t getAxisOf(Tensor x, const Shape &row) {
  return x->builder.getAxis(row.at(0).value, x->getRank());
}

static SmallVector<Margin> readMargins(Tensor x, ArrayRef<Shape> rows) {
  return llvm::map_to_vector(rows, [&](const Shape &row) {
    return Margin{getAxisOf(x, row), row.at(1), row.at(2)};
  });
}

void addViews(Table &table) {
  table.group = "";
  table.add("common_shape(operands)", getCommonShape);
  table.add("fill(arg, shape)", broadcastTo);
  table.add("positions(shape, axis)", iota);
  table.add("retype(arg, shape)", retype);
  table.add("stretch(arg, shape)", stretch);
  table.add("window(arg, rows)", [](Tensor x, ArrayRef<Shape> rows) {
    return slice(x, llvm::map_to_vector(rows, [&](const Shape &row) {
                   return Window{getAxisOf(x, row), row.at(1), row.at(2),
                                 row.at(3).value};
                 }));
  });
  table.add("surround(arg, rows, value)",
            [](Tensor x, ArrayRef<Shape> rows, Scalar value) {
              return pad(x, readMargins(x, rows), value);
            });
  table.add("extend(arg, rows, border)",
            [](Tensor x, ArrayRef<Shape> rows, StringRef name) {
              std::optional<Border> border = symbolizeBorder(name);
              return border ? extend(x, readMargins(x, rows), *border)
                            : x->builder.fail("there is no border '{0}'", name);
            });
  table.add("check_equal(lhs, rhs, message)",
            [](FusionBuilder &b, Size lhs, Size rhs, StringRef message) {
              b.check(lhs, Relation::Equal, rhs, message);
              return Argument();
            });
  table.add("share_size(arg, dim, size)", [](Tensor x, int64_t dim, Size size) {
    Size &own = x->shape[x->builder.getAxis(dim, x->getRank())];
    x->builder.check(own, Relation::Equal, size,
                     "a size is {0}, but was traced as {1}");
    if (!own.isStatic() && !size.isStatic())
      own = size;
    return Argument();
  });
  table.add("limit_size(size, most)",
            [](FusionBuilder &b, Size size, int64_t most) {
              b.check(size, Relation::AtMost, most,
                      "a size is {0}, but was traced as at most {1}");
              if (!size.isStatic())
                size.node->bounds.push_back(most);
              return Argument();
            });
}

} // namespace mlir::fuser::build
