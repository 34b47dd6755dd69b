# A bad schedule is an error at the user's line that says what to do.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import inspect
import re

import pytest
import torch
from fuser import DeviceError, MemoryType, ScheduleError, SchedulerType, Simulator
from fuser import ParallelType as P
from scheduling import Scheduled
from support import assert_matches


def refusal(build, plan, *inputs, **options):
    """The message, once it is known to start with a line of the plan."""
    with pytest.raises(ScheduleError) as caught:
        Scheduled(build, plan, *inputs, **options).execute(inputs)
    place = re.match(r"(.*?):(\d+): error: ", str(caught.value))
    lines, first = inspect.getsourcelines(plan)
    assert place and place[1] == __file__, caught.value
    assert first <= int(place[2]) < first + len(lines), caught.value
    return str(caught.value)


def transpose(ops, x):
    return ops.permute(ops.exp(x), [1, 0]) + 1


def row_sum(ops, x):
    return ops.sum(x, [1]) + 1


def test_registers_read_by_another_thread():
    def plan(s, f):
        s.parallelize(s.tensor("T1"), 1, P.block_x)
        s.parallelize(f.y, 1, P.block_x)

    message = refusal(transpose, plan, torch.randn(8, 8), static=True)
    assert "axis 1 of T1 (extent 8) is on block_x" in message
    assert "from another thread" in message and "shared memory" in message


def test_shared_memory_read_by_another_block():
    def plan(s, f):
        s.set_memory_type(s.tensor("T1"), MemoryType.shared)
        s.parallelize(s.tensor("T1"), 0, P.grid_x)
        s.parallelize(f.y, 0, P.grid_x)

    message = refusal(transpose, plan, torch.randn(8, 8), static=True)
    assert "axis 0 of T1" in message and "from another block" in message


def test_a_vector_across_a_stride():
    def plan(s, f):
        cache = s.cache_after(f.x)
        s.split(cache, 0, 4)
        s.reorder(cache, {1: -1})
        s.parallelize(cache, -1, P.vectorize)

    message = refusal(row_sum, plan, torch.randn(8, 12), static=True)
    assert "cannot vectorize axis 2 of T3 (extent 4)" in message
    assert "reads T0 with stride 12" in message


def test_inconsistent_extents():
    def plan(s, f):
        s.parallelize(f.outputs[0], 0, P.block_x)
        s.parallelize(f.outputs[1], 1, P.block_x)

    message = refusal(lambda ops, x: (x + 1, x * 2), plan, torch.randn(4, 6))
    assert "inconsistent extents on block_x: axis 1 of T2" in message
    assert "split both by one factor" in message


def test_too_many_threads():
    def plan(s, f):
        s.parallelize(f.y, 0, P.block_y)
        s.parallelize(f.y, 1, P.block_x)

    assert "limit is 1024" in refusal(transpose, plan, torch.randn(40, 40))


def test_too_much_shared_memory():
    def plan(s, f):
        s.set_memory_type(s.tensor("T1"), MemoryType.shared)

    message = refusal(transpose, plan, torch.randn(300, 300))
    assert "T1 needs" in message and "bytes of shared memory" in message


def test_shared_buffers_that_fit_only_one_by_one():
    def plan(s, f):
        for tensor in f.inputs:
            s.set_memory_type(s.cache_after(tensor), MemoryType.shared)

    x = torch.randn(200, 200)
    message = refusal(lambda ops, x, y: x + y, plan, x, x, static=True)
    assert "is 320000 bytes, but a block can have" in message


def test_a_transform_after_parallelizing():
    def plan(s, f):
        s.parallelize(f.y, 0, P.block_x)
        s.split(f.y, 0, 2)

    assert "transform first" in refusal(row_sum, plan, torch.randn(4, 6))


def test_one_parallel_type_twice():
    def plan(s, f):
        s.parallelize(f.y, 0, P.block_x)
        s.parallelize(f.y, 1, P.block_x)

    assert "merge the two axes" in refusal(transpose, plan, torch.randn(4, 6))


def test_too_few_threads_for_an_algorithm():
    def plan(s, f):
        s.split(f.y, 1, 32)
        s.parallelize(f.y, 2, P.block_x)
        s.sort_with(f.y, "radix")

    message = refusal(lambda ops, x: ops.sort(x), plan, torch.randn(4, 100))
    assert "256 or more threads for a radix sort" in message


def t1(s):
    return s.tensor("T1")


