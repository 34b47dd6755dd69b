# Max and average pooling, and their gradients.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from fuser._private import builder, dtypes, sizes
from fuser._private.dtypes import DataType
from fuser._private.elements import Element, select
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend.registry import Context, lowers
from fuser._private.torch_backend.windows import bands
from fuser._private.torch_backend.windows.taps import (
    MAX_TAPS,
    NOWHERE,
    Cover,
    Window,
    floats_of,
    in_memory_order,
    positions,
    read_taps,
    sizes_of,
    tapped,
    total,
    wide,
    windows_of,
)
from fuser._private.values import Size, Tensor, TensorValue, publish


def _starts(like: TensorValue, windows: Sequence[Window]) -> list[TensorValue]:
    """Where each window of the pooled tensor `like` starts, along each axis."""
    return [
        builder.apply(
            lambda i, w=w: i * w.step - w.padding,
            positions(like.graph, like.size(w.axis), w.axis, like.rank),
        )
        for w in windows
    ]


def _scalars(x: TensorValue, lengths: Sequence[Size]) -> list[Any]:
    return [builder.as_scalar(x.graph, length) for length in lengths]


def find_maxima(x: TensorValue, windows: Sequence[Window]) -> tuple[Any, Any]:
    """The first maximum of each window, or its last NaN, and its offset there."""
    taps = read_taps(x, windows, -math.inf)

    def first_inside(*starts: Element) -> Element:
        offset = starts[0].like(0)
        for w, start in zip(windows, starts):
            skipped = ((-start).maximum(0) + (w.dilation - 1)) / w.dilation
            offset = offset * w.size + skipped
        return offset.to(DataType.Int32)

    def search(offset: Element | None, *values: Element) -> Element:
        best = wide(values[0])
        for place, value in enumerate(map(wide, values[1:]), 1):
            wins = (value > best) | value.isnan()
            best = select(wins, value, best)
            offset = offset and select(wins, place, offset)
        return offset.to(DataType.Byte) if offset else best.to(x.dtype)

    first = builder.apply(first_inside, *_starts(taps[0], windows))
    values = builder.apply(functools.partial(search, None), *taps)
    return values, builder.apply(search, first, *taps)


def _indices(x: TensorValue, windows: Sequence[Window], offsets: TensorValue) -> Any:
    """PyTorch's indices, which count the elements of a whole plane."""

    def index(offset: Element, *given: Element) -> Element:
        offset, result = offset.to(DataType.Int32), given[0].like(0)
        inner = math.prod(w.size for w in windows)
        for w, start, length in zip(windows, given, given[len(windows) :]):
            inner //= w.size
            place = offset / inner % w.size * w.dilation
            result = result * length + start + place.to(DataType.Int)
        return result

    lengths = _scalars(x, [x.size(w.axis) for w in windows])
    return builder.apply(index, offsets, *_starts(offsets, windows), *lengths)


def _offsets(x: TensorValue, windows: Sequence[Window], indices: TensorValue) -> Any:
    """The inverse of `_indices`."""

    def offset(index: Element, *given: Element) -> Element:
        result, inner = index.like(0), 1
        for w, start, length in list(zip(windows, given, given[len(windows) :]))[::-1]:
            result = result + (index % length - start) / w.dilation * inner
            index, inner = index / length, inner * w.size
        return result.to(DataType.Int32)

    lengths = _scalars(x, [x.size(w.axis) for w in windows])
    return builder.apply(offset, indices, *_starts(indices, windows), *lengths)


