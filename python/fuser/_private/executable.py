# Turns a finished graph into a native program, and calls it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Most programs take the user's list of inputs as it is. The rest need Python, since
complex numbers, vectors and seeds make the arguments differ from the inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fuser._private import _native, frameworks
from fuser._private.errors import InputError
from fuser._private.graph import Graph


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


# How an argument follows from its input, by its role, unless it is the input itself.
_EXTRACTORS: dict[str, Callable[[Any], Any]] = {
    "pairs": frameworks.as_real,
    "real": functools.partial(_part, "real"),
    "imag": functools.partial(_part, "imag"),
    "seed": frameworks.draw_seed,
}


class Argument(NamedTuple):
    role: str
    source: int
    is_tensor: bool
    is_updated: bool
    location: str


class Executable:
    """A finished definition."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.arguments = list(map(Argument._make, graph.native.arguments()))
        self._is_complex = graph.native.complex_outputs()
        self._program: _native.Program | None = None
        positions = {value: number for number, value in enumerate(graph.inputs)}
        self._count = len(positions)
        # The length of each vector of inputs, by the position of its first entry.
        self._vectors = {
            positions[call.result[0]._value]: len(call.result)
            for call in graph.calls
            if call.builder == "define_vector"
            and call.result
            and not isinstance(call.arguments["values"], list)
        }

    # Python 3.11's `cached_property` holds a lock, which a forked child inherits.
    @property
    def program(self) -> _native.Program:
        if self._program is None:
            self._program = _native.Program(self.graph.text())
        return self._program

    def fastest(self) -> Callable[[Sequence[Any]], list[Any]]:
        """The native program itself, where a call needs nothing of Python."""
        direct = (
            all(argument.role == "whole" for argument in self.arguments)
            and any(argument.is_tensor for argument in self.arguments)
            and not any(self._is_complex)
            and not self._vectors
        )
        return self.program.execute if direct else self.run

    def _flatten(self, inputs: Sequence[Any]) -> list[Any]:
        """A vector comes as a list or, as in nvFuser, as so many integers."""
        if not isinstance(inputs, list | tuple):
            raise InputError(
                f"expected a list of inputs, but got a {type(inputs).__name__}"
            )
        flat: list[Any] = []
        for given in inputs:
            length = self._vectors.get(len(flat))
            if not isinstance(given, Sequence) or given and not length:
                flat.append(given)
            elif len(given) in (0, length):
                flat += given
            else:
                raise InputError(
                    f"expected a list of {length} integers, but got {given!r}"
                )
        if len(flat) != self._count:
            raise InputError(f"expected {self._count} inputs, but got {len(flat)}")
        return flat

    def bind(self, inputs: Sequence[Any], like: Any = None) -> list[Any]:
        """The program's arguments for a call."""
        inputs = self._flatten(inputs)
        like = frameworks.placeholder(None, inputs) if like is None else like
        arguments = []
        for role, source, _, is_updated, location in self.arguments:
            given = [like] if role == "seed" else inputs[source]
            try:
                if is_updated and frameworks.is_conjugated(given):
                    raise InputError(
                        f"input {source} is updated in place, but PyTorch has "
                        "conjugated it lazily; update the result of its "
                        "`resolve_conj` method"
                    )
                extract = _EXTRACTORS.get(role)
                arguments.append(extract(given) if extract else given)
            except InputError as error:
                raise InputError(f"{location}: error: {error}") from None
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
        arrays = program.execute(arguments, like)
        return [
            frameworks.as_complex(array) if is_complex else array
            for is_complex, array in zip(self._is_complex, arrays)
        ]
