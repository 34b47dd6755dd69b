# The ops that draw random numbers.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Each op is a formula of the 32-bit words of Philox4x32-10, which depend only on a
seed, an offset and the element's position. With a seed for each row, a row's numbers
do not depend on its place in the batch, as a server that batches requests needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fuser._private import builder, dtypes, frameworks, sizes
from fuser._private.dtypes import DataType, Kind
from fuser._private.elements import Element, select
from fuser._private.errors import DefinitionError
from fuser._private.graph import Graph
from fuser._private.ops import reductions
from fuser._private.ops.elementwise import estimate
from fuser._private.ops.table import Operand, op
from fuser._private.values import Size, TensorValue, Value

GROUP = "Random"
# The constants of Philox4x32-10, which `fuser.random` has too.
_WORDS, _ROUNDS = 4, 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
# One word divides among up to so many integers with a bias below 2^-12.
_FEW_INTEGERS = 2**20


def _halves(x: Element) -> list[Element]:
    return [half.to(DataType.UInt32) for half in (x, x >> 32)]


def _philox(seed: Element, offset: Element, block: Element, which: Element) -> Element:
    key, words = _halves(seed), [*_halves(offset), *_halves(block)]
    for _ in range(_ROUNDS):
        (low0, high0), (low2, high2) = (
            _halves(word.to(DataType.UInt64) * multiplier)
            for word, multiplier in zip(words[::2], _MULTIPLIERS)
        )
        words = [high2 ^ words[1] ^ key[0], low2, high0 ^ words[3] ^ key[1], low0]
        key = [word + step for word, step in zip(key, _KEY_STEPS)]
    result = words[0]
    for place in range(1, _WORDS):
        result = select(which.eq(place), words[place], result)
    return result


def _rank(x: Value) -> int:
    return x.rank if isinstance(x, TensorValue) else 0


def _reshaped(x: TensorValue, shape: Sequence[Size]) -> TensorValue:
    return builder.view("reshape", x, f"to {sizes.spell(shape)}", shape)


def _words_by_row(shape: Sequence[Size], seed: Value, offset: Value) -> TensorValue:
    """Each row is what `fuser.random` would give for its seed and offset alone."""
    graph, rank = seed.graph, max(_rank(seed), _rank(offset))
    rows, count = shape[:rank], sizes.product(shape[rank:])
    length = sizes.floor_divide(sizes.add(count, _WORDS - 1), _WORDS)

    def spread(x: Value) -> Value:
        if not isinstance(x, TensorValue):
            return x
        return builder.broadcast(x, range(x.rank, rank + 2))

    # The words of a block have an axis of their own, so that they share its rounds.
    places = [builder.iota(graph, [*rows, length, _WORDS], rank + i) for i in (0, 1)]
    words = builder.apply(_philox, spread(seed), spread(offset), *places)
    words = _reshaped(words, [*rows, sizes.mul(length, _WORDS)])
    return _reshaped(builder.window(words, {rank: (0, count, 1)}), shape)


def _words(shape: Sequence[Size], seed: Value, offset: Value) -> TensorValue:
    if _rank(seed) or _rank(offset):
        return _words_by_row(shape, seed, offset)
    seed, offset = map(builder.materialize, (seed, offset))
    syntax = (
        f"fuser.random {{}} seed {seed.ref} offset {offset.ref} "
        f": ({seed.type}, {offset.type}) ->"
    )
    return builder.source(seed.graph, DataType.UInt32, shape, syntax)


