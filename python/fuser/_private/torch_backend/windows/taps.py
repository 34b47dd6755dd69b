# Windows along some axes of a tensor: what each reads, and which cover an element.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from fuser._private import builder, dtypes, sizes
from fuser._private.dtypes import DataType
from fuser._private.elements import Element, select
from fuser._private.errors import DefinitionError
from fuser._private.graph import Graph
from fuser._private.torch_backend import layouts
from fuser._private.values import Size, Tensor, TensorValue

#: A thread keeps a vector for each tap. More than 3 x 3 x 3 would spill registers.
MAX_TAPS = 27
#: Stands for a place in a window that is not there. No window is this large.
NOWHERE = 2**20


def floats_of(x: Tensor) -> TensorValue:
    """PyTorch's kernels for windows differ in which other types they take."""
    if not dtypes.is_float(x.dtype) or dtypes.width(x.dtype) < 16:
        raise DefinitionError(f"it is not fused for {x.dtype}")
    return x._value


def in_memory_order(x: TensorValue, traced: torch.Tensor) -> TensorValue:
    """A value for taps to read, which is stored first if it is dear to compute.

    What is stored between two kernels is row-major. So this is a copy whose axes go by
    their traced strides, and which costs nothing otherwise.
    """
    order = layouts.axes_by_stride(*layouts.example_of(traced))
    if order == sorted(order):
        return x
    stored = builder.permute(x, order)
    stored = builder.set(stored)
    return builder.permute(stored, [order.index(axis) for axis in range(x.rank)])


def tapped(x: Tensor, traced: torch.Tensor) -> TensorValue:
    return in_memory_order(floats_of(x), traced)


def sizes_of(x: TensorValue, given: Iterable[Any]) -> list[Size]:
    return [sizes.of(size) for size in given]


def constants(given: Any, count: int) -> list[int]:
    """An ATen argument that has one integer for each axis, or one for all."""
    numbers = list(given) if isinstance(given, Sequence) else [given]
    if not all(isinstance(number, int) for number in numbers):
        raise DefinitionError("the window is not a constant")
    return numbers * count if len(numbers) == 1 else numbers


def check_taps(count: int) -> None:
    if count > MAX_TAPS:
        raise DefinitionError(f"it reads more than {MAX_TAPS} elements for each one")


def wide(x: Element) -> Element:
    return x.to(dtypes.compute_type(x.dtype))


