# Groups the nodes of an FX graph into the largest fusions that have no cycle.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A node's level counts how often the longest path to it leaves Fuser for PyTorch.
No path joins two fusible nodes of one level through PyTorch, so they may share a
fusion, and they do if they are connected or read the same tensor."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

import torch
from torch import fx

from fuser._private.torch_backend import effects, layouts
from fuser._private.torch_backend.nodes import (
    may_alias_input,
    tensors_of,
    value_of,
    writes,
)
from fuser._private.torch_backend.registry import REDUCTIONS, VIEWS

Dependencies = dict[fx.Node, list[fx.Node]]
_VECTOR_BYTES = 16


def find_dependencies(graph: fx.Graph, supported: Container[fx.Node]) -> Dependencies:
    """What must run before each node: its operands, and for a write, earlier reads."""
    before: Dependencies = {}
    base: dict[fx.Node, fx.Node] = {}
    readers: Dependencies = defaultdict(list)
    writer: dict[fx.Node, fx.Node] = {}
    for node in graph.nodes:
        operands = node.all_input_nodes
        bases = list(dict.fromkeys(base[x] for x in operands))
        base[node] = bases[0] if bases and may_alias_input(node) else node
        before[node] = operands + [writer[x] for x in bases if x in writer]
        if writes(node):
            first = node.args[0]
            written = (
                [base[first]] if node.target.__name__.startswith("copy_") else bases
            )
            for x in written:
                before[node] += readers.pop(x, [])
                writer[x] = node
        for x in bases:
            readers[x].append(node)
    _keep_effects_in_order(graph, supported, before)
    return before


def _keep_effects_in_order(
    graph: fx.Graph, supported: Container[fx.Node], before: Dependencies
) -> None:
    """A barrier follows all earlier ops and leads all later ones. PyTorch's random ops
    take turns with its generator."""
    barrier: list[fx.Node] = []
    since: list[fx.Node] = []
    drawn: list[fx.Node] = []
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        before[node] += barrier
        if effects.is_barrier(node):
            before[node] += since
            barrier, since = [node], []
            continue
        since.append(node)
        if effects.is_random(node) and node not in supported:
            before[node] += drawn
            drawn = [node]


def assign_levels(
    nodes: Sequence[fx.Node], fusible: Container[fx.Node], before: Dependencies
) -> dict[fx.Node, int]:
    level: dict[fx.Node, int] = {}
    after: Dependencies = defaultdict(list)

    def gap(first: fx.Node, second: fx.Node) -> int:
        # What reads an updated input cannot be in the fusion that updates it.
        return int(first in fusible and (second not in fusible or writes(first)))

    for node in nodes:
        level[node] = max((level[x] + gap(x, node) for x in before[node]), default=0)
        for x in before[node]:
            after[x].append(node)

    # A cheap op, such as a cast or what the backward pass recomputes, moves down to
    # the fusion that first reads it, where it needs no memory.
    for node in reversed(nodes):
        is_pinned = node.target in REDUCTIONS or node.target is operator.getitem
        if node not in fusible or is_pinned:
            continue
        later = [x for x in after[node] if x.op != "output"]
        latest = min((level[x] - gap(node, x) for x in later), default=0)
        if any(x in fusible and level[x] == latest for x in node.users):
            level[node] = latest
    return level


def _crossed_views(node: fx.Node, supported: Container[fx.Node]) -> list[fx.Node]:
    """Its views, if fusible ops read both a reshape and a transpose of it. One kernel
    can serve both from one read, if it is given the tensor and not its views."""
    aten = torch.ops.aten
    views = [
        x
        for x in node.users
        if x.target in VIEWS and all(reader in supported for reader in x.users)
    ]
    kinds = {x.target for x in views if x in supported}
    is_transposed = kinds & {aten.t.default, aten.permute.default}
    return views if is_transposed and aten.view.default in kinds else []


def _describe_slice(x: torch.Tensor) -> tuple[int, int, bool]:
    """Its elements as traced, its offset if constant, and whether any axis is dense."""
    (sizes, strides), offset = layouts.example_of(x), x.storage_offset()
    return math.prod(sizes), offset if isinstance(offset, int) else 0, 1 in strides


