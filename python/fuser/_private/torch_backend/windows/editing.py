# Adds nodes to a joint graph, before it is cut into its two passes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from fuser._private.torch_backend.nodes import describe, insert_before, value_of

# The partitioner reads in these to which pass and which checkpoint a node belongs.
_TAGS = ("partitioner_tag", "recompute", "ac_graph_id")


def insert_like(old: fx.Node, target: Any, *args: Any) -> fx.Node:
    """A new op before `old`, and in its pass."""
    new = insert_before(old, target, *args)
    new.meta.update((key, old.meta[key]) for key in _TAGS if key in old.meta)
    return new


def size_before(place: fx.Node, size: int | torch.SymInt) -> int | fx.Node:
    """A size from the first node that has it, since a tensor that is asked is stored."""
    if isinstance(size, int):
        return size
    for node in place.graph.nodes:
        value = value_of(node)
        if isinstance(value, torch.SymInt) and describe(value) == describe(size):
            return node
        if isinstance(value, torch.Tensor) and not value.is_nested:
            for axis, own in enumerate(value.shape):
                if describe([own]) == describe([size]):
                    return insert_before(place, torch.ops.aten.sym_size.int, node, axis)
    raise AssertionError("one of the operands has this size")
