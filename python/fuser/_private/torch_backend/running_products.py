# Traces the gradient of `cumprod` as a few scans.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Eager PyTorch first looks whether there are zeros. Under a tracer it cannot, and takes
a formula with a product and a sum for each element of the axis."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from fuser._private.torch_backend.interception import is_ordinary, traced_as


def _gradient(grad: torch.Tensor, x: torch.Tensor, dim: int, y: torch.Tensor) -> Any:
    """Elements after a row's first zero have no effect, and that zero has it up to the
    second."""
    if not (is_ordinary(x) and is_ordinary(grad) and x.ndim and x.size(dim) > 1):
        return NotImplemented
    zeros = (x == 0).cumsum(dim, dtype=torch.int32)
    is_before, is_between = zeros == 0, zeros == 1
    before = (grad * y).where(is_before, 0).flip(dim).cumsum(dim).flip(dim) / x
    later = x.where(is_between & (x != 0), 1).cumprod(dim)
    first = (later * grad).where(is_between, 0).sum(dim, keepdim=True)
    earlier = y.narrow(dim, 0, y.size(dim) - 1)
    first = first * torch.cat([torch.ones_like(first), earlier], dim)
    return before.where(is_before, first.where(is_between & (x == 0), 0))


def tracing() -> contextlib.AbstractContextManager[None]:
    return traced_as(torch.ops.aten.cumprod_backward.default, _gradient)
