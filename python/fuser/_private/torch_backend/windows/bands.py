# Linear maps along one axis whose matrices are bands, and their transposes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Resampling and adaptive pooling give each output a weighted sum of a few consecutive
inputs, one axis at a time. Their gradients give each input a weighted sum of a few
consecutive outputs. Below, `i` numbers the outputs and `j` the inputs."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from fuser._private import builder, sizes
from fuser._private.dtypes import DataType, compute_type
from fuser._private.elements import Element, select
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.windows.taps import (
    MAX_TAPS,
    Shifts,
    positions,
    read_shifted,
    total,
    wide,
)
from fuser._private.values import ScalarValue, Size, TensorValue


@dataclasses.dataclass
class Terms:
    """A band's numbers of inputs and outputs and its scale, inside a formula."""

    length: Element
    count: Element
    scale: Element


class Stencil(NamedTuple):
    """The taps of a band, and their weights, which are all 1 if there are none."""

    shifts: Shifts
    weights: Sequence[TensorValue]


def apply_stencils(x: TensorValue, stencils: Sequence[Stencil]) -> TensorValue:
    taps = read_shifted(x, [s.shifts for s in stencils])
    return combine(taps, [(len(s.shifts.starts), s.weights) for s in stencils])


def combine(
    taps: Sequence[TensorValue], axes: Sequence[tuple[int, Sequence[TensorValue]]]
) -> TensorValue:
    """One formula for several axes, each with its number of taps and their weights."""

    def dot(values: Sequence[Element], weights: Sequence[Element]) -> Element:
        if not weights:
            return total(values)
        result = weights[-1] * values[-1]
        for weight, value in reversed(list(zip(weights, values))[:-1]):
            result = weight.fma(value, result)
        return result

    def formula(*given: Element) -> Element:
        values, rest = list(map(wide, given[: len(taps)])), list(given[len(taps) :])
        for width, own in reversed(axes):
            weights = [rest.pop() for _ in own][::-1]
            starts = range(0, len(values), width)
            values = [dot(values[start : start + width], weights) for start in starts]
        return values[0]

    weights = (weight for _, own in axes for weight in own)
    return taps[0] if len(taps) == 1 else builder.apply(formula, *taps, *weights)


@dataclasses.dataclass
class Band(abc.ABC):
    axis: int
    #: The numbers of inputs and of outputs.
    length: Size
    count: Size
    scale: ScalarValue

    @abc.abstractmethod
    def start(self, terms: Terms, i: Element) -> Element:
        """The first input that an output reads."""

    @abc.abstractmethod
    def first_reader(self, terms: Terms, j: Element) -> Element:
        """No earlier output reads this input."""

    @abc.abstractmethod
    def share(self, terms: Terms, i: Element, j: Element) -> tuple[Element, Element]:
        """Whether an output reads an input, and with what weight."""

    @property
    @abc.abstractmethod
    def width(self) -> Size:
        """The most inputs that an output reads."""

    @property
    @abc.abstractmethod
    def depth(self) -> Size:
        """How many outputs from `first_reader` on may read an input."""

    def stencil(self, rank: int, transposes: bool) -> Stencil | None:
        """The band or its transpose as slices, if its indices are that regular."""
        return None

    def map(self, formula: Callable[..., Element], *operands: Any) -> Any:
        """`builder.apply`, for a formula that takes the `Terms` first."""

        def with_terms(n: Element, m: Element, scale: Element, *rest: Any) -> Element:
            index = rest[0].dtype
            return formula(Terms(n.to(index), m.to(index), scale), *rest)

        graph = self.scale.graph
        numbers = (builder.as_scalar(graph, n) for n in (self.length, self.count))
        return builder.apply(with_terms, *numbers, self.scale, *operands)

    def numbers(self, count: Size, axis: int, rank: int) -> TensorValue:
        """0 to `count` - 1, in the type of the band's indices."""
        found = positions(self.scale.graph, count, axis, rank)
        return builder.cast(found, DataType.Int32)

    def read(self, x: TensorValue, first: TensorValue, turn: Any = 0) -> TensorValue:
        """The elements at `first + turn`, or the nearest that exist."""
        last = builder.as_scalar(x.graph, sizes.sub(x.size(self.axis), 1))
        index = builder.apply(
            lambda i, end: (i + turn).minimum(end.to(i.dtype)).maximum(0), first, last
        )
        return builder.take_along_axis(x, index, self.axis)

    def forward(self, x: TensorValue, unrolls: bool) -> TensorValue:
        i = self.numbers(self.count, self.axis, x.rank)
        return self._sum(x, i, self.map(self.start, i), self.width, self.share, unrolls)

    def transposed(self, x: TensorValue, unrolls: bool) -> TensorValue:
        j = self.numbers(self.length, self.axis, x.rank)
        first = self.map(self.first_reader, j)
        return self._sum(x, j, first, self.depth, self.reader_share, unrolls)

    def reader_share(
        self, terms: Terms, j: Element, i: Element
    ) -> tuple[Element, Element]:
        is_read, weight = self.share(terms, i, j)
        return is_read & (i >= 0) & (i < terms.count), weight

    def weigh(
        self,
        own: TensorValue,
        first: TensorValue,
        taps: Sequence[TensorValue],
        share: Callable[..., Any],
    ) -> TensorValue:
        """Adds up the taps, which are the elements from `first` on."""

        def add(terms: Terms, own: Element, first: Element, *taps: Element) -> Any:
            result = wide(taps[0]).like(0)
            for turn, tap in enumerate(taps):
                counts, weight = share(terms, own, first + turn)
                more = weight.to(result.dtype).fma(wide(tap), result)
                result = select(counts, more, result)
            return result

        return self.map(add, own, first, *taps)

    def _sum(
        self,
        x: TensorValue,
        own: TensorValue,
        first: TensorValue,
        turns: Size,
        share: Callable[..., Any],
        unrolls: bool,
    ) -> TensorValue:
        if unrolls and isinstance(turns, int):
            taps = [self.read(x, first, turn) for turn in range(turns)]
            return self.weigh(own, first, taps, share)
        # The turns are an axis of their own, before the band's.
        x, own, first = (builder.broadcast(y, [self.axis]) for y in (x, own, first))
        index = builder.apply(
            Element.__add__, first, self.numbers(turns, self.axis, x.rank)
        )
        tap = dataclasses.replace(self, axis=self.axis + 1).read(x, index)
        return builder.sum(self.weigh(own, index, [tap], share), [self.axis])


