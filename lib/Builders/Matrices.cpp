// Matrix products, which whoever runs the fusion computes between its kernels.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "fuser/Dialect/FuserForeignOps.h"

namespace mlir::fuser::build {

/// `inner` is the size of the second operand's axis that the product sums over.
static Tensor delegate(StringRef callee, const Tensors &operands,
                       const Shape &shape, Size inner) {
  Tensor first = operands.front();
  FusionBuilder &b = first->builder;
  for (Tensor x : ArrayRef(operands).take_front(2))
    b.require(x->getRank(), "expected a rank of at least 1, but got {0}", x);
  for (Tensor x : operands)
    b.require(x->dtype == first->dtype,
              "expected one type, but got {0} and {1}", first->dtype, x->dtype);
  b.check(first->shape.at(-1), Relation::Equal, inner,
          "cannot multiply rows of {0} elements by columns of {1}");
  return b.create<ForeignOp>(first->dtype, shape, callee, getValues(operands),
                             shape.getValues(), /*strided=*/true,
                             /*has_effects=*/false, DictionaryAttr());
}

static Tensor multiplyParts(Tensor x, Tensor y,
                            function_ref<Tensor(Tensor, Tensor)> multiply) {
  auto [a, b] = getParts(x);
  auto [c, d] = getParts(y);
  Tensor real = multiply(a, c) - multiply(b, d);
  return makeComplex(real, multiply(a, d) + multiply(b, c));
}

/// `size`, or `other` if a call makes that 1. The framework computes a product,
/// so unlike a kernel it need not know beforehand which axes broadcast.
static Size stretchUnit(Size size, Size other) {
  if (other == 1 || other == size)
    return size;
  return ifNegative(size - 1, size, ifNegative(size - 2, other, size));
}

static Tensor matmul(Tensor x, Tensor y) {
  if (x->real || y->real)
    return multiplyParts(x, y, matmul);
  Shape shape;
  for (int64_t axis : getAxes(-std::max(x->getRank(), y->getRank()), -2)) {
    Size m = x->shape.at(axis), n = y->shape.at(axis);
    Size size = stretchUnit(m, n);
    x->builder.check(size, Relation::Equal, stretchUnit(n, m),
                     "cannot pair {0} matrices with {1}");
    shape.push_back(n.isStatic() && n != 1 ? n : size);
  }
  bool hasColumns = y->getRank() > 1;
  shape =
      shape + x->shape.drop(-2).take(-1) + y->shape.drop(hasColumns ? -1 : 1);
  return delegate("matmul", {x, y}, shape, y->shape.at(hasColumns ? -2 : -1));
}

static Tensor linear(Tensor x, Tensor weight, MaybeTensor bias) {
  if (x->real || weight->real) {
    Tensor product = multiplyParts(
        x, weight, [](Tensor a, Tensor b) { return linear(a, b, {}); });
    return bias ? product + *bias : product;
  }
  FusionBuilder &b = x->builder;
  b.require(weight->getRank() <= 2 &&
                (!bias || (*bias)->getRank() < weight->getRank()),
            "expected a weight of rank 1 or 2, and a bias of less");
  if (bias && (*bias)->shape.at(0) != 1)
    b.check((*bias)->shape.at(0), Relation::Equal, weight->shape.at(0),
            "the bias has {0} elements, but the weight has {1} rows");
  return delegate(
      "linear", bias ? Tensors{x, weight, *bias} : Tensors{x, weight},
      x->shape.take(-1) + weight->shape.take(-1), weight->shape.at(-1));
}

void addMatrices(Table &table) {
  table.group = "Matrices";
  table.add("matmul(arg1, arg2)", matmul,
            "`arg1 @ arg2`, by the inputs' framework.", kAccept);
  table.add("linear(arg1, arg2, bias=None)", linear,
            "`arg1 @ arg2.T + bias`, by the inputs' framework.", kAccept);
}

} // namespace mlir::fuser::build
