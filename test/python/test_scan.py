# Scans and scatters, over one thread, one block and the grid.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math

import fuser
import pytest
import torch
from support import define

SHAPES = [
    ((70, 5), 1),
    ((9, 100), -1),
    ((300, 515), 1),
    ((2, 40000), 1),
    ((33, 300), 0),
    ((2, 3000, 3), 1),
    ((3, 0), 1),
]


@pytest.mark.parametrize(("shape", "dim"), SHAPES)
def test_cumsum(device, shape, dim):
    def check(x, **options):
        device.check(
            lambda o, x: o.cumsum(x * 3, dim),
            lambda x: (x * 3).cumsum(dim),
            x,
            **options,
        )

    check(torch.randint(-(2**40), 2**40, shape))
    check(torch.randn(shape), scale=3 * math.sqrt(shape[dim]))


@pytest.mark.parametrize("n", [37, 9000])
def test_other_combiners(device, n):
    x = torch.randn(3, n)
    x[1, n // 2] = math.nan
    device.check(lambda o, x: o.cummax(x, 1), lambda x: x.cummax(1).values, x)
    factors = torch.randint(2, (3, n)).double() * 2 - 1
    device.check(lambda o, x: o.cumprod(x, 1), lambda x: x.cumprod(1), factors)


def test_the_order_of_blocks_changes_no_bit(sim):
    x = torch.randn(30000)
    fd = define(lambda o, x: o.cumsum(x, 0), x)
    runs = []
    for seed in range(2):
        with fuser.Simulator(checks=True, seed=seed):
            runs += fd.execute([x])
    assert torch.equal(*runs)


def test_a_nucleus_is_one_kernel(device):
    def nucleus(o, x):
        return o.cumsum(o.softmax(o.topk(x, 40)[0], -1), 1)

    x = torch.randn(200, 700)
    device.check(nucleus, lambda x: x.topk(40).values.softmax(-1).cumsum(1), x)
    assert len(device.kernels(define(nucleus, x), x)) == 1


def scatter_in_order(x, index, updates, dim):
    x = x.clone()
    for i in range(index.shape[dim]):
        x.scatter_(dim, index.narrow(dim, i, 1), updates.narrow(dim, i, 1))
    return x


@pytest.mark.parametrize(
    ("shape", "dim", "count"),
    [
        ((40, 20), 1, 8),
        ((3, 700), -1, 900),
        ((20000,), 0, 500),
        ((9, 300), 0, 30),
        ((4, 6), 1, 0),
    ],
)
def test_the_last_update_wins(device, shape, dim, count):
    x = torch.randn(shape)
    shape = list(shape)
    shape[dim] = count
    index, updates = torch.randint(x.shape[dim], shape), torch.randn(shape)
    device.check(
        lambda o, x, i, u: o.scatter(x * 2.0, i, -u, dim),
        lambda x, i, u: scatter_in_order(x * 2, i, -u, dim),
        *(x, index, updates),
    )


@pytest.mark.parametrize("bad", [-1, 6, 2**32 + 1])
def test_an_index_out_of_range_is_a_fault(device, bad):
    x, index = torch.zeros(2, 6), torch.tensor([[0], [bad]])
    with pytest.raises(fuser.KernelFault):
        device.compute(lambda o, x, i: o.scatter(x, i, 1.0, 1), x, index)
        fuser.synchronize()
