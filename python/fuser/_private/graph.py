# The ops that a definition has recorded, and their MLIR text.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import itertools
import os
import re
import sys
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fuser._private import dtypes

if TYPE_CHECKING:
    from fuser._private.ops import Operators
    from fuser._private.values import TensorValue, Value

_T = TypeVar("_T")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# A result, the method that gave it, and its arguments.
Call = tuple[Any, str, dict[str, Any]]
REFERENCE = re.compile(r"%\w+")


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @staticmethod
    def of_caller() -> Location:
        """The innermost line on the stack that is not Fuser's own."""
        frame: FrameType = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        return Location(frame.f_code.co_filename, frame.f_lineno or 0)


def quote(text: str) -> str:
    """`text` as an MLIR string literal, in which nothing looks like a value."""
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\%' else f"\\{byte:02X}"
        for byte in text.encode(errors="backslashreplace")
    )
    return '"' + "".join(escaped) + '"'


@dataclasses.dataclass(eq=False)
class Node:
    """One op. An op without results is a check."""

    position: int
    text: str
    operands: list[Value]
    results: Sequence[Value]
    location: Location
    # That of the first result that the user has seen.
    name: str | None = None
    # Making it again is cheaper than keeping it in memory.
    cheap: bool = False


@dataclasses.dataclass
class Traced:
    """A function of the user's, and what it did when it was called on handles."""

    function: Callable[..., Any]
    parameters: Sequence[Any] = ()
    calls: Sequence[Call] = ()
    results: Sequence[Any] = ()


class Argument(NamedTuple):
    value: Value
    # The input that it comes from. None stands for the list of all of them.
    source: int | None
    # How to get it from there, if it is not the input itself.
    extract: Callable[[Any], Any] | None = None


class Result(NamedTuple):
    value: TensorValue
    # Axes from the largest stride to the smallest.
    order: Sequence[int] | None = None
    alias: TensorValue | None = None
    # Its last axis holds the two parts of complex numbers.
    is_complex: bool = False


class Graph:
    """A straight-line program under construction."""

    ops: Operators

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        # One entry for each item of a call's inputs, as the user defined it.
        self.inputs: list[Any] = []
        self.arguments: list[Argument] = []
        self.results: list[Result] = []
        # The user's calls, from which the definition can be printed as Python.
        self.calls: list[Call] = []
        self.location = Location("<unknown>", 0)
        # Where ops come from, when that is not the Python stack.
        self.origin: Location | None = None
        self.closed = False
        # Whether the compiler may not choose coarse maths for any op.
        self.precise = False
        # Whether the ops that are recorded now ask for coarse maths themselves.
        self.coarse = False
        # Whether an index out of range is an assertion on the device.
        self.asserts = False
        # Whether the user schedules it, by default as one kernel.
        self.is_scheduled = False
        self._values: dict[str, Value] = {}
        self._memo: dict[Hashable, Any] = {}
        self._counters: dict[str, itertools.count[int]] = {}

    @property
    def attributes(self) -> list[str]:
        """Those of the function."""
        flags = {"fuser.asserts": self.asserts, "fuser.precise": self.precise}
        return [name for name, is_set in flags.items() if is_set]

    def count(self, what: str) -> int:
        """0, 1, 2 and so on, for each `what` apart."""
        return next(self._counters.setdefault(what, itertools.count()))

    def fresh(self, prefix: str = "") -> str:
        return f"%{prefix}{self.count('%' + prefix)}"

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Calls `make` the first time only, so that equal values are one object."""
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    def log(self, result: Any, method: str, arguments: dict[str, Any]) -> None:
        # The user may go on to change a list.
        kept = {k: list(v) if isinstance(v, list) else v for k, v in arguments.items()}
        self.calls.append((result, method, kept))

    def add_argument(
        self,
        value: Value,
        source: int | None,
        extract: Callable[[Any], Any] | None = None,
    ) -> None:
        self._values[value.ref] = value
        self.arguments.append(Argument(value, source, extract))

    def add(self, text: str, *results: Value, cheap: bool = False) -> Node:
        """Appends an op. Its operands are the values that its text mentions."""
        if results:
            text = f"{', '.join(result.ref for result in results)} = {text}"
        return self.add_lines([text], results, cheap=cheap)

    def add_lines(
        self, lines: Sequence[str], results: Sequence[Value], cheap: bool = False
    ) -> Node:
        text = "\n".join(lines)
        mentioned = dict.fromkeys(REFERENCE.findall(text))
        operands = [self._values[ref] for ref in mentioned if ref in self._values]
        node = Node(
            len(self.nodes), text, operands, results, self.location, cheap=cheap
        )
        self.nodes.append(node)
        for result in results:
            result.node = node
            self._values[result.ref] = result
        return node

    def take_back(self, position: int) -> list[Node]:
        """Removes the nodes from this position on."""
        taken, self.nodes[position:] = self.nodes[position:], []
        for node in taken:
            for result in node.results:
                self._values.pop(result.ref, None)
        return taken


def slice_backward(roots: Iterable[Node], stop: Container[Value]) -> list[Node]:
    """The nodes that `roots` need, in order, given the values in `stop`."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for operand in pending.pop().operands:
            if operand.node and operand.node not in seen and operand not in stop:
                seen.add(operand.node)
                pending.append(operand.node)
    return sorted(seen, key=lambda node: node.position)


def print_function(
    name: str,
    arguments: Sequence[Value],
    nodes: Sequence[Node],
    results: Sequence[Result],
    attributes: Sequence[str] = (),
) -> str:
    aliases: dict[Location, str] = {}

    def loc(location: Location, label: str | None = None) -> str:
        place = aliases.setdefault(location, f"#{name}_loc{len(aliases)}")
        return f'loc("{label}"({place}))' if label else f"loc({place})"

    def declare(value: Value, attributes: list[str]) -> str:
        if dtypes.is_unsigned(value.dtype) and dtypes.width(value.dtype) > 1:
            attributes.append("fuser.unsigned")
        return value.type + (f" {{{', '.join(attributes)}}}" if attributes else "")

    def parameter(value: Value) -> str:
        attributes = [f'fuser.name = "{value.name}"'] if value.name else []
        declared = declare(value, attributes)
        return f"{value.ref}: {declared} {loc(value.location, value.name)}"

    def result_type(result: Result) -> str:
        attributes = []
        if result.alias is not None:
            attributes.append(f"fuser.alias = {arguments.index(result.alias)}")
        if result.order:
            axes = ", ".join(map(str, result.order))
            attributes.append(f"fuser.stride_order = array<i64: {axes}>")
        return declare(result.value, attributes)

    lines = [f"func.func @{name}("]
    lines.append(",\n".join(f"    {parameter(value)}" for value in arguments))
    own = f" attributes {{{', '.join(attributes)}}}" if attributes else ""
    lines.append(f") -> ({', '.join(map(result_type, results))}){own} {{")
    for node in nodes:
        *inner, last = node.text.split("\n")
        for line in inner:
            is_op = line.lstrip().startswith("%") and not line.endswith("{")
            lines.append(f"  {line} {loc(node.location)}" if is_op else f"  {line}")
        lines.append(f"  {last} {loc(node.location, node.name)}")
    refs = ", ".join(result.value.ref for result in results)
    types = ", ".join(result.value.type for result in results)
    lines.append(f"  return {refs} : {types}" if results else "  return")
    lines.append("}\n")
    places = (f"{a} = loc({quote(at.file)}:{at.line}:0)" for at, a in aliases.items())
    return "\n".join((*places, *lines))
