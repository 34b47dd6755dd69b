# The ATen ops that replace some elements of a tensor, or add others to them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from fuser._private import builder, sizes
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend.registry import REDUCTIONS, Context, lowers
from fuser._private.values import Tensor, TensorValue, publish


def _shared(c: Context, index: Tensor) -> Any:
    """A scatter's index, showing that it repeats where its strides say so."""
    traced = c.traced[2]
    repeated = [isinstance(step, int) and step == 0 for step in traced.stride()]
    x = index._value
    if x.unexpanded != x or not any(repeated) or 0 in x.sizes:
        return index
    windows = {axis: (0, 1, 1) for axis, repeats in enumerate(repeated) if repeats}
    return publish(builder.stretch(builder.window(x, windows), x.sizes))


def _as_list(c: Context, index: Tensor) -> Any:
    return index if index.ndim else c.unsqueeze(index, 0)


def _wrapped(c: Context, index: Tensor, size: Any) -> Any:
    """A negative index counts from the end."""
    wide, graph = c.cast(index, DataType.Int), index._value.graph
    # Two caches that are written at the same slots then share their tables.
    key = (_wrapped, index._value, sizes.of(size))
    return graph.once(key, lambda: c.ops.where(wide < 0, wide + size, wide))


@lowers("scatter.src scatter.value")
def _scatter(c: Context, x: Tensor, dim: int, index: Tensor, source: Any) -> Any:
    return c.ops.scatter(x, _shared(c, index), c.convert(source), dim)


@lowers("scatter_add.default scatter_reduce.two", REDUCTIONS)
def _scatter_reduce(
    c: Context,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str = "sum",
    include_self: bool = True,
) -> Any:
    return c.ops.scatter_reduce(
        x, _shared(c, index), c.convert(source), dim, reduce, include_self
    )


@lowers("scatter.reduce scatter.value_reduce", REDUCTIONS)
def _scatter_combining(c: Context, *args: Any, reduce: str) -> Any:
    return _scatter_reduce(c, *args, "sum" if reduce == "add" else "prod")


@lowers("index_copy.default")
def _index_copy(c: Context, x: Tensor, dim: int, index: Tensor, source: Any) -> Any:
    return c.ops.index_copy(x, _as_list(c, index), source, dim)


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(c: Context, x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    return _index_copy(c, x, dim, _wrapped(c, index, x.size(dim)), c.convert(value))


@lowers("index_reduce.default", REDUCTIONS)
def _index_reduce(
    c: Context,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str,
    include_self: bool = True,
) -> Any:
    return c.ops.index_reduce(x, _as_list(c, index), source, dim, reduce, include_self)


@lowers("index_add.default", REDUCTIONS)
def _index_add(
    c: Context, x: Tensor, dim: int, index: Tensor, source: Any, alpha: Any = 1
) -> Any:
    if not isinstance(alpha, int | float) or alpha != 1:
        source = c.convert(source * c.convert(alpha))
    return _index_reduce(c, x, dim, index, source, "sum")


@lowers("embedding_dense_backward.default", REDUCTIONS)
def _embedding_backward(
    c: Context,
    grad: Tensor,
    index: Tensor,
    count: Any,
    padding: Any,
    scale_by_frequency: bool,
) -> Any:
    index = c.ops.reshape(index, [_count_of(index._value)])
    rows = c.ops.reshape(grad, [index.size(0), grad.size(-1)])
    mask = None if isinstance(padding, int) and padding < 0 else index != padding
    zeros = c.ops.full([count, grad.size(-1)], 0, c.dtype)
    reduce = "mean" if scale_by_frequency else "sum"
    return c.ops.index_reduce(
        zeros, index, rows, 0, reduce, not scale_by_frequency, mask
    )


def _count_of(x: TensorValue) -> Any:
    """The number of its elements."""
    return publish(builder.as_scalar(x.graph, sizes.product(x.sizes)))


def _put_where(
    c: Context, x: Tensor, indices: Sequence[Any], value: Tensor, accumulate: bool
) -> Any:
    """`x[mask] = value`, for one value."""
    *skipped, mask = indices
    if any(index is not None for index in skipped) or value.ndim:
        raise DefinitionError("the number of its updates depends on the data")
    for _ in range(x.ndim - len(skipped) - mask.ndim):
        mask = c.unsqueeze(mask, -1)
    return c.ops.where(mask, c.convert(x + value) if accumulate else value, x)


@lowers("index_put.default _unsafe_index_put.default", REDUCTIONS)
def _index_put(
    c: Context,
    x: Tensor,
    indices: Sequence[Any],
    values: Tensor,
    accumulate: bool = False,
) -> Any:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if not given:
        raise DefinitionError("it has no indices")
    if any(c.traced[1][axis].dtype in (torch.bool, torch.uint8) for axis in given):
        return _put_where(c, x, indices[: max(given) + 1], values, accumulate)
    wrapped = {a: _wrapped(c, i, x.size(a))._value for a, i in given.items()}
    shape = builder.common_shape(list(wrapped.values()))
    count, first = sizes.product(shape), min(given)

    # The indices' axes stand where the indexed ones were, or first if those are apart.
    kept = [size for axis, size in enumerate(x._value.sizes) if axis not in given]
    at = first if max(given) - first + 1 == len(given) else 0
    source = values._value
    source = builder.squeeze(source, range(source.rank - len(kept) - len(shape)))
    source = builder.expand(source, [*kept[:at], *shape, *kept[at:]])
    source = builder.reshape(source, [*kept[:at], count, *kept[at:]])
    order = [axis for axis in range(source.rank) if axis != at]
    source = builder.permute(source, [*order[:first], at, *order[first:]])
    source = builder.broadcast(source, list(given)[1:])

    lists = [
        builder.reshape(builder.expand(i, shape), [count]) for i in wrapped.values()
    ]
    return publish(builder.put_at(x._value, list(given), lists, source, accumulate))
