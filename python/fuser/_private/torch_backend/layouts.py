# Where the elements of traced tensors lie in memory, and which ops can tell.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A fusion's result is dense, starts its storage, and has the traced order of axes.
That is all that most ops promise. The few that copy their operand's storage whole,
with its gaps and its offset, stay with PyTorch where the difference would show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from fuser._private.torch_backend.nodes import (
    UPDATE,
    erase_if_unused,
    may_alias_input,
    tensors_of,
    value_of,
)

aten = torch.ops.aten
COPIES_STORAGE = {
    aten.as_strided_scatter.default,
    aten.copy.default,
    aten.diagonal_scatter.default,
    aten.select_scatter.default,
    aten.slice_scatter.default,
}
# These address a tensor's storage, and not its elements.
_READS_STORAGE = {
    aten._reshape_alias,
    aten.as_strided,
    aten.as_strided_,
    aten.as_strided_copy,
    aten.as_strided_scatter,
    aten.set_,
}


def example_of(x: torch.Tensor) -> tuple[list[int], list[int]]:
    """Sizes and strides that the tensor may have together."""
    numbers: list[Any] = [*x.shape, *x.stride()]
    hints = [n if isinstance(n, int) else n.node.hint for n in numbers]
    if None in hints:
        # A size that depends on data has no example. Any large one orders the strides.
        exprs = [n if isinstance(n, int) else n.node.expr for n in numbers]
        hints = [
            e
            if isinstance(e, int)
            else int(e.subs(dict.fromkeys(e.free_symbols, 4096)))
            for e in exprs
        ]
    return hints[: x.ndim], hints[x.ndim :]


def axes_by_stride(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    axes = range(len(sizes))
    order = sorted(axes, key=lambda axis: (-strides[axis], sizes[axis] == 1))
    if dense_strides(sizes, order) == list(strides):
        return order
    # The stride of an axis that has one element, or repeats one, says nothing.
    placed = [axis for axis in order if sizes[axis] != 1 and strides[axis]]
    moved = iter(placed)
    return [next(moved) if axis in placed else axis for axis in axes]


def dense_strides(sizes: Sequence[Any], order: Sequence[int]) -> list[Any]:
    strides, step = [1] * len(sizes), 1
    for axis in reversed(order):
        strides[axis], step = step, step * torch.sym_max(sizes[axis], 1)
    return strides


def stride_order(x: torch.Tensor) -> list[int]:
    """The order of `x`'s axes as `add_output` takes it."""
    order = axes_by_stride(*example_of(x))
    return [order[::-1].index(axis) for axis in range(x.ndim)]


def has_order(x: torch.Tensor, order: Sequence[int]) -> bool:
    """Whether it is dense, with its axes in this order."""
    sizes, strides = example_of(x)
    pairs = zip(sizes, strides, dense_strides(sizes, order))
    return 0 in sizes or all(size == 1 or a == b for size, a, b in pairs)


def overlaps(x: torch.Tensor) -> bool:
    """Whether two of its elements may have one address."""
    reach = 0
    for stride, size in sorted(zip(*reversed(example_of(x)))):
        if size > 1:
            if stride <= reach:
                return True
            reach += stride * (size - 1)
    return False


def is_dense(x: torch.Tensor) -> bool:
    is_first = statically_known_true(x.storage_offset() == 0)
    return is_first and has_order(x, axes_by_stride(*example_of(x)))


def _heirs(node: fx.Node) -> Iterator[fx.Node]:
    """The ops whose layout follows from that of `node`."""
    for user in node.users:
        inherits = may_alias_input(user) or user.target in COPIES_STORAGE
        if inherits and user.target is not UPDATE and user.args[0] is node:
            yield user


def _can_drop_storage(node: fx.Node, is_addressed: bool) -> bool:
    """Whether an op that copies a storage gives what a fusion would."""
    while node.target in COPIES_STORAGE:
        node = node.args[0]
    # Tracing guards neither the offset of an input nor what lies around it.
    is_whole = node.op == "call_function" and not may_alias_input(node)
    return is_dense(value_of(node)) and (is_whole or not is_addressed)


def find_unfusable(graph: fx.Graph) -> set[fx.Node]:
    """The ops whose results must have a layout that a fusion does not give.

    AOTAutograd remakes a returned view that has symbolic arguments with `as_strided`,
    from the offset of the one that the graph gives.
    """
    addressed: set[fx.Node] = set()
    returned: set[fx.Node] = set()
    found = set()
    for node in reversed(graph.nodes):
        heirs = list(_heirs(node))
        packets = (getattr(user.target, "overloadpacket", None) for user in node.users)
        if _READS_STORAGE.intersection(packets) or addressed.intersection(heirs):
            addressed.add(node)
        if any(x.op == "output" for x in node.users) or returned.intersection(heirs):
            returned.add(node)
            if may_alias_input(node) and len(node.all_input_nodes) > 1:
                addressed.add(node)
        is_seen = node in addressed or node in returned
        if (
            is_seen
            and node.target in COPIES_STORAGE
            and not _can_drop_storage(node, node in addressed)
        ):
            found.add(node)
    return found


def return_updated_inputs(graph: fx.Graph) -> None:
    """Returns an updated input, and views of it, in place of its new value and theirs.

    They then have the input's strides and offset, and need no memory of their own.
    """
    output = graph.output_node()
    updates = graph.find_nodes(op="call_function", target=UPDATE)
    remade = {update.args[1]: update for update in updates}

    def remake(node: fx.Node) -> fx.Node | None:
        is_view = may_alias_input(node) and node.target is not UPDATE
        if node not in remade and is_view and (base := remake(node.args[0])):
            with graph.inserting_before(output):
                remade[node] = graph.node_copy(node)
            remade[node].update_arg(0, base)
        return remade.get(node)

    for node in output.all_input_nodes:
        if new := remake(node):
            output.replace_input_with(node, new)
            erase_if_unused(node)


def guard_unit_sizes(graph: fx.Graph) -> None:
    """Specializes on each derived size that is 1, as PyTorch does on those of inputs.

    An axis broadcasts or is squeezed only if the fusion's types say that it is 1.
    """
    for node in graph.nodes:
        for x in tensors_of(node):
            for size in () if x.is_nested else x.shape:
                if isinstance(size, torch.SymInt) and size.node.hint == 1:
                    guard_or_false(size == 1)


def guard_size(size: int | torch.SymInt) -> int:
    """Specializes the graph on a size, and gives it; or 0 if it depends on data."""
    return int(size) if isinstance(size, int) or size.node.hint is not None else 0


def is_at_most(size: int | torch.SymInt, limit: int) -> bool:
    """Only a yes adds a guard, since the other way serves any size."""
    hint = size if isinstance(size, int) else size.node.hint
    return hint is not None and hint <= limit and guard_or_false(size <= limit)


def static_shape(x: torch.Tensor) -> list[int]:
    """With -1 for each size that calls may change, after `guard_unit_sizes`."""

    def known(size: torch.SymInt) -> int | None:
        return 1 if size.node.hint == 1 else size.node.maybe_as_int()

    sizes = (n if isinstance(n, int) else known(n) for n in x.shape)
    return [-1 if n is None else n for n in sizes]