def _awkward_slices(node: fx.Node, supported: Container[fx.Node]) -> list[fx.Node]:
    """Its slices, if they overlap, have a step or are not aligned. Given the tensor, a
    kernel picks them all out of the same wide loads."""

    def slices_of(x: fx.Node) -> list[fx.Node]:
        cuts = (y for y in x.users if y.target is torch.ops.aten.slice.Tensor)
        return [y for y in cuts if y.args[0] is x and is_only_read(y)]

    def is_only_read(x: fx.Node) -> bool:
        return x in supported and all(
            is_only_read(y) if y.target in VIEWS else y in supported and not writes(y)
            for y in x.users
        )

    def innermost(x: fx.Node) -> Iterator[torch.Tensor]:
        for y in slices_of(x):
            yield from innermost(y) if slices_of(y) else tensors_of(y)

    pieces = list(map(_describe_slice, innermost(node)))
    if not pieces:
        return []
    (count, start, is_run), size = (
        _describe_slice(value_of(node)),
        value_of(node).itemsize,
    )
    is_awkward = sum(piece[0] for piece in pieces) > count or any(
        (offset - start) * size % _VECTOR_BYTES or is_run > keeps_run
        for _, offset, keeps_run in pieces
    )
    return slices_of(node) if is_awkward else []


def find_groups(
    graph: fx.Graph, supported: Container[fx.Node], before: Dependencies
) -> list[list[fx.Node]]:
    """Views stay in the graph too, since PyTorch makes them for its own readers."""
    nodes = list(graph.nodes)
    fusible: set[fx.Node] = set()
    finders = _crossed_views, _awkward_slices
    inside = {x for node in nodes for of in finders for x in of(node, supported)}
    for node in nodes:
        follows = node.target in VIEWS or node.target is operator.getitem
        follows &= node not in inside
        if node in supported and (not follows or node.args[0] in fusible):
            fusible.add(node)
    level = assign_levels(nodes, fusible, before)

    # A view is worth fusing only between two ops of one fusion.
    for node in nodes:
        if node in fusible and node.target in VIEWS and node not in inside:
            source = node.args[0]
            if source not in fusible or level[source] != level[node]:
                fusible.remove(node)
    for node in reversed(nodes):
        if node.target in VIEWS and not any(
            x in fusible and level[x] == level[node] for x in node.users
        ):
            fusible.discard(node)

    leader = {node: node for node in fusible}

    def find(node: fx.Node) -> fx.Node:
        while leader[node] is not node:
            leader[node] = node = leader[leader[node]]
        return node

    first_reader: dict[tuple[fx.Node, int], fx.Node] = {}
    for node in filter(fusible.__contains__, nodes):
        peers = [x for x in before[node] if x in fusible and level[x] == level[node]]
        for x in node.all_input_nodes:
            if any(tensor.ndim for tensor in tensors_of(x)):
                peers.append(first_reader.setdefault((x, level[node]), node))
        for peer in peers:
            if tensors_of(peer)[0].device == tensors_of(node)[0].device:
                leader[find(peer)] = find(node)
    groups = defaultdict(list)
    for node in filter(fusible.__contains__, nodes):
        groups[find(node)].append(node)
    return list(groups.values())


def in_order(
    graph: fx.Graph, groups: Sequence[list[fx.Node]], before: Dependencies
) -> Iterator[list[fx.Node] | fx.Node]:
    """The groups and the other nodes, as near their first order as can be.

    A group stands where its last node did, unless something needs it sooner. The GPU
    then gets its first large kernels early, and is busy while the host goes on.
    """
    last = {node: group[-1] for group in groups for node in group}
    members = {group[-1]: group for group in groups}
    done: set[fx.Node] = set()

    def needs(unit: fx.Node) -> Iterator[fx.Node]:
        return (last.get(x, x) for n in members.get(unit, [unit]) for x in before[n])

    for root in graph.nodes:
        if root in done or last.get(root, root) is not root:
            continue
        done.add(root)
        path = [(root, needs(root))]
        while path:
            if (unit := next((x for x in path[-1][1] if x not in done), None)) is None:
                unit = path.pop()[0]
                yield members.get(unit, unit)
            else:
                done.add(unit)
                path.append((unit, needs(unit)))
