# The reference for ops on single elements: PyTorch for floats, NumPy for integers.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from fuser import DataType
from fuser._private import dtypes
from fuser._private.dtypes import Kind

from fuser_fuzz import estimate, promotion
from fuser_fuzz.estimate import Estimate, Values

Function = Callable[..., Values]
# Complex formulas square their parts, and are held only where that stays in range.
_COMPLEX_RANGE = 1e15
_COMPLEX_ULPS = 16


@dataclasses.dataclass(frozen=True)
class Rule:
    """How an op is computed, and how wrong a kernel may be by docs/numerics.md."""

    arity: int
    #: The kinds of operand that it takes: bool, integer, float and complex.
    kinds: str
    on_floats: Function | None = None
    #: Without this, integers become floats.
    on_integers: Function | None = None
    #: 0 stands for a correctly rounded result.
    ulps: float = 0
    #: Whether the complex form takes several steps, though the real one rounds once.
    has_formula: bool = False
    #: An error in ulps of 1, for a function that cancels near its zeros.
    floor: float = 0
    #: The relative and absolute error of the coarse form.
    coarse: tuple[float, float] = (0, 0)
    #: Whether it is exact where the operands and the result fit a float32.
    is_exact_if_short: bool = False
    #: The operands at whose zero it has a pole or a jump.
    singular: tuple[int, ...] = ()
    #: Whether it turns or jumps so often that only small errors can be followed.
    is_periodic: bool = False
    #: Whether it has a pole at each negative integer.
    has_poles: bool = False
    #: Whether it is NaN on both sides of an interval, which holds 0.5.
    is_confined: bool = False
    #: Whether it changes at a point that lies between the extremes of its operands.
    is_equality: bool = False


def _torch(function: Function) -> Function:
    return lambda *xs: function(*(torch.from_numpy(np.array(x)) for x in xs)).numpy()


def tgamma(x: Any) -> Any:
    negative = x.signbit() & ((x == 0) | (x.floor() % 2 != 0))
    size = torch.where((x < 0) & (x == x.floor()), math.nan, x.lgamma().exp())
    return torch.where(negative, -size, size)


def erfcinv(x: Any) -> Any:
    return -torch.special.ndtri(x / 2) / math.sqrt(2)


def _truncated(a: Values, b: Values) -> Values:
    return (a - np.fmod(a, b)) // b


def _integer_power(a: Values, b: Values) -> Values:
    negative = b < 0
    return np.where(negative & (abs(a) != 1), 0, a ** np.where(negative, b & 1, b))


def _unsigned(x: Values) -> Values:
    return x.astype(f"u{x.itemsize}")


def _same(x: Values) -> Values:
    return x


def _float(name: str, ulps: float, kinds: str = "bifc", **traits: Any) -> Rule:
    function = globals().get(name) or getattr(torch, name)
    return Rule(traits.pop("arity", 1), kinds, _torch(function), ulps=ulps, **traits)


def _both(name: str, arity: int, kinds: str, **traits: Any) -> Rule:
    function = traits.pop("on_integers", None) or getattr(np, name)
    return Rule(arity, kinds, _torch(getattr(torch, name)), function, **traits)


_QUOTIENT: Any = {"singular": (1,), "has_formula": True}
_LOG: Any = {"coarse": (2**-20, 2**-20)}
_MODULO: Any = {"singular": (1,), "is_periodic": True}
_GAMMA: Any = {"singular": (0,), "is_periodic": True, "has_poles": True}
_INVERSE: Any = {"coarse": (2**-12, 2**-18), "is_confined": True}
_true_divide = _torch(torch.true_divide)

