# Normalizations, written with the other ops as a user would write them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
from collections.abc import Sequence

from fuser._private import builder, dtypes, outputs
from fuser._private.elements import select
from fuser._private.errors import DefinitionError
from fuser._private.ops.elementwise import FUNCTIONS, add, mul, share, sub, terms
from fuser._private.ops.reductions import Reduction, mean
from fuser._private.ops.table import Axes, Operand, op
from fuser._private.values import Size, TensorValue

GROUP = "Compositions"
exp, fma, log, rsqrt = (FUNCTIONS[name] for name in ("exp", "fma", "log", "rsqrt"))


def _over(x: TensorValue, dims: Axes, keepdim: bool = True) -> Reduction:
    return Reduction.of(x, dims, keepdim, dtypes.float_type(x.dtype))


def _kept(combiner: str, x: TensorValue, dims: Axes) -> TensorValue:
    plan = _over(x, dims)
    return plan.finish(plan.combine(combiner, -math.inf if combiner == "max" else None))


def softmax_factors(arg: TensorValue, dim: int) -> tuple[TensorValue, TensorValue]:
    """The exponentials, of which the largest is 1, and the inverse of their sum."""
    weights = exp(sub(arg, _kept("max", arg, [dim])))
    return weights, share(builder.constant(arg.graph, 1), _kept("add", weights, [dim]))


@op(GROUP)
def softmax(arg: TensorValue, dim: int = -1) -> TensorValue:
    """`exp(arg)`, scaled to sum to 1 along `dim`."""
    return mul(*softmax_factors(arg, dim))


@op(GROUP)
def log_softmax(arg: TensorValue, dim: int = -1) -> TensorValue:
    """The logarithm of `softmax`."""
    shifted = sub(arg, _kept("max", arg, [dim]))
    return sub(shifted, log(_kept("add", exp(shifted), [dim])))


@op(GROUP, dim="dims")
def logsumexp(
    arg: TensorValue, dims: Axes = None, keepdim: bool = False
) -> TensorValue:
    """`log(sum(exp(arg)))`, without overflow."""
    plan = _over(arg, dims, keepdim)
    peak = plan.combine("max", -math.inf)
    weights = exp(sub(plan.source, builder.broadcast(peak, plan.axes)))
    total = _over(weights, plan.axes).combine("add")
    # An infinite peak made the sum NaN, and is itself the answer.
    result = builder.apply(
        lambda m, s: select(abs(m).eq(math.inf), m, m + s.math("log")), peak, total
    )
    return plan.finish(result)


def _last_axes(arg: TensorValue, dims: Axes, weight: TensorValue | None) -> list[int]:
    count = weight.rank if weight and weight.rank else 1
    return sorted(builder.axes_of(dims or range(-count, 0), arg.rank))


def _affine(
    x: TensorValue,
    axes: Sequence[int],
    weight: TensorValue | None,
    bias: TensorValue | None,
) -> TensorValue:
    """Scales and shifts. A parameter with one axis for each of `axes` lies on them."""

    def place(parameter: TensorValue) -> TensorValue:
        if parameter.rank != len(axes):
            return parameter
        others = [axis for axis in range(x.rank) if axis not in axes]
        wide = dtypes.compute_type(parameter.dtype)
        return builder.broadcast(builder.cast(parameter, wide), others)

    if weight and bias:
        return fma(x, place(weight), place(bias))
    if weight:
        return mul(x, place(weight))
    return add(x, place(bias)) if bias else x


def _moments(
    x: TensorValue, axes: Sequence[int]
) -> tuple[TensorValue, TensorValue, Size]:
    plan = _over(x, axes)
    average, m2, _ = plan.welford()
    return average, share(m2, builder.as_scalar(x.graph, plan.count)), plan.count


def _standardize(
    x: TensorValue, axes: Sequence[int], average: TensorValue, scale: TensorValue
) -> TensorValue:
    centered = sub(x, builder.broadcast(average, axes))
    return mul(centered, builder.broadcast(scale, axes))


@op(GROUP, dim="dims")
def layer_norm(
    arg: TensorValue,
    weight: TensorValue | None = None,
    bias: TensorValue | None = None,
    eps: Operand = 1e-5,
    dims: Axes = None,
) -> TensorValue:
    """Layer norm through `welford`, by default over the axes of `weight`, or the
    last."""
    axes = _last_axes(arg, dims, weight or bias)
    average, variance, _ = _moments(arg, axes)
    result = _standardize(arg, axes, average, rsqrt(add(variance, eps)))
    return _affine(result, axes, weight, bias)


@op(GROUP, dim="dims")
def rms_norm(
    arg: TensorValue,
    weight: TensorValue | None = None,
    eps: Operand = 1e-6,
    dims: Axes = None,
) -> TensorValue:
    """RMS norm, by default over the axes of `weight`, or the last."""
    axes = _last_axes(arg, dims, weight)
    x = builder.cast(arg, dtypes.float_type(arg.dtype))
    scale = rsqrt(add(mean(terms(x, x), axes), eps))
    return _affine(mul(x, builder.broadcast(scale, axes)), axes, weight, None)


@op(GROUP)
def batch_norm(
    arg: TensorValue,
    weight: TensorValue | None,
    bias: TensorValue | None,
    running_mean: TensorValue | None,
    running_var: TensorValue | None,
    momentum: Operand,
    eps: Operand,
    training: bool,
    channels_last: bool = False,
) -> tuple[TensorValue, TensorValue, TensorValue]:
    """The result, the mean and the inverse deviation. In training it updates the
    running statistics in place."""
    channel = builder.axis_of(-1 if channels_last else 1, arg.rank)
    axes = [axis for axis in range(arg.rank) if axis != channel]
    if training:
        average, variance, count = _moments(arg, axes)
        if running_mean and running_var:
            n = builder.as_scalar(arg.graph, count)
            unbiased = mul(variance, FUNCTIONS["truediv"](n, sub(n, 1)))
            for running, new in ((running_mean, average), (running_var, unbiased)):
                outputs.update(running, FUNCTIONS["lerp"](running, new, momentum))
    elif running_mean and running_var:
        average, variance = running_mean, running_var
    else:
        raise DefinitionError("outside training, give the running statistics")
    scale = rsqrt(add(variance, eps))
    result = _affine(_standardize(arg, axes, average, scale), [channel], weight, bias)
    return result, average, scale
