# Attention for a few queries under torch.compile.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math

import fuser
import pytest
import torch
import torch.nn.functional as F
from recording import Compiled
from support import assert_matches, widen

BF, HALF, F32 = torch.bfloat16, torch.float16, torch.float32


def draw(batch, heads, group, queries, keys, width, dtype=BF):
    q = torch.randn(batch, queries, heads * group, width).transpose(1, 2)
    return [x.to(dtype) for x in (q, *torch.randn(2, batch, heads, keys, width))]


def below(keys, *lengths):
    return torch.arange(keys) < torch.tensor(lengths).view(-1, 1, 1, 1)


def repeat(x, heads):
    """As transformers does it."""
    return x[:, :, None].expand(-1, -1, heads // x.shape[1], -1, -1).flatten(1, 2)


def attend(q, k, v, mask=None):
    k, v = repeat(k, q.shape[1]), repeat(v, q.shape[1])
    return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


def check(device, function, *inputs, scale=1.0, launches=1):
    compiled = Compiled(device, function)
    assert_matches(compiled(*inputs)[0], function(*map(widen, inputs)), scale)
    assert compiled.schedulers[0] == "product" and compiled.launches == launches
    assert not compiled.reports[0].left
    return compiled


@pytest.mark.parametrize(
    ("group", "queries", "keys", "width", "dtype"),
    [
        (4, 1, 256, 64, BF),
        (2, 3, 67, 72, HALF),
        (4, 3, 1100, 128, BF),
        (8, 1, 40, 256, BF),
        (1, 1, 1100, 64, BF),
        (3, 1, 70, 16, F32),
        (2, 1, 2, 64, BF),
    ],
    ids=str,
)
def test_one_kernel_for_heads_that_share_keys(
    device, group, queries, keys, width, dtype
):
    inputs = draw(2, 2, group, queries, keys, width, dtype)
    compiled = check(device, attend, *inputs, below(keys, 0, max(keys - 9, 1)))
    if group > 1:
        assert ("mma.sync" in compiled.ptx()) == (dtype is not F32)


def test_grouped_heads_a_scale_and_a_bias(device):
    def function(q, k, v, bias):
        k, v = (x.repeat_interleave(2, 1) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, bias, scale=0.3)

    bias = torch.randn(1, 4, 2, 96).to(BF)
    bias[..., 0, 40:] = -math.inf
    check(device, function, *draw(2, 2, 2, 2, 96, 32), bias)


def test_a_length_for_each_sequence(device):
    def function(q, k, v, lengths):
        mask = torch.arange(k.shape[2], device=q.device) < lengths.view(-1, 1, 1, 1)
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    check(
        device,
        function,
        *draw(3, 1, 4, 1, 2048, 64),
        torch.tensor([1, 2048, 700]),
        launches=2,
    )


def test_keys_through_a_page_table(device):
    def function(q, keys, values, table, mask):
        k, v = (x[table].flatten(1, 2).transpose(1, 2) for x in (keys, values))
        return attend(q, k, v, mask)

    q, keys, values = torch.randn(2, 8, 1, 64), *torch.randn(2, 30, 16, 2, 64)
    inputs = [x.to(BF) for x in (q, keys, values)]
    table = torch.randperm(30)[:24].view(2, 12)
    compiled = check(device, function, *inputs, table, below(192, 100, 177))
    assert "mma.sync" in compiled.ptx()


@pytest.mark.parametrize("is_added", [False, True])
def test_written_out_with_a_soft_cap(device, is_added):
    def function(q, k, v, mask):
        scores = q @ repeat(k, q.shape[1]).mT * 0.25
        scores = (scores / 5).tanh() * 5
        if is_added:
            scores = scores + torch.where(mask, 0, -math.inf)
        else:
            scores = scores.masked_fill(~mask, -math.inf)
        return scores.softmax(-1) @ repeat(v, q.shape[1])

    # A row without keys is NaN here, as in eager PyTorch.
    inputs = *draw(2, 2, 3, 1, 1200, 16, F32), below(1200, 0, 150)
    check(device, function, *inputs, launches=2)


def test_written_out_in_16_bits_is_as_close_as_eager(device):
    def function(q, k, v):
        scores = q.view(2, 2, 4, 1, 64) @ k[:, :, None].mT / 8
        return scores.softmax(-1, dtype=scores.dtype) @ v[:, :, None]

    q, k, v = draw(2, 2, 4, 1, 130, 64)
    inputs = q.contiguous(), k, v
    compiled, want = Compiled(device, function), function(*map(widen, inputs))
    errors = [(y - want).norm() for y in (compiled(*inputs)[0], function(*inputs))]
    assert errors[0] <= errors[1] and compiled.schedulers == ["product"]


def test_weights_that_are_returned_keep_their_softmax(device):
    def function(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights @ v, weights

    inputs = draw(1, 2, 1, 1, 40, 16, F32)
    for got, want in zip(Compiled(device, function)(*inputs), function(*inputs)):
        assert_matches(got, want)


def test_a_cache_that_grows_compiles_once(device):
    def function(q, k, v, new):
        k, v = torch.cat([k, new], 2), torch.cat([v, -new], 2)
        return attend(q, k, v), k, v

    compiled = Compiled(device, function, dynamic=None)
    for batch, keys in (2, 70), (3, 75), (5, 300):
        inputs = *draw(batch, 2, 2, 1, keys, 32), torch.randn(batch, 2, 1, 32).to(BF)
        for got, want in zip(compiled(*inputs), function(*map(widen, inputs))):
            assert_matches(got, want)
        assert compiled.schedulers[-1] == "product"
    assert len(compiled.reports) == 2


@pytest.mark.parametrize(("group", "keys"), [(1, 2048), (4, 2048), (4, 4099)])
def test_the_masked_part_of_a_cache_goes_unread(device, group, keys):
    q, k, v = draw(1, 2, group, 1, keys, 64)
    mask = below(keys, 1500) & ~below(keys, 520)
    want = attend(*map(widen, (q, k, v)), mask)
    for x in k, v:
        x[:, :, :512], x[:, :, 1536:] = math.nan, math.nan
    assert_matches(Compiled(device, attend)(q, k, v, mask)[0], want)


def test_a_chip_without_the_tensor_cores(sim):
    with fuser.Simulator(chip="sm_75"):
        check(sim, attend, *draw(1, 2, 4, 1, 150, 64, HALF), below(150, 99))
