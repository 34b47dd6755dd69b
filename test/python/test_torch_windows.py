# Pooling, resampling, stencils and other reads at computed places, under torch.compile.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math

import pytest
import torch
import torch.nn.functional as F
from fuser._private.graph import Graph
from support import as_list, assert_matches

BF16, F32, F64 = torch.bfloat16, torch.float32, torch.float64


def image(*shape, dtype=F32, last=False):
    x = torch.randn(shape, dtype=dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if last else x


def step(function, inputs, grads=None):
    """The results, and then the gradients of the inputs that are floats."""
    leaves = [x.requires_grad_(x.is_floating_point()) for x in inputs]
    results = as_list(function(*leaves))
    real = [y for y in results if y.requires_grad]
    # Small integers add up exactly, in any order.
    grads = grads or [torch.randint_like(y, -4, 5) for y in real]
    wanted = [x for x in leaves if x.requires_grad]
    typed = [grad.to(y.dtype) for grad, y in zip(grads, real)]
    found = torch.autograd.grad(real, wanted, typed, allow_unused=True) if real else ()
    return [*results, *(x for x in found if x is not None)], grads


def check(device, function, *inputs, exact=False, dynamic=False, scale=8, left=()):
    """Compares with eager, gradients included, and returns the backend's reports."""
    compiled, reports = device.compile(function, dynamic=dynamic)
    placed = [device.put(x.detach()) for x in inputs]
    got, grads = step(compiled, placed)
    first = as_list(function(*placed))[0]
    assert got[0].stride() == first.stride()
    # Some of CUDA's kernels for channels-last pools disagree with all of the others.
    grads = [grad.cpu() for grad in grads]
    eager, _ = step(function, inputs, grads)
    wide = [x.detach().float() if x.dtype is BF16 else x for x in inputs]
    expected = eager if exact else step(function, wide, grads)[0]
    for y, same, want in zip(got, eager, expected, strict=True):
        assert (y.dtype, y.shape) == (same.dtype, same.shape)
        if exact:
            torch.testing.assert_close(y.cpu(), want, rtol=0, atol=0, equal_nan=True)
        else:
            assert_matches(y, want, scale)
    assert {str(op) for report in reports for op, _ in report.left} == set(left)
    return reports


def each_format(test):
    formats = [(BF16, False, False), (BF16, True, False), (F32, False, True)]
    return pytest.mark.parametrize(("dtype", "last", "dynamic"), formats)(test)


@each_format
def test_max_pools(device, dtype, last, dynamic):
    x = image(2, 8, 7, 16, dtype=dtype, last=last).round()
    x[0, 1, 2:4, 3] = math.nan
    x[1, 2, :4, :5] = -math.inf

    def pools(a, b, c):
        return (
            F.max_pool2d(a, 3, 2, 1),
            *F.max_pool2d(b, (2, 3), (3, 2), (1, 0), 1, True, return_indices=True),
            F.max_pool2d(c, 2, 1, 1, dilation=(2, 3)),
        )

    check(device, pools, x, x.clone(), x.clone(), exact=True, dynamic=dynamic)


def test_max_pools_of_other_ranks(device):
    def pools(a, b, c):
        first = F.max_pool1d(a, 3, 2, 1), F.max_pool3d(b, 2)
        return *first, *F.adaptive_max_pool2d(c, (2, 4), return_indices=True)

    inputs = image(2, 3, 9), image(2, 2, 4, 5, 8, dtype=F64), image(3, 4, 8)
    check(device, pools, *inputs, exact=True)


@pytest.mark.parametrize("fuses", [True, False])
def test_a_max_pool_saves_one_byte_for_each_window(device, fuses):
    def pool(x):
        return F.max_pool2d(x.relu(), 3, 2, 1)

    x = image(2, 8, 8, 8, last=True).round() - 1
    # A backend for the GPU leaves tensors on the host to PyTorch.
    compiled, x = (
        (device.compile(pool)[0], device.put(x))
        if fuses
        else (torch.compile(pool, backend="fuser"), x)
    )
    got, grads = step(compiled, [x])
    assert all(map(torch.equal, got, step(pool, [x], grads)[0]))
    y = compiled(x)
    saved = [(x.dtype, x.shape) for x in y.grad_fn.saved_tensors]
    assert saved == [(torch.uint8, y.shape)]


def test_averages_and_borders_save_nothing(device):
    compiled, _ = device.compile(
        lambda x: F.avg_pool2d(F.pad(x * 2, (1, 1, 1, 1), "reflect"), 3)
    )
    y = compiled(device.put(image(2, 8, 8, 8, last=True)).requires_grad_())
    assert not y.grad_fn.saved_tensors


def test_a_pool_keeps_no_order_with_other_ops(device):
    """It may share a fusion with a value of which an earlier view is returned."""

    def pool(x):
        scale = x.amax((2, 3), keepdim=True)
        return scale.squeeze(), F.max_pool2d(x * scale, 2)

    check(device, pool, image(2, 3, 4, 4))


@each_format
def test_average_pools(device, dtype, last, dynamic):
    def pools(a, b, c):
        return (
            F.avg_pool2d(a, 3, 2, 1),
            F.avg_pool2d(b, (2, 3), (3, 2), 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(c, 6, divisor_override=5),
        )

    inputs = [image(2, 8, 7, 16, dtype=dtype, last=last) for _ in range(3)]
    check(device, pools, *inputs, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_adaptive_pools(device, dynamic):
    def pools(a, b, c):
        first = F.adaptive_avg_pool2d(a, (3, 11)), F.adaptive_avg_pool2d(b, 2)
        return *first, F.adaptive_avg_pool3d(c, (2, 2, 4))

    inputs = image(2, 4, 7, 8, last=True), image(2, 13, 15), image(2, 4, 2, 8)
    check(device, pools, *inputs, dynamic=dynamic)


@each_format
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resampling(device, mode, dtype, last, dynamic):
    def resample(a, b):
        doubled = F.interpolate(a, scale_factor=(0.5, 2), mode=mode)
        return doubled, F.interpolate(b, (9, 5), mode=mode)

    inputs = [image(2, 8, 7, 8, dtype=dtype, last=last) for _ in range(2)]
    check(device, resample, *inputs, dynamic=dynamic)


def test_resampling_of_other_ranks_and_grids(device):
    def resample(a, b, c, d):
        return (
            F.interpolate(a, scale_factor=2, mode="bilinear", align_corners=True),
            F.interpolate(b, scale_factor=4, mode="linear"),
            F.interpolate(c, scale_factor=(1, 2, 2.5), mode="nearest-exact"),
            F.interpolate(d, (1, 40), mode="bilinear", align_corners=True),
        )

    shapes = (2, 2, 5, 8), (2, 3, 9), (1, 2, 3, 4, 5), (2, 2, 3, 1)
    check(device, resample, *(image(*shape) for shape in shapes))


@pytest.mark.parametrize("dynamic", [False, True])
def test_borders_and_rolls(device, dynamic):
    def borders(a, b, c, d):
        return (
            F.pad(a, (2, 1, 0, 3), "reflect"),
            F.pad(b, (1, 5, 2, 0), "replicate"),
            F.pad(c, (3, 1, 1, 2), "circular"),
            d.roll((1, -2), (-1, 2)) + d.roll(5) + d.roll(-19, 3),
        )

    inputs = [image(2, 3, 5, 8) for _ in range(4)]
    check(device, borders, *inputs, exact=True, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_shuffles_and_unfolded_windows(device, dynamic):
    def rearrange(a, b, c):
        shuffled = F.pixel_shuffle(a, 2)
        return shuffled, F.unfold(b, (2, 3), 1, 1, (1, 2)), (c * 2).unfold(2, 3, 2) * 2

    inputs = [image(2, 8, 6, 4) for _ in range(3)]
    check(device, rearrange, *inputs, exact=True, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_depthwise_convolutions(device, dynamic):
    def convolve(x, w, b, y, v):
        causal = F.conv1d(x, w, b, padding=3, groups=4)[..., : x.shape[-1]]
        return causal * 2, F.conv2d(y, v, None, 1, (0, 2), (1, 2), groups=3)

    shapes = (2, 4, 16), (4, 1, 4), (4,), (2, 3, 5, 8), (3, 1, 2, 3)
    inputs = [image(*shape).round() for shape in shapes]
    check(device, convolve, *inputs, exact=True, dynamic=dynamic)


def test_a_causal_convolution_of_transposed_rows(device):
    def convolve(x, w):
        return F.conv1d(x.mT, w, padding=2, groups=32)[..., :16] * 2

    inputs = image(2, 16, 32).round(), image(32, 1, 3).round()
    forward, _ = check(device, convolve, *inputs, exact=True)
    assert len(forward.fusions) == 2


@pytest.mark.parametrize("last", [False, True])
def test_threads_that_take_several_rows(device, monkeypatch, last):
    """Large tensors get such schedules."""
    usual = Graph.text

    def text(graph):
        head, _, body = usual(graph).partition("attributes {")
        return (
            f"{head}attributes {{fuser.heuristics = {{rows = 4, columns = 2}}, {body}"
        )

    monkeypatch.setattr(Graph, "text", text)

    def windows(a, b):
        doubled = F.interpolate(b, scale_factor=2, mode="bilinear")
        return F.avg_pool2d(a, 3, 1, 1), F.max_pool2d(doubled, 3, 2, 1)

    inputs = [image(2, 8, 7, size, last=last).round() for size in (5, 8)]
    check(device, windows, *inputs)


def test_searches_and_indices(device):
    def search(rows, values, counts, x, i):
        return (
            torch.searchsorted(rows, values),
            torch.bucketize(values, rows[0], right=True, out_int32=True),
            x.detach().repeat_interleave(counts, 1, output_size=7),
            x.detach()[i, :, i[:, None] - 2],
        )

    rows, values = image(3, 11).round().sort()[0], image(3, 9).round()
    values[0, 0] = math.nan
    counts, i = torch.tensor([2, 0, 4, 1]), torch.tensor([1, 0, -1])
    check(device, search, rows, values, counts, image(2, 4, 5), i, exact=True)


def test_large_windows_stay_with_pytorch(device):
    left = [f"aten.max_pool2d_with_indices{end}.default" for end in ("", "_backward")]
    pool = torch.nn.MaxPool2d(9, 1, 4)
    check(device, pool, image(2, 3, 9, 9), exact=True, left=left)


def test_transforms_still_see_pytorchs_resampling(device):
    def gradient(x):
        return torch.func.grad(lambda y: F.interpolate(y, scale_factor=2.0).sum())(x)

    x = device.put(image(1, 2, 3, 4))
    assert torch.equal(device.compile(gradient)[0](x), gradient(x))
