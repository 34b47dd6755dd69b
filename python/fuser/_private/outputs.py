# Declares a fusion's outputs and in-place updates.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from typing import Any

from fuser._private import builder, complex_numbers, sizes
from fuser._private.errors import DefinitionError
from fuser._private.graph import Result
from fuser._private.ops import shapes
from fuser._private.values import TensorValue, Value


def _stored(x: Any, shape: list[Any]) -> TensorValue:
    """`x` as it is in memory, where a complex number is two reals."""
    parts = [builder.full(part, shape) for part in x.parts or [x]]
    if not x.parts:
        return parts[0]
    return shapes.cat([builder.broadcast(p, [len(shape)]) for p in parts], -1)


def add(x: Value, order: list[int] | None = None) -> None:
    """Returns `x`. A scalar comes back as a tensor without axes."""
    shape = x.sizes if isinstance(x, TensorValue) else []
    order = order or getattr(x, "order", None)
    if x.parts:
        order = [*(order or range(len(shape))), len(shape)]
    x.graph.results.append(Result(_stored(x, shape), order, is_complex=bool(x.parts)))


def update(target: TensorValue, x: Value) -> None:
    """Overwrites the input `target` with `x`, converted and broadcast to fit."""
    graph = target.graph
    if target not in graph.inputs:
        raise DefinitionError(f"cannot update {target}, which is not an input")
    source = graph.inputs.index(target)
    argument = next(a.value for a in graph.arguments if a.source == source)
    if not isinstance(argument, TensorValue):
        raise DefinitionError(f"cannot update {target.name}, which has `is_cpu`")
    if any(result.alias is argument for result in graph.results):
        raise DefinitionError(f"{target.name} is updated twice")
    if isinstance(x, TensorValue) and argument in x.in_place:
        x = x.in_place[argument]()
    stored = _stored(complex_numbers.cast(x, target.dtype), target.sizes)
    for axis, (new, old) in enumerate(zip(stored.sizes, argument.sizes)):
        message = (
            f"axis {axis} of the update has size {{0}}, but {target.name} has {{1}}"
        )
        sizes.check(graph, new, "eq", old, message)
    graph.results.append(Result(stored, alias=argument))