# fmt: off
RULES: dict[str, Rule] = {
    **{n: _float(n, 4, is_confined=True) for n in ("acos", "asin", "atanh")},
    **{n: _float(n, 4) for n in ("acosh", "asinh", "atan")},
    **{n: _float(n, 4) for n in ("expm1", "log10", "log1p")},
    # PyTorch's overflow where `exp` does, which is too early by a factor of two.
    **{n: Rule(1, "bifc", getattr(np, n), ulps=4) for n in ("cosh", "sinh")},
    **{n: _float(n, 4, is_periodic=True) for n in ("cos", "sin", "tan")},
    "exp": _float("exp", 5, coarse=(2**-16, 0)),
    "exp2": _float("exp2", 3),
    "log": _float("log", 2, **_LOG),
    "log2": _float("log2", 2, **_LOG),
    "tanh": _float("tanh", 4, coarse=(2**-13, 2**-20)),
    # PyTorch's may be wrong in the last bit.
    "sqrt": Rule(1, "bifc", np.sqrt, has_formula=True),
    "rsqrt": _float("rsqrt", 3, singular=(0,)),
    "reciprocal": _float("reciprocal", 0, singular=(0,), has_formula=True),
    "erf": _float("erf", 4, "bif", coarse=(2**-13, 2**-19)),
    "erfc": _float("erfc", 5, "bif"),
    "erfinv": _float("erfinv", 16, "bif", **_INVERSE),
    "erfcinv": _float("erfcinv", 16, "bif", floor=1, **_INVERSE),
    "lgamma": _float("lgamma", 16, "bif", floor=32, **_GAMMA),
    "tgamma": _float("tgamma", 1024, "bif", **_GAMMA),
    "frac": _float("frac", 0, "bif", is_periodic=True),
    **{n: _float(n, 0) for n in ("isfinite", "isinf", "isnan")},
    **{n: _float(n, 0, "bif") for n in ("isneginf", "isposinf")},
    **{n: _both(n, 1, "if", on_integers=_same) for n in ("ceil", "floor", "round", "trunc")},
    "abs": _both("abs", 1, "ifc", has_formula=True),
    "neg": _both("neg", 1, "ifc", on_integers=np.negative),
    "relu": _both("relu", 1, "if", on_integers=lambda x: np.maximum(x, 0)),
    "sign": _both("sign", 1, "if"),
    "signbit": _both("signbit", 1, "if", on_integers=lambda x: x < 0, singular=(0,)),
    "bitwise_not": _both("bitwise_not", 1, "bi"),

    "add": _both("add", 2, "bifc"),
    "sub": _both("sub", 2, "ifc", on_integers=np.subtract),
    "mul": _both("mul", 2, "bifc", on_integers=np.multiply, has_formula=True),
    "div": Rule(2, "ifc", _true_divide, _truncated, **_QUOTIENT),
    "truediv": Rule(2, "bifc", _true_divide, **_QUOTIENT),
    "floor_divide": _both("floor_divide", 2, "if", ulps=4, **_MODULO),
    "ceil_div": Rule(2, "i", None, lambda a, b: a // b + (a % b != 0)),
    "remainder": Rule(2, "if", np.remainder, np.remainder, **_MODULO),
    **dict.fromkeys(("fmod", "mod"), Rule(2, "if", np.fmod, np.fmod, **_MODULO)),
    "pow": _both("pow", 2, "ifc", on_integers=_integer_power, ulps=8, singular=(0,)),
    "atan2": _float("atan2", 4, "bif", arity=2, singular=(0, 1)),
    "copysign": _float("copysign", 0, "bif", arity=2, singular=(1,)),
    **{n: _both(n, 2, "bif") for n in ("maximum", "minimum", "fmax", "fmin")},
    "hypot": _float("hypot", 2, "bif", arity=2),
    "gcd": _both("gcd", 2, "i"),
    "eq": _both("eq", 2, "bifc", on_integers=np.equal, is_equality=True),
    "ne": _both("ne", 2, "bifc", on_integers=np.not_equal, is_equality=True),
    "lt": _both("lt", 2, "bif", on_integers=np.less),
    "le": _both("le", 2, "bif", on_integers=np.less_equal),
    "gt": _both("gt", 2, "bif", on_integers=np.greater),
    "ge": _both("ge", 2, "bif", on_integers=np.greater_equal),
    **{n: _both(n, 2, "bi") for n in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    **{n: _both(n, 2, "i") for n in ("bitwise_left_shift", "bitwise_right_shift")},
    "logical_right_shift": Rule(2, "i", None, lambda a, b: _unsigned(a) >> _unsigned(b)),
}
# fmt: on
#: Inside one op, a product may be fused into a sum, and a quotient need not be exact.
INNER_RULES = {
    "product": dataclasses.replace(RULES["mul"], ulps=0.5, is_exact_if_short=True),
    "quotient": dataclasses.replace(
        RULES["truediv"], ulps=2, coarse=(2**-21, 0), is_exact_if_short=True
    ),
}
_ALL_RULES = RULES | INNER_RULES
_ARITHMETIC = ("abs", "mul", "div", "truediv", *INNER_RULES)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
#: These first round their operands to the common type, if that has 16 bits.
ROUNDING = {*_COMPARISONS, "remainder", "fmod", "mod", "threshold"}


def narrowed(operands: Sequence[Estimate]) -> list[Estimate]:
    common = estimate.common_type(operands)
    is_half = common in (DataType.Half, DataType.BFloat16)
    return [estimate.cast(x, common) if is_half else x for x in operands]


def _any(masks: Sequence[Values]) -> Values:
    return functools.reduce(np.logical_or, masks, np.False_)


def _is_short(x: Values) -> Values:
    size = abs(x)
    return (x.astype(np.float32) == x) & ((size == 0) | (size > 2.0**-100))


def _may_be_whole(x: Estimate) -> Values:
    return (x.error > 0) & (abs(x.value - np.round(x.value)) <= x.error)


def _unfollowed(
    rule: Rule, operands: Sequence[Estimate], value: Values, spread: Values
) -> Values:
    """Where the extremes of the operands do not bound the result."""
    masks = [x.unknown for x in operands]
    for x in (operands[position] for position in rule.singular):
        straddles = abs(x.value) <= x.error
        masks.append(straddles & (x.error > 0) if x.is_given else straddles)
    if rule.is_periodic:
        period = np.minimum(abs(operands[1].value), 1) if rule.arity == 2 else 1
        masks += [error > period / 100 for error in (spread, operands[0].error)]
    if rule.has_poles:
        (x,) = operands
        masks.append(_may_be_whole(x) & (x.value < 0))
    if rule.is_confined:
        (x,) = operands
        masks.append(np.isnan(value) & (abs(x.value - 0.5) < x.error))
    if rule.is_equality:
        a, b = operands
        slack = a.error + b.error
        masks.append((slack > 0) & (abs(a.value - b.value) <= slack))
    return _any(masks)


def _on_floats(name: str, operands: Sequence[Estimate], is_coarse: bool) -> Estimate:
    rule, dtype = _ALL_RULES[name], operands[0].dtype
    ulp, tiny, greatest = estimate.limits(dtype)
    is_formula = dtypes.is_complex(dtype) and (rule.ulps > 0 or rule.has_formula)
    is_given = operands[0].is_given
    if is_formula:
        # Its roundings act as a small change of the operands, even across a branch cut.
        operands = [
            estimate.about(x.value, x.error + 4 * ulp * abs(x.value), dtype)
            for x in operands
        ]

    def evaluate(*values: Values) -> Values:
        assert rule.on_floats
        return np.asarray(rule.on_floats(*np.broadcast_arrays(*values)))

    value = evaluate(*(x.value for x in operands))
    inexact = _any([x.error > 0 for x in operands])
    corners = itertools.product(*(x.extremes() for x in operands))
    spread = estimate.spread(value, [evaluate(*c) for c in corners if inexact.any()])
    unknown = _unfollowed(rule, operands, value, spread) | np.isinf(spread)
    if name == "tanh" and is_formula:
        # It is `tan` along the imaginary axis, and flat on either side.
        (x,) = operands
        unknown = unknown | (x.error > 0.01) & (abs(x.value.real) <= x.error)
    if name == "acosh" and is_formula and not is_given:
        # Its branch cut runs through zero, where only a sign tells the sides apart.
        unknown = unknown | (operands[0].value == 0)
    if name in ("signbit", "copysign"):
        unknown = unknown | np.isnan(operands[-1].value)
    if name == "product":
        # Fused into a sum, a product does not overflow by itself.
        is_finite = ~_any([~np.isfinite(x.value) for x in operands])
        unknown = unknown | is_finite & (abs(value) > greatest)
    if name == "pow" and not is_formula:
        # PyTorch takes a root where the exponent is a constant, which differs here.
        base, exponent = (x.value for x in operands)
        unknown = unknown | (abs(exponent) == 0.5) & np.isin(base, (-np.inf, 0))
        # A negative base gives NaN, but for a whole exponent.
        unknown = unknown | (base < 0) & _may_be_whole(operands[1])
    if value.dtype == bool:
        return estimate.exactly(value, DataType.Bool, unknown)

    size = np.where(np.isfinite(value), abs(value) + spread, 0)
    if is_formula:
        sizes = [size, *(abs(x.value) for x in operands)]
        extreme = [
            (s > _COMPLEX_RANGE) | (s > 0) & (s < 1 / _COMPLEX_RANGE) for s in sizes
        ]
        floor = 0 if name in _ARITHMETIC else 1
        error = 2 * spread + _COMPLEX_ULPS * ulp * (size + floor)
        dtype = promotion.real_type(dtype) if name == "abs" else dtype
        return estimate.about(value, error, dtype, unknown | _any(extreme))

    rounding = ulp * max(rule.ulps, 0.5) * size + ulp * rule.floor + tiny
    if is_coarse and dtype is DataType.Float:
        rounding = rounding + rule.coarse[0] * size + rule.coarse[1]
    if not rule.ulps:
        value = np.where(inexact, value, estimate.rounded(value, dtype))
        rounding = np.where(inexact, rounding, 0)
    elif rule.is_exact_if_short:
        short = _is_short(value) & ~_any([~_is_short(x.value) for x in operands])
        rounding = np.where(short & ~inexact, 0, rounding)
    error = np.where(np.isfinite(value), spread + rounding, 0)
    return estimate.about(value, error, dtype, unknown)


def apply(name: str, *arguments: Estimate | complex, is_coarse: bool) -> Estimate:
    rule, operands = _ALL_RULES[name], [estimate.of(x) for x in arguments]
    operands = narrowed(operands) if name in ROUNDING else operands
    is_scalar = all(x.is_scalar for x in operands)
    dtype = dtypes.compute_type(estimate.common_type(operands))
    if dtypes.kind(dtype).name[0].lower() not in rule.kinds:
        raise ValueError(f"{name} does not take {dtype}")
    if dtypes.kind(dtype) < Kind.FLOAT and rule.on_integers:
        # A comparison wraps neither a scalar, nor a UInt64 beside a signed type.
        is_wide = dtype is DataType.Int
        values = [
            x.value
            if name in _COMPARISONS and (x.is_scalar or is_wide)
            else x.value.astype(dtype.value)
            for x in operands
        ]
        value = np.asarray(rule.on_integers(*np.broadcast_arrays(*values)))
        dtype = DataType.Bool if value.dtype == bool else dtype
        result = estimate.exactly(value, dtype, _any([x.unknown for x in operands]))
    else:
        if dtypes.kind(dtype) < Kind.FLOAT:
            dtype = DataType.Double if is_scalar else DataType.Float
        result = _on_floats(
            name, [estimate.cast(x, dtype) for x in operands], is_coarse
        )
    return dataclasses.replace(result, is_scalar=is_scalar)
