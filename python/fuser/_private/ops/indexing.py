# The ops that take elements by index.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from fuser._private import builder, dtypes, sizes
from fuser._private.dtypes import DataType, Kind
from fuser._private.errors import DefinitionError
from fuser._private.ops.table import Operand, op
from fuser._private.values import Size, TensorValue

indexing = op("Indexing", arg1="arg")


def as_indices(index: TensorValue) -> TensorValue:
    if dtypes.kind(index.dtype) is not Kind.INTEGER:
        raise DefinitionError(f"indices must be integers, but are {index.dtype}")
    return index if index.dtype is DataType.Int32 else builder.cast(index, DataType.Int)


def axis_for(arg: TensorValue, index: TensorValue, dim: int) -> int:
    if arg.rank != index.rank:
        raise DefinitionError(f"{arg} and its indices, {index}, differ in rank")
    return builder.axis_of(dim, arg.rank)


def corner(x: TensorValue, index: TensorValue, skip: int | None) -> TensorValue:
    """The leading part of `x` that has the shape of `index`, off the axis `skip`."""
    windows = {}
    for axis, (size, wanted) in enumerate(zip(x.sizes, index.sizes)):
        if axis != skip:
            message = (
                f"axis {axis} of the indices has size {{0}}, which exceeds the {{1}} "
                f"of {x.name or 'the tensor'}"
            )
            sizes.check(x.graph, wanted, "le", size, message)
            windows[axis] = (0, wanted, 1)
    return builder.window(x, windows)


def _gather(arg: TensorValue, index: TensorValue, axis: int) -> TensorValue:
    result = TensorValue(arg.graph, arg.dtype, index.sizes)
    builder.call("gather", f"{{}} axis {axis}", [arg, as_indices(index)], result)
    return result


def _gather_broadcast(arg: TensorValue, index: TensorValue, axis: int) -> TensorValue:
    shape = [builder.common_size(pair) for pair in zip(arg.sizes, index.sizes)]
    arg, index = (
        builder.stretch(x, [*shape[:axis], x.size(axis), *shape[axis + 1 :]])
        for x in (arg, index)
    )
    return _gather(arg, index, axis)


@indexing
def gather(arg: TensorValue, index: TensorValue, dim: int) -> TensorValue:
    """`torch.gather`: off `dim`, `index` may be smaller than `arg`."""
    axis = axis_for(arg, index, dim)
    return _gather(corner(arg, index, axis), index, axis)


@indexing
def take_along_axis(arg: TensorValue, index: TensorValue, dim: int) -> TensorValue:
    """`gather`, where `arg` and `index` broadcast off `dim`."""
    return _gather_broadcast(arg, index, axis_for(arg, index, dim))


def take(arg: TensorValue, index: TensorValue, axis: int) -> TensorValue:
    """NumPy's `take`: the axes of `index` replace `axis`."""
    if not index.rank:
        return builder.squeeze(take(arg, builder.broadcast(index, [0]), axis), [axis])
    last = axis + index.rank - 1
    arg = builder.broadcast(arg, range(axis, last))
    others = [a for a in range(arg.rank) if not axis <= a <= last]
    return _gather_broadcast(arg, builder.broadcast(index, others), last)


@indexing
def index_select(arg: TensorValue, index: TensorValue, dim: int) -> TensorValue:
    """The slices along `dim` that a list of indices names."""
    if index.rank > 1:
        raise DefinitionError(f"expected a list of indices, but got {index}")
    index = index if index.rank else builder.broadcast(index, [0])
    return take(arg, index, builder.axis_of(dim, arg.rank))


@indexing
def select(arg: TensorValue, index: Size, dim: int) -> TensorValue:
    """One slice along `dim`, without that axis."""
    axis = builder.axis_of(dim, arg.rank)
    size = arg.size(axis)
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        raise DefinitionError(f"index {index} is outside axis {axis} of {arg}")
    offset = sizes.if_negative(index, sizes.add(index, size), index)
    return builder.squeeze(builder.window(arg, {axis: (offset, 1, 1)}), [axis])


@indexing
def embedding_fwd(
    input: TensorValue,
    weight: TensorValue,
    padding_idx: Operand | None = None,
    max_norm: Operand | None = None,
    norm_type: Operand | None = None,
    scale_grad_by_freq: Operand | None = None,
    sparse: Operand | None = None,
) -> TensorValue:
    """The rows of `weight` that `input` names. `max_norm` is not supported."""
    if max_norm is not None:
        raise DefinitionError("Fuser does not support `max_norm`")
    if weight.rank != 2:
        raise DefinitionError(f"expected a weight of rank 2, but got {weight}")
    return take(weight, input, 0)
