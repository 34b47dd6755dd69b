# Runs eager PyTorch as another right implementation might.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""This is Monte Carlo arithmetic. An op with no single right result is computed in
float64 from slightly changed operands, and its result is changed by a few units in the
last place. Changing the operands stands for the roundings inside the op, and so finds
cancellation. All other ops run as they are, and carry the changes to the program's
results, through comparisons, indices and gradients too. How far such runs stray from
eager's is the bound of each element, and one that never moves must keep its bits."""

from __future__ import annotations

import math
import random
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from fuser_fuzz.programs.cuda_rules import FORMULAS, as_on_cuda, name_of

# These have one right result, as have views and ops that give no floats.
_EXACT = {
    *FORMULAS,
    *"""_efficientzerotensor _foreach_mul _local_scalar_dense _to_copy _unsafe_view abs as_strided_scatter cat ceil
    clone constant_pad_nd copy copysign diagonal_backward diagonal_scatter embedding
    empty empty_like empty_strided fill flip floor full full_like gather hardshrink
    hardshrink_backward hardtanh_backward index index_copy index_fill index_select
    leaky_relu leaky_relu_backward lift_fresh masked_fill masked_scatter masked_select
    nan_to_num neg new_empty new_empty_strided new_full new_ones new_zeros ones ones_like
    reciprocal reflection_pad1d repeat roll round scalar_tensor scatter select_backward
    select_scatter signbit slice_backward slice_scatter sort stack threshold threshold_backward
    tril triu trunc where zero zeros zeros_like""".split(),  # noqa: SIM905
}
# These have too, except that a zero may have either sign.
_EITHER_ZERO = {
    *"""amax amin clamp clamp_max clamp_min cummax cummin fmax fmin fmod kthvalue nanmedian hardtanh max max_pool2d_with_indices
    maximum median min minimum relu remainder scatter_reduce sgn sign topk""".split()  # noqa: SIM905
}
# These take a difference of terms near 1, so their error does not shrink with the result.
_CANCELLING = {
    *"""_log_softmax binary_cross_entropy_with_logits gelu gelu_backward lgamma
    log_sigmoid_backward logaddexp logcumsumexp logsumexp mish_backward""".split()  # noqa: SIM905
}
# PyTorch rounds the partial sums of these, or what it saves for them, to the result's type.
_ROUNDING_STEPS = {
    *"""_index_put_impl convolution cumsum embedding_dense_backward index_add index_put
    log_sigmoid_backward prod scatter_add unfold_backward""".split()  # noqa: SIM905
}
_BATCH_NORMS = {
    *"""_batch_norm_with_update _native_batch_norm_legit cudnn_batch_norm
    native_batch_norm""".split()  # noqa: SIM905
}
_WELFORD = {"std_mean", "var_mean"}
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
# The sizes of the changes. Those of 16-bit results allow for the coarse functions of
# docs/numerics.md.
_ULPS = 4
_COARSE_RELATIVE, _COARSE_ABSOLUTE = 2.0**-13, 2.0**-19


def _is_float(x: Any) -> bool:
    return torch.is_tensor(x) and x.is_floating_point()


def _compute_limits(dtype: torch.dtype) -> Any:
    return torch.finfo(torch.promote_types(dtype, torch.float32))


def _is_exact(name: str, args: Any) -> bool:
    if name in ("index_put", "_index_put_impl"):
        return not any(args[3:4])
    if name == "pow":
        return not torch.is_tensor(args[1]) and args[1] == 2
    return name in _EXACT | _EITHER_ZERO


def _computed(op: Any, args: Any, result: Any) -> list[Any]:
    """The results of a call, and the running statistics that a batch norm updates."""
    is_training = name_of(op) in _BATCH_NORMS and args[5]
    return tree_leaves((result, args[3:5] if is_training else ()))


