# Writes attention for a few queries as two products and a softmax.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The queries of all the heads that share keys are the rows of one product, so keys and
values are read once and never repeated. Scores and weights stay in float32."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import fx

from fuser._private.torch_backend import products
from fuser._private.torch_backend.nodes import (
    describe,
    erase_if_unused,
    insert_before,
    value_of,
)

aten = torch.ops.aten
_KERNELS = (
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
)
# Up to so many keys, each block of the second product redoes the softmax sooner than
# another kernel would start.
_FEW_KEYS = 2048
_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def _without_repeats(x: fx.Node) -> fx.Node:
    """What `x` was before each of its heads was copied for the queries that share it."""
    source = x
    for ops in (_RESHAPES, [aten.clone.default], [aten.expand.default]):
        if source.target not in ops:
            return x
        source = source.args[0]
    if source.target is not aten.unsqueeze.default or source.args[1] not in (2, -3):
        return x
    old, new = value_of(source.args[0]).shape, value_of(x).shape
    expanded = value_of(x.args[0].args[0]).shape
    is_same = describe([old[0], *old[2:]]) == describe([new[0], *new[2:]])
    is_repeat = describe([*expanded[:2], *expanded[3:]]) == describe(old)
    return source.args[0] if is_same and is_repeat else x


def _weights(node: fx.Node, scores: fx.Node) -> fx.Node:
    """A softmax that gives zeros where every key is masked, as PyTorch's kernels do."""
    call = functools.partial(insert_before, node)
    peak = call(aten.amax.default, scores, [-1], True)
    peak = call(aten.clamp.default, peak, torch.finfo(torch.float32).min)
    weights = call(aten.exp.default, call(aten.sub.Tensor, scores, peak))
    total = call(aten.sum.dim_IntList, weights, [-1], True)
    share = call(aten.reciprocal.default, call(aten.clamp.default, total, 1.0))
    return call(aten.mul.Tensor, weights, share)


def _size(node: fx.Node, x: fx.Node, axis: int) -> Any:
    size = value_of(x).shape[axis]
    return (
        size
        if isinstance(size, int)
        else insert_before(node, aten.sym_size.int, x, axis)
    )


def _write_out(node: fx.Node) -> fx.Node | None:
    names = [argument.name for argument in node.target._schema.arguments]
    given: dict[str, Any] = {**dict(zip(names, node.args)), **node.kwargs}
    query, mask = given["query"], given.get("attn_bias") or given.get("attn_mask")
    key, value = _without_repeats(given["key"]), _without_repeats(given["value"])
    if describe(value_of(key).shape[:-1]) != describe(value_of(value).shape[:-1]):
        key, value = given["key"], given["value"]
    q, k, v = map(value_of, (query, key, value))
    if given.get("dropout_p") or given.get("is_causal") or q.ndim != 4:
        return None
    _, heads, queries, width = q.shape
    if (
        not all(isinstance(n, int) for n in (heads, queries, width, k.shape[1]))
        or isinstance(given.get("scale"), fx.Node)
        or describe(k.shape[:-1]) != describe(v.shape[:-1])
        or describe(q.shape[0]) != describe(k.shape[0])
        or (mask and not value_of(mask).is_floating_point())
        or 0 in (heads, queries, k.shape[1])
        or heads % k.shape[1]
    ):
        return None
    rows = heads // k.shape[1] * queries
    # PyTorch's kernels are as quick as ours, unless they need those copies.
    if key is given["key"]:
        return None
    if not all(products.suits(rows, x, leeway=4) for x in (k.mT, v)):
        return None

    call = functools.partial(insert_before, node)
    batch = _size(node, query, 0)

    def reshape(x: fx.Node, *middle: int) -> fx.Node:
        x = call(aten.clone.default, x, memory_format=torch.contiguous_format)
        return call(aten.view.default, x, [batch, *middle, _size(node, x, 3)])

    # The caches may just have been written.
    key, value = products.stored(node, key), products.stored(node, value)
    key = products.transposed(node, key)
    query = reshape(query, k.shape[1], rows)
    scores = call(products.PRODUCT, query, key, None, torch.float32)
    scale = given.get("scale")
    scale = 1 / math.sqrt(width) if scale is None else scale
    scores = call(aten.mul.Tensor, reshape(scores, heads, queries), scale)
    if mask:
        scores = call(aten.add.Tensor, scores, mask)
    weights = _weights(node, scores)
    if not products.is_at_most(k.shape[2], _FEW_KEYS):
        weights = products.stored(node, weights)
    weights = reshape(weights, k.shape[1], rows)
    result = reshape(
        call(products.PRODUCT, weights, value, None, q.dtype), heads, queries
    )
    traced = value_of(node)[0]
    order = [0, 1, 2, 3] if traced.stride(1) > traced.stride(2) else [0, 2, 1, 3]
    result = call(aten.permute.default, result, order)
    result = call(aten.clone.default, result, memory_format=torch.contiguous_format)
    return call(aten.permute.default, result, order)


def take_few_queries(graph: fx.Graph, device_type: str) -> None:
    for kernel in _KERNELS:
        for node in graph.find_nodes(op="call_function", target=kernel):
            # A backward pass would read the kernel's other results.
            users = [user for user in node.users if user.users]
            if (
                value_of(node)[0].device.type == device_type
                and [user.args[1:] for user in users] == [(0,)]
                and (result := _write_out(node))
            ):
                operands = node.all_input_nodes
                users[0].replace_all_uses_with(result)
                # A kernel that can drop out weights would not count as unused.
                for unused in (*node.users, node):
                    graph.erase_node(unused)
                for operand in operands:
                    erase_if_unused(operand)
