# The statements that the programs are made of.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A step writes one expression of the current tensor `y`. It may write one that PyTorch
refuses for that tensor, and then another step is drawn."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fuser_fuzz.speed.program import Input


class Draft:
    """A program so far. `y` has the shape and the strides of its last value."""

    def __init__(self, rng: random.Random, first: Input) -> None:
        self.rng, self.inputs, self.y = rng, [first], first.empty("meta")

    def pick(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def axis(self) -> int:
        """The last axis is the likeliest, as it is in real programs."""
        last = self.y.ndim - 1
        return last if self.rng.random() < 0.35 else self.rng.randint(0, last)

    def axes(self) -> list[int]:
        count = min(self.pick(1, 1, 1, 2, 2, 3), max(self.y.ndim - 1, 1))
        if count == 1:
            return [self.axis()]
        return sorted(self.rng.sample(range(self.y.ndim), count))

    def new(
        self,
        shape: Sequence[int],
        dtype: torch.dtype | None = None,
        order: Sequence[int] | None = None,
        limit: int = 2,
    ) -> str:
        order = range(len(shape)) if order is None else order
        self.inputs.append(
            Input(tuple(shape), dtype or self.y.dtype, tuple(order), limit)
        )
        return f"x{len(self.inputs) - 1}"

    def like(self, dtype: torch.dtype | None = None) -> str:
        """A tensor of the same shape, which mostly has the same layout too."""
        order = sorted(range(self.y.ndim), key=lambda axis: -self.y.stride(axis))
        if self.rng.random() < 0.2:
            order.insert(self.rng.randrange(len(order)), order.pop())
        return self.new(self.y.shape, dtype, order)

    def along(self, axes: Sequence[int], dtype: torch.dtype | None = None) -> str:
        """A tensor that has only these axes, and is broadcast along the others."""
        shape = [n if axis in axes else 1 for axis, n in enumerate(self.y.shape)]
        return self.new(shape, dtype)

    def cut(self, axis: int, index: str) -> str:
        return f"y[{':, ' * axis}{index}]"


Step = Callable[[Draft], str]
STEPS: dict[str, list[Step]] = defaultdict(list)


def step(kind: str) -> Callable[[Step], Step]:
    def add(function: Step) -> Step:
        STEPS[kind].append(function)
        return function

    return add


@step("pointwise")
def activation(d: Draft) -> str:
    return d.pick(
        *("F.gelu(y)", "F.silu(y)", "y.relu()", "y.tanh()", "y.sigmoid()", "y.sin()"),
        *("F.softplus(y)", "y.square()", "y.abs().log1p()", "y.clamp(-1, 1)"),
    )


@step("pointwise")
def binary(d: Draft) -> str:
    return d.pick("y + {}", "y * {}", "y * F.silu({})", "y.maximum({})").format(
        d.like()
    )


@step("pointwise")
def broadcast(d: Draft) -> str:
    form = d.pick("y + {}", "y * {}", "y * {}.sigmoid()", "y / ({}.abs() + 1).sqrt()")
    return form.format(d.along(d.axes()))


@step("pointwise")
def mask(d: Draft) -> str:
    where = d.pick(d.like, lambda dtype: d.along(d.axes(), dtype))(torch.bool)
    return f"y.masked_fill({where}, -4.0)"


@step("pointwise")
def cast(d: Draft) -> str:
    return "(y * 0.5).bfloat16()" if d.y.dtype is torch.float32 else "y.float() + 1"


@step("layout")
def transpose(d: Draft) -> str:
    order = d.rng.sample(range(d.y.ndim), d.y.ndim)
    return f"y.permute({order})" + d.pick("", ".contiguous()", ".contiguous()")


@step("layout")
def crop(d: Draft) -> str:
    axis = d.axis()
    return d.cut(axis, d.pick("1:", ":-1", "::2", f":{d.y.size(axis) // 2}"))


@step("layout")
def gate(d: Draft) -> str:
    axis = d.axis()
    half = d.y.size(axis) // 2
    low, high = d.pick((f":{half}", f"{half}:"), ("::2", "1::2"))
    return f"{d.cut(axis, low)} * {d.cut(axis, high)}.sigmoid()"


@step("layout")
def join(d: Draft) -> str:
    axis = d.axis()
    if d.rng.random() < 0.3:
        return f"torch.stack([y, {d.like()}], {axis + 1})"
    shape = list(d.y.shape)
    shape[axis] = max(shape[axis] // d.pick(1, 2, 3, 16), 1)
    return f"torch.cat([y, {d.new(shape)}], {axis})"


@step("layout")
def rearrange(d: Draft) -> str:
    axis = d.axis()
    return d.pick(
        f"y.flip({axis})",
        f"y.repeat_interleave(2, {axis})",
        f"y.flatten({axis - 1}, {axis})",
        f"y.unflatten({axis}, (-1, {d.pick(2, 4, 64)})).transpose(1, -2).contiguous()",
        f"F.pad(y, {[0, 0] * (d.y.ndim - 1 - axis) + [d.pick(0, 1), d.pick(1, 3)]})",
    )


@step("reduction")
def reduce(d: Draft) -> str:
    name = d.pick("sum", "sum", "mean", "amax", "var", "logsumexp", "square().sum")
    return f"y.{name}({d.axes()})"


@step("reduction")
def reduce_otherwise(d: Draft) -> str:
    axis = d.axis()
    return d.pick(
        "y.square().mean()",
        f"y.argmax({axis}).to(y.dtype)",
        f"y.norm(dim={axis})",
        f"(y > 0).sum({axis}).to(y.dtype)",
        f"y.unflatten({axis}, (-1, {d.pick(2, 4, 32)})).amax({axis + 1})",
    )


@step("reduction")
def dot(d: Draft) -> str:
    axis = d.axis()
    other = d.like() if d.rng.random() < 0.6 else d.along([axis])
    return d.pick("(y * {}).sum({})", "(y - {}).abs().mean({})").format(other, axis)


@step("normalization")
def softmax(d: Draft) -> str:
    return f"y.{d.pick('softmax', 'log_softmax')}({d.axis()})"


@step("normalization")
def layer_norm(d: Draft) -> str:
    width = [d.y.size(-1)]
    if d.rng.random() < 0.5:
        return f"F.layer_norm(y, {width}, {d.new(width)}, {d.new(width)})"
    return f"y * (y.square().mean(-1, True) + 1e-5).rsqrt() * {d.new(width)}"


@step("normalization")
def standardize(d: Draft) -> str:
    axes = d.axes()
    return d.pick(
        f"(y - y.mean({axes}, True)) * (y.var({axes}, keepdim=True) + 1e-5).rsqrt()",
        f"y / y.abs().amax({axes}, True).clamp(min=1e-3)",
        f"y * y.mean({axes}, True).sigmoid()",
        f"F.normalize(y, dim={axes[0]})",
    )


@step("normalization")
def channel_norm(d: Draft) -> str:
    weight, bias = (d.new(d.y.shape[1:2]) for _ in range(2))
    return d.pick(
        f"F.batch_norm(y, None, None, {weight}, {bias}, True)",
        f"F.group_norm(y, {d.pick(4, 32)}, {weight}, {bias})",
    )


@step("order")
def order(d: Draft) -> str:
    axis = d.axis()
    return d.pick(
        f"y.topk({d.pick(2, 8, 50)}, {axis})[0]",
        f"y.topk({d.pick(2, 8, 50)}, {axis})[0]",
        f"y.sort({axis})[0]",
        f"y.float().cumsum({axis})",
        f"y.float().cumsum({axis})",
    )


@step("index")
def look_up(d: Draft) -> str:
    axis = d.axis()
    size = d.y.size(axis)
    count = math.ceil(size * d.pick(0.25, 1, 1))
    return f"y.index_select({axis}, {d.new([count], torch.int64, limit=size)})"


@step("index")
def gather(d: Draft) -> str:
    axis, shape = d.axis(), list(d.y.shape)
    size = shape[axis]
    shape[axis] = math.ceil(size * d.pick(0.125, 0.5))
    return f"y.gather({axis}, {d.new(shape, torch.int64, limit=size)})"


@step("window")
def shift(d: Draft) -> str:
    axis = d.axis()
    return d.pick(
        f"y.diff(dim={axis})",
        f"y + y.roll({d.pick(1, 3, -8)}, {axis})",
        f"{d.cut(axis, '2:')} + {d.cut(axis, ':-2')} - 2 * {d.cut(axis, '1:-1')}",
    )


@step("window")
def resample(d: Draft) -> str:
    return d.pick(
        *("F.max_pool2d(y, 3, 2, 1)", "F.avg_pool2d(y, 2)", "F.avg_pool2d(y, 3, 1, 1)"),
        *("F.interpolate(y, scale_factor=2)", "F.pad(y, [1, 1, 1, 1], 'reflect')"),
    )
