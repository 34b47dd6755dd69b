# Keeps a forward pass from saving a tensor whose shape is all that a gradient needs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import is_plain

# These take the gradient, and then the forward op's input.
_OPS = """
_adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d avg_pool3d reflection_pad1d
reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
"""


def _without_input(op: Any, grad: torch.Tensor, x: torch.Tensor, *rest: Any) -> Any:
    sizes, strides = layouts.example_of(x)
    # What has one element in memory is a stand-in already.
    if not is_plain(x) or all(n <= 1 or not step for n, step in zip(sizes, strides)):
        return NotImplemented
    with disable_proxy_modes_tracing():
        order = layouts.axes_by_stride(*layouts.example_of(op(grad, x, *rest)))
    result = op(grad, grad.new_zeros(()).expand(x.shape), *rest)
    if layouts.has_order(result, order):
        return result
    return torch.ops.prims.copy_strided(result, layouts.dense_strides(x.shape, order))


DECOMPOSITIONS = {
    op: functools.partial(_without_input, op)
    for op in (getattr(torch.ops.aten, f"{n}_backward").default for n in _OPS.split())
}
