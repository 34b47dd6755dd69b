# The ops that replace elements by index, or combine others into them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from fuser._private import builder, dtypes, formulas, sizes, targets
from fuser._private.builder import apply
from fuser._private.dtypes import DataType
from fuser._private.elements import Element, select
from fuser._private.errors import DefinitionError
from fuser._private.ops import shapes
from fuser._private.ops.elementwise import choose_exactly
from fuser._private.ops.indexing import as_indices, axis_for, corner, indexing
from fuser._private.ops.table import Operand
from fuser._private.targets import Targets, with_size
from fuser._private.values import Size, TensorValue

# Each reduction's combiner in the dialect, and as a formula. A sum is written as a
# difference, which keeps the sign of a zero that no update reaches.
_REDUCTIONS: dict[str, tuple[str, Callable[[Element, Element], Element]]] = {
    "sum": ("add", lambda a, b: a - (0 - b)),
    "mean": ("add", lambda a, b: a - (0 - b)),
    "prod": ("mul", lambda a, b: a * b),
    "amax": ("max", Element.maximum),
    "amin": ("min", Element.minimum),
}


def locate(
    arg: TensorValue, indices: Mapping[int, TensorValue], mask: TensorValue | None
) -> Targets:
    """The places that `indices` name, numbered row-major over the indexed axes.

    The updates lie along the first of those axes. The indices and the mask have the
    rank of `arg`, or are all lists.
    """
    first = next(iter(indices.values()))
    axis = min(indices) if first.rank > 1 else 0
    columns = tuple((index, arg.size(indexed)) for indexed, index in indices.items())

    def make() -> Targets:
        total: Any = None
        for index, extent in columns:
            index = as_indices(index.unexpanded)
            if mask:
                index = apply(lambda m, i: select(m, i, 0), mask, index)
            position = targets.checked(index, axis, extent)
            total = position if total is None else _append(total, position, extent)
        if mask:
            total = apply(lambda m, i: select(m, i, -1), mask, total)
        total = builder.stretch(total, with_size(total.sizes, axis, first.size(axis)))
        return Targets(total, axis, sizes.product(extent for _, extent in columns))

    # Writes with the same indices share their sort.
    places = arg.graph.once((locate, columns, axis, mask), make)
    return places if first.rank > 1 else places.spread(min(indices), arg.rank)


def _append(outer: TensorValue, inner: TensorValue, extent: Size) -> TensorValue:
    return apply(
        lambda i, j, n: select(i.minimum(j) < 0, -1, i * n + j),
        *(outer, inner, builder.as_scalar(outer.graph, extent)),
    )


def _along_one_axis(
    arg: TensorValue,
    indices: Mapping[int, TensorValue],
    updates: TensorValue,
    write: Callable[[TensorValue, TensorValue], TensorValue],
) -> TensorValue:
    """Calls `write` with the indexed axes of `arg` merged into the first of them."""
    first, *others = indices
    if not others:
        return write(arg, updates)
    order = [*range(first), *indices]
    order += [axis for axis in range(arg.rank) if axis not in order]
    grouped = shapes.permute(arg, order)
    extent = sizes.product(arg.size(axis) for axis in indices)
    merged = [1 if axis in others else size for axis, size in enumerate(arg.sizes)]
    result = write(shapes.reshape(grouped, with_size(merged, first, extent)), updates)
    result = shapes.reshape(result, grouped.sizes)
    return shapes.permute(result, [order.index(axis) for axis in range(arg.rank)])


def replace(
    arg: TensorValue,
    indices: Mapping[int, TensorValue],
    updates: TensorValue,
    mask: TensorValue | None = None,
) -> TensorValue:
    """`arg` with its updates. See `locate` for the indices and the mask."""
    places = locate(arg, indices, mask)
    result = _along_one_axis(arg, indices, updates, places.replace)
    return _offer_in_place(result, arg, indices, updates, mask)


def _offer_in_place(
    result: TensorValue,
    arg: TensorValue,
    indices: Mapping[int, TensorValue],
    updates: TensorValue,
    mask: TensorValue | None,
) -> TensorValue:
    def write() -> TensorValue:
        places = locate(arg, indices, mask)
        shape = places.positions.sizes
        spelled = {
            axis: builder.stretch(
                targets.lay(as_indices(index.unexpanded), places.axis, arg.rank), shape
            )
            for axis, index in indices.items()
        }
        return places.replace_in_place(arg, spelled, updates)

    if result is not arg and not arg.graph.is_scheduled:
        result.in_place = {arg: write}
    return result


