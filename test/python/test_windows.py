# The ops that read at shifted and repeated places, and the loads that serve them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import collections
import re

import numpy as np
import pytest
import torch
from fuser import DefinitionError, InputError
from support import define


def global_loads(fd, *inputs):
    """How many loads of each size in bytes the kernels have."""
    found = re.findall(
        r"ld\.global\S*?(?:\.v(\d))?\.[buf](\d+)\s", fd.ptx(inputs, chip="sm_90")
    )
    return collections.Counter(
        int(lanes or 1) * int(bits) // 8 for lanes, bits in found
    )


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("shape", [(3, 5), (4, 16)])
def test_borders(device, shape, static):
    modes = ("wrap", "edge", "reflect")
    x = torch.randn(shape)
    padded = device.compute(
        lambda ops, x: [ops.pad(x, [4, 4, 1, 2], mode=mode) for mode in modes],
        x,
        static=static,
    )
    for got, mode in zip(padded, modes):
        assert np.array_equal(got, np.pad(x, [(1, 2), (4, 4)], mode))


@pytest.mark.parametrize("shape", [(3, 5), (2, 16), (1, 4), (0, 4)])
def test_rolls_windows_and_repeats(device, shape):
    def build(ops, x, n):
        rolled = ops.roll(x, [n, -1, 7], [1, 0, 1])
        return rolled, ops.unfold(x, 1, 3, 2), ops.repeat_interleave(x, 3, -1)

    def oracle(x, n):
        return (
            x.roll((n + 7, -1), (1, 0)),
            x.unfold(1, 3, 2),
            x.repeat_interleave(3, -1),
        )

    device.check(build, oracle, torch.randn(shape), -30)


def test_what_does_not_fit_is_refused(device):
    x = torch.randn(3)
    for build in (
        lambda ops, x: ops.pad(x, [3, 0], mode="reflect"),
        lambda ops, x: ops.pad(x, [0, 4], mode="wrap"),
        lambda ops, x: ops.unfold(x, 0, 4),
    ):
        with pytest.raises(DefinitionError, match="4 elements"):
            define(build, x, static=True)
        with pytest.raises(InputError, match="4 elements"):
            device.compute(build, x)
    with pytest.raises(DefinitionError, match="one of the modes"):
        define(lambda ops, x: ops.pad(x, [1, 1], mode="mirror"), x)


def _taps(ops, x):
    padded = ops.pad(x, [3, 0])
    return sum(ops.slice(padded, [0, k], [4, k + 64]) for k in range(4))


# The fusion, the same in PyTorch, and its loads by size.
_NEIGHBOURS = {
    "stencil": (
        lambda ops, x: ops.roll(x, [1], [1]) + x + ops.roll(x, [-1], [1]),
        lambda x: x.roll(1, 1) + x + x.roll(-1, 1),
        {16: 1, 4: 2},
    ),
    "filter": (
        _taps,
        lambda x: torch.nn.functional.pad(x, [3, 0]).unfold(1, 4, 1).sum(-1),
        {16: 2},
    ),
    "pairs": (
        lambda ops, x: sum(ops.slice(x, [0, k], [4, 64], [1, 2]) for k in (0, 1)),
        lambda x: x[:, ::2] + x[:, 1::2],
        {16: 2},
    ),
    "repeats": (
        lambda ops, x: ops.repeat_interleave(x, 2, 1),
        lambda x: x.repeat_interleave(2, 1),
        {8: 1},
    ),
    "flip": (lambda ops, x: ops.flip(x, [1]), lambda x: x.flip(1), {16: 1}),
}


@pytest.mark.parametrize("name", _NEIGHBOURS)
def test_neighbours_share_wide_loads(device, name):
    build, oracle, loads = _NEIGHBOURS[name]
    x = torch.randn(4, 64)
    device.check(build, oracle, x, static=True)
    assert global_loads(define(build, x, static=True), x) == loads


@pytest.mark.parametrize("keeps_sums", [False, True])
def test_rows_are_rolled_before_they_are_reduced(device, keeps_sums):
    def build(ops, x, y):
        sums = ops.sum(x * x, [2], keepdim=True)
        rolled = ops.roll(x / sums * y, [-2, 1], [0, 1])
        return (rolled, sums) if keeps_sums else rolled

    def oracle(x, y):
        sums = (x * x).sum(2, keepdim=True)
        rolled = (x / sums * y).roll((-2, 1), (0, 1))
        return (rolled, sums) if keeps_sums else rolled

    inputs = torch.randn(5, 6, 32), torch.randn(6, 32)
    device.check(build, oracle, *inputs)
    assert len(device.kernels(define(build, *inputs), *inputs)) == 1 + keeps_sums


def test_a_chain_of_stencils_is_cut(sim):
    def build(ops, u):
        for _ in range(12):
            u = sum(ops.roll(u, [step], [axis]) for axis in (0, 1) for step in (-1, 1))
        return u

    x = torch.empty(512, 512)
    ptx = define(build, x, static=True).ptx([x], chip="sm_90")
    assert ptx.count(";") < 12 * 1000
