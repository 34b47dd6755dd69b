# Reductions and normalizations on the values that break naive ones.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import itertools
import math

import fuser
import pytest
import torch
from support import assert_matches, define

INF, NAN = math.inf, math.nan


def check_softmax(device, x):
    width = x.shape[-1]
    build, oracle = lambda o, x: o.softmax(x), lambda x: x.softmax(-1)
    return device.check(build, oracle, x, scale=1 / width, contiguous=True)[0]


def test_layer_norm_far_from_zero(device):
    x = torch.tensor([[80000.0, 80001, 80002, 80003]])
    (y,) = device.compute(lambda o, x: o.layer_norm(x, eps=1e-5), x)
    assert y[0].tolist() == pytest.approx([-1.3416, -0.4472, 0.4472, 1.3416], abs=1e-4)


@pytest.mark.parametrize("correction", [3, 4])
def test_variance_without_degrees_of_freedom(device, correction):
    x = torch.tensor([[1.0, 2, 4], [5, 5, 5]])
    (variance,) = device.compute(lambda o, x: o.var(x, 1, correction), x)
    assert variance[0] == INF
    assert variance[1].isnan()


def test_the_moments_of_nothing_are_nan(device):
    results = device.compute(
        lambda o, x: (*o.var_mean(x, 1), o.mean(x, 1)), torch.ones(3, 0)
    )
    assert all(y.shape == (3,) and y.isnan().all() for y in results)


def welford(x, axes):
    average = x.mean(axes)
    count = x.numel() // average.numel()
    return average, x.var(axes, correction=0) * count, torch.full(average.shape, count)


# In the small ones, most threads or blocks see no element.
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 100, 100, 65), (0, 1, 2)),
        ((3, 1), (1,)),
        ((2, 33), (1,)),
        ((3, 70), (0,)),
        ((4099,), (0,)),
        ((3, 5, 7), (0, 2)),
    ],
)
def test_welford(device, shape, axes):
    x = torch.randn(shape)
    device.check(lambda o, x: o.welford(x, axes), lambda x: welford(x, axes), x)


def test_welford_counts_past_32_bits(cuda):
    count = 2**31 + 5
    x = torch.ones(count, dtype=torch.bfloat16, device="cuda")
    x[::2] = 3
    average, m2, n = define(lambda o, x: o.welford(x), x, contiguous=True).execute([x])
    assert n == count
    assert average.item() == pytest.approx(2, rel=1e-5)
    assert m2.item() == pytest.approx(count, rel=1e-4)


def test_variance_with_a_large_mean(device):
    x = torch.randn(2**24) + 1e4
    fd = define(lambda o, x: o.var(x), x, contiguous=True)
    # Tracking every access to this many elements would take minutes.
    with fuser.Simulator(checks=False):
        (variance,) = device.run(fd, x)
    assert variance.item() == pytest.approx(x.double().var().item(), rel=1e-4)


def test_rms_norm_of_large_halves(device):
    x = torch.full((2, 1000), 10000, dtype=torch.float16)
    (y,) = device.compute(lambda o, x: o.cast(o.rms_norm(x), x.dtype), x)
    assert y.eq(1).all()


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "fmod"])
@pytest.mark.parametrize("wide", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [5, 8])
def test_bfloat16_operands_keep_their_range_for_a_half(device, name, wide, width):
    x = torch.tensor([2**17, 2**17, 2**-30, 2**17, 2**-30, 1, 2, 3][:width])
    y = torch.tensor([-129024, 129024, 2**30, 2**-10, 2**-31, 3, 2, 1][:width])
    x, y = x.bfloat16(), y.bfloat16()
    (got,) = device.compute(
        lambda o, x, y: o.cast(getattr(o, name)(o.cast(x, wide), y), torch.half), x, y
    )
    assert got.equal(getattr(torch, name)(x.double(), y.double()).half())


@pytest.mark.parametrize("width", [1, 37, 260])
def test_extremes_of_infinities_and_nan(device, width):
    # A NaN in each position in turn, then a row of each infinity.
    x = torch.randn(width, width).fill_diagonal_(NAN)
    x = torch.cat([x, torch.full((1, width), -INF), torch.full((1, width), INF)])
    device.check(
        lambda o, x: (o.max(x, 1), o.min(x, 1), o.argmax(x, 1), o.argmin(x, 1)),
        lambda x: (x.amax(1), x.amin(1), x.argmax(1), x.argmin(1)),
        x,
    )


def test_softmax_of_huge_values(device):
    y = check_softmax(device, torch.randn(4, 1000) * 1e14)
    assert y.sum(1).tolist() == [1] * 4


