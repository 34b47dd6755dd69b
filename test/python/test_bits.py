# Bit casts and the formats of block-scaled quantization.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math

import ml_dtypes
import numpy as np
import pytest
import torch
from fuser import DefinitionError, InputError
from support import as_list, define

E8M0, E4M3 = torch.float8_e8m0fnu, torch.float8_e4m3fn
TYPES = [torch.uint8, E4M3, torch.bfloat16, torch.float32, torch.int32, torch.int64]


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def assert_same_bytes(got, want):
    for a, b in zip(as_list(got), as_list(want), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert torch.equal(*(x.cpu().contiguous().view(torch.uint8) for x in (a, b)))


def floats_near(values):
    """Each value, its two neighbours, and their negatives."""
    x = torch.tensor(values, dtype=torch.float32)
    x = torch.cat([x, x.nextafter(x * 2 + 1), x.nextafter(torch.zeros(()))])
    return torch.cat([x, -x])


@pytest.mark.parametrize("old", TYPES, ids=str)
def test_bitcast(device, old):
    x = random_bytes(3, 48).view(old)
    got = device.compute(lambda o, x: [o.bitcast(x, new) for new in TYPES], x)
    assert_same_bytes(got, [x.view(new) for new in TYPES])


def test_bitcast_refuses_what_does_not_fit(sim):
    def widen(o, x):
        return o.bitcast(x, torch.int32)

    with pytest.raises(InputError, match="size 6, which is not a multiple of 4"):
        sim.compute(widen, random_bytes(6))
    with pytest.raises(DefinitionError, match="no last axis"):
        define(widen, random_bytes())
    with pytest.raises(DefinitionError, match="only 0 and 1"):
        define(lambda o, x: o.bitcast(x, torch.bool), random_bytes(2))


@pytest.mark.parametrize("dtype", [E4M3, torch.float8_e5m2, torch.float16], ids=str)
def test_saturating_cast(device, dtype):
    x, limit = floats_near([0.3, 448, 464, 6e4, 7e4, math.inf]), torch.finfo(dtype).max
    got = device.compute(lambda o, x: o.saturating_cast(x, dtype), x)
    assert_same_bytes(got, x.clamp(-limit, limit).to(dtype))


def test_nibbles(device):
    def build(o, x):
        signed = o.unpack_nibbles(x, signed=True)
        return o.unpack_nibbles(x), signed, o.pack_nibbles(signed)

    x = random_bytes(3, 16)
    nibbles = torch.stack([x % 16, x // 16], -1).flatten(1)
    want = nibbles, (nibbles * 16).view(torch.int8) // 16, x
    assert_same_bytes(device.compute(build, x), want)
    assert_same_bytes(device.compute(build, x.view(torch.int32)), want)


def test_e8m0(device):
    x = floats_near([0, 2.0**-127, 2.0**-126, 0.75, 1, 1.5, 3e38, math.inf, math.nan])
    nearest, down, up = device.compute(
        lambda o, x: [o.to_e8m0(x, way) for way in ("nearest", "down", "up")], x
    )
    assert_same_bytes(nearest, x.to(E8M0).view(torch.uint8))
    code = (x.double().abs().log2() + 127).nan_to_num(255).clamp(0, 255)
    assert_same_bytes([down, up], [code.floor().byte(), code.ceil().byte()])

    codes = torch.arange(256, dtype=torch.uint8)
    (got,) = device.compute(lambda o, x: o.from_e8m0(x), codes)
    want = codes.view(E8M0).float()
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def test_e2m1(device):
    def build(o, x):
        return o.to_e2m1(x), o.from_e2m1(o.to_e2m1(x))

    x = floats_near([*np.arange(0, 8, 0.25), 1e30, math.inf])
    small = x.clamp(-6, 6).numpy().astype(ml_dtypes.float4_e2m1fn)
    want = [torch.from_numpy(y) for y in (small.view(np.uint8), small.astype("f"))]
    assert_same_bytes(device.compute(build, x), want)


def mxfp8(x):
    blocks = x.view(len(x), -1, 32)
    exponent = blocks.abs().amax(-1, keepdim=True).float().view(torch.int32) >> 23
    scale = (exponent - 8).clamp(1, 254).to(torch.uint8).view(E8M0)
    data = (blocks / scale.float()).clamp(-448, 448).to(E4M3)
    return data.view_as(x), scale.squeeze(-1)


def nvfp4(x):
    blocks = x.float().view(len(x), -1, 16)
    scale = (blocks.abs().amax(-1, keepdim=True) * 0.125).clamp(2**-6, 448).to(E4M3)
    data = (blocks / scale.float()).view_as(x)
    steps = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5)
    codes = sum((data.abs() > step).to(torch.uint8) for step in steps)
    codes = (codes | (data.view(torch.int32) >> 28 & 8).to(torch.uint8)).view(-1)
    packed = codes[::2] | codes[1::2] << 4
    return packed.view(len(x), -1).view(torch.float4_e2m1fn_x2), scale.squeeze(-1)


def scales_in_tiles(x):
    scales = x.abs().to(E8M0)
    padded = scales.new_zeros(8, 64)
    padded[: len(x)] = scales
    return padded.view(2, 4, 16, 4).transpose(1, 2).reshape(-1), scales.float() * x


def regrouped(x):
    halves = (x.float() + 1).view(torch.int16)
    return (halves ^ 1).view(torch.int64) + 1, (x > 0).view(torch.int8) - 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [mxfp8, nvfp4, scales_in_tiles, regrouped])
def test_recipes_leave_nothing_to_pytorch(device, function, dynamic):
    x = (torch.randn(6, 64) * 4 ** torch.randn(6, 1)).bfloat16()
    compiled, reports = device.compile(function, dynamic=dynamic)
    assert_same_bytes(compiled(device.put(x)), function(x))
    assert [report.left for report in reports] == [[]]
    assert dynamic or len(reports[0].fusions) == 1


def test_opaque_inputs_are_read_and_written(device):
    def function(scales, x):
        old = scales.float()
        scales.copy_(x.to(E8M0))
        return old * x

    x = torch.rand(9) + 0.5
    ours, theirs = device.put((x * 8).to(E8M0)), (x * 8).to(E8M0)
    compiled, reports = device.compile(function)
    got = compiled(ours, device.put(x))
    assert_same_bytes([got, ours], [function(theirs, x), theirs])
    assert not reports[0].left
