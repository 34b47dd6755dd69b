# Idioms of real programs: their values, and the few kernels that they take.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re

import fuser
import pytest
import torch
import torch.nn.functional as F
from idioms import channels_last, check, step
from recording import Compiled
from support import assert_matches, widen


def source_of(report):
    return "".join(fd.mlir() for fd in report.fusions)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "dim"), [((70, 37), 1), ((3, 70001), 1), ((300, 40), 0), ((3, 90, 8), 1)]
)
def test_what_follows_a_scan_needs_no_buffer(device, shape, dim, dynamic):
    x, y = torch.randint(-3, 4, shape).float(), torch.randn(shape)
    compiled = check(
        device, lambda x, y: (x.cumsum(dim) - 1) * y, x, y, dynamic=dynamic
    )
    assert compiled.schedulers == ["sort"]
    assert compiled.workspace_bytes < x.nbytes / 4


def test_what_follows_a_long_sort_joins_it(device):
    x = torch.randperm(20000).float()
    assert check(device, lambda x: (x.argsort() + 1).int(), x).schedulers == ["sort"]


@pytest.mark.parametrize("n", [50, 70000])
def test_an_update_by_a_scan(device, n):
    def update(x, y):
        x.mul_(y.cumsum(1))
        y.copy_(y.cumsum(1) + x)
        return x + 1

    inputs = [torch.randint(-3, 4, (3, n)).float() for _ in range(2)]
    own, wide = [device.put(x.clone()) for x in inputs], [*map(widen, inputs)]
    found = device.compile(update)[0](*own), *own
    for got, want in zip(found, (update(*wide), *wide), strict=True):
        assert_matches(got, want)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dim", [0, 1])
def test_the_gradient_of_a_running_product_is_linear(device, dim, dynamic):
    x = torch.rand(24, 24) + 0.5
    x[1, 0] = x[2, 5] = x[3, 5] = x[3, 9] = x[4, 23] = x[23, 7] = 0
    function = lambda x: x.cumprod(dim)
    reports = step(device, function, x.requires_grad_(), scale=50, dynamic=dynamic)
    assert source_of(reports[1]).count("fuser.scan") <= 3


def test_that_gradient_rounds_as_eagers_does(sim):
    x, tangent = (torch.randn(2, 50, 5, 20) * 2).bfloat16()
    x = x.masked_fill(x.abs() < 0.3, 0).requires_grad_()
    functions = sim.compile(lambda x: x.cumprod(1))[0], lambda x: x.cumprod(1)
    got, want = (torch.autograd.grad(f(x), x, tangent)[0] for f in functions)
    assert torch.equal(got, want)


def test_the_gradient_of_a_filled_value_counts_each_place_once(device):
    x, value = (torch.randn(shape, requires_grad=True) for shape in ([5, 6], []))
    index = torch.tensor([4, 1, 4, 0])
    step(device, lambda x, i, v: x.index_fill(1, i, v), x, index, value, scale=10)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_complex_rotation_is_fused(device, dynamic):
    def rotate(x, turns):
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2)

    turns = torch.randn(5, 1, 8, dtype=torch.complex64)
    x = torch.randn(2, 5, 3, 16, requires_grad=True)
    step(device, rotate, x, turns, scale=10, dynamic=dynamic)


def test_complex_sums_and_conjugates(device):
    def function(*pairs):
        a, b = map(torch.view_as_complex, pairs)
        return torch.view_as_real(a * b.conj() - b * b + a) * 2

    inputs = [torch.randn(7, 5, 2, requires_grad=True) for _ in range(2)]
    step(device, function, *inputs, scale=50)


SHARED_OUT = {
    "halves": lambda x: F.silu(x[:, :6]) * x[:, 6:],
    "from the end": lambda x: x[:, -6:].exp() * x[:, :-6],
    "thirds": lambda x: x[:, 8:].tanh() * x[:, :4] + x[:, 4:8].square(),
    "in turns": lambda x: x[:, 1::2].sigmoid() * x[:, ::2],
    "rows": lambda x: x[0] * x[-1].exp() + x[1].square(),
}
NOT_SHARED_OUT = {
    "an overlap": lambda x: x[:, :7] * x[:, 5:],
    "a gap": lambda x: x[:, :5] * x[:, 7:],
    "one half twice": lambda x: x[:, :6] * x[:, :6].exp(),
    "two axes": lambda x: x[:, :6].sum(1)[:1] * x[1:].square().sum(),
    "two of three turns": lambda x: x[:, ::3] * x[:, 1::3],
}


@pytest.mark.parametrize("name", SHARED_OUT | NOT_SHARED_OUT)
def test_gradients_of_slices_lie_side_by_side(device, name):
    x = torch.randn(3, 12, requires_grad=True)
    reports = step(device, (SHARED_OUT | NOT_SHARED_OUT)[name], x, scale=50)
    assert ("fuser.cat" in source_of(reports[1])) == (name in SHARED_OUT)


