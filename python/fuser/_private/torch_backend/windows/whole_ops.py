# Keeps resampling and circular padding whole while a graph is traced.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""PyTorch takes these apart before autograd sees them, into indexing and into copies,
and so their gradients would be scatters. While Fuser traces, each is an op of its own
with a gradient of its own. Where one is not fused, it runs eager's kernel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fuser._private.torch_backend.interception import is_ordinary, traced_as

aten = torch.ops.aten
# The ATen op of each mode, by the number of resampled axes.
_RESAMPLERS = {
    **{("nearest", n): f"upsample_nearest{n}d" for n in (1, 2, 3)},
    **{("nearest-exact", n): f"_upsample_nearest_exact{n}d" for n in (1, 2, 3)},
    ("linear", 1): "upsample_linear1d",
    ("linear", 2): "upsample_bilinear2d",
    ("linear", 3): "upsample_trilinear3d",
    ("cubic", 2): "upsample_bicubic2d",
}
# A factor of 0 stands for the ratio of the sizes.
_SCHEMA = "(Tensor x, SymInt[] size, str mode, bool aligns, float[] factors) -> Tensor"


def _resized(x: torch.Tensor, size: Sequence[int], *how: Any) -> torch.Tensor:
    shape, layout = (*x.shape[:2], *size), suggest_memory_format(x)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)


def _eager_options(mode: str, aligns: bool, factors: Sequence[float]) -> list[Any]:
    return [aligns] * ("nearest" not in mode) + [f or None for f in factors]


def _run_resampling(x: Any, size: Any, mode: str, aligns: bool, factors: Any) -> Any:
    op = getattr(aten, _RESAMPLERS[mode, len(size)]).default
    result = op(x, size, *_eager_options(mode, aligns, factors))
    return result.contiguous(memory_format=suggest_memory_format(x))


def _run_transposed(x: Any, size: Any, mode: str, aligns: bool, factors: Any) -> Any:
    op = getattr(aten, _RESAMPLERS[mode, len(size)] + "_backward").default
    options = _eager_options(mode, aligns, factors)
    result = op(x, x.shape[2:], [*x.shape[:2], *size], *options)
    return result.contiguous(memory_format=suggest_memory_format(x))


def _run_wrapping(x: torch.Tensor, widths: list[int]) -> torch.Tensor:
    return aten._pad_circular(x, widths).contiguous()


def _padded(x: torch.Tensor, widths: Sequence[int]) -> torch.Tensor:
    shape = list(x.shape)
    for number, width in enumerate(widths):
        shape[-1 - number // 2] += width
    return x.new_empty(shape)


def _unwrap(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
    """Adds each border's gradient to the end that it was copied from."""
    pairs = list(enumerate(zip(context.widths[::2], context.widths[1::2]), 1))
    # Eager adds in this order, and so rounds the same.
    for number, (low, high) in reversed(pairs):
        length = grad.shape[-number] - low - high
        before, grad, after = grad.split([low, length, high], -number)
        inner = [0, 0] * (number - 1)
        if high:
            grad = grad + aten.constant_pad_nd(after, [*inner, 0, length - high])
        if low:
            grad = grad + aten.constant_pad_nd(before, [*inner, length - low, 0])
    return grad, None


def _note_widths(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.widths = inputs[1]


def _note_sizes(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    x, _, *how = inputs
    ctx.arguments = (x.shape[2:], *how)


def _differentiate(transpose: Any, context: Any, grad: torch.Tensor) -> Any:
    return transpose(grad, *context.arguments), None, None, None, None


_define = functools.partial(torch.library.custom_op, mutates_args=())
_resample = _define("fuser::resample", _run_resampling, schema=_SCHEMA)
_resample_backward = _define(
    "fuser::resample_backward", _run_transposed, schema=_SCHEMA
)
_wrap = _define("fuser::wrap", _run_wrapping)
_wrap.register_fake(_padded)
_wrap.register_autograd(_unwrap, setup_context=_note_widths)
for _op, _transpose in (_resample, _resample_backward), (_resample_backward, _resample):
    _op.register_fake(_resized)
    _op.register_autograd(
        functools.partial(_differentiate, _transpose), setup_context=_note_sizes
    )


def _factor(length: Any, count: Any, given: float | None, aligns: bool) -> float | None:
    """None where a factor disagrees with the sizes in a way that kernels differ on."""
    for ratio in (1, 2):
        if guard_or_false(count == ratio * length):
            return ratio if aligns or given in (None, ratio) else None
    return given or 0


def _trace_resampling(mode: str, axes: int, x: Any, size: Any, *rest: Any) -> Any:
    *aligns, given = rest
    if not is_ordinary(x) or x.ndim != axes + 2:
        return NotImplemented
    size = upsample_compute_output_size(x.shape, size, given)
    each = zip(x.shape[2:], size, given or [None] * axes)
    factors = [_factor(*numbers, any(aligns)) for numbers in each]
    if None in factors or not all(guard_or_false(count > 0) for count in size):
        return NotImplemented
    if any(aligns):
        factors = [factor if factor == 1 else 0 for factor in factors]
    return _resample(x, size, mode, any(aligns), factors)


def _trace_wrapping(x: Any, widths: Sequence[Any]) -> Any:
    fits = (
        isinstance(width, int) and 0 <= width <= x.shape[-1 - number // 2]
        for number, width in enumerate(widths)
    )
    is_usual = x.ndim - len(widths) / 2 in (1, 2) and is_ordinary(x)
    return _wrap(x, widths) if is_usual and all(fits) else NotImplemented


@contextlib.contextmanager
def tracing_whole() -> Iterator[None]:
    """Eager calls do not use the kernels that this replaces; only tracing does."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(traced_as(aten._pad_circular.default, _trace_wrapping))
        for key, name in _RESAMPLERS.items():
            trace = functools.partial(_trace_resampling, *key)
            stack.enter_context(traced_as(getattr(aten, name).vec, trace))
        yield
