# Finds a size in a joint graph, before that is cut into its two passes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import torch
from torch import fx

from fuser._private.torch_backend.nodes import describe, insert_before, value_of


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
