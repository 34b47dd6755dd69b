# The less common ops, and the pieces of library ops, that the backend fuses.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math

import pytest
import torch
import torch.nn.functional as F
from fuser._private.torch_backend import matmuls
from support import needs_torch
from test_torch_backend import check, left


def every_other(x, y):
    z = x.clone()
    z[:, 1::2] = y[:, :3]
    return z * x[1::2, ::4].sum()


# Each takes two [4, 6] tensors.
FUNCTIONS = {
    "pointwise": lambda x, y: (
        x.fmax(y) + x.fmin(y * 2) + x.hypot(y) + x.sinc() + x.deg2rad(),
        torch.logaddexp2(x, y) + F.softshrink(x) + F.hardshrink(y),
        F.soft_margin_loss(x, y.detach().sign()) + x.dist(y),
        (x > 1).any((0, 1)),
        (y.view(2, 2, 6) < 1).all((0, 2), keepdim=True),
    ),
    "constants": lambda x, y: (
        x + torch.tensor(0x3F000000, dtype=torch.int32).view(torch.float32),
        y.where(x > 0, torch.tensor(2.5, device=x.device)) / torch.tensor(4),
    ),
    "margins": lambda x, y: F.multi_margin_loss(x, y.argmax(1), 2, 0.5) + y.sum(),
    "running": lambda x, y: (x.logcumsumexp(1), (x * y).logcumsumexp(0)),
    "steps": every_other,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_fuse_whole(device, name, dynamic):
    x, y = torch.randn(2, 4, 6)
    assert not left(check(device, FUNCTIONS[name], x, y, scale=20, dynamic=dynamic))


@needs_torch("2.11", "an older `ldexp` overflows in eager too")
def test_exponents_and_tails(device):
    def function(x):
        mantissa, exponent = x.frexp()
        return mantissa, exponent, mantissa.ldexp(exponent), torch.special.log_ndtr(x)

    x = torch.tensor([0, 1e-42, -0.75, 1, 6, -40, 3e38, math.inf, -math.inf])
    assert not left(check(device, function, x, backward=False))


@pytest.mark.parametrize("dynamic", [False, True])
def test_ranks(device, dynamic):
    def function(x):
        found = x.cummax(1), x.cummin(0), x.median(1), x.nanmedian(0, True)
        whole = x.median(), x.nanmedian(), x.kthvalue(2, 1).values
        return *(y for pair in found for y in pair), *whole, x.masked_scatter(x > 0, -x)

    x = torch.randn(5, 8).round()
    x[1, 3] = x[1, 5] = x[4, 0] = math.nan
    assert not left(check(device, function, x, backward=False, dynamic=dynamic))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_biases_and_global_pooling_leave_only_convolutions(device, layout, monkeypatch):
    def function(x, w, b):
        y = F.conv_transpose2d(F.conv2d(x, w, b).relu(), w, b).tanh()
        return F.adaptive_avg_pool2d(y, 1).flatten(1).sin()

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    x = torch.randn(2, 3, 5, 5).contiguous(memory_format=layout)
    reports = check(
        device, function, x, torch.randn(3, 3, 2, 2), torch.randn(3), scale=20
    )
    assert left(reports) == {"convolution", "convolution_backward"}
    assert reports[0].fused.count(torch.ops.aten.add.Tensor) == 2
    assert reports[1].fused.count(torch.ops.aten.sum.dim_IntList) == 2


def test_a_bias_gradient_sums_the_padded_copy(sim, monkeypatch):
    monkeypatch.setattr(matmuls, "_is_worth_padding", lambda *sizes: True)
    inputs = [torch.randn(s).bfloat16() for s in [(16, 8), (13, 8), (13,)]]
    compiled, reports = sim.compile(lambda *xs: F.linear(*xs).tanh())
    grads = []
    for run in (compiled, lambda *xs: F.linear(*xs).tanh()):
        leaves = [x.clone().requires_grad_() for x in inputs]
        grads.append(torch.autograd.grad(run(*leaves).sum(), leaves[2])[0])
    torch.testing.assert_close(*grads, rtol=0.02, atol=0.02)
    (text,) = [fd.mlir() for fd in reports[1].fusions if "reduce add" in fd.mlir()]
    assert "axes [0] : (tensor<16x16xf32>)" in text


def test_a_view_of_a_detached_result_needs_no_gradient(device):
    def function(x):
        y = x.sin()
        return y, y.detach().view(-1, 1)

    results = device.compile(function)[0](device.put(torch.ones(2)).requires_grad_())
    assert [y.requires_grad for y in results] == [True, False]


def test_logcumsumexp_of_infinities(device):
    x = torch.randn(4, 600) * 30
    x[0, :3], x[1, 5], x[1, 9], x[2, 7] = -math.inf, math.inf, math.inf, math.nan
    assert not left(check(device, lambda x: x.logcumsumexp(1), x, backward=False))


@pytest.mark.parametrize("least", [0, 40])
@needs_torch("2.11", "an older Dynamo breaks the graph at `bincount`")
def test_bincount_sums_its_weights_in_a_fusion(device, least):
    x, weights = torch.randint(20, (500,), dtype=torch.int32), torch.randn(500)
    count, reports = device.compile(
        lambda x, w: x.bincount(w * 2, least) / x.bincount(None, least).max()
    )
    got = count(device.put(x), device.put(weights))
    want = x.bincount(weights.double() * 2, least) / x.bincount().max()
    torch.testing.assert_close(got.cpu(), want.float())
    assert torch.ops.aten.index_add.default in reports[0].fused
    with pytest.raises(RuntimeError, match="non-negative"):
        count(device.put(x - 1), device.put(weights))


def test_multinomial_with_replacement(device):
    weights, draws = torch.tensor([[0, 1, 0, 3, 0], [5, 0, 2, 0, 1.0]]), 4000
    draw, reports = device.compile(lambda x: x.multinomial(draws, True))
    counts = F.one_hot(draw(device.put(weights)).cpu(), 5).sum(1)
    p = weights / weights.sum(1, True)
    assert ((counts - draws * p).abs() <= 5 * (draws * p * (1 - p)).sqrt()).all()
    assert not reports[0].left


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2), (2, 1, 0), (1, 2, 0)])
def test_composites_lay_their_results_out_as_eager_does(device, order):
    def function(x):
        picks = torch.arange(2, device=x.device)
        normal = F.batch_norm(x, None, None, training=True)
        return (
            normal,
            F.logsigmoid(x),
            F.glu(x),
            F.prelu(x, x.new_ones(1)),
            x[:, :1, None][..., picks],
        )

    x = device.put(torch.randn(4, 6, 8)).permute(order)
    found = device.compile(function)[0](x)
    assert [y.stride() for y in found] == [y.stride() for y in function(x)]


def test_bounds_that_are_nan(device):
    def function(x):
        nan = math.nan
        return x.clamp(max=nan), x.clamp(min=nan), x.clamp(0, nan), x.clamp_max(nan)

    x = device.put(torch.randn(5))
    got = device.compile(function)[0](x)
    torch.testing.assert_close(got, function(x), rtol=0, atol=0, equal_nan=True)
