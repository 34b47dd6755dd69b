# The ATen ops that are traced as simpler ones.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.fx import traceback
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser._private.torch_backend.nodes import is_narrow, is_repeated

aten = torch.ops.aten

# PyTorch's own decompositions, of ops whose pieces all fuse. Each computes in float32
# or rounds just once.
_STOCK = """
_batch_norm_no_update _batch_norm_with_update _fused_rms_norm _fused_rms_norm_backward
_log_softmax _log_softmax_backward_data _native_batch_norm_legit
_native_batch_norm_legit_no_training _prelu_kernel _prelu_kernel_backward _safe_softmax
_softmax_backward_data aminmax binary_cross_entropy_backward celu count_nonzero
cudnn_batch_norm cudnn_batch_norm_backward elu elu_backward fill gelu_backward glu
glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish hardswish_backward
hardtanh huber_loss huber_loss_backward leaky_relu leaky_relu_backward
linalg_vector_norm log_sigmoid_backward log_sigmoid_forward logaddexp logit masked_fill
mish mish_backward mse_loss mse_loss_backward nan_to_num nansum native_batch_norm
native_batch_norm_backward native_group_norm native_group_norm_backward sgn
sigmoid_backward smooth_l1_loss smooth_l1_loss_backward softplus softplus_backward
softshrink stack std std_mean tanh_backward threshold_backward xlogy
alias_copy batch_norm_backward channel_shuffle deg2rad diag_embed expand_copy eye
logaddexp2 narrow_copy norm permute_copy rad2deg rot90 sinc special_entr special_xlog1py
squeeze_copy t_copy transpose_copy unsqueeze_copy
"""
# Those that would round a scalar or a step on the way, and so are given wide operands.
_WIDENED = """
_batch_norm_with_update_functional _native_batch_norm_legit_functional
binary_cross_entropy_with_logits hardtanh_backward native_dropout_backward
nll_loss2d_forward nll_loss_forward dist logit_backward renorm addr
soft_margin_loss
"""
# The optimizers' ops on lists of tensors.
_FOREACH = """
abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp log maximum minimum mul neg
norm pow reciprocal rsqrt sign sqrt sub
"""


def _wide(x: Any) -> Any:
    return x.float() if isinstance(x, torch.Tensor) and is_narrow(x) else x


def _widened(op: Any, pieces: Callable[..., Any]) -> Callable[..., Any]:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        with disable_proxy_modes_tracing():
            whole = op(*args, **kwargs)
        wide = pieces(*map(_wide, args), **kwargs)
        if isinstance(whole, torch.Tensor):
            return wide.to(whole.dtype)
        return tuple(x.to(like.dtype) for x, like in zip(wide, whole, strict=True))

    return decompose


def _in_checkpoints(pieces: Callable[..., Any]) -> Callable[..., Any]:
    """Only the sums among the pieces are then saved, and not the op's whole result."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        is_recomputed = is_repeated(traceback.get_current_meta())
        return pieces(*args, **kwargs) if is_recomputed else NotImplemented

    return decompose


def _divide_exactly(x: torch.Tensor, divisor: Any) -> torch.Tensor:
    """Unlike `div`, the op on a list of scalars does not multiply by reciprocals."""
    if not x.is_floating_point():
        return x / divisor
    wide = _wide(x)
    return (wide / wide.new_full((), divisor)).to(x.dtype)


def _power(base: Any, exponent: Any) -> torch.Tensor:
    """Unlike `pow`, the op on lists does not round a scalar."""
    return torch.pow(_wide(base), _wide(exponent)).to(torch.result_type(base, exponent))


def _per_tensor(name: str, overload: str) -> Callable[..., Any]:
    function = {
        "addcdiv": lambda x, a, b, value=1: x.addcdiv(a, b, value=value),
        "addcmul": lambda x, a, b, value=1: x.addcmul(a, b, value=value),
        "copy": aten.copy,
        "div": _divide_exactly if overload == "ScalarList" else torch.div,
        "maximum": torch.clamp_min,
        "minimum": torch.clamp_max,
        "norm": lambda x, order=2, dtype=None: x.norm(order, dtype=dtype),
        "pow": _power,
    }.get(name) or getattr(torch, name)

    def decompose(*args: Any, **kwargs: Any) -> Any:
        columns = (
            x if isinstance(x, list | tuple) else itertools.repeat(x) for x in args
        )
        return [function(*row, **kwargs) for row in zip(*columns)]

    return decompose


def _silu_backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Through `sigmoid`, whose division need not be correctly rounded."""
    gate = x.sigmoid()
    return grad * gate * (1 + x * (1 - gate))


def _soft_margin_loss_backward(
    grad: torch.Tensor, x: torch.Tensor, target: torch.Tensor, reduction: int
) -> torch.Tensor:
    """PyTorch's decomposition subtracts 1 from a sigmoid, and so loses small results."""
    result = -target * (-target * x).sigmoid() * grad
    return result / x.numel() if reduction == 1 else result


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


def _margins(x: torch.Tensor, target: torch.Tensor, margin: float, weight: Any) -> Any:
    """By how much each class comes too near the target, and each row's factor."""
    x, target = torch.atleast_2d(x), target.reshape(-1, 1)
    is_target = torch.arange(x.shape[1], device=x.device) == target
    gaps = margin - x.gather(1, target) + x
    factor = 1 if weight is None else torch.embedding(weight[:, None], target[:, 0])
    return gaps.where((gaps > 0) & ~is_target, 0), factor / x.shape[1], is_target