MISTAKES = {
    "past its reduction axis 1": lambda s, f: s.inline_at(t1(s), 2),
    "axis 2 is out of range: T1 has 2 axes": lambda s, f: s.split(t1(s), 2, 4),
    "a factor is from 1": lambda s, f: s.split(f.y, 0, 0),
    "cannot split axis 0 of T2 by": lambda s, f: s.split(f.y, 0, "T0.size(0) - 100"),
    "cannot read the size 'T9.size": lambda s, f: s.split(f.y, 0, "T9.size(0)"),
    "cannot read the size": lambda s, f: s.split(f.y, 0, "ceilDiv(T0.size(0), 0)"),
    "cannot read the size '4": lambda s, f: s.split(f.y, 0, "4294967296 * 4294967296"),
    "2^48 iterations": lambda s, f: [s.split(f.y, 0, 2**30) for _ in range(2)],
    "`factor`: expected an integer": lambda s, f: s.split(f.y, 0, 2.5),
    "is not from": lambda s, f: s.split(f.y, 2**70, 2),
    "kinds are iteration and reduction": lambda s, f: s.merge(t1(s), 0),
    "repeats an axis": lambda s, f: s.reorder(t1(s), {0: 1, 1: 1}),
    "expected a dict": lambda s, f: s.reorder(t1(s), [1, 0]),
    "not a reduction axis": lambda s, f: s.rfactor(t1(s), [0]),
    "split one first": lambda s, f: s.rfactor(t1(s), [1]),
    "T0 is an input": lambda s, f: s.cache_before(f.x),
    "nothing reads it": lambda s, f: s.cache_after(f.y),
    "not an output": lambda s, f: s.cache_fork(t1(s)),
    "which does not read it": lambda s, f: s.compute_at(f.y, t1(s), 1),
    "must be in shared memory": lambda s, f: s.swizzle(t1(s), 1),
    "neither a sort nor a top-k": lambda s, f: s.sort_with(f.y, "radix"),
    "no algorithm 'bubble'": lambda s, f: s.sort_with(f.y, "bubble"),
    "another iteration axis": lambda s, f: s.align(t1(s), 0, 1, 4),
    "constant extent": lambda s, f: s.parallelize(f.y, 0, P.vectorize),
    "over a cluster": lambda s, f: s.parallelize(f.y, 0, P.cluster),
    "too long for block_z": lambda s, f: s.parallelize(f.y, 0, P.block_z),
    "expected a ParallelType": lambda s, f: s.parallelize(f.y, 0, "block_x"),
    "expected a Tensor": lambda s, f: s.merge("T1", 0),
    "expected a list": lambda s, f: s.inline_most(f.y),
    "no kernel has a tensor T7": lambda s, f: s.tensor("T7"),
    "no kernel has a tensor T1.1": lambda s, f: s.tensor("T1", 1),
    "break the assumption": lambda s, f: s.assume("T0.size(1)", multiple_of=4),
    "before every other": lambda s, f: (s.inline_most(), s.segment()),
    "it is not pointwise": lambda s, f: s.schedule(SchedulerType.pointwise),
    "no heuristics to apply": lambda s, f: s.schedule(),
    "there is no kernel 1": lambda s, f: s.schedule(SchedulerType.reduction, 1),
    "already has": lambda s, f: (s.inline_most(), s.schedule(SchedulerType.reduction)),
    "no parameter 'x'": lambda s, f: setattr(s.compute_reduction_heuristics(), "x", 1),
    "from 1 to": lambda s, f: setattr(s.compute_reduction_heuristics(), "lanes", 0),
}


@pytest.mark.parametrize("text", MISTAKES)
def test_mistake(text):
    assert text in refusal(row_sum, MISTAKES[text], torch.randn(100, 6))


def test_a_refused_primitive_changes_nothing():
    def plan(s, f):
        s.split(f.y, 0, 2)
        before = s.user_schedule_ir()
        for mistake in (
            lambda: s.merge(t1(s), 0),
            lambda: s.rfactor(t1(s), [0]),
            lambda: s.compute_at(t1(s), f.y, 7),
        ):
            with pytest.raises(ScheduleError):
                mistake()
            assert s.user_schedule_ir() == before

    x = torch.randn(4, 6)
    Scheduled(row_sum, plan, x).execute([x])


def test_a_tensor_that_nothing_needs():
    def build(ops, x):
        y = x + 1
        unused.append(x * 2)
        return y

    def plan(s, f):
        s.cache_after(f.x)
        s.split(unused[0], 0, 2)

    unused = []
    assert "no output needs it" in refusal(build, plan, torch.randn(4))


def test_a_tensor_of_another_fusion():
    other = Scheduled(row_sum, None, torch.randn(4, 6))
    other.mlir()

    def plan(s, f):
        s.merge(other.y, 0)

    assert "another fusion" in refusal(row_sum, plan, torch.randn(4, 6))


def test_outside_the_schedule_method():
    x = torch.randn(4, 6)
    fd = Scheduled(row_sum, lambda s, f: s.inline_most(), x)
    fd.execute([x])
    for look in (fd.sched.user_schedule_ir, lambda: fd.sched.to_string(fd.y)):
        with pytest.raises(ScheduleError, match=r"inside the fusion's `schedule\(\)`"):
            look()


def test_a_cooperative_grid_that_does_not_fit():
    def plan(s, f):
        heuristics = s.compute_heuristics(SchedulerType.outer_persistent)
        heuristics.splits, heuristics.threads = 32, 1
        s.schedule(heuristics)

    x = torch.randn(3, 2, 7)
    fd = Scheduled(lambda ops, x: ops.softmax(x, 1), plan, x)
    with Simulator(chip="sm_75"):
        with pytest.raises(DeviceError, match="only 640 blocks fit at once"):
            fd.execute([x])
        (y,) = fd.execute([x], override_user_schedule=True)
    assert_matches(y, x.double().softmax(1))


class Update(Scheduled):
    """Its first output overwrites its first input."""

    def add_output(self, output):
        is_first = output is self.outputs[0]
        super().add_output(output, self.inputs[0] if is_first else None)


def merge_only_the_other_output(s, f):
    s.segment()
    s.merge(f.outputs[1], 0)


def spread_only_the_other_output(s, f):
    s.segment()
    s.parallelize(f.outputs[1], 0, P.grid_x)


@pytest.mark.parametrize(
    "plan", [merge_only_the_other_output, spread_only_the_other_output]
)
def test_an_input_that_is_read_after_its_update(plan):
    x = torch.ones(4, 6)
    with pytest.raises(ScheduleError, match="cannot update T0 in place"):
        Update(lambda ops, x: (x + 1, x * 2), plan, x).execute([x])
    assert (x == 1).all()
