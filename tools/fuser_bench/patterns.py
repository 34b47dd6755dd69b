# What serving, training, vision and science code runs between its large products.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Each pattern is plain PyTorch, as its users write it. A builder takes a maker and
sizes, and returns a function and its inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

BF, F32, FP8 = torch.bfloat16, torch.float32, torch.float8_e4m3fn
Built = tuple[Callable[..., Any], list[Tensor]]
Builder = Callable[..., Built]


@dataclasses.dataclass(frozen=True)
class Maker:
    """Makes inputs. `shrink` divides the large sizes, for the simulator."""

    device: str
    shrink: int = 1

    def rows(self, n: int, least: int = 2) -> int:
        return max(min(n, least), n // self.shrink)

    def __call__(self, *shape: int, dtype: torch.dtype = BF) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=dtype)

    def ints(self, high: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.randint(high, shape, device=self.device, dtype=dtype)

    def nhwc(self, *shape: int) -> Tensor:
        return self(*shape).contiguous(memory_format=torch.channels_last)


@dataclasses.dataclass(frozen=True)
class Pattern:
    group: str
    builder: Builder
    sizes: tuple[int, ...]
    #: A step runs forward and backward, for so many of its first inputs.
    gradients: int = 0
    #: Whether it draws numbers, so that its values cannot be compared with eager's.
    is_random: bool = False
    #: Whether rounding can tip a comparison, and so change a few results entirely.
    has_ties: bool = False
    #: The outputs that count comparisons, which such ties change a little.
    counts: tuple[int, ...] = ()
    #: Whether its graph is so large that it should be the first to start.
    compiles_slowly: bool = False

    @property
    def name(self) -> str:
        return f"{self.builder.__name__}-{'x'.join(map(str, self.sizes))}"

    def build(self, maker: Maker) -> Built:
        first, *rest = self.sizes
        function, inputs = self.builder(maker, maker.rows(first), *rest)
        for x in inputs[: self.gradients]:
            x.requires_grad_()
        return function, inputs


PATTERNS: dict[str, Pattern] = {}


def pattern(
    group: str, sizes: Sequence[tuple[int, ...]], **traits: Any
) -> Callable[[Builder], Builder]:
    """Adds a pattern at each of the sizes."""

    def register(builder: Builder) -> Builder:
        for size in sizes:
            added = Pattern(group, builder, size, **traits)
            PATTERNS[added.name] = added
        return builder

    return register


def rms(x: Tensor, w: Tensor) -> Tensor:
    v = x.float()
    return (v * torch.rsqrt(v.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * w


def to_fp8(x: Tensor, dims: int | tuple[int, ...]) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(dims, keepdim=True).float().clamp(min=1e-10) / 448
    return (x.float() / scale).clamp(-448, 448).to(FP8), scale


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


@pattern("quantize", [(8192, 4096), (64, 4096)])
def add_rms_norm_fp8(m: Maker, t: int, h: int) -> Built:
    return (lambda x, r, w: (x + r, *to_fp8(rms(x + r, w), -1))), [
        m(t, h),
        m(t, h),
        m(h),
    ]


@pattern("quantize", [(8192, 14336)])
def silu_mul_fp8_groups(m: Maker, t: int, h: int) -> Built:
    return (lambda x: to_fp8((F.silu(x[:, :h]) * x[:, h:]).view(t, -1, 128), -1)), [
        m(t, 2 * h)
    ]


@pattern("quantize", [(56, 144)])
def fp8_blocks_of_128x128(m: Maker, a: int, b: int) -> Built:
    b = m.rows(b, 3)
    return (lambda w: to_fp8(w.view(a, 128, b, 128), (1, 3))), [m(a * 128, b * 128)]


@pattern("quantize", [(512, 4096)])
def mxfp8_rows_and_columns(m: Maker, a: int, h: int) -> Built:
    def cast(x: Tensor) -> Any:
        exponent = (
            (x.abs().amax(-1, keepdim=True).float().view(torch.int32) >> 23) - 8
        ).clamp(1, 254)
        return (x.float() / (exponent << 23).view(F32)).clamp(-448, 448).to(
            FP8
        ), exponent.to(torch.uint8)

    return (
        lambda x: (*cast(x.view(-1, 32)), *cast(x.t().contiguous().view(-1, 32)))
    ), [m(a * 32, h)]


@pattern("quantize", [(16384, 4096)])
def fp8_tensorwise_both_layouts(m: Maker, t: int, h: int) -> Built:
    def run(x: Tensor) -> Any:
        q, scale = to_fp8(x, (0, 1))
        return q, q.t().contiguous(), scale

    return run, [m(t, h)]


@pattern("serve", [(8192, 32, 8), (32, 32, 8)])
def qk_norm_rope_cache_write(m: Maker, t: int, hq: int, hk: int) -> Built:
    def run(
        qkv: Tensor,
        wq: Tensor,
        wk: Tensor,
        table: Tensor,
        positions: Tensor,
        slots: Tensor,
        keys: Tensor,
        values: Tensor,
    ) -> Any:
        q, k, v = qkv.view(t, -1, 128).split([hq, hk, hk], 1)
        cos, sin = table[positions][:, None].chunk(2, -1)
        keys[slots], values[slots] = rotate(rms(k, wk), cos, sin), v
        return rotate(rms(q, wq), cos, sin)

    n = 4 * t + m.rows(4096)
    slots = torch.randperm(n, device=m.device)[:t]
    return run, [
        m(t, (hq + 2 * hk) * 128),
        m(128),
        m(128),
        m(8192, 128),
        m.ints(8192, t),
        slots,
        m(n, hk, 128),
        m(n, hk, 128),
    ]


@pattern("serve", [(16384, 32)])
def rope_interleaved(m: Maker, t: int, h: int) -> Built:
    def run(x: Tensor, cos: Tensor, sin: Tensor) -> Any:
        a, b = x[..., ::2], x[..., 1::2]
        return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)

    return run, [m(t, h, 128), m(t, 1, 64), m(t, 1, 64)]


@pattern("serve", [(8192, 256, 8)], has_ties=True)
def grouped_router(m: Maker, t: int, e: int, k: int) -> Built:
    def run(logits: Tensor, bias: Tensor) -> Any:
        scores = logits.sigmoid()
        biased = (scores + bias).view(t, 8, -1)
        groups = biased.topk(2, -1)[0].sum(-1)
        keep = torch.zeros_like(groups).scatter_(1, groups.topk(4, -1)[1], 1).bool()
        chosen = (
            biased.masked_fill(~keep[..., None], float("-inf"))
            .flatten(1)
            .topk(k, -1)[1]
        )
        weights = scores.gather(1, chosen)
        return weights / weights.sum(-1, keepdim=True), chosen

    return run, [m(t, e, dtype=F32), m(e, dtype=F32)]


@pattern("serve", [(4096, 4096, 8)])
def moe_dispatch(m: Maker, t: int, h: int, k: int) -> Built:
    def run(x: Tensor, experts: Tensor) -> Any:
        order = experts.flatten().argsort(stable=True)
        counts = torch.zeros(128, dtype=torch.int64, device=x.device).scatter_add_(
            0, experts.flatten(), torch.ones_like(order)
        )
        return x[order // k], order, counts.cumsum(0)

    return run, [m(t, h), m.ints(128, t, k)]


@pattern("serve", [(4096, 4096, 8)])
def moe_combine(m: Maker, t: int, h: int, k: int) -> Built:
    def run(y: Tensor, order: Tensor, weights: Tensor) -> Any:
        scaled = y * weights.flatten()[order, None]
        return (
            torch.zeros(t, h, device=y.device).index_add_(0, order // k, scaled).to(BF)
        )

    return run, [
        m(t * k, h),
        torch.randperm(t * k, device=m.device),
        m(t, k, dtype=F32),
    ]


@pattern("serve", [(64, 128256), (1, 128256)], has_ties=True)
def top_p_filter(m: Maker, b: int, v: int) -> Built:
    def run(logits: Tensor) -> Any:
        ordered, order = logits.sort(-1)
        dropped = ordered.softmax(-1).cumsum(-1) <= 0.1
        return logits.masked_fill(
            dropped.scatter(1, order, dropped), float("-inf")
        ).softmax(-1)

    return run, [m(b, v, dtype=F32) * 3]


@pattern("serve", [(64, 128256)], is_random=True)
def min_p_sample(m: Maker, b: int, v: int) -> Built:
    def run(logits: Tensor, temperature: Tensor) -> Any:
        p = (logits.float() / temperature).softmax(-1)
        p = p.masked_fill(p < 0.05 * p.amax(-1, keepdim=True), 0)
        return (p / torch.empty_like(p).exponential_()).argmax(-1)

    return run, [m(b, v), m(b, 1, dtype=F32).abs() + 0.5]


@pattern("serve", [(256, 128256)], has_ties=True, counts=(3,))
def top_logprobs_and_rank(m: Maker, b: int, v: int) -> Built:
    def run(logits: Tensor, token: Tensor) -> Any:
        lp = logits.log_softmax(-1)
        own = lp.gather(1, token)
        return *lp.topk(5), own, (lp >= own).sum(-1)

    return run, [m(b, v, dtype=F32), m.ints(v, b, 1)]


@pattern("decode", [(1, 4096, 14336), (8, 4096, 14336), (1, 2048, 8192)])
def norm_gate_up(m: Maker, b: int, h: int, n: int) -> Built:
    n = m.rows(n)
    return (
        lambda x, w, g, u: F.silu(F.linear(rms(x, w), g)) * F.linear(rms(x, w), u)
    ), [m(b, h), m(h), m(n, h) / 64, m(n, h) / 64]


@pattern("decode", [(1, 4096, 4096), (16, 4096, 4096), (1, 8192, 2048)])
def projection_residual(m: Maker, b: int, k: int, n: int) -> Built:
    n = m.rows(n)
    return (lambda x, w, r: F.linear(x, w) + r), [m(b, k), m(n, k) / 64, m(b, n)]


@pattern("decode", [(1, 4096, 14336), (8, 4096, 14336)])
def int8_weight_product(m: Maker, b: int, k: int, n: int) -> Built:
    n = m.rows(n)
    return (lambda x, w, s: F.linear(x, w.to(BF)) * s), [
        m(b, k) / 64,
        m.ints(127, n, k, dtype=torch.int8),
        m(n),
    ]


@pattern("decode", [(1, 4096, 14336)])
def int4_weight_product(m: Maker, b: int, k: int, n: int) -> Built:
    n = m.rows(n)

    def run(x: Tensor, packed: Tensor, scales: Tensor) -> Any:
        w = torch.stack([packed & 15, packed >> 4], -1).view(n, -1, 128).to(BF) - 8
        return F.linear(x, (w * scales).view(n, k))

    return run, [
        m(b, k) / 64,
        m.ints(256, n, k // 2, dtype=torch.uint8),
        m(n, k // 128, 1),
    ]


@pattern("decode", [(1, 8192), (16, 4096)])
def attention_one_query(m: Maker, b: int, n: int) -> Built:
    n = m.rows(n)

    def run(q: Tensor, k: Tensor, v: Tensor, length: Tensor) -> Any:
        mask = (torch.arange(n, device=q.device) < length)[None, None, None]
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    return run, [
        m(b, 32, 1, 128),
        m(b, 8, n, 128),
        m(b, 8, n, 128),
        torch.tensor(n - 1, device=m.device),
    ]


@pattern("train", [(4096, 128256)], gradients=1)
def cross_entropy_step(m: Maker, t: int, v: int) -> Built:
    return (lambda x, y: F.cross_entropy(x.float(), y)), [m(t, v), m.ints(v, t)]


@pattern("train", [(2048, 128256)], gradients=1)
def distillation_step(m: Maker, t: int, v: int) -> Built:
    def run(s: Tensor, z: Tensor) -> Any:
        return F.kl_div(
            s.float().log_softmax(-1),
            z.float().log_softmax(-1),
            log_target=True,
            reduction="batchmean",
        )

    return run, [m(t, v), m(t, v)]


@pattern("train", [(16384, 32000, 2048)], gradients=1)
def embedding_step(m: Maker, t: int, v: int, h: int) -> Built:
    return (lambda w, i: F.embedding(i, w) * 8.0), [
        m(m.rows(v), h, dtype=F32),
        m.ints(m.rows(v), t),
    ]


@pattern("train", [(200,)], compiles_slowly=True)
def clip_and_adamw_many_tensors(m: Maker, count: int) -> Built:
    count = max(count, 5)

    def run(*flat: Tensor) -> Any:
        p, g, a, b = (list(flat[i::4]) for i in range(4))
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(g)))
        g = torch._foreach_mul(g, (1 / (norm + 1e-6)).clamp(max=1))
        torch._foreach_lerp_(a, g, 0.1)
        torch._foreach_mul_(b, 0.99)
        torch._foreach_addcmul_(b, g, g, 0.01)
        torch._foreach_mul_(p, 0.999)
        torch._foreach_addcdiv_(
            p, a, torch._foreach_add(torch._foreach_sqrt(b), 1e-8), -1e-3
        )
        return norm

    shapes = [(768, 768), (768,), (768,), (3072,), (768, 16)]
    return run, [
        m(*shapes[i % 5], dtype=F32).abs() for i in range(count) for _ in range(4)
    ]


@pattern("train", [(8, 4096, 1152)], gradients=3)
def adaptive_layer_norm_step(m: Maker, b: int, t: int, h: int) -> Built:
    t = m.rows(t)

    def run(x: Tensor, scale: Tensor, shift: Tensor) -> Any:
        return F.layer_norm(x, (h,)) * (1 + scale) + shift

    return run, [m(b, t, h), m(b, 1, h), m(b, 1, h)]


@pattern("train", [(8, 4096, 2048)])
def causal_conv1d_silu(m: Maker, b: int, c: int, t: int) -> Built:
    c = m.rows(c)
    return (
        lambda x, w, bias: F.silu(F.conv1d(x, w, bias, padding=3, groups=c)[..., :t])
    ), [m(b, c, t), m(c, 1, 4), m(c)]


@pattern("vision", [(128, 256, 56), (256, 2048, 7)], gradients=3, has_ties=True)
def batch_norm_relu_nhwc_step(m: Maker, n: int, c: int, s: int) -> Built:
    c = m.rows(c, 32)

    def run(x: Tensor, w: Tensor, b: Tensor) -> Any:
        return F.relu(F.batch_norm(x, None, None, w, b, True))

    return run, [m.nhwc(n, c, s, s), m(c, dtype=F32), m(c, dtype=F32)]


@pattern("vision", [(16, 320, 64), (2, 128, 512)])
def group_norm_silu_nhwc(m: Maker, n: int, c: int, s: int) -> Built:
    s = m.rows(s, 16)
    return (lambda x, w, b: F.silu(F.group_norm(x, 32, w, b))), [
        m.nhwc(n, c, s, s),
        m(c),
        m(c),
    ]


@pattern("vision", [(128, 64, 112)], gradients=1)
def relu_max_pool_step(m: Maker, n: int, c: int, s: int) -> Built:
    s = m.rows(s, 16)
    return (lambda x: F.max_pool2d(F.relu(x), 3, 2, 1)), [m.nhwc(n, c, s, s)]


@pattern("vision", [(16, 256, 64)])
def upsample_bilinear_add(m: Maker, n: int, c: int, s: int) -> Built:
    c = m.rows(c, 4)
    return (lambda x, y: F.interpolate(x, scale_factor=2, mode="bilinear") + y), [
        m(n, c, s, s),
        m(n, c, 2 * s, 2 * s),
    ]


@pattern("vision", [(128, 96, 56)])
def norm_shift_windows(m: Maker, n: int, c: int, s: int) -> Built:
    s = 7 * m.rows(s // 7)

    def run(x: Tensor, w: Tensor, b: Tensor) -> Any:
        y = F.layer_norm(x, (c,), w, b).roll((-3, -3), (1, 2))
        return y.view(n, s // 7, 7, s // 7, 7, c).transpose(2, 3).reshape(-1, 49, c)

    return run, [m(n, s, s, c), m(c), m(c)]


@pattern("vision", [(64, 192, 56)])
def layer_norm_over_channels_nchw(m: Maker, n: int, c: int, s: int) -> Built:
    s = m.rows(s, 16)

    def run(x: Tensor, w: Tensor, b: Tensor) -> Any:
        return (
            F.layer_norm(x.permute(0, 2, 3, 1), (c,), w, b)
            .permute(0, 3, 1, 2)
            .contiguous()
        )

    return run, [m(n, c, s, s), m(c), m(c)]


@pattern("science", [(1_000_000, 100_000, 64)])
def graph_attention_messages(m: Maker, e: int, n: int, h: int) -> Built:
    n = m.rows(n)

    def run(x: Tensor, score: Tensor, source: Tensor, target: Tensor) -> Any:
        top = torch.full((n,), float("-inf"), device=x.device).scatter_reduce(
            0, target, score, "amax"
        )
        p = (score - top[target]).exp()
        p = p / torch.zeros(n, device=x.device).index_add(0, target, p)[target]
        return torch.zeros_like(x).index_add(0, target, x[source] * p[:, None])

    return run, [m(n, h, dtype=F32), m(e, dtype=F32), m.ints(n, e), m.ints(n, e)]


@pattern("science", [(8192, 16384)])
def nearest_16_points(m: Maker, a: int, b: int) -> Built:
    return (
        lambda p, q: (p[:, None] - q).square().sum(-1).topk(16, largest=False)[0]
    ), [m(a, 3, dtype=F32), m(b, 3, dtype=F32)]


@pattern("science", [(384, 384)])
def heat_stencil_3d(m: Maker, a: int, n: int) -> Built:
    a, n = max(a, 3), m.rows(n, 48)

    def run(u: Tensor) -> Any:
        around = sum(u.roll(step, axis) for axis in range(3) for step in (-1, 1))
        return u + 0.1 * (around - 6 * u)

    return run, [m(a, n, n, dtype=F32)]


@pattern("science", [(1, 2**25, 1), (4096, 4096, 0)])
def cumulative_sum(m: Maker, a: int, n: int, axis: int) -> Built:
    return (lambda x: x.square().cumsum(axis)), [m(a, m.rows(n), dtype=F32)]


@pattern("science", [(1, 2**24)])
def long_sort(m: Maker, a: int, n: int) -> Built:
    return (lambda x: tuple(x.sort(stable=True))), [m(a, m.rows(n), dtype=F32)]
