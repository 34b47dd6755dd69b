# Each ATen op that Fuser takes, written with `fd.ops`.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A lowering takes a `Context` and the node's arguments. Raising `DefinitionError`
leaves the node to PyTorch. Its result need not have the node's dtype."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fuser._private import dtypes
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.sizes import UNBOUNDED
from fuser._private.values import Tensor

Lowering = Callable[..., Any]
LOWERINGS: dict[Any, Lowering] = {}
# Those whose result shares its operand's memory.
VIEWS: set[Any] = set()
# Those whose result is smaller than their operand, or needs whole rows of it.
REDUCTIONS: set[Any] = set()


@dataclasses.dataclass
class Context:
    ops: Any
    #: The fake tensor, or the first of them, that the node gives.
    result: torch.Tensor

    @property
    def dtype(self) -> DataType:
        return dtypes.from_framework(self.result.dtype)

    def convert(self, x: Any) -> Any:
        """`x` rounded to the result's type."""
        return self.ops.cast(x, self.dtype)

    def slice(self, x: Tensor, dim: int, start: Any, end: Any, step: int = 1) -> Any:
        bounds = [[default] * x.ndim for default in (0, UNBOUNDED, 1)]
        for bound, given in zip(bounds, (start, end, step)):
            bound[dim] = bound[dim] if given is None else given
        if isinstance(end, int):
            bounds[1][dim] = min(end, UNBOUNDED)
        return self.ops.slice(x, *bounds)

    def unsqueeze(self, x: Tensor, dim: int) -> Any:
        rank = x.ndim + 1
        return self.ops.broadcast(x, [axis == dim % rank for axis in range(rank)])

    def pad(self, x: Tensor, dim: int, before: Any, length: Any) -> Any:
        """`x` at the offset `before`, among zeros of this length."""
        inner = [0, 0] * (x.ndim - 1 - dim % x.ndim)
        return self.ops.pad(x, [*inner, before, length - x.size(dim) - before])


def lowers(names: str, group: set[Any] | None = None) -> Callable[[Lowering], Lowering]:
    """Registers `op.overload`, or `op` for all overloads that write no argument."""

    def register(lowering: Lowering) -> Lowering:
        for name in names.split():
            namespace, _, name = name.rpartition("::")
            name, _, overload = name.partition(".")
            packet = getattr(getattr(torch.ops, namespace or "aten"), name, None)
            for each in (
                [overload] if overload else packet.overloads() if packet else []
            ):
                target = getattr(packet, each)
                if overload or not target._schema.is_mutable:
                    LOWERINGS[target] = lowering
                    if group is not None:
                        group.add(target)
        return lowering

    return register


def _forward(name: str) -> Lowering:
    return lambda c, *args, **kwargs: getattr(c.ops, name)(*args, **kwargs)


_SAME_NAME = """
abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
bitwise_or bitwise_right_shift bitwise_xor ceil clamp copysign cos cosh eq erf erfc erfinv
exp exp2 expm1 floor floor_divide fmod frac gcd ge gt isfinite isinf isnan isneginf isposinf
le lerp lgamma log log10 log1p log2 logical_and logical_not logical_or logical_xor lt maximum
minimum mul ne neg pow reciprocal relu remainder round.default rsqrt sigmoid sign signbit
silu sin sinh sqrt tan tanh threshold tril triu trunc where.self constant_pad_nd=pad
flip clamp_min=maximum clamp_max=minimum __lshift__=bitwise_left_shift
__rshift__=bitwise_right_shift __and__=bitwise_and __or__=bitwise_or true_divide=truediv
"""
for _entry in _SAME_NAME.split():
    _theirs, _, _ours = _entry.partition("=")
    lowers(_theirs)(_forward(_ours or _theirs.partition(".")[0]))


@lowers("add")
def _add(c, a, b, alpha=1):
    return c.ops.add(a, b) if alpha == 1 else c.ops.add_alpha(a, b, alpha)


@lowers("sub")
def _sub(c, a, b, alpha=1):
    return c.ops.sub(a, b) if alpha == 1 else c.ops.sub_alpha(a, b, alpha)


