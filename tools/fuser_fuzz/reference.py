# The ops of `fd.ops`, on estimates.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import builtins
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from operator import index as as_int
from typing import Any, TypeAlias

import numpy as np
from fuser import DataType
from fuser._private import dtypes
from fuser._private.dtypes import Kind

from fuser_fuzz import (
    bits,
    data,
    estimate,
    folds,
    pointwise,
    promotion,
    updates,
    windows,
)
from fuser_fuzz.case import Case, Node, Ref, ScalarInput, Step, TensorInput
from fuser_fuzz.estimate import Estimate, Values, cast

Operand: TypeAlias = Any
Sizes: TypeAlias = "Sequence[Estimate | int]"
Axes: TypeAlias = Sequence[int]
Pair: TypeAlias = tuple[Estimate, Estimate]
#: What the reference raises for a program, or for sizes, that Fuser need not take.
INVALID = (ValueError, IndexError)


def _widened(x: Estimate) -> Estimate:
    return cast(x, dtypes.compute_type(x.dtype))


def _floated(x: Estimate) -> Estimate:
    return cast(x, promotion.float_type(x.dtype))


def _accumulated(x: Estimate) -> Estimate:
    return cast(x, DataType.Int) if x.kind < Kind.FLOAT else _widened(x)


def _real(x: Estimate) -> Estimate:
    if x.kind is Kind.COMPLEX:
        raise ValueError("the op does not take complex numbers")
    return x


def _rows(x: Estimate, dims: Axes) -> Estimate:
    """`x` with `dims` flattened into a last axis."""
    shape = [n for axis, n in enumerate(x.shape) if axis not in dims]
    shape.append(math.prod(x.shape[axis] for axis in dims))
    last = range(-len(dims), 0)
    return x.moved(lambda v: np.moveaxis(v, sorted(dims), last).reshape(shape))


def _kept(x: Estimate, dims: Axes, keepdim: bool) -> Estimate:
    return x.moved(lambda v: np.expand_dims(v, tuple(dims))) if keepdim else x


def _restored(x: Estimate, dim: int) -> Estimate:
    return x.moved(lambda v: np.moveaxis(v, -1, dim))


def _joined(parts: Sequence[Estimate], join: Callable[..., Values]) -> Estimate:
    value, error = join(*(x.value for x in parts)), join(*(x.error for x in parts))
    return Estimate(parts[0].dtype, np.asarray(value), np.asarray(error))


def _doubting(x: Estimate, unknown: Values) -> Estimate:
    return dataclasses.replace(x, error=np.where(unknown, estimate.UNKNOWN, x.error))


