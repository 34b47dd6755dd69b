# Asks eager PyTorch about an op, by running it on tiny stand-ins for its operands.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Tracing runs PyTorch's Python models of its kernels. Those accept types and scalars
that the kernels refuse, and some lay a result out differently. The kernel is the
authority on both, and neither depends on how large the tensors are."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch.utils._python_dispatch import _disable_current_modes

from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import SYMBOLIC

aten = torch.ops.aten
# Two elements show an axis's place in memory, and broadcast as any larger size does.
_LARGEST = 2
# The most that each argument that depends on sizes may be among the stand-ins.
_SIZE_LIMITS = {
    "size": _LARGEST,
    "normalized_shape": _LARGEST,
    "pad": 1,
    "k": 1,
    "ignore_index": 0,
    "padding_idx": 0,
}
_SIZE_ARGUMENT = re.compile(r"SymInt\S* (\w+)")
# A stand-in would be too small for the window that these describe.
_WINDOWS = frozenset(("kernel_size", "upscale_factor", "downscale_factor"))
# Zeros are valid for these. Ones are safer for the rest, which may be divisors.
_INDICES = ("index", "indices", "target")
_REFUSALS = (RuntimeError, IndexError, TypeError, ValueError, OverflowError)


def _can_shrink(op: Any) -> bool:
    """Whether a valid call stays valid on the stand-ins, and has no effect."""
    schema = op._schema
    return (
        op.namespace == "aten"
        and not (op.is_view or schema.is_mutable)
        and op.overloadpacket not in (aten.arange, aten._unsafe_view, aten.linalg_cross)
        and torch.Tag.nondeterministic_seeded not in op.tags
        and _WINDOWS.isdisjoint(argument.name for argument in schema.arguments)
        and _SIZE_LIMITS.keys() >= set(_SIZE_ARGUMENT.findall(str(schema)))
    )


def _shape_of_stand_in(x: torch.Tensor) -> list[int]:
    return [min(size, _LARGEST) for size in layouts.example_of(x)[0]]


def _stand_in(name: str, x: Any, on_cpu: bool) -> Any:
    if isinstance(x, list | tuple):
        return [_stand_in(name, item, on_cpu) for item in x]
    if isinstance(x, torch.device):
        return torch.device("cpu") if on_cpu else x
    if isinstance(x, SYMBOLIC):
        x = x.node.pytype(1 if x.node.hint is None else x.node.hint)
    if not isinstance(x, torch.Tensor):
        return max(min(x, _SIZE_LIMITS[name]), 0) if name in _SIZE_LIMITS else x
    sizes, strides = layouts.example_of(x)
    shape = _shape_of_stand_in(x)
    options = {"dtype": x.dtype, "device": "cpu" if on_cpu else x.device}
    order = layouts.axes_by_stride(sizes, strides)
    if layouts.has_order(x, order):
        result = torch.empty_permuted(shape, order, **options)
        return result.fill_(name not in _INDICES)
    # Eager compares the strides of all axes, so these compare as the true ones do.
    ranks = sorted({0, *strides})
    steps = [stride and 2 ** min(ranks.index(stride), 16) for stride in strides]
    storage = torch.full([sum(steps) + 1], name not in _INDICES, **options)
    return storage.as_strided(shape, steps)


def _run(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], on_cpu: bool) -> Any:
    names = [argument.name for argument in op._schema.arguments]
    with (
        _disable_current_modes(),
        no_python_dispatcher(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        warnings.catch_warnings(action="ignore"),
    ):
        return op(
            *(_stand_in(name, x, on_cpu) for name, x in zip(names, args)),
            **{name: _stand_in(name, x, on_cpu) for name, x in kwargs.items()},
        )


def _result_of(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], on_cpu: bool = True
) -> Any:
    """What eager gives for the stand-ins, or None if there are none for this op."""
    if not _can_shrink(op):
        return None
    if on_cpu:
        with contextlib.suppress(*_REFUSALS):
            return _run(op, args, kwargs, on_cpu=True)
    # The GPU is asked last, since it must load each kernel first.
    return _run(op, args, kwargs, on_cpu=False)


def order_of(
    op: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    traced: torch.Tensor,
    is_pointwise: bool,
) -> list[int] | None:
    """The axes of eager's first result, which is like `traced`, from the outermost.

    All devices lay out the result of a pointwise op alike. For another op the operands'
    own device is asked.
    """
    with contextlib.suppress(*_REFUSALS):
        result = _result_of(op, args, kwargs, on_cpu=is_pointwise)
        first = result[0] if isinstance(result, tuple) else result
        # An op that halves an axis leaves one element, which has no place in the order.
        if first is not None and list(first.shape) == _shape_of_stand_in(traced):
            return layouts.axes_by_stride(first.shape, first.stride())
    return None


def _misplaced(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """The checks that tracing skips on true sizes.

    Each guards those that are symbolic, so that a later call that fails it is compiled
    anew, and refused too.
    """
    if op in (aten.select.int, aten.select_scatter.default):
        x, dim, index = args[0], *args[-2:]
        if not -x.shape[dim] <= index < x.shape[dim]:
            return "the index is out of range"
    if op in (aten.select_scatter.default, aten.slice_scatter.default):
        x, source, *place = args
        view = (
            aten.select.int if op is aten.select_scatter.default else aten.slice.Tensor
        )
        if view(x, *place, **kwargs).shape != source.shape:
            return "the source does not have the shape of the slice"
    return None


def refusal(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """The error that eager raises for this call, if it raises one."""
    # Autograd calls these, and only after the forward op has accepted its operands.
    if "_backward" in op._schema.name:
        return None
    try:
        _result_of(op, args, kwargs)
        return _misplaced(op, args, kwargs)
    except _REFUSALS as error:
        return str(error).partition("\n")[0]
