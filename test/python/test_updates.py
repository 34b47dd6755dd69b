# Indexed writes and reductions, and updates in place.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import pytest
import torch
import torch.nn.functional as F
from fuser import FusionDefinition, KernelFault
from support import assert_matches, define


def updating(build, *inputs, static=False):
    """The fusion that overwrites its first input with the first result of `build`."""
    with FusionDefinition() as fd:
        declared = [
            fd.define_tensor(x.shape if static else [-1] * x.ndim, dtype=x.dtype)
            for x in inputs
        ]
        new, *others = build(fd.ops, *declared)
        fd.add_output(new, alias_input=declared[0])
        for other in others:
            fd.add_output(other)
    return fd


def last_wins(x, index, rows, mask=None):
    result = x.clone()
    for number, target in enumerate(index.tolist()):
        if mask is None or mask[number]:
            result[target] = rows[number]
    return result


def moved_bytes(run):
    with fuser.Simulator(traffic=True) as simulator:
        run()
    entries = [entry for entry in simulator.traffic if entry.memory == "global"]
    return sum(entry.bytes_read + entry.bytes_written for entry in entries)


# Few updates, updates compared in pairs, a table of winners, and a sort.
@pytest.mark.parametrize(
    ("count", "static"),
    [(0, False), (1, True), (3, True), (40, True), (1500, True), (40, False)],
)
def test_the_last_of_equal_indices_wins(device, count, static):
    x, rows = torch.randn(50, 8), torch.randn(count, 8)
    index, mask = torch.randint(50, [count]), torch.rand(count) < 0.8
    index[~mask] = -1

    def build(ops, x, index, rows, mask):
        return [ops.index_copy(x, index, rows, 0, mask)]

    want = last_wins(x, index, rows, mask)
    (got,) = device.compute(build, x, index, rows, mask, static=static)
    assert torch.equal(got, want)
    inputs = [device.put(y) for y in (x, index, rows, mask)]
    updating(build, *inputs, static=static).execute(inputs)
    assert torch.equal(inputs[0].cpu(), want)


def test_other_ops_see_the_rows_before_the_write(device):
    def build(ops, x, index):
        taken = ops.index_select(x, ops.flip(index, [0]), 0)
        return ops.index_copy(x, index, taken + 1, 0), ops.sum(x, [0])

    x, index = torch.randn(300, 16), torch.randperm(300)[:200]
    want = last_wins(x, index, x[index.flip(0)] + 1), x.double().sum(0)
    inputs = [device.put(x.clone()), device.put(index)]
    (total,) = updating(build, *inputs).execute(inputs)
    assert torch.equal(inputs[0].cpu(), want[0])
    assert_matches(total.cpu(), want[1], scale=20)


@pytest.mark.parametrize("static", [False, True])
def test_an_index_out_of_range_writes_nothing(sim, static):
    x, index, rows = torch.zeros(6, 4), torch.tensor([6, 2, -1]), torch.ones(3, 4)
    fd = updating(
        lambda ops, *a: [ops.index_copy(*a, 0)], x, index, rows, static=static
    )
    with pytest.raises(KernelFault, match="out of range"):
        fd.execute([x, index, rows])
        fuser.synchronize()
    assert x[:, 0].tolist() == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize(
    ("dtype", "count", "static"),
    [
        (torch.float32, 3, True),
        (torch.float32, 30, True),
        (torch.float32, 30, False),
        (torch.int64, 30, False),
    ],
)
def test_scatter_reduce(device, reduce, include_self, dtype, count, static):
    x, src = (torch.randint(-3, 4, [n, 5]).to(dtype) for n in (20, count))
    index = torch.randint(20, [count, 5])
    device.check(
        lambda ops, *inputs: ops.scatter_reduce(*inputs, 0, reduce, include_self),
        lambda x, i, src: x.scatter_reduce(
            0, i, src, reduce, include_self=include_self
        ),
        *(x, index, src),
        static=static,
    )


@pytest.mark.parametrize("static", [False, True])
def test_a_sum_over_skewed_indices_is_right_and_repeats(device, static):
    x, rows = torch.randn(300, 12), torch.randn(3000, 12)
    index = torch.where(torch.rand(3000) < 0.5, 7, torch.randint(300, [3000]))
    inputs = (x, index, rows)
    fd = define(lambda ops, *a: ops.index_reduce(*a, 0), *inputs, static=static)
    (first,) = device.run(fd, *inputs)
    assert_matches(first, x.double().index_add(0, index, rows.double()), scale=40)
    with fuser.Simulator(seed=1):
        assert torch.equal(device.run(fd, *inputs)[0], first)


