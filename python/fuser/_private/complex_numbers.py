# Complex values and complex scalar maths, as pairs of real ones.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from fuser._private import builder, dtypes
from fuser._private.dtypes import DataType
from fuser._private.elements import Element, select
from fuser._private.values import ScalarValue, TensorValue, Value


def pair(real: Value, imag: Value) -> Any:
    """The complex value with these parts, which have one type and broadcast."""
    dtype = dtypes.complex_type(real.dtype)
    tensors = [part for part in (real, imag) if isinstance(part, TensorValue)]
    result: Value
    if tensors:
        shape = builder.common_shape(tensors)
        result = TensorValue(real.graph, dtype, shape)
        result.parts = (builder.full(real, shape), builder.full(imag, shape))
    else:
        result = ScalarValue(real.graph, dtype)
        result.parts = (real, imag)
    return result


def zero_like(x: Value) -> Value:
    zero = builder.constant(x.graph, 0, x.dtype)
    return builder.full(zero, x.sizes) if isinstance(x, TensorValue) else zero


def parts(x: Value) -> tuple[Value, ...]:
    return x.parts or (x, zero_like(x))


def cast(x: Value, dtype: DataType) -> Any:
    """Converts between any two types. A real type drops the imaginary part."""
    if x.dtype is dtype:
        return x
    if dtypes.is_complex(dtype):
        return pair(*(builder.cast(p, dtypes.real_type(dtype)) for p in parts(x)))
    if x.parts and dtype is DataType.Bool:
        return apply(lambda z: z.ne(0), x)
    return builder.cast(x.parts[0] if x.parts else x, dtype)


def apply(formula: Callable[..., Any], *operands: Value) -> Any:
    """`builder.apply`, where operands and the result may be complex."""
    flat = [part for x in operands for part in x.parts or (x,)]
    if len(flat) == len(operands):
        return builder.apply(formula, *operands)
    is_complex = False

    def component(name: str, *elements: Element) -> Any:
        nonlocal is_complex
        rest = iter(elements)
        terms = [
            Complex(next(rest), next(rest)) if x.parts else next(rest) for x in operands
        ]
        result = formula(*terms)
        is_complex = isinstance(result, Complex)
        return getattr(result, name) if is_complex else result

    real = builder.apply(functools.partial(component, "re"), *flat)
    if not is_complex:
        return real
    return pair(real, builder.apply(functools.partial(component, "im"), *flat))


def choose(condition: Element, a: Any, b: Any) -> Any:
    """`select`, for real or complex terms."""
    if not isinstance(a, Complex):
        return select(condition, a, b)
    b = a.like(b)
    return Complex(select(condition, a.re, b.re), select(condition, a.im, b.im))