@lowers("div")
def _div(c, a, b, rounding_mode=None):
    if rounding_mode == "floor":
        return c.ops.floor_divide(a, b)
    return c.ops.trunc(c.ops.div(a, b)) if rounding_mode else c.ops.truediv(a, b)


@lowers("gelu")
def _gelu(c, x, approximate="none"):
    return c.ops.tanh_gelu(x) if approximate == "tanh" else c.ops.gelu(x)


@lowers("_to_copy prims::convert_element_type")
def _convert(c, x, *args, **kwargs):
    return c.convert(x)


@lowers("clone lift_fresh_copy")
def _clone(c, x, memory_format=None):
    return x


@lowers("copy.default copy_.default")
def _copy(c, target, source, non_blocking=False):
    return c.ops.expand(c.convert(source), target.shape)


@lowers("alias detach", VIEWS)
def _alias(c, x):
    return x


@lowers("view.default _unsafe_view", VIEWS)
def _view(c, x, shape):
    # Static sizes, and above all those of 1, must reach the result's type.
    known = (
        n if isinstance(n, int) else given for n, given in zip(c.result.shape, shape)
    )
    return c.ops.reshape(x, list(known))


@lowers("permute", VIEWS)
def _permute(c, x, dims):
    return c.ops.permute(x, dims)


@lowers("t", VIEWS)
def _transpose(c, x):
    return c.ops.permute(x, range(x.ndim)[::-1])


@lowers("unsqueeze", VIEWS)
def _unsqueeze(c, x, dim):
    return c.unsqueeze(x, dim)


@lowers("squeeze.default squeeze.dim squeeze.dims", VIEWS)
def _squeeze(c, x, dims=None):
    dims = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    shape = x._value.static_shape
    return c.ops.squeeze(x, [dim for dim in dims if shape and shape[dim] == 1])


@lowers("expand", VIEWS)
def _expand(c, x, shape, implicit=False):
    return c.ops.expand(x, shape)


@lowers("prims::broadcast_in_dim", VIEWS)
def _broadcast_in_dim(c, x, shape, dims):
    return c.ops.broadcast_in_dim(x, shape, dims)


@lowers("slice.Tensor", VIEWS)
def _slice(c, x, dim=0, start=None, end=None, step=1):
    return c.slice(x, dim, start, end, step)


@lowers("select.int", VIEWS)
def _select(c, x, dim, index):
    return c.ops.select(x, index, dim)


@lowers("cat.default")
def _cat(c, tensors, dim=0):
    # PyTorch lets an empty vector join tensors of any rank.
    return c.ops.cat([c.convert(x) for x in tensors if x.ndim == c.result.ndim], dim)


@lowers("repeat")
def _repeat(c, x, counts):
    shape = [1] * (len(counts) - x.ndim) + list(x.shape)
    pairs = [size for pair in zip(counts, shape) for size in pair]
    kept = list(range(1, len(pairs), 2))[len(counts) - x.ndim :]
    tiled = c.ops.broadcast_in_dim(x, pairs, kept)
    return c.ops.reshape(tiled, [count * size for count, size in zip(counts, shape)])


def _start(c: Context, start: Any, length: Any) -> Any:
    """Where a slice begins."""
    if start is None:
        return 0
    if not isinstance(start, int):
        start = c.ops.where(start < 0, start + length, start)
    elif start < 0:
        start = c.ops.add(length, start)
    return c.ops.clamp(start, 0, length)


def _need_unit_step(step: int) -> None:
    if step != 1:
        raise DefinitionError("the step is not 1")


@lowers("slice_backward")
def _slice_backward(c, grad, shape, dim, start, end, step):
    _need_unit_step(step)
    return c.pad(grad, dim, _start(c, start, shape[dim]), shape[dim])


@lowers("select_backward")
def _select_backward(c, grad, shape, dim, index):
    return c.pad(c.unsqueeze(grad, dim), dim, _start(c, index, shape[dim]), shape[dim])


@lowers("slice_scatter")
def _slice_scatter(c, x, source, dim=0, start=None, end=None, step=1):
    _need_unit_step(step)
    first = _start(c, start, x.size(dim))
    before = c.slice(x, dim, 0, first)
    after = c.slice(x, dim, first + source.size(dim), None)
    parts = [c.convert(part) for part in (before, source, after)]
    return c.ops.cat(
        [part for part in parts if part._value.size(dim) != 0] or parts, dim
    )


