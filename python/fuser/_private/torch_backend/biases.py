# Moves the work on biases out of PyTorch's kernels, and into those of their neighbours.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import operator
from collections.abc import Hashable

import torch
from torch import fx

from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.fusion import obstacle
from fuser._private.torch_backend.nodes import (
    erase_if_unused,
    insert_before,
    is_plain,
    replace,
    value_of,
)

aten = torch.ops.aten
_BIAS = 2


def _split_forward(node: fx.Node) -> None:
    bias, result = node.args[_BIAS], value_of(node)
    if bias is None or value_of(bias).dtype is not result.dtype:
        return
    # PyTorch's own depthwise kernel, for channels that are not innermost, has a bias.
    is_depthwise = node.args[-1] != 1 and value_of(node.args[1]).shape[1] == 1
    if is_depthwise and layouts.has_order(result, range(result.ndim)):
        return
    with node.graph.inserting_before(node):
        bare = node.graph.node_copy(node)
    bare.update_arg(_BIAS, None)
    bare.meta["val"] = result.clone()
    shape = [-1, *[1] * (result.ndim - 2)]
    column = insert_before(node, aten.view.default, bias, shape)
    node.target, node.args = aten.add.Tensor, (bare, column)


def _split_backward(node: fx.Node) -> None:
    grad, wanted = node.args[0], node.args[-1]
    for item in list(node.users):
        if item.target is operator.getitem and item.args[1] == _BIAS and wanted[_BIAS]:
            axes = [0, *range(2, value_of(grad).ndim)]
            total = insert_before(item, aten.sum.dim_IntList, grad, axes)
            total.meta = {**item.meta, **total.meta}
            node.update_arg(len(node.args) - 1, [*wanted[:_BIAS], False])
            replace(item, total)
    erase_if_unused(node)


def split_from_convolutions(graph: fx.Graph, device_type: str) -> None:
    """cuDNN has no bias. Eager adds it, and sums its gradient, in a pass each."""
    steps = {
        aten.convolution.default: _split_forward,
        aten.convolution_backward.default: _split_backward,
    }
    known: dict[Hashable, str | None] = {}
    for target, split in steps.items():
        for node in graph.find_nodes(op="call_function", target=target):
            x = value_of(node.args[0])
            is_ours = x.device.type == device_type and is_plain(x)
            if is_ours and obstacle(node, device_type, known):
                split(node)


def sum_padded_gradients(graph: fx.Graph) -> None:
    """Sums the columns of a gradient's padded copy, which a product needs anyway.

    One kernel then makes both, and the gradient is never stored without its padding.
    """
    pads = graph.find_nodes(op="call_function", target=aten.constant_pad_nd.default)
    for padded in pads:
        x, widths = padded.args[:2]
        is_known = value_of(x).ndim == 2 and all(isinstance(n, int) for n in widths)
        if not is_known or sum(widths[1:2]) <= 0 or any((widths[0], *widths[2:])):
            continue
        for total in list(x.users):
            is_sum = total.target is aten.sum.dim_IntList and total.args[1] == [0]
            if not is_sum or total < padded:
                continue
            sums = insert_before(
                total, total.target, padded, *total.args[1:], **total.kwargs
            )
            kept = insert_before(total, aten.slice.Tensor, sums, -1, 0, -widths[1])
            dense = torch.contiguous_format
            replace(
                total,
                insert_before(total, aten.clone.default, kept, memory_format=dense),
            )
