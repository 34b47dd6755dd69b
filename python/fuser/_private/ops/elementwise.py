# The unary, binary and ternary ops: a promotion rule and a formula each.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import enum
import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from fuser._private import builder, complex_numbers, dtypes, formulas, sizes
from fuser._private.complex_numbers import Complex, choose
from fuser._private.dtypes import DataType, Kind
from fuser._private.elements import Element, select
from fuser._private.errors import DefinitionError
from fuser._private.graph import quote
from fuser._private.ops.table import OPS, Op, Operand, op
from fuser._private.values import ScalarValue, Size, TensorValue, Value


class Promotion(enum.Enum):
    """The type that an op converts its operands to."""

    DEFAULT = "their common type, at least float32 if it is a float"
    FLOAT = "the same, and integers become float32"
    ROUNDED = "as DEFAULT, after each is rounded to their common type"
    COMPARE = "as ROUNDED, and integers are widened until the constants fit"
    INTEGER = "their common type, which must not be a float"
    LOGICAL = "bool"
    EXACT = "their common type, which must be a float"


def promoted(rule: Promotion, operands: Sequence[Value]) -> DataType:
    if rule is Promotion.LOGICAL:
        return DataType.Bool
    dtype = builder.result_type(operands)
    if rule is Promotion.INTEGER and dtypes.kind(dtype) > Kind.INTEGER:
        raise DefinitionError(f"expected integers or bools, but got {dtype}")
    if rule is Promotion.EXACT:
        if not dtypes.is_float(dtype) or dtypes.width(dtype) < 16:
            raise DefinitionError(
                f"expected floats of 16 bits or more, but got {dtype}"
            )
        return dtype
    if rule is Promotion.FLOAT and dtypes.kind(dtype) < Kind.FLOAT:
        on_tensors = any(isinstance(x, TensorValue) for x in operands)
        return DataType.Float if on_tensors else DataType.Double
    if rule is Promotion.COMPARE and dtypes.kind(dtype) is Kind.INTEGER:
        low, high = dtypes.integer_range(dtype)
        for x in operands:
            if isinstance(x, ScalarValue) and not (
                x.constant is not None and low <= x.constant <= high
            ):
                dtype = dtypes.promote(dtype, x.dtype)
    return dtypes.compute_type(dtype)


def _on_sizes(name: str, operands: Sequence[Value]) -> ScalarValue | None:
    """Keeps arithmetic on sizes in the form that the size passes understand."""
    scalars = [x for x in operands if isinstance(x, ScalarValue)]
    if len(scalars) != 2 or len(operands) != 2:
        return None
    for x in scalars:
        if x.dtype is not DataType.Int or x.constant is None and not x.is_index:
            return None
    a, b = map(sizes.of_scalar, scalars)
    result: Size
    if name in ("add", "sub", "mul", "minimum", "maximum"):
        result = getattr(sizes, name)(a, b)
    elif not isinstance(b, int) or b <= 0:
        return None
    elif name == "floor_divide" or name == "div" and sizes.is_nonnegative(a):
        result = sizes.floor_divide(a, b)
    elif name == "ceil_div":
        result = sizes.floor_divide(sizes.add(a, b - 1), b)
    else:
        return None
    if isinstance(result, int):
        return builder.constant(scalars[0].graph, result, DataType.Int)
    return result


def _across_signs(compare: Callable[..., Element]) -> Callable[..., Element]:
    """Compares a UInt64 with a signed integer, though no type holds both."""

    def formula(*terms: Element) -> Element:
        signed = next(x for x in terms if not x.is_unsigned)
        if_negative = compare(*(x if x is signed else signed.like(0) for x in terms))
        otherwise = compare(*(x.to(DataType.UInt64) for x in terms))
        return select(signed < 0, if_negative, otherwise)

    return formula


