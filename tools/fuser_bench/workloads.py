# What the benchmark computes, as the users of each system would write it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Each class has `fuser(ops, *inputs)`, `torch(*inputs)` and `jax(*inputs)`. Fuser's
float results are cast to the first input's type by the caller."""

from __future__ import annotations

import dataclasses
import importlib
from typing import Any

import torch
import torch.nn.functional as F


@dataclasses.dataclass
class LazyModule:
    """JAX may be missing, and takes a second to import."""

    module: str

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self.module), name)


jax, jnp = LazyModule("jax"), LazyModule("jax.numpy")
EPS = 1e-5
Shape = tuple[int, ...]


def f32(x: Any) -> Any:
    return x.astype(jnp.float32)


class Workload:
    def shapes(self, shape: Shape) -> list[Shape]:
        """The shapes of all inputs, given that of the first."""
        return [shape]

    #: The inputs that are float32 whatever the first one is.
    wide_inputs: tuple[int, ...] = ()
    #: Python numbers that follow the tensors, for Fuser alone.
    scalars: tuple[int, ...] = ()
    #: The error allowed in a result that cancels to nearly zero.
    absolute_tolerance = 0.0

    def fuser(self, ops: Any, *inputs: Any) -> Any:
        raise NotImplementedError

    def torch(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def jax(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def reference(self, *inputs: Any) -> Any:
        """The oracle, on float64 inputs."""
        return self.torch(*inputs)

    def observe(self, outputs: list[Any], inputs: list[Any]) -> list[Any]:
        """What must match the oracle, where that is not the outputs themselves."""
        return outputs


class BiasGelu(Workload):
    def shapes(self, shape):
        return [shape, shape[-1:]]

    def fuser(self, ops, x, bias):
        return ops.tanh_gelu(x + bias)

    def torch(self, x, bias):
        return F.gelu(x + bias, approximate="tanh")

    def jax(self, x, bias):
        return jax.nn.gelu(f32(x) + f32(bias), approximate=True).astype(x.dtype)


def halves(ops: Any, x: Any) -> tuple[Any, Any]:
    *outer, width = x.shape
    starts, half = [0] * len(outer), width // 2
    return (
        ops.slice(x, [*starts, 0], [*outer, half]),
        ops.slice(x, [*starts, half], [*outer, width]),
    )


class SwiGlu(Workload):
    def fuser(self, ops, x):
        gate, up = halves(ops, x)
        return ops.silu(gate) * up

    def torch(self, x):
        gate, up = x.chunk(2, dim=-1)
        return F.silu(gate) * up

    def jax(self, x):
        gate, up = jnp.split(f32(x), 2, axis=-1)
        return (jax.nn.silu(gate) * up).astype(x.dtype)


class Rotary(Workload):
    def shapes(self, shape):
        return [shape, shape[-2:], shape[-2:]]

    def fuser(self, ops, x, cos, sin):
        first, second = halves(ops, x)
        return x * cos + ops.cat([-second, first], -1) * sin

    def torch(self, x, cos, sin):
        first, second = x.chunk(2, dim=-1)
        return x * cos + torch.cat([-second, first], -1) * sin

    def jax(self, x, cos, sin):
        first, second = jnp.split(f32(x), 2, axis=-1)
        rotated = jnp.concatenate([-second, first], -1)
        return (f32(x) * f32(cos) + rotated * f32(sin)).astype(x.dtype)


class AddTranspose(Workload):
    def shapes(self, shape):
        return [shape, shape[::-1]]

    def fuser(self, ops, x, y):
        return x + ops.permute(y, [1, 0])

    def torch(self, x, y):
        return x + y.T

    jax = torch


@dataclasses.dataclass
class Sum(Workload):
    axes: Shape

    def fuser(self, ops, x):
        return ops.sum(x, self.axes)

    def torch(self, x):
        return x.sum(self.axes)

    def jax(self, x):
        return f32(x).sum(self.axes).astype(x.dtype)


@dataclasses.dataclass
class VarMean(Workload):
    axes: Shape
    # The mean of many normal values is far smaller than they are.
    absolute_tolerance = 1e-6

    def fuser(self, ops, x):
        return ops.var_mean(x, self.axes)

    def torch(self, x):
        return torch.var_mean(x, self.axes)

    def jax(self, x):
        results = f32(x).var(self.axes, ddof=1), f32(x).mean(self.axes)
        return tuple(result.astype(x.dtype) for result in results)


class Argmax(Workload):
    def fuser(self, ops, x):
        return ops.argmax(x, -1)

    def torch(self, x):
        return x.argmax(-1)

    jax = torch


class LogSumExp(Workload):
    def fuser(self, ops, x):
        return ops.logsumexp(x, -1)

    def torch(self, x):
        return torch.logsumexp(x, -1)

    def jax(self, x):
        return jax.nn.logsumexp(f32(x), -1).astype(x.dtype)


def standardize(x: Any, axes: Any) -> Any:
    x = f32(x)
    variance = x.var(axes, keepdims=True)
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(variance + EPS)


class LayerNorm(Workload):
    def shapes(self, shape):
        return [shape, shape[-1:], shape[-1:]]

    def fuser(self, ops, x, weight, bias):
        return ops.layer_norm(x, weight, bias, EPS)

    def torch(self, x, weight, bias):
        return F.layer_norm(x, weight.shape, weight, bias, EPS)

    def jax(self, x, weight, bias):
        return (standardize(x, -1) * f32(weight) + f32(bias)).astype(x.dtype)


class RmsNorm(Workload):
    def shapes(self, shape):
        return [shape, shape[-1:]]

    def fuser(self, ops, x, weight):
        return ops.rms_norm(x, weight, EPS)

    def torch(self, x, weight):
        return F.rms_norm(x, weight.shape, weight, EPS)

    def jax(self, x, weight):
        scale = jax.lax.rsqrt(jnp.square(f32(x)).mean(-1, keepdims=True) + EPS)
        return (f32(x) * scale * f32(weight)).astype(x.dtype)


class ResidualRmsNorm(RmsNorm):
    def shapes(self, shape):
        return [shape, shape, shape[-1:]]

    def fuser(self, ops, x, residual, weight):
        total = x + residual
        return total, ops.rms_norm(total, weight, EPS)

    def torch(self, x, residual, weight):
        total = x + residual
        return total, F.rms_norm(total, weight.shape, weight, EPS)

    def jax(self, x, residual, weight):
        total = x + residual
        return total, super().jax(total, weight)


class Softmax(Workload):
    def fuser(self, ops, x):
        return ops.softmax(x, -1)

    def torch(self, x):
        return torch.softmax(x, -1)

    def jax(self, x):
        return jax.nn.softmax(f32(x), -1).astype(x.dtype)


class LayerNormBackward(Workload):
    wide_inputs = (2, 3)

    def shapes(self, shape):
        return [shape, shape, shape[:1], shape[:1], shape[1:]]

    def fuser(self, ops, grad, x, mean, rstd, weight):
        mean, rstd = (ops.broadcast(t, [False, True]) for t in (mean, rstd))
        normal, scaled = (x - mean) * rstd, grad * weight
        along = ops.mean(scaled * normal, 1, keepdim=True)
        grad_x = rstd * (scaled - ops.mean(scaled, 1, keepdim=True) - normal * along)
        return grad_x, ops.sum(grad * normal, 0), ops.sum(grad, 0)

    def torch(self, grad, x, mean, rstd, weight):
        if not x.is_cuda:
            mean, rstd = mean.to(x.dtype), rstd.to(x.dtype)
        # The weight stands in for the bias, of which only the shape is read.
        return torch.ops.aten.native_layer_norm_backward(
            grad,
            x,
            weight.shape,
            mean[:, None],
            rstd[:, None],
            weight,
            weight,
            [True] * 3,
        )

    def jax(self, grad, x, mean, rstd, weight):
        normal, scaled = (
            (f32(x) - mean[:, None]) * rstd[:, None],
            f32(grad) * f32(weight),
        )
        along = (scaled * normal).mean(1, keepdims=True)
        grad_x = rstd[:, None] * (
            scaled - scaled.mean(1, keepdims=True) - normal * along
        )
        results = grad_x, (f32(grad) * normal).sum(0), f32(grad).sum(0)
        return tuple(result.astype(x.dtype) for result in results)


class RmsNormBackward(Workload):
    wide_inputs = (2,)

    def shapes(self, shape):
        return [shape, shape, shape[:1], shape[1:]]

    def fuser(self, ops, grad, x, rstd, weight):
        rstd = ops.broadcast(rstd, [False, True])
        normal, scaled = x * rstd, grad * weight
        along = ops.mean(scaled * normal, 1, keepdim=True)
        return rstd * (scaled - normal * along), ops.sum(grad * normal, 0)

    def torch(self, grad, x, rstd, weight):
        if not x.is_cuda:
            return tuple(y.to(x.dtype) for y in self.reference(grad, x, rstd, weight))
        return torch.ops.aten._fused_rms_norm_backward(
            grad, x, weight.shape, rstd[:, None], weight, [True] * 2
        )

    def reference(self, grad, x, rstd, weight):
        normal, scaled = x * rstd[:, None], grad * weight
        along = (scaled * normal).mean(1, keepdims=True)
        return rstd[:, None] * (scaled - normal * along), (grad * normal).sum(0)

    def jax(self, *inputs):
        results = self.reference(*map(f32, inputs))
        return tuple(result.astype(inputs[0].dtype) for result in results)


class SoftmaxBackward(Workload):
    def shapes(self, shape):
        return [shape, shape]

    def fuser(self, ops, grad, y):
        return y * (grad - ops.sum(grad * y, -1, keepdim=True))

    def torch(self, grad, y):
        return torch.ops.aten._softmax_backward_data(grad, y, -1, y.dtype)

    def jax(self, grad, y):
        along = (f32(grad) * f32(y)).sum(-1, keepdims=True)
        return (f32(y) * (f32(grad) - along)).astype(y.dtype)


class BatchNorm(Workload):
    def shapes(self, shape):
        return [shape, shape[1:2], shape[1:2]]

    def fuser(self, ops, x, weight, bias):
        return ops.batch_norm(x, weight, bias, None, None, 0.1, EPS, training=True)[0]

    def torch(self, x, weight, bias):
        return F.batch_norm(x, None, None, weight, bias, training=True, eps=EPS)

    def jax(self, x, weight, bias):
        weight, bias = (f32(t)[:, None, None] for t in (weight, bias))
        return (standardize(x, (0, 2, 3)) * weight + bias).astype(x.dtype)


class GroupNormSilu(BatchNorm):
    groups = 32

    def fuser(self, ops, x, weight, bias):
        grouped = ops.reshape(x, [x.size(0), self.groups, -1])
        normal = ops.reshape(ops.layer_norm(grouped, eps=EPS), x.shape)
        weight, bias = (ops.broadcast(t, [False, True, True]) for t in (weight, bias))
        return ops.silu(normal * weight + bias)

    def torch(self, x, weight, bias):
        return F.silu(F.group_norm(x, self.groups, weight, bias, EPS))

    def jax(self, x, weight, bias):
        normal = standardize(x.reshape(len(x), self.groups, -1), -1).reshape(x.shape)
        weight, bias = (f32(t)[:, None, None] for t in (weight, bias))
        return jax.nn.silu(normal * weight + bias).astype(x.dtype)


@dataclasses.dataclass
class TopK(Workload):
    k: int

    def fuser(self, ops, x):
        return ops.topk(x, self.k)

    def torch(self, x):
        return torch.topk(x, self.k)

    def jax(self, x):
        return jax.lax.top_k(x, self.k)

    def reference(self, x):
        # Unlike `torch.topk`, this says which of two equal values comes first.
        ordered = torch.sort(x, stable=True, descending=True)
        return tuple(t[..., : self.k] for t in ordered)


class RunTimeTopK(TopK):
    @property
    def scalars(self):
        return (self.k,)

    def fuser(self, ops, x, k):
        return ops.topk(x, k)


class Router(TopK):
    absolute_tolerance = 1e-6

    def fuser(self, ops, x):
        weights, experts = ops.topk(ops.softmax(x, -1), self.k)
        return weights / ops.sum(weights, -1, keepdim=True), experts

    def torch(self, x):
        weights, experts = torch.topk(torch.softmax(x, -1), self.k)
        return weights / weights.sum(-1, keepdim=True), experts

    def jax(self, x):
        weights, experts = jax.lax.top_k(jax.nn.softmax(x, -1), self.k)
        return weights / weights.sum(-1, keepdims=True), experts

    reference = torch

    def observe(self, outputs, inputs):
        # Two close logits may round to one probability, and then either may lead.
        weights, experts = outputs
        return [
            weights,
            inputs[0].gather(-1, experts.clamp(0, inputs[0].shape[-1] - 1)),
        ]


class Sort(Workload):
    def fuser(self, ops, x):
        return ops.sort(x)

    def torch(self, x):
        return torch.sort(x, stable=True)

    def jax(self, x):
        indices = jax.lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1)
        return jax.lax.sort((x, indices), num_keys=1, is_stable=True)
