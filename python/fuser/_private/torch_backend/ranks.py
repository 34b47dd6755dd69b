# The ATen ops that find an element by its rank or its place among others.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Each is a sort or a scan, and a little pointwise work around it."""

from __future__ import annotations

from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser._private.errors import DefinitionError
from fuser._private.torch_backend.registry import REDUCTIONS, Context, lowers
from fuser._private.values import Tensor


def _need_elements(c: Context, x: Tensor) -> None:
    if not x.ndim or not statically_known_true(c.traced[0].numel() > 0):
        raise DefinitionError("it has no axis, or may have no elements")


def _dropped(c: Context, results: Any, dim: int, keepdim: bool) -> tuple[Any, ...]:
    return tuple(x if keepdim else c.ops.squeeze(x, [dim]) for x in results)


def _with_places(name: str) -> None:
    @lowers(f"{name}.default", REDUCTIONS)
    def lower(c: Context, x: Tensor, dim: int) -> Any:
        """The place of a running extreme is the last that set or equalled it."""
        _need_elements(c, x)
        extremes = getattr(c.ops, name)(x, dim)
        others = [axis != dim % x.ndim for axis in range(x.ndim)]
        places = c.ops.broadcast(c.ops.iota(x.size(dim)), others)
        is_record = c.ops.eq(x, extremes) | c.ops.ne(x, x)
        return extremes, c.ops.cummax(c.ops.where(is_record, places, 0), dim)


def _median(name: str, skips_nan: bool) -> None:
    @lowers(f"{name}.dim", REDUCTIONS)
    def along(c: Context, x: Tensor, dim: int, keepdim: bool = False) -> Any:
        """The lower median. A sort puts the NaNs last, in their order."""
        _need_elements(c, x)
        count = c.ops.sum(c.ops.eq(x, x), dim, True)
        rank = c.ops.maximum(count - 1, 0) >> 1
        if not skips_nan:
            rank = c.ops.where(count < x.size(dim), count, rank)
        found = (c.ops.take_along_axis(y, rank, dim) for y in c.ops.sort(x, dim))
        return _dropped(c, found, dim, keepdim)

    lowers(f"{name}.default", REDUCTIONS)(
        lambda c, x: along(c, c.ops.reshape(x, [-1]), 0)[0]
    )


_with_places("cummax")
_with_places("cummin")
_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@lowers("logcumsumexp.default _logcumsumexp.default", REDUCTIONS)
def _logcumsumexp(c: Context, x: Tensor, dim: int) -> Any:
    return c.ops.logcumsumexp(x, dim)


@lowers("kthvalue.default", REDUCTIONS)
def _kthvalue(
    c: Context, x: Tensor, k: Any, dim: int = -1, keepdim: bool = False
) -> Any:
    _need_elements(c, x)
    if not 1 <= c.traced[1] <= c.traced[0].shape[dim]:
        raise DefinitionError("k is out of range")
    least = c.ops.topk(x, k, dim, largest=False)
    return _dropped(c, (c.slice(y, dim, k - 1, k) for y in least), dim, keepdim)


@lowers("masked_scatter.default", REDUCTIONS)
def _masked_scatter(c: Context, x: Tensor, mask: Tensor, source: Tensor) -> Any:
    """The mask's n-th hit takes the source's n-th element. One too many faults."""
    if not statically_known_true(c.traced[2].numel() > 0):
        raise DefinitionError("its source may be empty")
    shape = c.ops.logical_and(x, mask).shape
    hits = c.ops.reshape(c.ops.expand(mask, shape), [-1])
    places = c.ops.maximum(c.ops.cumsum(hits, 0) - 1, 0)
    taken = c.ops.index_select(c.ops.reshape(source, [-1]), places, 0)
    return c.ops.where(mask, c.ops.reshape(taken, shape), x)