# Each op as a function of IR values and numbers, for ops that are made of others.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _define(
    name: str,
    rule: Promotion,
    formula: Callable[..., Any],
    summary: str,
    complex_too: bool = False,
    parameters: Sequence[str] = (),
) -> None:
    parameters = parameters or list(inspect.signature(formula).parameters)

    def function(*given: Any) -> Any:
        graph = next(x.graph for x in given if isinstance(x, Value))
        operands = [
            x if isinstance(x, Value) else builder.constant(graph, x) for x in given
        ]
        if size := _on_sizes(name, operands):
            return size
        dtype = promoted(rule, operands)
        if (
            rule is Promotion.COMPARE
            and dtype is DataType.Int
            and any(x.dtype is DataType.UInt64 for x in operands)
        ):
            return builder.apply(_across_signs(formula), *operands)
        # A bfloat16 tensor of 0.1 equals the number 0.1, as it does in PyTorch.
        common = builder.result_type(operands)
        is_half = common in (DataType.Half, DataType.BFloat16)
        if is_half and rule in (Promotion.ROUNDED, Promotion.COMPARE):
            operands = [builder.cast(x, common) for x in operands]
        converted = (complex_numbers.cast(x, dtype) for x in operands)
        return complex_numbers.apply(formula, *converted)

    def by_keyword(**given: Value) -> Any:
        return function(*given.values())

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(p, kind, annotation="Operand") for p in parameters],
        return_annotation="Operand",
    )
    group = {1: "Unary", 2: "Binary"}.get(len(parameters), "Ternary")
    on_complex = by_keyword if complex_too else None
    OPS[name] = Op(name, group, by_keyword, signature, summary, on_complex=on_complex)
    FUNCTIONS[name] = function


def _math(name: str) -> Callable[..., Any]:
    return lambda arg: arg.math(name)


def _rounding(name: str) -> Callable[..., Any]:
    return lambda arg: arg.math(name) if arg.is_float else arg


