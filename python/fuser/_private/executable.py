# Turns a finished graph into native programs, and calls them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Most fusions are one program that takes the user's list of inputs as it is. The
rest need Python: matrix products cut the graph into several programs, and complex
numbers, vectors and seeds make the arguments differ from the inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fuser._private import _native, frameworks
from fuser._private.errors import InputError
from fuser._private.graph import Graph, Node, Result, print_function, slice_backward
from fuser._private.values import TensorValue, Value


@dataclasses.dataclass
class Step:
    """One function of the module, then the framework calls that its results feed."""

    arguments: list[Value]
    results: list[Result]
    text: str
    calls: list[Node]
    # What no later step reads.
    dead: list[Value] = dataclasses.field(default_factory=list)
    _program: _native.Program | None = None

    # Python 3.11's `cached_property` holds a lock, which a forked child inherits.
    @property
    def program(self) -> _native.Program:
        if self._program is None:
            self._program = _native.Program(self.text)
        return self._program


def _levels(graph: Graph) -> dict[Node | None, int]:
    """For each node, the most framework calls on a path to it, itself included."""
    levels: dict[Node | None, int] = {None: 0}
    for node in graph.nodes:
        before = max((levels[x.node] for x in node.operands), default=0)
        levels[node] = before + bool(node.call)
    return levels


def _cut(graph: Graph) -> list[Step]:
    levels = _levels(graph)
    checks = [node for node in graph.nodes if not node.results]
    ends = [result.value.node for result in graph.results if result.value.node]
    live = slice_backward(checks + ends, ())
    last = max((levels[node] for node in live), default=0)
    calls = [node for node in live if node.call]

    # A tensor goes through memory if a call or a later level needs it.
    stored: dict[Value, None] = {}
    # Cheap nodes are instead made again by the later level that needs them.
    late: set[Node] = set()

    def need_later(x: Value) -> None:
        if x.node and not x.node.call:
            if isinstance(x, TensorValue) and not x.node.cheap:
                stored[x] = None
            else:
                late.add(x.node)

    for result in graph.results:
        if levels[result.value.node] < last:
            need_later(result.value)
    for node in reversed(live):
        for x in node.operands:
            if node.call and x.node and not x.node.call:
                stored[x] = None
            elif levels[x.node] < levels[node] or node in late:
                need_later(x)

    inputs = [argument.value for argument in graph.arguments]
    available = dict.fromkeys(inputs)
    steps = []
    for level in range(last + 1):
        results = [
            Result(x)
            for x in stored
            if isinstance(x, TensorValue) and levels[x.node] == level
        ]
        # Every output comes last, so that no update lands before a read.
        results += graph.results if level == last else []
        roots = [r.value.node for r in results if r.value not in available]
        roots += [check for check in checks if levels[check] == level]
        nodes = slice_backward(filter(None, roots), available)
        used = {x for node in nodes for x in node.operands}
        used.update(x for r in results for x in (r.value, r.alias) if x)
        arguments = [x for x in available if x in used or not level]
        name = f"fusion_{level}" if last else "fusion"
        text = print_function(name, arguments, nodes, results, graph.attributes)
        following = [call for call in calls if levels[call] == level + 1]
        steps.append(Step(arguments, results, text, following))
        available.update((result.value, None) for result in results)
        available.update((call.results[0], None) for call in following)

    needed: set[Value] = set()
    for step in reversed(steps):
        read = [*step.arguments, *(x for call in step.calls for x in call.operands)]
        step.dead = [x for x in dict.fromkeys(read) if x not in needed]
        needed.update(read)
    return steps


class Executable:
    """A finished definition."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.steps = _cut(graph)
        self._updated = {result.alias for result in graph.results}

    @property
    def text(self) -> str:
        return "\n".join(step.text for step in self.steps)

    def fastest(self) -> Callable[[Sequence[Any]], list[Any]]:
        """The native program itself, where a call needs nothing of Python."""
        graph = self.graph
        sources = [(a.source, a.extract) for a in graph.arguments]
        direct = (
            len(self.steps) == 1
            and sources == [(number, None) for number in range(len(graph.inputs))]
            and any(isinstance(a.value, TensorValue) for a in graph.arguments)
            and not any(result.is_complex for result in graph.results)
        )
        return self.steps[0].program.execute if direct else self.run

    def _bind(self, inputs: Sequence[Any], like: Any) -> dict[Value, Any]:
        expected = len(self.graph.inputs)
        if not isinstance(inputs, list | tuple):
            raise InputError(
                f"expected a list of inputs, but got a {type(inputs).__name__}"
            )
        if len(inputs) != expected:
            raise InputError(f"expected {expected} inputs, but got {len(inputs)}")
        bound = {}
        for value, source, extract in self.graph.arguments:
            given = [like] if source is None else inputs[source]
            try:
                if value in self._updated and frameworks.is_conjugated(given):
                    raise InputError(
                        f"input {source} is updated in place, but PyTorch has "
                        "conjugated it lazily; update the result of its "
                        "`resolve_conj` method"
                    )
                bound[value] = extract(given) if extract else given
            except InputError as error:
                raise InputError(f"{value.location}: error: {error}") from None
        return bound

    def calls(
        self, inputs: Sequence[Any], like: Any = None
    ) -> Iterator[tuple[Step, list[Any]]]:
        """Yields each step and its arguments, and runs all but the last."""
        like = frameworks.placeholder(None, inputs) if like is None else like
        arrays = self._bind(inputs, like)
        for step in self.steps:
            arguments = [arrays[x] for x in step.arguments]
            yield step, arguments
            if step is self.steps[-1]:
                return
            produced = step.program.execute(arguments, like)
            arrays.update(zip((result.value for result in step.results), produced))
            for node in step.calls:
                arrays[node.results[0]] = _call_framework(node, arrays)
            for value in step.dead:
                del arrays[value]

    def run(
        self,
        inputs: Sequence[Any],
        device: Any = None,
        choose: Callable[[Step, list[Any]], _native.Program] | None = None,
    ) -> list[Any]:
        """`choose` may give a program to run in place of the last step's."""
        like = frameworks.placeholder(
            device, inputs if isinstance(inputs, Sequence) else ()
        )
        for step, arguments in self.calls(inputs, like):
            pass
        program = choose(step, arguments) if choose else step.program
        returned = (result for result in step.results if result.alias is None)
        return [
            frameworks.as_complex(array) if result.is_complex else array
            for result, array in zip(returned, program.execute(arguments, like))
        ]


def _call_framework(node: Node, arrays: dict[Value, Any]) -> Any:
    assert node.call
    try:
        return node.call(*(arrays[x] for x in node.operands))
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{node.location}: error: {error}") from error
