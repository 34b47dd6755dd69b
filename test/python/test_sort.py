# Sort and top-k beside a stable NumPy sort, through every algorithm.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math
import random
import re

import fuser
import numpy as np
import pytest
import torch
from fuser import DataType, InputError
from support import assert_matches, define

NAN, INF = math.nan, math.inf
DTYPES = [
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.float8_e4m3fn, torch.float8_e5m2),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
]
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(x):
    return x.view(BITS[x.element_size()])


def stable_order(x, dim, descending):
    """NumPy puts NaN last and equates the zeros. Reversing the row before and after
    its sort gives a descending order that is still stable."""
    keys = (x.double() if x.is_floating_point() else x).numpy()
    if not descending:
        return torch.from_numpy(np.argsort(keys, dim, kind="stable"))
    order = np.argsort(np.flip(keys, dim), dim, kind="stable")
    return torch.from_numpy(x.shape[dim] - 1 - np.flip(order, dim))


def assert_first(results, x, k, dim=-1, descending=True):
    values, indices = results
    want = stable_order(x, dim, descending).narrow(dim, 0, k)
    assert torch.equal(indices.long(), want)
    assert torch.equal(bits(values), bits(x).gather(dim, want))


def algorithms(device, fd, *inputs):
    """The algorithms that the schedule names."""
    text = fd.scheduled_fusion_ir_for([device.put(x) for x in inputs])
    return set(re.findall(r"with\s+(network|select|radix)", text))


def make_values(pattern, shape, dtype):
    if pattern == "bits" and dtype != torch.bool:
        count = math.prod(shape) * dtype.itemsize
        return torch.randint(256, (count,), dtype=torch.uint8).view(dtype).view(shape)
    x = torch.randn(shape) * 30
    if pattern == "ties":
        x = (x / 20).round()
    elif pattern == "equal":
        x = torch.ones(shape)
    elif pattern in ("sorted", "reversed"):
        x = x.sort(descending=pattern == "reversed").values
    elif pattern == "special" and dtype.is_floating_point:
        x = torch.tensor([NAN, -NAN, INF, -INF, 0.0, -0.0, 1, -1])[
            torch.randint(8, shape)
        ]
    return x.to(dtype) if dtype.is_floating_point else x.long().to(dtype)


