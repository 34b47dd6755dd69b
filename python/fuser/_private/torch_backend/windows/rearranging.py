# Rolls, borders, shuffles and unfolded windows, and their gradients.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser._private import builder, sizes
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend.registry import VIEWS, Context, lowers
from fuser._private.torch_backend.windows import whole_ops  # noqa: F401
from fuser._private.torch_backend.windows.taps import (
    Window,
    check_taps,
    constants,
    floats_of,
    sizes_of,
    total,
    wide,
    windows_of,
)
from fuser._private.values import Size, TensorValue, publish

# A border of copies that is no wider than this is added up without a reduction.
_NARROW_BORDER = 3


def _add(parts: Sequence[TensorValue]) -> Any:
    return builder.apply(lambda *each: total(map(wide, each)), *parts)


def _placed(x: TensorValue, axis: int, offset: Size, length: Size) -> TensorValue:
    """`x` at an offset among `length` zeros, less what does not fit."""
    rest = sizes.sub(sizes.sub(length, offset), x.size(axis))
    return builder.pad(x, {axis: (offset, rest)}, builder.constant(x.graph, 0))


@lowers("roll.default")
def _roll(c: Context, x: Any, shifts: Any, dims: Any = ()) -> Any:
    if not dims or not x.ndim:
        return c.ops.reshape(c.ops.roll(c.ops.reshape(x, [-1]), shifts, [0]), x.shape)
    # A kernel sees what is aligned only in a shift that needs no remainder.
    short = {
        dim % x.ndim: shift
        for dim, shift in zip(dims, shifts)
        if isinstance(shift, int)
        and statically_known_true(abs(shift) <= c.result.shape[dim])
    }
    if len(short) == len(shifts):
        return publish(
            builder.shift(x._value, [short.get(a, 0) for a in range(x.ndim)])
        )
    return c.ops.roll(x, shifts, dims)


@lowers("fuser::wrap")
def _wrap(c: Context, x: Any, widths: Any) -> Any:
    return c.ops.pad(x, widths, mode="wrap")


def _mirrored(grad: TensorValue, axis: int, low: int, high: int, length: Size) -> Any:
    if low:
        yield _placed(builder.window(grad, {axis: (low - 1, low, -1)}), axis, 1, length)
    if high:
        border = builder.window(grad, {axis: (sizes.sub(grad.size(axis), 1), high, -1)})
        yield _placed(border, axis, sizes.sub(length, high + 1), length)


def _repeated(grad: TensorValue, axis: int, low: int, high: int, length: Size) -> Any:
    ends = (0, low, 0), (sizes.add(length, low), high, sizes.sub(length, 1))
    for start, width, place in ends:
        if width > _NARROW_BORDER:
            border = builder.window(grad, {axis: (start, width, 1)})
            yield _placed(builder.sum(border, [axis], True), axis, place, length)
        elif width:
            each = ({axis: (sizes.add(start, k), 1, 1)} for k in range(width))
            summed = _add([builder.window(grad, part) for part in each])
            yield _placed(summed, axis, place, length)


def _register_border(name: str, mode: str, borders: Any) -> None:
    @lowers(f"{name}.default")
    def forward(c: Context, x: Any, widths: Any) -> Any:
        floats_of(x)
        return c.ops.pad(x, widths, mode=mode)

    @lowers(f"{name}_backward.default")
    def backward(c: Context, grad: Any, x: Any, widths: Any) -> Any:
        grad, widths = floats_of(grad), constants(widths, len(widths))
        if min(widths) < 0:
            raise DefinitionError("the padding crops")
        for axis, low, high in zip(range(x.ndim)[::-1], widths[::2], widths[1::2]):
            length = x._value.size(axis)
            inside = builder.window(grad, {axis: (low, length, 1)})
            grad = _add([inside, *borders(grad, axis, low, high, length)])
        return publish(grad)


for _n in (1, 2, 3):
    _register_border(f"reflection_pad{_n}d", "reflect", _mirrored)
    _register_border(f"replication_pad{_n}d", "edge", _repeated)


