# What a training step saves for its backward pass, and how its images lie in memory.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import copy

import pytest
import torch
import torch.nn.functional as F
from fuser._private.torch_backend import matmuls
from support import assert_matches, needs_torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

aten = torch.ops.aten


def saved_by(function, *inputs):
    """The result, and the bytes that are saved beside the inputs."""
    given, saved = {x.untyped_storage().data_ptr() for x in inputs}, {}

    def save(x):
        storage = x.untyped_storage()
        if storage.data_ptr() not in given:
            saved[storage.data_ptr()] = storage.nbytes()
        return x

    with torch.autograd.graph.saved_tensors_hooks(save, lambda x: x):
        return function(*inputs), sum(saved.values())


def leaves(convert, *tensors):
    return [convert(x).detach().requires_grad_() for x in tensors]


def assert_near(found, expected, share):
    for got, want in zip(found, expected, strict=True):
        assert (got.cpu().double() - want).norm() <= share * want.norm()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_wide_softmax_is_saved_as_its_narrow_scores(device, dynamic):
    def function(q, k, weights):
        scores = (q @ k).float().tanh() * 5
        return (scores.softmax(-1) * weights).sum(-1)

    inputs = torch.randn(128, 8).bfloat16(), torch.randn(8, 256).bfloat16()
    inputs += (torch.randn(256),)
    compiled, _ = device.compile(function, dynamic=dynamic)
    ours, exact = leaves(device.put, *inputs), leaves(torch.clone, *inputs)
    y, saved = saved_by(compiled, *ours)
    # The product, and two numbers for each row.
    assert saved == 128 * (256 * 2 + 2 * 4)
    found = torch.autograd.grad(y.square().sum(), ours)
    assert_near(
        found, torch.autograd.grad(function(*exact).square().sum(), exact), 0.02
    )


@pytest.mark.parametrize("affine", [0, 1, 2])
def test_the_result_of_a_norm_is_not_saved(device, affine):
    def function(x, w, scale, bias):
        y = (x @ w).float() * scale + bias
        return F.layer_norm(y, [256], *(scale, bias)[:affine]).sin().sum(1)

    inputs = torch.randn(128, 8).bfloat16(), torch.randn(8, 256).bfloat16()
    inputs += tuple(torch.randn(2, 256))
    ours, exact = leaves(device.put, *inputs), leaves(torch.clone, *inputs)
    y, saved = saved_by(device.compile(function)[0], *ours)
    assert saved == 128 * (256 * 2 + 2 * 4)
    found = torch.autograd.grad(y.sum(), ours)
    assert_near(found, torch.autograd.grad(function(*exact).sum(), exact), 0.02)


def test_a_result_is_saved_in_place_of_two_inputs(device):
    def function(x, y):
        return (x + y).log_softmax(1)

    inputs, grad = tuple(torch.randn(2, 128, 256)), torch.randn(128, 256)
    ours, exact = leaves(device.put, *inputs), leaves(torch.Tensor.double, *inputs)
    y = device.compile(function)[0](*ours)
    (saved,) = y.grad_fn.saved_tensors
    assert saved.data_ptr() == y.data_ptr()
    found = torch.autograd.grad(y, ours, device.put(grad))
    assert_near(
        found, torch.autograd.grad(function(*exact), exact, grad.double()), 1e-5
    )


def test_nothing_is_computed_again_from_an_overwritten_input(device):
    def function(x, count):
        y = (x * count.exp()).sin()
        count += 1
        return y

    x, count = torch.randn(64, 256), torch.randn(256)
    (ours,), (exact,) = leaves(device.put, x), leaves(torch.Tensor.double, x)
    device.compile(function)[0](ours, device.put(count.clone())).sum().backward()
    function(exact, count.double()).sum().backward()
    assert_near([ours.grad], [exact.grad], 1e-5)


