# Nearest, linear and cubic resampling, and their gradients.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuser._private import builder, dtypes, sizes
from fuser._private.dtypes import DataType
from fuser._private.elements import Element, select
from fuser._private.torch_backend.registry import Context, lowers
from fuser._private.torch_backend.windows import bands, whole_ops  # noqa: F401
from fuser._private.torch_backend.windows.bands import Band, Stencil, Terms
from fuser._private.torch_backend.windows.taps import (
    Shifts,
    along,
    phases,
    read_shifted,
    sizes_of,
    tapped,
    total,
)
from fuser._private.values import ScalarValue, Size, TensorValue, publish

_WIDTHS = {"nearest": 1, "nearest-exact": 1, "linear": 2, "cubic": 4}
# The parameter of Keys's cubic kernel, as PyTorch sets it.
_SHARPNESS = -0.75
# A position in float32 is off by less than an axis's size over this.
_PRECISION = 2**20
# The most outputs along one axis whose gradients are written out, even if the axes
# together have too many.
_MAX_DEPTH = 8


class Grid(NamedTuple):
    """The index `(i * step + offset) // period`, which a kernel follows exactly."""

    step: int
    offset: int
    period: int

    def shifts(self, axis: int, count: Size, turns: int) -> Shifts:
        """So many indices from that one on."""
        starts = [self.offset + turn * self.period for turn in range(turns)]
        return Shifts(axis, starts, count, self.step, self.period)

    def at(self, i: Element) -> Element:
        whole, part = divmod(self.offset, self.period)
        return (i * self.step + part) / self.period + whole


