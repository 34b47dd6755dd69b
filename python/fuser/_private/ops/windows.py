# The ops that read a tensor at shifted, repeated or overlapping places.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fuser._private import builder, sizes
from fuser._private.errors import DefinitionError
from fuser._private.ops.table import op
from fuser._private.values import Size, TensorValue

GROUP = "Shapes"
_BORDERS = ("wrap", "edge", "reflect")


def extend(
    x: TensorValue, widths: Mapping[int, tuple[Size, Size]], border: str
) -> TensorValue:
    """Pads `x` with its own elements."""
    if border not in _BORDERS:
        modes = ", ".join(map(repr, ("constant", *_BORDERS)))
        raise DefinitionError(f"expected one of the modes {modes}, but got {border!r}")
    widths = {axis: pair for axis, pair in sorted(widths.items()) if pair != (0, 0)}
    shape: list[Size | None] = list(x.sizes)
    for axis, (low, high) in widths.items():
        size = x.size(axis)
        message = f"padding axis {axis} of {x} needs {{0}} elements, but it has {{1}}"
        for width in (low, high):
            needed = 1 if border == "edge" else sizes.add(width, int(border != "wrap"))
            sizes.check(x.graph, needed, "le", size, message)
        total = sizes.add(size, sizes.add(low, high))
        if isinstance(total, int) and total < 0:
            raise DefinitionError(
                f"the widths {low, high} crop more than axis {axis} of {x}"
            )
        shape[axis] = total if isinstance(total, int) or total is size else None
    return _extend(x, widths, border, shape)


def _extend(
    x: TensorValue,
    widths: Mapping[int, tuple[Size, Size]],
    border: str,
    shape: Sequence[Size | None],
) -> TensorValue:
    if not widths:
        return x
    low, high = map(sizes.spell, zip(*widths.values()))
    syntax = f"by {border} axes {list(widths)} low {low} high {high}"
    return builder.view("extend", x, syntax, shape)


def _modulo(shift: Size, size: Size) -> Size:
    if isinstance(shift, int) and shift == 0:
        return 0
    period = sizes.maximum(size, 1)
    return sizes.sub(shift, sizes.mul(sizes.floor_divide(shift, period), period))


def shift(x: TensorValue, shifts: Mapping[int, Size]) -> TensorValue:
    """Rolls each axis by no more than its size."""
    widths = {a: (n, sizes.sub(0, n)) for a, n in sorted(shifts.items()) if n != 0}
    return _extend(x, widths, "wrap", x.sizes)


@op(GROUP)
def roll(arg: TensorValue, shifts: Sequence[Size], dims: Sequence[int]) -> TensorValue:
    """Moves the elements along each of `dims`; those that leave one end enter the
    other."""
    if len(shifts) != len(dims):
        raise DefinitionError(
            f"expected one shift for each of {len(dims)} axes, but got {len(shifts)}"
        )
    totals: dict[int, Size] = {}
    for dim, count in zip(dims, shifts):
        axis = builder.axis_of(dim, arg.rank)
        totals[axis] = sizes.add(totals.get(axis, 0), count)
    return shift(arg, {a: _modulo(n, arg.size(a)) for a, n in totals.items()})


@op(GROUP)
def unfold(arg: TensorValue, dim: int, size: int, step: int = 1) -> TensorValue:
    """The windows of `size` elements along `dim`, `step` apart. Their elements are a
    new last axis."""
    axis = builder.axis_of(dim, arg.rank)
    if size < 0 or step <= 0:
        raise DefinitionError(f"no window has the size {size} and the step {step}")
    length = arg.size(axis)
    message = f"a window of {{0}} elements does not fit the {{1}} along axis {axis}"
    sizes.check(arg.graph, size, "le", length, message)
    shape: list[Size | None] = [*arg.sizes, size]
    shape[axis] = (length - size) // step + 1 if isinstance(length, int) else None
    return builder.view("unfold", arg, f"axis {axis} size {size} step {step}", shape)


def merge_axes(x: TensorValue, axis: int) -> TensorValue:
    """Makes one axis of `axis` and the next."""
    shape = x.sizes
    shape[axis : axis + 2] = [sizes.mul(*shape[axis : axis + 2])]
    return builder.view("reshape", x, f"to {sizes.spell(shape)}", shape)


@op(GROUP)
def repeat_interleave(arg: TensorValue, repeats: Size, dim: int) -> TensorValue:
    """Each slice along `dim`, so many times in a row."""
    axis = builder.axis_of(dim, arg.rank)
    if repeats == 1:
        return arg
    shape = arg.sizes
    shape.insert(axis + 1, repeats)
    return merge_axes(builder.full(builder.broadcast(arg, [axis + 1]), shape), axis)