class Complex:
    """Stands in for an `Element`, so that one formula serves both.

    Branch cuts are C's. Infinite parts may give NaN where C's Annex G does not.
    """

    is_float = True

    def __init__(self, re: Element, im: Element) -> None:
        self.re = re
        self.im = im

    def like(self, term: Any) -> Complex:
        if isinstance(term, Complex):
            return term
        return Complex(self.re.like(term), self.re.like(0))

    def __add__(self, other: Any) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.re + other, self.im)
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Any) -> Complex:
        return self + -other

    def __rsub__(self, other: float) -> Complex:
        return -self + other

    def __mul__(self, other: Any) -> Complex:
        a, b = self.re, self.im
        if not isinstance(other, Complex):
            return Complex(a * other, b * other)
        return Complex(a * other.re - b * other.im, a * other.im + b * other.re)

    def __truediv__(self, other: Any) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.re / other, self.im / other)
        # Scaling keeps the squares of the divisor's parts in range.
        scale = abs(other.re).maximum(abs(other.im))
        unit = other / scale
        quotient = self / scale * unit.conj() / (unit.re * unit.re + unit.im * unit.im)
        return choose(scale.eq(0), self / scale, quotient)

    def __rtruediv__(self, other: float) -> Complex:
        return self.like(other) / self

    def fma(self, factor: Any, term: Any) -> Complex:
        return self * factor + term

    over = __truediv__
    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __abs__(self) -> Element:
        a, b = abs(self.re), abs(self.im)
        large = a.maximum(b)
        ratio = select(large.eq(0), 0, a.minimum(b) / large)
        length = large * (ratio * ratio + 1).math("sqrt")
        return select(a.eq(math.inf) | b.eq(math.inf), math.inf, length)

    def eq(self, other: Any) -> Element:
        other = self.like(other)
        return self.re.eq(other.re) & self.im.eq(other.im)

    def ne(self, other: Any) -> Element:
        return ~self.eq(other)

    def isnan(self) -> Element:
        return self.re.isnan() | self.im.isnan()

    def conj(self) -> Complex:
        return Complex(self.re, -self.im)

    def times_i(self) -> Complex:
        return Complex(-self.im, self.re)

    def over_i(self) -> Complex:
        return Complex(self.im, -self.re)

    def power(self, exponent: Complex) -> Any:
        general = (exponent * self.log()).exp()
        at_zero = choose(self.eq(0) & (exponent.re > 0), self.like(0), general)
        return choose(exponent.eq(0), self.like(1), at_zero)

    def exp(self) -> Complex:
        size = self.re.math("exp")
        im = select(self.im.eq(0), self.im, size * self.im.math("sin"))
        return Complex(size * self.im.math("cos"), im)

    def exp2(self) -> Complex:
        return (self * math.log(2)).exp()

    def expm1(self) -> Complex:
        half = (self.im * 0.5).math("sin")
        re = self.re.math("expm1") * self.im.math("cos") - half * half * 2
        return Complex(re, self.exp().im)

    def log(self) -> Complex:
        return Complex(abs(self).math("log"), self.im.math("atan2", self.re))

    def log2(self) -> Complex:
        return self.log() / math.log(2)

    def log10(self) -> Complex:
        return self.log() / math.log(10)

    def log1p(self) -> Complex:
        plain = (self + 1).log()
        near = (self.re * (self.re + 2) + self.im * self.im).math("log1p") * 0.5
        return Complex(select(abs(self) < 0.5, near, plain.re), plain.im)

    def sqrt(self) -> Complex:
        large = (abs(self.re) * 0.5 + abs(self) * 0.5).math("sqrt")
        small = select(large.eq(0), 0, abs(self.im) / (large * 2))
        right = self.re >= 0
        im = select(right, small, large).math("copysign", self.im)
        return Complex(select(right, large, small), im)

    def rsqrt(self) -> Complex:
        return 1 / self.sqrt()

    def sinh(self) -> Complex:
        a, b = self.re, self.im
        return Complex(a.math("sinh") * b.math("cos"), a.math("cosh") * b.math("sin"))

    def cosh(self) -> Complex:
        a, b = self.re, self.im
        return Complex(a.math("cosh") * b.math("cos"), a.math("sinh") * b.math("sin"))

    def tanh(self) -> Complex:
        a, b = self.re.math("tanh"), self.im.math("tan")
        secant = 1 / self.re.math("cosh")
        return Complex(a * (b * b + 1), b * secant * secant) / (a * a * b * b + 1)

    def sin(self) -> Complex:
        return self.times_i().sinh().over_i()

    def cos(self) -> Complex:
        return self.times_i().cosh()

    def tan(self) -> Complex:
        return self.times_i().tanh().over_i()

    # The inverse functions are in Kahan's forms, which do not cancel.
    def asin(self) -> Complex:
        low, high = (1 - self).sqrt(), (self + 1).sqrt()
        re = self.re.math("atan2", (low * high).re)
        return Complex(re, (low.conj() * high).im.math("asinh"))

    def acos(self) -> Complex:
        low, high = (1 - self).sqrt(), (self + 1).sqrt()
        im = (high.conj() * low).im.math("asinh")
        return Complex(low.re.math("atan2", high.re) * 2, im)

    def acosh(self) -> Complex:
        low, high = (self - 1).sqrt(), (self + 1).sqrt()
        re = (low.conj() * high).re.math("asinh")
        return Complex(re, low.im.math("atan2", high.re) * 2)

    def asinh(self) -> Complex:
        return self.times_i().asin().over_i()

    def atanh(self) -> Complex:
        return (self.log1p() - (-self).log1p()) * 0.5

    def atan(self) -> Complex:
        return self.times_i().atanh().over_i()

    def math(self, name: str) -> Any:
        return getattr(self, name)()
