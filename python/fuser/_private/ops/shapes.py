# The ops that read or change a tensor's shape.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from fuser._private import builder, dtypes, sizes
from fuser._private.errors import DefinitionError
from fuser._private.ops import windows
from fuser._private.ops.elementwise import add, choose_exactly
from fuser._private.ops.table import Operand, need_scalar, op
from fuser._private.values import ScalarValue, Size, TensorValue

GROUP = "Shapes"


def check_length(items: Sequence[object], what: str, arg: TensorValue) -> None:
    if len(items) != arg.rank:
        raise DefinitionError(
            f"`{what}` has {len(items)} entries, but {arg} has rank {arg.rank}"
        )


@op(GROUP)
def size(arg: TensorValue, dim: int) -> ScalarValue:
    """The size of one axis."""
    return builder.as_scalar(arg.graph, arg.size(builder.axis_of(dim, arg.rank)))


@op(GROUP)
def shape(arg: TensorValue) -> list[ScalarValue]:
    """The sizes of all axes."""
    return [size(arg, axis) for axis in range(arg.rank)]


@op(GROUP)
def tensor_sizes(arg: TensorValue) -> list[ScalarValue]:
    """`shape`."""
    return shape(arg)


@op(GROUP)
def at(arg: Sequence[Operand], index: int) -> ScalarValue:
    """One entry of a vector."""
    if not -len(arg) <= index < len(arg):
        raise DefinitionError(f"index {index} is outside a vector of size {len(arg)}")
    return need_scalar(arg[index], "arg")


@op(GROUP)
def broadcast(arg: TensorValue, is_broadcast_dim: Sequence[bool]) -> TensorValue:
    """Adds an axis of size 1 wherever the list says True."""
    kept = [flag for flag in is_broadcast_dim if not flag]
    if len(kept) != arg.rank:
        raise DefinitionError(f"expected one False for each axis of {arg}")
    return builder.broadcast(arg, [i for i, new in enumerate(is_broadcast_dim) if new])


@op(GROUP)
def expand(arg: TensorValue, shape: Sequence[Size]) -> TensorValue:
    """Stretches axes of size 1, and adds leading axes. A size of -1 stays."""
    if len(shape) < arg.rank:
        raise DefinitionError(f"cannot expand {arg} to rank {len(shape)}")
    padded = [1] * (len(shape) - arg.rank) + arg.sizes
    shape = [old if new == -1 else new for old, new in zip(padded, shape)]
    result = builder.full(arg, shape)
    for axis, (old, new) in enumerate(zip(result.sizes, shape)):
        message = (
            f"cannot expand axis {axis} from size {{0}} to {{1}}: an axis stretches "
            "only if it is defined with size 1"
        )
        sizes.check(arg.graph, old, "eq", new, message)
    return result


@op(GROUP, output_shape="shape")
def broadcast_in_dim(
    arg: TensorValue, shape: Sequence[Size], broadcast_dims: Sequence[int]
) -> TensorValue:
    """Broadcasts to `shape`, in which axis `i` of `arg` is `broadcast_dims[i]`."""
    check_length(broadcast_dims, "broadcast_dims", arg)
    kept = builder.axes_of(broadcast_dims, len(shape))
    if kept != sorted(kept):
        raise DefinitionError(f"`broadcast_dims` must increase, but is {kept}")
    added = [axis for axis in range(len(shape)) if axis not in kept]
    return expand(builder.broadcast(arg, added), shape)


@op(GROUP)
def squeeze(
    arg: TensorValue, dims: Sequence[int], squeeze_expanded: bool = False
) -> TensorValue:
    """Removes axes of size 1, or with `squeeze_expanded` keeps their first slice."""
    axes = builder.axes_of(dims, arg.rank)
    if squeeze_expanded:
        arg = builder.window(arg, dict.fromkeys(axes, (0, 1, 1)))
    return builder.squeeze(arg, axes)


@op(GROUP)
def permute(arg: TensorValue, dims: Sequence[int]) -> TensorValue:
    """Reorders axes: axis `i` of the result is axis `dims[i]`."""
    check_length(dims, "dims", arg)
    order = builder.axes_of(dims, arg.rank)
    if order == sorted(order):
        return arg
    return builder.view("permute", arg, f"order {order}", [arg.size(a) for a in order])


