# Gathers independent small groups of nodes into one fusion.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A training step casts each weight and each gradient, and an optimizer's loop
updates each tensor. Alone, each such chore costs a call and a launch. In one fusion
they share both. A chore may run at any place after what it needs and before what
needs it, so a batch is a set of chores whose windows have a place in common."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import torch
from torch import fx

from fuser._private.torch_backend import partition
from fuser._private.torch_backend.nodes import (
    UPDATE,
    bytes_of,
    may_alias_input,
    number_nodes,
    outside_inputs,
    tensors_of,
)

Group = list[fx.Node]

# A chore that moves away from its neighbour misses it in L2. Past this much traffic,
# that costs more than the launch that is saved.
_SMALL_BYTES = 24 << 20
# Equal groups compile once if they stay apart, which matters more for longer ones.
_MAX_NODES = 48
# The memory that a batch may keep alive for longer than its chores would alone.
_MAX_HELD_BYTES = 64 << 20
# Fewer kernels than this share no launch.
_MIN_CHORES = 3


def _owner(node: fx.Node) -> fx.Node:
    """The node whose memory a view keeps alive."""
    while may_alias_input(node) and len(tensors_of(node.all_input_nodes[0])) == 1:
        node = node.all_input_nodes[0]
    return node


@dataclasses.dataclass(eq=False)
class _Chore:
    nodes: Group
    device: torch.device
    #: The places, in the order of the graph, of itself and of what it needs.
    place: int
    needs: set[int]
    #: The place of the first thing that needs it.
    deadline: int
    #: The memory that it holds for longer by going earlier, and by going later.
    made_bytes: float
    read_bytes: float


def _find_chores(
    graph: fx.Graph,
    groups: Sequence[Group],
    before: partition.Dependencies,
    frees_inputs: bool,
) -> Iterator[_Chore]:
    units = [
        unit if isinstance(unit, list) else [unit]
        for unit in partition.in_order(graph, groups, before)
    ]
    place = {node: number for number, unit in enumerate(units) for node in unit}
    needs = [
        {place[x] for node in unit for x in before[node]} - {number}
        for number, unit in enumerate(units)
    ]
    deadlines = [len(units)] * len(units)
    for number in reversed(range(len(units))):
        for other in needs[number]:
            deadlines[other] = number
    lasting = set(map(_owner, graph.output_node().all_input_nodes))
    if not frees_inputs:
        lasting.update(graph.find_nodes(op="placeholder"))

    for nodes in groups:
        if len(nodes) > _MAX_NODES:
            continue
        number = place[nodes[0]]
        read = outside_inputs(nodes)
        made = [
            node
            for node in nodes
            if node.target is not UPDATE and any(place[x] != number for x in node.users)
        ]
        follows = any(_owner(x).op != "placeholder" for x in read if tensors_of(x))
        leads = any(
            place[x] != number and x.op != "output" for n in nodes for x in n.users
        )
        # What lies between two ops is a part of a layer. It has no room to move, and
        # the layer's repeats compile once as long as it stays apart.
        if follows and leads:
            continue
        if (follows or leads) and bytes_of(read + made) > _SMALL_BYTES:
            continue
        yield _Chore(
            nodes,
            tensors_of(nodes[0])[0].device,
            number,
            needs[number],
            deadlines[number],
            made_bytes=bytes_of(set(map(_owner, made)) - lasting),
            read_bytes=bytes_of(set(map(_owner, read)) - lasting),
        )


def gather(
    graph: fx.Graph,
    groups: Sequence[Group],
    before: partition.Dependencies,
    frees_inputs: bool,
) -> list[Group]:
    """`frees_inputs` says that nothing else keeps the graph's inputs alive."""
    chores = _find_chores(graph, groups, before, frees_inputs)
    waiting = {c.place: c for c in sorted(chores, key=lambda c: (c.deadline, c.place))}
    # A chore in a batch runs just before the batch's deadline.
    moved: dict[int, float] = {}
    position = number_nodes(graph)
    batches = []
    while waiting:
        first = next(iter(waiting.values()))
        batch, held = [first], first.read_bytes
        for chore in waiting.values():
            is_ready = chore is not first and all(
                x not in waiting and moved.get(x, x) < first.deadline
                for x in chore.needs
            )
            if not is_ready or chore.device != first.device:
                continue
            is_later = chore.place < first.deadline
            held += chore.read_bytes if is_later else chore.made_bytes
            if held > _MAX_HELD_BYTES:
                break
            batch.append(chore)
        if len(batch) < _MIN_CHORES:
            del waiting[first.place]
            continue
        for chore in batch:
            del waiting[chore.place]
            moved[chore.place] = first.deadline - 0.5
        nodes = (node for chore in batch for node in chore.nodes)
        batches.append(sorted(nodes, key=position.__getitem__))
    gathered = {node for nodes in batches for node in nodes}
    return [nodes for nodes in groups if nodes[0] not in gathered] + batches
