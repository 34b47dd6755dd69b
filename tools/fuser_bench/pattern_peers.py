# Libraries that have kernels for whole patterns: FlashInfer and torchao.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""An adapter takes a pattern's inputs, lays them out as the library likes them, and gives
the call to time."""

from __future__ import annotations

import functools
import importlib.util
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fuser_bench.patterns import Maker, Pattern
from fuser_bench.timing import Call, Clock
from fuser_bench.turns import Turns
from fuser_bench.workloads import LazyModule

flashinfer, quantization = LazyModule("flashinfer"), LazyModule("torchao.quantization")
_PAGE, _WORKSPACE_BYTES = 16, 128 << 20
# This shows that a library is asked for the right thing. torchao quantizes again.
_TOLERANCE = 0.15
# What torchao recommends, but would set for the whole process.
_TUNED = {
    "coordinate_descent_tuning": True,
    "coordinate_descent_check_all_directions": True,
}


def _attention(q: Tensor, k: Tensor, v: Tensor, length: Tensor) -> Call:
    batch, heads, _, width = k.shape
    cache = tuple(
        x.unflatten(2, (-1, _PAGE)).transpose(1, 2).flatten(0, 1).contiguous()
        for x in (k, v)
    )
    pages = torch.arange(len(cache[0]) + 1, dtype=torch.int32, device=q.device)
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        q.new_zeros(_WORKSPACE_BYTES, dtype=torch.uint8), "HND", use_tensor_cores=True
    )
    wrapper.plan(
        pages[:: len(cache[0]) // batch].contiguous(),
        pages[:-1],
        pages.new_full([batch], (int(length) - 1) % _PAGE + 1),
        *(q.shape[1], heads, width, _PAGE),
        q_data_type=q.dtype,
    )
    return lambda: wrapper.run(q[:, :, 0], cache)[:, :, None]


def _top_p(logits: Tensor) -> Call:
    sampling = flashinfer.sampling
    return lambda: sampling.top_p_renorm_probs(sampling.softmax(logits), 0.9)


def _min_p(logits: Tensor, temperature: Tensor) -> Call:
    sampling = flashinfer.sampling
    return lambda: sampling.min_p_sampling_from_probs(
        sampling.softmax(logits, temperature[:, 0]), 0.05
    )


def _quantized_product(x: Tensor, weight: Tensor, config: Any) -> Call:
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.weight = torch.nn.Parameter(weight, requires_grad=False)
    layer.out_features, layer.in_features = weight.shape
    quantization.quantize_(layer, config)
    product = torch.compile(lambda x, w: F.linear(x, w), dynamic=False, options=_TUNED)
    return functools.partial(product, x, layer.weight)


def _int8_product(x: Tensor, weight: Tensor, scales: Tensor) -> Call:
    config = quantization.Int8WeightOnlyConfig(set_inductor_config=False)
    return _quantized_product(x, weight * scales[:, None], config)


def _int4_product(x: Tensor, packed: Tensor, scales: Tensor) -> Call:
    digits = torch.stack([packed & 15, packed >> 4], -1).view(len(packed), -1, 128)
    config = quantization.Int4WeightOnlyConfig(
        group_size=128,
        int4_packing_format="tile_packed_to_4d",
        set_inductor_config=False,
    )
    return _quantized_product(x, ((digits.to(x.dtype) - 8) * scales).flatten(1), config)


#: For each package, the adapters by the name of a pattern's builder.
ADAPTERS: dict[str, dict[str, Any]] = {
    "flashinfer": {
        "attention_one_query": _attention,
        "top_p_filter": _top_p,
        "min_p_sample": _min_p,
    },
    "torchao": {
        "int8_weight_product": _int8_product,
        "int4_weight_product": _int4_product,
    },
}


def takes(system: str, pattern: Pattern) -> bool:
    """Whether it is installed, and has a kernel for the pattern."""
    has_kernel = pattern.builder.__name__ in ADAPTERS[system]
    return has_kernel and bool(importlib.util.find_spec(system))


def measure(
    pattern: Pattern, system: str, turns: Turns, clock: Clock
) -> dict[str, Any]:
    torch.compiler.reset()
    adapter, maker = ADAPTERS[system][pattern.builder.__name__], Maker(clock.device)
    if system == "flashinfer":
        # Its first call waits a minute for nvcc, which must not happen in a turn.
        adapter(*pattern.build(Maker(clock.device, shrink=16))[1])()
    with turns.hold():
        function, inputs = pattern.build(maker)
        calls = [adapter(*inputs)]
        got, want = calls[0]().float(), function(*inputs).float()
        error = float((got - want).norm() / want.norm())
        if not pattern.is_random and not error <= _TOLERANCE:
            raise ValueError(f"the result is {error:.1%} off")
        count = clock.copies(sum(x.nbytes for x in inputs))
        calls += [adapter(*pattern.build(maker)[1]) for _ in range(1, count)]
        return clock.kernel_time(calls, lambda outputs: None)