PATTERNS = ["normal", "bits", "ties", "equal", "sorted", "reversed", "special"]
# The rows, their length, k (None sorts) and the algorithm that this reaches.
CASES = [
    (5, 1, None, "network"),
    (70, 7, None, "network"),
    (19, 256, None, "network"),
    (2, 1500, None, "network"),
    (37, 128, 8, "network"),
    (3, 200, 33, "network"),
    (300, 600, 5, "select"),
    (2, 4096, 32, "select"),
    (3, 50257, 50, "select"),
    (1, 600_000, 128, "select"),
    (1, 40000, 2048, "select"),
    (1, 20000, 300, "select"),
    (1, 4500, None, "radix"),
    (2, 17001, None, "radix"),
    (1, 9000, 4200, "radix"),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
@pytest.mark.parametrize("crowd", [2, 3, 7, 64])
@pytest.mark.parametrize(
    ("n", "k"), [(64, None), (250, None), (1100, None), (128, 8), (5000, 1000)]
)
def test_keys_that_differ_only_in_their_last_bits(device, n, k, crowd, dtype):
    """Each value has a crowd of near twins. A small one is put right by exchanges of
    neighbours, and a large one by a second sort."""
    far = make_values("bits", (3, n // crowd + 1), dtype)
    x = bits(far).repeat_interleave(crowd, 1)[:, :n] ^ torch.randint(32, (3, n))
    x = x.to(bits(far).dtype).view(dtype)[:, torch.randperm(n)].contiguous()
    assert_first(device.run(define(order(k), x), x), x, k or n)


def order(k, dim=-1, descending=True, **options):
    if k is None:
        return lambda o, x: o.sort(x, dim, descending, **options)
    return lambda o, x: o.topk(x, k, dim, descending, **options)


@pytest.mark.parametrize(("rows", "n", "k", "algorithm"), CASES)
def test_each_algorithm(device, rows, n, k, algorithm):
    x = torch.empty(rows, n)
    fd = define(order(k), x)
    assert algorithms(device, fd, x) == {algorithm}
    # The simulator is slow on long rows, where one pattern has to do for the rest.
    quick = device.name == "sim" and x.numel() > 30000
    for pattern in ["normal", "ties"] if quick else PATTERNS:
        x = make_values(pattern, (rows, n), torch.float32)
        assert_first(device.run(fd, x), x, k or n)


@pytest.mark.parametrize("seed", range(36))
def test_random_cases(device, seed):
    choose = random.Random(seed)
    torch.manual_seed(seed)
    n = choose.randint(*[(1, 300), (300, 9000), (4097, 6000)][seed // len(DTYPES)])
    k = (
        choose.randint(1, min(n, 400))
        if seed // len(DTYPES) == 1 or seed % 5 == 0
        else None
    )
    x = make_values(choose.choice(PATTERNS), (2, 1, n), DTYPES[seed % len(DTYPES)])
    dim = choose.choice([0, 1, -1])
    x = x.movedim(-1, dim)
    x = x.contiguous() if choose.random() < 0.5 else x
    descending = choose.random() < 0.5
    index_dtype = choose.choice([DataType.Int, DataType.Int32])
    results = device.compute(order(k, dim, descending, index_dtype=index_dtype), x)
    assert results[1].element_size() == (8 if index_dtype == DataType.Int else 4)
    assert_first(results, x, k or n, dim, descending)


def test_the_ends_of_k(device):
    x = torch.randn(3, 10)
    fd = define(lambda o, x, k: o.topk(x, k), x, 0)
    for k in (0, 1, 10):
        assert_first(device.run(fd, x, k), x, k)
        assert_first(device.compute(order(k), x), x, k)
    with pytest.raises(InputError, match="k = 11 of n = 10"):
        device.run(fd, x, 11)
    with pytest.raises(InputError, match="k is -1"):
        device.run(fd, x, -1)


@pytest.mark.parametrize("shape", [(0, 9), (4, 0)])
def test_empty(device, shape):
    x = torch.empty(shape)
    assert_first(device.compute(order(None), x), x, shape[1])


@pytest.mark.parametrize("largest", [False, True])
def test_k_of_one_keeps_the_order_of_the_sort(device, largest):
    x = torch.tensor([[NAN, 1], [-0.0, -1], [0.0, -0.0], [-NAN, NAN], [-INF, -INF]])
    assert_first(device.compute(order(1, -1, largest), x), x, 1, -1, largest)


@pytest.mark.parametrize("n", [5, 1001])
@pytest.mark.parametrize(("value", "largest"), [(-INF, True), (NAN, False)])
def test_padding_is_never_chosen(device, n, value, largest):
    _, indices = device.compute(order(3, -1, largest), torch.full((2, n), value))
    assert indices.tolist() == [[0, 1, 2]] * 2


def test_more_rows_than_a_grid_has_along_y(device):
    x = torch.randn(66000, 3)
    assert_first(device.compute(order(2), x), x, 2)


def test_a_new_k_reuses_the_kernel(device):
    x = torch.randn(1, 777)
    fd = define(lambda o, x, k: o.topk(x, k), x, 0)
    before = fuser.cache_info().compiles
    for k in range(1, 65):
        assert_first(device.run(fd, x, k), x, k)
    assert fuser.cache_info().compiles - before <= 4


def test_a_router_is_one_kernel(device):
    def route(o, x):
        weights, experts = o.topk(o.softmax(x, -1), 8)
        return weights / o.sum(weights, [1], keepdim=True), experts

    def oracle(x):
        weights, experts = x.softmax(-1).topk(8)
        return weights / weights.sum(1, keepdim=True), experts

    x = torch.randn(50, 128)
    device.check(route, oracle, x)
    assert len(device.kernels(define(route, x), x)) == 1


@pytest.mark.parametrize("shape", [(9, 100), (300, 520), (2, 30000)])
def test_producers_and_consumers_fuse(device, shape):
    def sample(o, x, mask, table):
        values, indices = o.topk(o.where(mask, x * 2.0, -INF), 20)
        return o.softmax(values, -1), o.gather(table, indices, 1)

    x, table = torch.randn(shape), torch.randn(shape)
    mask = torch.rand(shape) < 0.7
    fd = define(sample, x, mask, table)
    values, indices = torch.where(mask, x.double() * 2, -INF).topk(20)
    chances, entries = device.run(fd, x, mask, table)
    assert_matches(chances, values.softmax(-1))
    assert torch.equal(entries, table.gather(1, indices))
    assert len(device.kernels(fd, x, mask, table)) == 1


def test_a_slice_of_a_sort_is_a_selection(device):
    x = torch.randn(2, 5000)
    fd = define(lambda o, x: [o.slice(y, [0, 0], [2, 10]) for y in o.sort(x)], x)
    assert_first(device.run(fd, x), x, 10, descending=False)
    assert algorithms(device, fd, x) == {"select"}


@pytest.mark.parametrize("n", [50, 5000])
def test_payloads_move_with_their_keys(device, n):
    program = fuser.compile("""
      func.func @f(%x: tensor<?xi32>, %p: tensor<?xf16>) -> tensor<?xf16> {
        %v, %i, %q = fuser.sort %x, %p axis 0 : (tensor<?xi32>, tensor<?xf16>)
            -> (tensor<?xi32>, tensor<?xi64>, tensor<?xf16>)
        return %q : tensor<?xf16>
      }""")
    x, payload = make_values("ties", (n,), torch.int32), torch.randn(n).half()
    (moved,) = program.execute([device.put(x), device.put(payload)])
    assert torch.equal(moved.cpu(), payload[stable_order(x, 0, False)])


@pytest.mark.parametrize(
    ("rows", "n", "k"),
    [
        (64, 128256, 50),
        (256, 65536, 2048),
        (1, 2**24, 100),
        (64, 128256, None),
        (1, 3_000_001, None),
        (700, 9000, None),
    ],
)
@pytest.mark.parametrize("pattern", ["normal", "ties", "sorted"])
def test_full_sizes(cuda, rows, n, k, pattern):
    x = make_values(pattern, (rows, n), torch.float32)
    values, indices = cuda.compute(order(k), x)
    want = x.cuda().sort(descending=True, stable=True).indices[:, : k or n].cpu()
    assert torch.equal(indices, want)
    assert torch.equal(bits(values), bits(x).gather(1, want))


@pytest.mark.parametrize("n", [4500, 17001])
@pytest.mark.parametrize("descending", [False, True])
def test_wide_integers_that_agree_in_their_leading_bytes(device, n, descending):
    x = torch.randint(256, (5, n))
    x[1] += 2**40
    x[2, -1] = 2**17
    x[3, n // 2] = -1
    x[4] = 7
    fd = define(order(None, descending=descending), x[:1])
    assert algorithms(device, fd, x[:1]) == {"radix"}
    for rows in (*x.split(1), x):
        assert_first(device.run(fd, rows), rows, n, descending=descending)


@pytest.mark.parametrize(
    ("dtype", "pattern", "largest", "shape", "dim"),
    [
        (torch.float32, "ties", True, (1, 1 << 20), 1),
        (torch.bfloat16, "special", False, (1048583,), 0),
        (torch.uint8, "bits", True, (350003, 3), 0),
    ],
    ids=["ties", "special", "columns"],
)
def test_a_large_k_sorts_only_the_best_groups(
    device, dtype, pattern, largest, shape, dim
):
    x = make_values(pattern, shape, dtype)
    fd = define(lambda ops, x: ops.topk(x, 4100, dim, largest), x, static=largest)
    with fuser.Simulator(checks=False):
        assert_first(device.run(fd, x), x, 4100, dim, largest)
    assert fd.scheduled_fusion_ir_for([device.put(x)]).count("fuser.sort") == 3
