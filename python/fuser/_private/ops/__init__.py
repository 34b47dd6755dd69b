# `fd.ops`, with one method for each builder that has a heading.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable
from typing import Any

from fuser._private import table
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.graph import Graph
from fuser._private.location import Location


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


def _parameter(p: table.Parameter) -> inspect.Parameter:
    default = (
        DataType(p.default) if p.type == "dtype" and p.default is not ... else p.default
    )
    return inspect.Parameter(
        p.name,
        inspect.Parameter.KEYWORD_ONLY
        if p.is_keyword_only
        else inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=inspect.Parameter.empty if default is ... else default,
    )


def _method(builder: table.Builder) -> Callable[..., Any]:
    def method(self: Operators, /, *args: Any, **kwargs: Any) -> Any:
        return self._graph.record(builder.name, *args, **kwargs)

    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [first, *map(_parameter, builder.parameters.values())]
    method.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    method.__name__, method.__qualname__ = builder.name, f"Operators.{builder.name}"
    method.__doc__ = builder.summary
    return method


for _builder in table.OPS.values():
    setattr(Operators, _builder.name, _method(_builder))
