# Decides which equations of a jaxpr go to Fuser together.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The program runs in rounds: some of XLA's ops, then one region of Fuser's. An op goes
to the first round in which its operands are ready, so no region can depend on itself.
Fuser's own segmenter then cuts a region into kernels.

An op that is cheaper to repeat than to store, such as a broadcast, belongs to no round.
Each region that reads it has a copy, and so has XLA."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jax.extend import core

from fuser._private.jax_frontend.rules import VIEWS


@dataclasses.dataclass
class Region:
    eqns: list[Any]
    inputs: list[Any]
    outputs: list[Any]


@dataclasses.dataclass(eq=False)
class _Node:
    eqn: Any
    position: int
    sources: list[_Node]
    is_fusible: bool
    users: list[_Node] = dataclasses.field(default_factory=list)
    is_returned: bool = False
    #: Whether it is computed wherever it is read.
    is_repeated: bool = False
    #: The first round whose region can have its results, and whose XLA ops can.
    round: int = 0
    ready: int = 0

    @property
    def is_fused(self) -> bool:
        return self.is_fusible and not self.is_repeated


def _variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def _bytes(atoms: Iterable[Any]) -> int:
    return sum(atom.aval.size * atom.aval.dtype.itemsize for atom in atoms)


def _build_nodes(
    eqns: Sequence[Any], outputs: Sequence[Any], is_fusible: Callable[[Any], bool]
) -> list[_Node]:
    """Those that the results or an effect need."""
    live, kept = set(_variables(outputs)), []
    for eqn in reversed(eqns):
        if eqn.effects or not live.isdisjoint(eqn.outvars):
            live.update(_variables(eqn.invars))
            kept.append(eqn)

    nodes: list[_Node] = []
    makers: dict[Any, _Node] = {}
    returned = set(_variables(outputs))
    for eqn in reversed(kept):
        sources = [makers[v] for v in _variables(eqn.invars) if v in makers]
        node = _Node(eqn, len(nodes), list(dict.fromkeys(sources)), is_fusible(eqn))
        node.is_returned = not returned.isdisjoint(eqn.outvars)
        for source in node.sources:
            source.users.append(node)
        makers.update(dict.fromkeys(eqn.outvars, node))
        nodes.append(node)
    return nodes


def _is_worth_repeating(node: _Node) -> bool:
    eqn = node.eqn
    if all(atom.aval.size == 1 for atom in (*eqn.invars, *eqn.outvars)):
        return not any(source.is_fused for source in node.sources)
    if eqn.primitive.name not in VIEWS | {"convert_element_type", "iota"}:
        return False
    read, written = _bytes(eqn.invars), _bytes(eqn.outvars)
    # All that is wanted of a fused value may be this view or this narrower form.
    is_last_step = any(s.is_fused and len(s.users) == 1 for s in node.sources)
    if is_last_step:
        return written > read
    return eqn.primitive.name in VIEWS or written >= read


def _assign_rounds(nodes: list[_Node]) -> None:
    last_effect = 0
    for node in nodes:
        node.is_repeated = node.is_fusible and _is_worth_repeating(node)
        node.round = max((source.round for source in node.sources), default=0)
        node.ready = max((source.ready for source in node.sources), default=0)
        if node.is_fused:
            node.ready = node.round + 1
        elif not node.is_fusible:
            if node.eqn.effects:
                node.ready = last_effect = max(node.ready, last_effect)
            node.round = node.ready

    # What only a later region reads is computed there, if that costs no more traffic.
    # So a backward pass keeps an activation, and not each function of it.
    for node in reversed(nodes):
        readers = _readers(node) if node.is_fused else []
        if readers and all(reader and reader.is_fused for reader in readers):
            large = [
                v for v in _variables(node.eqn.invars) if not _is_broadcast(node, v)
            ]
            if _bytes(set(large)) <= _bytes(node.eqn.outvars):
                node.round = min(reader.round for reader in readers if reader)


def _readers(node: _Node) -> list[_Node | None]:
    """Its users, seen through the repeated ones. None stands for the caller."""
    found: dict[_Node | None, None] = {}
    work = [node]
    while work:
        current = work.pop()
        if current.is_returned:
            found[None] = None
        fresh = [user for user in current.users if user not in found]
        found.update(dict.fromkeys(fresh))
        work += (user for user in fresh if user.is_repeated)
    return [reader for reader in found if not (reader and reader.is_repeated)]


def _is_broadcast(node: _Node, operand: Any) -> bool:
    return operand.aval.size < node.eqn.outvars[0].aval.size or any(
        s.eqn.primitive.name == "broadcast_in_dim" and operand in s.eqn.outvars
        for s in node.sources
    )


def _with_repeated(nodes: Iterable[_Node]) -> list[_Node]:
    """The nodes and the repeated ones that they read, in the jaxpr's order."""
    found = set(nodes)
    work = list(found)
    while work:
        fresh = [s for s in work.pop().sources if s.is_repeated and s not in found]
        found.update(fresh)
        work += fresh
    return sorted(found, key=lambda node: node.position)


def partition(
    eqns: Sequence[Any], outputs: Sequence[Any], is_fusible: Callable[[Any], bool]
) -> list[Any]:
    """The regions and the equations that stay, in an order in which they can run."""
    nodes = _build_nodes(eqns, outputs, is_fusible)
    _assign_rounds(nodes)

    left = collections.defaultdict(list)
    for node in _with_repeated(
        n for n in nodes if not n.is_fusible or (n.is_repeated and n.is_returned)
    ):
        left[node.ready].append(node.eqn)
    fused = collections.defaultdict(list)
    for node in nodes:
        if node.is_fused:
            fused[node.round].append(node)

    steps: list[Any] = []
    needed = set(_variables(outputs))
    for number in sorted({*left, *fused}, reverse=True):
        if members := fused[number]:
            body = [node.eqn for node in _with_repeated(members)]
            made = {v for eqn in body for v in eqn.outvars}
            read = (v for eqn in body for v in _variables(eqn.invars))
            inputs = list(dict.fromkeys(v for v in read if v not in made))
            results = [v for n in members for v in n.eqn.outvars if v in needed]
            steps.append(Region(body, inputs, results))
            needed.update(inputs)
        for eqn in reversed(left[number]):
            steps.append(eqn)
            needed.update(_variables(eqn.invars))
    return steps[::-1]
