# User schedules compute the fusion, and can be looked at while they are written.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re

import fuser
import pytest
import torch
from fuser import DataType, MemoryType, SchedulerType, Simulator
from fuser import ParallelType as P
from scheduling import Scheduled
from support import ROOT, assert_matches
from test_docs import script_of


def double(ops, x):
    return x * 2


def row_sum(ops, x):
    return ops.sum(x, [1])


def bytes_written(fd):
    with Simulator(traffic=True) as simulator:
        fd.execute(fd.examples)
    return sum(t.bytes_written for t in simulator.traffic if t.memory == "global")


# Schedules that have gone wrong in other compilers.


@pytest.mark.parametrize("kind", [P.serial, P.block_x, P.unroll, P.unswitch])
def test_a_split_of_a_merge_of_an_uneven_split(device, kind):
    def plan(s, f):
        s.split(f.y, 1, 4)
        s.merge(f.y, 0)
        s.split(f.y, 0, 3)
        s.parallelize(f.y, 1, kind)

    fd = Scheduled(double, plan, torch.randn(4, 10)).check(device, lambda x: x * 2)
    assert bytes_written(fd) == 4 * 10 * 4


def test_idle_threads_contribute_the_identity(device):
    def plan(s, f):
        s.split(f.y, 0, 4)
        partial = s.rfactor(f.y, [0])
        s.split(f.y, 0, 3)
        s.split(f.y, 1, 32)
        s.set_memory_type(partial, MemoryType.shared)
        s.parallelize(partial, 1, P.block_x)
        s.parallelize(f.y, 2, P.block_x)

    fd = Scheduled(lambda ops, x: ops.min(x), plan, torch.rand(9) + 1)
    assert fd.check(device, torch.min).launch(device).block == (32, 1, 1)


def test_a_shared_buffer_that_each_turn_rewrites(device):
    def plan(s, f):
        tile = s.cache_after(f.x)
        s.set_memory_type(tile, MemoryType.shared)
        for tensor in (tile, f.y):
            s.parallelize(tensor, 1, P.block_y)
            s.parallelize(tensor, 2, P.block_x)
        s.inline_at(tile, 1, selected_tensors=[tile])

    def build(ops, x):
        return ops.permute(x, [0, 2, 1]) + 1

    fd = Scheduled(build, plan, torch.randn(5, 16, 16), static=True)
    fd.check(device, lambda x: x.mT + 1, orders=4)
    assert fd.launch(device).shared_bytes == 16 * 16 * 4


@pytest.mark.parametrize("shape", [(10,), (3, 10), (3, 12)])
def test_a_vector_that_overhangs(device, shape):
    def plan(s, f):
        cache = s.cache_after(f.x)
        s.split(f.y, -1, 4)
        s.transform_like(f.y)
        for tensor in (cache, f.y):
            s.parallelize(tensor, -2, P.block_x)
            s.parallelize(tensor, -1, P.vectorize)
        s.inline_most()

    Scheduled(double, plan, torch.randn(shape)).check(device, lambda x: x * 2)


def test_a_buffer_read_from_the_padding_of_a_reshape(device):
    def build(ops, x):
        return ops.pad(ops.reshape(x - ops.max(x, [0], True), [12]), [1, 2])

    def plan(s, f):
        s.set_memory_type(next(filter(s.is_reduction, s.tensors())), MemoryType.shared)

    def oracle(x):
        return torch.nn.functional.pad((x - x.amax(0)).flatten(), [1, 2])

    Scheduled(build, plan, torch.randn(2, 6)).check(device, oracle)


# The primitives.


def layer_norm(ops, x):
    variance, mean = ops.var_mean(x, [1], 0, keepdim=True)
    return (x - mean) * ops.rsqrt(variance + 1e-5)


@pytest.mark.parametrize("memory", MemoryType)
def test_a_normalization_scheduled_from_its_reductions(device, memory):
    def build(ops, x):
        centred = x - ops.sum(x, [1], keepdim=True) / x.size(1)
        return centred * ops.rsqrt(ops.sum(centred * centred, [1], keepdim=True))

    def plan(s, f):
        cache = s.cache_after(f.x)
        s.set_memory_type(cache, memory)
        s.cache_before(f.y)
        reductions = list(filter(s.is_reduction, s.tensors()))
        reference = reductions[0]
        s.split(reference, -1, 32 * 4)
        s.split(reference, -1, 4)
        s.transform_like(reference)
        partials = [s.rfactor(tensor, [-3, -1]) for tensor in reductions]
        s.parallelize(reference, 0, P.grid_x)
        s.parallelize(reference, -1, P.block_x)
        s.parallelize_like(reference)
        for tensor in (cache, *partials, *reductions, f.y):
            assert re.search("blockIdx.x.*threadIdx.x", s.to_string(tensor))
        s.parallelize(cache, -1, P.vectorize)
        s.inline_most()

    def oracle(x):
        centred = x - x.mean(1, keepdim=True)
        return centred / centred.norm(dim=1, keepdim=True)

    fd = Scheduled(build, plan, torch.randn(3, 300)).check(device, oracle)
    assert fd.launch(device).block == (32, 1, 1)