@lowers("select_scatter")
def _select_scatter(c, x, source, dim, index):
    return _slice_scatter(c, x, c.unsqueeze(source, dim), dim, index)


@lowers("full.default")
def _full(c, shape, value, **placement):
    return c.ops.full(shape, value, c.dtype)


for _word, _number in (("zeros", 0), ("ones", 1)):
    lowers(f"{_word}.default")(lambda c, shape, n=_number, **_: _full(c, shape, n))
    lowers(f"{_word}_like")(lambda c, x, n=_number, **_: _full(c, x.shape, n))
    lowers(f"new_{_word}")(lambda c, x, shape, n=_number, **_: _full(c, shape, n))
lowers("full_like")(lambda c, x, value, **_: _full(c, x.shape, value))
lowers("new_full")(lambda c, x, shape, value, **_: _full(c, shape, value))
lowers("scalar_tensor")(lambda c, value, **_: _full(c, [], value))
lowers("rand.default")(lambda c, shape, **_: c.ops.uniform(0, 1, shape, dtype=c.dtype))
lowers("randn.default")(lambda c, shape, **_: c.ops.normal(0, 1, shape, dtype=c.dtype))
lowers("rand_like.default")(
    lambda c, x, **_: c.ops.uniform(0, 1, x.shape, dtype=c.dtype)
)
lowers("randn_like.default")(
    lambda c, x, **_: c.ops.normal(0, 1, x.shape, dtype=c.dtype)
)


@lowers("arange")
def _arange(c, *bounds, **placement):
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    (length,) = c.result.shape
    if not isinstance(length, int):
        length = c.ops.maximum(c.ops.ceil_div(c.ops.sub(end, start), step), 0)
    return c.ops.iota(length, start, step, c.dtype)


@lowers("prims::iota")
def _iota(c, length, start, step, **placement):
    return c.ops.iota(length, start, step, c.dtype)


@lowers("native_dropout")
def _dropout(c, x, p, train):
    if train is False:
        return x, c.ops.full(x.shape, True, DataType.Bool)
    if not isinstance(p, int | float):
        raise DefinitionError("the probability is not a constant")
    keep = c.ops.uniform(0, 1, x.shape) >= p
    return x * keep * (1 / (1 - p) if p < 1 else 0), keep


def _accumulated(c: Context, x: Tensor) -> Any:
    return c.ops.cast(x, dtypes.compute_type(c.dtype))


@lowers("sum.default sum.dim_IntList", REDUCTIONS)
def _sum(c, x, dim=None, keepdim=False, dtype=None):
    return c.ops.sum(_accumulated(c, x), dim, keepdim)


@lowers("prod.default prod.dim_int", REDUCTIONS)
def _prod(c, x, dim=None, keepdim=False, dtype=None):
    return c.ops.prod(_accumulated(c, x), dim, keepdim)


@lowers("mean.default mean.dim", REDUCTIONS)
def _mean(c, x, dim=None, keepdim=False, dtype=None):
    return c.ops.mean(_accumulated(c, x), dim, keepdim)


@lowers("var_mean.correction", REDUCTIONS)
def _var_mean(c, x, dim=None, correction=None, keepdim=False):
    return c.ops.var_mean(x, dim, 1 if correction is None else correction, keepdim)


@lowers("var.correction prims::var", REDUCTIONS)
def _var(c, *args, **kwargs):
    return _var_mean(c, *args, **kwargs)[0]


for _theirs, _ours in {
    "amax max.default": "max",
    "amin min.default": "min",
    "any.default any.dim": "any",
    "all.default all.dim": "all",
    "argmax": "argmax",
    "argmin": "argmin",
    "logsumexp.default": "logsumexp",
}.items():
    lowers(_theirs, REDUCTIONS)(_forward(_ours))


@lowers("max.dim", REDUCTIONS)
def _max_along(c, x, dim, keepdim=False):
    return c.ops.max(x, dim, keepdim), c.ops.argmax(x, dim, keepdim)


