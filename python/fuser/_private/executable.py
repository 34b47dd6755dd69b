# Turns a finished graph into a native program, and calls it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Most programs take the user's list of inputs as it is. The rest need Python, since
complex numbers, vectors and seeds make the arguments differ from the inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuser._private import _native, frameworks
from fuser._private.errors import InputError
from fuser._private.graph import Graph, print_function, slice_backward
from fuser._private.values import TensorValue


class Executable:
    """A finished definition."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._updated = {result.alias for result in graph.results}
        self._program: _native.Program | None = None
        checks = [node for node in graph.nodes if not node.results]
        ends = [result.value.node for result in graph.results if result.value.node]
        self.text = print_function(
            "fusion",
            [argument.value for argument in graph.arguments],
            slice_backward(checks + ends, ()),
            graph.results,
            graph.attributes,
        )

    # Python 3.11's `cached_property` holds a lock, which a forked child inherits.
    @property
    def program(self) -> _native.Program:
        if self._program is None:
            self._program = _native.Program(self.text)
        return self._program

    def fastest(self) -> Callable[[Sequence[Any]], list[Any]]:
        """The native program itself, where a call needs nothing of Python."""
        graph = self.graph
        sources = [(a.source, a.extract) for a in graph.arguments]
        direct = (
            sources == [(number, None) for number in range(len(graph.inputs))]
            and any(isinstance(a.value, TensorValue) for a in graph.arguments)
            and not any(result.is_complex for result in graph.results)
        )
        return self.program.execute if direct else self.run

    def bind(self, inputs: Sequence[Any], like: Any = None) -> list[Any]:
        """The program's arguments for a call."""
        expected = len(self.graph.inputs)
        if not isinstance(inputs, list | tuple):
            raise InputError(
                f"expected a list of inputs, but got a {type(inputs).__name__}"
            )
        if len(inputs) != expected:
            raise InputError(f"expected {expected} inputs, but got {len(inputs)}")
        like = frameworks.placeholder(None, inputs) if like is None else like
        arguments = []
        for value, source, extract in self.graph.arguments:
            given = [like] if source is None else inputs[source]
            try:
                if value in self._updated and frameworks.is_conjugated(given):
                    raise InputError(
                        f"input {source} is updated in place, but PyTorch has "
                        "conjugated it lazily; update the result of its "
                        "`resolve_conj` method"
                    )
                arguments.append(extract(given) if extract else given)
            except InputError as error:
                raise InputError(f"{value.location}: error: {error}") from None
        return arguments

    def run(
        self,
        inputs: Sequence[Any],
        device: Any = None,
        choose: Callable[[list[Any]], _native.Program] | None = None,
    ) -> list[Any]:
        """`choose` may give a program to run in place of its own."""
        like = frameworks.placeholder(
            device, inputs if isinstance(inputs, Sequence) else ()
        )
        arguments = self.bind(inputs, like)
        program = choose(arguments) if choose else self.program
        returned = (result for result in self.graph.results if result.alias is None)
        return [
            frameworks.as_complex(array) if result.is_complex else array
            for result, array in zip(returned, program.execute(arguments, like))
        ]
