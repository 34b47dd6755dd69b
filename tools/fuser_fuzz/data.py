# The values and the memory layout of an input.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
import random
from typing import Any, NamedTuple

import numpy as np
from fuser import DataType
from fuser._private import dtypes
from fuser._private.dtypes import Kind

from fuser_fuzz import arrays, estimate, promotion
from fuser_fuzz.case import Array

#: Simplest first. Small whole numbers have ties, and sums that are exact in any order.
PATTERNS = ("whole", "signs", "constant", "ramp", "normal", "unit", "wide", "special")


class Strided(NamedTuple):
    storage: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def view(self) -> Any:
        return arrays.view(*self, device="sim")


def _layout(array: Array) -> tuple[tuple[int, ...], int, int]:
    """The strides, the offset and the length of the storage."""
    shape, rng = array.shape, random.Random(array.layout or 0)
    is_permuted, has_gaps, is_shifted = (
        array.layout is not None and rng.random() < 0.5 for _ in range(3)
    )
    order = list(range(len(shape)))
    if is_permuted:
        rng.shuffle(order)
    strides, step = [0] * len(shape), 1
    offset = rng.choice((1, 1, 2, 3, 4, 8)) if is_shifted else 0
    for axis in reversed(order):
        change = rng.choice(("", "", "skip", "pad", "repeat", "reverse")) * has_gaps
        step = step * 2 if change == "skip" else step
        step += rng.choice((1, 4, 8)) if change == "pad" and step > 1 else 0
        if change != "repeat":
            strides[axis] = -step if change == "reverse" else step
            offset += step * max(shape[axis] - 1, 0) * (change == "reverse")
            step *= max(shape[axis], 1)
    reach = sum(max(n - 1, 0) * max(s, 0) for n, s in zip(shape, strides))
    return tuple(strides), offset, offset + reach + 1


def _sprinkle(values: Any, specials: list[Any], rng: np.random.Generator) -> Any:
    count = max(int(len(values) * rng.choice((0, 0.01, 0.3))), 1)
    chosen = rng.choice(np.array(specials, values.dtype), rng.integers(1, 4))
    values[rng.integers(len(values), size=count)] = rng.choice(chosen, count)
    return values


def _numbers(
    pattern: str, dtype: DataType, count: int, rng: np.random.Generator
) -> Any:
    is_float = dtypes.is_float(dtype)
    match pattern:
        case "whole":
            return rng.integers(-4, 5, count)
        case "signs":
            return np.where(rng.random(count) < rng.choice((0.5, 2 / count)), -1, 1)
        case "constant":
            return np.full(count, rng.integers(-2, 4))
        case "ramp":
            return (np.arange(count) * 200 // count - 100)[:: rng.choice((1, -1))]
        case "normal" if is_float:
            return rng.standard_normal(count) + rng.choice((0, 0, 3, 100))
        case "unit" if is_float:
            return rng.random(count)
        case "wide" if is_float:
            return rng.standard_normal(count) * 10.0 ** rng.integers(-6, 7, count)
        case "special" if is_float:
            _, tiny, greatest = estimate.limits(dtype)
            specials = [0.0, -0.0, np.inf, -np.inf, -np.inf, np.nan, -np.nan]
            specials += [tiny / 4, -tiny, greatest, -greatest]
            return _sprinkle(rng.integers(-8, 9, count) / 2, specials, rng)
        case "normal" | "unit":
            return rng.integers(0, 100, count)
    low, high = dtypes.integer_range(dtype)
    values = rng.integers(low, high, count, dtype.value, endpoint=True)
    return values if pattern == "wide" else _sprinkle(values & 7, [low, high, 0], rng)


@functools.lru_cache(maxsize=32)
def make(dtype: DataType, array: Array) -> Strided:
    strides, offset, count = _layout(array)
    rng = np.random.default_rng(array.seed)
    if isinstance(array.values, int):
        values = rng.integers(array.values, size=count)
    elif dtypes.kind(dtype) is Kind.BOOL:
        values = _numbers(array.values, DataType.Float, count, rng) > 0
    elif dtypes.is_complex(dtype):
        values = np.empty(count, complex)
        for part in (values.real, values.imag):
            part[:] = _numbers(array.values, promotion.real_type(dtype), count, rng)
    else:
        values = _numbers(array.values, dtype, count, rng)
    with np.errstate(all="ignore"):
        storage = estimate.rounded(values, dtype).astype(estimate.numpy_type(dtype))
    return Strided(storage, array.shape, strides, offset)
