# The rarer pointwise ATen ops, which `fd.ops` has no name for.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
from typing import Any

from fuser._private import dtypes
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend.registry import Context, lowers

# The layout of a float64, which holds every narrower float as a normal number.
_MANTISSA_BITS, _BIAS = 52, 1023
# Beyond this, a power of two makes every float32 zero or infinite.
_WIDEST_SHIFT = 300
# Above this, `erfc` underflows even a float64, and three terms of its series suffice.
_ERFC_TAIL = 25


def _in_float64(c: Context, x: Any) -> Any:
    """For an op that takes its accuracy or its range from the wider type."""
    if not dtypes.is_float(c.dtype) or c.dtype is DataType.Double:
        raise DefinitionError("its result is not a float of 32 bits or fewer")
    return c.cast(c.convert(x), DataType.Double)


def _power_of_two(c: Context, exponent: Any) -> Any:
    return c.ops.bitcast(exponent + _BIAS << _MANTISSA_BITS, DataType.Double)


@lowers("ldexp.Tensor")
def _ldexp(c: Context, x: Any, exponent: Any) -> Any:
    if dtypes.is_float(exponent.dtype) or not dtypes.is_float(x.dtype):
        return c.convert(x) * c.convert(c.ops.exp2(c.convert(exponent)))
    shift = c.ops.clamp(c.cast(exponent, DataType.Int), -_WIDEST_SHIFT, _WIDEST_SHIFT)
    return _in_float64(c, x) * _power_of_two(c, shift)


@lowers("frexp.Tensor")
def _frexp(c: Context, x: Any) -> Any:
    x = _in_float64(c, x)
    field = c.ops.bitcast(abs(x), DataType.Int) >> _MANTISSA_BITS
    exponent = c.ops.where(c.ops.isfinite(x) & c.ops.ne(x, 0), field - (_BIAS - 1), 0)
    return x * _power_of_two(c, -exponent), exponent


def _scaled_erfc(c: Context, x: Any) -> Any:
    term = 0.5 / (x * x)
    tail = (1 - term * (1 - 3 * term)) / (x * math.sqrt(math.pi))
    return c.ops.where(x > _ERFC_TAIL, tail, c.ops.exp(x * x) * c.ops.erfc(x))


lowers("special_erfcx.default")(lambda c, x: _scaled_erfc(c, _in_float64(c, x)))


@lowers("special_log_ndtr.default")
def _log_ndtr(c: Context, x: Any) -> Any:
    t = _in_float64(c, x) * math.sqrt(0.5)
    low = c.ops.log(_scaled_erfc(c, -t) * 0.5) - t * t
    return c.ops.where(t < 0, low, c.ops.log1p(c.ops.erfc(t) * -0.5))


@lowers("hardshrink_backward.default softshrink_backward.default")
def _shrink_backward(c: Context, grad: Any, x: Any, bound: Any) -> Any:
    return c.ops.where(abs(x) <= c.convert(bound), 0, grad)


@lowers("heaviside.default")
def _heaviside(c: Context, x: Any, at_zero: Any) -> Any:
    return c.ops.where(c.ops.eq(x, 0), at_zero, c.convert(x > 0))


@lowers("lcm.default")
def _lcm(c: Context, a: Any, b: Any) -> Any:
    a, b = c.convert(a), c.convert(b)
    return abs(c.ops.div(a, c.ops.gcd(a, b)) * b)


@lowers("angle.default")
def _angle(c: Context, x: Any) -> Any:
    return c.ops.where(c.ops.isnan(x), c.convert(x), c.widen(x < 0) * math.pi)


@lowers("special_ndtri.default")
def _ndtri(c: Context, p: Any) -> Any:
    return c.ops.erfcinv(c.widen(p) * 2) * -math.sqrt(2)


@lowers("round.decimals")
def _round_to(c: Context, x: Any, decimals: int) -> Any:
    if not dtypes.is_float(c.dtype):
        raise DefinitionError("it rounds integers")
    unit = c.convert(10.0 ** abs(decimals))
    if decimals < 0:
        return c.ops.round(c.convert(x / unit)) * unit
    return c.ops.round(c.convert(x * unit)) / unit