class _Stream(NamedTuple):
    """The random words of one op."""

    shape: Sequence[Size]
    seed: Value
    offset: Value

    @staticmethod
    def of(
        graph: Graph, shape: Sequence[Size], seed: Value | None, offset: Value | None
    ) -> _Stream:
        if seed is None and offset is None:
            seed = graph.once(_Stream, lambda: _declare_seed(graph))
            return _Stream(shape, seed, builder.constant(graph, graph.count("random")))
        if seed is None or offset is None:
            raise DefinitionError("give both `rng_seed` and `rng_offset`, or neither")
        for word in (seed, offset):
            if dtypes.kind(word.dtype) is not Kind.INTEGER or _rank(word) > len(shape):
                raise DefinitionError(
                    "a seed or offset is an integer scalar, or an integer tensor with "
                    "the leading axes of the result"
                )
        return _Stream(shape, *(builder.cast(x, DataType.Int) for x in (seed, offset)))

    def words(self, count: int) -> list[TensorValue]:
        """Each further word of an element comes from a far offset."""
        offsets = (
            builder.apply(lambda x, far=number << 62: x ^ far, self.offset)
            for number in range(1, count)
        )
        return [_words(self.shape, self.seed, x) for x in (self.offset, *offsets)]


def _declare_seed(graph: Graph) -> Value:
    # In device memory, so that a replayed CUDA graph draws new numbers.
    seed = TensorValue(graph, DataType.Int, [])
    graph.add_argument(seed, None, frameworks.draw_seed)
    return seed


def _unit(*words: Element) -> Element:
    """A float in [0, 1), with as many random bits as it has digits."""
    if len(words) == 1:
        return (words[0] >> 8).to(DataType.Float) * 2.0**-24
    high, low = (word.to(DataType.UInt64) for word in words)
    return (high << 21 | low >> 11).to(DataType.Double) * 2.0**-53


def _words_per_float(dtype: DataType) -> int:
    if not dtypes.is_float(dtype):
        raise DefinitionError(f"random numbers are floats, and not {dtype}")
    return 2 if dtype is DataType.Double else 1


@op(GROUP)
def uniform(
    minval: Operand,
    maxval: Operand,
    shape: Sequence[Size],
    *,
    rng_seed: Operand | None = None,
    rng_offset: Operand | None = None,
    dtype: DataType = DataType.Float,
) -> TensorValue:
    """Random numbers from `minval` up to, and without, `maxval`."""
    stream = _Stream.of(minval.graph, shape, rng_seed, rng_offset)
    wide = dtypes.compute_type(dtype)

    def formula(low: Element, high: Element, *words: Element) -> Element:
        number = (low + _unit(*words) * (high - low)).to(dtype)
        return select(number.to(wide).eq(high), low.to(dtype), number)

    bounds = (builder.cast(x, wide) for x in (minval, maxval))
    return builder.apply(formula, *bounds, *stream.words(_words_per_float(dtype)))


@op(GROUP)
def normal(
    mean: Operand,
    std: Operand,
    shape: Sequence[Size],
    *,
    rng_seed: Operand | None = None,
    rng_offset: Operand | None = None,
    dtype: DataType = DataType.Float,
) -> TensorValue:
    """Normally distributed random numbers."""
    stream = _Stream.of(mean.graph, shape, rng_seed, rng_offset)
    count = _words_per_float(dtype)

    def box_muller(center: Element, spread: Element, *words: Element) -> Element:
        radius = ((1 - _unit(*words[:count])).math("log") * -2).math("sqrt")
        cosine = (_unit(*words[count:]) * math.tau).math("cos")
        return (center + spread * radius * cosine).to(dtype)

    moments = (builder.cast(x, dtypes.compute_type(dtype)) for x in (mean, std))
    return builder.apply(box_muller, *moments, *stream.words(2 * count))


@op(GROUP)
def rand_like(arg: TensorValue) -> TensorValue:
    """`uniform` from 0 to 1, with the shape and type of `arg`."""
    zero, one = (builder.constant(arg.graph, number) for number in (0, 1))
    return uniform(zero, one, arg.sizes, dtype=arg.dtype)


@op(GROUP)
def randn_like(arg: TensorValue) -> TensorValue:
    """The standard `normal`, with the shape and type of `arg`."""
    zero, one = (builder.constant(arg.graph, number) for number in (0, 1))
    return normal(zero, one, arg.sizes, dtype=arg.dtype)


