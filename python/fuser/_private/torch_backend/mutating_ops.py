# Lets a custom op that mutates its operands have them, and not copies.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Tracing wraps such an op in a call that clones the operands, and returns the clones
after the op's own results. No op moves across that call."""

from __future__ import annotations

import operator

import torch
from torch import fx

from fuser._private.torch_backend.in_place import readers
from fuser._private.torch_backend.nodes import (
    UPDATE,
    may_alias_input,
    number_nodes,
    value_of,
)

_WRAPPER = torch.ops.higher_order.auto_functionalized_v2


def _has_own_memory(x: fx.Node) -> bool:
    if x.target is operator.getitem:
        return x.args[0].target is _WRAPPER
    return x.op == "call_function" and not may_alias_input(x)


def _take_over(call: fx.Node, base: fx.Node, clones: list[fx.Node]) -> bool:
    """Whether the op may change `base`. If that is an input, this rewires the graph."""
    place = number_nodes(call.graph)
    update = next((x for x in base.users if x.target is UPDATE), None)
    others = [x for x in readers(base) if x is not update]
    given: list[fx.Node] = []
    fx.node.map_arg(call.kwargs, given.append)
    if sum(x is base or x in others for x in given) > 1 or any(
        place[x] > place[call] for x in others
    ):
        return False
    if base.op != "placeholder":
        return update is None and _has_own_memory(base)

    if update is None or place[update] < place[call]:
        return False
    if update.args[0] is not base or update.users:
        return False
    is_last = update.args[1] in clones
    for x in (x for clone in clones for x in readers(clone)):
        if x.op == "output" or not is_last and place[x] > place[update]:
            return False
    for clone in clones:
        clone.replace_all_uses_with(base)
        call.graph.erase_node(clone)
    if is_last:
        call.graph.erase_node(update)
    return True


def spare_copies(graph: fx.Graph) -> None:
    for call in graph.find_nodes(op="call_function", target=_WRAPPER):
        bases = call.kwargs["_all_bases"]
        cloned = []
        for number, base in enumerate(bases):
            item = len(value_of(call)) - len(bases) + number
            clones = [user for user in call.users if user.args[1] == item]
            if base is None or not _take_over(call, base, clones):
                cloned.append(number)
        call.update_kwarg("_only_clone_these_bases", tuple(cloned))
