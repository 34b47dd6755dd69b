# Traces the gradient of `cumprod` as a few scans.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Eager PyTorch first looks whether there are zeros. Under a tracer it cannot, and takes
a formula with a product and a sum for each element of the axis."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from fuser._private.torch_backend.interception import is_ordinary, traced_as
from fuser._private.torch_backend.nodes import is_narrow


def _gradient(grad: torch.Tensor, x: torch.Tensor, dim: int, y: torch.Tensor) -> Any:
    """Elements after a row's first zero have no effect, and that zero has it up to the
    second."""
    if not (is_ordinary(x) and is_ordinary(grad) and x.ndim):
        return NotImplemented
    dtype = x.dtype
    if is_narrow(x):
        grad, x = grad.float(), x.float()
    zeros = (x == 0).cumsum(dim, dtype=torch.int32)
    is_before, is_first = zeros == 0, (x == 0) & (zeros == 1)
    terms = grad * x.masked_fill(is_first, 1).cumprod(dim)
    before = terms.where(is_before, 0).flip(dim).cumsum(dim).flip(dim) / x
    first = terms.where(zeros == 1, 0).sum(dim, keepdim=True)
    return before.where(is_before, first.where(is_first, 0)).to(dtype)


def tracing() -> contextlib.AbstractContextManager[None]:
    return traced_as(torch.ops.aten.cumprod_backward.default, _gradient)
