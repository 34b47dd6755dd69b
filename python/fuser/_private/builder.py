# The builders on values, for the lowerings of the PyTorch backend.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Each entry of the table in lib/Builders is a function here. Unlike `fd.ops`, these
take and give values and not handles, log nothing, and give a static size as an int."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fuser._private import table
from fuser._private.dtypes import DataType
from fuser._private.graph import Graph
from fuser._private.values import Size, TensorValue, Value


def _call(name: str, first: Any, *args: Any, **kwargs: Any) -> Any:
    """The first argument is the graph, a value, or a list of values."""
    if isinstance(first, Graph):
        return first.enter().call(name, args, kwargs)
    graph = (first if isinstance(first, Value) else first[0]).graph
    return graph.enter().call(name, (first, *args), kwargs)


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in table.BUILDERS:
        raise AttributeError(name)
    return functools.partial(_call, name)


broadcast, constant, full, iota = map(
    __getattr__, ("unsqueeze", "define_scalar", "fill", "positions")
)


def apply(formula: Callable[..., Any], *operands: Value) -> Any:
    """Maps a function of `Element`s over operands that broadcast."""
    return operands[0].graph.enter().map(formula, operands)


def as_scalar(graph: Graph, size: Size) -> Value:
    return constant(graph, size) if isinstance(size, int) else size


def result_type(operands: Sequence[Value]) -> DataType:
    return DataType(_call("result_type", operands))


def _on_axes(
    name: str, x: TensorValue, rows: Mapping[int, Sequence[Size]], *rest: Any
) -> TensorValue:
    return _call(name, x, [(axis, *row) for axis, row in rows.items()], *rest)


#: For some axes, the offset, the size and the step of a slice.
window = functools.partial(_on_axes, "window")
#: For some axes, the two widths of a border; then its value, or its mode.
pad, extend = (functools.partial(_on_axes, name) for name in ("surround", "extend"))