def _multi_margin_loss(
    x: torch.Tensor,
    target: torch.Tensor,
    p: int = 1,
    margin: float = 1,
    weight: torch.Tensor | None = None,
    reduction: int = 1,
) -> torch.Tensor:
    gaps, factor, _ = _margins(x, target, margin, weight)
    losses = (gaps**p * factor).sum(1).view(x.shape[:-1] if x.ndim == 2 else ())
    return (losses.mean, losses.sum)[reduction - 1]() if reduction else losses


def _multi_margin_loss_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    target: torch.Tensor,
    p: int,
    margin: float,
    weight: torch.Tensor | None = None,
    reduction: int = 1,
) -> torch.Tensor:
    gaps, factor, is_target = _margins(x, target, margin, weight)
    grad = grad.reshape(-1, 1) / (gaps.shape[0] if reduction == 1 else 1)
    slopes = (gaps.sign() if p == 1 else 2 * gaps) * factor * grad
    return torch.where(is_target, -slopes.sum(1, True), slopes).view(x.shape)


def _cross(a: torch.Tensor, b: torch.Tensor, *, dim: int = -1) -> Any:
    with disable_proxy_modes_tracing():
        whole = aten.linalg_cross(a, b, dim=dim)
    if not (a.dtype is b.dtype and a.dtype in (torch.float32, torch.float64)):
        return NotImplemented
    x, y = (each.expand_as(whole).unbind(dim) for each in (a, b))
    pairs = ((1, 2), (2, 0), (0, 1))
    return torch.stack([x[i] * y[j] - x[j] * y[i] for i, j in pairs], dim)


def _diagonal_backward(
    grad: torch.Tensor, sizes: Sequence[int], offset: int, first: int, second: int
) -> Any:
    is_square = statically_known_true(sizes[first] == sizes[second])
    if offset or not is_square:
        return NotImplemented
    return aten.diag_embed(grad, 0, first, second)


def _take(x: torch.Tensor, index: torch.Tensor) -> Any:
    if not x.is_contiguous():
        return NotImplemented
    return x.view(-1)[index.reshape(-1)].view(index.shape)


def _histc(x: torch.Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Any:
    """With given bounds, as a router counts its experts. The bins are CUDA's."""
    numbers = (bins, low, high)
    if x.dtype not in (torch.float32, torch.int32, torch.int64) or not (
        all(isinstance(n, int) for n in numbers) and low < high and bins > 0
    ):
        return NotImplemented
    flat = x.reshape(-1) if x.is_floating_point() else x.reshape(-1).long()
    is_inside = (flat >= low) & (flat <= high)
    scaled = (torch.where(is_inside, flat, low) - low) * bins
    width = scaled.new_full([], high - low)
    index = scaled.div(width, rounding_mode="trunc").long().clamp_max(bins - 1)
    counts = index.new_zeros([bins]).index_add(0, index, is_inside.long())
    return counts.to(x.dtype)


def _bincount(x: torch.Tensor, weights: Any = None, minlength: Any = 0) -> Any:
    """PyTorch counts, which gives the size. Its atomics would add weights in any order.

    Tracing takes the result to have the type of `x`, which is true only of `long`.
    """
    is_narrower = x.dtype in (torch.uint8, torch.int8, torch.int16, torch.int32)
    if weights is None:
        return x.long().bincount(None, minlength) if is_narrower else NotImplemented
    if weights.shape != x.shape or not x.numel() or weights.is_complex():
        return NotImplemented
    dtype = weights.dtype if weights.dtype is torch.float32 else torch.float64
    sums = torch.zeros_like(x.bincount(None, minlength), dtype=dtype)
    return sums.index_add(0, x.long(), weights.to(dtype))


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


def _stock(names: str) -> dict[Any, Callable[..., Any]]:
    found = get_decompositions(
        [getattr(aten, n) for n in names.split() if hasattr(aten, n)]
    )
    return dict(found)


def table() -> dict[Any, Callable[..., Any]]:
    result = _stock(_STOCK)
    own: dict[Any, Callable[..., Any]] = {
        aten.multi_margin_loss.default: _multi_margin_loss,
        aten.multi_margin_loss_backward.default: _multi_margin_loss_backward,
        aten.silu_backward.default: _silu_backward,
        aten.soft_margin_loss_backward.default: _soft_margin_loss_backward,
    }
    for op, pieces in (_stock(_WIDENED) | own).items():
        result[op] = _widened(op, pieces)
    for op, pieces in _stock("_softmax native_layer_norm").items():
        result[op] = _in_checkpoints(pieces)
    for name in _FOREACH.split():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in (getattr(packet, n) for n in packet.overloads()):
            # One overload of each of these takes its scalars in a CPU tensor.
            if not overload._schema.is_mutable and "Tensor scalars" not in str(
                overload._schema
            ):
                result[overload] = _per_tensor(name, overload._overloadname)
    result[aten.nll_loss_backward.default] = _nll_loss_backward
    result[aten.nll_loss2d_backward.default] = _nll_loss_backward
    result[aten.split_with_sizes.default] = _split_with_sizes
    result[aten.split.Tensor] = _split
    result[aten.unsafe_split.Tensor] = _split
    result[aten.diagonal_backward.default] = _diagonal_backward
    result[aten.linalg_cross.default] = _cross
    result[aten.take.default] = _take
    result[aten.histc.default] = _histc
    result[aten.bincount.default] = _bincount
    result[aten.unbind.int] = _unbind
    # PyTorch's partitioner saves a tensor rather than repeat this.
    result[aten.transpose.int] = _transpose
    return result
