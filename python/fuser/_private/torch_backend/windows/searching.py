# Binary searches in sorted rows.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from typing import Any

from fuser._private import builder, dtypes, sizes
from fuser._private.dtypes import DataType
from fuser._private.elements import Element, select
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend.registry import Context, lowers
from fuser._private.values import Tensor, TensorValue, publish

# The steps are written out, and add two indices in 32 bits.
_LONGEST = 2**30


def _search(rows: TensorValue, values: TensorValue, right: bool) -> Any:
    """Takes PyTorch's steps, and so agrees with it on NaN and on unsorted rows."""
    graph, length = rows.graph, rows.size(-1)
    if not isinstance(length, int) or not 0 < length < _LONGEST:
        raise DefinitionError("the sorted rows are empty, too long or of varying size")

    def middle(low: Element, high: Element) -> Element:
        return ((low + high) >> 1).minimum(length - 1)

    def is_after(pivot: Element, value: Element) -> Element:
        pivot, value = (x.to(dtypes.compute_type(x.dtype)) for x in (pivot, value))
        return ~(pivot > value if right else pivot >= value)

    def raised(after: Element, at: Element, low: Element, high: Element) -> Element:
        return select(after, (at + 1).minimum(high), low)

    def lowered(after: Element, at: Element, low: Element, high: Element) -> Element:
        return select(after, high, at.maximum(low))

    low, high = (
        builder.full(builder.constant(graph, n, DataType.Int32), values.sizes)
        for n in (0, length)
    )
    for _ in range(length.bit_length()):
        at = builder.apply(middle, low, high)
        if rows.rank == 1:
            pivots = builder.take(rows, at, 0)
        else:
            pivots = builder.take_along_axis(rows, at, -1)
        after = builder.apply(is_after, pivots, values)
        low, high = (builder.apply(f, after, at, low, high) for f in (raised, lowered))
    return publish(low)


@lowers("searchsorted.Tensor")
def _searchsorted(
    c: Context,
    rows: Any,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: Any = None,
    sorter: Any = None,
) -> Any:
    if sorter is not None:
        raise DefinitionError("it has a sorter")
    rows, values = rows._value, values._value
    dtype = builder.result_type([rows, values])
    rows, values = builder.cast(rows, dtype), builder.cast(values, dtype)
    return _search(rows, values, right or side == "right")


@lowers("bucketize.Tensor")
def _bucketize(
    c: Context,
    values: Any,
    boundaries: Tensor,
    out_int32: bool = False,
    right: bool = False,
) -> Any:
    return _searchsorted(c, boundaries, values, right=right)


@lowers("repeat_interleave.Tensor")
def _repeat_interleave(c: Context, repeats: Any, output_size: Any = None) -> Any:
    """The number of each repeated slice, which `index_select` then takes."""
    if output_size is None:
        raise DefinitionError("its size depends on data")
    repeats = repeats._value
    size = sizes.of(output_size)
    is_valid = builder.apply(lambda n: n >= 0, repeats)
    repeats = builder.require(repeats, is_valid, "repeats can not be negative")
    ends = builder.cast(builder.cumsum(repeats, 0), DataType.Int)
    found = _search(ends, builder.iota(ends.graph, [size], 0), right=True)._value
    is_whole = builder.apply(
        Element.eq, builder.select(ends, -1, 0), builder.as_scalar(ends.graph, size)
    )
    message = "output_size must be the sum of the repeats"
    return publish(builder.require(found, is_whole, message))
