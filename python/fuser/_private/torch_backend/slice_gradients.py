# Concatenates the gradients of slices that share out a tensor.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Autograd pads each with zeros and adds them up. A kernel would then compute every one of
them at every element."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser._private.torch_backend.nodes import (
    describe,
    erase_if_unused,
    insert_before,
    replace,
    value_of,
)

aten = torch.ops.aten
_GRADIENTS = (aten.slice_backward.default, aten.select_backward.default)
# Past this, the pieces of a `cat` get a kernel each.
_MOST_PARTS = 32


class _Part(NamedTuple):
    gradient: fx.Node
    sizes: list[Any]
    axis: int
    start: Any
    step: Any
    length: Any
    is_selected: bool


def _is_sum(node: Any) -> bool:
    return getattr(node, "target", None) is aten.add.Tensor and not node.kwargs


def _find_parts(total: fx.Node) -> list[_Part]:
    """The terms of a sum, if all are such gradients."""
    parts: list[_Part] = []
    pending: list[Any] = list(total.args)
    while pending and len(parts) + len(pending) <= _MOST_PARTS:
        term = pending.pop()
        if not isinstance(term, fx.Node) or len(term.users) > 1:
            return []
        if _is_sum(term):
            pending += term.args
            continue
        if term.target not in _GRADIENTS:
            return []
        if describe(value_of(term)) != describe(value_of(total)):
            return []
        axis, start, *rest = fx.node.map_arg(term.args[2:], value_of)
        length = value_of(term.args[0]).size(axis) if rest else 1
        axis, step = axis % value_of(total).ndim, rest[-1] if rest else 1
        gradient, sizes = term.args[:2]
        parts.append(_Part(gradient, sizes, axis, start, step, length, not rest))
    return [] if pending else parts


def _in_order(parts: list[_Part], size: Any) -> list[_Part]:
    """Those that lie end to end, or else take turns, and so cover each element once."""
    axis, step = parts[0].axis, parts[0].step
    if not all(
        x.axis == axis and type(x.step) is int and x.step == step for x in parts
    ):
        return []
    rest, ordered, place = list(parts), [], 0
    while rest:
        starts = ((x.start == place) | (x.start + size == place) for x in rest)
        found = [n for n, fact in enumerate(starts) if statically_known_true(fact)]
        if not found:
            return []
        ordered.append(rest.pop(found[0]))
        place += ordered[-1].length if step == 1 else 1
    facts = [place == size]
    if step > 1:
        facts = [place == step, *(x.length * step == size for x in parts)]
    return ordered if all(map(statically_known_true, facts)) else []


def _concatenate(total: fx.Node, parts: list[_Part]) -> fx.Node:
    new = functools.partial(insert_before, total)
    take_turns = parts[0].step > 1
    axis = parts[0].axis + take_turns
    pieces = []
    for part in parts:
        # The padding made each zero positive.
        piece = new(aten.add.Tensor, part.gradient, 0)
        needs_axis = part.is_selected or take_turns
        pieces.append(new(aten.unsqueeze.default, piece, axis) if needs_axis else piece)
    whole = new(aten.cat.default, pieces, axis)
    if take_turns and value_of(whole).is_contiguous():
        return new(aten.view.default, whole, parts[0].sizes)
    return whole


def join(graph: fx.Graph) -> None:
    terms = (
        x for op in _GRADIENTS for x in graph.find_nodes(op="call_function", target=op)
    )
    if not any(_is_sum(user) for x in terms for user in x.users):
        return
    # The last of a chain of sums has all of the terms.
    for total in reversed(graph.find_nodes(op="call_function", target=aten.add.Tensor)):
        if total._erased or not _is_sum(total) or not (parts := _find_parts(total)):
            continue
        if parts := _in_order(parts, value_of(total).size(parts[0].axis)):
            whole = _concatenate(total, parts)
            if describe(value_of(whole)) == describe(value_of(total)):
                replace(total, whole)
            erase_if_unused(whole)
