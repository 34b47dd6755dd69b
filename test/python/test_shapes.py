# Symbolic sizes, shape ops, strides, and the reuse of kernels between shapes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import itertools

import fuser
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fuser import DataType, FusionDefinition, InputError
from fuser_bench.cases import CASES
from support import assert_matches, define


def test_a_constant_of_a_reshape_survives(device):
    device.check(
        lambda o, x: o.sum(o.reshape(x, [100, 2, 128]), 1),
        lambda x: x.reshape(100, 2, 128).sum(1),
        torch.randn(200, 128),
    )


def test_reshape_beside_an_axis_of_one(device):
    device.check(
        lambda o, x: o.sum(o.reshape(x, [1, 2, 2, 64, 16]), [0, 2]),
        lambda x: x.reshape(1, 2, 2, 64, 16).sum((0, 2)),
        torch.randn(1, 4, 64, 16),
    )


def test_a_split_extent_crosses_a_segment_boundary(device):
    def build(o, x):
        y = o.reshape(x, [32, x.size(0) // 32])
        return o.sum(y - o.sum(y, 0), 1), y * o.sum(y)

    def oracle(x):
        y = x.reshape(32, -1)
        return (y - y.sum(0)).sum(1), y * y.sum()

    for n in (128, 96):
        device.check(build, oracle, torch.randn(n), scale=n)


def test_a_static_operand_fixes_every_extent(device):
    with FusionDefinition() as fd:
        x, y, z = (fd.define_tensor(shape) for shape in ([-1, -1], [-1, -1], [5, 7]))
        fd.add_output(x + y + z)
    a, b, c = torch.randn(3, 5, 7)
    assert_matches(device.run(fd, a, b, c)[0], a.double() + b + c)
    with pytest.raises(InputError):
        device.run(fd, torch.randn(5, 8), b, c)
    with pytest.raises(InputError):
        device.run(fd, torch.randn(5, 8), torch.randn(5, 8), c)


def test_the_sum_of_an_expanded_axis(device):
    device.check(
        lambda o, x: o.sum(o.expand(x, [3, 8]), 1),
        lambda x: 8 * x[:, 0],
        torch.randn(3, 1),
        static=True,
    )


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("axis", [1, 2])
def test_the_sum_of_an_empty_tensor(device, axis, static):
    x = torch.randn(3, 4, 0, 5)
    device.check(lambda o, x: o.sum(x, axis), lambda x: x.sum(axis), x, static=static)


@pytest.mark.parametrize("strides", [(0, 1), (1, 8), (5, 0)])
def test_strides_are_checked_only_where_declared(device, strides):
    x = torch.randn(64).as_strided((8, 5), strides)
    device.check(lambda o, x: x * 2, lambda x: x * 2, x)
    with pytest.raises(InputError, match=r"axis [01]"):
        device.compute(lambda o, x: x * 2, x, contiguous=True)


def test_negative_strides(sim):
    x = np.arange(24, dtype=np.float32).reshape(4, 6)[::-1, ::-2]
    got = define(lambda o, x: (x + 1, o.sum(x, 0)), x).execute([x])
    assert np.array_equal(got[0], x + 1)
    assert np.array_equal(got[1], x.sum(0))


def test_a_misaligned_view_after_an_aligned_call(device):
    buffer = torch.randn(4 * 1024 + 1)
    aligned, shifted = buffer[:-1].view(4, 1024), buffer[1:].view(4, 1024)
    fd = define(lambda o, x: (x + 1, o.softmax(x)), aligned, contiguous=True)
    for x in (aligned, shifted, aligned):
        total, soft = device.run(fd, x)
        assert_matches(total, x.double() + 1)
        assert_matches(soft, x.double().softmax(-1), scale=1e-3)


def test_more_than_32_bits_of_elements(cuda):
    small = torch.ones(4096, dtype=torch.int8, device="cuda")
    fd = define(lambda o, x: (x + 1, o.sum(x), o.argmax(x)), small, contiguous=True)
    assert fd.execute([small])[1] == 4096
    count = 2**31 + 4096
    x = torch.ones(count, dtype=torch.int8, device="cuda")
    x[-3] = 7
    y, total, position = fd.execute([x])
    assert (total, position) == (count + 6, count - 3)
    assert torch.equal(y, x + 1)


def test_a_byte_offset_past_32_bits(cuda):
    buffer = torch.empty(2**30 + 2048, device="cuda")
    fd = define(lambda o, x: (x * 2, o.sum(x, 1)), buffer.view(2, -1))
    for stride in (2048, 2**30):
        x = buffer.as_strided((2, 1024), (stride, 1)).normal_()
        doubled, total = fd.execute([x])
        assert torch.equal(doubled, x * 2)
        assert_matches(total, x.double().sum(1), scale=32)


def test_repeated_and_forwarded_outputs(device):
    def build(o, x):
        y = x + 1
        return y, y, x

    device.check(build, lambda x: (x + 1, x + 1, x), torch.randn(3, 5))


# Each takes a [4, 6, 5].
SHAPE_OPS = {
    "merge": (lambda o, x: o.reshape(x, [-1, 5]), lambda x: x.reshape(-1, 5)),
    "regroup": (lambda o, x: o.reshape(x, [3, -1, 4]), lambda x: x.reshape(3, -1, 4)),
    "by_sizes": (
        lambda o, x: o.reshape(x, [x.size(2), x.size(0) * x.size(1)]),
        lambda x: x.reshape(5, 24),
    ),
    "permute": (lambda o, x: o.permute(x, [2, 0, -2]), lambda x: x.permute(2, 0, 1)),
    "flip": (lambda o, x: o.flip(x, [0, 2]), lambda x: x.flip(0, 2)),
    "slice": (
        lambda o, x: o.slice(x, [1, -5, 0], [99, -1, 5], [1, 2, 3]),
        lambda x: x[1:, -5:-1:2, ::3],
    ),
    "slice_back": (
        lambda o, x: o.slice(x, [-1, 4, 0], [-99, 0, 5], [-1, -3, 1]),
        lambda x: x.numpy()[::-1, 4:0:-3].copy(),
    ),
    "slice_broadcasts": (
        lambda o, x: x - o.slice(x, [0, 2, 0], [4, 3, 5]),
        lambda x: x - x[:, 2:3],
    ),
    "select": (lambda o, x: o.select(x, -2, 1), lambda x: x[:, -2]),
    "pad": (
        lambda o, x: o.pad(x, [2, -1, 0, x.size(0)], 1.5),
        lambda x: F.pad(x, [2, -1, 0, 4], value=1.5),
    ),
    "cat": (lambda o, x: o.cat([x, -x, x], 1), lambda x: torch.cat([x, -x, x], 1)),
    "broadcast_in_dim": (
        lambda o, x: o.broadcast_in_dim(x, [4, 2, 6, 1, -1], [0, 2, 4]),
        lambda x: x[:, None, :, None].expand(4, 2, 6, 1, 5),
    ),
    "squeeze": (
        lambda o, x: o.squeeze(o.sum(x, 1, keepdim=True), [1]),
        lambda x: x.sum(1),
    ),
    "triu": (lambda o, x: o.triu(x, 1), lambda x: x.triu(1)),
    "tril": (lambda o, x: o.tril(x, -2), lambda x: x.tril(-2)),
    "full": (
        lambda o, x: o.full(x.shape, x.size(1), DataType.Float),
        lambda x: torch.full_like(x, 6),
    ),
    "iota": (
        lambda o, x: x * o.iota(x.size(2), 0.5, -2, DataType.Float),
        lambda x: x * (0.5 - 2 * torch.arange(5)),
    ),
}


@pytest.mark.parametrize("name", SHAPE_OPS)
@pytest.mark.parametrize("static", [False, True])
def test_shape_ops_between_pointwise_ops(device, name, static):
    build, oracle = SHAPE_OPS[name]
    x = torch.randn(5, 4, 12).permute(1, 2, 0)[:, ::2]
    device.check(
        lambda o, x: build(o, x + 1) * 2, lambda x: oracle(x + 1) * 2, x, static=static
    )


def test_a_slice_of_an_empty_axis_does_not_broadcast(device):
    def build(o, x, y):
        return o.slice(x, [0], [1]) + y

    device.check(build, lambda x, y: x[:1] + y, torch.ones(0), torch.ones(0))
    with pytest.raises(InputError, match="an empty axis of T2 .* to size 3"):
        device.compute(build, torch.ones(0), torch.ones(3))


def test_an_empty_value_is_shared_with_a_normalization(device):
    def build(o, x, y, z):
        padded = o.pad(x * y - z, [4, 1, 1, 1], 3)
        centred = padded - o.min(padded, [1], True)
        return o.cat([centred, padded], 0)

    def oracle(x, y, z):
        padded = F.pad(x * y - z, [4, 1, 1, 1], value=3)
        return torch.cat([padded - padded.amin(1, True), padded])

    device.check(build, oracle, *(torch.randn(0, 3) for _ in range(3)))


def test_a_stride_that_only_a_predicated_load_needs(device):
    def build(o, x, y):
        z = o.cat([x, x], 1) + y
        return z - o.min(z, [1], True)

    def oracle(x, y):
        z = torch.cat([x, x], 1) + y
        return z - z.amin(1, True)

    device.check(build, oracle, torch.randn(2, 2)[:, :1], torch.randn(2))


def test_outputs_whose_equal_sizes_a_guard_rewrites(device):
    def build(o, x, y):
        z = o.reshape(x, [3, 2, -1]) + y
        return z, o.reshape(z, [-1]) * 2, o.reshape(x, [-1]) + o.reshape(z, [-1])

    def oracle(x, y):
        z = x.reshape(3, 2, -1) + y
        return z, z.flatten() * 2, x.flatten() + z.flatten()

    device.check(build, oracle, torch.randn(3, 6, 8), torch.randn(3, 2, 24))


def test_sizes_as_run_time_arguments(device):
    def build(o, x, a, b):
        return o.slice(o.reshape(x, [a, b]), [1, 0], [99, b]) + 1

    x = torch.randn(24)
    fd = define(build, x, 1, 1)
    for a, b in ((4, 6), (-1, 8), (2, 12)):
        assert_matches(device.run(fd, x, a, b)[0], x.double().reshape(a, b)[1:] + 1)


def test_every_output_stride_order(device):
    x = torch.randn(2, 3, 4)
    orders = list(itertools.permutations(range(3)))
    with FusionDefinition() as fd:
        y = fd.from_pytorch(x) + 1
        for order in orders:
            fd.add_output(y, stride_order=order)
    for order, got in zip(orders, fd.execute([device.put(x)])):
        assert_matches(got, x.double() + 1)
        assert sorted(range(3), key=got.stride) == sorted(
            range(3), key=order.__getitem__
        )


def test_a_view_launches_nothing(device):
    x = torch.randn(4, 6)
    fd = define(lambda o, x: o.permute(o.slice(x, [1, 0], [3, 6]), [1, 0]), x)
    assert torch.equal(device.run(fd, x)[0], x[1:3].T)
    assert device.kernels(fd, x) == []


@pytest.mark.parametrize("label", ["rotary", "group_norm_silu", "swiglu", "router"])
def test_one_kernel(device, label):
    case = next(case for case in CASES if case.label == label)
    tensors = case.tensors(small=True)
    assert len(device.kernels(case.define(tensors), *tensors)) == 1
    tensors = [
        torch.empty(s, dtype=case.dtype) for s in case.workload.shapes(case.shape)
    ]
    assert len(case.define(tensors).explain(tensors, chip="sm_90").kernels) == 1


def compiles_for_layer_norm(shapes):
    """A variant serves every call that satisfies its guards, so those name it."""
    x, weight = torch.empty(2, 2), torch.empty(2)
    fd = define(
        lambda o, *args: o.layer_norm(*args), x, weight, weight, contiguous=True
    )
    calls = ([torch.empty(shape), *[torch.empty(shape[1])] * 2] for shape in shapes)
    return len({tuple(fd.explain(inputs).guards) for inputs in calls})


def test_a_variant_serves_other_shapes(device):
    fuser.clear_cache()
    fd = define(lambda o, x: o.layer_norm(x), torch.empty(2, 2), contiguous=True)
    for shape in ((5, 1000), (6, 1008), (7, 1016)):
        x = torch.randn(shape)
        assert_matches(device.run(fd, x)[0], F.layer_norm(x.double(), shape[1:]))
    assert fuser.cache_info().variants == 1


def test_200_shapes_share_25_kernels():
    rng = np.random.default_rng(0)
    rows = np.rint(2 ** rng.uniform(0, 12, 198)).astype(int)
    widths = np.rint(2 ** rng.uniform(6, 13, 198)).astype(int)
    # Most widths in use are multiples of 64, but some are anything.
    widths = np.where(rng.random(198) < 0.7, widths // 64 * 64, widths)
    assert compiles_for_layer_norm([(1, 64), (4096, 8192), *zip(rows, widths)]) <= 25


@pytest.mark.parametrize("width", [768, 4096])
def test_every_batch_size_shares_3_kernels(width):
    batches = [*range(1, 40), *range(40, 4097, 97), 4096]
    assert compiles_for_layer_norm([(batch, width) for batch in batches]) <= 3


@pytest.mark.parametrize("shape", [(5, 700, 1), (1, 1, 700)], ids=str)
def test_a_reduced_axis_of_one_does_not_lead_to_the_fallback(device, shape):
    def build(o, x):
        return o.sum(x * x, [0, 1]), x - o.sum(x, [2], True)

    x = torch.rand(shape)
    device.check(
        build, lambda x: ((x * x).sum((0, 1)), x - x.sum(2, True)), x, scale=700
    )
    segments = define(build, x).explain([device.put(x)]).segments
    assert "fallback" not in [segment["scheduler"] for segment in segments]


def test_checks_that_leave_a_size_one_value(device):
    """The gather allows at most one row, and the reshape needs at least one."""
    with FusionDefinition() as fd:
        x = fd.define_tensor([1, 1, -1], True, DataType.Float)
        index = fd.define_tensor([-1, -1, -1], True, DataType.Int)
        picked = fd.ops.gather(x, index, 2)
        least = fd.ops.max(fd.ops.topk(picked, 1, 2, False)[0], [2], True)
        fd.add_output(fd.ops.reshape(least, [fd.ops.size(least, 1), -1]))
        fd.add_output(fd.ops.sort(picked, 2)[0])
    x = torch.tensor([[[5.0, 7.0]]])
    outputs = device.run(fd, x, torch.ones(1, 1, 1, dtype=torch.long))
    assert [y.item() for y in outputs] == [7, 7]
    for rows in (0, 2):
        with pytest.raises(InputError):
            device.run(fd, x, torch.ones(1, rows, 1, dtype=torch.long))


def test_guards_that_leave_a_product_of_sizes_one_value(device):
    def build(o, x):
        mean = o.welford(x, [0], True)[0]
        column = o.reshape(mean, [1, o.size(x, 1) * o.size(x, 2), 1])
        return o.sort(o.sum(column, [0], True), 0)[0]

    device.check(build, lambda x: x.mean(0, keepdim=True), torch.randn(2, 1, 1))


def test_a_sort_whose_equal_sizes_a_guard_rewrites(device):
    def build(o, x, y, n):
        joined = o.cat([x, y], 1)
        cube = o.reshape(joined, [n, o.size(joined, 1), -1])
        order = o.sort(o.flip(cube, [2]), 2)[1]
        return cube, order, o.reshape(x - o.max(x, [0], True), [-1, 8])

    def oracle(x, y, n):
        cube = torch.cat([x, y], 1).reshape(n, 3, -1)
        order = cube.flip(2).sort(stable=True, dim=2).indices
        return cube, order, (x - x.amax(0, True)).reshape(-1, 8)

    for rows, n in ((8, 8), (80, 2)):
        device.check(build, oracle, torch.randn(rows, 1), torch.randn(rows, 2), n)


def test_an_inferred_extent_joins_the_class_of_an_input(device):
    def build(o, x, y, n, k):
        rows = o.reshape(x, [3, n, o.size(x, 2), -1, 3])
        return y + o.topk(rows, k, 4)[0]

    def oracle(x, y, n, k):
        return y + x.reshape(3, n, 3, -1, 3).topk(k, 4).values

    inputs = [torch.randn(3, 4, 3, 6), torch.randn(2, 3, 4, 2), 2, 2]
    device.check(build, oracle, *inputs)
    assert "fallback" not in define(build, *inputs).scheduled_fusion_ir_for(inputs)


def test_a_padded_extent_whose_size_two_guards_pin(device):
    def build(o, x, y, n):
        padded = o.pad(o.argmax(x, 2), [n, -1, 1, 4], 3)
        some = o.slice(x, [0, 0, 1], [2, 2**63 - 1, 1])
        return y + o.topk(padded, 4, 0)[0], o.var(some, [0, 1])

    def oracle(x, y, n):
        padded = F.pad(x.argmax(2), [n, -1, 1, 4], value=3)
        return padded.topk(4, 0).values + y, x.new_empty(0)

    inputs = [torch.randn(2, 2, 2), torch.randn(1), 0]
    device.check(build, oracle, *inputs)
    assert "fallback" not in define(build, *inputs).scheduled_fusion_ir_for(inputs)


@pytest.mark.parametrize("rows", [1, 2, 32])
@pytest.mark.parametrize("width", [4, 12, 16, 64])
def test_a_computed_extent_that_divides_a_round_one(device, rows, width):
    def build(o, x, n):
        halves = o.reshape(x >= 0, [o.size(x, 0), 2, o.floor_divide(n, 2)])
        return halves, o.reshape(o.sum(x, [0]), [o.floor_divide(n, 4), 4])

    def oracle(x, n):
        return (x >= 0).reshape(rows, 2, n // 2), x.sum(0).reshape(n // 4, 4)

    x = torch.randint(-4, 5, (rows, width)).float()
    device.check(build, oracle, x, width)
    device.check(lambda *a: build(*a)[0], lambda *a: oracle(*a)[0], x, width)