def test_softmax_with_masked_values(device):
    x = torch.randn(4, 333)
    x[:, ::3] = -INF
    x[3] = -INF
    assert check_softmax(device, x)[:3, ::3].eq(0).all()


def test_softmax_of_doubles(device):
    check_softmax(device, torch.randn(2, 513, dtype=torch.float64))


def test_softmax_of_empty_rows(device):
    device.check(
        lambda o, x: (o.softmax(x), o.log_softmax(x), o.logsumexp(x, 1)),
        lambda x: (x.softmax(-1), x.log_softmax(-1), x.logsumexp(1)),
        torch.ones(3, 0),
    )


@pytest.mark.parametrize("width", [20000, 600000])
def test_softmax_after_a_long_masked_prefix(device, width):
    x = torch.randn(1, width)
    x[:, :10000] = -INF
    check_softmax(device, x)
    device.check(lambda o, x: o.logsumexp(x, 1), lambda x: x.logsumexp(1), x)


def test_logsumexp_of_infinities(device):
    x = torch.tensor([[-INF, -INF], [INF, 1], [NAN, 1], [1e30, 1e30], [-INF, 2]])
    device.check(lambda o, x: o.logsumexp(x, 1), lambda x: x.logsumexp(1), x)


def test_softmax_at_widths_that_strain_shared_memory(device):
    widths = range(33024, 40449, 256 if device.name == "cuda" else 7424)
    for width in widths:
        check_softmax(device, torch.randn(300 if device.name == "cuda" else 1, width))


def test_softmax_on_each_side_of_every_limit(device):
    """Schedules change at powers of two, and the guards say where else."""
    on_gpu = device.name == "cuda"
    widths = {
        2**p + d
        for p in range(3, 21 if on_gpu else 13, 1 if on_gpu else 3)
        for d in (0, 1, 4)
    }
    for width in sorted(widths):
        for rows in (2, max(2**22 // width, 140)) if on_gpu else (2,):
            x = torch.randn(rows, width, device=device.torch)
            (y,) = define(lambda o, x: o.softmax(x), x, contiguous=True).execute([x])
            assert_matches(y, x.double().softmax(-1), scale=1 / width)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32], ids=str)
def test_floor_division_is_pythons(device, dtype):
    pairs = list(itertools.product([-7, -6, -1, 0, 1, 6, 7], [-3, -1, 1, 3]))
    a, b = torch.tensor(pairs, dtype=dtype).T
    results = device.compute(lambda o, a, b: (a // b, a % b, a // -3, a % 3), a, b)
    expected = [(x // y, x % y, x // -3, x % 3) for x, y in pairs]
    assert list(zip(*(y.tolist() for y in results))) == expected


def test_integer_division_never_traps(device):
    least = -(2**63)
    a, b = torch.tensor([5, least]), torch.tensor([0, -1])
    quotient, rest = device.compute(lambda o, a, b: (a // b, a % b), a, b)
    assert (quotient.tolist(), rest.tolist()) == ([0, least], [0, 0])


@pytest.mark.parametrize(
    "axes", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)], ids=str
)
def test_every_reduction_over_any_axes(device, axes):
    def build(o, x):
        near_one = 1 + x / 64
        return (
            *(f(x, axes) for f in (o.sum, o.mean, o.max, o.min, o.var, o.logsumexp)),
            o.prod(near_one, axes, keepdim=True),
            o.any(x > 2, axes),
            o.all(x < 2, axes),
            o.sum(x > 0, axes),
        )

    def oracle(x):
        functions = (
            torch.sum,
            torch.mean,
            torch.amax,
            torch.amin,
            torch.var,
            torch.logsumexp,
        )
        return (
            *(f(x, axes) for f in functions),
            (1 + x / 64).log().sum(axes, keepdim=True).exp(),
            (x > 2).any(axes),
            (x < 2).all(axes),
            (x > 0).sum(axes),
        )

    device.check(build, oracle, torch.randn(5, 7, 11), scale=4)


def test_batch_norm_updates_its_statistics(device):
    x, weight, bias = torch.randn(4, 3, 5, 5), torch.randn(3), torch.randn(3)
    running = [torch.randn(3), torch.rand(3)]
    expected = [t.double() for t in running]
    inputs = [device.put(t) for t in (x, weight, bias, *running)]
    for training in (True, False):
        fd = define(
            lambda o, *t, on=training: o.batch_norm(*t, 0.1, 1e-5, on)[0], *inputs
        )
        (y,) = fd.execute(inputs)
        parameters = (weight.double(), bias.double(), training)
        assert_matches(
            y, torch.nn.functional.batch_norm(x.double(), *expected, *parameters)
        )
        for got, want in zip(inputs[3:], expected):
            assert_matches(got, want)
