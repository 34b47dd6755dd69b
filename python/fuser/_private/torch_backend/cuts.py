# Chooses the tensors to save, so that the two passes together move the fewest bytes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""This is a least cut of the joint graph, between the values that cannot be computed
again and the ops of the backward pass. PyTorch's partitioner also seeks one, but knows
only Inductor's fusions, and prefers a late tensor to a smaller one. So the choice is made
here, and reaches it as the marks of a checkpoint."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Hashable, Iterable

import networkx
import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fuser._private.torch_backend import effects, partition
from fuser._private.torch_backend.fusion import obstacle
from fuser._private.torch_backend.nodes import (
    bytes_of,
    is_plain,
    is_repeated,
    tensors_of,
    value_of,
    writes,
)
from fuser._private.torch_backend.registry import LOWERINGS, REDUCTIONS, VIEWS

aten = torch.ops.aten
# These take a few instructions for each element, as pointwise ops do.
_CHEAP = """
_to_copy arange clone constant_pad_nd convert_element_type full full_like iota new_ones
new_zeros ones ones_like roll scalar_tensor zeros zeros_like
"""
# Saving costs a read, and a write too unless the forward pass stores the tensor anyway.
# The memory that it holds counts as half of a pass more.
_READ, _WRITE, _HOLD = 2, 2, 1
# A parameter is often still in the cache.
_READ_INPUT = 1.5
# The host takes as long to hand a tensor over as a kernel takes for so many bytes.
_HANDOVER = 1 << 14
# A longer chain of ops would not hide behind the traffic of its kernel.
_MOST_OPS = 48
# What is so many times smaller than its reader would get a kernel of its own.
_SMALL = 16
_SOURCE, _SINK = -1, -2


def _ancestors(nodes: Iterable[fx.Node]) -> set[fx.Node]:
    found, work = set(), list(nodes)
    while work:
        if (node := work.pop()) not in found:
            found.add(node)
            work += node.all_input_nodes
    return found


def _base(node: fx.Node) -> fx.Node:
    return _base(node.args[0]) if node.target in VIEWS else node


def _operands(node: fx.Node) -> list[fx.Node]:
    """The tensors whose memory it reads."""
    given = (x for x in node.all_input_nodes if torch.is_tensor(value_of(x)))
    return list(dict.fromkeys(map(_base, given))) if tensors_of(node) else []


def _is_cheap(node: fx.Node) -> bool:
    op = node.target
    return (
        isinstance(op, torch._ops.OpOverload)
        and (torch.Tag.pointwise in op.tags or op._opname in _CHEAP.split())
        and op not in REDUCTIONS
        and torch.is_tensor(value_of(node))
        and not effects.is_random(node)
        and not writes(node)
        and "recompute" not in node.meta
    )


def _find_fusible(joint: fx.Graph, device_type: str) -> set[fx.Node]:
    known: dict[Hashable, str | None] = {}
    found = set()
    for node in joint.nodes:
        if node.target is operator.getitem:
            is_ours = node.args[0] in found
        elif node.target in (
            aten.convolution.default,
            aten.convolution_backward.default,
        ):
            is_ours = not obstacle(node, device_type, known)
        else:
            is_ours = node.target in LOWERINGS and all(
                is_plain(x) and x.device.type == device_type for x in tensors_of(node)
            )
        if is_ours and tensors_of(node):
            found.add(node)
    return found


