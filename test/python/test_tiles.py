# Fusions whose tensors lie along two axes, and rows that hold groups.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import pytest
import torch
import torch.nn.functional as F
from support import as_list, assert_matches, define, widen

BF, F32, I8 = torch.bfloat16, torch.float32, torch.int8


def integers(*shape, dtype=F32):
    """Their sums and products are exact, in any order."""
    return torch.randint(-9, 10, shape).to(dtype)


def flip(ops, x):
    return ops.set(ops.permute(x, [1, 0]))


def in_groups(ops, x, extent):
    groups = ops.reshape(x, [-1, extent])
    top = ops.max(groups, [1], keepdim=True)
    return ops.cast(groups - top, I8), ops.cast(top, I8)


def in_groups_oracle(x, extent):
    groups = x.reshape(-1, extent)
    top = groups.amax(1, keepdim=True)
    return (groups - top).char(), top.char()


def both_layouts(ops, x):
    q = ops.cast(x - ops.max(x, [0, 1]), I8)
    return q, flip(ops, q)


def cast_and_maximum(ops, x):
    q = ops.cast(x, I8)
    return q, flip(ops, q), ops.max(x, [0, 1])


def across_columns(ops, x):
    groups = ops.reshape(x, [-1, 32, x.size(1)])
    scaled = groups - ops.max(groups, [1], keepdim=True)
    return *in_groups(ops, x, 32), scaled


def across_columns_oracle(x):
    groups = x.view(-1, 32, x.size(1))
    return *in_groups_oracle(x, 32), groups - groups.amax(1, keepdim=True)


TILES = {
    "slice": (
        lambda ops, x: flip(ops, ops.slice(x * 2, [0, 1], x.shape)),
        lambda x: (x * 2)[:, 1:].T,
    ),
    "concatenation": (
        lambda ops, x: ops.cat([flip(ops, x), flip(ops, x + 1)], 1),
        lambda x: torch.cat([x.T, x.T + 1], 1),
    ),
    "two_layouts": (
        lambda ops, x: (x + 1, flip(ops, x + 1)),
        lambda x: (x + 1, x.T + 1),
    ),
    "both_layouts": (
        both_layouts,
        lambda x: ((x - x.max()).char(), (x - x.max()).char().T),
    ),
    "cast_and_maximum": (
        cast_and_maximum,
        lambda x: (x.char(), x.char().T, x.max()),
    ),
    "normalized_rows": (
        lambda ops, x: flip(ops, x - ops.max(x, [1], keepdim=True)),
        lambda x: (x - x.amax(1, keepdim=True)).T,
    ),
}
GROUPS = {
    "columns": (
        lambda ops, x: in_groups(ops, flip(ops, x), 32),
        lambda x: in_groups_oracle(x.T, 32),
    ),
    "rows_and_columns": (
        lambda ops, x: (*in_groups(ops, x, 32), *in_groups(ops, flip(ops, x), 32)),
        lambda x: (*in_groups_oracle(x, 32), *in_groups_oracle(x.T, 32)),
    ),
    "columns_in_place": (
        across_columns,
        across_columns_oracle,
    ),
}


def check(device, build, oracle, *inputs, static=False):
    """Returns the schedulers of the kernels."""
    fd = define(build, *inputs, static=static)
    outputs = device.run(fd, *inputs)
    for got, want in zip(outputs, as_list(oracle(*map(widen, inputs))), strict=True):
        assert_matches(got, want)
    segments = fd.explain([device.put(x) for x in inputs]).segments
    return [segment["scheduler"] for segment in segments]


@pytest.mark.parametrize(("shape", "dtype"), [((272, 144), BF), ((67, 131), F32)])
@pytest.mark.parametrize("name", TILES)
def test_one_kernel_of_tiles(device, name, shape, dtype):
    assert check(device, *TILES[name], integers(*shape, dtype=dtype)) == ["transpose"]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("name", GROUPS)
def test_groups_in_tiles(device, name, static):
    x = integers(160, 288, dtype=BF)
    schedulers = check(device, *GROUPS[name], x, static=static)
    assert "fallback" not in schedulers
    assert not static or schedulers == ["transpose"]


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
@pytest.mark.parametrize("shape", [(72, 520), (131, 67), (40, 64)])
def test_a_sum_of_two_layouts(device, shape, axes):
    schedulers = check(
        device,
        lambda ops, x, y: ops.sum(x * ops.permute(y, [1, 0]), axes),
        lambda x, y: (x * y.T).sum(axes),
        integers(*shape),
        integers(*shape[::-1]),
        static=shape[1] == 64,
    )
    assert schedulers == ["transpose"]


def test_planes_are_one_side_of_a_tile(device):
    x = integers(3, 7, 7, 40)
    schedulers = check(
        device,
        lambda ops, x: ops.permute(x, [0, 3, 1, 2]) + 1,
        lambda x: x.permute(0, 3, 1, 2) + 1,
        x,
    )
    assert schedulers == ["transpose"]


@pytest.mark.parametrize("case", [TILES["both_layouts"], GROUPS["rows_and_columns"]])
def test_both_sides_move_whole_vectors(sim, case):
    x = integers(256, 256, dtype=BF)
    with fuser.Simulator(traffic=True) as simulator:
        sim.compute(case[0], x, static=True)
    moved = [
        (t.bytes_read + t.bytes_written, t.requests)
        for t in simulator.traffic
        if t.memory == "global"
    ]
    large = [(size, requests) for size, requests in moved if size >= x.numel()]
    assert sorted(size for size, _ in large) == [x.numel(), x.numel(), x.nbytes]
    assert all(size >= 32 * 16 * requests for size, requests in large)


