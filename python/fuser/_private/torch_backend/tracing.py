# Keeps eager's errors, strides and precision while ops are traced and decomposed.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import contextvars
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils import _pytree as pytree

from fuser._private import torch_versions
from fuser._private.torch_backend import decompositions, layouts, rehearsal
from fuser._private.torch_backend.nodes import (
    IN_NARROW_OP,
    INEXACT,
    is_narrow,
    is_plain,
    value_of,
)
from fuser._private.torch_backend.registry import LOWERINGS

aten = torch.ops.aten
Decomposition = Callable[..., Any]
# Words in the names of the ops that eager, too, computes with fused multiply-adds.
_LOOSE = ("norm", "softmax", "gelu", "silu")
_SUMS = {aten.sum.default, aten.sum.dim_IntList, aten.mean.default, aten.mean.dim}
# These are pointwise too, or made of such an op and a sum, but PyTorch may not tag them.
_UNTAGGED = """
__and__ __or__ _prelu_kernel binary_cross_entropy binary_cross_entropy_backward
binary_cross_entropy_with_logits elu_backward floor_divide hardsigmoid_backward hardswish
hardswish_backward hardtanh_backward huber_loss huber_loss_backward leaky_relu
leaky_relu_backward mish_backward mse_loss mse_loss_backward rsub smooth_l1_loss
smooth_l1_loss_backward softplus_backward threshold_backward
"""
# The op that is being traced as itself, and so must not be looked up again.
_kept: contextvars.ContextVar[Any] = contextvars.ContextVar("kept", default=None)


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _round_less(pieces: list[fx.Node], is_gradient: bool) -> None:
    """Saves instructions among the pieces of an op whose last bits are not promised.

    A backward graph may recompute a forward piece, which must then give the same bits.
    So there a product joins a pointwise sum for good, and not only in one kernel.
    """
    for node in pieces:
        x = value_of(node)
        if not isinstance(x, torch.Tensor) or not x.is_floating_point() or is_narrow(x):
            continue
        is_square = node.target is aten.pow.Tensor_Scalar and node.args[1] == 2
        readers = {user.target for user in node.users}
        if node.target is aten.div.Tensor:
            node.meta[INEXACT] = True
        elif (is_square or node.target is aten.mul.Tensor) and readers:
            if readers <= _SUMS or is_gradient and readers <= {*_SUMS, aten.add.Tensor}:
                node.meta[INEXACT] = True
            elif len(node.users) == 1 and not is_square:
                _join_sum(node, *node.users)


def _join_sum(product: fx.Node, total: fx.Node) -> None:
    if total.target is aten.add.Tensor and not total.kwargs and len(total.args) == 2:
        operands = (*(x for x in total.args if x is not product), *product.args)
        values = fx.node.map_arg((total, product, *operands), value_of)
        types = {getattr(x, "dtype", None) for x in values}
        if len(operands) == 3 and len(types) == 1:
            total.target, total.args = aten.addcmul.default, operands


def _decompose(op: Any, pieces: Decomposition, *args: Any, **kwargs: Any) -> Any:
    """Traces the pieces, which take their precision from the whole op's result."""
    # Whole, it is left to PyTorch, which raises the error when the graph runs.
    if rehearsal.refusal(op, args, kwargs):
        return NotImplemented
    nodes = get_proxy_mode().tracer.graph.nodes
    last = next(iter(reversed(nodes)), None)
    result = pieces(*args, **kwargs)
    results = _tensors(result)
    traced = list(itertools.takewhile(lambda x: x is not last, reversed(nodes)))
    if any(word in op.name() for word in _LOOSE):
        _round_less(traced, "backward" in op.name())
    # The results of an op on lists are so many separate ops.
    if results and all(
        map(is_narrow, results if isinstance(result, list) else results[:1])
    ):
        for node in traced:
            node.meta[IN_NARROW_OP] = True
    return result


def _keep(op: Any, *args: Any, **kwargs: Any) -> Any:
    token = _kept.set(op)
    try:
        return op(*args, **kwargs)
    finally:
        _kept.reset(token)


def _is_row_major(x: torch.Tensor) -> bool:
    return not is_plain(x) or layouts.has_order(x, range(x.ndim))


def _with_eager_strides(
    op: Any, trace: Decomposition | None, *args: Any, **kwargs: Any
) -> Any:
    """A model of an op that is made of several may lay its first result out otherwise."""
    if _kept.get() is op:
        return NotImplemented
    if all(map(_is_row_major, _tensors((args, kwargs)))):
        return trace(*args, **kwargs) if trace else NotImplemented
    result = trace(*args, **kwargs) if trace else _keep(op, *args, **kwargs)
    first, *others = result if isinstance(result, tuple) else [result]
    if not isinstance(first, torch.Tensor) or not is_plain(first):
        return result
    order = rehearsal.order_of(op, args, kwargs, first, _is_pointwise(op))
    if order is None or layouts.has_order(first, order):
        return result
    strides = layouts.dense_strides(first.shape, order)
    first = torch.ops.prims.copy_strided(first, strides)
    return (first, *others) if others else first


def _scatter_into_copy(op: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Eager gives a dense result for an expanded `x`. Its model keeps the strides."""
    sizes, strides = layouts.example_of(x)
    if 0 not in sizes and any(n > 1 and not step for n, step in zip(sizes, strides)):
        return op(x.clone(), *args, **kwargs)
    return NotImplemented


def _divide_as_floats(x: Any, y: Any) -> Any:
    """With symbolic sizes, PyTorch 2.8 traces a quotient of integers as an integer."""
    if not (torch.is_tensor(x) and torch.is_tensor(y)):
        return NotImplemented
    common, dtype = torch.result_type(x, y), torch.get_default_dtype()
    if common.is_floating_point or common.is_complex:
        return NotImplemented
    return x.to(dtype) / y.to(dtype)


def _as_view(x: torch.Tensor, sizes: Any, strides: Any, offset: Any = None) -> Any:
    """No fusion holds an `as_strided`, with which a group norm of a matrix reshapes."""
    dense = layouts.dense_strides(sizes, range(len(sizes)))
    given, wanted = (math.prod(sizes), *strides), (x.numel(), *dense)
    is_same = statically_known_true(sym_eq(given, wanted))
    is_view = is_same and offset is None and _is_row_major(x)
    return x.view(sizes) if is_view else NotImplemented


def _is_pointwise(op: Any) -> bool:
    name = op.overloadpacket.__name__
    return torch.Tag.pointwise in op.tags or name in _UNTAGGED.split()


def _is_forward_on_tensor(op: Any) -> bool:
    first = op._schema.arguments[0].type
    return "_backward" not in op.name() and isinstance(first, torch.TensorType)


@functools.cache
def table() -> dict[Any, Decomposition]:
    """What AOTAutograd traces in place of each op."""
    result: dict[Any, Decomposition] = {
        op: functools.partial(_decompose, op, pieces)
        for op, pieces in decompositions.table().items()
    }
    if torch_versions.INSTALLED < (2, 11):
        result[aten.div.Tensor] = _divide_as_floats
    composites = {*filter(_is_forward_on_tensor, result), aten.index.Tensor}
    for op in {*composites, *filter(_is_pointwise, {*result, *LOWERINGS})}:
        result[op] = functools.partial(_with_eager_strides, op, result.get(op))
    result[aten.as_strided.default] = _as_view
    # Its own model forgets the order of the operand's axes.
    result[aten.zero.default] = torch.zeros_like
    for op in (aten.diagonal_scatter, aten.select_scatter, aten.slice_scatter):
        result[op.default] = functools.partial(_scatter_into_copy, op.default)
    return result
