# Keeps the channels of images innermost, from one convolution to the next.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Tensor cores convolve only such images, so cuDNN transposes any other, and its result.
Here the first convolution gets a channels-last copy, and the ops after it are traced
again. A fusion takes any strides. Whatever could tell the difference, such as the caller
or an op that PyTorch runs, gets a copy with the strides that it was traced with."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import (
    free_symbols,
    has_free_unbacked_symbols,
)

from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import (
    describe,
    insert_before,
    is_narrow,
    is_plain,
    tensors_of,
    trace,
    value_of,
    writes,
)
from fuser._private.torch_backend.registry import LOWERINGS, VIEWS

aten = torch.ops.aten
_COPY_STRIDED = torch.ops.prims.copy_strided.default
_ORDERS = {torch.contiguous_format: (0, 1, 2, 3), torch.channels_last: (0, 2, 3, 1)}
# How many of their operands are images or filters.
_CONVOLUTIONS = {aten.convolution.default: 2, aten.convolution_backward.default: 3}
_PRODUCTS = (aten.addmm.default, aten.bmm.default, aten.mm.default)
# With fewer channels, a convolution gains little from the tensor cores.
_MANY_CHANNELS = 16


def _is_channels_last(x: Any) -> bool:
    """And not row-major too, as an image of one channel or of one pixel is."""
    return (
        isinstance(x, torch.Tensor)
        and x.ndim == 4
        and is_plain(x)
        and layouts.has_order(x, _ORDERS[torch.channels_last])
        and not layouts.has_order(x, _ORDERS[torch.contiguous_format])
    )


def _format_of(x: torch.Tensor) -> torch.memory_format | None:
    if layouts.has_order(x, range(x.ndim)):
        return torch.contiguous_format
    return torch.channels_last if _is_channels_last(x) else None


def _find_convolutions(graph: fx.Graph, device_type: str) -> set[fx.Node]:
    """Those to change. cuDNN's grouped ones can be slower that way, and then none is."""
    found, pays = set(), False
    for op, count in _CONVOLUTIONS.items():
        for node in graph.find_nodes(op="call_function", target=op):
            x, filters = map(value_of, node.args[count - 2 : count])
            is_image = x.ndim == 4 and is_plain(x) and not has_free_unbacked_symbols(x)
            if not is_image or x.device.type != device_type or not is_narrow(x):
                continue
            outer, inner, *_ = layouts.static_shape(filters)
            is_dense = node.args[-1 if op is aten.convolution.default else -2] == 1
            if not is_dense and inner != 1:
                return set()
            pays |= is_dense and max(outer, inner) >= _MANY_CHANNELS
            found.add(node)
    return found if pays else set()


def _takes_any_strides(node: fx.Node) -> bool:
    """Whether its results have the same values, and can get their strides back."""
    if node.target is operator.getitem or node.target in VIEWS:
        return node.target is not aten.view.dtype
    if node.target in _PRODUCTS:
        operands = map(value_of, node.all_input_nodes)
        return all(
            layouts.has_order(x, range(x.ndim))
            or layouts.has_order(x.mT, range(x.ndim))
            for x in operands
            if x.ndim > 1
        )
    return (
        node.target in LOWERINGS
        and node.target not in layouts.COPIES_STORAGE
        and not writes(node)
        and all(
            is_plain(x)
            and not has_free_unbacked_symbols(x)
            and (_format_of(x) or layouts.is_dense(x) and not free_symbols(x))
            for x in tensors_of(node)
        )
    )


def _only_makes_row_major(node: fx.Node) -> bool:
    """As eager's group norm does first. A reshape needs its copy."""
    return (
        node.target in (aten.clone.default, _COPY_STRIDED)
        and _is_channels_last(value_of(node.all_input_nodes[0]))
        and _format_of(value_of(node)) is torch.contiguous_format
        and all(x.op != "output" for x in node.users)
        and all(x.target is not aten._unsafe_view.default for x in node.users)
    )


def _mixes_operands(node: fx.Node) -> bool:
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    joins = is_pointwise or node.target is aten.cat.default
    return joins and len(node.all_input_nodes) > 1


class _Walker:
    def __init__(self) -> None:
        #: What tracing gave, for each node that now has other strides.
        self._traced: dict[fx.Node, Any] = {}
        self._converted: dict[fx.Node, fx.Node] = {}
        self._restored: dict[fx.Node, fx.Node] = {}

    def _convert(self, x: fx.Node, reader: fx.Node) -> fx.Node:
        if layouts.has_order(value_of(x), _ORDERS[torch.channels_last]):
            return x
        if x not in self._converted:
            self._converted[x] = insert_before(
                reader, aten.clone.default, x, memory_format=torch.channels_last
            )
        return self._converted[x]

    def _restore(self, x: fx.Node, reader: fx.Node) -> fx.Node:
        """Views of one tensor become views of one copy."""
        if x not in self._traced:
            return x
        if x in self._restored:
            return self._restored[x]
        traced = self._traced[x]
        if x.target in VIEWS:
            base = self._restore(x.args[0], reader)
            copy = insert_before(reader, x.target, base, *x.args[1:], **x.kwargs)
        elif layout := _format_of(traced):
            copy = insert_before(reader, aten.clone.default, x, memory_format=layout)
        else:
            copy = insert_before(reader, _COPY_STRIDED, x, list(traced.stride()))
        return self._restored.setdefault(x, copy)

    def _retrace(self, node: fx.Node) -> bool:
        """Fails for a view that the new strides do not allow."""
        try:
            value = trace(node)
        except (RuntimeError, ValueError):
            return False
        if describe(value) != describe(value_of(node)):
            self._traced[node] = value_of(node)
        node.meta["val"] = value
        return True

    def _join_layouts(self, node: fx.Node) -> None:
        """Where a row-major image meets a channels-last one, the second kind wins."""
        operands = node.all_input_nodes
        images = [x for x in operands if getattr(value_of(x), "ndim", 0) == 4]
        if node.target is not aten.cat.default:
            shape = describe(tensors_of(node)[0].shape)
            images = [x for x in images if describe(value_of(x).shape) == shape]
        if any(_is_channels_last(value_of(x)) for x in images):
            for x in images:
                if _format_of(value_of(x)) is torch.contiguous_format:
                    node.replace_input_with(x, self._convert(x, node))

    def visit(self, node: fx.Node, is_convolution: bool) -> None:
        given = node.args, node.kwargs
        if is_convolution:
            for place in range(_CONVOLUTIONS[node.target]):
                node.update_arg(place, self._convert(node.args[place], node))
        elif _only_makes_row_major(node):
            node.target, node.args, node.kwargs = aten.clone.default, node.args[:1], {}
        elif _mixes_operands(node) and _takes_any_strides(node):
            self._join_layouts(node)
        moved = [x for x in node.all_input_nodes if x in self._traced]
        if not moved and given == (node.args, node.kwargs):
            return
        if not ((is_convolution or _takes_any_strides(node)) and self._retrace(node)):
            for x in moved:
                node.replace_input_with(x, self._restore(x, node))


def lay_out(graph: fx.Graph, device_type: str) -> None:
    if convolutions := _find_convolutions(graph, device_type):
        walker = _Walker()
        for node in list(graph.nodes):
            walker.visit(node, node in convolutions)
