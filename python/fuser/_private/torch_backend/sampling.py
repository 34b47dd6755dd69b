# The ATen ops that draw random numbers.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""These cannot be rehearsed, since that would advance PyTorch's generator. So each
checks its own parameters, and leaves those that eager refuses to PyTorch."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import fx

from fuser._private import dtypes
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import IN_NARROW_OP, INEXACT, value_of
from fuser._private.torch_backend.registry import LOWERINGS, REDUCTIONS, Context, lowers
from fuser._private.values import Tensor

aten = torch.ops.aten
_EMPTY = (
    aten.empty,
    aten.empty_like,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
)
# These take only the shape and the type of their first operand.
_FILLS = (
    aten.bernoulli.p,
    aten.bernoulli.Tensor,
    aten.exponential.default,
    aten.normal_functional.default,
    aten.uniform.default,
    getattr(aten.random, "from"),
    aten.random.to,
    aten.copy.default,
    aten.full_like.default,
    aten.ones_like.default,
    aten.zeros_like.default,
)
# PyTorch's indices of categories must be exact in a float32.
_MOST_CATEGORIES = 2**24


def _need(is_valid: Any, generator: Any = None) -> None:
    if generator is not None:
        raise DefinitionError("it has a generator of its own")
    if not is_valid:
        raise DefinitionError(
            "its parameters are not constants that are known to be valid"
        )


def _is_between(x: Any, low: float, high: float) -> bool:
    return isinstance(x, int | float) and low <= x <= high


@lowers("empty.memory_format empty_strided.default")
def _empty(c: Context, shape: Any, *strides: Any, **placement: Any) -> Any:
    return c.ops.full(shape, 0, c.dtype)


lowers("empty_like.default")(lambda c, x, **_: _empty(c, x.shape))
lowers("new_empty.default new_empty_strided.default")(
    lambda c, x, *args, **_: _empty(c, *args)
)


def obstacle(node: fx.Node) -> str | None:
    """An empty tensor joins a fusion only if it then needs no memory."""
    if getattr(node.target, "overloadpacket", None) not in _EMPTY:
        return None
    is_filled = all(x.target in _FILLS and node not in x.args[1:] for x in node.users)
    return (
        None if is_filled and layouts.is_dense(value_of(node)) else "it needs no kernel"
    )


lowers("rand.default")(lambda c, shape, **_: c.ops.uniform(0, 1, shape, dtype=c.dtype))
lowers("randn.default")(lambda c, shape, **_: c.ops.normal(0, 1, shape, dtype=c.dtype))
lowers("rand_like.default")(lambda c, x, **_: _uniform(c, x))
lowers("randn_like.default")(lambda c, x, **_: _normal_like(c, x))


@lowers("uniform.default")
def _uniform(
    c: Context, x: Any, low: Any = 0, high: Any = 1, generator: Any = None
) -> Any:
    _need(dtypes.is_float(c.dtype), generator)
    most = torch.finfo(c.result.dtype).max
    _need(_is_between(low, -most, most) and _is_between(high, low, most + min(low, 0)))
    return c.ops.uniform(c.convert(low), c.convert(high), x.shape, dtype=c.dtype)


@lowers("normal.float_float")
def _normal(
    c: Context, mean: Any, std: Any, shape: Any, generator: Any = None, **placement: Any
) -> Any:
    _need(isinstance(std, Tensor) or _is_between(std, 0, math.inf), generator)
    if isinstance(std, Tensor):
        std = c.require(std, std >= 0, "normal expects all elements of std >= 0.0")
    return c.ops.normal(mean, std, shape, dtype=c.dtype)


@lowers("normal_functional.default")
def _normal_like(
    c: Context, x: Any, mean: Any = 0, std: Any = 1, generator: Any = None
) -> Any:
    return _normal(c, mean, std, x.shape, generator)


