# A definition in progress: the native builders, and a log of the user's calls.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The ops live in the native definition. The log is what `print(fd)` shows, and a copy
or a pickle of a definition is its log, replayed."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from fuser._private import _native, table
from fuser._private.errors import DefinitionError
from fuser._private.location import Location
from fuser._private.values import Handle, Scalar, Tensor, Value, Vector

_T = TypeVar("_T")


class Call(NamedTuple):
    result: Any
    builder: str
    arguments: dict[str, Any]
    location: Location


@dataclasses.dataclass
class Traced:
    """What a function of the user's did when it was called on handles."""

    parameters: Sequence[Any] = ()
    calls: list[Call] = dataclasses.field(default_factory=list)
    results: Sequence[Any] = ()


class Graph:
    def __init__(
        self,
        precise: bool = False,
        is_scheduled: bool = False,
        batch_invariant: bool = False,
    ) -> None:
        self.native = _native.Definition(weakref.ref(self), is_scheduled)
        #: Whether the compiler may not choose coarse maths for any op.
        self.precise = precise
        #: Whether a row's result must have the same bits in any batch.
        self.batch_invariant = batch_invariant
        #: Whether the user schedules it, by default as one kernel.
        self.is_scheduled = is_scheduled
        #: Whether the ops that are built now ask for coarse maths themselves.
        self.coarse = False
        #: Whether an index out of range is an assertion on the device.
        self.asserts = False
        #: Where ops come from, when that is not the Python stack.
        self.origin: Location | None = None
        self.closed = False
        self.calls: list[Call] = []
        self.named: dict[str, Handle] = {}
        # Inside a combiner, calls go to its own log.
        self._log = self.calls
        self._counts = {"T": 0, "S": 0}
        self._memo: dict[Hashable, Any] = {}

    @property
    def inputs(self) -> list[Value]:
        return self.native.inputs()

    def text(self) -> str:
        return self.native.print(self.precise, self.asserts, self.batch_invariant)

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Calls `make` the first time only, so that equal values are one object."""
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    def publish(self, value: Value) -> Any:
        """The handle of `value`, which is named when the user first sees it."""
        if not value.name:
            prefix = "T" if value.is_tensor else "S"
            value.name = f"{prefix}{self._counts[prefix]}"
            self._counts[prefix] += 1
            self.named[value.name] = (Tensor if value.is_tensor else Scalar)(
                self, value
            )
        return self.named[value.name]

    def enter(self, location: Location | None = None) -> _native.Definition:
        """The native definition, ready to build on behalf of the user's line."""
        file, line = location or self.origin or Location.of_caller()
        self.native.enter(file, line, self.coarse)
        return self.native

    def refuse(self, method: str, reason: object) -> DefinitionError:
        location = self.origin or Location.of_caller()
        return DefinitionError(f"{location}: error: {method}: {reason}")

    def record(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """One call by the user, with handles in and handles out."""
        builder, location = table.BUILDERS[name], self.origin or Location.of_caller()
        counts = self._counts.copy()
        try:
            if self.closed:
                raise DefinitionError(
                    "the definition is not open\n  note: define a fusion once, inside "
                    "`with FusionDefinition() as fd` or a `definition()` method"
                )
            if self.batch_invariant and name in ("linear", "matmul"):
                raise DefinitionError(
                    "the inputs' framework would compute this, with other bits in other "
                    "batches; under `torch.compile`, such products stay with Fuser"
                )
            given = written = table.bind(builder, args, kwargs)
            if callable(function := given.get("combiner")):
                written = given | {"combiner": Traced()}
                given["combiner"] = self._tracer(function, written["combiner"])
            built = self.enter(location).call(name, (), given)
        except Exception as error:
            # A replay lacks this call, and must still give the same names.
            self._counts = counts
            if not isinstance(error, DefinitionError):
                raise
            raise self.refuse(builder.method, error) from None
        result: Any = None
        if isinstance(built, Value):
            result = self.publish(built)
        elif builder.result_type == "scalar[]":
            result = Vector(map(self.publish, built))
        elif built is not None:
            named = table.NAMED_RESULTS.get(name)
            result = (named._make if named else tuple)(map(self.publish, built))  # type: ignore[attr-defined]
        self._log.append(Call(result, name, written, location))
        return result

    def _tracer(self, function: Callable[..., Any], traced: Traced) -> Any:
        def trace(*scalars: Value) -> Sequence[Any]:
            traced.parameters = list(map(self.publish, scalars))
            outer, self._log = self._log, traced.calls
            try:
                given = function(*traced.parameters)
            finally:
                self._log = outer
            results = given if isinstance(given, tuple | list) else [given]
            traced.results = table.as_plain(results, "operand[]")
            return traced.results

        return trace

    def __reduce__(self) -> tuple[Any, ...]:
        if self.origin:
            raise TypeError("cannot pickle a fusion that torch.compile has defined")
        flags = self.precise, self.is_scheduled, self.batch_invariant
        return _replay, (flags, self.closed, _freeze(self.calls))

    def __deepcopy__(self, memo: object) -> Graph:
        return self if self.closed else _replay(*self.__reduce__()[1])


class _Name(NamedTuple):
    """Stands for a handle in a log that has left its graph."""

    name: str


def _freeze(x: Any) -> Any:
    if isinstance(x, Handle):
        return _Name(x.name)
    if isinstance(x, Traced):
        return Traced(*map(_freeze, (x.parameters, x.calls, x.results)))
    if isinstance(x, Call):
        arguments = {name: _freeze(given) for name, given in x.arguments.items()}
        return x._replace(result=None, arguments=arguments)
    return list(map(_freeze, x)) if isinstance(x, list) else x


def _replay(flags: tuple[bool, ...], closed: bool, log: list[Call]) -> Graph:
    graph = Graph(*flags)

    def thaw(x: Any) -> Any:
        if isinstance(x, Traced):
            return lambda *scalars: play(x.calls, x.results)
        if isinstance(x, _Name):
            return graph.named[x.name]
        return list(map(thaw, x)) if isinstance(x, list) else x

    def play(calls: Sequence[Call], results: Sequence[Any] = ()) -> Any:
        for _, builder, arguments, graph.origin in calls:
            graph.record(builder, **{name: thaw(x) for name, x in arguments.items()})
        return thaw(results)

    play(log)
    graph.origin, graph.closed = None, closed
    return graph
