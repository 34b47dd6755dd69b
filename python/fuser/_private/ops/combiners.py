# Reductions and scans with a combiner that the user writes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The combiner is called once, on scalars. The ops that it records are then taken out
of the definition, and become the region of a `fuser.reduce` or a `fuser.scan`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuser._private import builder, dtypes, elements
from fuser._private.dtypes import DataType
from fuser._private.elements import Body, Element
from fuser._private.errors import DefinitionError
from fuser._private.graph import Traced
from fuser._private.ops.reductions import Reduction, reduction
from fuser._private.ops.table import Axes, Number, as_operand, op
from fuser._private.values import ScalarValue, TensorValue, Value, publish


def _as_state(given: Value, dtype: DataType) -> Value:
    if not isinstance(given, ScalarValue) or given.parts:
        raise DefinitionError("the combiner must return real scalars")
    return builder.materialize(builder.cast(given, dtype))


def _trace(combiner: Traced, states: Sequence[Element]) -> list[Element]:
    """Runs the combiner on two tuples of states, and leaves its ops in their body."""
    body, count = states[0].body, len(states) // 2
    graph, location = body.graph, body.graph.location
    nodes, calls = len(graph.nodes), len(graph.calls)
    scalars = [ScalarValue(graph, x.dtype, x.ref) for x in states]
    combiner.parameters = list(map(publish, scalars))

    given = combiner.function(*combiner.parameters)
    combiner.results = list(given) if isinstance(given, tuple | list) else [given]
    if len(combiner.results) != count:
        raise DefinitionError(
            f"the combiner must return {count} states, not {len(combiner.results)}"
        )
    results = [
        _as_state(as_operand(graph, x), state.dtype)
        for x, state in zip(combiner.results, states)
    ]

    inside, combiner.calls = graph.take_back(nodes), graph.calls[calls:]
    del graph.calls[calls:]
    graph.location = location
    known = {*scalars, *(x for node in inside for x in node.results)}
    used = {*results, *(x for node in inside for x in node.operands)}
    if not used <= known or any(isinstance(x, TensorValue) for x in known):
        raise DefinitionError("the combiner may use only its arguments and constants")
    body.lines += [line for node in inside for line in node.text.split("\n")]
    return [Element(body, x.ref, x.dtype) for x in results]


def _constants(identities: Sequence[Number], args: Sequence[TensorValue]) -> list[Any]:
    numbers: list[Any] = [getattr(x, "constant", None) for x in identities]
    if not args or len(numbers) != len(args) or None in numbers:
        raise DefinitionError("expected tensors, and a constant identity for each")
    return numbers


@reduction
def reduce(
    args: Sequence[TensorValue],
    identities: Sequence[Number],
    combiner: Traced,
    dims: Axes = None,
    keepdim: bool = False,
) -> tuple[TensorValue, ...]:
    """Reduces tuples, each with an element of every tensor. `combiner` takes the
    scalars of two tuples and returns those of one, using `fd.ops`. It must be
    associative and commutative, and `identities` must leave a tuple as it is."""
    numbers = _constants(identities, args)
    shape = builder.common_shape(args)
    plans = [
        Reduction.of(
            builder.stretch(x, shape), dims, keepdim, dtypes.compute_type(x.dtype)
        )
        for x in args
    ]
    results = plans[0].combine_tuples(
        [plan.source for plan in plans], numbers, lambda *xs: _trace(combiner, xs)
    )
    return tuple(map(plans[0].finish, results))


@op("Order")
def scan(
    args: Sequence[TensorValue],
    identities: Sequence[Number],
    combiner: Traced,
    dim: int,
) -> tuple[TensorValue, ...]:
    """The running form of `reduce`, along one axis. `combiner` takes the earlier tuple
    first, and need not be commutative."""
    numbers, shape = _constants(identities, args), builder.common_shape(args)
    (axis,) = builder.axes_of([dim], len(shape))
    inputs = [
        builder.cast(builder.stretch(x, shape), dtypes.compute_type(x.dtype))
        for x in args
    ]
    body = Body(inputs[0].graph)
    combined = _trace(combiner, [body.argument(x.dtype) for x in (*inputs, *inputs)])
    results = [TensorValue(x.graph, x.dtype, x.sizes) for x in inputs]
    literals = (elements.literal(n, x.dtype) for n, x in zip(numbers, inputs))
    refs, types = (
        ", ".join(getattr(x, name) for x in inputs) for name in ("ref", "type")
    )
    text = f"fuser.scan {refs} axis {axis} identity [{', '.join(literals)}]"
    text += f" : {types} -> {types} {body.region(*combined)}"
    inputs[0].graph.add(text, *results)
    return tuple(results)
