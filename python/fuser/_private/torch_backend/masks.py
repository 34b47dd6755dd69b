# Lets a backward pass compute an activation's mask from the input of its norm.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The gradient of `relu(batch_norm(x))` reads `x` twice in any case, and the mask
follows from `x` and a few numbers for each channel. PyTorch's partitioner would save the
mask or the activation instead, since the forward pass has computed those. So the mask
gets ops of its own, which only the backward pass needs."""

from __future__ import annotations

import torch
from torch import fx

from fuser._private.torch_backend.nodes import (
    describe,
    erase_if_unused,
    number_nodes,
    tensors_of,
)

aten = torch.ops.aten
_COMPARISONS = (aten.le.Scalar, aten.lt.Scalar, aten.ge.Scalar, aten.gt.Scalar)
_CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
# A norm, its casts and an activation. More would cost more than reading the mask.
_MOST_OPS = 12


def _uncast(node: fx.Node) -> fx.Node:
    while node.target in _CASTS:
        node = node.all_input_nodes[0]
    return node


def _shapes(node: fx.Node) -> list[object]:
    return [describe(x.shape) for x in tensors_of(node)]


def _is_pointwise(node: fx.Node) -> bool:
    return (
        node.target in (*_CASTS, aten.alias.default)
        or torch.Tag.pointwise in getattr(node.target, "tags", ())
    ) and "recompute" not in node.meta


def _ops_since_norm(result: fx.Node, normalized: set[fx.Node]) -> set[fx.Node]:
    """The ops from one norm's input to `result`; none if it needs another large tensor."""
    ops: set[fx.Node] = set()
    sources: set[fx.Node] = set()
    work = [result]
    while work:
        node = work.pop()
        if node in normalized:
            sources.add(node)
        elif not _is_pointwise(node) or len(ops) == _MOST_OPS:
            return set()
        elif node not in ops:
            ops.add(node)
            work += (x for x in node.all_input_nodes if _shapes(x) == _shapes(result))
    return ops if len(sources) == 1 else set()


def recompute_after_norms(graph: fx.Graph) -> None:
    statistics = graph.find_nodes(op="call_function", target=aten.var_mean.correction)
    normalized = {_uncast(node.all_input_nodes[0]) for node in statistics}
    position = number_nodes(graph)
    for mask in list(position) if normalized else ():
        is_backward = mask.meta.get("partitioner_tag") == "is_backward"
        if mask.target not in _COMPARISONS or not is_backward:
            continue
        result = mask.all_input_nodes[0]
        copies: dict[fx.Node, fx.Node] = {}
        with graph.inserting_before(mask):
            for node in sorted(
                _ops_since_norm(result, normalized), key=position.__getitem__
            ):
                copies[node] = graph.node_copy(
                    node, lambda x, new=copies: new.get(x, x)
                )
                copies[node].meta["partitioner_tag"] = "is_backward"
        mask.replace_input_with(result, copies.get(result, result))
        erase_if_unused(result)
