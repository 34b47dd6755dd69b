# One run of a `schedule()` method, and how its arguments reach the compiler.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import enum
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from fuser._private import _native, dtypes
from fuser._private.dtypes import DataType
from fuser._private.graph import Graph, Location, quote
from fuser._private.schedule_types import Heuristics, refuse
from fuser._private.values import Scalar, ScalarValue, Tensor, TensorValue, Value

_E = TypeVar("_E", bound=enum.Enum)
_DIM = re.compile(r"= fuser\.dim %\w+, (\d+)")
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floor_divide": "//"}
_OPERATORS |= {"div": "//", "mod": "%", "remainder": "%"}
# The IR's integers have no sign, so the signed types stand for both.
_DTYPES = {
    dtypes.mlir_type(dtype): dtype
    for dtype in DataType
    if dtype is not DataType.Null
    and not dtypes.is_complex(dtype)
    and (dtype is DataType.Bool or not dtypes.is_unsigned(dtype))
}


class Name(NamedTuple):
    """How the compiler finds a tensor."""

    op: str
    result: int = 0
    kernel: int | None = None


class _Staged(TensorValue):
    """A tensor that the definition has no handle for, such as a cache."""

    key: Name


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


def _name_of(value: Value) -> Name:
    if isinstance(value, _Staged):
        return value.key
    if value.node is None:
        return Name(str(value.name))
    return Name(str(value.node.name), value.node.results.index(value))


class ScheduleState:
    def __init__(self, graph: Graph, source: str) -> None:
        self.graph = graph
        #: The IR before it has kernels.
        self.source = source
        self.is_changed = False
        self.last_heuristics: Heuristics | None = None
        self._draft: _native.Draft | None = None
        self._handles: dict[Name, Tensor] = {}
        for results, _, _ in graph.calls:
            for x in results if isinstance(results, tuple | list) else [results]:
                if isinstance(x, Tensor) and self._is_live(x._value):
                    self._handles.setdefault(_name_of(x._value), x)

    def _is_live(self, value: Value) -> bool:
        """The name of a tensor that nothing needs is free for a new one."""
        return isinstance(value, _Staged) or quote(_name_of(value).op) in self.source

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
        if value.graph is not self.graph:
            raise refuse(f"`{what}`: {tensor.name} belongs to another fusion")
        if value.parts:
            raise refuse(
                f"{tensor.name} is complex, and so two tensors in the kernel",
                "sched.tensors() lists the real ones",
            )
        if not self._is_live(value):
            raise refuse(f"{tensor.name} is in no kernel, since no output needs it")
        return _name_of(value)

    def names(self, tensors: Any) -> list[Name]:
        what = "selected_tensors"
        return [self.name(tensor, what) for tensor in as_list(tensors, what)]

    def handle(self, name: Name) -> Tensor:
        """The one handle of a tensor, which is the definition's if that has any."""
        if name not in self._handles:
            self.view().find(name)
            element, shape = next(
                (element, shape)
                for op, result, element, shape, _ in self.view().tensors()
                if (op, result) == name[:2]
            )
            sizes = [None if size < 0 else size for size in shape]
            value = _Staged(self.graph, _DTYPES[element], sizes)
            value.key = name
            value.name = f"{name.op}.{name.result}" if name.result else name.op
            self._handles[name] = Tensor()
            self._handles[name]._value = value
        return self._handles[name]

    def size(self, size: Any, what: str) -> str:
        """An integer, a size scalar or a size's text, as text."""
        if isinstance(size, str):
            return _printable(size)
        if not isinstance(size, Scalar):
            return str(as_int(size, what))
        value: ScalarValue = size._value
        if value.graph is not self.graph:
            raise refuse(f"`{what}`: {size.name} belongs to another fusion")
        if dtypes.kind(value.dtype) is not dtypes.Kind.INTEGER:
            raise refuse(f"`{what}`: expected an integer, but got a {value.dtype}")
        if value.constant is not None:
            return str(value.constant)
        if value.node is None:
            return size.name
        if dim := _DIM.search(value.node.text):
            return f"{_name_of(value.node.operands[0]).op}.size({dim[1]})"
        for result, method, arguments in self.graph.calls:
            symbol = _OPERATORS.get(method.removeprefix("ops."))
            if result is size and symbol:
                lhs, rhs = (self.size(x, what) for x in list(arguments.values())[:2])
                return f"({lhs} {symbol} {rhs})"
        raise refuse(
            f"`{what}`: {size.name} is not a size",
            "a size is made of extents and integer inputs, with + - * // and %",
        )
