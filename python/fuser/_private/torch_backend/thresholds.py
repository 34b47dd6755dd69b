# Searches for a threshold where a sort would serve nothing else.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Top-k and top-p sort a row, mask one end of it, and scatter it back. Pointwise ops and
a softmax do not care for the order, so they may as well run on the row as it is. What is
left needs only the place at which the sorted row is cut, and a search finds that."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fuser._private import builder
from fuser._private.dtypes import DataType
from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import (
    describe,
    erase_if_unused,
    insert_before,
    value_of,
)
from fuser._private.torch_backend.registry import REDUCTIONS, Context, lowers
from fuser._private.values import Tensor, publish

aten = torch.ops.aten
_TYPES = (torch.float32, torch.bfloat16, torch.float16)
# One block sorts a shorter row in its registers, and a float32 counts a longer one wrongly.
_SHORT_ROW, _LONGEST_ROW = 4096, 2**24
_CUMSUM = aten.cumsum.default
# Whether a comparison is true for small sums, and whether for those that equal the limit.
_COMPARISONS = {
    overload: (name in ("le", "lt"), name in ("le", "gt"))
    for name in ("le", "lt", "ge", "gt")
    for overload in (getattr(aten, name).Tensor, getattr(aten, name).Scalar)
}
_COPIES = (aten.clone.default, aten._to_copy.default, aten.alias.default)
_TOTALS = (aten.sum.dim_IntList, aten.amax.default)

_library = torch.library.Library("fuser", "FRAGMENT")
_library.define("ranked(Tensor x, Tensor rank, bool descending) -> Tensor")
_library.define("is_end(Tensor x, bool descending, bool is_last) -> Tensor")
_library.define(
    "leads(Tensor x, Tensor weights, Tensor limit, bool descending, bool counts_own)"
    " -> Tensor"
)
#: The element of each row that a sort would put at `rank`.
RANKED = torch.ops.fuser.ranked.default
#: Whether a stable sort would put an element first, or last.
IS_END = torch.ops.fuser.is_end.default
#: Whether the weights before an element in that order, and its own if it `counts_own`,
#: come to at most the limit.
LEADS = torch.ops.fuser.leads.default


def _ranked(x: Any, rank: Any, descending: bool) -> Any:
    return x.sort(descending=descending)[0].gather(-1, rank)


def _is_end(x: Any, descending: bool, is_last: bool) -> Any:
    order = x.sort(stable=True, descending=descending)[1]
    return order.argsort() == (x.shape[-1] - 1 if is_last else 0)


def _leads(x: Any, weights: Any, limit: Any, descending: bool, counts_own: bool) -> Any:
    order = x.sort(stable=True, descending=descending)[1]
    weights = weights.gather(-1, order)
    mask = weights.cumsum(-1) - (0 if counts_own else weights) <= limit
    return mask.scatter(-1, order, mask)


def _trace_mask(x: Any, *options: Any) -> Any:
    return x.new_empty(x.shape, dtype=torch.bool)