@pytest.mark.parametrize(
    "factor, threads",
    [
        (lambda f: f.inputs[1], 7),
        (lambda f: f.rows, 5),
        (lambda f: f.half, 3),
        (lambda f: "ceilDiv(T0.size(1), 4)", 10),
        (lambda f: f"{f.y.name}.size(0) + S0", 12),
    ],
)
def test_a_factor_known_only_at_run_time(device, factor, threads):
    def build(ops, x, n):
        fd.rows = x.size(0)
        fd.half = (fd.rows + 1) // 2
        return ops.sum(x, [1])

    def plan(s, f):
        s.split(f.y, 1, factor(f))
        s.parallelize(f.y, 2, P.block_x)

    fd = Scheduled(build, plan, torch.randn(5, 37), 7)
    fd.check(device, lambda x, n: x.sum(1), scale=10)
    assert fd.launch(device).block == (threads, 1, 1)


def test_a_factor_may_divide_by_an_input_that_is_assumed_positive(device):
    def plan(s, f):
        s.assume(f.inputs[1], min=1)
        s.split(f.y, 0, "ceilDiv(T0.size(0), S0)")
        s.parallelize(f.y, 0, P.grid_x)

    fd = Scheduled(lambda ops, x, n: x * 2, plan, torch.randn(100), 7)
    fd.check(device, lambda x, n: x * 2)
    fd.check(device, lambda x, n: x * 2, torch.randn(100), 300)


@pytest.mark.parametrize("shape", [(0, 6), (4, 0), (0, 0)], ids=str)
def test_an_empty_input(device, shape):
    def plan(s, f):
        s.set_memory_type(s.cache_after(f.x), MemoryType.shared)
        s.split(f.y, 1, 4)
        s.parallelize(f.y, 1, P.grid_y)
        s.parallelize(f.y, 2, P.block_x)

    Scheduled(row_sum, plan, torch.randn(shape)).check(device, lambda x: x.sum(1))


def test_an_outer_split_fixes_the_outer_extent(device):
    def plan(s, f):
        s.split(f.y, 0, 3, inner_split=False)
        s.parallelize(f.y, 0, P.grid_y)
        s.parallelize(f.y, 1, P.block_x)

    fd = Scheduled(double, plan, torch.randn(100)).check(device, lambda x: x * 2)
    assert (fd.launch(device).grid, fd.launch(device).block) == ((1, 3, 1), (34, 1, 1))


def test_a_fork_leaves_the_tensor_to_its_consumers(device):
    def build(ops, x):
        y = ops.exp(x)
        return y, y + 1

    def plan(s, f):
        fork = s.cache_fork(f.y)
        assert "_l_" in s.to_string(f.y) and "_g_" in s.to_string(fork)
        s.split(f.outputs[1], 0, 8)
        s.compute_at(f.y, f.outputs[1], 1)

    fd = Scheduled(build, plan, torch.randn(20))
    fd.check(device, lambda x: (x.exp(), x.exp() + 1))


def test_unswitch_has_a_path_without_predicates():
    def ptx(kind):
        def plan(s, f):
            s.split(f.y, 0, 4)
            s.split(f.y, 0, 1)
            s.parallelize(f.y, 0, P.grid_x)
            s.parallelize(f.y, 1, kind)
            s.parallelize(f.y, 2, P.unroll)

        fd = Scheduled(double, plan, torch.randn(1001))
        return fd.ptx(fd.examples)

    def longest_run(text):
        blocks = re.split(r"\bbra\b|^\$L.*:", text, flags=re.MULTILINE)
        return max(len(re.findall(r"^\s*st\.global", b, re.MULTILINE)) for b in blocks)

    assert (longest_run(ptx(P.serial)), longest_run(ptx(P.unswitch))) == (1, 4)


