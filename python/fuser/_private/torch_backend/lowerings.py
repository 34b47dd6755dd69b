# The ATen ops that move, make or reduce elements, written with `fd.ops`.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser._private import builder, dtypes
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend.registry import (
    REDUCTIONS,
    VIEWS,
    Context,
    Lowering,
    lowers,
)
from fuser._private.values import UNBOUNDED, Tensor, publish


def _forward(name: str) -> Lowering:
    return lambda c, *args, **kwargs: getattr(c.ops, name)(*args, **kwargs)


for _name in ("flip", "tril", "triu"):
    lowers(_name)(_forward(_name))


@lowers("constant_pad_nd")
def _pad(c, x, widths, value=0):
    return c.ops.pad(x, widths, c.convert(value))


@lowers("clone lift_fresh_copy prims::copy_strided")
def _clone(c, x, strides=None, memory_format=None):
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
    """Integers with a small step are fields that are about to be packed."""
    length = c.traced[0].shape[dim]
    is_field = (
        not dtypes.is_float(x.dtype)
        and all(isinstance(n, int) for n in (start or 0, end or 0, step))
        and 0 <= (start or 0) < step
        and step in (2, 4, 8)
        and (end is None or end >= UNBOUNDED)
        and statically_known_true(length % step == 0)
    )
    if not is_field:
        return c.slice(x, dim, start, end, step)
    return publish(builder.deinterleave(x._value, dim % x.ndim, step)[start or 0])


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


def _constant(step: Any) -> int:
    if not isinstance(step, int) or step < 1:
        raise DefinitionError("the step is not a positive constant")
    return step


def _spread(c: Context, x: Tensor, dim: int, start: Any, step: int, length: Any) -> Any:
    """`x` at every `step`-th place from `start`, among zeros of this length."""
    if step != 1:
        dim, shape = dim % x.ndim, list(x.shape)
        shape[dim] = shape[dim] * step
        x = c.ops.reshape(c.pad(c.unsqueeze(x, dim + 1), dim + 1, 0, step), shape)
    return c.pad(x, dim, _start(c, start, length), length)


@lowers("slice_backward")
def _slice_backward(c, grad, shape, dim, start, end, step):
    return _spread(c, grad, dim, start, _constant(step), shape[dim])


@lowers("select_backward")
def _select_backward(c, grad, shape, dim, index):
    return c.pad(c.unsqueeze(grad, dim), dim, _start(c, index, shape[dim]), shape[dim])


def _overwrite(c: Context, x: Tensor, source: Tensor, dim: int, start: Any) -> Any:
    first = _start(c, start, x.size(dim))
    # Each element is read at its own index, so a chain of these stays linear.
    flags = c.ops.full(
        [source.size(dim)] + [1] * (x.ndim - 1 - dim % x.ndim), True, DataType.Bool
    )
    is_new = c.pad(flags, 0, first, x.size(dim))
    new = c.pad(c.convert(source), dim, first, x.size(dim))
    return publish(builder.choose(is_new._value, new._value, x._value, c.dtype))


@lowers("slice_scatter")
def _slice_scatter(c, x, source, dim=0, start=None, end=None, step=1):
    if _constant(step) == 1:
        return _overwrite(c, x, source, dim, start)
    parts = c.ops.full(source.shape, True, DataType.Bool), c.convert(source)
    return c.ops.where(
        *(_spread(c, y, dim, start, step, x.size(dim)) for y in parts), x
    )


@lowers("select_scatter")
def _select_scatter(c, x, source, dim, index):
    return _overwrite(c, x, c.unsqueeze(source, dim), dim, index)


@lowers("full.default")
def _full(c, shape, value, **placement):
    return c.ops.full(shape, c.convert(value), c.dtype)


for _word, _number in (("zeros", 0), ("ones", 1)):
    lowers(f"{_word}.default")(lambda c, shape, n=_number, **_: _full(c, shape, n))
    lowers(f"{_word}_like")(lambda c, x, n=_number, **_: _full(c, x.shape, n))
    lowers(f"new_{_word}")(lambda c, x, shape, n=_number, **_: _full(c, shape, n))
lowers("full_like")(lambda c, x, value, **_: _full(c, x.shape, value))
lowers("new_full")(lambda c, x, shape, value, **_: _full(c, shape, value))
lowers("scalar_tensor")(lambda c, value, **_: _full(c, [], value))


@lowers("arange")
def _arange(c, *bounds, **placement):
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    (length,) = c.result.shape
    if not isinstance(length, int):
        length = c.ops.maximum(c.ops.ceil_div(c.ops.sub(end, start), step), 0)
    if not dtypes.is_float(c.dtype):
        return c.ops.iota(length, start, step, c.dtype)
    return c.ops.fma(*map(c.widen, (c.ops.iota(length), step, start)))


@lowers("prims::iota")
def _iota(c, length, start, step, **placement):
    return c.ops.iota(length, start, step, c.dtype)


def _accumulated(c: Context, x: Tensor) -> Any:
    return c.widen(c.convert(x))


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
    "amin min.default": "min",
    "any.default any.dim": "any",
    "all.default all.dim": "all",
    "argmax": "argmax",
    "argmin": "argmin",
}.items():
    lowers(_theirs, REDUCTIONS)(_forward(_ours))


def _over_axes(name: str) -> Lowering:
    """Unlike other reductions, these take an empty list for no axes."""

    def lower(c, x, dim=None, keepdim=False):
        if dim is not None and not dim:
            return c.cast(x, DataType.Bool)
        return getattr(c.ops, name)(x, dim, keepdim)

    return lower


for _name in ("any", "all"):
    lowers(f"{_name}.dims", REDUCTIONS)(_over_axes(_name))