def test_what_no_tile_holds_is_cut(sim):
    def center(ops, x, y):
        total = x + ops.permute(y, [1, 0])
        return total - ops.max(total, [1], keepdim=True), x * ops.permute(y, [1, 0])

    inputs = [torch.empty(4096, 8192), torch.empty(8192, 4096)]
    segments = define(center, *inputs).explain(inputs).segments
    assert len(segments) > 1
    assert segments[0]["scheduler"] == "transpose"


def test_channels_last_groups_are_reduced_by_channel_first(device):
    def statistics(ops, x):
        return ops.var_mean(ops.reshape(x, [x.size(0), -1, 8, 10]), [1, 3])

    x = torch.randn(2, 6600, 80) + 3
    schedulers = check(
        device, statistics, lambda x: torch.var_mean(x.view(2, -1, 8, 10), (1, 3)), x
    )
    assert schedulers == ["outer_reduction", "inner_reduction"]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(("width", "extent"), [(256, 16), (1280, 128), (12288, 32)])
@pytest.mark.parametrize("rows_first", [False, True])
def test_groups_within_rows(device, rows_first, width, extent, static):
    def build(ops, x):
        if rows_first:
            return in_groups(ops, x - ops.min(x, [1], keepdim=True), extent)
        return *in_groups(ops, x, extent), ops.min(x, [1])

    def oracle(x):
        if rows_first:
            return in_groups_oracle(x - x.amin(1, keepdim=True), extent)
        return *in_groups_oracle(x, extent), x.amin(1)

    x = integers(5, width, dtype=BF)
    assert check(device, build, oracle, x, static=static) == ["inner_persistent"]


@pytest.mark.parametrize("width", [1024, 1025])
def test_groups_counted_by_another_quotient(device, width):
    def build(ops, x):
        n, k = x.size(0), x.size(1)
        half = ops.slice(x, [0, 0], [n, k // 2])
        groups = ops.reshape(half, [n, k // 256, 128])
        return ops.reshape(groups - ops.max(groups, [2], keepdim=True), half.shape)

    def oracle(x):
        groups = x[:, :512].view(len(x), -1, 128)
        return (groups - groups.amax(2, keepdim=True)).flatten(1)

    schedulers = check(device, build, oracle, integers(6, width))
    assert "fallback" not in schedulers
    assert width % 2 or len(schedulers) == 1


@pytest.mark.parametrize(("width", "turns"), [(5, 4), (17, 1)])
def test_a_thread_takes_whole_short_rows(device, width, turns):
    x = integers(550001, width, dtype=BF)
    fd = define(lambda ops, x: ops.sum(x, [1]), x)
    (kernel,) = device.kernels(fd, x)
    assert kernel.block == (1, 256, 1)
    assert kernel.grid[0] == -(-len(x) // (256 * turns))
    if turns > 1 or device.name == "cuda":
        assert_matches(device.run(fd, x)[0], x.double().sum(1))


@pytest.mark.parametrize(
    "shape", [(1, 9000, 64), (3, 700, 72), (1, 2100, 13), (40, 192, 48), (9, 96, 6)]
)
def test_normalization_down_columns(device, shape):
    def normalize(ops, x):
        variance, mean = ops.var_mean(x, [1], keepdim=True)
        return ops.cast((x - mean) * ops.rsqrt(variance), BF)

    def oracle(x):
        return (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)

    x = torch.randn(shape).to(BF)
    assert check(device, normalize, oracle, x) == ["outer_persistent"]


@pytest.mark.parametrize("activation", [F.relu, F.relu6])
def test_no_mask_is_saved_after_a_norm(device, activation):
    def block(x, weight, bias):
        return activation(F.batch_norm(x, None, None, weight, bias, training=True))

    x = torch.randn(4, 24, 9, 9).contiguous(memory_format=torch.channels_last)
    inputs, grad = [x, torch.randn(24) * 3, torch.randn(24)], torch.randn_like(x)
    saved = []

    def step(function, convert):
        leaves = [convert(x).detach().requires_grad_() for x in inputs]
        saved.clear()
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: saved.append(x.numel()) or x, lambda x: x
        ):
            y = function(*leaves)
        return y, *torch.autograd.grad(y, leaves, convert(grad))

    results = step(device.compile(block)[0], device.put)
    assert saved.count(x.numel()) == 1
    for got, want in zip(results, step(block, widen), strict=True):
        assert_matches(got, want, scale=20)


def test_an_indexed_write_of_a_transposed_value(device):
    def write(cache, rows, x):
        cache[rows] = x.T * 2

    inputs = integers(90, 48), torch.randperm(90)[:40], integers(48, 40)
    ours = [device.put(x.clone()) for x in inputs]
    device.compile(write)[0](*ours)
    write(*inputs)
    assert torch.equal(ours[0].cpu(), inputs[0])


def test_a_transpose_that_only_the_stride_order_asks_for(device):
    x = torch.randn(4, 4, 16, 1, 1)
    with fuser.FusionDefinition() as fd:
        t = fd.define_tensor([-1, -1, -1, 1, 1], False, x.dtype)
        fd.add_output(fd.ops.permute(t, [3, 1, 0, 2, 4]), [2, 1, 0, 4, 3])
    assert torch.equal(device.run(fd, x)[0], x.permute(3, 1, 0, 2, 4))