class _Joint:
    def __init__(
        self, graph: fx.Graph, results: Collection[fx.Node], device_type: str
    ) -> None:
        self.nodes = [x for x in graph.nodes if x.target not in VIEWS]
        self._fusible = _find_fusible(graph, device_type)
        self._forward = _ancestors(results)
        self._level = partition.assign_levels(
            [x for x in graph.nodes if x in self._forward],
            self._fusible & self._forward,
            {x: x.all_input_nodes for x in self._forward},
        )
        #: The ops that can only run in the backward pass.
        self.backward: set[fx.Node] = set()
        for node in graph.nodes:
            is_tangent = node.op == "placeholder" and node.name.startswith("tangents")
            if is_tangent or not self.backward.isdisjoint(node.all_input_nodes):
                self.backward.add(node)
        self._results = set(map(_base, results))
        self._stored = set(self._results)
        self._overwritten = {
            _base(x.all_input_nodes[0]) for x in self.nodes if writes(x)
        }
        #: The values that cannot be computed again, or had better not be.
        self.fixed: set[fx.Node] = set()
        #: The bytes that computing a value again reads from other fusions.
        self.rereads: dict[fx.Node, float] = {}
        for node in self.nodes:
            self._note_reads(node)
        self._sources: dict[fx.Node, set[fx.Node]] = {}
        self._lengths: dict[fx.Node, int] = {}
        for node in self.nodes:
            if node not in self.backward:
                self._judge(node)

    def _note_reads(self, node: fx.Node) -> None:
        for x in _operands(node):
            if node not in self._forward:
                is_fixed = node not in self._fusible or writes(node)
            else:
                is_apart = node not in self._fusible or self._is_earlier(x, node)
                is_fixed = is_apart and bytes_of([x]) * _SMALL <= bytes_of([node])
                if is_apart:
                    self._stored.add(x)
            if is_fixed and x in self._forward:
                self.fixed.add(x)
            # An input that is overwritten no longer has the value that its readers saw.
            if x in self._overwritten:
                self.fixed.add(node)

    def _is_earlier(self, x: fx.Node, node: fx.Node) -> bool:
        return x not in self._fusible or self._level[x] < self._level[node]

    def _judge(self, node: fx.Node) -> None:
        operands = _operands(node)
        self._sources[node] = {y for x in operands for y in self._sources[x]}
        self._lengths[node] = 1 + max((self._lengths[x] for x in operands), default=0)
        if node in self._forward:
            carried = (
                x for x in operands if x in self._fusible and self._is_earlier(x, node)
            )
            rereads = bytes_of({y for x in carried for y in self._sources[x]})
            self.rereads[node] = rereads
            if (
                node not in self._fusible
                or not _is_cheap(node)
                or self._lengths[node] > _MOST_OPS
                # A residual stream would otherwise be summed anew for each layer.
                or rereads > 2 * bytes_of([node])
            ):
                self.fixed.add(node)
        if node in self.fixed:
            self._sources[node], self._lengths[node] = {node}, 0

    def price(self, node: fx.Node) -> float:
        """Of saving it. The caller holds the inputs and the results anyway."""
        if node.op == "placeholder":
            return _READ_INPUT * bytes_of([node])
        is_stored = node in self._stored or node not in self._fusible
        passes = _READ + _HOLD * (node not in self._results) + _WRITE * (not is_stored)
        return passes * bytes_of([node]) + _HANDOVER


def _least_cut(joint: _Joint) -> tuple[set[fx.Node], set[fx.Node]]:
    """The values to save, and those to compute again."""
    readers = (x for x in joint.nodes if x in joint.backward or is_repeated(x.meta))
    wanted = {x for y in readers for x in _operands(y)} - joint.backward
    network = networkx.DiGraph()
    network.add_nodes_from((_SOURCE, _SINK))
    # Numbers, unlike nodes, have the same order in every process.
    place = {node: 2 * number for number, node in enumerate(joint.nodes)}
    needed = set(wanted)
    for node in filter(needed.__contains__, reversed(joint.nodes)):
        made, read = place[node], place[node] + 1
        network.add_edge(made, read, capacity=int(joint.price(node)))
        if node in wanted:
            network.add_edge(read, _SINK)
        if node in joint.fixed:
            network.add_edge(_SOURCE, made)
            continue
        rereads = int(_READ * joint.rereads.get(node, 0))
        network.add_edge(_SOURCE, made, capacity=rereads)
        needed.update(_operands(node))
        network.add_edges_from((place[x] + 1, made) for x in _operands(node))

    _, (forward, _) = networkx.minimum_cut(network, _SOURCE, _SINK)
    saved, repeated, work = set(), set(), list(wanted)
    while work:
        node = work.pop()
        if place[node] in forward:
            saved.add(node)
        elif node not in repeated:
            repeated.add(node)
            work += _operands(node)
    return saved, repeated


def mark(graph: fx.Graph, results: Collection[fx.Node], device_type: str) -> None:
    """`results` are what the forward graph must give or do."""
    if math.isinf(bytes_of(graph.nodes)):
        return
    saved, repeated = _least_cut(_Joint(graph, results, device_type))
    for node in filter(_is_cheap, saved):
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    for node in filter(_is_cheap, repeated):
        node.meta.update(recompute=CheckpointPolicy.PREFER_RECOMPUTE, ac_graph_id=0)