def _identity(combiner: str, dtype: DataType) -> float:
    low, high = (
        (-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    )
    return {"add": 0, "mul": 1, "max": low, "min": high}[combiner]


def combine(
    arg: TensorValue,
    indices: Mapping[int, TensorValue],
    updates: TensorValue,
    reduce: str = "sum",
    include_self: bool = True,
    mask: TensorValue | None = None,
) -> TensorValue:
    """`replace`, where updates are combined. Narrow floats become `Float`."""
    if reduce not in _REDUCTIONS:
        raise DefinitionError(
            f"`reduce` is {reduce!r}, but must be one of {list(_REDUCTIONS)}"
        )
    combiner, formula = _REDUCTIONS[reduce]
    places = locate(arg, indices, mask)
    # Atomics take whole words.
    wide = DataType.Int32 if dtypes.width(arg.dtype) < 32 else arg.dtype
    wide = dtypes.compute_type(arg.dtype) if dtypes.is_float(arg.dtype) else wide

    def average(total: Element, count: Element) -> Element:
        count = (count + int(include_self)).maximum(1).to(wide)
        return total / count if total.is_float else formulas.floor_divide(total, count)

    def write(old: TensorValue, new: TensorValue) -> TensorValue:
        parts = places.reduce(combiner, _identity(combiner, wide), new)
        total = functools.reduce(
            lambda a, b: apply(formula, a, b), [old, *parts] if include_self else parts
        )
        if reduce == "mean":
            total = apply(average, total, places.counts())
        if include_self:
            return total
        return apply(lambda n, a, b: select(n > 0, a, b), places.counts(), total, old)

    old, new = (builder.cast(x, wide) for x in (arg, updates))
    result = _along_one_axis(old, indices, new, write)
    return builder.cast(result, dtypes.compute_type(arg.dtype))


def _scatter(
    arg: TensorValue,
    index: TensorValue,
    src: Operand,
    dim: int,
    write: Callable[[TensorValue, int, TensorValue], TensorValue],
) -> TensorValue:
    """Calls `write` with the corner of `arg` that `index` covers, and the updates."""
    axis = axis_for(arg, index, dim)
    src = builder.cast(src, arg.dtype)
    if isinstance(src, TensorValue):
        axis_for(src, index, dim)
        updates = corner(src, index, None)
    else:
        updates = builder.full(src, index.sizes)
    part = corner(arg, index, axis)
    result = write(part, axis, updates)
    if part is arg:
        return result
    # Outside the corner, `arg` shows through.
    graph = arg.graph
    widths = dict(enumerate((0, sizes.sub(*n)) for n in zip(arg.sizes, part.sizes)))
    covered = builder.full(builder.constant(graph, True), part.sizes)
    zero = builder.constant(graph, 0)
    covered, result = (builder.pad(x, widths, zero) for x in (covered, result))
    return choose_exactly(covered, result, arg, result.dtype)


@indexing
def scatter(
    arg: TensorValue, index: TensorValue, src: Operand, dim: int
) -> TensorValue:
    """`torch.scatter`, of a tensor or a scalar. Of equal indices the last wins."""
    written: list[tuple[dict[int, TensorValue], TensorValue]] = []

    def write(part: TensorValue, axis: int, updates: TensorValue) -> TensorValue:
        written.append(({axis: index}, updates))
        is_in_rows = axis == arg.rank - 1 and index.unexpanded is index
        if not is_in_rows and not arg.graph.is_scheduled:
            return locate(part, {axis: index}, None).replace(part, updates)
        # This op can share a kernel with the sorts and reductions of its rows.
        result = TensorValue(arg.graph, arg.dtype, part.sizes)
        operands = [part, as_indices(index), updates]
        builder.call("scatter", f"{{}} axis {axis}", operands, result)
        return result

    return _offer_in_place(
        _scatter(arg, index, src, dim, write), arg, *written[0], None
    )


@indexing
def scatter_reduce(
    arg: TensorValue,
    index: TensorValue,
    src: Operand,
    dim: int,
    reduce: str = "sum",
    include_self: bool = True,
) -> TensorValue:
    """`torch.scatter_reduce`, with the same bits on every run."""

    def write(part: TensorValue, axis: int, updates: TensorValue) -> TensorValue:
        return combine(part, {axis: index}, updates, reduce, include_self)

    return _scatter(arg, index, src, dim, write)


def _slices(
    arg: TensorValue,
    index: TensorValue,
    src: Operand,
    dim: int,
    mask: TensorValue | None,
) -> tuple[dict[int, TensorValue], TensorValue, TensorValue | None]:
    """The indices, the updates and the mask for whole slices along `dim`."""
    axis = builder.axis_of(dim, arg.rank)
    if index.rank != 1:
        raise DefinitionError(f"expected a list of indices, but got {index}")
    if mask and (mask.rank != 1 or mask.dtype is not DataType.Bool):
        raise DefinitionError(f"expected a list of bools as the mask, but got {mask}")
    shape = with_size(arg.sizes, axis, index.size(0))
    src = builder.cast(src, arg.dtype)
    if not isinstance(src, TensorValue) or not src.rank:
        src = builder.full(src, shape)
    if src.rank != arg.rank:
        raise DefinitionError(f"{arg} and its updates, {src}, differ in rank")
    for number, (found, wanted) in enumerate(zip(src.sizes, shape)):
        message = f"axis {number} of the values has size {{0}}, but must have {{1}}"
        sizes.check(arg.graph, found, "eq", wanted, message)
    return {axis: index}, src, mask


@indexing
def index_copy(
    arg: TensorValue,
    index: TensorValue,
    src: Operand,
    dim: int,
    mask: TensorValue | None = None,
) -> TensorValue:
    """`arg` with slice `index[i]` along `dim` replaced by slice `i` of `src`, or by a
    scalar, where `mask[i]`. Of equal indices the last wins."""
    return replace(arg, *_slices(arg, index, src, dim, mask))


@indexing
def index_reduce(
    arg: TensorValue,
    index: TensorValue,
    src: Operand,
    dim: int,
    reduce: str = "sum",
    include_self: bool = True,
    mask: TensorValue | None = None,
) -> TensorValue:
    """`index_copy` that takes the `sum`, `prod`, `mean`, `amax` or `amin`, with the
    same bits on every run."""
    indices, updates, wanted = _slices(arg, index, src, dim, mask)
    return combine(arg, indices, updates, reduce, include_self, wanted)


@indexing
def index_put_accumulate(
    acc: TensorValue, index: TensorValue, value: TensorValue
) -> TensorValue:
    """`acc`, with `value[i]` added to its row `index[i]`."""
    if index.rank != 1 or not acc.rank or value.rank != acc.rank:
        raise DefinitionError(
            "expected a list of indices between two tensors of one rank, but got "
            f"{acc}, {index} and {value}"
        )
    if value.dtype is not acc.dtype:
        raise DefinitionError(f"expected one type, but got {acc} and {value}")
    return index_reduce(acc, index, value, 0)
