# A reduction is right at each level of the launch, and through each of its results.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import itertools

import pytest
import torch
from fuser import ParallelType as P
from scheduling import Scheduled


def welford(x):
    count = torch.full(x.shape[:1], x.shape[1])
    return x.mean(1), x.var(1, correction=0) * x.shape[1], count


REDUCTIONS = {
    "sum": (lambda ops, x: ops.sum(x, [1]), lambda x: x.sum(1)),
    "argmax": (lambda ops, x: ops.argmax(x, 1), lambda x: x.argmax(1)),
    "welford": (lambda ops, x: ops.welford(x, [1]), welford),
}
# From the innermost out. Without block_y, block_x is a part of one warp.
LEVELS = {
    "thread": (P.unroll, 2),
    "warp": (P.block_x, 16),
    "block": (P.block_y, 5),
    "cluster": (P.cluster, 2),
    "grid": (P.grid_y, 3),
}
MIXES = [
    mix for n in range(len(LEVELS)) for mix in itertools.combinations(LEVELS, n + 1)
]


def rows(width):
    """Rows with ties, so that argmax must choose the first."""
    return torch.randint(-20, 20, (3, width)) / 8


@pytest.mark.parametrize("mix", MIXES, ids="+".join)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_levels(device, name, mix):
    def plan(s, f):
        for level in mix:
            kind, extent = LEVELS[level]
            s.split(f.y, 1, extent)
            s.parallelize(f.y, 2, kind)
        s.parallelize(f.y, 0, P.grid_x)

    build, oracle = REDUCTIONS[name]
    fd = Scheduled(build, plan, rows(1013)).check(device, oracle, scale=50)
    # Here most threads and blocks see no element.
    fd.check(device, oracle, rows(3), orders=1)


@pytest.mark.parametrize("kind", [P.block_x, P.block_z, P.cluster, P.grid_x])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_level_after_two_rfactors(device, name, kind):
    def plan(s, f):
        s.split(f.y, 1, 3)
        s.split(f.y, 1, 4)
        s.rfactor(f.y, [3])
        s.rfactor(f.y, [1])
        s.parallelize(f.y, 1, kind)
        s.parallelize_like(f.y)
        s.inline_most()

    build, oracle = REDUCTIONS[name]
    Scheduled(build, plan, rows(50)).check(device, oracle, scale=10)


@pytest.mark.parametrize("through", range(3))
@pytest.mark.parametrize("used", [(0,), (1,), (2,), (0, 2), (0, 1, 2)], ids=str)
def test_each_result_of_an_op(device, through, used):
    consumers = [lambda x: x + 1, lambda x: x * 2, lambda x: -x]

    def build(ops, x):
        fd.results = ops.welford(x, [1])
        return [consumers[i](fd.results[i]) for i in used]

    def plan(s, f):
        result = f.results[through]
        s.split(result, 1, 8)
        partial = s.rfactor(result, [1])
        assert partial.dtype == result.dtype
        s.parallelize(partial, 0, P.grid_x)
        s.parallelize(partial, 2, P.block_x)
        s.parallelize_like(partial)
        assert all("rthreadIdx.x" in s.to_string(other) for other in f.results)

    def oracle(x):
        return [consumers[i](welford(x)[i]) for i in used]

    fd = Scheduled(build, plan, rows(50))
    fd.check(device, oracle, scale=10)


def test_thousands_of_reductions_over_the_grid_in_turn(device):
    def plan(s, f):
        s.parallelize(f.y, 1, P.grid_x)

    x = torch.randn(3000, 8)
    fd = Scheduled(lambda ops, x: ops.sum(x, [1]), plan, x)
    fd.check(device, lambda x: x.sum(1), scale=10, orders=1)
