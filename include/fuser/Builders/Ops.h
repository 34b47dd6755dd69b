// The builders that the others are made of.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_BUILDERS_OPS_H
#define FUSER_BUILDERS_OPS_H

// These take axes that are in range, unless the parameter is called `dim` or
// `dims`, and create no op that would change nothing. `apply` in Table.h
// reaches every other builder by its name.

#include "fuser/Builders/Element.h"

namespace mlir::fuser::build {

/// Promotes operands as PyTorch does.
DataType getResultType(ArrayRef<Operand> operands);
/// Converts between any two types. A real type drops the imaginary part.
Operand cast(Operand x, DataType dtype);
/// The complex operand with these parts, which have one type and broadcast.
Operand makeComplex(Operand real, Operand imaginary);
/// The real and the imaginary part, of a real operand too.
std::array<Operand, 2> getParts(Operand x);
/// `x` where `condition` holds, else `y`, converted to `dtype`.
Operand choose(Operand condition, Operand x, Operand y, DataType dtype);
/// A quotient within 2 ulp, which is exact if it can be. It ends a reduction.
Operand share(Operand total, Operand count);
/// Products that only a sum reads, and that it need not round first.
Operand terms(Operand x, Operand y);
/// Python's `//`. An integer over zero is 0.
Element floorDivide(Element a, Element b);

/// The size or the shape that these broadcast to, static where any says so.
Size getCommonSize(ArrayRef<Size> sizes);
Shape getCommonShape(ArrayRef<Operand> operands);
/// Adds axes of size 1. `axes` are the result's.
Tensor unsqueeze(Tensor x, Axes axes);
Tensor squeeze(Tensor x, Axes axes);
/// Gives `x` the static sizes of `shape`. Each call checks them.
Tensor retype(Tensor x, const Shape &shape);
/// Broadcasts `x` to `shape`. The op that uses it must check the other sizes.
Tensor stretch(Tensor x, const Shape &shape);
/// The same for a scalar too.
Tensor broadcastTo(Operand x, const Shape &shape);
/// Each element's index along `axis`.
Tensor iota(FusionBuilder &b, const Shape &shape, int64_t axis);
Tensor copy(Tensor x);
Tensor permute(Tensor x, ArrayRef<int64_t> dims);
/// Takes a -1, also one that only a call will know.
Tensor reshape(Tensor x, Shape shape);
/// A reshape to sizes that are known not to be negative.
Tensor regroup(Tensor x, const Shape &shape);
Tensor cat(const Tensors &tensors, int64_t dim);

struct Window {
  int64_t axis;
  Size offset, size;
  int64_t step = 1;
};
Tensor slice(Tensor x, SmallVector<Window> windows);
/// One element of an axis, which is then dropped.
Tensor pick(Tensor x, int64_t axis, Size index);

struct Margin {
  int64_t axis;
  Size low, high;
};
Tensor pad(Tensor x, SmallVector<Margin> margins, Operand value);
/// Pads `x` with its own elements.
Tensor extend(Tensor x, SmallVector<Margin> margins, Border border);

/// Off `axis`, `index` broadcasts to the shape of `x`.
Tensor gather(Tensor x, Tensor index, int64_t axis);
/// Reduces in the type of `x`. An identity lets an extreme take an empty axis.
Tensor reduce(Combiner combiner, Tensor x, const Axes &axes,
              std::optional<Number> identity = {});
/// The form of `Add`, `Mul`, `Max` or `Min` for elements of `dtype`.
Combiner getCombinerFor(Combiner combiner, DataType dtype);
/// The average, the sum of squared deviations and the count.
Tensors welford(Tensor x, const Axes &axes, const Tensors &initial = {});
/// The values and their indices. A sort is stable, whatever it is asked.
Tensors sort(Tensor x, int64_t dim = -1, bool descends = false,
             bool isStable = true, DataType indexType = I64);
Tensors topk(Tensor x, Operand k, int64_t dim = -1, bool takesLargest = true,
             bool sorts = true, DataType indexType = I64);

/// The first greatest or least element along `axes`, and its position. A NaN
/// comes before any number.
Tensors findExtreme(Tensor x, const Axes &axes, bool isMax, bool needsElements);
/// `x` with `updates` at `index` along `axis`, wherever `mask` holds. Those two
/// are lists, or have size 1 on the axes along which all updates agree. `how`
/// is the `reduce` of `scatter_reduce`, or empty to replace.
Tensor update(Tensor x, int64_t axis, Tensor index, Tensor updates,
              StringRef how, std::optional<Tensor> mask);

/// The axes that a user's `dims` name, for a tensor of any rank.
struct Reduction {
  /// An empty `dims` is every axis. A tensor without axes is lent one.
  Reduction(Operand x, ArrayRef<int64_t> dims, bool keepsAxes);
  Size getCount() const;
  /// Gives a result its reduced axes back, if it is to keep them.
  Tensor finish(Tensor result) const;

  Tensor source;
  Axes axes;
  bool keepsAxes;
};

} // namespace mlir::fuser::build

#endif // FUSER_BUILDERS_OPS_H
