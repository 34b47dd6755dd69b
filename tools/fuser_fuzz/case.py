# A test case as plain data, which can be evaluated, printed and shrunk.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from fuser import DataType


@dataclasses.dataclass(frozen=True)
class Ref:
    """A node's result, or one of several."""

    node: int
    result: int | None = None


@dataclasses.dataclass(frozen=True)
class Step:
    """A call of `fd.ops`. An argument is a `Ref`, a literal, or a list of those."""

    op: str
    arguments: list[Any]
    keywords: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def refs(self) -> Iterator[Ref]:
        for argument in (*self.arguments, *self.keywords.values()):
            items = argument if isinstance(argument, list) else [argument]
            yield from (item for item in items if isinstance(item, Ref))

    def map(self, function: Callable[[Any], Any]) -> Step:
        """Replaces each `Ref` and each literal."""

        def visit(x: Any) -> Any:
            return list(map(function, x)) if isinstance(x, list) else function(x)

        keywords = {key: visit(x) for key, x in self.keywords.items()}
        return Step(self.op, list(map(visit, self.arguments)), keywords)


class Array(NamedTuple):
    """What one call passes for a tensor."""

    shape: tuple[int, ...]
    #: One of `data.PATTERNS`, or for indices the size that they stay below.
    values: str | int
    seed: int
    #: The seed of its strides and offset. None is dense and aligned.
    layout: int | None = None


@dataclasses.dataclass(frozen=True)
class TensorInput:
    dtype: DataType
    calls: tuple[Array, ...]
    #: The axes whose sizes the definition states.
    static: frozenset[int] = frozenset()


@dataclasses.dataclass(frozen=True)
class ScalarInput:
    dtype: DataType
    calls: tuple[float, ...]


Node: TypeAlias = Step | TensorInput | ScalarInput


class Output(NamedTuple):
    ref: Ref
    stride_order: list[int] | None = None
    #: The input that it overwrites, in place of being returned.
    alias: Ref | None = None


class Misfit(NamedTuple):
    """An increase of one size of a tensor input, or a change of an integer input."""

    node: int
    axis: int
    change: int


@dataclasses.dataclass(frozen=True)
class Case:
    """A fusion, how it is compiled, and the inputs of each call."""

    seed: int
    #: In order of definition.
    nodes: Mapping[int, Node]
    outputs: tuple[Output, ...]
    calls: int
    #: Whether to run the variant that has no guards.
    is_generic: bool = False
    #: The statements of its `schedule()` method, if it has one.
    schedule: tuple[str, ...] = ()
    #: What the simulator plays.
    chip: str = "sm_90"
    #: Tried on the first call's inputs at the end. If they then do not fit the fusion,
    #: they must be refused.
    misfit: Misfit | None = None

    @property
    def ops(self) -> set[str]:
        return {node.op for node in self.nodes.values() if isinstance(node, Step)}

    def with_nodes(self, function: Callable[[Node], Node]) -> Case:
        nodes = {number: function(node) for number, node in self.nodes.items()}
        return dataclasses.replace(self, nodes=nodes)

    def only(self, call: int) -> Case:
        def keep(node: Any) -> Node:
            if isinstance(node, Step):
                return node
            return dataclasses.replace(node, calls=(node.calls[call],))

        return dataclasses.replace(self.with_nodes(keep), calls=1)

    def with_misfit(self) -> Case | None:
        if not self.misfit or self.misfit.node not in self.nodes:
            return None
        (number, axis, change), case = self.misfit, self.only(0)
        node: Any = case.nodes[number]
        (given,) = node.calls
        if isinstance(given, Array):
            shape = (n + change * (a == axis) for a, n in enumerate(given.shape))
            given = given._replace(shape=tuple(shape))
        else:
            given += change
        changed = dataclasses.replace(node, calls=(given,))
        return dataclasses.replace(case, nodes={**case.nodes, number: changed})

    def pruned(self) -> Case:
        """Without the nodes that no output needs."""
        live = {ref.node for out in self.outputs for ref in (out.ref, out.alias) if ref}
        for number, node in reversed(list(self.nodes.items())):
            if number in live and isinstance(node, Step):
                live.update(ref.node for ref in node.refs())
        nodes = {number: node for number, node in self.nodes.items() if number in live}
        return dataclasses.replace(self, nodes=nodes)