@lowers("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def _normal_about(c: Context, mean: Any, std: Any = 1, generator: Any = None) -> Any:
    return _normal(c, mean, std, c.ops.add(mean, std).shape, generator)


@lowers("exponential.default")
def _exponential(c: Context, x: Any, lambd: Any = 1, generator: Any = None) -> Any:
    _need(_is_between(lambd, 0, math.inf) and lambd != 0, generator)
    return c.ops.exponential(lambd, x.shape, dtype=c.dtype)


@lowers("bernoulli.default bernoulli.p bernoulli.Tensor")
def _bernoulli(c: Context, x: Any, p: Any = None, generator: Any = None) -> Any:
    p = x if p is None else p
    if not isinstance(p, Tensor):
        _need(_is_between(p, 0, 1), generator)
        return c.ops.bernoulli(p, x.shape)
    _need(dtypes.is_float(p.dtype), generator)
    p = c.require(p, (p >= 0) & (p <= 1), "a probability must be between 0 and 1")
    return c.ops.bernoulli(c.ops.expand(p, x.shape), x.shape)


@lowers("randint.low")
def _randint(c: Context, low: Any, high: Any, shape: Any, **options: Any) -> Any:
    _need(not dtypes.is_float(c.dtype) and high is not None, options.get("generator"))
    least, most = dtypes.integer_range(c.dtype)
    is_inside = _is_between(low, least, most) and _is_between(high, least, most + 1)
    _need(is_inside or c.dtype is DataType.Int)
    return c.ops.randint(low, high, shape, dtype=c.dtype)


lowers("randint.default")(lambda c, *args, **options: _randint(c, 0, *args, **options))
lowers("randint_like.default random.to")(
    lambda c, x, high, **options: _randint(c, 0, high, x.shape, **options)
)
lowers("randint_like.low_dtype random.from")(
    lambda c, x, low, high, **options: _randint(c, low, high, x.shape, **options)
)


def _draw_with_replacement(c: Context, x: Tensor, peak: Tensor, count: int) -> Any:
    """Searches the running sums. Those of integers are exact, so that a category of
    weight 0 is never drawn."""
    share = c.cast(x, DataType.Double) / peak
    weights = c.cast(c.ops.ceil(share * (2**62 // _MOST_CATEGORIES)), DataType.Int)
    ends = c.ops.cumsum(weights, -1)
    total = c.slice(ends, -1, -1, None)
    shape = [*list(x.shape)[:-1], count]
    spots = c.cast(
        c.ops.uniform(0, 1, shape, dtype=DataType.Double) * total, ends.dtype
    )
    spots = c.ops.minimum(spots, total - 1)
    return LOWERINGS[aten.searchsorted.Tensor](c, ends, spots, right=True)


@lowers("multinomial.default", REDUCTIONS)
def _multinomial(
    c: Context, x: Any, count: Any, replacement: bool = False, generator: Any = None
) -> Any:
    _need(x.ndim in (1, 2) and _is_between(count, 1, math.inf), generator)
    _need((1 if replacement else count) <= c.traced[0].shape[-1] <= _MOST_CATEGORIES)
    message = "probability tensor contains either `inf`, `nan` or element < 0"
    x = c.require(x, (x >= 0) & (x < math.inf), message)
    message = "invalid multinomial distribution (sum of probabilities <= 0)"
    peak = c.ops.max(x, -1, True)
    if replacement and count > 1:
        drawn = _draw_with_replacement(c, x, peak, count)
    else:
        drawn = c.ops.multinomial(x, count)
    return c.require(drawn, peak > 0, message)


@lowers("native_dropout")
def _dropout(c: Context, x: Any, p: Any, train: Any) -> Any:
    if train is False:
        return x, c.ops.full(x.shape, True, DataType.Bool)
    if not isinstance(p, int | float):
        raise DefinitionError("the probability is not a constant")
    keep = c.ops.uniform(0, 1, x.shape) >= p
    return x * keep * (1 / (1 - p) if p < 1 else 0), keep


def relax_races(graph: fx.Graph) -> None:
    """Samplers divide weights by exponential draws, and take the largest quotient.

    Where nothing else sees a draw, an error in the quotient's last place is only
    another draw. The exact division would take its slow path for each weight of 0.
    """
    for draw in graph.find_nodes(op="call_function", target=aten.exponential.default):
        for user in draw.users if len(draw.users) == 1 else ():
            if user.target is aten.div.Tensor and user.args[0] is not draw:
                user.meta.update({INEXACT: True, IN_NARROW_OP: True})
