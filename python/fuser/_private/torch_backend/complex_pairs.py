# Turns arithmetic between `view_as_complex` and `view_as_real` into that of pairs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Rotary embeddings are often written as a complex product, which no fusion holds."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import fx

from fuser._private.torch_backend import effects
from fuser._private.torch_backend.nodes import (
    describe,
    erase_if_unused,
    insert_before,
    replace,
    value_of,
    writes,
)

aten = torch.ops.aten
Pair = tuple[fx.Node, fx.Node]
_SAME = (aten.alias.default, aten.clone.default, aten.detach.default)
_CONJUGATES = (aten._conj.default, aten._conj_physical.default)
_SUMS = (aten.add.Tensor, aten.sub.Tensor)


def _is_arithmetic(node: fx.Node) -> bool:
    """Of complex tensors of its own type."""
    values = fx.node.map_arg(node.args, value_of)
    return (
        node.target in (aten.mul.Tensor, *_SUMS)
        and not node.kwargs
        and value_of(node).dtype in (torch.complex64, torch.complex128)
        and all(
            torch.is_tensor(x)
            and (x.dtype, x.device) == (value_of(node).dtype, value_of(node).device)
            for x in values
        )
    )


class _Splitter:
    """Computes the real and the imaginary part of nodes, just before `place`.

    Only the `recent` nodes may be computed again there.
    """

    def __init__(self, place: fx.Node, recent: set[fx.Node]) -> None:
        self._recent = recent
        self._new = functools.partial(insert_before, place)
        self._known: dict[fx.Node, Pair] = {}

    def parts(self, node: fx.Node) -> Pair:
        if node not in self._known:
            self._known[node] = self._split(node)
        return self._known[node]

    def _split(self, node: fx.Node) -> Pair:
        new, is_recent = self._new, node in self._recent
        if is_recent and node.target in _SAME:
            return self.parts(node.args[0])
        if is_recent and node.target in _CONJUGATES:
            real, imaginary = self.parts(node.args[0])
            return real, new(aten.neg.default, imaginary)
        if is_recent and node.target is aten.neg.default:
            a, b = self.parts(node.args[0])
            return new(node.target, a), new(node.target, b)
        if is_recent and _is_arithmetic(node):
            (a, b), (c, d) = map(self.parts, node.args)
            if node.target in _SUMS:
                return new(node.target, a, c), new(node.target, b, d)
            bd = new(aten.neg.default, new(aten.mul.Tensor, b, d))
            bc = new(aten.mul.Tensor, b, c)
            fma = aten.addcmul.default
            return new(fma, bd, a, c), new(fma, bc, a, d)
        if value_of(node).is_conj():
            real, imaginary = self.parts(new(aten._conj.default, node))
            return real, new(aten.neg.default, imaginary)
        pairs: Any = (
            node.args[0]
            if node.target is aten.view_as_complex.default
            else new(aten.view_as_real.default, node)
        )
        return new(aten.select.int, pairs, -1, 0), new(aten.select.int, pairs, -1, 1)


def _is_own_result(node: fx.Node) -> bool:
    """Whether it is new memory that only one node sees."""
    while node.target in _SAME and len(node.users) == 1:
        node = node.args[0]
    return len(node.users) == 1 and _is_arithmetic(node)


def split(graph: fx.Graph) -> None:
    if not graph.find_nodes(op="call_function", target=aten.view_as_real.default):
        return
    recent: set[fx.Node] = set()
    for view in list(graph.nodes):
        recent.add(view)
        if writes(view) or effects.is_barrier(view):
            recent.clear()
        if view.target is not aten.view_as_real.default:
            continue
        if view.args[0] not in recent or not _is_own_result(view.args[0]):
            continue
        parts = _Splitter(view, recent).parts(view.args[0])
        columns = [insert_before(view, aten.unsqueeze.default, x, -1) for x in parts]
        pairs = insert_before(view, aten.cat.default, columns, -1)
        if describe(value_of(pairs)) == describe(value_of(view)):
            replace(view, pairs)
        erase_if_unused(pairs)
