# Gives PyTorch's matrix products the operands that suit them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
import operator

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import (
    bytes_of,
    describe,
    insert_before,
    replace,
    value_of,
    writes,
)
from fuser._private.torch_backend.registry import LOWERINGS, VIEWS

aten = torch.ops.aten
_NARROW = (torch.bfloat16, torch.float16)
# cuBLAS's fast kernels need rows that start on 16-byte boundaries. Without those, a
# product takes several times as long.
_ALIGNMENT = 8
# Padding copies each operand and the result. That pays from so many multiplications
# for each element, in a product that takes longer than the extra launches.
_LEAST_INTENSITY = 256
_LEAST_MULTIPLICATIONS = 2**30


def _is_column_major(x: torch.Tensor) -> bool:
    return isinstance(x.stride(0), int) and x.stride(0) == 1


def _shortfall(size: int | torch.SymInt) -> int:
    return -size % _ALIGNMENT if isinstance(size, int) else 0


def _is_worth_padding(*sizes: int | torch.SymInt) -> bool:
    m, k, n = (size if isinstance(size, int) else size.node.hint or 0 for size in sizes)
    elements = m * k + k * n + m * n
    return m * k * n >= max(_LEAST_INTENSITY * elements, _LEAST_MULTIPLICATIONS)


class _Padder:
    def __init__(self) -> None:
        # The two products of a backward pass share their padded gradient.
        self._made: dict[tuple[fx.Node, tuple[int, ...]], fx.Node] = {}

    def _pad(self, product: fx.Node, x: fx.Node, *extra: int) -> fx.Node:
        """`x` with so many zeros after each of its last axes."""
        if not any(extra):
            return x
        if value_of(x).ndim == 2 and _is_column_major(value_of(x)):
            is_view = x.target is aten.t.default
            rows = x.args[0] if is_view else insert_before(product, aten.t.default, x)
            padded = self._pad_rows(product, rows, extra[::-1])
            return insert_before(product, aten.t.default, padded)
        return self._pad_rows(product, x, extra)

    def _pad_rows(
        self, product: fx.Node, x: fx.Node, extra: tuple[int, ...]
    ) -> fx.Node:
        if (x, extra) not in self._made:
            widths = [width for after in reversed(extra) for width in (0, after)]
            pad = aten.constant_pad_nd.default
            self._made[x, extra] = insert_before(product, pad, x, widths)
        return self._made[x, extra]

    def visit(self, product: fx.Node) -> None:
        *bias, left, right = product.args
        a, b = value_of(left), value_of(right)
        (m, k), n = a.shape, b.shape[1]
        if any(describe(value_of(x).shape) != describe([n]) for x in bias):
            return
        if a.dtype not in _NARROW or not _is_worth_padding(m, k, n):
            return
        # Only the sizes of contiguous axes matter. The result is row-major.
        is_k_inner = not _is_column_major(a) or _is_column_major(b)
        more_m = _shortfall(m) if _is_column_major(a) else 0
        more_k, more_n = _shortfall(k) if is_k_inner else 0, _shortfall(n)
        if not (more_m or more_k or more_n):
            return
        result = insert_before(
            product,
            product.target,
            *(self._pad(product, x, more_n) for x in bias),
            self._pad(product, left, more_m, more_k),
            self._pad(product, right, more_k, more_n),
            **product.kwargs,
        )
        for axis, (size, more) in enumerate(((m, more_m), (n, more_n))):
            if more:
                result = insert_before(
                    product, aten.slice.Tensor, result, axis, 0, size
                )
        if more_m or more_n:
            # A fusion that reads this copy never stores it.
            dense = torch.contiguous_format
            result = insert_before(
                product, aten.clone.default, result, memory_format=dense
            )
        replace(product, result)


def pad_to_alignment(graph: fx.Graph, device_type: str) -> None:
    """Pads large products with odd sizes, such as that of a vocabulary of 50,257."""
    padder = _Padder()
    for node in list(graph.nodes):
        if writes(node):
            padder = _Padder()
        is_product = node.target in (aten.mm.default, aten.addmm.default)
        if is_product and all(_is_dense_on(x, device_type) for x in node.args):
            padder.visit(node)


def fold_single_rows(graph: fx.Graph, device_type: str) -> None:
    """PyTorch multiplies the last tokens of sequences by a frozen weight one at a time,
    which reads the weight once for each."""
    for node in graph.find_nodes(op="call_function", target=aten.bmm.default):
        left, right = node.args
        if (
            all(_is_dense_on(x, device_type) for x in node.args)
            and statically_known_true(value_of(left).shape[1] == 1)
            and statically_known_true(value_of(right).shape[0] > 1)
            and statically_known_true(value_of(right).stride(0) == 0)
        ):
            rows = insert_before(node, aten.select.int, left, 1, 0)
            matrix = insert_before(node, aten.select.int, right, 0, 0)
            product = insert_before(node, aten.mm.default, rows, matrix)
            replace(node, insert_before(node, aten.unsqueeze.default, product, 1))


def _skip_own_views(node: fx.Node) -> fx.Node:
    """What it is a view of, through views that nothing else reads."""
    while node.target in VIEWS and len(node.users) == 1:
        node = node.args[0]
    return node


def _is_small_part(view: fx.Node) -> bool:
    """Whether a fusion would store twice its elements or more, for this view alone."""
    base = _skip_own_views(view)
    source = base.args[0] if base.target is operator.getitem else base
    if len(base.users) > 1 or source.target not in LOWERINGS:
        return False
    part, whole = (math.prod(layouts.example_of(value_of(x))[0]) for x in (view, base))
    return 0 < 2 * part <= whole


def copy_small_parts(graph: fx.Graph, device_type: str) -> None:
    """A classifier reads one token of each sequence. Given a copy of those to store, a
    fusion computes no others."""
    for op in (aten.mm.default, aten.addmm.default):
        for node in graph.find_nodes(op="call_function", target=op):
            rows = node.args[-2]
            if _is_dense_on(rows, device_type) and _is_small_part(rows):
                dense = torch.contiguous_format
                copy = insert_before(
                    node, aten.clone.default, rows, memory_format=dense
                )
                node.replace_input_with(rows, copy)


def _find_freed(product: fx.Node) -> list[fx.Node]:
    """The graph's inputs that only this product reads."""
    bases = map(_skip_own_views, product.all_input_nodes)
    return [x for x in bases if x.op == "placeholder" and len(x.users) == 1]


def free_activations_first(graph: fx.Graph) -> None:
    """A layer's input is as large as its gradient, and only the weight's gradient reads
    it. With that one first, a backward pass never holds both."""
    for product in graph.find_nodes(op="call_function", target=aten.mm.default):
        moved = [product]
        while moved[0].prev.target in VIEWS:
            moved.insert(0, moved[0].prev)
        other = moved[0].prev
        if (
            other.target is aten.mm.default
            and other.users.keys().isdisjoint(moved)
            and bytes_of([product]) < bytes_of([other])
            and bytes_of([product]) < bytes_of(_find_freed(product))
        ):
            product.append(other)


def _is_dense_on(node: fx.Node, device_type: str) -> bool:
    x = value_of(node)
    return x.device.type == device_type and x.layout is torch.strided