def _shuffle(x: TensorValue, split: Any, order: Sequence[int], joined: Any) -> Any:
    """Splits the last three axes, reorders the parts and joins them again."""
    batch = x.sizes[:-3]
    x = builder.reshape(x, [*batch, *split])
    x = builder.permute(x, [*range(len(batch)), *(len(batch) + a for a in order)])
    return publish(builder.reshape(x, [*batch, *joined]))


@lowers("pixel_shuffle.default")
def _pixel_shuffle(c: Context, x: Any, factor: int) -> Any:
    channels, height, width = x._value.sizes[-3:]
    channels = sizes.floor_divide(channels, factor * factor)
    split = [channels, factor, factor, height, width]
    joined = [channels, sizes.mul(height, factor), sizes.mul(width, factor)]
    return _shuffle(x._value, split, [0, 3, 1, 4, 2], joined)


@lowers("pixel_unshuffle.default")
def _pixel_unshuffle(c: Context, x: Any, factor: int) -> Any:
    channels = x._value.size(-3)
    height, width = (sizes.floor_divide(n, factor) for n in x._value.sizes[-2:])
    split = [channels, height, factor, width, factor]
    joined = [sizes.mul(channels, factor * factor), height, width]
    return _shuffle(x._value, split, [0, 2, 4, 1, 3], joined)


@lowers("unfold_copy.default")
@lowers("unfold.default", VIEWS)
def _unfold(c: Context, x: Any, dim: int, size: Any, step: Any) -> Any:
    return c.ops.unfold(x, dim, size, step)


def _overlap_add(x: TensorValue, w: Window, length: Size) -> TensorValue:
    """Adds up windows, whose elements are the axis after `w.axis`."""
    if w.dilation > 1:
        raise DefinitionError("the windows have a dilation")
    x = _placed(x, w.axis + 1, 0, w.depth * w.step)
    parts = []
    for start in range(0, w.size, w.step)[::-1]:
        part = builder.window(x, {w.axis + 1: (start, w.step, 1)})
        part = builder.merge_axes(part, w.axis)
        parts.append(_placed(part, w.axis, start - w.padding, length))
    return _add(parts)


@lowers("unfold_backward.default")
def _unfold_backward(
    c: Context, grad: Any, shape: Any, dim: int, size: Any, step: Any
) -> Any:
    grad, rank = floats_of(grad), len(shape)
    if not rank or not size:
        raise DefinitionError("there are no windows")
    w = Window(dim % rank, size, step)
    check_taps(w.depth)
    order = [*range(w.axis + 1), rank, *range(w.axis + 1, rank)]
    length = sizes_of(grad, shape)[w.axis]
    return publish(_overlap_add(builder.permute(grad, order), w, length))


@lowers("im2col.default")
def _im2col(
    c: Context, x: Any, size: Any, dilation: Any, padding: Any, step: Any
) -> Any:
    x, rank = floats_of(x), x.ndim
    each = windows_of(rank, 2, size, step, padding, dilation)
    widths = {w.axis: (w.padding, w.padding) for w in each}
    x = builder.pad(x, widths, builder.constant(x.graph, 0))
    for w in each:
        x = builder.unfold(x, w.axis, w.span, w.step)
        x = builder.window(x, {x.rank - 1: (0, w.size, w.dilation)})
    x = builder.permute(x, [*range(rank - 2), rank, rank + 1, rank - 2, rank - 1])
    joined = sizes.product(x.sizes[-5:-2]), sizes.product(x.sizes[-2:])
    return publish(builder.reshape(x, [*x.sizes[:-5], *joined]))


@lowers("col2im.default")
def _col2im(
    c: Context, x: Any, lengths: Any, size: Any, dilation: Any, padding: Any, step: Any
) -> Any:
    x, rank = floats_of(x), x.ndim + 1
    lengths = sizes_of(x, lengths)
    rows, columns = windows_of(rank, 2, size, step, padding, dilation)
    check_taps(rows.depth * columns.depth)
    channels = sizes.floor_divide(x.size(-2), rows.size * columns.size)
    counts = rows.count(lengths[0]), columns.count(lengths[1])
    x = builder.reshape(x, [*x.sizes[:-2], channels, rows.size, columns.size, *counts])
    x = builder.permute(x, [*range(rank - 2), rank, rank - 2, rank + 1, rank - 1])
    x = _overlap_add(x, rows, lengths[0])
    return publish(_overlap_add(x, columns, lengths[1]))