def test_the_gradient_of_a_maximum_is_pointwise(device):
    x = torch.randn(9, 7, 4, requires_grad=True)
    reports = step(device, lambda x: x.max(-1).values, x)
    assert "fuser.scatter" not in source_of(reports[1])


def test_cross_products_and_diagonals(device):
    a, b = (torch.randn(*shape, requires_grad=True) for shape in ((5, 3, 5), (1, 3, 5)))
    step(device, lambda a, b: torch.linalg.cross(a, b, dim=1), a, b, scale=20)
    step(device, lambda a: a.square().diagonal(0, 0, 2) * 2, a)


def test_a_scan_of_one_element_is_a_copy(device):
    x = device.put(torch.randn(1, 50, 64))
    compiled = Compiled(device, lambda x: x.cumsum(0))
    (y,) = compiled(x)
    assert torch.equal(y.cpu(), x.cpu())
    assert "sort" not in compiled.schedulers


def test_a_saved_dropout_mask_joins_its_softmax(device):
    def function(x):
        weights = x.softmax(-1)
        is_kept = torch.rand_like(weights) > 0.1
        return weights, is_kept, weights * is_kept

    x, compiled = torch.randn(32, 200), Compiled(device, function)
    weights, is_kept, kept = compiled(x)
    assert_matches(weights, x.double().softmax(-1))
    assert torch.equal(kept, weights * is_kept)
    assert compiled.launches == 1


def test_sums_over_nested_axes_read_their_data_once(sim):
    def function(x, y):
        return (x * y).sum(1) + x.sum((0, 1))

    x, y = torch.randint(-3, 4, (2, 8, 256, 256)).float()
    compiled = check(sim, function, x, y)
    with fuser.Simulator(checks=False, traffic=True) as simulator:
        compiled(x, y)
    sectors = sum(t.transactions for t in simulator.traffic if t.memory == "global")
    assert sectors * 32 < 1.2 * (x.nbytes + y.nbytes)


@pytest.mark.parametrize("dynamic", [False, True])
def test_distances_are_computed_inside_their_selection(device, dynamic):
    def nearest(a, b):
        return (a[:, None] - b).square().sum(-1).topk(4, largest=False).values

    a, b = (torch.randint(-9, 10, (n, 3)).float() for n in (100, 2048))
    assert check(device, nearest, a, b, dynamic=dynamic).schedulers == ["sort"]


@pytest.mark.parametrize("shape", [(6, 32), (6, 32, 5)])
def test_a_group_norm_of_few_axes_is_fused(device, shape):
    inputs = [torch.randn(s, requires_grad=True) for s in (shape, [32], [32])]
    step(device, lambda x, w, b: F.group_norm(x, 4, w, b), *inputs, scale=50)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("dynamic", [False, True])
def test_odd_rows_are_shifted_out_of_whole_words(device, dtype, dynamic):
    # The last row ends with the storage, and the slice leaves gaps between the rows.
    x = torch.randint(100, (9, 1031)).to(dtype)
    for function in (lambda x: x[:, 3:] + x[:, :-3], lambda x: x[:, 1:-1].amax(1)):
        compiled = check(device, function, x, dynamic=dynamic)
        assert re.search(r"ld\.global\S*\.v[24]\.|ld\.global\S*\.b64", compiled.ptx())


@pytest.mark.parametrize("counts", [(5, 64, 2), (70, 300, 3)])
def test_caches_of_symbolic_size_are_written_without_a_sort(device, counts):
    def write(k, v, slots, keys, values):
        keys[slots], values[slots] = k - k.amax(-1, keepdim=True), v
        return ()

    compiled = Compiled(device, write, dynamic=True)
    caches = [torch.zeros(40, 16), torch.zeros(40, 16)]
    ours = [device.put(x.clone()) for x in caches]
    for count in (*counts, 2000):
        (k, v), slots = torch.randn(2, count, 16), torch.randint(-40, 40, (count,))
        compiled(k, v, slots, *ours)
        for update in range(count):
            write(k[update], v[update], slots[update], *caches)
        torch.testing.assert_close([x.cpu() for x in ours], caches, rtol=0, atol=0)
        assert "sort" not in compiled.schedulers


def test_the_gradient_between_two_pools_stays_channels_last(device):
    def function(x):
        return F.max_pool2d(F.max_pool2d(x, 3, 2, 1), 3, 1, 1)

    def gradient(x, tangent):
        return torch.func.vjp(function, x)[1](tangent)[0]

    x, tangent = channels_last(8, 64, 64, 64), channels_last(8, 64, 32, 32)
    compiled = check(device, gradient, x, tangent, scale=16)
    assert set(compiled.schedulers) == {"pointwise"}