@pytest.mark.parametrize("static", [False, True])
def test_long_runs_are_combined_in_several_levels(device, static):
    index = torch.bucketize(torch.rand(70000), torch.tensor([0.001, 0.3, 0.31, 0.9]))
    inputs = (torch.zeros(40), index * 3, torch.randint(9, [70000]).float())
    fd = define(lambda ops, *a: ops.index_reduce(*a, 0), *inputs, static=static)
    assert torch.equal(device.run(fd, *inputs)[0], inputs[0].index_add(0, *inputs[1:]))
    assert fd.mlir().count("fuser.reduce_range") == 7


def assign(index):
    def program(cache, k, *indices):
        cache[index(*indices)] = k
        return cache.sum(-1)

    return program


WRITES = {
    "slice": (assign(lambda: (..., slice(5, 7), slice(None))), (2, 3, 2, 8), []),
    "select": (assign(lambda: (1, slice(None), 4)), (3, 8), []),
    "rows": (assign(lambda i: (1, slice(None), i)), (3, 2, 8), [[4, -1]]),
    "apart": (assign(lambda i, j: (i, slice(None), j)), (2, 3, 8), [[1, 0], [6, 2]]),
    "adjacent": (assign(lambda i, j: (slice(None), i, j)), (8,), [[[0], [2]], [6, 2]]),
    "index_copy": (lambda c, k, i: c.index_copy_(2, i, k) * 2, (2, 3, 1, 8), [[3]]),
    "index_fill": (lambda c, k, i: c.index_fill_(2, i, 1.5) + k, (), [[3, -2]]),
    "accumulate": (
        lambda c, k, i, j: c.index_put_((i, j), k, accumulate=True) * 2,
        (3, 9, 8),
        [[1, 1, 0], [2, 2, 1]],
    ),
    "shifted": (lambda c, k: c[:, :, 1:].copy_(c[:, :, :-1] + k) * 2, (), []),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", WRITES)
def test_compiled_writes(device, name, dynamic):
    program, shape, indices = WRITES[name]
    inputs = [torch.randint(9, s).float() for s in ((2, 3, 9, 8), shape)]
    inputs += map(torch.tensor, indices)
    ours = [device.put(x.clone()) for x in inputs]
    compiled, reports = device.compile(program, dynamic=dynamic)
    assert torch.equal(compiled(*ours).cpu(), program(*inputs))
    assert torch.equal(ours[0].cpu(), inputs[0])
    assert not reports[0].left


@pytest.mark.parametrize(
    "write",
    [
        lambda cache, k, i: cache[:, 5:7].copy_(k),
        lambda cache, k, i: cache.index_copy_(1, i, k),
        lambda cache, k, i: cache.__setitem__((slice(None), i), k),
        lambda cache, k, i: cache[1].__setitem__(i, k[0]),
    ],
)
def test_a_write_costs_the_same_in_any_cache(sim, write):
    def cost(length):
        compiled, _ = sim.compile(lambda *inputs: (write(*inputs), None)[1])
        inputs = torch.zeros(4, length, 64), torch.ones(4, 2, 64), torch.tensor([6, 5])
        return moved_bytes(lambda: compiled(*inputs))

    assert cost(8) == cost(4096)


def test_a_scatter_over_its_input_touches_only_its_rows(sim):
    def cost(length):
        inputs = torch.zeros(length, 64), torch.full([1, 64], 3), torch.ones(1, 64)
        fd = updating(lambda ops, *a: [ops.scatter(*a, 0)], *inputs)
        moved = moved_bytes(lambda: fd.execute(inputs))
        assert inputs[0].sum() == inputs[0][3].sum() == 64
        return moved

    assert cost(8) == cost(4096)


@pytest.mark.parametrize(
    "f",
    [
        lambda w, i: F.embedding(i, w, padding_idx=2),
        lambda w, i: F.embedding(i, w, scale_grad_by_freq=True),
        lambda w, i: w[i],
        lambda w, i: w.index_select(1, i[0]),
        lambda w, i: w.gather(1, i),
    ],
)
def test_gradients_of_indexing_are_fused(device, f):
    w, index = torch.randn(12, 10), torch.randint(10, [6, 9])
    compiled, reports = device.compile(lambda w, i: f(w, i).square().sum())
    theirs, ours = w.double().requires_grad_(), device.put(w).requires_grad_()
    compiled(ours, device.put(index)).backward()
    f(theirs, index).square().sum().backward()
    assert_matches(ours.grad.cpu(), theirs.grad, scale=10)
    assert not any(report.left for report in reports)


@pytest.mark.parametrize("shape", [(64, 256), (5, 1001), (3, 40000), (2, 300000)])
def test_an_update_beside_a_norm_needs_no_temporary(device, shape):
    def build(ops, r, x):
        return r + x, ops.rms_norm(r + x)

    r, x = torch.randn(2, *shape)
    inputs = [device.put(r.clone()), device.put(x.clone())]
    fd = updating(build, *inputs)
    (y,) = fd.execute(inputs)
    assert torch.equal(inputs[0].cpu(), r + x)
    assert_matches(y.cpu(), F.rms_norm((r + x).double(), shape[1:], eps=1e-6))
    assert len(fd.explain(inputs).kernels) == 1


@pytest.mark.parametrize("axis", [0, 1])
def test_a_softmax_and_a_running_mean_are_written_in_place(device, axis):
    x, mean = torch.randn(700, 96), torch.randn([96, 700][axis])
    ours = [device.put(y.clone()) for y in (x, mean)]
    running = updating(lambda ops, m, x: [m * 0.5 + ops.mean(x, axis)], *ours[::-1])
    softmax = updating(lambda ops, x: [ops.softmax(x, axis)], ours[0])
    running.execute(ours[::-1])
    softmax.execute(ours[:1])
    assert_matches(ours[1].cpu(), mean.double() * 0.5 + x.double().mean(axis))
    assert_matches(ours[0].cpu(), x.double().softmax(axis))
    assert len(running.explain(ours[::-1]).kernels) == 1
    assert len(softmax.explain(ours[:1]).kernels) == 1


def test_an_optimizer_step_moves_each_tensor_once(sim):
    def step(p, g, m, v):
        p.mul_(0.999)
        m.lerp_(g, 0.1)
        v.mul_(0.99).addcmul_(g, g, value=0.01)
        p.addcdiv_(m, v.sqrt().add_(1e-8), value=-1e-3)

    ours = [torch.rand(128, 64) for _ in range(4)]
    theirs = [x.double() for x in ours]
    compiled, _ = sim.compile(step)
    assert moved_bytes(lambda: compiled(*ours)) == 7 * ours[0].nbytes
    step(*theirs)
    for got, want in zip(ours, theirs):
        assert_matches(got, want)


def test_a_reduction_that_is_recomputed_sees_the_old_values(device):
    class Cached(FusionDefinition):
        def definition(self):
            self.x = self.define_tensor([-1, -1], False, torch.float32)
            self.add_output(self.ops.softmax(self.x, 0) + 1, self.x)

        def schedule(self):
            self.sched.cache_after(self.x)

    x = torch.randn(5, 3)
    ours = device.put(x.clone())
    Cached().execute([ours])
    assert_matches(ours.cpu(), x.double().softmax(0) + 1)


@pytest.mark.parametrize("count", [0, 50, 20000])
def test_a_histogram_of_experts(device, count):
    experts = torch.randint(-2, 70, (count, 2)).float()
    experts[:1, 0] = float("nan")
    compiled, reports = device.compile(lambda x: torch.histc(x, 64, 0, 63))
    inside = experts[(experts >= 0) & (experts < 64)].long()
    counts = compiled(device.put(experts)).cpu()
    assert torch.equal(counts, inside.bincount(minlength=64).float())
    assert not count or not reports[0].left


def test_a_reduction_of_an_indexed_sum(device):
    def build(ops, x, index, updates):
        total = ops.index_reduce(x, index, updates, 0)
        return total - ops.max(total, [0], True)

    x, index, updates = torch.randn(4), torch.tensor([3, 3]), torch.randn(2)
    total = x.double().index_add(0, index, updates.double())
    (result,) = device.run(define(build, x, index, updates), x, index, updates)
    assert_matches(result, total - total.max())
