# Removes work from an FX graph that a fusion would still have to do.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser._private.torch_backend import (
    biases,
    channels_last,
    complex_pairs,
    effects,
    layouts,
    sampling,
    slice_gradients,
)
from fuser._private.torch_backend.nodes import (
    INEXACT,
    PYTHON_FLOAT,
    describe,
    erase_if_unused,
    insert_before,
    is_plain,
    may_alias_input,
    may_be_coarse,
    replace,
    value_of,
    writes,
)
from fuser._private.torch_backend.registry import VIEWS
from fuser._private.torch_backend.windows import convolutions

aten = torch.ops.aten
_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def _is_repeatable(node: fx.Node) -> bool:
    """Whether equal operands give it equal results."""
    if node.op != "call_function" or node.meta.get("unbacked_bindings"):
        return False
    if isinstance(node.target, torch._ops.OpOverload):
        return not effects.is_random(node) and value_of(node) is not None
    return node.target is operator.getitem or isinstance(value_of(node), torch.SymInt)


def _find_returned(graph: fx.Graph) -> set[fx.Node]:
    """The outputs, and what they are views of."""
    returned: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if node.op == "output":
            returned.update(node.all_input_nodes)
        elif node in returned and may_alias_input(node):
            returned.update(node.all_input_nodes[:1])
    return returned


def _forget_detaching(graph: fx.Graph) -> None:
    """Only the caller can tell `detach` from `alias`, which the partitioner repeats."""
    returned = _find_returned(graph)
    for node in graph.find_nodes(op="call_function", target=aten.detach.default):
        if node not in returned:
            node.target = aten.alias.default


def _merge_equal_ops(graph: fx.Graph) -> None:
    """PyTorch's own pass for this would import most of Inductor."""
    # Each output keeps its own memory.
    returned = _find_returned(graph)
    seen: dict[tuple[object, ...], fx.Node] = {}
    for node in list(graph.nodes):
        if writes(node) or effects.is_barrier(node):
            seen.clear()
        elif node not in returned and _is_repeatable(node):
            precision = (
                may_be_coarse(node),
                INEXACT in node.meta,
                PYTHON_FLOAT in node.meta,
            )
            key = node.target, repr((node.args, node.kwargs)), precision
            first = seen.setdefault(key, node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)


def _restore_python_floats(graph: fx.Graph) -> None:
    """PyTorch passes a float that varies as a float64 CPU tensor, and converts it."""
    convert = torch.ops.prims.convert_element_type.default
    for node in graph.find_nodes(op="call_function", target=convert):
        number = value_of(node.args[0])
        if number.ndim or not number.is_cpu or number.dtype is not torch.float64:
            continue
        node.meta[PYTHON_FLOAT] = True
        # Eager takes a divisor's reciprocal before it rounds to float32.
        for user in list(node.users):
            if user.target is not aten.div.Tensor or user.args[1] is not node:
                continue
            # Any other dividend would be promoted to float64.
            x = fx.node.map_arg(user.args[0], value_of)
            if isinstance(x, torch.Tensor) and x.ndim and x.is_floating_point():
                wide = insert_before(user, convert, node.args[0], torch.float64)
                wide.meta[PYTHON_FLOAT] = True
                user.update_arg(1, wide)
        erase_if_unused(node)


def _covers(view: Sequence[Any], flat: torch.Tensor) -> bool:
    """Whether the arguments of `as_strided` number all of `flat` in row-major order."""
    sizes, strides, *offset = fx.node.map_arg(view, value_of)
    dense = layouts.dense_strides(sizes, range(len(sizes)))
    facts = [math.prod(sizes) == flat.numel(), *(n is None or n == 0 for n in offset)]
    facts += [(n == 1) | (a == b) for n, a, b in zip(sizes, strides, dense)]
    return flat.ndim == 1 and all(map(statically_known_true, facts))


