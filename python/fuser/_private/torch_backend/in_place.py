# Turns the updates of inputs that tracing made functional back into small writes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Tracing records `cache[:, i] = k` as a new cache, which is copied over the old one at
the end. Where nothing needs the old values any more, only the slice is written, at
that point of the program, and its later readers read the input itself."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import torch
from torch import fx

from fuser._private.torch_backend.fusion import obstacle
from fuser._private.torch_backend.layouts import is_at_most
from fuser._private.torch_backend.nodes import (
    UPDATE,
    describe,
    erase_if_unused,
    insert_before,
    may_alias_input,
    number_nodes,
    value_of,
)
from fuser._private.torch_backend.symbols import LARGEST_LIMIT

aten = torch.ops.aten
# The view that each of these replaces.
_SLICE_WRITES = {
    aten.select_scatter.default: aten.select.int,
    aten.slice_scatter.default: aten.slice.Tensor,
}
# A fusion that overwrites an input with one of these touches only what changes.
_INDEXED_WRITES = (
    aten.index_copy.default,
    aten.index_fill.int_Scalar,
    aten.index_fill.int_Tensor,
    aten.index_put.default,
    aten.scatter.src,
    aten.scatter.value,
)
# Each write takes a launch, so one pass over a small input beats more of them.
_MOST_WRITES = 4
_LARGE_ELEMENTS = 2**20
# A thread of an indexed write looks through so many updates itself.
_SHORT_LIST = 64


def readers(x: fx.Node) -> Iterator[fx.Node]:
    """The users of `x` and of its views."""
    for user in x.users:
        yield user
        if user.target is not UPDATE and may_alias_input(user):
            yield from readers(user)


def _is_partial(node: fx.Node) -> bool:
    return node.target in _SLICE_WRITES or node.target in _INDEXED_WRITES


def _chain(new: fx.Node, old: fx.Node) -> list[fx.Node]:
    """The partial writes that lead from `old` to `new`, in order; or none."""
    writes = []
    while new is not old:
        if not _is_partial(new):
            return []
        writes.append(new)
        new = new.args[0]
    return writes[::-1]


def _is_view(node: fx.Node, write: fx.Node) -> bool:
    """Whether `node` is the part of its operand that `write` replaces."""
    base, _, *place = write.args
    return (
        node.target is _SLICE_WRITES[write.target]
        and node.args == (base, *place)
        and node.kwargs == write.kwargs
    )


def _write(write: fx.Node, target: fx.Node) -> None:
    """Makes `write`, whose operand is `target` by now, change `target` itself."""
    if write.target in _INDEXED_WRITES:
        update = insert_before(write.next, UPDATE, target, write)
        write.replace_all_uses_with(target, lambda user: user is not update)
        return
    _, source, *place = write.args
    if (
        _is_partial(source)
        and _is_view(source.args[0], write)
        and len(source.users) == 1
    ):
        write.prepend(source)
        _write(source, source.args[0])
    else:
        view_op = _SLICE_WRITES[write.target]
        view = insert_before(write, view_op, target, *place, **write.kwargs)
        insert_before(write, UPDATE, view, source)
    write.replace_all_uses_with(target)
    erase_if_unused(write)


def _can_write_in_turn(update: fx.Node, writes: list[fx.Node]) -> bool:
    target = update.args[0]
    place = number_nodes(update.graph)
    count = value_of(target).numel()
    is_large = not isinstance(count, int) or count >= _LARGE_ELEMENTS * len(writes)
    if len(writes) > _MOST_WRITES and not is_large:
        return False
    for old, write in zip([target, *writes], writes):
        if describe(value_of(old).shape) != describe(value_of(write).shape) or any(
            place[x] > place[write] for x in readers(old) if x is not update
        ):
            return False
    # A result has memory of its own, and `as_strided` would see the input's layout.
    return not any(
        x.op == "output" or "as_strided" in str(x.target)
        for write in writes
        for x in readers(write)
    )


def guard_short_lists(graph: fx.Graph) -> None:
    """Updates of one place are told apart by a sort, unless updates or places are few."""
    for update in graph.find_nodes(op="call_function", target=UPDATE):
        for write in _chain(update.args[1], update.args[0]):
            if write.target not in _INDEXED_WRITES:
                continue
            x, where, given = fx.node.map_arg(write.args[:3], value_of)
            is_put = write.target is aten.index_put.default
            for axis, index in enumerate(where) if is_put else [(where, given)]:
                is_list = index is not None and index.ndim == 1
                if is_list and not is_at_most(index.numel(), _SHORT_LIST):
                    is_at_most(x.size(axis), LARGEST_LIMIT)


def shrink_updates(graph: fx.Graph, device_type: str) -> None:
    known: dict[Hashable, str | None] = {}
    for update in graph.find_nodes(op="call_function", target=UPDATE):
        target, source = update.args[:2]
        writes = _chain(source, target)
        if not writes or update.users or not _can_write_in_turn(update, writes):
            continue
        # PyTorch's own copy would not allow for a source that overlaps the slice.
        if any(obstacle(write, device_type, known) for write in writes):
            continue
        graph.erase_node(update)
        for write in writes:
            _write(write, target)
