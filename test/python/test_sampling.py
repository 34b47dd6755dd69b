# Random ops: their distributions, their seeds, and their place in a fusion.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math

import fuser
import pytest
import torch
from support import as_list
from torch import distributions

COUNT = 4096
WEIGHTS = torch.tensor([0, 1, 0, 4, 2, 1.0])


def assert_distributed(x, cdf):
    """Kolmogorov's test, which a right generator fails once in a million seeds."""
    values, counts = x.cpu().double().unique(return_counts=True)
    gap = (counts.cumsum(0) / x.numel() - cdf(values)).abs().max()
    assert gap < 2.7 / math.sqrt(x.numel())


def categorical(weights, low=0):
    return lambda x: (weights.cumsum(0) / weights.sum())[x.long() - low]


DRAWS = {
    "exponential_": (lambda x: x.exponential_(2), distributions.Exponential(2.0).cdf),
    "uniform_": (lambda x: x.uniform_(-1, 3), distributions.Uniform(-1.0, 3.0).cdf),
    "normal_": (lambda x: x.normal_(1, 2), distributions.Normal(1.0, 2.0).cdf),
    "normal": (
        lambda x: torch.normal(torch.ones_like(x), torch.full_like(x, 2)),
        distributions.Normal(1.0, 2.0).cdf,
    ),
    "bernoulli_": (lambda x: x.bernoulli_(0.25), categorical(torch.tensor([3, 1]))),
    "bernoulli": (
        lambda x: torch.full_like(x, 0.25).bernoulli(),
        categorical(torch.tensor([3, 1])),
    ),
    "randint": (
        lambda x: torch.randint(-2, 5, x.shape, device=x.device),
        categorical(torch.ones(7), -2),
    ),
    "wide_randint": (
        lambda x: torch.randint(3 * 2**40, x.shape, device=x.device),
        distributions.Uniform(0.0, 3.0 * 2**40).cdf,
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_draws_fuse_and_have_their_distributions(device, dtype):
    def function(x):
        return [draw(torch.empty_like(x)) for draw, _ in DRAWS.values()]

    compiled, reports = device.compile(function)
    x = device.put(torch.zeros(COUNT, dtype=dtype))
    for got, like, (_, cdf) in zip(compiled(x), function(x), DRAWS.values()):
        assert got.dtype == like.dtype
        assert_distributed(got, cdf)
    assert not reports[0].left


def test_equal_draws_differ_and_follow_the_seed(device):
    def function(x):
        return [draw(torch.empty_like(x)) * 1 for draw, _ in [*DRAWS.values()] * 2]

    compiled, _ = device.compile(function)
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append(compiled(device.put(torch.zeros(64))))
    torch.testing.assert_close(*runs, rtol=0, atol=0)
    assert not any(map(torch.equal, runs[0], runs[0][len(DRAWS) :]))


def test_samplers(device):
    def function(logits):
        p = logits.softmax(-1)
        kept = p.masked_fill(p < 0.3 * p.amax(-1, keepdim=True), 0)
        raced = (kept / torch.empty_like(p).exponential_()).argmax(-1)
        return raced, p.multinomial(1), p.multinomial(4)

    compiled, reports = device.compile(function)
    raced, one, four = compiled(device.put(WEIGHTS.log().repeat(COUNT, 1)))
    assert_distributed(raced, categorical(WEIGHTS * (WEIGHTS > 1)))
    assert_distributed(one, categorical(WEIGHTS))
    assert_distributed(four[:, 0], categorical(WEIGHTS))
    assert (four.sort().values.cpu() == torch.tensor([1, 3, 4, 5])).all()
    assert not reports[0].left


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_peak_of_a_softmax_needs_no_reduction(device, dtype):
    def function(x):
        p = x.softmax(-1)
        return p, p.amax(-1), p.amax(0)

    x = (torch.randn(5, 37) * 3).to(dtype)
    x[0, 1], x[1, 2], x[2] = math.nan, math.inf, -math.inf
    compiled, reports = device.compile(function)
    p, *peaks = compiled(device.put(x))
    torch.testing.assert_close(
        peaks, [p.amax(-1), p.amax(0)], rtol=0, atol=0, equal_nan=True
    )
    assert reports[0].fusions[0].mlir().count("fuser.reduce max") == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.clone().exponential_(-1),
        lambda x: x.clone().uniform_(2, 1),
        lambda x: x.clone().bernoulli_(1.5),
        lambda x: x.multinomial(7),
        lambda x: (x + 2).bernoulli(),
        lambda x: (x - 1).multinomial(1),
        lambda x: (x * 0).multinomial(1),
    ],
)
def test_bad_parameters_raise(sim, function):
    with pytest.raises(RuntimeError):
        sim.compile(function)[0](WEIGHTS)
        fuser.synchronize()


@pytest.mark.parametrize("length", [1, 7, 64])
def test_a_row_with_its_own_seed_draws_what_it_would_alone(device, length):
    def build(o, x, seed, offset):
        stream = {"rng_seed": seed, "rng_offset": offset}
        return (
            o.normal(0, 1, x.shape, **stream),
            o.exponential(1, x.shape, **stream),
            o.bernoulli(x, x.shape, **stream),
            o.randint(0, 1000, x.shape, **stream),
            o.multinomial(x, **stream),
        )

    x, seeds = torch.rand(2, 2, length), torch.tensor([-5, 2**40])
    offsets = torch.tensor([3, 2**33])
    batch = device.compute(build, x, seeds, offsets)
    for row in range(2):
        alone = device.compute(build, x[row], int(seeds[row]), int(offsets[row]))
        for got, want in zip(batch, as_list(alone), strict=True):
            assert torch.equal(got[row], want)
