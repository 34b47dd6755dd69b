# The reference for reductions, scans and sorts along the last axis.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from fuser import DataType
from fuser._private.dtypes import Kind

from fuser_fuzz import estimate
from fuser_fuzz.estimate import Estimate, Values

#: Applies a binary function along the last axis.
Fold = Callable[[np.ufunc, Values], Values]


def reduce(function: np.ufunc, x: Values) -> Values:
    return np.asarray(function.reduce(x, -1, dtype=x.dtype))


def scan(function: np.ufunc, x: Values) -> Values:
    return function.accumulate(x, -1, dtype=x.dtype)


def _chain(x: Estimate) -> float:
    """The relative error of combining a row in any order.

    That is an ulp for each term. Past 1,024 terms such a bound would soon pass anything,
    so it grows as a random walk does. The 16 are for a running maximum's rescalings.
    """
    count = x.shape[-1]
    return (min(count, 32 * math.sqrt(count)) + 16) * estimate.limits(x.dtype)[0]


def _finite_sizes(x: Estimate, other: float) -> Values:
    return np.where(np.isfinite(x.value), abs(x.value), other)


def _is_exact(x: Estimate, fold: Fold, step: float, largest: Values) -> Values:
    """Whether the terms are multiples of `step`, and so is all up to `largest`."""
    on_grid = (np.round(x.value / step) * step == x.value) & (x.error == 0)
    return fold(np.logical_and, on_grid) & (
        largest * estimate.limits(x.dtype)[0] < step
    )


def total(x: Estimate, fold: Fold) -> Estimate:
    value = fold(np.add, x.value)
    unknown = fold(np.logical_or, x.unknown)
    if x.kind < Kind.FLOAT:
        return estimate.exactly(value, x.dtype, unknown)
    carried = fold(np.add, x.error)
    largest = fold(np.add, _finite_sizes(x, 0)) + carried
    exact = _is_exact(x, fold, 1, largest) | _is_exact(x, fold, 2**-8, largest)
    error = np.where(exact | ~np.isfinite(value), 0, carried + _chain(x) * largest)
    overflows = largest > estimate.limits(x.dtype)[2] / 2
    return estimate.about(value, error, x.dtype, unknown | overflows)


def product(x: Estimate, fold: Fold) -> Estimate:
    value = fold(np.multiply, x.value)
    unknown = fold(np.logical_or, x.unknown)
    if x.kind < Kind.FLOAT:
        return estimate.exactly(value, x.dtype, unknown)
    _, tiny, greatest = estimate.limits(x.dtype)
    sizes = _finite_sizes(x, 1)
    # The partial products of some order.
    largest = fold(np.multiply, np.maximum(sizes + x.error, 1))
    least = fold(np.multiply, np.where(sizes > 0, np.minimum(sizes, 1), 1))
    upper = fold(np.multiply, sizes + x.error)
    error = upper - fold(np.multiply, sizes) + 2 * _chain(x) * upper
    special = ~np.isfinite(value)
    error = np.where(special | _is_exact(x, fold, 1, largest), 0, error)
    unknown = unknown | (largest > greatest / 2) | (least < 2 * tiny)
    unknown |= special & fold(np.logical_or, x.error > 0)
    return estimate.about(value, error, x.dtype, unknown)


def _monotonic(
    x: Estimate, function: Callable[[Values], Values], unknown: Values
) -> Estimate:
    value = function(x.value)
    others = [function(extreme) for extreme in x.extremes() if x.error.any()]
    error = np.where(unknown, estimate.UNKNOWN, estimate.spread(value, others))
    return Estimate(x.dtype, value, error)


def extreme(x: Estimate, fold: Fold, function: np.ufunc) -> Estimate:
    return _monotonic(x, lambda v: fold(function, v), fold(np.logical_or, x.unknown))


def moments(x: Estimate) -> tuple[Estimate, Estimate]:
    """The mean, and the sum of squared deviations, by Chan's bound on Welford."""
    count = x.shape[-1]
    _, tiny, greatest = estimate.limits(x.dtype)
    mean = x.value.sum(-1) / count
    deviations = (abs(x.value - mean[..., None]) ** 2).sum(-1)
    squares = ((_finite_sizes(x, 0) + x.error) ** 2).sum(-1)
    carried = (x.error**2).sum(-1)
    drift = _chain(x) * np.sqrt(squares / count)
    error = 2 * np.sqrt(deviations * carried) + carried + count * (drift**2 + tiny)
    error += 2 * _chain(x) * np.sqrt(deviations * squares)
    unknown = np.isinf(x.value).any(-1) | ~(squares < greatest / 8) | (count == 0)
    drift += x.error.sum(-1) / count + count * tiny
    return (
        estimate.about(mean, np.where(np.isnan(mean), 0, drift), x.dtype, unknown),
        estimate.about(
            deviations, np.where(np.isnan(mean), 0, error), x.dtype, unknown
        ),
    )


def _order(value: Values, descending: bool) -> Values:
    """Stable in either direction. NumPy puts NaN last, and takes -0.0 for 0.0."""
    if not descending:
        return np.argsort(value, -1, kind="stable")
    return value.shape[-1] - 1 - _order(value[..., ::-1], False)[..., ::-1]


def sort(x: Estimate, descending: bool) -> tuple[Estimate, Estimate]:
    """An index is known where no other element can be taken for its own."""
    order = _order(x.value, descending)
    unknown = x.unknown.any(-1, keepdims=True)
    step = -1 if descending else 1
    values = _monotonic(x, lambda v: np.sort(v, -1)[..., ::step], unknown)
    if x.kind is Kind.FLOAT and x.error.any():
        value, error = (np.take_along_axis(v, order, -1) for v in (x.value, x.error))
        before = np.fmax.accumulate(step * value + error, -1)[..., :-1]
        after = np.fmin.accumulate((step * value - error)[..., ::-1], -1)[..., -2::-1]
        touches = (before >= after) & x.error.any(-1, keepdims=True)
        edge = np.zeros_like(unknown)
        unknown = unknown | np.concatenate([edge, touches], -1)
        unknown |= np.concatenate([touches, edge], -1)
    return values, estimate.exactly(order, DataType.Int, unknown)


def locate(x: Estimate, largest: bool) -> Estimate:
    """The index of the first extreme, or of the first NaN."""
    index = np.argmax(x.value, -1) if largest else np.argmin(x.value, -1)
    unknown = x.unknown.any(-1)
    if x.kind is Kind.FLOAT:
        best, slack = (
            np.take_along_axis(v, index[..., None], -1) for v in (x.value, x.error)
        )
        slack = slack + x.error
        rivals = (slack > 0) & (abs(x.value - best) <= slack)
        np.put_along_axis(rivals, index[..., None], False, -1)
        unknown = unknown | rivals.any(-1)
    return estimate.exactly(index, DataType.Int, unknown)