def test_buffers_of_equal_size_share_memory_after_an_expand(device):
    def build(ops, x, bias):
        first = ops.exp(x)
        fd.total = ops.sum(first)
        second = ops.expand(bias, x.shape) + fd.total
        fd.buffers = first, second
        return ops.permute(second, [1, 0]) * 2

    def plan(s, f):
        s.set_memory_type(f.total, MemoryType.local)
        for tensor in f.buffers:
            s.set_memory_type(tensor, MemoryType.shared)
            s.parallelize(tensor, 1, P.block_x)

    fd = Scheduled(build, plan, torch.randn(8, 32), torch.randn(1, 32))
    fd.check(device, lambda x, b: (b.expand_as(x) + x.exp().sum()).T * 2)
    assert fd.launch(device).shared_bytes == 8 * 32 * 4


@pytest.mark.parametrize(
    "plan",
    [
        lambda s, f: None,
        lambda s, f: s.user_schedule_ir(),
        lambda s, f: s.cache_after(f.x),
        lambda s, f: s.cache_fork(f.y),
        lambda s, f: s.parallelize(f.y, 0, P.grid_x),
        lambda s, f: s.parallelize(f.y, 1, P.block_x),
        lambda s, f: s.split(next(filter(s.is_reduction, s.tensors())), 1, 8),
        lambda s, f: s.inline_most(),
        lambda s, f: s.segment(),
    ],
)
def test_a_half_scheduled_fusion_runs(device, plan):
    fd = Scheduled(layer_norm, plan, torch.randn(3, 20))
    fd.check(device, lambda x: torch.layer_norm(x, [20]))


def test_segments_with_no_elements(device):
    def build(ops, x):
        return x - ops.sum(x, [2], True)

    for shape in [(2, 0, 3), (0, 2, 3), (2, 0, 0), (2, 3, 0)]:
        fd = Scheduled(build, lambda s, f: s.segment(), torch.ones(shape), static=True)
        fd.check(device, lambda x: x - x.sum(2, True))


@pytest.mark.parametrize("plan", ["cache_after", "cache_fork"])
def test_a_half_scheduled_sort_runs(device, plan):
    def build(ops, x):
        return ops.sum(ops.cumsum(ops.sort(x)[0], 0), [0])

    def schedule(s, f):
        getattr(s, plan)(f.x if plan == "cache_after" else f.y)

    fd = Scheduled(build, schedule, torch.randn(4, 9))
    fd.check(device, lambda x: x.sort().values.cumsum(0).sum(0), scale=10)


def test_an_update_in_place_can_be_scheduled(device):
    class Update(Scheduled):
        def add_output(self, output):
            super().add_output(output, self.inputs[0])

    def plan(s, f):
        s.parallelize(f.y, 1, P.block_x)

    x = torch.randn(6, 6)
    given = device.put(x.clone())
    Update(lambda ops, x: ops.permute(x, [1, 0]) + 1, plan, x).execute([given])
    assert_matches(given.cpu(), x.double().T + 1)


def test_sizes_of_one_bucket_share_a_kernel(sim):
    def plan(s, f):
        s.split(f.y, 0, 96)
        s.parallelize(f.y, 1, P.block_x)

    fd = Scheduled(double, plan, torch.randn(100)).check(sim, lambda x: x * 2)
    before = fuser.cache_info().compiles
    fd.check(sim, lambda x: x * 2, torch.randn(333))
    assert fuser.cache_info().compiles == before
    fd.check(sim, lambda x: x * 2, torch.randn(0))
    fd.check(sim, lambda x: x * 2, torch.randn(50)[::2])


def test_override_ignores_the_schedule():
    def plan(s, f):
        raise NotImplementedError

    x = torch.randn(9)
    fd = Scheduled(double, plan, x)
    assert torch.equal(fd.execute([x], override_user_schedule=True)[0], x * 2)
    with pytest.raises(NotImplementedError):
        fd.execute([x])


# Views and queries.


def look(build, plan, *inputs):
    seen = []
    Scheduled(build, lambda s, f: seen.append(plan(s, f)), *inputs).execute(inputs)
    return seen[0]


def split_rows(s, f):
    cache = s.cache_after(f.x)
    s.split(f.y, 1, 128)
    s.transform_like(f.y)
    s.parallelize(f.y, 0, P.grid_x)
    s.parallelize(f.y, 2, P.block_x)
    s.parallelize_like(f.y)
    s.inline_most()
    return cache