class Noise(TorchDispatchMode):  # type: ignore[misc]
    """`strength` scales the changes. Weak ones find the values that coincide."""

    def __init__(self, seed: int, strength: float) -> None:
        super().__init__()
        self._rng, self._strength = random.Random(seed), strength
        self._generator = torch.Generator().manual_seed(seed)

    def _uniform(self, x: torch.Tensor) -> torch.Tensor:
        values = torch.rand(x.shape, dtype=torch.float64, generator=self._generator)
        return values.to(x.device, non_blocking=True)

    def _signed(self, x: torch.Tensor) -> torch.Tensor:
        return (self._uniform(x) * 2 - 1) * self._strength

    def _either_sign(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return torch.where(mask & (self._uniform(x) < 0.5), -x, x)

    def _anything(self, x: torch.Tensor) -> torch.Tensor:
        value = self._rng.choice((math.nan, math.inf, -math.inf, 0, 1e4, -1e4))
        return x.new_full(x.shape, value)

    def _before_exact(self, name: str, args: Any, kwargs: Any) -> Any:
        """Changes those operands whose effect PyTorch does not define."""
        if name in ("copysign", "signbit") and _is_float(x := args[-1]):
            return (*args[:-1], self._either_sign(x, x.isnan()))
        if name in ("_to_copy", "copy"):
            at, dtype = (
                (1, args[0].dtype) if name == "copy" else (0, kwargs.get("dtype"))
            )
            x = args[at]
            if _is_float(x) and dtype in _INTEGERS:
                limits = torch.iinfo(dtype)
                fits = (x.double() > limits.min - 1.0) & (x.double() < limits.max + 1.0)
                whole = (self._uniform(x) * 3).floor() * self._rng.choice((1, 50))
                x = x.clone().copy_(torch.where(fits, x, whole))
                return (*args[:at], x, *args[at + 1 :])
        return args

    def _any_of_ties(self, op: Any, args: Any, kwargs: Any) -> Any:
        """A top-k, or a sort that is not stable, with equal elements in any order."""
        x, *rest = args
        given = dict(zip((argument.name for argument in op._schema.arguments), args))
        dim = (given | kwargs).get("dim", -1)
        order = self._uniform(x).argsort(dim)
        values, indices = op(x.gather(dim, order), *rest, **kwargs)
        return values, order.gather(dim, indices)

    def _in_float64(self, op: Any, args: Any, kwargs: Any) -> list[Any] | None:
        def widen(x: Any) -> Any:
            if isinstance(x, torch.dtype) and x.is_floating_point:
                return torch.float64
            if not _is_float(x):
                return x
            is_narrow = name_of(op) in _ROUNDING_STEPS
            eps = (torch.finfo if is_narrow else _compute_limits)(x.dtype).eps
            # An operand only shrinks, so that it stays in the domain of its function.
            return x.double() * (1 - self._signed(x).abs() * _ULPS * eps)

        args, kwargs = tree_map(widen, (args, kwargs))
        try:
            return _computed(op, args, op(*args, **kwargs))
        except RuntimeError:
            return None

    def _disturbed(self, name: str, x: Any, dtype: torch.dtype, args: Any) -> Any:
        limits, is_coarse = _compute_limits(dtype), dtype.itemsize < 4
        relative = _COARSE_RELATIVE if is_coarse else _ULPS * limits.eps
        # CUDA's kernel multiplies by a sixth that is a float32, even in float64.
        if name.startswith("hardswish") and x.is_cuda:
            relative = max(relative, torch.finfo(torch.float32).eps)
        x = x.double() * (1 + self._signed(x) * relative)
        if name in _CANCELLING or is_coarse and name in ("erf", "log", "log2", "tanh"):
            floor = _COARSE_ABSOLUTE if is_coarse else _ULPS * limits.eps
            scale = (
                args[0].double().abs().nan_to_num(0, 0) if "_backward" in name else 1
            )
            x = x + self._signed(x) * floor * scale
        if self._rng.random() < 0.5:
            x = torch.where(x.abs() < limits.tiny, 0, x)
        return x

    def _may_overflow(self, name: str, operands: list[Any]) -> torch.Tensor | bool:
        """Whether squares or sums of the operands may leave their type's range.

        Welford's mean of an infinity is that infinity or NaN, by the order of the terms.
        """
        found: Any = False
        for x in filter(_is_float, operands):
            size, limit = x.double().abs(), _compute_limits(x.dtype).max ** 0.4
            counts = size.isfinite() | (name in _WELFORD)
            found = found | (counts & (size > limit)).any()
        return found

    def _inexact(self, op: Any, args: Any, kwargs: Any) -> Any:
        name, given = name_of(op), args
        if op._schema.is_mutable or name in _BATCH_NORMS:
            args = tree_map_only(torch.Tensor, torch.clone, args)
        result = op(*given, **kwargs)
        computed = _computed(op, given, result)
        if not any(map(_is_float, computed)):
            return result
        is_pointwise = torch.Tag.pointwise in op.tags
        overflows = not is_pointwise and self._may_overflow(name, tree_leaves(args))
        # An op that stays with PyTorch has eager's own error, however large that is.
        is_eager = self._rng.random() < 0.2
        precise = None if is_eager else self._in_float64(op, args, kwargs)
        for x, value in zip(computed, precise or computed):
            if _is_float(x) and x.shape == value.shape:
                value = self._disturbed(name, value, x.dtype, args)
                if overflows is not False:
                    value = torch.where(overflows, self._anything(value), value)
                value = value.to(x.dtype)
                x.copy_(self._either_sign(value, value == 0))
        return result

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, name_of(op)
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if not _is_exact(name, args):
            return self._inexact(op, args, kwargs)
        result = as_on_cuda(op, self._before_exact(name, args, kwargs), kwargs)
        if name == "topk" or name == "sort" and not kwargs.get("stable"):
            for x, value in zip(result, self._any_of_ties(op, args, kwargs)):
                x.copy_(value)
        if name in _EITHER_ZERO:
            for x in filter(_is_float, tree_leaves(result)):
                x.copy_(self._either_sign(x, x == 0))
        return result
