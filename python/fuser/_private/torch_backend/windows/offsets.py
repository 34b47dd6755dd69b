# Saves one byte for each window of a max pool, in place of PyTorch's eight.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A backward pass must know which element of each window won. PyTorch numbers it among
the elements of a plane, and these two ops by its offset in the window. Their kernels
here serve only tensors that are on another device than the fusions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from fuser._private import builder
from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import insert_before, replace, value_of
from fuser._private.torch_backend.registry import Context, lowers
from fuser._private.torch_backend.windows import pooling
from fuser._private.torch_backend.windows.taps import (
    MAX_TAPS,
    Cover,
    Window,
    constants,
    floats_of,
    sizes_of,
    windows_of,
)
from fuser._private.values import Tensor, publish

aten = torch.ops.aten
# By the number of pooled axes.
_FORWARD = {2: aten.max_pool2d_with_indices, 3: aten.max_pool3d_with_indices}
_BACKWARD = {
    2: aten.max_pool2d_with_indices_backward,
    3: aten.max_pool3d_with_indices_backward,
}
_WINDOW = "int[] size, int[] step, int[] padding, int[] dilation, bool rounds_up"
_library = torch.library.Library("fuser", "FRAGMENT")
_library.define(f"max_pool_offsets(Tensor x, {_WINDOW}) -> Tensor")
_library.define(
    "max_pool_backward(Tensor grad, Tensor offsets, SymInt[] lengths, int[] order, "
    f"{_WINDOW}) -> Tensor"
)


def _windows(x: Any, window: Sequence[Any]) -> list[Window]:
    return windows_of(x.ndim, len(window[0]), *window)


def _starts(pooled: torch.Tensor, w: Window) -> torch.Tensor:
    numbers = torch.arange(pooled.shape[w.axis], device=pooled.device)
    return numbers.view(-1, *[1] * (pooled.ndim - 1 - w.axis)) * w.step - w.padding


@torch.library.register_fake("fuser::max_pool_offsets", lib=_library)
def _empty_offsets(x: torch.Tensor, *window: Any) -> torch.Tensor:
    values, _ = _FORWARD[len(window[0])](x, *window)
    return torch.empty_like(values, dtype=torch.uint8)


@torch.library.impl(_library, "max_pool_offsets", "CompositeExplicitAutograd")
def _find_offsets(x: torch.Tensor, *window: Any) -> torch.Tensor:
    _, indices = _FORWARD[len(window[0])](x, *window)
    offsets = torch.zeros_like(indices)
    for w in _windows(x, window):
        index = indices // math.prod(x.shape[w.axis + 1 :]) % x.shape[w.axis]
        offsets = offsets * w.size + (index - _starts(indices, w)) // w.dilation
    return offsets.to(torch.uint8)


@torch.library.register_fake("fuser::max_pool_backward", lib=_library)
def _empty_gradient(
    grad: torch.Tensor, offsets: torch.Tensor, lengths: Any, order: Any, *window: Any
) -> torch.Tensor:
    shape = [*grad.shape[: -len(lengths)], *lengths]
    return grad.new_empty_strided(shape, layouts.dense_strides(shape, order))


@torch.library.impl(_library, "max_pool_backward", "CompositeExplicitAutograd")
def _find_gradient(
    grad: torch.Tensor, offsets: torch.Tensor, lengths: Any, order: Any, *window: Any
) -> torch.Tensor:
    windows = _windows(grad, window)
    indices = torch.zeros_like(offsets, dtype=torch.int64)
    for number, (w, length) in enumerate(zip(windows, lengths), 1):
        place = offsets.long() // math.prod(v.size for v in windows[number:]) % w.size
        indices = indices * length + _starts(grad, w) + place * w.dilation
    result = _empty_gradient(grad, offsets, lengths, order)
    return result.copy_(_BACKWARD[len(lengths)](grad, result, *window, indices))


@lowers("fuser::max_pool_offsets")
def _lower_offsets(c: Context, x: Tensor, *window: Any) -> Any:
    return publish(pooling.find_maxima(floats_of(x), _windows(x, window))[1])


@lowers("fuser::max_pool_backward")
def _lower_gradient(
    c: Context, grad: Tensor, offsets: Tensor, lengths: Any, order: Any, *window: Any
) -> Any:
    shares = floats_of(grad)
    cover = Cover(_windows(grad, window), sizes_of(shares, lengths))
    hits = [
        builder.apply(lambda own, chosen: own.eq(chosen.to(own.dtype)), own, chosen)
        for own, chosen in zip(cover.offsets(shares), cover.read(offsets._value))
    ]
    return pooling.route(cover, shares, hits)


def _size(place: fx.Node, x: fx.Node, axis: int) -> Any:
    size = value_of(x).shape[axis]
    return (
        size
        if isinstance(size, int)
        else insert_before(place, aten.sym_size.int, x, axis)
    )


def _rewrite(backward: fx.Node, count: int) -> None:
    grad, x, size, step, *margins, rounds_up, indices = backward.args
    given = (size, step or size, *margins)
    if indices.target is not operator.getitem or any(
        isinstance(number, fx.Node) for numbers in given for number in numbers
    ):
        return
    forward = indices.args[0]
    window = (*(constants(numbers, count) for numbers in given), rounds_up)
    windows = _windows(value_of(x), window)
    if (
        forward.target is not _FORWARD[count].default
        or forward.args[0] is not x
        or math.prod(w.size for w in windows) > MAX_TAPS
        or any(w.step > 1 and w.dilation > 1 for w in windows)
    ):
        return
    ops = torch.ops.fuser
    offsets = insert_before(forward, ops.max_pool_offsets.default, x, *window)
    lengths = [_size(forward, x, w.axis) for w in windows]
    order = layouts.axes_by_stride(*layouts.example_of(value_of(backward)))
    operands = (grad, offsets, lengths, order, *window)
    gradient = insert_before(backward, ops.max_pool_backward.default, *operands)
    # The partitioner reads in these to which pass and which checkpoint a node belongs.
    for new, old in ((offsets, forward), (gradient, backward)):
        kept = ("partitioner_tag", "recompute", "ac_graph_id")
        new.meta.update((key, old.meta[key]) for key in kept if key in old.meta)
    replace(backward, gradient)


def save_offsets(joint: fx.Graph) -> None:
    for count, packet in _BACKWARD.items():
        for node in joint.find_nodes(op="call_function", target=packet.default):
            _rewrite(node, count)