def _philox(seed: int, offset: int, count: int) -> Values:
    """The first words of Philox4x32-10."""
    mask, blocks = 2**32 - 1, np.arange((count + 3) // 4, dtype=np.uint64)
    counter: list[Values] = [blocks * 0 + (offset & mask), offset >> 32, blocks, 0]
    a, b, c, d = counter
    for turn in range(10):
        low = (seed + turn * 0x9E3779B9) & mask
        high = ((seed >> 32) + turn * 0xBB67AE85) & mask
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = q >> 32 ^ b ^ low, q & mask, p >> 32 ^ d ^ high, p & mask
    return np.stack([a, b, c, d], -1).ravel()[:count]


class Reference(bits.Reference, updates.Reference, windows.Reference):
    """The methods take what the generator passes, with no negative axes."""

    def __init__(self, is_coarse: bool = False) -> None:
        #: Whether a kernel may use the coarse form of a function.
        self.is_coarse = is_coarse

    def __getattr__(self, name: str) -> Callable[..., Estimate]:
        if name not in pointwise.RULES and name not in pointwise.INNER_RULES:
            raise AttributeError(f"the reference has no op {name!r}")
        return functools.partial(pointwise.apply, name, is_coarse=self.is_coarse)

    # Elements.

    def cast(self, x: Operand, dtype: DataType) -> Estimate:
        return cast(x, dtype)

    def set(self, x: Estimate) -> Estimate:
        return x

    segment_set = set

    def print(self, x: Estimate) -> Estimate:
        return _real(x)

    def real(self, x: Estimate) -> Estimate:
        return cast(x, promotion.real_type(x.dtype))

    def imag(self, x: Estimate) -> Estimate:
        return self.real(dataclasses.replace(x, value=x.value.imag))

    def conj(self, x: Estimate) -> Estimate:
        is_complex = x.kind is Kind.COMPLEX
        return (
            dataclasses.replace(x, value=np.array(x.value.conj())) if is_complex else x
        )

    def isreal(self, x: Estimate) -> Estimate:
        return self.eq(self.imag(x), 0)

    def complex(self, real: Estimate, imag: Operand) -> Estimate:
        parts = [_real(real), _real(estimate.of(imag))]
        dtype = promotion.float_type(estimate.common_type(parts))
        a, b = (cast(x, dtype) for x in parts)
        value = a.value + 1j * b.value
        return estimate.about(value, a.error + b.error, promotion.complex_type(dtype))

    def logical_not(self, x: Estimate) -> Estimate:
        return self.bitwise_not(cast(x, DataType.Bool))

    def logical_and(self, *xs: Operand) -> Estimate:
        return self.bitwise_and(*(cast(x, DataType.Bool) for x in xs))

    def logical_or(self, *xs: Operand) -> Estimate:
        return self.bitwise_or(*(cast(x, DataType.Bool) for x in xs))

    def logical_xor(self, *xs: Operand) -> Estimate:
        return self.bitwise_xor(*(cast(x, DataType.Bool) for x in xs))

    def _common(self, *xs: Operand, to: Callable[..., DataType]) -> list[Estimate]:
        dtype = to(estimate.common_type([estimate.of(x) for x in xs]))
        return [cast(x, dtype) for x in xs]

    def _choose(self, condition: Estimate, x: Estimate, y: Estimate) -> Estimate:
        chosen = _joined([x, y], functools.partial(np.where, condition.value))
        return _doubting(chosen, condition.unknown)

    def where(self, condition: Estimate, x: Operand, y: Operand) -> Estimate:
        return self._choose(condition, *self._common(x, y, to=dtypes.compute_type))

    def nextafter(self, x: Estimate, y: Operand) -> Estimate:
        a, b = self._common(x, y, to=lambda dtype: dtype)
        if a.kind is not Kind.FLOAT or dtypes.width(a.dtype) < 16:
            raise ValueError("nextafter takes floats of 16 bits or more")
        values = (v.value.astype(estimate.numpy_type(a.dtype)) for v in (a, b))
        return estimate.exactly(np.nextafter(*values), a.dtype, a.error + b.error > 0)

    def sigmoid(self, x: Estimate) -> Estimate:
        return self.quotient(1, self.add(1, self.exp(self.neg(_floated(x)))))

    def silu(self, x: Estimate) -> Estimate:
        return self.product(_real(x), self.sigmoid(x))

    def gelu(self, x: Estimate) -> Estimate:
        erf = self.erf(self.product(_floated(x), math.sqrt(0.5)))
        return self.product(self.product(_floated(x), 0.5), self.add(erf, 1))

    def tanh_gelu(self, x: Estimate) -> Estimate:
        x = _floated(x)
        inner = self.add(x, self.product(self.pow(x, 3), 0.044715))
        tanh = self.tanh(self.product(inner, math.sqrt(2 / math.pi)))
        return self.product(self.product(_real(x), 0.5), self.add(tanh, 1))

    def fma(self, *xs: Operand) -> Estimate:
        a, b, c = self._common(*xs, to=dtypes.compute_type)
        loose = self.add(self.product(a, b), c)
        if loose.dtype is not DataType.Float:
            return loose
        # In float64 the product is exact, and the sum's rounding matters only at a tie.
        total = a.value * b.value + c.value
        value, *others = (
            estimate.rounded(total * (1 + shift), loose.dtype)
            for shift in (0, 2**-52, -(2**-52))
        )
        tight = Estimate(loose.dtype, value, estimate.spread(value, others))
        is_exact = estimate.exactly(a.error + b.error + c.error == 0, DataType.Bool)
        return self._choose(is_exact, tight, loose)

    def add_alpha(self, *xs: Operand) -> Estimate:
        a, b, alpha = self._common(*xs, to=dtypes.compute_type)
        return self.add(a, self.product(b, alpha))

    def sub_alpha(self, *xs: Operand) -> Estimate:
        a, b, alpha = self._common(*xs, to=dtypes.compute_type)
        return self.sub(a, self.product(b, alpha))

    def addcmul(self, *xs: Operand) -> Estimate:
        a, b, c, alpha = self._common(*xs, to=dtypes.compute_type)
        return self.add(a, self.product(self.product(alpha, b), c))

    def lerp(self, *xs: Operand) -> Estimate:
        start, end, weight = self._common(*xs, to=promotion.float_type)
        gap = self.sub(end, start)
        near = self.add(start, self.product(weight, gap))
        far = self.sub(end, self.product(gap, self.sub(1, weight)))
        return self._choose(self.lt(self.abs(weight), 0.5), near, far)

    def clamp(self, x: Estimate, low: Operand, high: Operand) -> Estimate:
        return self.minimum(self.maximum(x, low), high)

    def threshold(self, *xs: Operand) -> Estimate:
        operands = pointwise.narrowed([estimate.of(x) for x in xs])
        x, threshold, value = self._common(*operands, to=dtypes.compute_type)
        return self._choose(self.le(x, threshold), value, x)

    # Shapes.

    def size(self, x: Estimate, dim: int) -> Estimate:
        return estimate.of(x.shape[dim])

    def shape(self, x: Estimate) -> tuple[Estimate, ...]:
        return tuple(map(estimate.of, x.shape))

    tensor_sizes = shape

    def at(self, vector: Sequence[Operand], index: int) -> Estimate:
        return estimate.of(vector[index])

    def broadcast(self, x: Estimate, is_new: Sequence[bool]) -> Estimate:
        return _kept(x, [axis for axis, new in enumerate(is_new) if new], True)

    def unsqueeze(self, x: Estimate, dims: Axes) -> Estimate:
        return _kept(x, dims, True)

    def expand(self, x: Estimate, shape: Sizes) -> Estimate:
        return x.moved(lambda v: np.broadcast_to(v, list(map(as_int, shape))))

    def broadcast_in_dim(self, x: Estimate, shape: Sizes, dims: Axes) -> Estimate:
        is_new = [axis not in dims for axis in range(len(shape))]
        return self.expand(self.broadcast(x, is_new), shape)

    def squeeze(self, x: Estimate, dims: Axes) -> Estimate:
        return x.moved(lambda v: v.squeeze(tuple(dims)))

    def permute(self, x: Estimate, dims: Axes) -> Estimate:
        return x.moved(lambda v: v.transpose(dims))

    def reshape(self, x: Estimate, shape: Sizes) -> Estimate:
        return x.moved(lambda v: v.reshape(list(map(as_int, shape))))

    def slice(self, x: Estimate, starts: Sizes, ends: Sizes, steps: Axes) -> Estimate:
        cut = tuple(builtins.slice(*row) for row in zip(starts, ends, steps))
        return x.moved(lambda v: v[cut])

    def flip(self, x: Estimate, dims: Axes) -> Estimate:
        return x.moved(lambda v: np.flip(v, tuple(dims)))

    def pad(
        self, x: Estimate, widths: Sizes, value: Operand, mode: str = "constant"
    ) -> Estimate:
        if mode != "constant":
            return windows.extend(x, widths, mode)
        filler = cast(value, x.dtype)
        for axis, low, high in zip(
            reversed(range(len(x.shape))), widths[::2], widths[1::2]
        ):
            count = x.shape[axis]
            places = np.arange(-as_int(low), count + as_int(high))
            if min(as_int(low), 0) + min(as_int(high), 0) < -count:
                raise ValueError("the widths crop more than there is")
            one = self.expand(filler, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
            places = np.where((0 <= places) & (places < count), places, count)
            indices = estimate.exactly(places, DataType.Int)
            x = self.index_select(self.cat([x, one], axis), indices, axis)
        return x

    def cat(self, parts: Sequence[Estimate], dim: int) -> Estimate:
        dtype = functools.reduce(promotion.promote, (x.dtype for x in parts))
        return _joined(
            [cast(x, dtype) for x in parts], lambda *v: np.concatenate(v, dim)
        )

    def stack(self, parts: Sequence[Estimate], dim: int) -> Estimate:
        return self.cat([self.unsqueeze(x, [dim]) for x in parts], dim)

    def split(self, x: Estimate, sizes: Sizes, dim: int) -> tuple[Estimate, ...]:
        counts = list(map(as_int, sizes))
        if min(counts) < 0 or sum(counts) != x.shape[dim]:
            raise ValueError("the pieces do not make up the axis")
        starts = np.cumsum([0, *counts])
        places = (self.iota(n, at, 1, DataType.Int) for n, at in zip(counts, starts))
        return tuple(self.take(x, index, dim) for index in places)

    def stride_order(self, x: Estimate, order: Axes) -> Estimate:
        return x

    def triu(self, x: Estimate, diagonal: Operand) -> Estimate:
        return x.moved(lambda v: np.triu(v, as_int(diagonal)))

    def tril(self, x: Estimate, diagonal: Operand) -> Estimate:
        return x.moved(lambda v: np.tril(v, as_int(diagonal)))

    # Sources.

    def full(self, shape: Sizes, value: Operand, dtype: DataType) -> Estimate:
        return self.expand(cast(value, dtype), shape)

    def iota(self, length: Operand, start: int, step: int, dtype: DataType) -> Estimate:
        if dtypes.kind(dtype) not in (Kind.INTEGER, Kind.FLOAT):
            raise ValueError(f"cannot count in {dtype}")
        return estimate.exactly(start + np.arange(as_int(length)) * step, dtype)

    def _words(self, shape: Sizes, rng_seed: Operand, rng_offset: int) -> Values:
        sizes, seeds = list(map(as_int, shape)), estimate.of(rng_seed).value
        seeds = np.broadcast_to(seeds, sizes[: seeds.ndim])
        count = math.prod(sizes[seeds.ndim :])
        rows = [_philox(int(seed) % 2**64, rng_offset, count) for seed in seeds.flat]
        return np.array(rows, np.uint64).reshape(sizes)

    def _unit(self, shape: Sizes, rng_seed: Operand, rng_offset: int) -> Estimate:
        words = self._words(shape, rng_seed, rng_offset)
        return estimate.exactly((words >> 8) * 2.0**-24, DataType.Float)

    def exponential(self, rate: float, shape: Sizes, **stream: Any) -> Estimate:
        words = self._words(shape, **stream).astype(np.float32).astype(float)
        unit = estimate.rounded(words * (2**-32 - 2**-56) + 2**-33, DataType.Float)
        value = -np.log1p(-unit) / rate
        return estimate.about(value, value * 2**-13, DataType.Float)

    def bernoulli(self, probability: float, shape: Sizes, **stream: Any) -> Estimate:
        return self.lt(self._unit(shape, **stream), probability)

    def randint(self, low: int, high: int, shape: Sizes, **stream: Any) -> Estimate:
        steps = self._words(shape, **stream) * (high - low) >> 32
        return estimate.exactly(low + steps.astype(np.int64), DataType.Int)

    def multinomial(self, x: Estimate, count: int, **stream: Any) -> Estimate:
        if x.kind is not Kind.FLOAT or not x.shape:
            raise ValueError("the weights are floats with an axis")
        speeds = self.quotient(_widened(x), self.exponential(1, x.shape, **stream))
        last = len(x.shape) - 1
        if count == 1:
            return self.argmax(speeds, last, True)
        return self.topk(speeds, count, last, True, DataType.Int)[1]

    def uniform(self, low: float, high: float, shape: Sizes, **stream: Any) -> Estimate:
        return self.add(low, self.product(self._unit(shape, **stream), high - low))

    def normal(
        self, mean: float, std: float, shape: Sizes, rng_seed: Operand, rng_offset: int
    ) -> Estimate:
        u, v = (self._unit(shape, rng_seed, rng_offset ^ far) for far in (0, 1 << 62))
        radius = self.sqrt(self.product(self.log(self.sub(1, u)), -2))
        cosine = self.cos(self.product(v, math.tau))
        return self.add(mean, self.product(self.product(std, radius), cosine))

    def _between(self, x: Estimate, low: float, high: float) -> Estimate:
        """The framework's generator chooses the seed, so only the range is known."""
        if x.kind is not Kind.FLOAT:
            raise ValueError("random numbers are floats")
        middle = np.full(x.shape, (low + high) / 2)
        return estimate.about(middle, middle - low, x.dtype)

    def rand_like(self, x: Estimate) -> Estimate:
        return self._between(x, 0, 1)

    def randn_like(self, x: Estimate) -> Estimate:
        return self._between(x, -10, 10)

    # Reductions.

    def sum(self, x: Estimate, dims: Axes, keepdim: bool = False) -> Estimate:
        total = folds.total(_rows(_accumulated(x), dims), folds.reduce)
        return _kept(total, dims, keepdim)

    def prod(self, x: Estimate, dims: Axes, keepdim: bool) -> Estimate:
        product = folds.product(_rows(_accumulated(x), dims), folds.reduce)
        return _kept(product, dims, keepdim)

    def max(self, x: Estimate, dims: Axes, keepdim: bool) -> Estimate:
        rows = _rows(_widened(_real(x)), dims)
        return _kept(folds.extreme(rows, folds.reduce, np.maximum), dims, keepdim)

    def min(self, x: Estimate, dims: Axes, keepdim: bool) -> Estimate:
        rows = _rows(_widened(_real(x)), dims)
        return _kept(folds.extreme(rows, folds.reduce, np.minimum), dims, keepdim)

    def any(self, x: Estimate, dims: Axes, keepdim: bool) -> Estimate:
        return self.gt(self.sum(cast(x, DataType.Bool), dims, keepdim), 0)

    def all(self, x: Estimate, dims: Axes, keepdim: bool) -> Estimate:
        return self.logical_not(self.any(self.logical_not(x), dims, keepdim))

    def reduce(
        self, xs: Sequence[Estimate], identities: Any, combiner: Any, dims: Axes
    ) -> tuple[Estimate, ...]:
        """`combiner` takes estimates. The bound is that of one order, from the left."""
        rows = [_rows(_widened(x), dims) for x in xs]
        states = [self.full(x.shape[:-1], n, x.dtype) for x, n in zip(rows, identities)]
        for place in range(rows[0].shape[-1]):
            items = (self.select(x, place, len(x.shape) - 1) for x in rows)
            states = combiner(*states, *items)
        return tuple(states)

    def mean(self, x: Estimate, dims: Axes, keepdim: bool) -> Estimate:
        count = math.prod(x.shape[axis] for axis in dims)
        return self.quotient(self.sum(_floated(x), dims, keepdim), count)

    def welford(self, x: Estimate, dims: Axes, keepdim: bool) -> tuple[Estimate, ...]:
        rows = _rows(_floated(_real(x)), dims)
        count = self.full(rows.shape[:-1], rows.shape[-1], DataType.Int)
        return tuple(_kept(y, dims, keepdim) for y in (*folds.moments(rows), count))

    def var_mean(self, x: Estimate, dims: Axes, correction: int, keepdim: bool) -> Pair:
        if x.kind is Kind.COMPLEX:
            a, b = (
                self.var_mean(part, dims, correction, keepdim)
                for part in (self.real(x), self.imag(x))
            )
            return self.add(a[0], b[0]), self.complex(a[1], b[1])
        mean, deviations, _ = self.welford(x, dims, keepdim)
        count = math.prod(x.shape[axis] for axis in dims)
        return self.quotient(deviations, builtins.max(count - correction, 0)), mean

    def var(self, x: Estimate, dims: Axes, correction: int, keepdim: bool) -> Estimate:
        return self.var_mean(x, dims, correction, keepdim)[0]

    def _locate(
        self, x: Estimate, dim: int | None, keepdim: bool, top: bool
    ) -> Estimate:
        dims = range(len(x.shape)) if dim is None else [dim]
        return _kept(folds.locate(_rows(_real(x), dims), top), dims, keepdim)

    argmax = functools.partialmethod(_locate, top=True)
    argmin = functools.partialmethod(_locate, top=False)

    # Order.

    def cumsum(self, x: Estimate, dim: int) -> Estimate:
        return _restored(folds.total(_rows(_accumulated(x), [dim]), folds.scan), dim)

    def scan(
        self, xs: Sequence[Estimate], identities: Any, combiner: Any, dim: int
    ) -> tuple[Estimate, ...]:
        """`combiner` takes estimates. The bound is that of one order, from the left."""
        rows = [_rows(_widened(x), [dim]) for x in xs]
        steps = [
            [self.full(x.shape[:-1], n, x.dtype) for x, n in zip(rows, identities)]
        ]
        for place in range(rows[0].shape[-1]):
            items = (self.select(x, place, len(x.shape) - 1) for x in rows)
            steps.append(combiner(*steps[-1], *items))
        return tuple(
            _joined(states, lambda *vs: np.stack(vs, dim)) for states in zip(*steps[1:])
        )

    def logcumsumexp(self, x: Estimate, dim: int) -> Estimate:
        def add(a: Estimate, b: Estimate) -> list[Estimate]:
            pair = _joined([a, b], lambda *vs: np.stack(vs))
            return [self.logsumexp(pair, [0], False)]

        return self.scan([_floated(x)], [-math.inf], add, dim)[0]

    def bincount(self, index: Estimate, size: int, weights: Any = None) -> Estimate:
        terms = self.full(index.shape, 1, DataType.Int) if weights is None else weights
        return self.index_reduce(
            self.full([size], 0, terms.dtype), index, terms, 0, "sum"
        )

    def cumprod(self, x: Estimate, dim: int) -> Estimate:
        rows = _rows(_accumulated(_real(x)), [dim])
        return _restored(folds.product(rows, folds.scan), dim)

    def cummax(self, x: Estimate, dim: int) -> Estimate:
        rows = _rows(_widened(_real(x)), [dim])
        return _restored(folds.extreme(rows, folds.scan, np.maximum), dim)

    def cummin(self, x: Estimate, dim: int) -> Estimate:
        rows = _rows(_widened(_real(x)), [dim])
        return _restored(folds.extreme(rows, folds.scan, np.minimum), dim)

    def sort(
        self, x: Estimate, dim: int, descending: bool, index_dtype: DataType
    ) -> Pair:
        values, indices = folds.sort(_rows(_real(x), [dim]), descending)
        return _restored(values, dim), _restored(cast(indices, index_dtype), dim)

    def argsort(self, x: Estimate, *options: Any, **keywords: Any) -> Estimate:
        return self.sort(x, *options, **keywords)[1]

    def topk(
        self, x: Estimate, k: Operand, dim: int, largest: bool, index_dtype: DataType
    ) -> Pair:
        if not 0 <= as_int(k) <= x.shape[dim]:
            raise ValueError("k is out of range")
        first = self.iota(k, 0, 1, DataType.Int)
        values, indices = self.sort(x, dim, largest, index_dtype)
        return self.index_select(values, first, dim), self.index_select(
            indices, first, dim
        )

    # Indexing.

    def take_along_axis(self, x: Estimate, index: Estimate, dim: int) -> Estimate:
        taken = x.moved(lambda v: np.take_along_axis(v, index.value.astype(int), dim))
        return _doubting(taken, index.unknown)

    def _corner(self, index: Estimate, whole: int | None) -> tuple[builtins.slice, ...]:
        ends = (None if axis == whole else n for axis, n in enumerate(index.shape))
        return tuple(map(builtins.slice, ends))

    def gather(self, x: Estimate, index: Estimate, dim: int) -> Estimate:
        corner = x.moved(lambda v: v[self._corner(index, dim)])
        return self.take_along_axis(corner, index, dim)

    def index_select(self, x: Estimate, index: Estimate, dim: int) -> Estimate:
        taken = x.moved(lambda v: v.take(index.value.astype(int), dim))
        trailing = (1,) * (len(x.shape) - dim - 1)
        return _doubting(taken, index.unknown.reshape(index.shape + trailing))

    take = index_select

    def embedding_fwd(self, index: Estimate, weight: Estimate) -> Estimate:
        return self.index_select(weight, index, 0)

    def select(self, x: Estimate, index: Operand, dim: int) -> Estimate:
        if not -x.shape[dim] <= as_int(index) < x.shape[dim]:
            raise IndexError("the index is out of range")
        return x.moved(lambda v: v.take(as_int(index), dim))

    def scatter(self, x: Estimate, index: Estimate, src: Operand, dim: int) -> Estimate:
        source = cast(src, x.dtype)
        source = self.expand(source, index.shape) if source.is_scalar else source
        # The last of equal indices wins.
        writer = np.full(x.shape, -1)
        places = list(np.indices(index.shape, sparse=True))
        places[dim] = index.value.astype(int)
        numbers = np.arange(index.value.size).reshape(index.shape)
        np.maximum.at(writer, tuple(places), numbers)

        def write(old: Values, new: Values) -> Values:
            result = old.copy()
            result[writer >= 0] = new[self._corner(index, None)].ravel()[
                writer[writer >= 0]
            ]
            return result

        return _doubting(_joined([x, source], write), index.unknown.any())

    # Compositions.

    def _shifted(self, x: Estimate, dims: Axes) -> Pair:
        """`x` less its peak, and the sum of that one's exponentials."""
        peak = self.max(_floated(x), dims, True)
        shifted = self.sub(_floated(x), peak)
        return shifted, self.sum(self.exp(shifted), dims, True)

    def softmax(self, x: Estimate, dim: int) -> Estimate:
        shifted, total = self._shifted(x, [dim])
        return self.product(self.exp(shifted), self.quotient(1, total))

    def log_softmax(self, x: Estimate, dim: int) -> Estimate:
        shifted, total = self._shifted(x, [dim])
        return self.sub(shifted, self.log(total))

    def logsumexp(self, x: Estimate, dims: Axes, keepdim: bool) -> Estimate:
        if any(x.shape[axis] == 0 for axis in dims or range(len(x.shape))):
            return self.log(self.sum(_floated(x), dims, keepdim))
        peak = self.max(_floated(x), dims, True)
        finite = self.add(peak, self.log(self._shifted(x, dims)[1]))
        result = self._choose(self.isinf(peak), peak, finite)
        return result if keepdim else self.squeeze(result, dims)

    def _affine(self, x: Estimate, dims: Axes, weight: Any, bias: Any) -> Estimate:
        is_new = [axis not in dims for axis in range(len(x.shape))]
        for combine, parameter in ((self.product, weight), (self.add, bias)):
            if parameter is not None:
                x = combine(x, self.broadcast(_real(parameter), is_new))
        return x

    def _standardized(
        self, x: Estimate, dims: Axes, eps: float
    ) -> tuple[Estimate, ...]:
        variance, mean = self.var_mean(_real(x), dims, 0, True)
        scale = self.rsqrt(self.add(variance, eps))
        return self.product(self.sub(x, mean), scale), mean, scale

    def layer_norm(
        self, x: Estimate, weight: Any, bias: Any, eps: float, dims: Axes
    ) -> Estimate:
        return self._affine(self._standardized(x, dims, eps)[0], dims, weight, bias)

    def rms_norm(self, x: Estimate, weight: Any, eps: float, dims: Axes) -> Estimate:
        x = _floated(_real(x))
        scale = self.rsqrt(self.add(self.mean(self.product(x, x), dims, True), eps))
        return self._affine(self.product(x, scale), dims, weight, None)

    def batch_norm(
        self,
        x: Estimate,
        weight: Any,
        bias: Any,
        eps: float,
        channels_last: bool,
        **_: Any,
    ) -> tuple[Estimate, ...]:
        """In training, with no running statistics."""
        channel = len(x.shape) - 1 if channels_last else 1
        dims = [axis for axis in range(len(x.shape)) if axis != channel]
        y, *statistics = self._standardized(x, dims, eps)
        y = self._affine(y, [channel], weight, bias)
        return y, *(self.squeeze(s, dims) for s in statistics)

    def linear(self, x: Estimate, weight: Estimate) -> Estimate:
        if x.dtype is not weight.dtype or x.dtype not in (
            DataType.Float,
            DataType.Double,
        ):
            raise ValueError("the frameworks differ on other types")
        rank = len(x.shape)
        return self.sum(self.product(_kept(x, [rank - 1], True), weight), [rank])

    def matmul(self, x: Estimate, y: Estimate) -> Estimate:
        return self.linear(x, self.permute(y, [1, 0]))


class Evaluation:
    """The results of a case's nodes, in one call."""

    def __init__(self, call: int, is_coarse: bool = False) -> None:
        self.call = call
        self._ops = Reference(is_coarse)
        self._results: dict[int, Any] = {}

    @staticmethod
    def of(case: Case, call: int) -> Evaluation:
        evaluation = Evaluation(call, any(map(_may_narrow, case.nodes.values())))
        for number, node in case.nodes.items():
            evaluation.add(number, node)
        return evaluation

    def __getitem__(self, ref: Ref) -> Any:
        result = self._results[ref.node]
        return result if ref.result is None else result[ref.result]

    def add(self, number: int, node: Node) -> None:
        with np.errstate(all="ignore"):
            if isinstance(node, TensorInput):
                array = data.make(node.dtype, node.calls[self.call]).view()
                self._results[number] = estimate.given(array, node.dtype)
            elif isinstance(node, ScalarInput):
                value = node.calls[self.call]
                self._results[number] = estimate.given(value, node.dtype, True)
            else:
                step = node.map(lambda x: self[x] if isinstance(x, Ref) else x)
                op = getattr(self._ops, step.op)
                self._results[number] = op(*step.arguments, **step.keywords)


def _drops_a_norm(case: Case) -> bool:
    """Where only its statistics are used, nothing depends on a norm's weights."""
    steps = {n: node for n, node in case.nodes.items() if isinstance(node, Step)}
    used = {ref for step in steps.values() for ref in step.refs()}
    used.update(output.ref for output in case.outputs)
    return any(
        step.op in ("batch_norm", "instance_norm") and Ref(number, 0) not in used
        for number, step in steps.items()
    )


def _may_drop_a_part(case: Case) -> bool:
    """Where one part of a number is taken, the ops behind the other may be unused."""
    steps = [node for node in case.nodes.values() if isinstance(node, Step)]
    return any(
        isinstance(case.nodes[ref.node], Step)
        for step in steps
        if step.op in ("real", "imag", "isreal")
        for ref in step.refs()
    )


def refused_call(case: Case) -> Case | None:
    """The case with its misfit, if the fusion is not defined for those inputs."""
    if _drops_a_norm(case) or _may_drop_a_part(case):
        return None
    if changed := case.with_misfit():
        try:
            Evaluation.of(changed, 0)
        except IndexError:
            # An index is only checked where its element is needed.
            return None
        except ValueError:
            return changed
    return None


def _may_narrow(node: Node) -> bool:
    """Only an op whose result is later rounded to 16 bits or fewer is coarse."""
    if not isinstance(node, Step):
        return False
    types = (x for x in node.arguments if isinstance(x, DataType))
    is_write = node.op.startswith(("scatter", "index_copy", "index_reduce"))
    return is_write or any(dtypes.compute_type(t) is not t for t in types)
