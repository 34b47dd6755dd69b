# The pointwise ATen ops, with the conversions and roundings of eager's CUDA kernels.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A kernel of PyTorch's converts its operands to their common type, computes in
opmath, and rounds once. Most round a scalar to the common type as well, so that
`x == 0.1` holds for a bfloat16 `x` of 0.1. Arithmetic keeps it in opmath."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch._inductor import inductor_prims  # noqa: F401
from torch.utils._python_dispatch import _disable_current_modes

from fuser._private import builder, dtypes
from fuser._private.dtypes import DataType
from fuser._private.elements import Element
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend.registry import Context, Lowering, lowers
from fuser._private.values import Scalar, publish


def _in_result_type(name: str) -> Lowering:
    def lower(c: Context, *operands: Any, **named: Any) -> Any:
        def convert(x: Any) -> Any:
            return x if x is None else c.convert(x)

        named = {key: convert(x) for key, x in named.items()}
        return getattr(c.ops, name)(*map(convert, operands), **named)

    return lower


def _predicate(name: str) -> Lowering:
    def lower(c: Context, *operands: Any) -> Any:
        if len(operands) == 2:
            common = dtypes.from_framework(_common_type(*c.traced))
            operands = tuple(c.cast(x, common) for x in operands)
        return getattr(c.ops, name)(*operands)

    return lower


def _common_type(a: Any, b: Any) -> torch.dtype:
    # Only the kind of a symbolic number counts, and its value would be a guard.
    kinds = {torch.SymBool: True, torch.SymInt: 1, torch.SymFloat: 1.0}
    return torch.result_type(kinds.get(type(a), a), kinds.get(type(b), b))


# PyTorch's name, and after `=` Fuser's, where that is another.
_FUNCTIONS = """
abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
bitwise_or bitwise_right_shift bitwise_xor ceil clamp copysign cos cosh erf erfc erfinv
exp exp2 expm1 floor fmax fmin fmod frac gcd hypot lgamma nextafter log log10 log1p log2 maximum minimum neg
reciprocal relu remainder round.default rsqrt sigmoid sign silu sin sinh sqrt tan tanh
threshold trunc clamp_min=maximum clamp_max=minimum __lshift__=bitwise_left_shift
__rshift__=bitwise_right_shift __and__=bitwise_and __or__=bitwise_or
"""
_PREDICATES = """
eq ge gt isfinite isinf isnan isneginf isposinf le logical_and logical_not logical_or
logical_xor lt ne signbit
"""
for _entry in _FUNCTIONS.split():
    _theirs, _, _ours = _entry.partition("=")
    lowers(_theirs)(_in_result_type(_ours or _theirs.partition(".")[0]))
for _entry in _PREDICATES.split():
    lowers(_entry)(_predicate(_entry))


@functools.cache
def _clamp_ignores_nan() -> bool:
    """Some versions ignore a NaN that is the only bound, though `clamp_min` does not."""
    with _disable_current_modes():
        return not torch.ones((), device="cpu").clamp(max=math.nan).isnan()


@lowers("clamp.default")
def _clamp(c: Context, x: Any, min: Any = None, max: Any = None) -> Any:
    bounds = [bound for bound in (min, max) if bound is not None]
    is_nan = len(bounds) == 1 and isinstance(bounds[0], float) and math.isnan(bounds[0])
    if is_nan and _clamp_ignores_nan():
        return x
    return _in_result_type("clamp")(c, x, min, max)


@lowers("where.self")
def _where(c: Context, condition: Any, x: Any, y: Any) -> Any:
    return c.ops.where(c.cast(condition, DataType.Bool), c.convert(x), c.convert(y))


@lowers("gelu")
def _gelu(c: Context, x: Any, approximate: str = "none") -> Any:
    return c.ops.tanh_gelu(x) if approximate == "tanh" else c.ops.gelu(x)


def _term(c: Context, x: Any) -> Any:
    """An operand of arithmetic."""
    return c.widen(x) if c.is_scalar(x) else c.convert(x)


def _is_one(x: Any) -> bool:
    return isinstance(x, int | float) and x == 1


def _multiply_add(c: Context, a: Any, b: Any, addend: Any) -> Any:
    if dtypes.is_float(c.dtype):
        return c.ops.fma(a, b, addend)
    return c.ops.add(c.ops.mul(a, b), addend)


@lowers("add")
def _add(c: Context, a: Any, b: Any, alpha: Any = 1) -> Any:
    a, b = _term(c, a), _term(c, b)
    return a + b if _is_one(alpha) else _multiply_add(c, b, c.widen(alpha), a)


@lowers("sub")
def _sub(c: Context, a: Any, b: Any, alpha: Any = 1) -> Any:
    return _term(c, a) - _term(c, b) if _is_one(alpha) else _add(c, a, b, -alpha)


