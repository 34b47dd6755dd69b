# Checks a pattern's results against eager PyTorch's.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Eager PyTorch rounds after every op, and a fused kernel only at its end, so neither
is exact. Nearly all elements must be close, and none may be far. Both limits scale
with the element and with its tensor, since a sum may cancel to nearly zero."""

from __future__ import annotations

import torch
from torch import Tensor

from fuser_bench.patterns import BF, FP8, Pattern

# A few roundings to bfloat16; for float32, sums in another order.
_CLOSE_BF16, _CLOSE_F32 = 2.0**-5, 1e-4
_FAR_OVER_CLOSE = 8
# The shares of elements that may not be close, and that ties may change entirely.
_STRAY_SHARE, _TIED_SHARE = 0.01, 0.005
# Neighbouring fp8 values differ by at most an eighth, or by the least subnormal.
_FP8_STEP, _FP8_LEAST = 2.0**-3, 2.0**-9
# Truncating in place of rounding would move half of the elements to a neighbour.
_FP8_MOVED_SHARE = 0.25


def _limit(what: str, wrong: Tensor, share: float, got: Tensor, want: Tensor) -> None:
    count = int(wrong.count_nonzero())
    if count > share * wrong.numel():
        at = int(wrong.flatten().to(torch.uint8).argmax())
        raise ValueError(
            f"{what} is wrong in {count} of {wrong.numel()} places; at {at}, "
            f"{got.flatten()[at]} should be {want.flatten()[at]}"
        )


def _compare_fp8(what: str, got: Tensor, want: Tensor) -> None:
    step = (torch.maximum(got.abs(), want.abs()) * _FP8_STEP).clamp(min=_FP8_LEAST)
    _limit(what, ~((got - want).abs() <= step), 0, got, want)
    _limit(what, got != want, _FP8_MOVED_SHARE, got, want)


def _compare_floats(
    what: str, got: Tensor, want: Tensor, close: float, tied: float
) -> None:
    # An infinity or a NaN widens no limit, and is within none unless it is equal.
    size = want.abs().nan_to_num_(0, 0)
    error = (got - want).abs_().masked_fill_(got == want, 0)
    far = close * _FAR_OVER_CLOSE * (size + size.square().mean().sqrt())
    _limit(what, ~(error <= far), tied, got, want)
    _limit(what, ~(error <= close * (size + size.mean())), _STRAY_SHARE, got, want)


def check(
    pattern: Pattern, found: dict[str, Tensor], expected: dict[str, Tensor]
) -> None:
    """Raises `ValueError` unless the tensors of the same name agree."""
    if found.keys() != expected.keys():
        raise ValueError(f"expected {list(expected)}, but got {list(found)}")
    has_bf16 = any(x.dtype is BF for x in expected.values())
    tied = _TIED_SHARE if pattern.has_ties else 0
    counts = {f"output {number}" for number in pattern.counts}
    for what, want in expected.items():
        got = found[what]
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            raise ValueError(
                f"{what} should be {want.dtype} of shape {list(want.shape)}, but is "
                f"{got.dtype} of shape {list(got.shape)}"
            )
        if want.dtype is FP8:
            _compare_fp8(what, got.float(), want.float())
        elif pattern.is_random or torch.equal(got, want):
            continue
        elif want.is_floating_point() or what in counts:
            # A float32 scale inherits the rounding of its inputs, but a loss does not.
            is_coarse = want.dtype is BF or has_bf16 and want.ndim > 0
            close = _CLOSE_BF16 if is_coarse else _CLOSE_F32
            _compare_floats(what, got.float(), want.float(), close, tied)
        else:
            _limit(what, got != want, tied, got, want)