def _simplify_restriding(graph: fx.Graph) -> None:
    """A global pooling restrides its result, and the gradient of that is a plain copy.

    Autograd writes it as a scatter into zeros, which it then reads with strides.
    """
    scatter = aten.as_strided_scatter.default
    for node in graph.find_nodes(op="call_function", target=scatter):
        zeros, source, *view = node.args
        if zeros.target is not aten.new_zeros.default or node.kwargs:
            continue
        if not _covers(view, value_of(zeros)) or source.target is not aten.copy.default:
            continue
        given = source.args[1]
        like = value_of(given), value_of(source)
        if len({(x.dtype, x.device, describe(x.shape)) for x in like}) > 1:
            continue
        dense = torch.contiguous_format
        copy = insert_before(node, aten.clone.default, given, memory_format=dense)
        flat = insert_before(node, aten.view.default, copy, zeros.args[1])
        replace(node, flat)
        for user in list(flat.users):
            is_strided = user.target is aten.as_strided.default and not user.kwargs
            if is_strided and _covers(user.args[1:], value_of(flat)):
                plain = insert_before(user, aten.view.default, flat, user.args[1])
                if describe(value_of(plain)) == describe(value_of(user)):
                    replace(user, plain)
                erase_if_unused(plain)


def _sum_filled_places(graph: fx.Graph) -> None:
    """The gradient of `index_fill`'s value selects the unique indices, and tracing
    takes their number to be 1."""
    for node in graph.find_nodes(op="call_function", target=aten.index_select.default):
        x, axis, index = node.args
        source = index.args[0] if index.target is operator.getitem else index
        is_summed = all(user.target is aten.sum.default for user in node.users)
        if source.target is aten._unique.default and is_summed:
            zeros = insert_before(node, aten.zeros_like.default, x)
            fill = aten.index_fill.int_Scalar
            marks = insert_before(node, fill, zeros, axis, source.args[0], 1)
            is_other = insert_before(node, aten.eq.Scalar, marks, 0)
            replace(node, insert_before(node, aten.where.self, is_other, zeros, x))


def prepare(graph: fx.Graph, device_type: str) -> None:
    """What must see a joint graph whole, so that its two halves agree."""
    complex_pairs.split(graph)
    convolutions.guard_filters(graph)
    channels_last.lay_out(graph, device_type)
    biases.split_from_convolutions(graph, device_type)
    layouts.guard_unit_sizes(graph)
    _forget_detaching(graph)
    _restore_python_floats(graph)
    _merge_equal_ops(graph)
    sampling.relax_races(graph)
    _simplify_restriding(graph)
    _sum_filled_places(graph)
    slice_gradients.join(graph)


def _same_view(a: fx.Node, b: fx.Node) -> bool:
    """Of two views of one tensor.

    Strides tell only where each element has its own address. Tracing gives some
    results the repeating strides of an operand, though their elements differ.
    """
    x, y = value_of(a), value_of(b)
    is_same = is_plain(x) and is_plain(y) and describe(x) == describe(y)
    return is_same and not layouts.overlaps(x)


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
        while earlier.target in VIEWS and earlier.target is not aten.detach.default:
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
    # In mixed precision, the gradient is converted on its way to the sum.
    casts: list[fx.Node] = []
    while (
        choice.target is aten._to_copy.default and "memory_format" not in choice.kwargs
    ):
        casts.insert(0, choice)
        choice = choice.args[0]
    if choice.target is not aten.where.self or not keepdim or len(axes or ()) != 1:
        return None
    (is_hit, x, zero), shape = choice.args, value_of(choice).shape
    if is_hit.target is not aten.eq.Tensor or not _is_zero(zero):
        return None
    (positions, index), axis = is_hit.args, axes[0] % max(len(shape), 1) - len(shape)
    if not (
        isinstance(index, fx.Node)
        and value_of(index).dtype is torch.int64
        and value_of(total.args[0]).dtype is value_of(total).dtype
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
    result = insert_before(total, aten.where.self, in_range, x, zero)
    for cast in casts:
        result = insert_before(total, cast.target, result, **cast.kwargs)
    return result


def skip_one_hot_sums(graph: fx.Graph) -> None:
    """This makes the gradient of cross-entropy pointwise, however wide its rows."""
    for node in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        if simpler := _sum_one_hot(node):
            replace(node, simpler)
