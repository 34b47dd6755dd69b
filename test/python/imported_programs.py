# The programs that the importer's tests export from JAX and from PyTorch.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax, nn
from producers import Jax, JaxGradient, Torch, TorchGradient
from torch.nn import functional as F

# A static matrix, a dynamic one, and some images.
X, D, IMAGES = "4,6", "a,b", "2,3,8,8"


def layer_norm(x, weight, bias):
    centered = x - x.mean(-1, keepdims=True)
    return centered * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def batch_norm(x, weight, bias):
    mean, variance = (f(x, (0, 2, 3), keepdims=True) for f in (jnp.mean, jnp.var))
    scaled = (x - mean) * lax.rsqrt(variance + 1e-5)
    return scaled * weight[:, None, None] + bias[:, None, None]


def rope(x):
    angles = jnp.arange(x.shape[0])[:, None] * 100.0 ** (-jnp.arange(4) / 4)
    a, b, cos, sin = *jnp.split(x, 2, -1), jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


def max_pool(x, step=2):
    return lax.reduce_window(
        x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, step, step), "SAME"
    )


def cross_entropy(x, labels):
    return -jnp.take_along_axis(nn.log_softmax(x), labels[:, None], 1).mean()


def recurrence(x):
    return lax.scan(lambda h, row: (jnp.tanh(h + row), h), x[0], x)[1]


def out_of_range(x, i):
    at = x.at[2 * i - 7]
    return at.add(1.0), at.min(0.0), at.get(mode="fill", fill_value=7.0), at.get()


def long_writes(x, n, i, floats, counts):
    wide, small = counts - 2, counts.astype(np.int8)
    words, flags = n.at[i * i], (n > 4).at[i * i]
    return (
        (x.at[i].add(floats), x.at[i * i].min(floats), x.at[i * i].set(floats[0]))
        + (words.add(wide), words.max(wide), words.min(wide))
        + (n.astype(np.int8).at[i].multiply(small | 1),)
        + (flags.max(counts > 7), flags.min(counts > 0))
    )


def with_nans(function):
    """Gives it ties, zeros of both signs, NaNs and infinities."""

    def special(x):
        x = jnp.round(x)
        return function(jnp.select([x == 2, x == -2], [jnp.nan, -jnp.inf], x))

    return special


def grouped_convolution(x, w):
    return lax.conv_general_dilated(
        *(x, w, (2, 1), ((1, 0), (2, 2)), (1, 2), (2, 1)),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=2,
    )


