# Declares a fusion's inputs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from fuser._private import builder, complex_numbers, dtypes, frameworks
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError, InputError
from fuser._private.graph import Graph
from fuser._private.ops.shapes import axes_by_stride
from fuser._private.values import Bounds, ScalarValue, TensorValue, Value


def compute_contiguity(
    sizes: Sequence[int], strides: Sequence[int]
) -> list[bool | None]:
    """For each axis, whether it steps over exactly the next one that has a stride.

    An axis of size 1 or stride 0 has none, and gets None.
    """
    if len(sizes) != len(strides):
        raise DefinitionError(f"got {len(sizes)} sizes, but {len(strides)} strides")
    result: list[bool | None] = []
    dense = 1
    for size, stride in zip(reversed(sizes), reversed(strides)):
        result.append(None if size == 1 or stride == 0 else stride == dense)
        dense = dense if result[-1] is None else size * stride
    return result[::-1]


def compute_tensor_descriptor(
    sizes: Sequence[int], strides: Sequence[int]
) -> tuple[list[bool | None], list[int]]:
    """The `contiguity` and `stride_order` of `define_tensor` for this layout."""
    flags = compute_contiguity(sizes, strides)
    strided = [axis for axis, flag in enumerate(flags) if flag is not None]
    by_stride = iter(sorted(strided, key=lambda axis: -abs(strides[axis])))
    order = [a if flag is None else next(by_stride) for a, flag in enumerate(flags)]
    contiguity = compute_contiguity(
        [sizes[a] for a in order], [strides[a] for a in order]
    )
    return contiguity, [
        len(order) - 1 - order.index(axis) for axis in range(len(order))
    ]


def _contiguity_by_axis(
    shape: Sequence[int], contiguity: Any, stride_order: Sequence[int]
) -> dict[int, bool]:
    """The axes that have a stride, from the largest to the smallest."""
    rank = len(shape)
    order = axes_by_stride(stride_order, rank) if stride_order else list(range(rank))
    strided = [axis for axis in order if shape[axis] != 1]
    if not isinstance(contiguity, Sequence):
        return dict.fromkeys(strided, bool(contiguity))
    if len(contiguity) not in (rank, len(strided)):
        raise DefinitionError(
            f"`contiguity` has {len(contiguity)} entries, but the rank is {rank}"
        )
    flags = zip(order if len(contiguity) == rank else strided, contiguity)
    return {axis: flag for axis, flag in flags if flag is not None and axis in strided}


def define_tensor(
    graph: Graph,
    shape: Sequence[int],
    contiguity: Any,
    dtype: DataType,
    is_cpu: bool,
    stride_order: Sequence[int],
) -> TensorValue:
    if any(size < -1 for size in shape):
        raise DefinitionError(f"a size is -1 or at least 0, but the shape is {shape}")
    if is_cpu:
        if shape:
            raise DefinitionError("only a tensor without axes may have `is_cpu`")
        scalar = define_scalar(graph, dtype)
        parts = [builder.full(part, []) for part in scalar.parts or [scalar]]
        graph.inputs[-1] = complex_numbers.pair(*parts) if scalar.parts else parts[0]
        return graph.inputs[-1]
    flags = _contiguity_by_axis(shape, contiguity, stride_order)
    sizes = [None if size < 0 else size for size in shape]
    result: TensorValue
    if dtypes.is_complex(dtype):
        last = len(shape)
        flags[last] = True
        argument = TensorValue(graph, dtypes.real_type(dtype), [*sizes, 2])
        graph.add_argument(argument, len(graph.inputs), frameworks.as_real)
        halves = (builder.window(argument, {last: (part, 1, 1)}) for part in (0, 1))
        result = complex_numbers.pair(*(builder.squeeze(x, [last]) for x in halves))
    else:
        result = argument = TensorValue(graph, dtype, sizes)
        graph.add_argument(argument, len(graph.inputs))
    if dense := sorted(axis for axis, flag in flags.items() if flag):
        graph.add(
            f"fuser.check_contiguous {argument.ref} axes {dense} order {list(flags)} "
            f": {argument.type}"
        )
    graph.inputs.append(result)
    return result


def _part(name: str, number: Any) -> Any:
    # A tensor stays one, so that the call sees whether it needs a gradient.
    if frameworks.framework(number) == "torch" and (
        name == "real" or number.is_complex()
    ):
        return getattr(number, name)
    try:
        return getattr(complex(number), name)
    except (TypeError, ValueError):
        raise InputError(
            f"expected a number, but got a {type(number).__name__}"
        ) from None


def define_scalar(graph: Graph, dtype: DataType) -> ScalarValue:
    source = len(graph.inputs)
    result = ScalarValue(graph, dtype)
    if dtypes.is_complex(dtype):
        result.parts = tuple(ScalarValue(graph, dtypes.real_type(dtype)) for _ in "ri")
        for part, name in zip(result.parts, ("real", "imag")):
            graph.add_argument(part, source, functools.partial(_part, name))
    else:
        graph.add_argument(result, source)
    graph.inputs.append(result)
    return result


def define_size(graph: Graph) -> ScalarValue:
    """An input that the caller promises is not negative."""
    result = ScalarValue(graph, DataType.Int, bounds=Bounds(nonnegative=True))
    graph.add_argument(result, len(graph.inputs))
    graph.inputs.append(result)
    return result


def _entry(index: int, size: int, vector: Any) -> Any:
    if not isinstance(vector, Sequence) or len(vector) != size:
        raise InputError(f"expected a list of {size} integers, but got {vector!r}")
    return vector[index]


def define_vector(graph: Graph, size: int) -> list[Value]:
    entries: list[Value] = [ScalarValue(graph, DataType.Int) for _ in range(size)]
    for index, entry in enumerate(entries):
        extract = functools.partial(_entry, index, size)
        graph.add_argument(entry, len(graph.inputs), extract)
    graph.inputs.append(entries)
    return entries