def test_to_string():
    def plan(s, f):
        output, argument = s.to_string(f.y), s.to_string(f.x)
        return output, s.to_string(split_rows(s, f)), argument

    assert look(row_sum, plan, torch.randn(2, 9)) == (
        "T1_g_float[iS2{i0}, rS3{i1}]",
        "T2_l_float[iblockIdx.x2{i0}, iS4{ceilDiv(i1, 128)}, ithreadIdx.x5{128}] ca_pos( 3 )",
        "T0_g_float[iS0{i0}, iS1{i1}]",
    )


def test_the_whole_schedule_and_its_pictures():
    def plan(s, f):
        split_rows(s, f)
        return s.user_schedule_ir(), s.to_graphviz(f.y), s.to_graphviz()

    text, tensor, fusion = look(row_sum, plan, torch.randn(2, 9))
    assert "= reduce_add(T2)" in text
    assert "Split: rS7{i1} by factor 128 -> rS8{ceilDiv(i1, 128)}" in text
    assert "i7 -> i9 [label=split]" in tensor
    assert '"T0" -> "T2"' in fusion and "subgraph cluster_0" in fusion


def test_tensors_are_the_handles_that_the_user_holds():
    def plan(s, f):
        cache = s.cache_after(f.x)
        assert (cache.ndim, cache.dtype) == (2, DataType.Float)
        assert s.tensors() == [f.x, cache, *f.outputs]
        assert s.tensor(f.y.name, 2) is f.outputs[2]
        return [s.is_reduction(tensor) for tensor in s.tensors()]

    seen = look(lambda ops, x: ops.welford(x, [1]), plan, torch.randn(2, 9))
    assert seen == [False, False, True, True, True]


# The automatic schedulers.

SCHEDULERS = [
    (SchedulerType.pointwise, double, lambda x: x * 2),
    (SchedulerType.reduction, row_sum, lambda x: x.sum(1)),
    (SchedulerType.reduction, lambda ops, x: ops.sum(x, [0]), lambda x: x.sum(0)),
    (SchedulerType.inner_persistent, layer_norm, lambda x: torch.layer_norm(x, [96])),
    (
        SchedulerType.outer_persistent,
        lambda ops, x: ops.softmax(x, 0),
        lambda x: x.softmax(0),
    ),
    (SchedulerType.sort, lambda ops, x: ops.sort(x)[0], lambda x: x.sort().values),
]


@pytest.mark.parametrize("kind, build, oracle", SCHEDULERS)
def test_a_scheduler_by_its_type(device, kind, build, oracle):
    def plan(s, f):
        assert s.find_compatible_schedulers() == [kind]
        assert s.can_schedule(kind) == (True, "")
        accepts, why = s.can_schedule(SchedulerType.transpose)
        assert not accepts and why
        s.schedule(kind)

    Scheduled(build, plan, torch.randn(40, 96)).check(device, oracle, scale=10)


def test_changed_heuristics(device):
    def plan(s, f):
        heuristics = s.compute_pointwise_heuristics()
        assert heuristics.lanes == heuristics["lanes"] == 4
        heuristics.threads, heuristics.unroll = 48, 3
        s.schedule()

    fd = Scheduled(double, plan, torch.randn(1200)).check(device, lambda x: x * 2)
    assert (fd.launch(device).grid, fd.launch(device).block) == ((3, 1, 1), (48, 1, 1))


@pytest.mark.parametrize("kind, build, oracle", SCHEDULERS)
def test_any_value_of_a_parameter_is_right_or_refused(sim, kind, build, oracle):
    x = torch.randn(10, 96)
    for name in look(build, lambda s, f: list(s.compute_heuristics(kind)), x):

        def plan(s, f, name=name):
            heuristics = s.compute_heuristics(kind)
            heuristics[name] = 3
            s.schedule(heuristics)

        try:
            Scheduled(build, plan, x).check(sim, oracle, scale=10, orders=1)
        except fuser.ScheduleError as error:
            assert re.match(r".*\.py:\d+: error", str(error))


def test_a_vector_of_no_lanes_is_refused(sim):
    def plan(s, f):
        s.split(f.y, 0, 4, False)
        s.parallelize(f.y, 1, P.vectorize)
        s.parallelize_like(f.y)

    with pytest.raises(fuser.ScheduleError, match="cannot vectorize .*extent 0"):
        Scheduled(double, plan, torch.empty(0)).check(sim, lambda x: x * 2)


def test_the_tutorial_shows_what_its_code_prints(capsys):
    page = ROOT / "docs/scheduling.md"
    exec(script_of(page, "python"), {})  # noqa: S102
    printed = capsys.readouterr().out
    for block in re.findall(
        r"^```text\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    ):
        for part in block.split("..."):
            assert part.strip() in printed