@lowers("rsub")
def _rsub(c: Context, a: Any, b: Any, alpha: Any = 1) -> Any:
    return _sub(c, b, a, alpha)


@lowers("mul")
def _mul(c: Context, a: Any, b: Any) -> Any:
    a, b = _term(c, a), _term(c, b)
    return a * b if c.is_exact else c.terms(a, b)


@lowers("addcmul")
def _addcmul(c: Context, x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    x, a, b = (_term(c, y) for y in (x, a, b))
    if _is_one(value):
        return _multiply_add(c, a, b, x)
    scaled = _multiply_add(c, a * b, c.widen(value), x)
    if isinstance(value, Scalar):
        return c.ops.where(c.ops.eq(value, 1), _multiply_add(c, a, b, x), scaled)
    return scaled


@lowers("addcdiv")
def _addcdiv(c: Context, x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    x, a, b = (_term(c, y) for y in (x, a, b))
    return c.ops.fma(a / b, c.widen(value), x)


@lowers("prims::fma")
def _fma(c: Context, a: Any, b: Any, x: Any) -> Any:
    """A newer Dynamo traces `addcmul_` and its kin as this, with the factor as `b`."""
    return _multiply_add(c, _term(c, a), c.widen(b), _term(c, x))


@lowers("lerp")
def _lerp(c: Context, start: Any, end: Any, weight: Any) -> Any:
    start, end, weight = (c.widen(_term(c, x)) for x in (start, end, weight))
    gap = end - start
    near, far = c.ops.fma(gap, weight, start), c.ops.fma(gap, weight - 1, end)
    return c.ops.where(abs(weight) < 0.5, near, far)


def _reciprocal(c: Context, scalar: Any, dtype: DataType) -> Any:
    """The reciprocal of a scalar, computed in `dtype`, as a factor in opmath."""
    scalar = c.cast(scalar, dtype)
    if isinstance(scalar, Scalar) and scalar._value.constant:
        # Rounding a float64 quotient of float32 numbers again does no harm.
        return c.widen(1 / scalar._value.constant)
    return c.widen(c.ops.reciprocal(scalar))


@lowers("div true_divide")
def _div(c: Context, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return _floor_divide(c, a, b)
    a = c.convert(a)
    if not dtypes.is_float(c.dtype):
        return c.ops.div(a, c.convert(b))
    if not c.is_scalar(b):
        if not c.is_exact:
            wide = (c.widen(c.convert(x))._value for x in (a, b))
            return publish(builder.apply(Element.over, *wide))
        quotient = a / c.convert(b)
        return c.ops.trunc(c.convert(quotient)) if rounding_mode else quotient
    if rounding_mode:
        return c.ops.trunc(a * _reciprocal(c, b, dtypes.compute_type(c.dtype)))
    return a * _reciprocal(c, b, DataType.Double)


@lowers("floor_divide")
def _floor_divide(c: Context, a: Any, b: Any) -> Any:
    if not dtypes.is_float(c.dtype):
        return c.ops.floor_divide(c.convert(a), c.convert(b))
    inverse = (
        _reciprocal(c, b, dtypes.compute_type(c.dtype)) if c.is_scalar(b) else None
    )
    ops, a, b = c.ops, c.widen(c.convert(a)), c.widen(_term(c, b))

    def over_b(x: Any) -> Any:
        return x / b if inverse is None else x * inverse

    # Without the remainder, the quotient is a whole number but for its rounding.
    rest = ops.fmod(a, b)
    quotient, ratio = over_b(a - rest), over_b(a)
    was_rounded_up = ops.ne(rest, 0) & ((rest < 0) ^ (b < 0))
    quotient = ops.where(was_rounded_up, quotient - 1, quotient)
    whole = c.convert(ops.floor(quotient))
    whole = ops.where(quotient - whole > 0.5, whole + 1, whole)
    whole = ops.where(ops.eq(quotient, 0), ops.copysign(whole, ratio), whole)
    return ops.where(ops.eq(b, 0), ratio, whole)


@lowers("pow")
def _pow(c: Context, base: Any, exponent: Any) -> Any:
    x = c.convert(base)
    if not dtypes.is_float(c.dtype):
        if isinstance(exponent, Scalar):
            raise DefinitionError("an integer's power may be negative")
    elif not c.is_exact:
        return c.terms(x, x)
    elif isinstance(exponent, int | float) and exponent in (3, -2):
        # PyTorch multiplies these out in the tensor's own type.
        square = c.convert(x * x)
        return square * x if exponent == 3 else c.ops.reciprocal(square)
    return c.ops.pow(x, c.convert(exponent))