for _op, _kernel, _trace in (
    (RANKED, _ranked, lambda x, rank, _: x.new_empty(rank.shape)),
    (IS_END, _is_end, _trace_mask),
    (LEADS, _leads, _trace_mask),
):
    _library.impl(_op, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(_op, _trace, lib=_library)


def _flip(c: Context, bits: Any, is_negative: Any, descending: bool) -> Any:
    """Between a float's bits and a key, which is unsigned and rises in the sort's order."""
    flips = c.ops.where(
        is_negative, 0 if descending else -1, 2**31 - 1 if descending else -(2**31)
    )
    return bits ^ c.cast(flips, DataType.Int32)


def _keys(c: Context, x: Tensor, descending: bool) -> Any:
    """Both zeros have one key, and so have all NaNs."""
    x = c.cast(x, DataType.Float)
    bits = c.ops.where(c.ops.eq(x, 0), 0, c.ops.bitcast(x, DataType.Int32))
    bits = c.ops.where(c.ops.isnan(x), 2**31 - 1, bits)
    return _flip(c, bits, bits < 0, descending)


def _places(c: Context, x: Tensor) -> Any:
    return c.ops.expand(c.ops.iota(x.size(-1), dtype=DataType.Int32), x.shape)


def _search(c: Context, keys: Any, weights: Any, limit: Any, bits: int) -> list[Any]:
    """`fuser.search` along the last axis, which the limit and the results keep."""
    rows = [*keys.shape][:-1]
    limit = c.ops.squeeze(c.ops.expand(c.cast(limit, DataType.Float), [*rows, 1]), [-1])
    found = builder.search(keys._value, weights._value, limit._value, bits)
    return [c.unsqueeze(publish(x), -1) for x in found]


@lowers("fuser::ranked", REDUCTIONS)
def _lower_ranked(c: Context, x: Tensor, rank: Tensor, descending: bool) -> Any:
    rank = c.require(rank, (rank >= 0) & (rank < x.size(-1)), "index out of bounds")
    ones = c.ops.full(x.shape, 1, DataType.Float)
    key, _ = _search(c, _keys(c, x, descending), ones, rank, 32)
    bits = _flip(c, key, key < 0 if descending else key >= 0, descending)
    return c.ops.bitcast(bits, DataType.Float)


@lowers("fuser::is_end", REDUCTIONS)
def _lower_is_end(c: Context, x: Tensor, descending: bool, is_last: bool) -> Any:
    high = c.cast(_keys(c, x, descending) ^ -(2**31), DataType.Int) << 32
    order = high | c.cast(_places(c, x), DataType.Int)
    return c.ops.eq(order, (c.ops.max if is_last else c.ops.min)(order, -1, True))


@lowers("fuser::leads", REDUCTIONS)
def _lower_leads(c: Context, x: Tensor, weights: Tensor, limit: Any, *how: bool) -> Any:
    descending, counts_own = how
    keys, places = _keys(c, x, descending), _places(c, x)
    threshold, below = _search(c, keys, weights, limit, 32)
    # A second search cuts the ties by their places. Mostly there is only one.
    is_tie = c.ops.eq(keys, threshold)
    has_ties = c.ops.sum(c.cast(is_tie, DataType.Float), -1, True) > 1
    rest = c.ops.where(has_ties, limit - below, -1)
    length = c.traced[0].shape[-1]
    bits = (length if isinstance(length, int) else _LONGEST_ROW).bit_length()
    cut, _ = _search(c, places, c.ops.where(is_tie, weights, 0), rest, bits)
    is_early = places < cut if counts_own else (places <= cut) | ~has_ties
    is_below = (keys ^ -(2**31)) < (threshold ^ -(2**31))
    return (is_below | is_tie & is_early) & (limit >= 0) & c.ops.eq(weights, weights)


def _is_last_axis(node: fx.Node, axis: Any) -> bool:
    axes = axis if isinstance(axis, list | tuple) else [axis]
    return [a % value_of(node).ndim for a in axes] == [value_of(node).ndim - 1]


def _is_per_row(x: Any) -> bool:
    value = fx.node.map_arg(x, value_of)
    return not isinstance(value, torch.Tensor) or describe(value.shape[-1:]) in (
        (),
        (1,),
    )


def _filling(x: fx.Node) -> fx.Node | None:
    """The one number, as a tensor without axes, that an assignment copies into `x`."""
    while x.target is torch.ops.prims.copy_strided.default:
        x = x.args[0]
    is_fill = x.target is aten.copy.default and not value_of(x.args[1]).ndim
    return (
        x.args[1]
        if is_fill and value_of(x.args[1]).dtype is value_of(x).dtype
        else None
    )


class _Unsorter:
    """Follows the tensors that are in one sort's order, and plans to do without it."""

    def __init__(self, sort: fx.Node, descending: bool) -> None:
        self._sort, self._x, self._descending = sort, sort.args[0], descending
        self._values = [x for x in sort.users if x.args[1] == 0]
        self._order = [x for x in sort.users if x.args[1] == 1]
        self._ordered = set(self._values)
        #: The running sums, which mean nothing in another order.
        self._sums: set[fx.Node] = set()
        self._edits: dict[fx.Node, Callable[[], fx.Node]] = {}

    def _is_weight(self, node: fx.Node) -> bool:
        node = self._x if node in self._values else node
        is_softmax = node.target is aten._softmax.default
        return is_softmax and value_of(node).dtype is torch.float32

    def _plan_comparison(self, node: fx.Node) -> bool:
        """Of a running sum, less each element's own weight or not, with a limit."""
        total, limit = node.args
        counts_own = total.target is _CUMSUM
        weights = total.args[0 if counts_own else 1]
        holds_below, holds_at = _COMPARISONS[node.target]
        traced = fx.node.map_arg(limit, value_of)
        if not isinstance(traced, int | float) and not (
            getattr(traced, "dtype", None) is torch.float32
            and traced.device == value_of(node).device
            and _is_per_row(limit)
        ):
            return False

        def build() -> fx.Node:
            call = functools.partial(insert_before, node)
            bound = node.args[1]
            if not isinstance(bound, fx.Node):
                bound = call(aten.new_full.default, weights, [], bound)
            if not holds_at:
                lowest = call(aten.full_like.default, bound, -math.inf)
                bound = call(aten.nextafter.default, bound, lowest)
            mask = call(LEADS, self._x, weights, bound, self._descending, counts_own)
            if holds_below:
                return mask
            is_number = call(aten.eq.Tensor, weights, weights)
            return call(aten.logical_xor.default, mask, is_number)

        self._edits[node] = build
        return True

    def _plan_end(self, node: fx.Node) -> bool:
        """An assignment to the first or the last element."""
        x, source, axis, start, *_ = node.args
        is_one = node.target is aten.select_scatter.default or _is_per_row(source)
        number = _filling(source)
        if not (is_one and number and _is_last_axis(x, axis) and start in (0, -1)):
            return False
        call = functools.partial(insert_before, node)
        self._edits[node] = lambda: call(
            aten.where.self,
            call(IS_END, self._x, self._descending, start == -1),
            number,
            node.args[0],
        )
        return True

    def _visit_order(self, node: fx.Node) -> bool:
        """The order may undo itself, or say where a draw from the weights came from."""
        if node.target not in (aten.scatter.src, aten.gather.default):
            return False
        x, axis, index, *rest = node.args
        if not _is_last_axis(x, axis):
            return False
        if node.target is aten.gather.default:
            self._edits[node] = lambda: index
            is_draw = index.target is aten.multinomial.default
            return is_draw and x in self._order and index.args[0] in self._ordered
        self._edits[node] = lambda: insert_before(
            node, aten.clone.default, node.args[3]
        )
        return (
            index in self._order
            and rest[0] in self._ordered
            and describe(value_of(node)) == describe(value_of(rest[0]))
        )

    def _visit_sum(self, node: fx.Node) -> bool:
        total, *others = node.args
        if (
            not any(total is x for x in self._sums)
            or node.kwargs
            or not self._is_whole(node)
        ):
            return False
        if node.target is aten.sub.Tensor:
            self._sums.add(node)
            return total.target is _CUMSUM and others == [total.args[0]]
        self._ordered.add(node)
        return node.target in _COMPARISONS and self._plan_comparison(node)

    def _is_whole(self, node: fx.Node) -> bool:
        shape = getattr(value_of(node), "shape", None)
        return describe(shape) == describe(value_of(self._x).shape)

    def _visit_ordered(self, node: fx.Node) -> bool:
        target, args = node.target, node.args
        if target is aten.gather.default:
            self._edits[node] = lambda: insert_before(
                node, RANKED, self._x, node.args[2], self._descending
            )
            rows = [describe(value_of(x).shape[:-1]) for x in (self._x, node)]
            # A key has lost the sign of a zero, which no comparison sees.
            return (
                args[0] in self._values
                and _is_last_axis(node, args[1])
                and _is_per_row(node)
                and rows[0] == rows[1]
                and all(x.target in _COMPARISONS for x in node.users)
            )
        if target is aten.multinomial.default:
            return [x.args[0] in self._order for x in node.users] == [True]
        if target in _TOTALS:
            return len(args) == 3 and args[2] and _is_last_axis(node, args[1] or [])
        if target in (aten.select.int, aten.slice.Tensor):
            # An assignment reads only the shape of what it overwrites.
            copy = aten.copy.default
            return all(x.target is copy and x.args[1] is not node for x in node.users)
        if not self._is_whole(node):
            return False
        if target is _CUMSUM:
            self._sums.add(node)
            is_plain_sum = value_of(node).dtype is torch.float32
            return (
                is_plain_sum
                and _is_last_axis(node, args[1])
                and self._is_weight(args[0])
            )
        self._ordered.add(node)
        if target in (aten.select_scatter.default, aten.slice_scatter.default):
            return args[0] in self._ordered and len(args) > 3 and self._plan_end(node)
        if target is aten._softmax.default:
            return _is_last_axis(node, args[1])
        is_pointwise = torch.Tag.pointwise in getattr(target, "tags", ())
        return (is_pointwise or target in _COPIES) and all(
            x in self._ordered or _is_per_row(x) for x in node.all_input_nodes
        )

    def run(self) -> None:
        visits = (
            (self._order, self._visit_order),
            (self._sums, self._visit_sum),
            (self._ordered, self._visit_ordered),
        )
        for node in self._sort.graph.nodes:
            read = node.all_input_nodes
            visit = next(
                (f for kind, f in visits if any(x in kind for x in read)), None
            )
            if visit and (node.op != "call_function" or not visit(node)):
                return
        for node, build in self._edits.items():
            node.replace_all_uses_with(build())
        for node in self._values:
            node.replace_all_uses_with(self._x)
        for node in (*reversed(self._edits), *self._values, *self._order):
            erase_if_unused(node)


def replace_sorts(graph: fx.Graph, device_type: str) -> None:
    for op in (aten.sort.default, aten.sort.stable):
        for sort in graph.find_nodes(op="call_function", target=op):
            x = value_of(sort.args[0])
            given = {**dict(zip(("dim", "descending"), sort.args[1:])), **sort.kwargs}
            if (
                x.ndim
                and x.dtype in _TYPES
                and x.device.type == device_type
                and _is_last_axis(sort.args[0], given.get("dim", -1))
                and all(user.target is operator.getitem for user in sort.users)
                and layouts.is_dense(x)
                and layouts.has_order(x, range(x.ndim))
                and layouts.example_of(x)[0][-1] > _SHORT_ROW
                and layouts.is_at_most(x.shape[-1], _LONGEST_ROW)
            ):
                _Unsorter(sort, given.get("descending", False)).run()
