# Lays out the mask of an attention as PyTorch's fused kernels need it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Those kernels refuse a mask that is not contiguous along the keys, and PyTorch then
stores every score in float32. A compiled BERT or T5 has such a mask: the one is
expanded, and the other is a transposed table of biases."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch.backends import cuda
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from fuser._private.torch_backend.interception import is_ordinary, traced_as
from fuser._private.torch_backend.nodes import is_narrow

# A sum with a bias below this has lost its score, even in float32.
_ABSORBING = -(2.0**24)
# With fewer queries the scores are no larger than the keys.
_MANY_QUERIES = 16


def _without_repeats(mask: torch.Tensor) -> torch.Tensor:
    for axis in () if mask.requires_grad else range(mask.ndim - 1):
        if statically_known_true(mask.stride(axis) == 0):
            mask = mask.narrow(axis, 0, 1)
    return mask


def attend(
    query: torch.Tensor,
    key: Any,
    value: Any,
    mask: torch.Tensor,
    *args: Any,
    **kwargs: Any,
) -> torch.Tensor:
    """What unfused attention gives, in its layout, from any kernel.

    The kernels disagree on a row whose keys are all masked, so none sees one. Unfused,
    it gives zeros, or the mean of the values if the mask is the least finite number.
    """
    mask = _without_repeats(mask)
    if mask.dtype is torch.bool:
        is_empty = ~mask.any(-1, keepdim=True)
        mask = mask | is_empty
    else:
        peak = mask.detach().amax(-1, keepdim=True)
        is_empty, is_even = peak == -math.inf, peak < _ABSORBING
        even = torch.zeros_like(mask).masked_fill(mask != peak, -math.inf)
        mask, query = torch.where(is_even, even, mask), query.masked_fill(is_even, 0)
    mask = mask.clone(memory_format=torch.contiguous_format)
    result = F.scaled_dot_product_attention(query, key, value, mask, *args, **kwargs)
    return result.masked_fill(is_empty, 0).contiguous()


def _trace(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    mask = attn_mask
    if mask is None or is_causal or not query.is_cuda or not is_narrow(query):
        return NotImplemented
    if (
        not all(map(is_ordinary, (query, key, value)))
        or type(mask) is not type(query)
        or mask.dtype not in (torch.bool, query.dtype)
        or (query.ndim, key.ndim, mask.ndim) != (4, 4, 4)
        or not guard_or_false(mask.stride(-1) != 1)
        or not guard_or_false(mask.size(-1) > 1)
        or not guard_or_false(query.size(-2) > _MANY_QUERIES)
    ):
        return NotImplemented
    is_grouped = options.get("enable_gqa", False)
    unmasked = cuda.SDPAParams(query, key, value, None, dropout_p, False, is_grouped)
    if not cuda.can_use_efficient_attention(unmasked):
        return NotImplemented
    return attend(query, key, value, mask, dropout_p, **options)


def tracing(precise: bool) -> contextlib.AbstractContextManager[None]:
    """The fused kernels round their weights to 16 bits, which `precise` rules out."""
    op = torch.ops.aten.scaled_dot_product_attention.default
    return contextlib.nullcontext() if precise else traced_as(op, _trace)
