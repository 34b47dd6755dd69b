# Rewrites a joint graph so that its backward pass computes again what is large to save.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A cut of the graph chooses what to save, but takes no op apart, and repeats none that
the forward pass stores. So it is given pieces, or ops that only the backward pass needs."""

from __future__ import annotations

import functools

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import (
    describe,
    erase_if_unused,
    insert_before,
    is_backward,
    number_nodes,
    replace,
    tensors_of,
    value_of,
)
from fuser._private.torch_backend.registry import VIEWS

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


def _remake_masks(graph: fx.Graph) -> None:
    """The gradient of `relu(batch_norm(x))` reads `x` twice in any case, and the mask
    follows from `x` and a few numbers for each channel."""
    statistics = graph.find_nodes(op="call_function", target=aten.var_mean.correction)
    normalized = {_uncast(node.all_input_nodes[0]) for node in statistics}
    position = number_nodes(graph)
    for mask in list(position) if normalized else ():
        if mask.target not in _COMPARISONS or not is_backward(mask):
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


def _reaches_backward(node: fx.Node) -> bool:
    return any(
        _reaches_backward(x) if x.target is aten.alias.default else is_backward(x)
        for x in node.users
    )


def _split_softmaxes(graph: fx.Graph, device_type: str) -> None:
    """Under autocast, the scores have half the bytes of their softmax."""
    for node in graph.find_nodes(op="call_function", target=aten._softmax.default):
        (x, dim, widens), y = node.args, value_of(node)
        is_wide = y.dtype is torch.float32 and y.device.type == device_type
        if not is_wide or not statically_known_true(y.numel() > 1):
            continue
        if not _reaches_backward(node) or not layouts.has_order(y, range(y.ndim)):
            continue
        add = functools.partial(insert_before, node)
        if widens:
            x = add(aten._to_copy.default, x, dtype=y.dtype)
        x = add(aten.clone.default, x, memory_format=torch.contiguous_format)
        peak = add(aten.amax.default, x, [dim], True)
        weights = add(aten.exp.default, add(aten.sub.Tensor, x, peak))
        total = add(aten.sum.dim_IntList, weights, [dim], True)
        scale = add(aten.reciprocal.default, total)
        replace(node, add(aten.mul.Tensor, weights, scale))


def _feeds_pointwise_gradient(result: fx.Node) -> bool:
    seen, work = set(), list(result.users)
    while work:
        node = work.pop()
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if is_pointwise and is_backward(node):
            return True
        is_moved = node.target in VIEWS or node.target is aten._to_copy.default
        if node not in seen and (is_pointwise or is_moved):
            seen.add(node)
            work += node.users
    return False


def _split_layer_norms(graph: fx.Graph) -> None:
    """The gradient of a norm reads the input and the statistics, which give its result."""
    whole = aten.native_layer_norm.default
    for norm in graph.find_nodes(op="call_function", target=whole):
        items = {item.args[1]: item for item in norm.users}
        if len(items) < 3 or not _feeds_pointwise_gradient(items[0]):
            continue
        (x, _, weight, bias, _), (y, mean, _) = norm.args, value_of(norm)
        if mean.dtype is not torch.float32 or not layouts.has_order(y, range(y.ndim)):
            continue
        for item in (items[1], items[2]):
            norm.append(item)
        add = functools.partial(insert_before, items[0])
        x = add(aten.clone.default, x, memory_format=torch.contiguous_format)
        x = add(aten.mul.Tensor, add(aten.sub.Tensor, x, items[1]), items[2])
        if weight and bias:
            x = add(aten.addcmul.default, bias, x, weight)
        elif weight or bias:
            x = add(aten.mul.Tensor if weight else aten.add.Tensor, x, weight or bias)
        replace(items[0], add(aten._to_copy.default, x, dtype=y.dtype))


def prepare(joint: fx.Graph, device_type: str) -> None:
    _remake_masks(joint)
    _split_softmaxes(joint, device_type)
    _split_layer_norms(joint)