def _infer_at_run_time(arg: TensorValue, shape: Sequence[Size]) -> list[Size]:
    """Resolves a -1 that arrives in a scalar input."""
    others = sizes.product(sizes.if_negative(size, 1, size) for size in shape)
    rest = sizes.floor_divide(sizes.product(arg.sizes), sizes.maximum(others, 1))
    return [sizes.if_negative(size, rest, size) for size in shape]


@op(GROUP, shape="new_shape")
def reshape(arg: TensorValue, new_shape: Sequence[Size]) -> TensorValue:
    """The same elements in row-major order. One size may be -1."""
    known = [size for size in new_shape if isinstance(size, int)]
    if any(size < -1 for size in known) or known.count(-1) > 1:
        raise DefinitionError("a shape has at most one -1 and no other negative size")
    if -1 not in known and not all(map(sizes.is_nonnegative, new_shape)):
        new_shape = _infer_at_run_time(arg, new_shape)
    if -1 in known and 0 in known:
        raise DefinitionError("-1 is ambiguous beside a size of 0")
    if len(known) == len(new_shape) and -1 not in arg.static_shape:
        count, given = math.prod(arg.static_shape), abs(math.prod(known))
        if count % given if -1 in known else count != given:
            raise DefinitionError(f"cannot reshape {arg} to {known}")
        new_shape = [count // given if size == -1 else size for size in known]
    if list(new_shape) == arg.sizes:
        return arg
    shape = [None if size == -1 else size for size in new_shape]
    return builder.view("reshape", arg, f"to {sizes.spell(new_shape)}", shape)


def _clamp_index(index: Size, size: Size, low: int) -> Size:
    """Python's rule: count a negative index from the end, then clamp it."""
    high = sizes.add(size, low)
    if isinstance(index, int) and index <= -sizes.UNBOUNDED:
        return low
    if sizes.is_nonnegative(index):
        return sizes.minimum(index, high)
    from_end = sizes.maximum(sizes.sub(size, sizes.sub(0, index)), low)
    return sizes.if_negative(index, from_end, sizes.minimum(index, high))


def _window(
    size: Size, start: Size, end: Size, step: int, normalize: bool
) -> tuple[Size, Size, int]:
    first, last = start, end
    if normalize:
        first, last = (_clamp_index(i, size, -(step < 0)) for i in (start, end))
    span = sizes.sub(last, first) if step > 0 else sizes.sub(first, last)
    span = sizes.maximum(span, 0)
    count = sizes.floor_divide(sizes.add(span, abs(step) - 1), abs(step))
    if isinstance(start, int) and isinstance(end, int) and (start < 0) == (end < 0):
        count = sizes.bounded(count, len(range(start, end, step)))
    return first, count, step


@op(GROUP)
def slice_(
    arg: TensorValue,
    start_indices: Sequence[Size],
    end_indices: Sequence[Size],
    strides: Sequence[int] | None = None,
    manual_normalization: bool = False,
) -> TensorValue:
    """Python's `arg[start:end:stride, ...]`. With `manual_normalization` the
    bounds must be in range already."""
    strides = [1] * arg.rank if strides is None else strides
    check_length(start_indices, "start_indices", arg)
    check_length(end_indices, "end_indices", arg)
    check_length(strides, "strides", arg)
    if 0 in strides:
        raise DefinitionError("a stride must not be 0")
    rows = zip(arg.sizes, start_indices, end_indices, strides)
    parts = [_window(*row, normalize=not manual_normalization) for row in rows]
    return builder.window(arg, dict(enumerate(parts)))


@op(GROUP)
def flip(arg: TensorValue, dims: Sequence[int]) -> TensorValue:
    """Reverses axes."""
    axes = builder.axes_of(dims, arg.rank)
    parts = {a: (sizes.sub(arg.size(a), 1), arg.size(a), -1) for a in axes}
    return builder.window(arg, parts)


@op(GROUP)
def pad(
    arg: TensorValue,
    pad_widths: Sequence[Size],
    value: Operand | None = None,
    mode: str = "constant",
) -> TensorValue:
    """Surrounds with `value` or 0, or with its own elements if `mode` is "wrap", "edge"
    or "reflect". The widths come in pairs, from the last axis back; a negative one
    crops."""
    if len(pad_widths) % 2 or len(pad_widths) > 2 * arg.rank:
        raise DefinitionError(
            f"expected at most one pair of widths for each axis of {arg}"
        )
    pairs = zip(pad_widths[::2], pad_widths[1::2])
    widths = dict(zip(reversed(range(arg.rank)), pairs))
    if mode != "constant":
        if value is not None:
            raise DefinitionError(f"the mode {mode!r} takes no value")
        return windows.extend(arg, widths, mode)
    filler = need_scalar(value or builder.constant(arg.graph, 0), "value")
    return builder.pad(arg, widths, filler)


@op(GROUP)
def cat(
    tensors: Sequence[TensorValue], dim: int = 0, manual_padding: bool = False
) -> TensorValue:
    """Joins tensors along one axis."""
    if not tensors:
        raise DefinitionError("expected at least one tensor")
    first = tensors[0]
    dtype = functools.reduce(dtypes.promote, (x.dtype for x in tensors))
    if manual_padding:
        # The caller has padded each one with zeros to the whole result.
        total = functools.reduce(add, tensors)
        return builder.cast(total, dtype)
    axis = builder.axis_of(dim, first.rank)
    shape: list[Size | None] = list(first.sizes)
    for x in tensors[1:]:
        if x.rank != first.rank:
            raise DefinitionError(f"cannot join {first} and {x}, whose ranks differ")
        for other, size in enumerate(x.sizes):
            if other == axis or not isinstance(size, int):
                continue
            if isinstance(shape[other], int) and shape[other] != size:
                raise DefinitionError(
                    f"axis {other} of {x} must have size {shape[other]}, as the others do"
                )
            shape[other] = size
    lengths = [x.static_shape[axis] for x in tensors]
    shape[axis] = None if -1 in lengths else sum(lengths)
    inputs = [builder.cast(x, dtype) for x in tensors]
    if len(inputs) == 1:
        return inputs[0]
    result = TensorValue(first.graph, dtype, shape)
    builder.call("cat", f"{{}} axis {axis}", inputs, result)
    return result


def axes_by_stride(ranks: Sequence[int], rank: int) -> list[int]:
    """From nvFuser's stride order, where 0 marks the fastest axis, to a list of the
    axes from the largest stride to the smallest."""
    if len(ranks) != rank or not all(-rank <= r < rank for r in ranks):
        ranks = []
    if sorted(r % rank for r in ranks) != list(range(rank)):
        raise DefinitionError(f"a stride order must be a permutation of {rank} axes")
    return sorted(range(rank), key=lambda axis: -(ranks[axis] % rank))


@op(GROUP)
def stride_order(arg: TensorValue, stride_order: Sequence[int]) -> TensorValue:
    """A copy that has this stride order if it is an output."""
    result = builder.view("copy", arg, "", arg.sizes)
    result.order = axes_by_stride(stride_order, arg.rank) if stride_order else None
    return result


def _triangle(arg: TensorValue, diagonal: Size, upper: bool) -> TensorValue:
    if arg.rank < 2:
        raise DefinitionError(f"expected a rank of at least 2, but got {arg}")
    rows, columns = (builder.iota(arg.graph, arg.sizes[-2:], axis) for axis in (0, 1))
    keep = builder.apply(
        lambda row, column, k: column - row >= k if upper else column - row <= k,
        rows,
        columns,
        builder.as_scalar(arg.graph, diagonal),
    )
    zero = builder.constant(arg.graph, 0)
    return choose_exactly(keep, arg, zero, arg.dtype)


@op(GROUP, input="arg")
def triu(arg: TensorValue, diagonal: Size = 0) -> TensorValue:
    """Zeroes what is below a diagonal of the last two axes."""
    return _triangle(arg, diagonal, upper=True)


@op(GROUP, input="arg")
def tril(arg: TensorValue, diagonal: Size = 0) -> TensorValue:
    """Zeroes what is above a diagonal of the last two axes."""
    return _triangle(arg, diagonal, upper=False)
