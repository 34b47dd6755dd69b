# `fd.ops`, with one method for each entry of the op table.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable
from typing import Any

from fuser._private.errors import DefinitionError
from fuser._private.graph import Graph, Location

# Importing these fills the table.
from fuser._private.ops import (  # noqa: F401
    bits,
    combiners,
    complex_rules,
    compositions,
    elementwise,
    indexing,
    matmul,
    random_numbers,
    reductions,
    shapes,
    sources,
    table,
    updates,
    windows,
)


class UnknownOpError(DefinitionError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` works."""


class Operators:
    """The ops of one fusion."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __getattr__(self, name: str) -> Any:
        message = f"{Location.of_caller()}: error: Fuser has no op `{name}`"
        if name in table.MISSING:
            message += f": it does not support {table.MISSING[name]}"
        elif nearest := difflib.get_close_matches(name, table.OPS, 1):
            message += f"\n  note: did you mean `{nearest[0]}`?"
        raise UnknownOpError(message)


def _method(entry: table.Op) -> Callable[..., Any]:
    def method(self: Operators, /, *args: Any, **kwargs: Any) -> Any:
        return table.invoke(entry, self._graph, args, kwargs)

    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
    for parameter in entry.signature.parameters.values():
        parameters.append(parameter.replace(annotation=parameter.empty))
    method.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    method.__name__, method.__qualname__ = entry.name, f"Operators.{entry.name}"
    method.__doc__ = entry.summary
    return method


for _entry in table.OPS.values():
    setattr(Operators, _entry.name, _method(_entry))