def _tiles(x: TensorValue, wanted: Sequence[Size]) -> list[Window] | None:
    """The windows of an adaptive pool, if they all have one size."""
    windows = []
    for axis, count in enumerate(wanted, x.rank - len(wanted)):
        length = x.size(axis)
        if not (isinstance(length, int) and isinstance(count, int)):
            return None
        if not (length and count) or length % count:
            return None
        windows.append(Window(axis, length // count, length // count))
    return windows


def _need_tiles(x: TensorValue, wanted: Sequence[Size]) -> list[Window]:
    if windows := _tiles(x, wanted):
        return windows
    raise DefinitionError("its windows may differ in size")


def _with_indices(x: TensorValue, windows: Sequence[Window]) -> tuple[Any, Any]:
    values, offsets = find_maxima(x, windows)
    return publish(values), publish(_indices(x, windows, offsets))


def _from_indices(
    grad: TensorValue, x: TensorValue, windows: Sequence[Window], indices: TensorValue
) -> Any:
    cover = Cover(windows, [x.size(w.axis) for w in windows])
    return publish(cover.gather(grad, Element.eq, _offsets(x, windows, indices)))


def _divisors(
    like: TensorValue,
    windows: Sequence[Window],
    lengths: Sequence[Size],
    counts_padding: bool,
    given: int | None,
) -> Any:
    """What each window's sum is divided by."""
    dtype = dtypes.compute_type(like.dtype)
    if given is not None or not any(
        w.rounds_up or w.padding and not counts_padding for w in windows
    ):
        if not isinstance(given, int | None) or given == 0:
            raise DefinitionError("the divisor is 0, or is not a constant")
        count = given or math.prod(w.size for w in windows)
        return builder.constant(like.graph, count, dtype)

    def count_inside(*given: Element) -> Element:
        counts = []
        for w, start, length in zip(windows, given, given[len(windows) :]):
            margin = w.padding * counts_padding
            end = (start + w.size).minimum(length + margin)
            counts.append((end - start.maximum(-margin)).to(DataType.Int32))
        return functools.reduce(operator.mul, counts).to(dtype)

    return builder.apply(
        count_inside, *_starts(like, windows), *_scalars(like, lengths)
    )


def _sum_tiles(x: TensorValue, windows: Sequence[Window]) -> TensorValue:
    """Windows that lie side by side are axes, however large they are."""
    counts = {w.axis: w.count(x.size(w.axis)) for w in windows}
    used = {w.axis: (0, sizes.mul(counts[w.axis], w.size), 1) for w in windows}
    first = windows[0].axis
    shape = x.sizes[:first] + [n for w in windows for n in (counts[w.axis], w.size)]
    tiled = builder.reshape(builder.window(x, used), shape)
    return builder.sum(tiled, range(first + 1, len(shape), 2))


def _average(
    x: TensorValue,
    windows: Sequence[Window],
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    lengths = [x.size(w.axis) for w in windows]
    if all(
        w.size == length and not w.padding for w, length in zip(windows, lengths)
    ) and all(w.count(w.size) == 1 for w in windows):
        sums = builder.sum(x, [w.axis for w in windows], keepdim=True)
    elif math.prod(w.size for w in windows) > MAX_TAPS and all(
        w.step == w.size and not (w.padding or w.rounds_up) for w in windows
    ):
        sums = _sum_tiles(x, windows)
    else:
        sums = builder.apply(
            lambda *taps: total(map(wide, taps)), *read_taps(x, windows)
        )
    divisors = _divisors(sums, windows, lengths, counts_padding, divisor)
    return publish(builder.apply(Element.over, sums, divisors))


def _average_backward(
    c: Context,
    grad: TensorValue,
    x: TensorValue,
    windows: Sequence[Window],
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    cover = Cover(windows, [x.size(w.axis) for w in windows])
    divisors = _divisors(grad, windows, cover.lengths, counts_padding, divisor)
    shares = builder.apply(lambda g, n: wide(g).over(n), grad, divisors)
    shares = in_memory_order(shares, c.traced[0])
    return publish(cover.gather(shares, lambda offset: offset < NOWHERE))


def _register(n: int) -> None:
    """The pools over `n` axes. PyTorch traces those over one as pools over two."""

    def windows(
        x: Any,
        kernel_size: Any,
        stride: Any = (),
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> Any:
        return windows_of(x.ndim, n, kernel_size, stride, padding, dilation, ceil_mode)

    @lowers(f"max_pool{n}d_with_indices.default")
    def max_pool(c: Context, x: Any, *args: Any, **kwargs: Any) -> Any:
        return _with_indices(tapped(x, c.traced[0]), windows(x, *args, **kwargs))

    @lowers(f"max_pool{n}d_with_indices_backward.default")
    def max_pool_backward(c: Context, grad: Any, x: Any, *args: Any) -> Any:
        *window, indices = args
        each = windows(x, *window)
        return _from_indices(tapped(grad, c.traced[0]), x._value, each, indices._value)

    @lowers(f"adaptive_max_pool{n}d.default")
    def adaptive_max_pool(c: Context, x: Any, output_size: Any) -> Any:
        x = tapped(x, c.traced[0])
        return _with_indices(x, _need_tiles(x, c.result.shape[-n:]))

    @lowers(f"adaptive_max_pool{n}d_backward.default")
    def adaptive_max_pool_backward(
        c: Context, grad: Any, x: Any, indices: Tensor
    ) -> Any:
        grad, x = tapped(grad, c.traced[0]), x._value
        return _from_indices(grad, x, _need_tiles(x, grad.sizes[-n:]), indices._value)

    @lowers(f"avg_pool{n}d.default")
    def avg_pool(
        c: Context,
        x: Any,
        size: Any,
        stride: Any = (),
        padding: Any = 0,
        ceil_mode: bool = False,
        *rest: Any,
    ) -> Any:
        each = windows(x, size, stride, padding, 1, ceil_mode)
        return _average(tapped(x, c.traced[0]), each, *rest)

    @lowers(f"avg_pool{n}d_backward.default")
    def avg_pool_backward(
        c: Context,
        grad: Any,
        x: Any,
        size: Any,
        stride: Any,
        padding: Any,
        ceil_mode: bool,
        *rest: Any,
    ) -> Any:
        each = windows(x, size, stride, padding, 1, ceil_mode)
        return _average_backward(c, floats_of(grad), x._value, each, *rest)

    @lowers(f"_adaptive_avg_pool{n}d.default")
    def adaptive_avg_pool(c: Context, x: Any, output_size: Any) -> Any:
        x = tapped(x, c.traced[0])
        counts = sizes_of(x, output_size)
        if tiles := _tiles(x, counts):
            return _average(x, tiles)
        each = bands.averaging(x, counts)
        return publish(bands.apply(x, each, c.traced[0]))

    @lowers(f"_adaptive_avg_pool{n}d_backward.default")
    def adaptive_avg_pool_backward(c: Context, grad: Any, x: Any) -> Any:
        grad, x = tapped(grad, c.traced[0]), x._value
        if tiles := _tiles(x, grad.sizes[-n:]):
            return _average_backward(c, grad, x, tiles)
        each = bands.averaging(x, grad.sizes[-n:])
        return publish(bands.apply_transposed(grad, each, c.traced[0]))


for _n in (2, 3):
    _register(_n)
