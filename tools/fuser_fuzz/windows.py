# The ops that read at shifted, repeated or overlapping places, on estimates.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuser_fuzz import estimate
from fuser_fuzz.estimate import Estimate, Values


def _extend_axis(v: Values, axis: int, low: int, high: int, mode: Any) -> Values:
    count = v.shape[axis]
    most = {"wrap": count, "reflect": count - 1, "edge": np.inf if count else -np.inf}
    if max(low, high) > most[mode] or low + count + high < 0:
        raise ValueError("the widths do not fit the axis")
    margin = max(low, high, 0)
    places = np.pad(np.arange(count), margin, mode) if margin else np.arange(count)
    return v.take(places[margin - low : margin + count + high], axis)


def extend(x: Estimate, widths: Sequence[Any], mode: str) -> Estimate:
    """Only two constant zeros say that an axis is not padded."""

    def padded(v: Values) -> Values:
        for axis, *ends in zip(range(v.ndim)[::-1], widths[::2], widths[1::2]):
            if not all(isinstance(width, int) and width == 0 for width in ends):
                low, high = map(operator.index, ends)
                v = _extend_axis(v, axis, low, high, mode)
        return v

    return x.moved(padded)


class Reference:
    def roll(self, x: Estimate, shifts: Sequence[Any], dims: Sequence[int]) -> Estimate:
        counts = [int(estimate.of(shift).value) for shift in shifts]
        return x.moved(lambda v: np.roll(v, counts, tuple(dims)) if dims else v)

    def unfold(self, x: Estimate, dim: int, size: int, step: int) -> Estimate:
        def windows(v: Values) -> Values:
            every = np.lib.stride_tricks.sliding_window_view(v, size, dim)
            return every.take(range(0, every.shape[dim], step), dim)

        return x.moved(windows)

    def repeat_interleave(self, x: Estimate, repeats: int, dim: int) -> Estimate:
        return x.moved(lambda v: np.repeat(v, repeats, dim))
