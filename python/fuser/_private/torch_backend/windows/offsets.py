# Saves one byte for each window of a max pool, in place of PyTorch's eight.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A backward pass must know which element of each window won. PyTorch numbers it among
the elements of a plane, and these two ops by its offset in the window. After a ReLU,
the offset also says whether the winner was positive, and so the pool's input is not
saved at all. The kernels here serve only tensors on another device than the fusions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from fuser._private import builder
from fuser._private.elements import select
from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import insert_before, replace, value_of
from fuser._private.torch_backend.registry import Context, lowers
from fuser._private.torch_backend.windows import pooling
from fuser._private.torch_backend.windows.editing import size_before
from fuser._private.torch_backend.windows.taps import (
    MAX_TAPS,
    Cover,
    Window,
    constants,
    sizes_of,
    tapped,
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
# This bit of an offset says that the window passes no gradient on.
_BLOCKED = 128
_WINDOW = "int[] size, int[] step, int[] padding, int[] dilation, bool rounds_up"
_library = torch.library.Library("fuser", "FRAGMENT")
_library.define(f"max_pool(Tensor x, bool rectifies, {_WINDOW}) -> (Tensor, Tensor)")
_library.define(
    "max_pool_backward(Tensor grad, Tensor offsets, SymInt[] lengths, int[] order, "
    f"{_WINDOW}) -> Tensor"
)


def _windows(x: Any, window: Sequence[Any]) -> list[Window]:
    return windows_of(x.ndim, len(window[0]), *window)


def _starts(pooled: torch.Tensor, w: Window) -> torch.Tensor:
    numbers = torch.arange(pooled.shape[w.axis], device=pooled.device)
    return numbers.view(-1, *[1] * (pooled.ndim - 1 - w.axis)) * w.step - w.padding


def _empty_results(x: torch.Tensor, rectifies: bool, *window: Any) -> Any:
    values, _ = _FORWARD[len(window[0])](x, *window)
    return values, torch.empty_like(values, dtype=torch.uint8)


def _find_offsets(x: torch.Tensor, rectifies: bool, *window: Any) -> Any:
    values, indices = _FORWARD[len(window[0])](x, *window)
    offsets = torch.zeros_like(indices)
    for w in _windows(x, window):
        index = indices // math.prod(x.shape[w.axis + 1 :]) % x.shape[w.axis]
        offsets = offsets * w.size + (index - _starts(indices, w)) // w.dilation
    if rectifies:
        offsets += (values <= 0) * _BLOCKED
    return values, offsets.to(torch.uint8)


def _empty_gradient(
    grad: torch.Tensor, offsets: torch.Tensor, lengths: Any, order: Any, *window: Any
) -> torch.Tensor:
    shape = [*grad.shape[: -len(lengths)], *lengths]
    return grad.new_empty_strided(shape, layouts.dense_strides(shape, order))


def _find_gradient(
    grad: torch.Tensor, offsets: torch.Tensor, lengths: Any, order: Any, *window: Any
) -> torch.Tensor:
    windows = _windows(grad, window)
    grad, offsets = grad.where(offsets < _BLOCKED, 0), offsets % _BLOCKED
    indices = torch.zeros_like(offsets, dtype=torch.int64)
    for number, (w, length) in enumerate(zip(windows, lengths), 1):
        place = offsets.long() // math.prod(v.size for v in windows[number:]) % w.size
        indices = indices * length + _starts(grad, w) + place * w.dilation
    result = _empty_gradient(grad, offsets, lengths, order)
    return result.copy_(_BACKWARD[len(lengths)](grad, result, *window, indices))


for _name, _fake, _kernel in (
    ("fuser::max_pool", _empty_results, _find_offsets),
    ("fuser::max_pool_backward", _empty_gradient, _find_gradient),
):
    torch.library.register_fake(_name, _fake, lib=_library)
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")


@lowers("fuser::max_pool")
def _lower_pool(c: Context, x: Tensor, rectifies: bool, *window: Any) -> Any:
    values, offsets = pooling.find_maxima(tapped(x, c.traced[0]), _windows(x, window))
    if rectifies:
        offsets = builder.apply(
            lambda value, at: select(value <= 0, _BLOCKED, at), values, offsets
        )
    return publish(values), publish(offsets)


@lowers("fuser::max_pool_backward")
def _lower_gradient(
    c: Context, grad: Tensor, offsets: Tensor, lengths: Any, order: Any, *window: Any
) -> Any:
    shares = tapped(grad, c.result)
    cover = Cover(_windows(grad, window), sizes_of(shares, lengths))
    return publish(
        cover.gather(shares, lambda own, won: own.eq(won.to(own.dtype)), offsets._value)
    )


def _rectifier(backward: fx.Node, x: fx.Node) -> fx.Node | None:
    """The `where(x <= 0, 0, backward)` of a ReLU, if nothing else reads the gradient."""
    if len(backward.users) != 1:
        return None
    (choice,) = backward.users
    if choice.target is not aten.where.self or choice.args[2] is not backward:
        return None
    test, zero, _ = choice.args
    if (
        test.target is not aten.le.Scalar
        or zero.target is not aten.scalar_tensor.default
    ):
        return None
    tested, limit = test.args
    while tested.target is aten.alias.default:
        tested = tested.args[0]
    is_same_type = value_of(choice).dtype is value_of(x).dtype
    return (
        choice if tested is x and limit == 0 == zero.args[0] and is_same_type else None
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
    ops, rectifier = torch.ops.fuser, _rectifier(backward, x)
    pool = insert_before(forward, ops.max_pool.default, x, bool(rectifier), *window)
    values, offsets = (
        insert_before(forward, operator.getitem, pool, n) for n in (0, 1)
    )
    lengths = [size_before(forward, value_of(x).shape[w.axis]) for w in windows]

    old = rectifier or backward
    order = layouts.axes_by_stride(*layouts.example_of(value_of(old)))
    operands = (grad, offsets, lengths, order, *window)
    replace(old, insert_before(old, ops.max_pool_backward.default, *operands))
    for part in [part for part in forward.users if part.args[1] == 0]:
        replace(part, values)


def save_offsets(joint: fx.Graph) -> None:
    for count, packet in _BACKWARD.items():
        for node in joint.find_nodes(op="call_function", target=packet.default):
            _rewrite(node, count)
