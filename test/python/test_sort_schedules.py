# Sorts, selections, scans and scatters under a user's schedule.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import pytest
import torch
from fuser import ParallelType, ScheduleError
from scheduling import Scheduled


def spread(algorithm=None, rows="grid_x", **extents):
    """Splits axis 1 of the first output by each of `extents`, the innermost first."""

    def plan(sched, fd):
        for kind, extent in extents.items():
            sched.split(fd.y, 1, extent)
            sched.parallelize(fd.y, 2, ParallelType[kind])
        sched.parallelize(fd.y, 0, ParallelType[rows])
        if algorithm:
            sched.sort_with(fd.y, algorithm)

    return plan


def top(k):
    return lambda o, x: o.topk(x, k)


def first(k):
    return lambda x: [y[:, :k] for y in x.sort(descending=True, stable=True)]


def ties(*shape):
    return torch.randint(-40, 40, shape).float()


@pytest.mark.parametrize("rows", ["grid_x", "serial"])
@pytest.mark.parametrize(
    ("algorithm", "extents"),
    [
        ("network", {"vectorize": 4, "unroll": 4, "block_x": 64}),
        ("select", {"unroll": 4, "block_x": 32}),
        ("select", {"vectorize": 2, "unroll": 4, "block_x": 128}),
        ("radix", {"unroll": 2, "block_x": 512}),
        ("radix", {"block_x": 256, "grid_y": 3}),
        ("radix", {"block_x": 256, "cluster": 2}),
        (None, {"vectorize": 4, "block_x": 100, "grid_y": 2}),
    ],
)
def test_each_algorithm_in_a_loop_or_not(device, algorithm, extents, rows):
    plan = spread(algorithm, rows, **extents)
    Scheduled(top(20), plan, ties(3, 1000), static=True).check(device, first(20))


@pytest.mark.parametrize("blocks", ["grid_y", "cluster"])
def test_the_last_block_of_a_selection_runs_its_consumers(device, blocks):
    def build(o, x):
        values, indices = o.topk(x, 20)
        return indices, o.sum(values, [1])

    def plan(sched, fd):
        spread("select", unroll=4, block_x=32, **{blocks: 4})(sched, fd)
        sched.parallelize(fd.outputs[1], 0, ParallelType.grid_x)

    def oracle(x):
        values, indices = first(20)(x)
        return indices, values.sum(1)

    Scheduled(build, plan, ties(2, 5003)).check(device, oracle)


@pytest.mark.parametrize("rows", ["grid_x", "serial", "block_y"])
@pytest.mark.parametrize("extents", [{}, {"unroll": 2, "block_x": 64, "grid_y": 3}])
def test_scans_and_scatters(device, extents, rows):
    x, plan = ties(3, 500), spread(None, rows, **extents)
    scan = Scheduled(lambda o, x: o.cumsum(x, 1), plan, x, static=True)
    scan.check(device, lambda x: x.cumsum(1))
    index = torch.randint(500, (3, 200))
    scatter = Scheduled(
        lambda o, x, i: o.scatter(x, i, 0.5, 1), plan, x, index, static=True
    )
    scatter.check(device, lambda x, i: x.scatter(1, i, 0.5))


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (spread("network", unroll=2, block_x=64), "network of 128 elements"),
        (spread("select", unroll=2, block_x=64), "4 or more items each"),
        (spread("radix", block_x=64), "256 or more threads"),
        (spread("radix", block_x=300), "a power of two of threads"),
        (spread("select", "serial", unroll=4, block_x=32, grid_y=2), "serial loop"),
        (spread(block_y=32), "put it on block_x"),
    ],
)
def test_loops_that_do_not_suit_the_algorithm(sim, plan, message):
    x = ties(3, 1000)
    with pytest.raises(ScheduleError, match=message):
        sim.run(Scheduled(top(20), plan, x), x)


def test_no_block_has_a_whole_row_of_a_radix_sort(sim):
    def build(o, x):
        values, indices = o.sort(x)
        return indices, o.flip(values, [1])

    x = ties(1, 1000)
    with pytest.raises(ScheduleError, match="keep the axis in one block"):
        sim.run(Scheduled(build, spread("radix", block_x=256, grid_y=2), x), x)


@pytest.mark.parametrize("chip", ["sm_90", "sm_120"])
def test_a_few_rows_that_may_be_none_fit_the_device(chip):
    program = fuser.compile("""
      func.func @f(%x: tensor<?x?xf32>) -> tensor<?x?xf32> attributes {fuser.generic} {
        %rows = fuser.dim %x, 0 : tensor<?x?xf32>
        %one = arith.constant 1 : index
        fuser.check %rows le %one, "there are {0} rows, and not {1}"
        %y = fuser.scan add %x axis 1 : tensor<?x?xf32> -> tensor<?x?xf32>
        return %y : tensor<?x?xf32>
      }""")
    x = torch.arange(100.0)[None]
    with fuser.Simulator(chip=chip):
        assert torch.equal(program.execute([x])[0], x.cumsum(1))


@pytest.mark.parametrize("k", [9, 5000])
def test_64_bit_positions(device, k):
    """A generic function assumes nothing of its sizes."""
    result = f"tensor<?x{k}xf32>, tensor<?x{k}xi64>"
    program = fuser.compile(f"""
      func.func @f(%x: tensor<?x?xf32>) -> ({result}) attributes {{fuser.generic}} {{
        %k = arith.constant {k} : index
        %v, %i = fuser.topk %x, %k axis 1 : (tensor<?x?xf32>) -> ({result})
        return %v, %i : {result}
      }}""")
    x = ties(1, 9001)
    for got, want in zip(program.execute([device.put(x)]), first(k)(x), strict=True):
        assert torch.equal(got.cpu(), want)