@lowers("logsumexp.default", REDUCTIONS)
def _logsumexp(c, x, dim, keepdim=False):
    return c.ops.logsumexp(_accumulated(c, x), dim, keepdim)


@lowers("max.dim", REDUCTIONS)
def _max_along(c, x, dim, keepdim=False):
    return c.ops.max(x, dim, keepdim), c.ops.argmax(x, dim, keepdim)


@lowers("min.dim", REDUCTIONS)
def _min_along(c, x, dim, keepdim=False):
    return c.ops.min(x, dim, keepdim), c.ops.argmin(x, dim, keepdim)


@lowers("_softmax", REDUCTIONS)
def _softmax(c, x, dim, half_to_float):
    weights, scale = builder.softmax_factors(x._value, dim)
    result = c.convert(publish(weights) * publish(scale))
    # The largest weight is 1, so the scale is also the largest result.
    if x.ndim:
        x._value.graph.once((_softmax, result._value, dim % x.ndim), lambda: scale)
    return result


def _peak_of_softmax(c: Context, x: Tensor, dims: Sequence[int], keepdim: bool) -> Any:
    """What `amax` gives, if that is known without another reduction."""
    if not x.ndim or len(dims) != 1:
        return None
    scale = x._value.graph.once((_softmax, x._value, dims[0] % x.ndim), lambda: None)
    return scale and (
        publish(scale) if keepdim else c.ops.squeeze(publish(scale), dims)
    )


@lowers("amax max.default", REDUCTIONS)
def _amax(c, x, dim=(), keepdim=False):
    peak = _peak_of_softmax(c, x, dim, keepdim)
    return c.ops.max(x, dim, keepdim) if peak is None else peak


# Layer norm is traced whole. That is quicker, and the backward pass then reads the
# input, which a residual connection stores anyway, and not a normalized copy of it.
def _last_axes(x: Tensor, shape: Sequence[Any]) -> range:
    return range(x.ndim - len(shape), x.ndim)


def _widened(c: Context, x: Tensor) -> Any:
    return c.cast(x, dtypes.compute_type(x.dtype))


@lowers("native_layer_norm.default", REDUCTIONS)
def _layer_norm(c, x, shape, weight, bias, eps):
    x = _widened(c, x)
    variance, mean = c.ops.var_mean(x, _last_axes(x, shape), 0, True)
    scale = c.ops.rsqrt(variance + eps)
    y = (x - mean) * scale
    if weight is not None and bias is not None:
        return c.ops.fma(y, weight, bias), mean, scale
    y = y if weight is None else y * weight
    return y if bias is None else y + bias, mean, scale


@lowers("native_layer_norm_backward.default", REDUCTIONS)
def _layer_norm_backward(c, grad, x, shape, mean, scale, weight, bias, wanted):
    axes, grad = _last_axes(x, shape), _widened(c, grad)
    if mean.ndim != x.ndim:
        raise DefinitionError("the statistics have another rank than the input")
    normal = (x - mean) * scale
    scaled = grad if weight is None else grad * weight
    along, shift = (
        c.ops.mean(y, axes, True) for y in (c.terms(scaled, normal), scaled)
    )
    rows = range(axes.start)
    products = c.terms(grad, normal) if rows else grad * normal
    sums = (c.ops.sum(y, rows) if rows else y for y in (products, grad))
    return scale * c.ops.fma(normal, -along, scaled - shift), *sums


@lowers("binary_cross_entropy.default", REDUCTIONS)
def _binary_cross_entropy(c, x, target, weight=None, reduction=1):
    """Traced whole, since no ATen op would carry its assertions into a kernel."""

    def probability(name: str, p: Tensor) -> Any:
        message = f"all elements of {name} should be between 0 and 1"
        return c.require(c.widen(p), (p >= 0) & (p <= 1), message)

    x, target = probability("input", x), probability("target", target)
    hit, miss = (c.ops.maximum(y, -100) for y in (c.ops.log(x), c.ops.log1p(-x)))
    loss = (target - 1) * miss - target * hit
    loss = loss if weight is None else loss * weight
    return (c.ops.mean, c.ops.sum)[reduction - 1](loss) if reduction else loss


@lowers("cumsum.default", REDUCTIONS)
def _cumsum(c, x, dim, dtype=None):
    return c.ops.cumsum(_accumulated(c, x), dim)


@lowers("cumprod.default", REDUCTIONS)
def _cumprod(c, x, dim, dtype=None):
    return c.ops.cumprod(_accumulated(c, x), dim)


@lowers("sort.default sort.stable", REDUCTIONS)
def _sort(c, x, dim=-1, descending=False, stable=None):
    return c.ops.sort(x, dim, descending)


@lowers("topk.default", REDUCTIONS)
def _topk(c, x, k, dim=-1, largest=True, sorted=True):
    return c.ops.topk(x, k, dim, largest, sorted)


@lowers("gather.default", REDUCTIONS)
def _gather(c, x, dim, index, sparse_grad=False):
    return c.ops.gather(x, index, dim)


@lowers("index_select.default")
def _index_select(c, x, dim, index):
    return c.ops.index_select(x, index, dim)


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(c, x, indices):
    """Integer indices, as one index into their merged axes."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    first, end = axes[0], axes[-1] + 1
    if any(indices[axis].dtype not in (DataType.Int, DataType.Int32) for axis in axes):
        raise DefinitionError("the indices are masks")
    if len(axes) != end - first:
        # Indices that are not adjacent give the result's first axes.
        x = c.ops.permute(x, [*axes, *(a for a in range(x.ndim) if a not in axes)])
        return _index(c, x, [indices[axis] for axis in axes])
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
