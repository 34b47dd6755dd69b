// Promotes and converts operands, and pairs real ones into complex ones.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"

namespace mlir::fuser::build {

/// Tensors with axes outrank those without, which outrank scalars. A lower rank
/// counts only where it brings a higher kind, and a scalar then brings that
/// kind's default type.
DataType getResultType(ArrayRef<Operand> operands) {
  enum { WithAxes, WithoutAxes, Scalars };
  Dtype groups[Scalars + 1];
  for (Operand x : operands) {
    Dtype &group = groups[x->getRank()  ? WithAxes
                          : x->isTensor ? WithoutAxes
                                        : Scalars];
    group = promote(group.value_or(x->dtype), x->dtype);
  }
  Dtype result;
  for (auto [rank, lower] : llvm::enumerate(groups)) {
    if (!result || !lower)
      result = result ? result : lower;
    else if (isComplex(*lower) && isFloat(*result))
      result = getComplexType(*result);
    else if (getKind(*lower) <= getKind(*result))
      continue;
    else if (rank == Scalars && getKind(*lower) >= Kind::Float)
      result = isFloat(*lower) ? F32 : C64;
    else
      result = lower;
  }
  return result.value_or(F32);
}

Operand makeComplex(Operand real, Operand imaginary) {
  Shape shape = getCommonShape({real, imaginary});
  Operand z = real->builder.addNode(getComplexType(real->dtype), {}, shape);
  z->isTensor = real->isTensor || imaginary->isTensor;
  z->real = z->isTensor ? broadcastTo(real, shape) : real;
  z->imaginary = z->isTensor ? broadcastTo(imaginary, shape) : imaginary;
  return z;
}

std::array<Operand, 2> getParts(Operand x) {
  if (x->real)
    return {x->real, x->imaginary};
  Operand zero = x->builder.constant(0, x->dtype);
  return {x, x->isTensor ? x->builder.keepChecks(broadcastTo(zero, x->shape), x)
                         : zero};
}

Operand cast(Operand x, DataType dtype) {
  if (x->dtype == dtype)
    return x;
  if (isComplex(dtype)) {
    auto [real, imaginary] = getParts(x);
    real = cast(real, getRealType(dtype));
    return makeComplex(real, cast(imaginary, getRealType(dtype)));
  }
  if (x->real)
    return dtype == Bool ? map([](Element z) { return z != 0; }, x)
                         : cast(x->real, dtype);
  if (x->constant)
    return x->builder.constant({*x->constant, x->dtype}, dtype);
  return x->builder.once("cast", x.getNode(), dtype, [&] {
    return map([&](Element element) { return element.to(dtype); }, x);
  });
}

void checkElement(Operand x, DataType dtype) {
  x->builder.require(!isInteger(dtype) ||
                         std::isfinite(x->constant.value_or(0)),
                     "{0} is not a value of {1}",
                     static_cast<double>(x->constant.value_or(0)), dtype);
}

} // namespace mlir::fuser::build
