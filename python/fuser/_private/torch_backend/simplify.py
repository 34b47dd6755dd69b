# Removes work from an FX graph that a fusion would still have to do.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import operator

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser._private.torch_backend.lowerings import VIEWS
from fuser._private.torch_backend.nodes import (
    describe,
    erase_if_unused,
    insert_before,
    is_plain,
    may_alias_input,
    replace,
    value_of,
    writes,
)

aten = torch.ops.aten
_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def _is_repeatable(node: fx.Node) -> bool:
    """Whether equal operands give it equal results."""
    if node.op != "call_function" or node.meta.get("unbacked_bindings"):
        return False
    if isinstance(node.target, torch._ops.OpOverload):
        is_random = torch.Tag.nondeterministic_seeded in node.target.tags
        is_known = node.target.namespace in ("aten", "prims")
        return is_known and not is_random and value_of(node) is not None
    return node.target is operator.getitem or isinstance(value_of(node), torch.SymInt)


def merge_equal_ops(graph: fx.Graph) -> None:
    """PyTorch's own pass for this would import most of Inductor."""
    # Each output keeps its own memory.
    returned: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if node.op == "output":
            returned.update(node.all_input_nodes)
        elif node in returned and may_alias_input(node):
            returned.update(node.all_input_nodes[:1])
    seen: dict[tuple[object, str], fx.Node] = {}
    for node in list(graph.nodes):
        if writes(node):
            seen.clear()
        elif node not in returned and _is_repeatable(node):
            first = seen.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)


def _same_view(a: fx.Node, b: fx.Node) -> bool:
    """Of two views of one tensor."""
    x, y = value_of(a), value_of(b)
    return is_plain(x) and is_plain(y) and describe(x) == describe(y)


def skip_idle_views(graph: fx.Graph) -> None:
    """Autograd leaves many views that undo each other, and each costs host time."""
    for node in list(graph.nodes):
        if node.target not in VIEWS or not node.users:
            continue
        source = node.args[0]
        if node.target in _RESHAPES and source.target in _RESHAPES:
            node.update_arg(0, source.args[0])
            erase_if_unused(source)
        earlier = node
        while earlier.target in VIEWS:
            earlier = earlier.args[0]
            if _same_view(earlier, node):
                # To the caller, a view of a tensor differs from the tensor.
                node.replace_all_uses_with(earlier, lambda user: user.op != "output")
                erase_if_unused(node)
                break


def _is_uniform_along(node: fx.Node, axis_from_end: int) -> bool:
    x = value_of(node)
    return x.ndim < -axis_from_end or statically_known_true(x.shape[axis_from_end] == 1)


def _counts_along(node: fx.Node, axis_from_end: int) -> bool:
    """Whether each element is its own position along that axis."""
    x = value_of(node)
    while node.target in _RESHAPES:
        node = node.args[0]
    return (
        node.target is aten.arange.default
        and x.dtype is torch.int64
        and x.ndim >= -axis_from_end
        and statically_known_true(x.shape[axis_from_end] == x.numel())
    )


def _is_zero(node: fx.Node) -> bool:
    return node.target is aten.scalar_tensor.default and node.args[0] == 0


def _sum_one_hot(total: fx.Node) -> fx.Node | None:
    """`sum(where(arange(n) == index, x, 0))` is `x`, if the index is in range."""
    if len(total.args) != 3 or total.kwargs:
        return None
    choice, axes, keepdim = total.args
    if choice.target is not aten.where.self or not keepdim or len(axes or ()) != 1:
        return None
    (is_hit, x, zero), shape = choice.args, value_of(choice).shape
    if is_hit.target is not aten.eq.Tensor or not _is_zero(zero):
        return None
    (positions, index), axis = is_hit.args, axes[0] % max(len(shape), 1) - len(shape)
    if not (
        isinstance(index, fx.Node)
        and value_of(index).dtype is torch.int64
        and value_of(choice).dtype is value_of(total).dtype
        and _counts_along(positions, axis)
        and _is_uniform_along(index, axis)
        and _is_uniform_along(x, axis)
        and describe(value_of(index).shape) == describe(value_of(total).shape)
    ):
        return None
    while positions.target in _RESHAPES:
        positions = positions.args[0]
    above = insert_before(total, aten.ge.Scalar, index, 0)
    below = insert_before(total, aten.lt.Scalar, index, positions.args[0])
    in_range = insert_before(total, aten.bitwise_and.Tensor, above, below)
    return insert_before(total, aten.where.self, in_range, x, zero)


def skip_one_hot_sums(graph: fx.Graph) -> None:
    """This makes the gradient of cross-entropy pointwise, however wide its rows."""
    for node in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        if simpler := _sum_one_hot(node):
            replace(node, simpler)