def total(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def along(x: TensorValue, axis: int, rank: int) -> TensorValue:
    """A vector as a tensor that broadcasts along all other axes."""
    return builder.broadcast(x, [other for other in range(rank) if other != axis])


def positions(graph: Graph, length: Size, axis: int, rank: int) -> TensorValue:
    return along(builder.iota(graph, [length], 0), axis, rank)


def phases(graph: Graph, count: Size, period: int) -> TensorValue:
    """`count` rows of 0 to `period` - 1. A kernel knows a lane's as a constant."""
    return builder.cast(builder.iota(graph, [count, period], 1), DataType.Int32)


@dataclasses.dataclass(frozen=True)
class Shifts:
    """For each start, the `count` indices `(start + i * step) // period` of an axis."""

    axis: int
    starts: Sequence[int]
    count: Size
    step: int = 1
    period: int = 1


def read_shifted(x: TensorValue, each: Sequence[Shifts]) -> list[TensorValue]:
    """A tap for each choice of starts, with the nearest element for one that is missing.

    The taps share only views, so a value too dear to compute for each is stored as it
    is, with its aligned rows.
    """
    for shifts in each:
        x = builder.repeat_interleave(x, shifts.period, shifts.axis)

    def read(*starts: int) -> TensorValue:
        widths, parts = {}, {}
        for s, start in zip(each, starts):
            end = sizes.add(sizes.mul(s.count, s.step), start)
            widths[s.axis] = (-start, sizes.sub(end, x.size(s.axis)))
            parts[s.axis] = (0, s.count, s.step)
        return builder.window(builder.extend(x, widths, "edge"), parts)

    return [read(*starts) for starts in itertools.product(*(s.starts for s in each))]


@dataclasses.dataclass(frozen=True)
class Window:
    """Element `k` of window `i` is at `i * step + k * dilation - padding`."""

    axis: int
    size: int
    step: int
    padding: int = 0
    dilation: int = 1
    #: Whether a last window may hang over the padding's end.
    rounds_up: bool = False

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def depth(self) -> int:
        """How many windows may cover one element."""
        if self.step > 1 and self.dilation > 1:
            raise DefinitionError("the windows have both a step and a dilation")
        return -(-self.size // self.step)

    def count(self, length: Size) -> Size:
        reach = 2 * self.padding - self.span + self.step
        if self.rounds_up:
            # It must still start before the elements end.
            reach = min(reach, self.padding) + self.step - 1
        return sizes.floor_divide(sizes.maximum(sizes.add(length, reach), 0), self.step)

    def covering(self, length: Size) -> Shifts:
        """The windows that may cover each element, from the first to the last."""
        gap = self.dilation * self.step
        starts = [self.padding - turn * gap for turn in range(self.depth)[::-1]]
        return Shifts(self.axis, starts, length, period=self.step)

    def places(self, like: TensorValue, turn: int, length: Size) -> TensorValue:
        """Where each element is in the `turn`th last of those: `size` or more if outside."""
        graph, count, before = like.graph, like.size(self.axis), turn * self.dilation
        nowhere = builder.constant(graph, NOWHERE)
        if self.step == 1:
            x = builder.full(builder.constant(graph, turn, DataType.Int32), [count])
            before -= self.padding
            after = sizes.sub(sizes.sub(length, count), before)
            x = builder.pad(x, {0: (before, after)}, nowhere)
        else:
            x = phases(graph, count, self.step)
            x = builder.apply(lambda phase: phase + turn * self.step, x)
            x = builder.pad(x, {0: (before, self.depth + 1)}, nowhere)
            x = builder.window(builder.merge_axes(x, 0), {0: (self.padding, length, 1)})
        return along(x, self.axis, like.rank)


def windows_of(
    rank: int,
    count: int,
    size: Any,
    step: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    rounds_up: bool = False,
) -> list[Window]:
    """From ATen's arguments, for the last `count` axes."""
    columns = (constants(x, count) for x in (size, step or size, padding, dilation))
    rows = zip(range(rank - count, rank), *columns, strict=True)
    return [Window(axis, k, s, p, d, rounds_up) for axis, k, s, p, d in rows]


def read_taps(
    x: TensorValue, windows: Sequence[Window], fill: float = 0
) -> list[TensorValue]:
    """For each place in a window, in row-major order, that element of all windows."""
    check_taps(math.prod(w.size for w in windows))
    counts = [w.count(x.size(w.axis)) for w in windows]
    filler = builder.constant(x.graph, fill)

    def read(*places: int) -> TensorValue:
        # Each tap has its own padding, so that a value too dear to compute for each is
        # stored as it is, with its aligned rows.
        widths, parts = {}, {}
        for w, k, count in zip(windows, places, counts):
            skipped, after = k * w.dilation, w.padding + (w.step - 1) * w.rounds_up
            if w.padding or after:
                widths[w.axis], skipped = (w.padding - skipped, after), 0
            parts[w.axis] = (skipped, count, w.step)
        return builder.window(builder.pad(x, widths, filler), parts)

    return [read(*at) for at in itertools.product(*(range(w.size) for w in windows))]


@dataclasses.dataclass
class Cover:
    """The windows over each element of a tensor whose pooled axes have `lengths`."""

    windows: Sequence[Window]
    lengths: Sequence[Size]

    def __post_init__(self) -> None:
        check_taps(math.prod(w.depth for w in self.windows))

    def read(self, x: TensorValue) -> list[TensorValue]:
        """The windows' values, from the first to the last in row-major order."""
        return read_shifted(x, list(map(Window.covering, self.windows, self.lengths)))

    def gather(
        self, shares: TensorValue, admits: Callable[..., Element], *others: TensorValue
    ) -> TensorValue:
        """Each element's sum of the shares of those windows over it that `admits`.

        That takes the element's row-major offset in a window, or `NOWHERE`, and the
        window's values in `others`.
        """
        places = [
            [w.places(shares, turn, length) for turn in range(w.depth)[::-1]]
            for w, length in zip(self.windows, self.lengths)
        ]
        groups = [*places, *map(self.read, (shares, *others))]

        def offset(*places: Element) -> Element:
            result, is_inside = places[0], places[0] < self.windows[0].size
            for w, place in zip(self.windows[1:], places[1:]):
                result = result * w.size + place
                is_inside = is_inside & (place < w.size)
            return select(is_inside, result, NOWHERE)

        def add(*given: Element) -> Element:
            rest = iter(given)
            parts = [[next(rest) for _ in group] for group in groups]
            each = zip(itertools.product(*parts[: len(places)]), *parts[len(places) :])
            return total(
                select(admits(offset(*at), *more), wide(share), 0)
                for at, share, *more in each
            ).to(shares.dtype)

        return builder.apply(add, *itertools.chain(*groups))
