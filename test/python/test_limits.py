# Fusions at the stated limits, and names that must stay text.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import ast

import fuser
import numpy as np
import pytest
import torch
from scheduling import Scheduled
from support import assert_matches, define


class Unrolled(fuser.FusionDefinition):
    def __init__(self, factor, lanes=0, sines=0):
        self.factor, self.lanes, self.sines = factor, lanes, sines

    def definition(self):
        self.y = -self.define_tensor([-1])
        for _ in range(self.sines):
            self.y = self.ops.sin(self.y)
        self.add_output(self.y)

    def schedule(self):
        if self.lanes:
            self.sched.split(self.y, 0, self.lanes)
            self.sched.parallelize(self.y, 1, fuser.ParallelType.vectorize)
        self.sched.split(self.y, 0, self.factor)
        self.sched.parallelize(self.y, 1, fuser.ParallelType.unroll)


def test_unrolling():
    x = np.arange(5000, dtype=np.float32)
    np.testing.assert_array_equal(Unrolled(4096).execute([x])[0], -x)
    with pytest.raises(fuser.ScheduleError, match="at most 4096 times"):
        Unrolled(10**9).execute([x])
    with pytest.raises(fuser.ScheduleError, match="at most 4096 times"):
        Unrolled(1025, lanes=4).execute([x])
    with pytest.raises(fuser.ScheduleError, match="at most 512 times"):
        Unrolled(513, sines=1023).execute([x])


def test_thousands_of_strided_copies_reach_ptx():
    def plan(s, f):
        for _ in range(4):
            s.merge(f.y, 0)
        s.split(f.y, 0, 2048)
        s.parallelize(f.y, 1, fuser.ParallelType.unroll)

    x = torch.empty(2, 3, 5, 7, 128)[..., ::2].permute(1, 0, 3, 4, 2)
    ptx = Scheduled(lambda ops, x: -x, plan, x).ptx([x], "sm_90")
    assert ptx.count("st.global") == 2048


def test_rank():
    x = torch.randn([2, 3] + [1] * 30)
    fd = define(lambda ops, x: ops.sum(x, [1]), x)
    assert_matches(fd.execute([x])[0], x.double().sum(1))
    with pytest.raises(fuser.DefinitionError, match="limit of 32"):
        define(lambda ops, x: -x, x[None]).execute([x[None]])


def test_a_concatenation_of_many_dynamic_sizes():
    pieces = [torch.randn(2 + number % 3) for number in range(120)]
    fd = define(lambda ops, *pieces: ops.cat(list(pieces), 0), *pieces)
    assert torch.equal(fd.execute(pieces)[0], torch.cat(pieces))


@pytest.mark.parametrize("name", [b'"\\\n\r*/ .entry x(){}', b"\xff\0", b"__nv_sinf"])
def test_names_and_paths_stay_text(name):
    quoted = '"' + "".join(f"\\{byte:02X}" for byte in name) + '"'
    function = fuser.compile(
        f"""func.func @{quoted}(%x: tensor<?xf32> {{fuser.name = {quoted}}})
            -> tensor<?xf32> {{
          %y = math.sin %x : tensor<?xf32> loc({quoted}({quoted}:2:2))
          return %y : tensor<?xf32>
        }}"""
    )
    x = torch.randn(64)
    assert_matches(function(x)[0], x.double().sin())
    lines = [line.strip() for line in function.ptx([x]).splitlines()]
    assert sum(".entry" in line for line in lines if not line.startswith(".file")) == 1
    assert all(line.count('"') == 2 for line in lines if line.startswith(".file"))
    (method,) = ast.parse(function.explain([x]).schedule_source()).body
    assert method.name == "schedule"


def sorts(o, x):
    first, second = o.sort(x, -1), o.sort(x * x, -1)
    return first[0] + second[0], first[1] + second[1]


def column_sums(o, x):
    y = x - o.sum(x, [1], keepdim=True)
    return y, *(o.sum(y + n, [0]) for n in range(6))


@pytest.mark.parametrize("chip", ["sm_75", "sm_86", "sm_90"])
@pytest.mark.parametrize("width", [1377, 3993])
def test_automatic_schedules_fit_shared_memory(sim, chip, width):
    x = torch.randint(-99, 99, [3, width], dtype=torch.int32)
    with fuser.Simulator(chip=chip):
        sim.check(
            sorts,
            lambda x: [*map(torch.add, x.sort(stable=True), (x * x).sort(stable=True))],
            x,
        )
        sim.check(lambda o, x: o.topk(x, 458)[0], lambda x: x.topk(458).values, x)
        y = x - x.sum(1, keepdim=True)
        sim.check(
            column_sums, lambda _: [y, *((y + n).sum(0) for n in range(6))], x.long()
        )


@pytest.mark.parametrize("chip", ["sm_75", "sm_86", "sm_90"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("width", "k"), [(1025, 651), (4000, 1000), (4000, 2000)])
def test_a_selection_that_holds_its_row_fits_shared_memory(sim, chip, dtype, width, k):
    x = torch.stack([torch.randperm(width, dtype=dtype) for _ in range(2)])
    with fuser.Simulator(chip=chip):
        sim.check(
            lambda o, x: o.argmin(o.topk(x, k)[1], 1),
            lambda x: x.topk(k).indices.argmin(1),
            x,
        )


@pytest.mark.parametrize("chip", ["sm_75", "sm_86", "sm_90"])
@pytest.mark.parametrize("scans", [1, 3, 7])
@pytest.mark.parametrize("width", [1000, 1030, 4000])
@pytest.mark.parametrize("last", ["topk", "sort", "cumsum"])
def test_results_that_crowd_shared_memory_wait_elsewhere(sim, chip, scans, width, last):
    def fusion(o, x):
        y = sum(o.cumsum(x ^ n, 1) for n in range(scans))
        if last == "cumsum":
            return o.cumsum(y, 1)
        return (o.topk(y, 660) if last == "topk" else o.sort(y))[0] + 1

    def reference(x):
        y = sum((x ^ n).cumsum(1) for n in range(scans))
        if last == "cumsum":
            return y.cumsum(1)
        return (y.topk(660) if last == "topk" else y.sort()).values + 1

    with fuser.Simulator(chip=chip):
        sim.check(fusion, reference, torch.randint(-99, 99, [5, width]))


@pytest.mark.parametrize("chip", ["sm_75", "sm_86"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("width", "k"), [(2048, 2048), (4096, 4096), (9000, 4096)])
def test_the_sorts_of_many_rows_fit_shared_memory(sim, chip, dtype, width, k):
    def fusion(o, x):
        return o.topk(o.sort(o.topk(x, k)[0] ^ 85)[0] ^ 51, 8)[0]

    def reference(x):
        return ((x.topk(k).values ^ 85).sort().values ^ 51).topk(8).values

    # Enough rows that none is spread over blocks.
    x = torch.randint(-999, 999, [45, width], dtype=dtype)
    with fuser.Simulator(chip=chip):
        sim.check(fusion, reference, x)


@pytest.mark.parametrize("chip", ["sm_75", "sm_80", "sm_86", "sm_90"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("k", [1024, 2048, 4096])
def test_a_large_selection_fits_shared_memory(chip, dtype, k):
    def shares(o, x):
        values, indices = o.topk(x, k)
        return values / o.sum(values, [1], True), indices + 1

    x = torch.empty(2, 60000, dtype=dtype)
    assert define(shares, x).explain([x], chip).kernels
