# Gives depthwise convolutions along a sequence rows that suit wide accesses.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A causal convolution is written as one that pads both ends, and a cut back to the
input's length. The rows that are saved between those two steps have an odd length, and
so do the gradient's sums. Here it is padded in front only."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import (
    guard_int,
    guard_or_false,
    statically_known_true,
)

from fuser._private.errors import DefinitionError
from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import (
    insert_before,
    is_plain,
    replace,
    value_of,
)
from fuser._private.torch_backend.registry import VIEWS
from fuser._private.torch_backend.windows.convolutions import depthwise_windows

aten = torch.ops.aten
_PAD = aten.constant_pad_nd.default


def _front(x: fx.Node, weight: fx.Node, how: Sequence[Any], cut: fx.Node) -> int:
    """The padding of a fused convolution whose result `cut` is causal, or else 0."""
    try:
        *others, w = depthwise_windows(value_of(x), value_of(weight), *how)
    except DefinitionError:
        return 0
    is_causal = not others and w.step == 1 and w.padding == w.span - 1
    is_cut = statically_known_true(value_of(cut).shape[-1] == value_of(x).shape[-1])
    return w.padding if is_causal and is_cut else 0


def _keeps_start(dim: int = 0, start: Any = 0, end: Any = None, step: int = 1) -> bool:
    return dim in (2, -1) and start in (0, None) and step == 1


def _rewrite_forward(node: fx.Node) -> None:
    x, weight, bias, *how = node.args
    cut, *others = node.users
    if others or cut.target is not aten.slice.Tensor or not _keeps_start(*cut.args[1:]):
        return
    # A returned view must keep the strides that it has in eager.
    if any(user.op == "output" or user.target in VIEWS for user in cut.users):
        return
    if front := _front(x, weight, how, cut):
        how[1] = [0]
        padded = insert_before(node, _PAD, x, [front, 0])
        replace(cut, insert_before(node, node.target, padded, weight, bias, *how))


def _rewrite_backward(node: fx.Node) -> None:
    grad, x, weight, bias_shape, *how, wanted = node.args
    if grad.target is not aten.slice_backward.default:
        return
    cut, _, *place = grad.args
    if _keeps_start(*place) and (front := _front(x, weight, how, cut)):
        how[1] = [0]
        padded = insert_before(node, _PAD, x, [front, 0])
        new = insert_before(
            node, node.target, cut, padded, weight, bias_shape, *how, wanted
        )
        for old in list(node.users):
            part = insert_before(old, old.target, new, old.args[1])
            is_input = old.args[1] == 0 and wanted[0]
            replace(
                old, insert_before(old, _PAD, part, [-front, 0]) if is_input else part
            )


def pad_in_front(joint: fx.Graph) -> None:
    # The backward pass comes first, since it asks the uncut result for its size.
    for target, rewrite in (
        (aten.convolution_backward.default, _rewrite_backward),
        (aten.convolution.default, _rewrite_forward),
    ):
        for node in joint.find_nodes(op="call_function", target=target):
            if node.users:
                rewrite(node)


def _with_dense_rows(op: Any, place: int, *args: Any) -> Any:
    """Eager first copies an input whose channels are innermost. So does a kernel here.

    `place` is that of the input among the arguments, and the weight follows it.
    """
    x, weight, _, *how = args[place:][:9]
    if (
        isinstance(how[-1], int)
        and how[-1] > 1
        and guard_or_false(weight.shape[1] == 1)
    ):
        # The taps are written out. Filters do not change their size between calls.
        for size in weight.shape:
            guard_int(size)
    if x.ndim != 3 or not is_plain(x) or layouts.example_of(x)[1][-1] == 1:
        return NotImplemented
    try:
        with disable_proxy_modes_tracing():
            depthwise_windows(x.new_empty(x.shape), weight, *how)
    except DefinitionError:
        return NotImplemented
    # No fusion holds this view, so the copy is stored, and transposed in tiles.
    dense = torch.ops.prims.view_of(x.clone(memory_format=torch.contiguous_format))
    return op(*args[:place], dense, *args[place + 1 :])


DECOMPOSITIONS = {
    op: functools.partial(_with_dense_rows, op, place)
    for place, op in enumerate(
        (aten.convolution.default, aten.convolution_backward.default)
    )
}
