# The ops that make a tensor from scalars.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
from collections.abc import Sequence

from fuser._private import builder, complex_numbers, dtypes, formulas, sizes
from fuser._private.dtypes import DataType
from fuser._private.elements import Element
from fuser._private.errors import DefinitionError
from fuser._private.graph import Graph
from fuser._private.ops.table import Operand, need_scalar, op
from fuser._private.values import ScalarValue, Size, TensorValue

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