@lowers("min.dim", REDUCTIONS)
def _min_along(c, x, dim, keepdim=False):
    return c.ops.min(x, dim, keepdim), c.ops.argmin(x, dim, keepdim)


@lowers("_softmax", REDUCTIONS)
def _softmax(c, x, dim, half_to_float):
    return c.ops.softmax(x, dim)


# Layer norm is traced whole. That is quicker, and the backward pass then reads the
# input, which a residual connection stores anyway, and not a normalized copy of it.
def _last_axes(x: Tensor, shape: Sequence[Any]) -> range:
    return range(x.ndim - len(shape), x.ndim)


def _widened(c: Context, x: Tensor) -> Any:
    return c.ops.cast(x, dtypes.compute_type(x.dtype))


@lowers("native_layer_norm.default", REDUCTIONS)
def _layer_norm(c, x, shape, weight, bias, eps):
    x = _widened(c, x)
    variance, mean = c.ops.var_mean(x, _last_axes(x, shape), 0, True)
    scale = c.ops.rsqrt(variance + eps)
    y = (x - mean) * scale
    y = y if weight is None else y * weight
    return y if bias is None else y + bias, mean, scale


@lowers("native_layer_norm_backward.default", REDUCTIONS)
def _layer_norm_backward(c, grad, x, shape, mean, scale, weight, bias, wanted):
    axes, grad = _last_axes(x, shape), _widened(c, grad)
    if mean.ndim != x.ndim:
        raise DefinitionError("the statistics have another rank than the input")
    normal = (x - mean) * scale
    scaled = grad if weight is None else grad * weight
    along, shift = (c.ops.mean(y, axes, True) for y in (scaled * normal, scaled))
    rows = range(axes.start)
    sums = (c.ops.sum(y, rows) if rows else y for y in (grad * normal, grad))
    return scale * (scaled - shift - normal * along), *sums


@lowers("cumsum.default", REDUCTIONS)
def _cumsum(c, x, dim, dtype=None):
    return c.ops.cumsum(_accumulated(c, x), dim)


@lowers("cumprod.default", REDUCTIONS)
def _cumprod(c, x, dim, dtype=None):
    return c.ops.cumprod(_accumulated(c, x), dim)


@lowers("sort.default sort.stable", REDUCTIONS)
def _sort(c, x, dim=-1, descending=False, stable=None):
    return c.ops.sort(c.convert(x), dim, descending)


@lowers("topk.default", REDUCTIONS)
def _topk(c, x, k, dim=-1, largest=True, sorted=True):
    return c.ops.topk(c.convert(x), k, dim, largest, sorted)


@lowers("gather.default", REDUCTIONS)
def _gather(c, x, dim, index, sparse_grad=False):
    return c.ops.gather(x, index, dim)


@lowers("index_select.default")
def _index_select(c, x, dim, index):
    return c.ops.index_select(x, index, dim)


@lowers("index.Tensor")
def _index(c, x, indices):
    """Adjacent integer indices, as one index into their merged axes."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    first, end = axes[0], axes[-1] + 1
    if len(axes) != end - first or any(
        indices[axis].dtype not in (DataType.Int, DataType.Int32) for axis in axes
    ):
        raise DefinitionError("the indices are masks, or are not adjacent")
    position, count, is_inside = 0, 1, True
    for axis in axes:
        index, size = c.ops.cast(indices[axis], DataType.Int), x.size(axis)
        index = c.ops.where(index < 0, index + size, index)
        is_inside = (index >= 0) & (index < size) & is_inside
        position, count = position * size + index, count * size
    sizes = list(x.shape)
    merged = c.ops.reshape(x, [*sizes[:first], count, *sizes[end:]])
    # Any index outside its own axis must fault.
    position = c.ops.where(is_inside, position, -1)
    taken = c.ops.index_select(merged, c.ops.reshape(position, [-1]), first)
    return c.ops.reshape(taken, [*sizes[:first], *position.shape, *sizes[end:]])


@lowers("embedding")
def _embedding(c, weight, index, *gradient_options):
    return c.ops.embedding_fwd(index, weight)


@lowers("scatter.src scatter.value")
def _scatter(c, x, dim, index, source):
    return c.ops.scatter(c.convert(x), index, source, dim)
