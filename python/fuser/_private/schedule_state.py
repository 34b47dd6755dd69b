# One run of a `schedule()` method, and how its arguments reach the compiler.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import enum
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from fuser._private import _native, dtypes
from fuser._private.dtypes import DataType
from fuser._private.graph import Graph
from fuser._private.location import Location
from fuser._private.schedule_types import Heuristics, refuse
from fuser._private.values import Scalar, Tensor

_E = TypeVar("_E", bound=enum.Enum)
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floor_divide": "//"}
_OPERATORS |= {"div": "//", "mod": "%", "remainder": "%"}


class Name(NamedTuple):
    """How the compiler finds a tensor."""

    op: str
    result: int = 0
    kernel: int | None = None


class _Staged(NamedTuple):
    """A tensor that the definition has no value for, such as a cache."""

    source: Name
    name: str
    dtype: DataType
    static_shape: list[int]
    rank: int


def as_int(value: Any, what: str, least: int = -(2**63), most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise refuse(f"`{what}`: expected an integer, but got {value!r}")
    if not least <= operator.index(value) <= most:
        raise refuse(f"`{what}`: {value} is not from {least} to {most}")
    return operator.index(value)


def as_enum(value: Any, kind: type[_E], what: str) -> _E:
    if not isinstance(value, kind):
        raise refuse(f"`{what}`: expected a {kind.__name__}, but got {value!r}")
    return value


def as_list(values: Any, what: str) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, str | Mapping):
        raise refuse(f"`{what}`: expected a list, but got {values!r}")
    return list(values)


def as_str(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise refuse(f"`{what}`: expected a string, but got {value!r}")
    return _printable(value)


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class ScheduleState:
    def __init__(self, graph: Graph, source: str) -> None:
        self.graph = graph
        #: The IR before it has kernels.
        self.source = source
        self.is_changed = False
        self.last_heuristics: Heuristics | None = None
        self._draft: _native.Draft | None = None
        self._staged: dict[Name, Tensor] = {}
        self._defined: dict[Name, Tensor] = {}
        for x in graph.named.values():
            if isinstance(x, Tensor) and x._value.source:
                self._defined.setdefault(Name(*x._value.source), x)

    def segment(self) -> None:
        self._draft = _native.Draft(self.source, False)
        self.last_heuristics = None
        self.is_changed = True

    def view(self, commit: bool = True) -> _native.Draft:
        """The schedule so far, ready to act on behalf of the user's line."""
        if self._draft is None:
            self._draft = _native.Draft(self.source, True)
        file, line = Location.of_caller()
        self._draft.set_location(_printable(file), line)
        if commit:
            self._draft.commit_guards()
        return self._draft

    def edit(self) -> _native.Draft:
        self.is_changed = True
        return self.view()

    def name(self, tensor: Any, what: str = "tensor") -> Name:
        if not isinstance(tensor, Tensor):
            raise refuse(f"`{what}`: expected a Tensor, but got {tensor!r}")
        value = tensor._value
        if tensor._graph is not self.graph:
            raise refuse(f"`{what}`: {tensor.name} belongs to another fusion")
        if value.source is None:
            raise refuse(
                f"{tensor.name} is complex, and so two tensors in the kernel",
                "sched.tensors() lists the real ones",
            )
        name = Name(*value.source)
        if not isinstance(value, _Staged) and not self.view().is_defined(name.op):
            raise refuse(f"{tensor.name} is in no kernel, since no output needs it")
        return name

    def names(self, tensors: Any) -> list[Name]:
        what = "selected_tensors"
        return [self.name(tensor, what) for tensor in as_list(tensors, what)]

    def handle(self, name: Name) -> Tensor:
        """The one handle of a tensor, which is the definition's if that has any."""
        # The name of a tensor that nothing needs is free for a new one.
        if name in self._defined and self.view().is_defined(name.op):
            return self._defined[name]
        if name not in self._staged:
            self.view().find(name)
            dtype, shape = next(
                (DataType(element), [max(size, -1) for size in shape])
                for op, result, element, shape, _ in self.view().tensors()
                if (op, result) == name[:2]
            )
            shown = f"{name.op}.{name.result}" if name.result else name.op
            staged = _Staged(name, shown, dtype, shape, len(shape))
            self._staged[name] = Tensor(self.graph, staged)
        return self._staged[name]

    def size(self, size: Any, what: str) -> str:
        """An integer, a size scalar or a size's text, as text."""
        if isinstance(size, str):
            return _printable(size)
        if not isinstance(size, Scalar):
            return str(as_int(size, what))
        value = size._value
        if size._graph is not self.graph:
            raise refuse(f"`{what}`: {size.name} belongs to another fusion")
        if dtypes.kind(value.dtype) is not dtypes.Kind.INTEGER:
            raise refuse(f"`{what}`: expected an integer, but got a {value.dtype}")
        if value.constant is not None:
            return str(value.constant)
        if value.is_input:
            return size.name
        if value.extent:
            return "{}.size({})".format(*value.extent)
        for result, builder, arguments, _ in self.graph.calls:
            symbol = _OPERATORS.get(builder)
            if result is size and symbol:
                lhs, rhs = (self.size(arguments[side], what) for side in ("lhs", "rhs"))
                return f"({lhs} {symbol} {rhs})"
        raise refuse(
            f"`{what}`: {size.name} is not a size",
            "a size is made of extents and integer inputs, with + - * // and %",
        )
