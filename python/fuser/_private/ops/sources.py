# The ops that make a tensor from scalars.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fuser._private import builder, complex_numbers, dtypes, formulas, frameworks, sizes
from fuser._private.dtypes import DataType, Kind
from fuser._private.elements import Element, select
from fuser._private.errors import DefinitionError
from fuser._private.graph import Graph
from fuser._private.ops.table import Operand, need_scalar, op
from fuser._private.values import ScalarValue, Size, TensorValue, Value

GROUP = "Sources"


@op(GROUP, size="shape")
def full(shape: Sequence[Size], fill_value: Operand, dtype: DataType) -> TensorValue:
    """A tensor of one value."""
    builder.check_element(fill_value, dtype)
    value = complex_numbers.cast(fill_value, dtype)
    if value.parts:
        return complex_numbers.pair(*(builder.full(p, shape) for p in value.parts))
    return builder.full(value, shape)


def _check_steps(start: ScalarValue, step: ScalarValue, dtype: DataType) -> None:
    """Refuses the definition, or else the call, unless the count goes somewhere."""

    def is_bad(first: Element, stride: Element, converted: Element) -> Element:
        is_finite = formulas.is_finite(first) & formulas.is_finite(stride)
        return (~is_finite | converted.eq(0)).to(DataType.Int)

    first, stride = (builder.cast(x, DataType.Double) for x in (start, step))
    converted = builder.cast(step, dtype)
    bad: Size
    if first.constant is None or stride.constant is None:
        bad = sizes.of_scalar(builder.apply(is_bad, first, stride, converted))
    else:
        is_finite = math.isfinite(first.constant) and math.isfinite(stride.constant)
        bad = int(not is_finite or converted.constant == 0)
    message = "the start and the step must be finite, and the step must not be 0"
    sizes.check(step.graph, bad, "eq", 0, message)


@op(GROUP)
def iota(
    graph: Graph,
    length: Size,
    start: Operand | None = None,
    step: Operand | None = None,
    dtype: DataType = DataType.Int,
) -> TensorValue:
    """`start + i * step` for each `i` below `length`; by default, `i`."""
    if dtype is DataType.Bool:
        raise DefinitionError("cannot count in bools")
    first = need_scalar(start or builder.constant(graph, 0), "start")
    stride = need_scalar(step or builder.constant(graph, 1), "step")
    result = builder.iota(graph, [length], 0)
    if (first.constant, stride.constant) != (0, 1):
        wide = DataType.Double if dtypes.is_float(dtype) else DataType.Int
        _check_steps(first, stride, wide)
        operands = (builder.cast(x, wide) for x in (result, first, stride))
        result = builder.apply(lambda i, a, b: i.fma(b, a), *operands)
    return builder.cast(result, dtype)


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
            has_axes = isinstance(word, TensorValue) and word.rank > 0
            if dtypes.kind(word.dtype) is not Kind.INTEGER or has_axes:
                raise DefinitionError(
                    "a seed or offset is an integer scalar or 0-d tensor"
                )
        return _Stream(shape, *(builder.cast(x, DataType.Int) for x in (seed, offset)))

    def words(self, count: int) -> list[TensorValue]:
        """Each further word of an element comes from a far offset."""
        seed = builder.materialize(self.seed)
        results = []
        for number in range(count):
            offset = self.offset
            if number:
                offset = builder.apply(lambda x, far=number << 62: x ^ far, offset)
            offset = builder.materialize(offset)
            syntax = (
                f"fuser.random {{}} seed {seed.ref} offset {offset.ref} "
                f": ({seed.type}, {offset.type}) ->"
            )
            results.append(
                builder.source(seed.graph, DataType.UInt32, self.shape, syntax)
            )
        return results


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