def _either_part(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda arg: (
        test(arg.re) | test(arg.im) if isinstance(arg, Complex) else test(arg)
    )


def _sigmoid(arg: Any) -> Any:
    return arg.like(1).over(1 + (-arg).math("exp"))


def _gelu(arg: Any) -> Any:
    return arg * 0.5 * ((arg * math.sqrt(0.5)).math("erf") + 1)


def _tanh_gelu(arg: Any) -> Any:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
    scale = -2 * math.sqrt(2 / math.pi)
    return arg.over(1 + (arg * (arg * arg).fma(0.044715 * scale, scale)).math("exp"))


def _sign(arg: Any) -> Any:
    return select(arg > 0, arg.like(1), select(arg < 0, arg.like(-1), 0))


def _divide(lhs: Any, rhs: Any) -> Any:
    return lhs / rhs if lhs.is_float else formulas.divide(lhs, rhs)


def _power(lhs: Any, rhs: Any) -> Any:
    return lhs.power(rhs) if isinstance(lhs, Complex) else formulas.power(lhs, rhs)


def _ceil_div(lhs: Any, rhs: Any) -> Any:
    inexact = formulas.fmod(lhs, rhs).ne(0).to(lhs.dtype)
    return formulas.floor_divide(lhs, rhs) + inexact


def _right_shift(lhs: Any, rhs: Any) -> Any:
    return formulas.shift(lhs, rhs, "arith.shrui" if lhs.is_unsigned else "arith.shrsi")


def _lerp(start: Any, end: Any, weight: Any) -> Any:
    # Each end is exact at its own weight.
    gap = end - start
    return choose(
        abs(weight) < 0.5, weight.fma(gap, start), (-gap).fma(1 - weight, end)
    )


_is_infinite = _either_part(lambda x: abs(x).eq(math.inf))
_not_finite = _either_part(lambda x: ~formulas.is_finite(x))
_DEFAULT, _FLOAT, _ROUNDED, _COMPARE, _INTEGER, _LOGICAL, _EXACT = Promotion
_PAIR = ("lhs", "rhs")
_real = _define
_any = functools.partial(_define, complex_too=True)
_real_pair = functools.partial(_real, parameters=_PAIR)
_any_pair = functools.partial(_any, parameters=_PAIR)

for _name, _summary in {
    "acos": "The inverse cosine.",
    "acosh": "The inverse hyperbolic cosine.",
    "asin": "The inverse sine.",
    "asinh": "The inverse hyperbolic sine.",
    "atan": "The inverse tangent.",
    "atanh": "The inverse hyperbolic tangent.",
    "cos": "The cosine.",
    "cosh": "The hyperbolic cosine.",
    "exp": "e to the power.",
    "exp2": "2 to the power.",
    "expm1": "`exp(arg) - 1`, accurate near 0.",
    "log": "The natural logarithm.",
    "log10": "The logarithm to base 10.",
    "log1p": "`log(1 + arg)`, accurate near 0.",
    "log2": "The logarithm to base 2.",
    "rsqrt": "`1 / sqrt(arg)`.",
    "sin": "The sine.",
    "sinh": "The hyperbolic sine.",
    "sqrt": "The square root.",
    "tan": "The tangent.",
    "tanh": "The hyperbolic tangent.",
}.items():
    _any(_name, _FLOAT, _math(_name), _summary)

# fmt: off
_any("abs", _DEFAULT, lambda arg: abs(arg), "The magnitude.")
_any("neg", _DEFAULT, lambda arg: -arg, "The negative.")
_any("reciprocal", _FLOAT, lambda arg: 1 / arg, "`1 / arg`.")
_any("sigmoid", _FLOAT, _sigmoid, "`1 / (1 + exp(-arg))`.")
_real("silu", _FLOAT, lambda arg: arg.over(1 + (-arg).math("exp")), "`arg * sigmoid(arg)`.")
_real("gelu", _FLOAT, _gelu, "GELU, through `erf`.")
_real("tanh_gelu", _FLOAT, _tanh_gelu, "GELU's tanh approximation.")
_real("relu", _DEFAULT, lambda arg: arg.maximum(0), "`maximum(arg, 0)`.")
_real("erf", _FLOAT, _math("erf"), "The error function.")
_real("erfc", _FLOAT, _math("erfc"), "`1 - erf(arg)`, accurate in the tail.")
_real("erfinv", _FLOAT, formulas.erfinv, "The inverse of `erf`.", parameters=["arg"])
_real("erfcinv", _FLOAT, formulas.erfcinv, "The inverse of `erfc`.", parameters=["arg"])
_real("lgamma", _FLOAT, formulas.lgamma, "`log(abs(tgamma(arg)))`.", parameters=["arg"])
_real("tgamma", _FLOAT, formulas.tgamma, "The gamma function.", parameters=["arg"])
_real("ceil", _DEFAULT, _rounding("ceil"), "Rounds up.")
_real("floor", _DEFAULT, _rounding("floor"), "Rounds down.")
_real("round", _DEFAULT, _rounding("roundeven"), "Rounds to nearest, ties to even.")
_real("trunc", _DEFAULT, _rounding("trunc"), "Rounds toward zero.")
_real("frac", _FLOAT, lambda arg: arg - arg.math("trunc"), "`arg - trunc(arg)`.")
_real("sign", _DEFAULT, _sign, "-1, 0 or 1; 0 for NaN.")
_real("signbit", _DEFAULT, formulas.sign_bit, "Whether the sign is set.", parameters=["arg"])
_any("isfinite", _FLOAT, lambda arg: ~_not_finite(arg), "Neither infinite nor NaN.")
_any("isinf", _FLOAT, _is_infinite, "Whether it is infinite.")
_any("isnan", _FLOAT, lambda arg: arg.isnan(), "Whether it is NaN.")
_real("isneginf", _FLOAT, lambda arg: arg.eq(-math.inf), "Whether it is -inf.")
_real("isposinf", _FLOAT, lambda arg: arg.eq(math.inf), "Whether it is +inf.")
_any("logical_not", _LOGICAL, lambda arg: ~arg, "Whether it is zero.")
_real("bitwise_not", _INTEGER, lambda arg: ~arg, "Flips every bit.")

_any_pair("add", _DEFAULT, operator.add, "The sum.")
_any_pair("sub", _DEFAULT, operator.sub, "The difference.")
_any_pair("mul", _DEFAULT, operator.mul, "The product.")
_any_pair("div", _DEFAULT, _divide, "The quotient; that of integers is truncated.")
_any_pair("truediv", _FLOAT, operator.truediv, "The quotient, as a float.")
_real_pair("floor_divide", _DEFAULT, formulas.floor_divide, "Python's `//`.")
_real_pair("ceil_div", _INTEGER, _ceil_div, "The quotient, rounded up.")
_real_pair("remainder", _ROUNDED, formulas.remainder, "Python's `%`.")
_real_pair("fmod", _ROUNDED, formulas.fmod, "The remainder with the sign of `lhs`.")
_real_pair("mod", _ROUNDED, formulas.fmod, "C's `%`, which is `fmod`.")
_any_pair("pow", _DEFAULT, _power, "`lhs` to the power `rhs`.")
_real_pair("atan2", _FLOAT, lambda y, x: y.math("atan2", x), "The angle of (`rhs`, `lhs`).")
_real_pair("copysign", _FLOAT, lambda a, b: a.math("copysign", b), "`lhs` with the sign of `rhs`.")
_real_pair("nextafter", _EXACT, formulas.next_after, "The next float after `lhs`, toward `rhs`.")
_real_pair("maximum", _DEFAULT, lambda a, b: a.maximum(b), "The greater; NaN if either is.")
_real_pair("minimum", _DEFAULT, lambda a, b: a.minimum(b), "The lesser; NaN if either is.")
_real_pair("fmax", _DEFAULT, lambda a, b: a.arith("maxnumf", "maxsi", "maxui", b), "The greater; if one is NaN, the other.")
_real_pair("fmin", _DEFAULT, lambda a, b: a.arith("minnumf", "minsi", "minui", b), "The lesser; if one is NaN, the other.")
_real_pair("hypot", _FLOAT, formulas.hypot, "`sqrt(lhs**2 + rhs**2)`, without overflow.")
_real_pair("gcd", _INTEGER, formulas.gcd, "The greatest common divisor.")
_any_pair("eq", _COMPARE, lambda a, b: a.eq(b), "`lhs == rhs`.")
_any_pair("ne", _COMPARE, lambda a, b: a.ne(b), "`lhs != rhs`.")
_real_pair("lt", _COMPARE, operator.lt, "`lhs < rhs`.")
_real_pair("le", _COMPARE, operator.le, "`lhs <= rhs`.")
_real_pair("gt", _COMPARE, operator.gt, "`lhs > rhs`.")
_real_pair("ge", _COMPARE, operator.ge, "`lhs >= rhs`.")
_any_pair("logical_and", _LOGICAL, operator.and_, "Whether both are nonzero.")
_any_pair("logical_or", _LOGICAL, operator.or_, "Whether either is nonzero.")
_any_pair("logical_xor", _LOGICAL, operator.xor, "Whether just one is nonzero.")
_real_pair("bitwise_and", _INTEGER, operator.and_, "`lhs & rhs`.")
_real_pair("bitwise_or", _INTEGER, operator.or_, "`lhs | rhs`.")
_real_pair("bitwise_xor", _INTEGER, operator.xor, "`lhs ^ rhs`.")
_real_pair("bitwise_left_shift", _INTEGER, lambda a, b: formulas.shift(a, b, "arith.shli"), "`lhs << rhs`.")
_real_pair("bitwise_right_shift", _INTEGER, _right_shift, "`lhs >> rhs`, keeping the sign.")
_real_pair("logical_right_shift", _INTEGER, lambda a, b: formulas.shift(a, b, "arith.shrui"), "`lhs >> rhs`, filling with zeros.")

_any("fma", _DEFAULT, lambda lhs, rhs, term: lhs.fma(rhs, term), "`lhs * rhs + term`, rounded once.")
_any("add_alpha", _DEFAULT, lambda lhs, rhs, alpha: rhs.fma(alpha, lhs), "`lhs + alpha * rhs`.")
_any("sub_alpha", _DEFAULT, lambda lhs, rhs, alpha: rhs.fma(-alpha, lhs), "`lhs - alpha * rhs`.")
_any("addcmul", _DEFAULT, lambda arg, lhs, rhs, alpha: (alpha * lhs).fma(rhs, arg), "`arg + alpha * lhs * rhs`.")
_any("lerp", _FLOAT, _lerp, "`start + weight * (end - start)`.")
_real("threshold", _ROUNDED, lambda arg, threshold, value: select(arg <= threshold, value, arg), "`value` where `arg <= threshold`, else `arg`.")
# fmt: on

add, sub, mul, truediv = (FUNCTIONS[n] for n in ("add", "sub", "mul", "truediv"))


def _flagged(name: str, flags: str, x: Value, y: Value) -> Any:
    dtype = promoted(Promotion.FLOAT, (x, y))
    operands = (builder.cast(operand, dtype) for operand in (x, y))
    return builder.apply(lambda a, b: a.op(name, b, flags=flags), *operands)


def share(total: Value, count: Value) -> Any:
    """The quotient that ends a reduction. It is within 2 ulp, and exact if it can be."""
    return _flagged("arith.divf", "arcp", total, count)


def estimate(x: Value, y: Value) -> Any:
    """A quotient within 4 ulp."""
    return _flagged("arith.divf", "afn", x, y)


def terms(x: Value, y: Value) -> Any:
    """Products that only a sum reads, and that it need not round first."""
    return _flagged("arith.mulf", "contract", x, y)


def choose_exactly(condition: Value, x: Value, y: Value, dtype: DataType) -> Any:
    """`where`, with a result of the given type."""
    choices = (complex_numbers.cast(choice, dtype) for choice in (x, y))
    return complex_numbers.apply(choose, condition, *choices)


@op("Ternary")
def where(condition: Operand, x: Operand, y: Operand) -> Operand:
    """`x` where `condition` holds, else `y`."""
    if condition.dtype is not DataType.Bool:
        raise DefinitionError(f"the condition must be Bool, but is {condition.dtype}")
    dtype = promoted(Promotion.DEFAULT, (x, y))
    is_untyped = not any(
        choice.dtype is DataType.Double
        and not (isinstance(choice, ScalarValue) and choice.is_literal)
        for choice in (x, y)
    )
    if is_untyped and dtype is DataType.Double and isinstance(condition, TensorValue):
        dtype = DataType.Float
    return choose_exactly(condition, x, y, dtype)


@op("Ternary")
def clamp(
    arg: Operand, min: Operand | None = None, max: Operand | None = None
) -> Operand:
    """`minimum(maximum(arg, min), max)`."""
    if min is not None:
        arg = FUNCTIONS["maximum"](arg, min)
    return arg if max is None else FUNCTIONS["minimum"](arg, max)


@op("Unary")
def cast(arg: Operand, dtype: DataType) -> Operand:
    """Converts to `dtype`. A float becomes an integer by truncation."""
    return complex_numbers.cast(arg, dtype)


@op("Unary")
def set_(arg: Operand) -> Operand:
    """A copy, which a schedule can place on its own."""
    if not isinstance(arg, TensorValue):
        return arg
    return builder.view("copy", arg, "", arg.sizes)


@op("Unary")
def segment_set(arg: Operand) -> Operand:
    """`set`. Fuser chooses its own cuts between kernels."""
    return set_(arg)


@op("Unary")
def print_(arg: TensorValue, label: str = "") -> TensorValue:
    """`arg`, whose elements the kernel prints as it computes them."""
    result = TensorValue(arg.graph, arg.dtype, arg.sizes)
    text = f"fuser.print {quote(label or str(arg.name))} {arg.ref} : {arg.type}"
    arg.graph.add(text, result)
    return result


@op("Unary")
def real(arg: Operand) -> Operand:
    """The real part."""
    return arg.parts[0] if arg.parts else arg


@op("Unary")
def imag(arg: Operand) -> Operand:
    """The imaginary part."""
    return complex_numbers.parts(arg)[1]


@op("Unary")
def isreal(arg: Operand) -> Operand:
    """Whether the imaginary part is zero."""
    return FUNCTIONS["eq"](imag(arg), 0)


@op("Unary")
def conj(arg: Operand) -> Operand:
    """The complex conjugate."""
    return complex_numbers.apply(Complex.conj, arg) if arg.parts else arg


@op("Binary")
def complex_(real: Operand, imag: Operand) -> Operand:
    """The complex number with these parts."""
    dtype = promoted(Promotion.FLOAT, (real, imag))
    result = complex_numbers.pair(builder.cast(real, dtype), builder.cast(imag, dtype))
    if isinstance(result, TensorValue):
        # There may be no op that reads both parts.
        shapes = [part.sizes for part in result.parts if isinstance(part, TensorValue)]
        for axis, pair in enumerate(zip(*shapes)):
            message = f"the parts have sizes {{0}} and {{1}} on axis {axis}"
            sizes.check(result.graph, pair[0], "eq", pair[1], message)
    return result
