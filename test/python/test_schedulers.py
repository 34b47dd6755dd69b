# Each automatic scheduler, on sizes that reach each of its regimes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import dataclasses

import fuser
import pytest
import torch
from fuser_bench.cases import ALL_CASES
from support import assert_matches

REGIMES = [
    ("rotary", (2, 3, 17, 128), ["pointwise"]),
    ("rotary", (1, 1, 3, 6), ["pointwise"]),
    ("add_transpose", (67, 131), ["transpose"]),
    ("add_transpose", (256, 64), ["transpose"]),
    ("sum_all", (4194301,), ["inner_reduction"]),
    ("argmax", (3, 128256), ["inner_reduction"]),
    ("sum_columns", (5000, 264), ["outer_reduction"]),
    ("sum_columns", (7, 100000), ["outer_reduction"]),
    ("sum_columns", (3000, 5), ["outer_reduction"]),
    ("var_mean_nhwc", (16, 28, 28, 64), ["outer_reduction"]),
    ("rms_norm", (9, 1025), ["inner_persistent"]),
    ("rms_norm", (3, 100003), ["inner_persistent"]),
    ("rms_norm", (1, 3000001), ["inner_persistent"]),
    ("batch_norm", (4, 6, 7, 7), ["inner_persistent"]),
    ("batch_norm", (8, 5, 14, 14), ["inner_persistent"]),
    ("batch_norm", (130, 3, 56, 56), ["inner_persistent"]),
    ("group_norm_silu", (2, 64, 5, 5), ["inner_persistent"]),
    ("group_norm_silu", (2, 320, 16, 16), ["inner_persistent"]),
    ("layer_norm_backward", (700, 1024), ["inner_outer"]),
    ("layer_norm_backward", (300, 1001), ["inner_outer"]),
    ("layer_norm_backward", (5, 8192), ["inner_outer"]),
    ("layer_norm_backward", (3, 9000), ["inner_persistent", "outer_reduction"]),
]


@pytest.mark.parametrize(("label", "shape", "schedulers"), REGIMES, ids=str)
def test_regime(device, label, shape, schedulers):
    case = next(case for case in ALL_CASES.values() if case.label == label)
    case = dataclasses.replace(case, shape=shape)
    tensors = case.tensors()
    fd = case.define(tensors)
    case.check(tensors, device.run(fd, *tensors), case.expected(tensors))
    segments = fd.explain([device.put(x) for x in tensors]).segments
    assert [segment["scheduler"] for segment in segments] == schedulers


@pytest.mark.parametrize("chip", ["sm_75", "sm_86", "sm_90"])
def test_the_grid_of_a_chain_of_normalizations_fits_the_chip(sim, chip):
    def chain(ops, x):
        for _ in range(8):
            variance, mean = ops.var_mean(x, [0])
            x = ops.relu((x - mean) * ops.rsqrt(variance + 1e-5))
        return ops.cast(x, torch.float16)

    x = torch.randn(16640, 256).half()
    want = x.double()
    for _ in range(8):
        want = ((want - want.mean(0)) / (want.var(0) + 1e-5).sqrt()).relu()
    with fuser.Simulator(chip=chip, checks=False):
        assert_matches(sim.compute(chain, x)[0], want, scale=10)