@dataclasses.dataclass
class Resampling(Band):
    """`scale` is the distance between two outputs, counted in inputs."""

    mode: str
    aligns_corners: bool

    @property
    def width(self) -> int:
        return _WIDTHS[self.mode]

    @property
    def _lead(self) -> int:
        """How many inputs an output reads before the last one that it has passed."""
        return (self.width - 1) // 2

    @property
    def _shifts(self) -> tuple[float, float]:
        """Output `i` is at `(i + first) * scale - second` among the inputs."""
        if self.mode == "nearest" or self.aligns_corners:
            return 0, 0
        return 0.5, 0.5 * (self.width > 1)

    def _position(self, terms: Terms, i: Element) -> Element:
        ahead, back = self._shifts
        real = i.to(terms.scale.dtype)
        real = real + ahead if ahead else real
        return real.fma(terms.scale, -back) if back else real * terms.scale

    def start(self, terms: Terms, i: Element) -> Element:
        passed = self._position(terms, i).math("floor").to(i.dtype)
        return passed.minimum(terms.length - 1) - self._lead

    def _weights(self, terms: Terms, i: Element) -> list[Element]:
        position = self._position(terms, i)
        t = position - position.math("floor")
        if self.width < 4:
            return [1 - t, t] if self.width == 2 else [t.like(1)]
        a = _SHARPNESS

        def near(x: Element) -> Element:
            return (x.fma(a + 2, -(a + 3)) * x).fma(x, 1)

        def far(x: Element) -> Element:
            return x.fma(a, -5 * a).fma(x, 8 * a).fma(x, -4 * a)

        return [far(t + 1), near(t), near(1 - t), far((1 - t) + 1)]

    def share(self, terms: Terms, i: Element, j: Element) -> tuple[Element, Element]:
        start = self.start(terms, i)
        reads = [
            (start + turn).minimum(terms.length - 1).maximum(0).eq(j)
            for turn in range(self.width)
        ]
        weights = zip(reads, self._weights(terms, i))
        return total(reads), total(select(read, weight, 0) for read, weight in weights)

    def first_reader(self, terms: Terms, j: Element) -> Element:
        ahead, back = self._shifts
        least = j - (self.width - 1)
        position = (least + self._lead).to(terms.scale.dtype) + back
        guess = (position.over(terms.scale) - ahead).math("ceil").to(j.dtype)
        # Rounding may have put the guess one off.
        guess = guess.minimum(terms.count).maximum(1)
        early = (self.start(terms, i) < least for i in (guess - 1, guess))
        return guess - 1 + total(is_early.to(j.dtype) for is_early in early)

    @property
    def depth(self) -> Size:
        if grid := self._grid():
            return -(-self.width * grid.period // grid.step)
        slack = sizes.add(sizes.floor_divide(self.count, _PRECISION), 2)
        scale = self.scale.constant
        if scale is None:
            gaps = sizes.maximum(sizes.sub(self.length, 1), 1)
            spread = sizes.floor_divide(sizes.mul(self.count, self.width), gaps)
            return sizes.add(spread, slack)
        if not isinstance(self.count, int):
            return sizes.add(int(self.width / scale), slack) if scale else self.count
        reach = self.width / scale + self.count / _PRECISION if scale else math.inf
        return int(min(reach + 1, self.count))

    def _grid(self) -> Grid | None:
        """`start`, where floats hold the positions exactly."""
        scale = self.scale.constant
        if self.aligns_corners or not scale or math.frexp(scale)[0] != 0.5:
            return None
        step, period = scale.as_integer_ratio()
        ahead, back = self._shifts
        offset = math.floor(ahead * step - back * period) - self._lead * period
        return Grid(step, offset, period)

    def _weights_of(self, i: TensorValue) -> list[TensorValue]:
        return [
            self.map(lambda terms, i, k=k: self._weights(terms, i)[k], i)
            for k in range(self.width * (self.width > 1))
        ]

    def _readers(self, grid: Grid) -> Grid:
        """`first_reader`, for a `start` that is this grid."""
        offset = (1 - self.width) * grid.period - grid.offset + grid.step - 1
        return Grid(grid.period, offset, grid.step)

    def _reader_weight(self, grid: Grid, shift: int, terms: Terms, j: Element) -> Any:
        """That of output `j * period + shift`: a constant, but for the two ends."""
        weights = self._weights(terms, j.like(shift % grid.period))
        own = -((shift + grid.offset) // grid.period)
        weight = weights[own]
        for end, more in (0, weights[:own]), (terms.length - 1, weights[own + 1 :]):
            weight = weight + select(j.eq(end), total(more), 0) if more else weight
        i = j * grid.period + shift
        return select(i >= 0 if shift < 0 else i < terms.count, weight, 0)

    def stencil(self, rank: int, transposes: bool) -> Stencil | None:
        grid, axis, depth = self._grid(), self.axis, self.depth
        if grid and not transposes:
            # The weights repeat, so a vector's lanes have constant ones.
            rows = sizes.add(sizes.floor_divide(self.count, grid.period), 1)
            i = builder.merge_axes(phases(self.scale.graph, rows, grid.period), 0)
            i = along(builder.window(i, {0: (0, self.count, 1)}), axis, rank)
            return Stencil(
                grid.shifts(axis, self.count, self.width), self._weights_of(i)
            )
        if not grid or grid.step > 1 or not isinstance(depth, int):
            return None
        readers, j = self._readers(grid), self.numbers(self.length, axis, rank)
        weights = [
            self.map(functools.partial(self._reader_weight, grid, shift), j)
            for shift in range(
                readers.offset, readers.offset + depth * (self.width > 1)
            )
        ]
        return Stencil(readers.shifts(axis, self.length, depth), weights)

    def forward(self, x: TensorValue, unrolls: bool) -> TensorValue:
        if stencil := self.stencil(x.rank, transposes=False):
            return bands.apply_stencils(x, [stencil])
        i = self.numbers(self.count, self.axis, x.rank)
        start = self.map(self.start, i)
        taps = [self.read(x, start, turn) for turn in range(self.width)]
        return bands.combine(taps, [(self.width, self._weights_of(i))])

    def transposed(self, x: TensorValue, unrolls: bool) -> TensorValue:
        grid, depth = self._grid(), self.depth
        if not grid or not isinstance(depth, int) or depth > _MAX_DEPTH:
            return super().transposed(x, unrolls)
        if stencil := self.stencil(x.rank, transposes=True):
            return bands.apply_stencils(x, [stencil])
        readers, j = self._readers(grid), self.numbers(self.length, self.axis, x.rank)
        taps = read_shifted(x, [readers.shifts(self.axis, self.length, depth)])
        return self.weigh(j, builder.apply(readers.at, j), taps, self.reader_share)


def _scale(
    x: TensorValue, length: Size, count: Size, aligns: bool, factor: float, dtype: Any
) -> ScalarValue:
    """As PyTorch rounds it."""
    if factor and not aligns:
        return builder.constant(x.graph, 1 / factor, dtype)
    length, count = (sizes.sub(n, int(aligns)) for n in (length, count))
    if isinstance(length, int) and isinstance(count, int):
        real = np.float64 if dtype is DataType.Double else np.float32
        scale = float(real(length) / real(count)) if count else 0
        return builder.constant(x.graph, scale, dtype)
    return builder.apply(
        lambda n, m: select(m > 0, n.to(dtype) / m.to(dtype), 0),
        *(builder.as_scalar(x.graph, n) for n in (length, count)),
    )


def _bands(
    x: TensorValue,
    lengths: Sequence[Size],
    counts: Sequence[Size],
    mode: str,
    aligns: bool,
    factors: Sequence[float],
) -> list[Band]:
    for length, count, factor in zip(lengths, counts, factors):
        # It always holds. Stated, it shows which accesses are aligned.
        if factor and factor == int(factor):
            scaled = sizes.mul(length, int(factor))
            builder.check_equal(
                x.graph, count, scaled, "{0} is not the scaled size {1}"
            )
    dtype = DataType.Float if _WIDTHS[mode] == 1 else dtypes.compute_type(x.dtype)
    return [
        Resampling(axis, n, m, _scale(x, n, m, aligns, factor, dtype), mode, aligns)
        for axis, (n, m, factor) in enumerate(zip(lengths, counts, factors), 2)
        if factor != 1
    ]


@lowers("fuser::resample")
def _resample(c: Context, x: Any, size: Any, *how: Any) -> Any:
    x = tapped(x, c.result)
    each = _bands(x, x.sizes[2:], sizes_of(x, size), *how)
    return publish(bands.apply(x, each, c.result))


@lowers("fuser::resample_backward")
def _resample_backward(c: Context, grad: Any, size: Any, *how: Any) -> Any:
    grad = tapped(grad, c.result)
    each = _bands(grad, sizes_of(grad, size), grad.sizes[2:], *how)
    return publish(bands.apply_transposed(grad, each, c.result))
