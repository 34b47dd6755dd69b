# Draws the shapes that a fusion starts from.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
import random
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]
SMALL = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 12, 13, 16, 31, 32, 37, 64, 130)
SMALL_ELEMENTS = 4000
# The schedulers' thresholds on the number of rows lie between these.
_MANY_ROWS = (512, 65536)


def volume(shape: Shape) -> int:
    """The elements that it would have if no axis were empty."""
    return math.prod(max(n, 1) for n in shape)


def small_size(rng: random.Random) -> int:
    return 0 if rng.random() < 0.02 else rng.choice(SMALL)


def small(rng: random.Random) -> Shape:
    rank = rng.choice((0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5))
    while volume(shape := tuple(small_size(rng) for _ in range(rank))) > SMALL_ELEMENTS:
        pass
    return shape


def _near(rng: random.Random, size: float) -> int:
    """Schedulers change course at powers of two, and at multiples of a vector."""
    power = 2 ** round(math.log2(size))
    step = rng.choice((1, 1, 2, 8, 8, 64))
    multiple = max(round(size / step), 1) * step if step < size else round(size)
    return max(rng.choice((multiple, multiple, power, power + rng.choice((-1, 1)))), 1)


def large(rng: random.Random, elements: int) -> Shape:
    """From one long row to many short ones, evenly in the logarithms."""
    count = math.exp(
        rng.uniform(math.log(min(SMALL_ELEMENTS, elements)), math.log(elements))
    )
    rank = rng.choice((1, 2, 2, 2, 2, 2, 3, 3, 4))
    cuts = sorted(rng.betavariate(0.6, 0.6) for _ in range(rank - 1))
    shares = [high - low for low, high in zip([0, *cuts], [*cuts, 1])]
    shape = tuple(_near(rng, count**share) for share in shares)
    return shape if volume(shape) <= elements else large(rng, elements)


def many_rows(rng: random.Random, elements: int) -> Shape:
    """More rows than a GPU holds at once, which lie along either end of the shape."""
    count = elements * rng.uniform(0.25, 1)
    low, high = (math.log(min(rows, count)) for rows in _MANY_ROWS)
    rows = _near(rng, math.exp(rng.uniform(low, high)))
    width = _near(rng, max(count / rows * rng.choice((1, 1, 1, 0.1)), 1))
    batch = rng.choice((1, 1, 2, 6))
    across = (batch, rows // batch) if 1 < batch <= rows else (rows,)
    shape = (*across, width) if rng.random() < 0.65 else (width, *across)
    return shape if volume(shape) <= elements else many_rows(rng, elements)


def another(rng: random.Random, shape: Shape) -> Shape:
    """For a second call: sizes that the first one's guards may just pass, or just fail."""

    def vary(n: int) -> int:
        near = max(n + rng.choice((-1, 1)) * rng.choice((1, 1, 2, 4, 8, 16)), 1)
        return rng.choice((n, n, near, near, 2 * n, n // 2, small_size(rng)))

    other = tuple(map(vary, shape))
    return other if volume(other) <= 2 * volume(shape) + 64 else another(rng, shape)
