# Repeats cheap ops in a later fusion, where that moves fewer bytes than a result would.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Two fusions of a backward graph may both need a saved tensor, widened and normalized.
The first would store that for the second, which does better to read the saved tensor.
A pointwise op has the same bits in any kernel, so this changes no value."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import fx

from fuser._private.torch_backend.nodes import (
    INEXACT,
    bytes_of,
    erase_if_unused,
    number_nodes,
    outside_inputs,
    tensors_of,
)

aten = torch.ops.aten
_CHEAP = {
    *(aten.add, aten.addcmul, aten.mul, aten.neg, aten.relu, aten.sub, aten.where),
    *(aten.alias, aten._to_copy, torch.ops.prims.convert_element_type),
}
# A GPU runs about so many instructions for an element while it loads and stores it.
_MOST_OPS = 8
# A tensor of statistics or weights is at least so many times smaller than the data.
_SMALL = 16


def _recipe(
    node: fx.Node, group: set[fx.Node]
) -> tuple[set[fx.Node], set[fx.Node]] | None:
    """The cheap ops that make `node`, and the large tensors in memory that they read."""
    ops: set[fx.Node] = set()
    sources: set[fx.Node] = set()
    work = [node]
    while work:
        x = work.pop()
        if x in ops or bytes_of([x]) * _SMALL <= bytes_of([node]):
            continue
        is_cheap = getattr(x.target, "overloadpacket", None) in _CHEAP
        if x in group and is_cheap and INEXACT not in x.meta:
            ops.add(x)
            work += x.all_input_nodes
        elif x in group and group.issuperset(x.users):
            return None
        else:
            sources.add(x)
    return (ops, sources) if 0 < len(ops) <= _MOST_OPS else None


def repeat_cheap_ops(graph: fx.Graph, groups: Sequence[list[fx.Node]]) -> list[fx.Node]:
    """Gives the new nodes, which the groups do not have."""
    owner = {node: members for members in map(set, groups) for node in members}
    position = number_nodes(graph)
    added: list[fx.Node] = []
    replaced: list[fx.Node] = []
    for group in groups:
        read = outside_inputs(group)
        known = set(read)
        copies: dict[fx.Node, fx.Node] = {}
        for node in read:
            is_ours = node in owner and any(x.ndim for x in tensors_of(node))
            if not is_ours or not (recipe := _recipe(node, owner[node])):
                continue
            ops, sources = recipe
            is_stored = any(user not in owner for user in node.users)
            # The sources live longer, so they must not be larger, even to save a store.
            more = bytes_of(sources - known) - bytes_of([node])
            if not (more < 0 if is_stored else more <= 0):
                continue
            known |= sources
            for op in sorted(ops - copies.keys(), key=position.__getitem__):
                with graph.inserting_after(op):
                    copies[op] = graph.node_copy(
                        op, lambda x, new=copies: new.get(x, x)
                    )
            for user in group:
                user.replace_input_with(node, copies[node])
        added += copies.values()
        owner.update((copy, set()) for copy in copies.values())
        replaced += copies
    for node in replaced:
        erase_if_unused(node)
    return added