def _standard_exponential(*words: Element) -> Element:
    """It is never 0, and has all its digits near 0, where the least of many lies."""
    if len(words) > 1:
        return -(-_unit(*words).maximum(2.0**-54)).math("log1p")
    # The factor keeps the largest word below 1.
    v = words[0].to(DataType.Float).fma(2.0**-32 - 2.0**-56, 2.0**-33)
    # The quick logarithm is good only to 2^-22 of 1. Below 2^-7, a series is better.
    far = (1 - v).op("math.log2", flags="afn") * -math.log(2)
    return select(v < 2.0**-7, v.fma(v * 0.5, v), far)


@op(GROUP)
def exponential(
    rate: Operand,
    shape: Sequence[Size],
    *,
    rng_seed: Operand | None = None,
    rng_offset: Operand | None = None,
    dtype: DataType = DataType.Float,
) -> TensorValue:
    """Positive, exponentially distributed random numbers, with the mean `1 / rate`."""
    stream = _Stream.of(rate.graph, shape, rng_seed, rng_offset)

    def formula(divisor: Element, *words: Element) -> Element:
        number = _standard_exponential(*words)
        number = number if divisor.constant == 1 else number.over(divisor)
        return (number.maximum(2.0**-24) if dtype is DataType.Half else number).to(
            dtype
        )

    words = stream.words(_words_per_float(dtype))
    return builder.apply(
        formula, builder.cast(rate, dtypes.compute_type(dtype)), *words
    )


@op(GROUP)
def bernoulli(
    probability: Operand,
    shape: Sequence[Size],
    *,
    rng_seed: Operand | None = None,
    rng_offset: Operand | None = None,
) -> TensorValue:
    """Random bools, each true with that probability."""
    stream = _Stream.of(probability.graph, shape, rng_seed, rng_offset)
    chance = builder.cast(probability, DataType.Float)
    return builder.apply(lambda p, word: _unit(word) < p, chance, *stream.words(1))


@op(GROUP)
def randint(
    graph: Graph,
    low: Size,
    high: Size,
    shape: Sequence[Size],
    *,
    rng_seed: Operand | None = None,
    rng_offset: Operand | None = None,
    dtype: DataType = DataType.Int,
) -> TensorValue:
    """Random integers from `low` up to, and without, `high`."""
    stream = _Stream.of(graph, shape, rng_seed, rng_offset)
    message = "`high` must be at least {0}, which is `low` + 1, but is {1}"
    sizes.check(graph, sizes.add(low, 1), "le", high, message)
    is_few = (
        isinstance(low, int) and isinstance(high, int) and high - low <= _FEW_INTEGERS
    )

    def formula(first: Element, end: Element, *words: Element) -> Element:
        count, *wide = (x.to(DataType.UInt64) for x in (end - first, *words))
        step = wide[0] * count >> 32 if is_few else (wide[0] << 32 | wide[1]) % count
        return (first + step).to(dtype)

    bounds = (builder.as_scalar(graph, x) for x in (low, high))
    return builder.apply(formula, *bounds, *stream.words(1 if is_few else 2))


@op(GROUP)
def multinomial(
    weights: TensorValue,
    num_samples: int = 1,
    *,
    rng_seed: Operand | None = None,
    rng_offset: Operand | None = None,
) -> TensorValue:
    """Distinct indices along the last axis, each drawn in proportion to its weight.
    The weights must be finite and not negative."""
    if not weights.rank or not dtypes.is_float(weights.dtype):
        raise DefinitionError(f"expected floats with an axis, but got {weights}")
    graph = weights.graph
    stream = _Stream.of(graph, weights.sizes, rng_seed, rng_offset)
    # The indices run a race, each at a random speed in proportion to its weight.
    speeds = estimate(weights, builder.apply(_standard_exponential, *stream.words(1)))
    if num_samples == 1:
        return reductions.argmax(speeds, -1, keepdim=True)
    return reductions.topk(speeds, builder.constant(graph, num_samples))[1]