class Averaging(Band):
    """An adaptive pool's windows, which are as even as whole elements allow."""

    def start(self, terms: Terms, i: Element) -> Element:
        return i * terms.length / terms.count

    def first_reader(self, terms: Terms, j: Element) -> Element:
        return j * terms.count / terms.length

    def share(self, terms: Terms, i: Element, j: Element) -> tuple[Element, Element]:
        start = self.start(terms, i)
        end = ((i + 1) * terms.length + terms.count - 1) / terms.count
        weight = terms.scale.over((end - start).to(terms.scale.dtype))
        return (j >= start) & (j < end), weight

    @staticmethod
    def _reach(a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return (a + b - math.gcd(a, b) - 1) // b + 1
        return sizes.add(sizes.floor_divide(a, sizes.maximum(b, 1)), 2)

    @property
    def width(self) -> Size:
        return self._reach(self.length, self.count)

    @property
    def depth(self) -> Size:
        return self._reach(self.count, self.length)

    def numbers(self, count: Size, axis: int, rank: int) -> TensorValue:
        # The formulas multiply an index, which may be past the end, by a size.
        largest = sizes.mul(sizes.add(self.length, 2), sizes.add(self.count, 2))
        if isinstance(largest, int) and largest < 2**30:
            return super().numbers(count, axis, rank)
        return positions(self.scale.graph, count, axis, rank)


def averaging(x: TensorValue, counts: Sequence[Size]) -> list[Band]:
    """The bands of an adaptive pool over the last axes of `x`."""
    if 0 in counts or 0 in x.sizes[-len(counts) :]:
        raise DefinitionError("a pooled axis is empty")
    dtype = compute_type(x.dtype)
    one = builder.constant(x.graph, 1, dtype)
    numbered = enumerate(counts, x.rank - len(counts))
    return [Averaging(axis, x.size(axis), count, one) for axis, count in numbered]


def _chain(
    x: TensorValue, bands: Sequence[Band], like: torch.Tensor, transposes: bool
) -> TensorValue:
    # What is stored between two kernels is row-major, so the axes go by their strides.
    order = layouts.axes_by_stride(*layouts.example_of(like))
    x = builder.permute(x, order)
    turns = [band.depth if transposes else band.width for band in bands]
    reads = sizes.product(turns)
    unrolls = isinstance(reads, int) and reads <= MAX_TAPS
    bands = [dataclasses.replace(band, axis=order.index(band.axis)) for band in bands]
    stencils = [
        s for band in bands if unrolls and (s := band.stencil(x.rank, transposes))
    ]
    if len(stencils) == len(bands):
        x = apply_stencils(x, stencils)
    else:
        for band in bands if transposes else reversed(bands):
            x = (band.transposed if transposes else band.forward)(x, unrolls)
    return builder.permute(x, [order.index(axis) for axis in range(x.rank)])


def apply(x: TensorValue, bands: Sequence[Band], like: torch.Tensor) -> TensorValue:
    """`like` is a traced tensor whose axes lie in memory as those of `x` do."""
    return _chain(x, bands, like, transposes=False)


def apply_transposed(
    grad: TensorValue, bands: Sequence[Band], like: torch.Tensor
) -> TensorValue:
    return _chain(grad, bands, like, transposes=True)
