# Reductions and scans with the user's own combiner.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math

import pytest
import torch
from fuser import DataType, DefinitionError, FusionDefinition
from support import assert_matches, define


def weighted_mean(o, scores, values, dims=(1,)):
    """The softmax's mean of the values, in one pass with three states."""

    def merge(m, total, mean, n, other_total, other_mean):
        peak = o.maximum(m, n)
        a, b = (o.where(x == -math.inf, 0, o.exp(x - peak)) for x in (m, n))
        return peak, total * a + other_total * b, mean * a + other_mean * b

    ones = o.full(scores.shape, 1, DataType.Float)
    _, total, mean = o.reduce([scores, ones, values], [-math.inf, 0, 0], merge, dims)
    return mean / total


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("shape", [(3, 5), (2, 3000), (70, 64)], ids=str)
def test_several_states(device, shape, dim):
    device.check(
        lambda o, x, y: weighted_mean(o, x, y, [dim]),
        lambda x, y: (x.softmax(dim) * y).sum(dim),
        torch.randn(shape),
        torch.randn(shape).bfloat16(),
    )


def test_integers_and_empty_axes(device):
    def build(o, x):
        return o.reduce([x], [0], lambda a, b: a ^ b, [1], keepdim=True)

    x = torch.tensor([[1, 2, 7], [4, 4, 9]], dtype=torch.int32)
    assert device.compute(build, x)[0].tolist() == [[4], [9]]
    assert device.compute(build, x[:, :0])[0].tolist() == [[0], [0]]


def recurrence(o, gains, inputs, dim=1):
    def follow(a, h, next_a, next_h):
        return a * next_a, next_a * h + next_h

    return o.scan([gains, inputs], [1, 0], follow, dim)[1]


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("shape", [(3, 5), (2, 3000), (70, 64), (1, 40000)], ids=str)
def test_a_linear_recurrence_keeps_its_order(device, shape, dim):
    """With gains of 1 and -1, each state is a whole number that depends on the order."""
    gains = torch.randint(2, shape).float() * 2 - 1
    inputs = torch.randint(-3, 4, shape).bfloat16()
    signs = gains.double().cumprod(dim)
    (got,) = device.compute(lambda o, a, b: recurrence(o, a, b, dim), gains, inputs)
    assert torch.equal(got.double(), (inputs * signs).cumsum(dim) * signs)


def test_a_scan_of_states_of_several_types(device):
    """A sum that starts again at each flag."""

    def build(o, flags, x):
        def add(f, a, g, b):
            return f | g, o.where(g, b, a + b)

        return o.scan([flags, x], [False, 0], add, -1)

    flags, x = torch.rand(3, 700) < 0.02, torch.randint(9, (3, 700))
    sums = x.cumsum(1)
    seen, got = device.compute(build, flags, x)
    assert torch.equal(seen, flags.cumsum(1) > 0)
    assert torch.equal(got, sums - ((sums - x) * flags).cummax(1).values)


def test_it_prints_as_python(sim):
    x, y = torch.randn(2, 3, 5)
    scope = {"DataType": DataType, "FusionDefinition": FusionDefinition}
    exec(str(define(weighted_mean, x, y)), scope)  # noqa: S102
    with FusionDefinition() as fd:
        scope["define"](fd)
    assert_matches(sim.run(fd, x, y)[0], (x.double().softmax(1) * y).sum(1))


@pytest.mark.parametrize(
    ("combiner", "message"),
    [
        (lambda x, s: lambda a, b: (a, b), "must return 1 states"),
        (lambda x, s: lambda a, b: a + x, "real scalars"),
        (lambda x, s: lambda a, b: a + b * s, "only its arguments"),
        (lambda x, s: 3, "expected a function"),
    ],
)
def test_mistakes(combiner, message):
    with pytest.raises(DefinitionError, match=message):
        define(lambda o, x, s: o.reduce([x], [0], combiner(x, s)), torch.ones(3), 2.0)


def test_logcumsumexp_and_bincount(device):
    def build(o, x, index):
        return o.logcumsumexp(x, 0), o.bincount(index, 9), o.bincount(index, 9, x)

    def oracle(x, index):
        return x.logcumsumexp(0), index.bincount(None, 9), index.bincount(x, 9)

    device.check(build, oracle, torch.randn(700), torch.randint(7, [700]), scale=20)


def test_nothing_leaves_a_combiner(sim):
    def leak(a, b):
        leaked.append(a + b)
        return leaked[0]

    leaked, ones = [], torch.ones(3)
    with FusionDefinition() as fd:
        x = fd.from_pytorch(ones)
        (total,) = fd.ops.reduce([x], [0], leak)
        with pytest.raises(DefinitionError, match="only inside its combiner"):
            total * leaked[0]
        with pytest.raises(DefinitionError, match="inside a combiner"):
            fd.ops.reduce([x], [0], lambda a, b: fd.add_output(x) or a)
        fd.add_output(total)
    assert sim.run(fd, ones) == [3]
