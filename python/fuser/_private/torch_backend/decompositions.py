# The ATen ops that are traced as simpler ones.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions

aten = torch.ops.aten

# PyTorch's own decompositions, of ops whose pieces all fuse.
_STOCK = """
_batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
_fused_rms_norm _fused_rms_norm_backward _log_softmax _log_softmax_backward_data
_native_batch_norm_legit _native_batch_norm_legit_functional
_native_batch_norm_legit_no_training _prelu_kernel _prelu_kernel_backward _safe_softmax
_softmax_backward_data addcdiv addcmul aminmax binary_cross_entropy
binary_cross_entropy_backward binary_cross_entropy_with_logits celu count_nonzero
cudnn_batch_norm cudnn_batch_norm_backward elu
elu_backward fill gelu_backward glu glu_backward hardshrink hardsigmoid
hardsigmoid_backward hardswish hardswish_backward hardtanh hardtanh_backward huber_loss
huber_loss_backward leaky_relu leaky_relu_backward linalg_vector_norm log_sigmoid_backward
log_sigmoid_forward logaddexp logit masked_fill mish mish_backward mse_loss
mse_loss_backward nan_to_num nansum native_batch_norm native_batch_norm_backward
native_dropout_backward native_group_norm native_group_norm_backward
nll_loss2d_forward nll_loss_forward rsub sgn sigmoid_backward
silu_backward smooth_l1_loss smooth_l1_loss_backward softplus softplus_backward softshrink
stack std std_mean tanh_backward threshold_backward xlogy
"""
# The optimizers' ops on lists of tensors.
_FOREACH = """
abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp log maximum minimum mul neg
norm pow reciprocal rsqrt sign sqrt sub
"""


def _per_tensor(name: str) -> Callable[..., Any]:
    function = {
        "addcdiv": lambda x, a, b, value=1: x + value * (a / b),
        "addcmul": lambda x, a, b, value=1: x + value * (a * b),
        "copy": aten.copy,
        "maximum": torch.clamp_min,
        "minimum": torch.clamp_max,
        "norm": lambda x, order=2, dtype=None: x.norm(order, dtype=dtype),
    }.get(name) or getattr(torch, name)

    def decompose(*args: Any, **kwargs: Any) -> Any:
        columns = (
            x if isinstance(x, list | tuple) else itertools.repeat(x) for x in args
        )
        return [function(*row, **kwargs) for row in zip(*columns)]

    return decompose


def _nll_loss_backward(
    grad: torch.Tensor,
    scores: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: torch.Tensor,
) -> torch.Tensor:
    """A comparison in place of PyTorch's scatter, so that it joins the softmax."""
    axis = min(scores.ndim - 1, 1)
    per_class = [-1] + [1] * (scores.ndim - axis - 1)
    if reduction == 1:
        grad = grad / total_weight
    elif reduction == 0 and axis:
        grad = grad.unsqueeze(axis)
    target = target.unsqueeze(axis) if axis else target
    counts = target != ignore_index
    if weight is not None:
        grad = grad * torch.embedding(weight[:, None], target * counts).squeeze(-1)
    classes = torch.arange(scores.shape[axis], device=scores.device).view(per_class)
    return torch.where(classes == target, torch.where(counts, -grad, 0), 0)


def _split_with_sizes(x: torch.Tensor, sizes: Sequence[int], dim: int = 0) -> Any:
    ends = list(itertools.accumulate(sizes))
    return [aten.slice(x, dim, start, end) for start, end in zip([0, *ends], ends)]


def _split(x: torch.Tensor, size: int, dim: int = 0) -> Any:
    length = x.shape[dim]
    if length == 0 or size == 0:
        return NotImplemented
    count = (length + size - 1) // size
    return [aten.slice(x, dim, i * size, (i + 1) * size) for i in range(count)]


def _unbind(x: torch.Tensor, dim: int = 0) -> Any:
    return [x.select(dim, i) for i in range(x.shape[dim])]


def _transpose(x: torch.Tensor, first: int, second: int) -> torch.Tensor:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.permute(order)


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    stock = [getattr(aten, name) for name in _STOCK.split() if hasattr(aten, name)]
    result = dict(get_decompositions(stock))
    for name in _FOREACH.split():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in (getattr(packet, n) for n in packet.overloads()):
            # One overload of each of these takes its scalars in a CPU tensor.
            if not overload._schema.is_mutable and "Tensor scalars" not in str(
                overload._schema
            ):
                result[overload] = _per_tensor(name)
    result[aten.nll_loss_backward.default] = _nll_loss_backward
    result[aten.nll_loss2d_backward.default] = _nll_loss_backward
    result[aten.split_with_sizes.default] = _split_with_sizes
    result[aten.split.Tensor] = _split
    result[aten.unbind.int] = _unbind
    # PyTorch's partitioner saves a tensor rather than repeat one of these.
    result[aten.detach.default] = aten.alias.default
    result[aten.transpose.int] = _transpose
    return result
