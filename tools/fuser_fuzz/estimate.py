# Values in float64, with a bound on how far a right kernel can be from each.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The reference is a running error analysis. Each op adds its documented rounding to
what its operands' errors can cause. So a tolerance is 0 where a result is exact, grows
under cancellation, and is infinite where nothing follows: a comparison of two numbers
that are closer than their errors, or a sum that overflows in some orders."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from fuser import DataType
from fuser._private import dtypes
from fuser._private.dtypes import Kind

from fuser_fuzz import promotion

Values: TypeAlias = Any
UNKNOWN = np.inf


@dataclasses.dataclass(frozen=True)
class Estimate:
    dtype: DataType
    #: In float64 or complex128; integers and bools keep their type.
    value: Values
    #: For each element. It is 0 or `UNKNOWN` for an integer, an infinity or a NaN.
    error: Values
    is_scalar: bool = False
    #: Whether its bits are an input's. If not, a zero may have either sign.
    is_given: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def kind(self) -> Kind:
        return dtypes.kind(self.dtype)

    @property
    def unknown(self) -> Values:
        return np.isinf(self.error)

    def __index__(self) -> int:
        return int(self.value)

    def moved(self, move: Callable[[Values], Values]) -> Estimate:
        """The result of an op that only rearranges elements."""
        value, error = np.asarray(move(self.value)), np.asarray(move(self.error))
        return Estimate(self.dtype, value, error, is_given=self.is_given)

    def extremes(self) -> list[Values]:
        """The values at the edge of the error."""
        if self.kind < Kind.FLOAT or not self.error.any():
            return [self.value]
        error = np.where(self.unknown, 0, self.error)
        steps = (1, -1, 1j, -1j) if self.kind is Kind.COMPLEX else (1, -1)
        return [np.where(error > 0, self.value + s * error, self.value) for s in steps]


def numpy_type(dtype: DataType) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, dtype.value, dtype.value))


def limits(dtype: DataType) -> tuple[float, float, float]:
    """An ulp as a share of its value, the least normal number, and the greatest."""
    info = ml_dtypes.finfo(numpy_type(promotion.real_type(dtype)))  # type: ignore[no-untyped-call]
    # In float64 the reference rounds as much as the kernel does.
    share = 2 if info.bits == 64 else 1
    return float(info.eps) * share, float(info.smallest_normal), float(info.max)


def rounded(value: Values, dtype: DataType) -> Values:
    """`value` as `dtype` holds it, in the form that an `Estimate` keeps."""
    value = np.asarray(value)
    if dtypes.kind(dtype) < Kind.FLOAT:
        return value.astype(numpy_type(dtype), copy=False)
    # Narrow floats convert to and from float32 alone.
    for step in (dtypes.compute_type(dtype), dtype):
        value = value.astype(numpy_type(step), copy=False)
    return value.astype(complex if dtypes.is_complex(dtype) else float, copy=False)


def exactly(value: Values, dtype: DataType, unknown: Values = False) -> Estimate:
    value = rounded(value, dtype)
    return Estimate(dtype, value, np.where(unknown, UNKNOWN, np.zeros(value.shape)))


def given(value: Values, dtype: DataType, is_scalar: bool = False) -> Estimate:
    estimate = exactly(value, dtype)
    return dataclasses.replace(estimate, is_scalar=is_scalar, is_given=True)


def of(operand: Estimate | complex) -> Estimate:
    if isinstance(operand, Estimate):
        return operand
    return given(operand, promotion.of_number(operand), is_scalar=True)


def about(
    value: Values, error: Values, dtype: DataType, unknown: Values = False
) -> Estimate:
    """The result of an op that computes in `dtype`, where it may overflow."""
    ulp, _, greatest = limits(dtype)
    size = np.abs(value)
    error = np.where(unknown | np.isnan(error), UNKNOWN, error)
    if dtypes.is_complex(dtype):
        error = np.where(size + error < greatest, error, UNKNOWN)
    elif (large := np.isfinite(value) & (size + error > greatest)).any():
        surely = large & (size - error > greatest * (1 + ulp))
        value = np.where(surely, np.copysign(np.inf, value), value)
        error = np.where(surely, 0, np.where(large, UNKNOWN, error))
    return Estimate(dtype, np.asarray(value), error + np.zeros(size.shape))


def distance(a: Values, b: Values) -> Values:
    """0 between NaNs, and `UNKNOWN` between different integers or kinds of float."""
    if a.dtype.kind in "biu":
        return np.where(a == b, 0, UNKNOWN)
    gap = np.abs(a - b)
    if np.isfinite(gap).all():
        return gap
    same = (a == b) | np.isnan(a) & np.isnan(b)
    return np.where(same, 0, np.where(np.isnan(gap), UNKNOWN, gap))


def spread(value: Values, others: Sequence[Values]) -> Values:
    """The distance to the farthest of `others`."""
    result = np.zeros(value.shape)
    for other in others:
        result = np.maximum(result, distance(value, other))
    return result


def common_type(operands: Sequence[Estimate]) -> DataType:
    tensors = [x for x in operands if not x.is_scalar]
    return promotion.result_type(
        (x.dtype for x in tensors if x.shape),
        (x.dtype for x in tensors if not x.shape),
        (x.dtype for x in operands if x.is_scalar),
    )


def _saturated(value: Values, dtype: DataType) -> Values:
    """Truncated to an integer of at least 32 bits. A narrower type takes its low bits."""
    wide = dtype if dtypes.width(dtype) >= 32 else DataType.Int32
    low, high = (np.array(end, wide.value) for end in dtypes.integer_range(wide))
    is_high = value >= float(int(high) + 1)
    inside = np.where(is_high | np.isnan(value), 0, np.maximum(value, low))
    return np.where(is_high, high, inside.astype(wide.value))


def cast(operand: Estimate | complex, dtype: DataType) -> Estimate:
    x, kind = of(operand), dtypes.kind(dtype)
    if x.dtype is dtype:
        return x
    value = x.value if kind in (Kind.BOOL, Kind.COMPLEX) else x.value.real
    if kind is Kind.BOOL:
        result = exactly(value != 0, dtype, (x.error > 0) & ~(abs(value) > x.error))
    elif x.kind < Kind.FLOAT:
        result = exactly(value, dtype, x.unknown)
    elif kind is Kind.INTEGER:
        whole = _saturated(value, dtype)
        others = [_saturated(extreme.real, dtype) for extreme in x.extremes()]
        unknown = x.unknown | (spread(whole, others) > 0)
        result = exactly(whole, dtype, unknown)
    elif kind is Kind.COMPLEX and x.error.any():
        slack = np.where(x.error > 0, abs(value) * limits(dtype)[0], 0)
        result = about(value + 0j, x.error + slack, dtype)
    else:
        # Rounding is monotonic, so it keeps a value between its rounded extremes.
        value = rounded(value, dtype)
        others = [rounded(e.real, dtype) for e in x.extremes() if x.error.any()]
        error = np.where(x.unknown, UNKNOWN, spread(value, others))
        result = Estimate(dtype, value, error)
    return dataclasses.replace(result, is_scalar=x.is_scalar, is_given=x.is_given)