JAX = {
    "softmax": Jax(nn.softmax, X),
    "softmax_dynamic": Jax(nn.softmax, D),
    "softmax_gradient": JaxGradient(nn.softmax, D),
    "layer_norm": Jax(layer_norm, D, "b", "b"),
    "layer_norm_gradient": JaxGradient(layer_norm, X, "6", "6"),
    "batch_norm": Jax(batch_norm, IMAGES, "3", "3"),
    "cross_entropy": Jax(jax.value_and_grad(cross_entropy), D, "a:i32<4"),
    "attention": Jax(
        lambda *qkv: nn.dot_product_attention(*qkv, is_causal=True), *["a,b,2,4"] * 3
    ),
    "rope": Jax(rope, "a,8"),
    "activations": Jax(lambda x: (nn.gelu(x, False), nn.softplus(x), nn.silu(x)), D),
    "checkpoint": JaxGradient(jax.checkpoint(jnp.tanh), X),
    "argmax": Jax(with_nans(lambda x: (x.argmax(1), x.argmin(0))), "9,11"),
    "scans": Jax(lambda x: (x.cumsum(1), lax.cummax(x, 0, reverse=True)), D),
    "cumprod_gradient": JaxGradient(lambda x: jnp.cumprod(x, 1), X),
    "cumlogsumexp": Jax(lambda x: lax.cumlogsumexp(x, 1), "2,70"),
    "sort": Jax(with_nans(lambda x: (jnp.sort(x), jnp.argsort(x, 0))), "9,11"),
    "sort_dynamic": Jax(lambda x: jnp.argsort(x, descending=True), D),
    "sort_two_keys": Jax(lambda a, b: lax.sort((jnp.round(a), b), num_keys=2), X, X),
    "top_k": Jax(with_nans(lambda x: lax.top_k(x, 7)), "9,16"),
    "top_k_computed": Jax(lambda x: lax.top_k(x, x.shape[1] // 2), D),
    "top_k_gradient": JaxGradient(lambda x: lax.top_k(x, 3)[0], "4,16"),
    "take": Jax(lambda x, i: x[i], D, "5:i32<4"),
    "take_pairs": Jax(lambda x, i, j: x[i[:, None], j], X, "5:i32<4", "3:i32<6"),
    "take_gradient": JaxGradient(lambda x, i: x[i], D, "2,5:i32<4"),
    "out_of_range": Jax(out_of_range, X, "9:i32<7"),
    "set_rows": Jax(lambda x, i: x.at[i].set(2.0), X, "3:i32<4"),
    "set_slices": Jax(lambda x: x.at[1:3, 2:].set(0.0).at[::2, 1::2].add(1.0), X),
    "skewed_sums": Jax(
        lambda x, i: jax.ops.segment_sum(x, i * i // 30, 30),
        "1500,3:i8<3",
        "1500:i32<30",
    ),
    # These have too many updates to compare each with every place.
    "long_writes": Jax(
        long_writes, "900,2", "900,2:u32<9", "700:i32<40", "700,2", "700,2:u32<9"
    ),
    "segment_max": Jax(lambda x, i: jax.ops.segment_max(x, i, 3), "600,2", "600:i32<3"),
    "bincount": Jax(lambda i: jnp.bincount(i, length=5), "20:i32<5"),
    "dynamic_slices": Jax(
        lambda x, i: lax.dynamic_update_slice(
            x, lax.dynamic_slice(x, (i, 1), (2, 3)), (1, i)
        ),
        D,
        ":i32<9",
    ),
    "reverse_and_pad": Jax(lambda x: jnp.pad(x[::-1], 2, "reflect"), X),
    "roll_and_stride": Jax(lambda x: jnp.roll(x, 2, 1)[1:, ::2].T, D),
    "stride_gradient": JaxGradient(lambda x: x[::2, 1::3], X),
    "diagonal": Jax(lambda x: (jnp.diag(x), jnp.trace(x), jnp.tril(x)), "5,5"),
    "table": Jax(lambda x: x * np.arange(6, dtype=np.float32), X),
    "unsigned": Jax(lambda x: (x / 255, x // 3, x.max(0), jnp.sort(x)), "4,6:u8<255"),
    "bits": Jax(lambda x: lax.bitcast_convert_type(x, jnp.uint8), X),
    "random": Jax(lambda key: jax.random.uniform(key, (4, 6)), "2:u32<99"),
    "bfloat16": Jax(lambda x, y: x @ y, "4,64:bf16", "64,5:bf16"),
    "convolution": Jax(grouped_convolution, "2,6,5,4", "3,2,2,6"),
    "convolution_dynamic": Jax(grouped_convolution, "2,a,b,4", "2,2,2,6"),
    "convolution_gradient": JaxGradient(
        lambda x, w: lax.conv(x, w, (2, 2), "SAME"), IMAGES, "4,3,3,3"
    ),
    "max_pool": Jax(max_pool, "2,3,a,b"),
    "max_pool_gradient": JaxGradient(max_pool, IMAGES),
    "many_pools": Jax(
        lambda x: functools.reduce(lambda y, _: max_pool(y, 1), range(14), x).sum(1),
        "1,30,4,9",
    ),
    "empty": Jax(lambda x: (x.sum(0), x.sum(1), jnp.sort(x), x.cumsum(0)), "0,3"),
    "unit_axis": Jax(lambda x: (nn.softmax(x), x.var(1), x.argmax(1)), "3,1"),
    "branch": Jax(lambda x: lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x), X),
    "recurrence": Jax(recurrence, D),
    "recurrence_gradient": JaxGradient(recurrence, "9,6"),
    "fft": Jax(lambda x: jnp.abs(jnp.fft.rfft(x)), X),
    "int4": Jax(lambda x: x.astype(jnp.int4).astype(jnp.int8), "4,6:i8<7"),
}


def top_k_of_tensor(x, k):
    count = k.item()
    torch._check(count >= 0)
    torch._check(count <= x.shape[1])
    return tuple(x.topk(count))


def encoder():
    torch.manual_seed(0)
    return torch.nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True).eval()


TORCH = {
    "softmax": Torch(lambda x: (x.softmax(0), x.log_softmax(1)), D),
    "layer_norm": Torch(lambda x, w: F.layer_norm(x, (6,), w), "a,b,6", "6"),
    "layer_norm_bfloat16": Torch(lambda x: F.layer_norm(x, (6,)), "4,6:bf16"),
    "layer_norm_gradient": TorchGradient(lambda x, w: F.layer_norm(x, (6,), w), X, "6"),
    "batch_norm": Torch(
        lambda x: F.batch_norm(x, None, None, training=True), "a,3,b,4"
    ),
    "group_norm": Torch(lambda x: F.group_norm(x, 2), "a,4,b"),
    "var_mean": Torch(lambda x: torch.var_mean(x, 1), D),
    "cross_entropy": Torch(F.cross_entropy, D, "a:i64<4"),
    "cross_entropy_gradient": TorchGradient(F.cross_entropy, X, "4:i64<6"),
    "attention": Torch(
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        *["a,2,b,4"] * 3,
    ),
    "encoder": Torch(encoder(), "2,5,16"),
    "argmax": Torch(lambda x: (x.round().argmax(1), *x.round().min(0)), D),
    "argmax_of_nans": Torch(lambda x: (x + 1).log().argmax(1), "9,11"),
    "scans": Torch(lambda x: (x.cumsum(1), x.cumprod(0)), D),
    "sort": Torch(lambda x: tuple(x.sort(1, descending=True)), D),
    "top_k": Torch(lambda x: tuple(x.topk(2, 0, largest=False)), X),
    "top_k_computed": Torch(lambda x: tuple(x.topk(x.shape[1] // 2)), D),
    "top_k_of_tensor": Torch(top_k_of_tensor, "4,16", ":i64<9"),
    "kth_value": Torch(lambda x: tuple(x.kthvalue(2, 1)), X),
    "embedding": Torch(F.embedding, "a,b:i64<4", X),
    "embedding_gradient": TorchGradient(lambda w, i: F.embedding(i, w), X, "2,5:i64<4"),
    "gather": Torch(lambda x, i: x.gather(1, i), D, "a,3:i64<4"),
    "scatter": Torch(lambda x, i: x.scatter(1, i, 2.0), X, "4,2:i64<6"),
    "scatter_add": Torch(
        lambda x, i, u: x.scatter_add(1, i, u), "2,5,3", "2,4,3:i64<5", "2,4,3"
    ),
    "index_add": Torch(lambda x, i, u: x.index_add(0, i, u), D, "5:i64<4", "5,b"),
    "index_put": Torch(
        lambda x, i, u: x.index_put((i - 2, i), u, True), X, "5:i64<4", "5"
    ),
    "slice_scatter": Torch(lambda x, u: x.slice_scatter(u, 1, 1, 5, 2), X, "4,2"),
    "flip_and_roll": Torch(lambda x: torch.cat([x.flip(0), x.roll(2, 1)]), D),
    "reflect": Torch(lambda x: F.pad(x, (2, 1, 1, 2), "reflect"), IMAGES),
    "unfold": Torch(lambda x: x.unfold(1, 3, 2) + x.diagonal()[0], X),
    "convolution": Torch(
        lambda x, w: F.avg_pool2d(F.conv2d(x, w, padding=1), 2), "2,3,a,b", "4,3,3,3"
    ),
    "transposed_convolution": Torch(
        lambda x, w: F.conv_transpose2d(x, w, stride=2), IMAGES, "3,2,3,3"
    ),
    "max_pool": Torch(lambda x: F.max_pool2d(x, 2, return_indices=True), IMAGES),
    "max_pool_gradient": TorchGradient(lambda x: F.max_pool2d(x, 2), IMAGES),
    "adaptive_pool": Torch(lambda x: F.adaptive_avg_pool2d(x, 3), IMAGES),
    "bilinear": Torch(
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), "2,3,a,b"
    ),
    "nonzero": Torch(lambda x: (x > 0).nonzero(), X),
}

PROGRAMS = {f"jax_{name}": program for name, program in JAX.items()}
PROGRAMS |= {f"torch_{name}": program for name, program in TORCH.items()}

#: Those that Fuser refuses, with the cause.
REFUSED = {
    "jax_fft": r"'stablehlo.fft' op cannot be converted: .* tensor<4x4xcomplex<f32>>",
    "jax_int4": r"'linalg.generic' op cannot be converted: .* tensor<4x6xi4>",
}