def test_a_checkpoint_still_saves_only_its_inputs(device):
    def function(x, w):
        block = lambda x: F.gelu(x @ w).square() @ w.T
        return checkpoint(block, x, use_reentrant=False)

    inputs = torch.randn(64, 32), torch.randn(32, 256) / 8
    ours, exact = leaves(device.put, *inputs), leaves(torch.Tensor.double, *inputs)
    y, saved = saved_by(device.compile(function)[0], *ours)
    assert saved == 0
    found = torch.autograd.grad(y.sum(), ours)
    assert_near(found, torch.autograd.grad(function(*exact).sum(), exact), 1e-4)


def test_a_padded_gradient_is_summed_where_it_is_stored(sim, monkeypatch):
    """Autocast on CUDA gives such a sum a `dtype`."""
    monkeypatch.setattr(matmuls, "_LEAST_INTENSITY", 0)
    monkeypatch.setattr(matmuls, "_LEAST_MULTIPLICATIONS", 0)

    def function(x, w, b):
        return F.linear(x, w, b).float().square().sum()

    inputs = [torch.randint(-2, 3, n).bfloat16() for n in ((24, 8), (13, 8), (13,))]
    compiled, reports = sim.compile(function)
    ours, exact = leaves(torch.clone, *inputs), leaves(torch.Tensor.double, *inputs)
    found = torch.autograd.grad(compiled(*ours), ours)
    assert_near(found, torch.autograd.grad(function(*exact), exact), 2**-7)
    assert sum(len(plan.kernels) for plan in reports[1].plans) <= 4


class Convolutions(TorchDispatchMode):
    """Records the images that PyTorch convolves."""

    def __init__(self):
        super().__init__()
        self.images = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is aten.convolution.default:
            self.images.append(args[0])
        elif op is aten.convolution_backward.default:
            self.images += args[:2]
        return op(*args, **kwargs or {})

    @classmethod
    def ignore_compile_internals(cls):
        return True


class Images(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Conv2d(3, 16, 3, padding=1)
        self.norm = torch.nn.GroupNorm(4, 16)
        self.second = torch.nn.Conv2d(32, 16, 3, padding=1)

    def forward(self, x, skip):
        y = F.silu(self.norm(self.first(x)))
        z = self.second(torch.cat([y, skip], 1)) + skip
        # A view that needs rows, an op of PyTorch's, and the caller all see the strides.
        return z, z.view(2, -1).sum(1), (y.square() + 1).digamma()


@pytest.mark.parametrize("is_training", [False, True])
@needs_torch("2.11", "an older Dynamo runs no graph under a dispatch mode")
def test_images_are_channels_last_between_convolutions(device, is_training):
    model = Images().bfloat16()
    inputs = torch.randn(2, 3, 6, 5).bfloat16(), torch.randn(2, 16, 6, 5).bfloat16()

    def step(function, convert):
        xs = leaves(convert, *inputs)
        with torch.set_grad_enabled(is_training):
            ys = function(*xs)
        loss = sum(y.float().square().sum() for y in ys)
        return *ys, *(torch.autograd.grad(loss, xs) if is_training else ())

    compiled, _ = device.compile(copy.deepcopy(model).to(device.torch))
    step(compiled, device.put)
    with Convolutions() as seen:
        found = step(compiled, device.put)
    expected = step(model.double(), torch.Tensor.double)
    assert len(seen.images) == (6 if is_training else 2)
    assert all(x.stride(1) == 1 for x in seen.images)
    assert_near(found, expected, 0.03)
    assert [y.stride() for y in found] == [y.stride() for y in expected]


def test_wide_convolutions_keep_their_layout(sim):
    compiled, reports = sim.compile(lambda x, w: F.conv2d(x, w))
    x, w = torch.randn(2, 16, 6, 5), torch.randn(16, 16, 3, 3)
    assert_matches(compiled(x, w), F.conv2d(x.double(), w.double()), 200)
    assert not reports[0].fusions
