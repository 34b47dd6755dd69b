# Depthwise convolutions with small filters, and their gradients.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from fuser._private import builder, dtypes
from fuser._private.elements import Element
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import value_of
from fuser._private.torch_backend.registry import REDUCTIONS, Context, lowers
from fuser._private.torch_backend.windows.taps import (
    Window,
    along,
    check_taps,
    constants,
    floats_of,
    read_taps,
    wide,
    windows_of,
)
from fuser._private.values import TensorValue, publish

# A thread keeps several vectors for each sum of a gradient; more would spill registers.
_MAX_SUMS = 9


def guard_filters(graph: fx.Graph) -> None:
    """A depthwise filter is written out, so its shape must be constant. A model's is."""
    convolution = torch.ops.aten.convolution.default
    for node in graph.find_nodes(op="call_function", target=convolution):
        filters = value_of(node.args[1])
        if layouts.static_shape(filters)[1] == 1:
            for size in (*filters.shape, fx.node.map_arg(node.args[-1], value_of)):
                layouts.guard_size(size)


def depthwise_windows(
    x: torch.Tensor,
    weight: torch.Tensor,
    step: Any,
    padding: Any,
    dilation: Any,
    *rest: Any,
) -> list[Window]:
    """From a convolution's traced arguments. Refuses what cuDNN does better."""
    is_transposed, _, groups = rest
    channels, inner, *size = layouts.static_shape(weight)
    if (
        is_transposed
        or inner != 1
        or channels == 1
        or [channels] != constants(groups, 1)
    ):
        raise DefinitionError("it is not depthwise")
    # With the channels innermost, each lane would load a filter of its own.
    if layouts.example_of(x)[1][-1] != 1:
        raise DefinitionError("its last axis is not contiguous")
    if -1 in size:
        raise DefinitionError("the window is not a constant")
    check_taps(math.prod(size))
    return windows_of(weight.ndim, len(size), size, step, padding, dilation)


def _filter_taps(weight: TensorValue) -> list[TensorValue]:
    """Each element of the filters, as a tensor along the input's channels."""
    weight = builder.permute(weight, [1, 0, *range(2, weight.rank)])
    return [
        builder.window(weight, {axis: (k, 1, 1) for axis, k in enumerate(place, 2)})
        for place in itertools.product(*map(range, weight.static_shape[2:]))
    ]


def _dot(start: Any, taps: Sequence[TensorValue], weights: Sequence[Any]) -> Any:
    def add(result: Element, *given: Element) -> Element:
        result = wide(result)
        for tap, weight in zip(given, given[len(taps) :]):
            result = wide(weight).fma(wide(tap), result)
        return result

    return publish(builder.apply(add, start, *taps, *weights))


def _zero(x: TensorValue) -> Any:
    return builder.constant(x.graph, 0, dtypes.compute_type(x.dtype))


@lowers("convolution.default")
def _convolution(c: Context, x: Any, weight: Any, bias: Any, *how: Any) -> Any:
    windows = depthwise_windows(*c.traced[:2], *how)
    if any(y is not None and y.dtype is not x.dtype for y in (weight, bias)):
        raise DefinitionError("its operands differ in type")
    x = floats_of(x)
    start = _zero(x) if bias is None else along(bias._value, 1, x.rank)
    return _dot(start, read_taps(x, windows), _filter_taps(weight._value))


def _input_gradient(
    grad: TensorValue, x: TensorValue, weight: TensorValue, windows: Sequence[Window]
) -> Any:
    """With a step of 1, it is a convolution with the filters reversed."""
    back = [
        Window(w.axis, w.size, 1, w.span - 1 - w.padding, w.dilation) for w in windows
    ]
    return _dot(_zero(x), read_taps(grad, back), _filter_taps(weight)[::-1])


@lowers("convolution_backward.default", REDUCTIONS)
def _convolution_backward(
    c: Context, grad: Any, x: Any, weight: Any, *rest: Any
) -> Any:
    _bias_shape, *how, _wanted = rest
    windows = depthwise_windows(*c.traced[1:3], *how)
    if any(w.step > 1 for w in windows):
        raise DefinitionError("its windows have a step")
    if math.prod(w.size for w in windows) > _MAX_SUMS:
        raise DefinitionError(f"its filters have more than {_MAX_SUMS} elements")
    grad, x, weight = floats_of(grad), x._value, weight._value
    others = [0, *range(2, x.rank)]
    terms = [
        builder.apply(lambda g, y: wide(g) * wide(y), grad, tap)
        for tap in read_taps(x, windows)
    ]
    terms.append(builder.cast(grad, terms[0].dtype))
    # One reduction of them all reads the operands once, however many taps there are.
    *sums, bias = builder.reduce(
        terms,
        [0] * len(terms),
        lambda *parts: list(map(builder.add, parts, parts[len(terms) :])),
        others,
    )
    by_tap = builder.reshape(builder.cat(sums), [len(sums), weight.size(0)])
    return (
        _input_gradient(grad, x, weight, windows),
        publish(builder.reshape(builder.permute(by_tap, [1, 0]), weight.sizes)),
        publish(bias),
    )
