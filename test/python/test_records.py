# Batches of small matrices: their reductions along both axes, and their products.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches, define


def schedulers(build, *inputs, static=False):
    segments = define(build, *inputs, static=static).explain(inputs).segments
    return [segment["scheduler"] for segment in segments]


def balance(ops, x):
    for axis in (-1, -2) * 3:
        x = x / ops.sum(x, [axis], True)
    return x


def balanced(x):
    for axis in (-1, -2) * 3:
        x = x / x.sum(axis, True)
    return x


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("shape", [(131, 4, 4), (5, 27, 3, 5), (70, 8, 2)], ids=str)
def test_rows_and_columns_take_turns_in_one_kernel(device, shape, static):
    x = torch.rand(shape) + 0.1
    device.check(balance, balanced, x, static=static)
    assert schedulers(balance, x, static=static) == ["records"]


def test_records_may_lie_in_planes(device):
    device.check(balance, balanced, (torch.rand(4, 4, 131) + 0.1).permute(2, 0, 1))


def test_larger_matrices_are_no_records(device):
    x = torch.rand(9, 12, 12) + 0.1
    device.check(balance, balanced, x)
    assert "records" not in schedulers(balance, x)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_record_may_read_the_sums_of_another(device, axis):
    def build(ops, x):
        return ops.sum(x * ops.flip(ops.sum(x, [2], True), [axis]), [1])

    x = torch.randn(131, 4, 4)
    device.check(build, lambda x: (x * x.sum(2, True).flip(axis)).sum(1), x, scale=10)
    assert (schedulers(build, x) == ["records"]) == (axis == 1)


def test_a_record_has_any_kind_of_reduction(device):
    def build(ops, x):
        variance, mean = ops.var_mean(ops.softmax(x, 2), [1], keepdim=True)
        y = x * variance + mean
        return ops.argmax(y, 2), ops.max(y, [1, 2])

    def oracle(x):
        variance, mean = torch.var_mean(x.softmax(2), 1, keepdim=True)
        y = x * variance + mean
        return y.argmax(2), y.amax((1, 2))

    x = torch.randn(67, 3, 6)
    device.check(build, oracle, x)
    assert schedulers(build, x) == ["records"]


def test_a_long_iteration_and_its_gradient_take_few_launches(device):
    def sinkhorn(x):
        x = x.exp()
        for axis in (-1, -2) * 12:
            x = x / (x.sum(axis, True) + 1e-6)
        return x

    x, grad = torch.randn(2, 70, 4, 4), torch.randn(2, 70, 4, 4)
    compiled, reports = device.compile(sinkhorn)
    results = []
    for function, convert in ((compiled, device.put), (sinkhorn, torch.Tensor.double)):
        leaf = convert(x).requires_grad_()
        y = function(leaf)
        results.append((y, *torch.autograd.grad(y, leaf, convert(grad))))
    for got, want in zip(*results):
        assert_matches(got.detach().cpu(), want.detach(), scale=10)
    assert len(device.kernels(reports[0].fusions[0], x)) <= 3


SHORT_PRODUCTS = {
    "rotations": (torch.matmul, [(7300, 3, 3), (7300, 3, 3)]),
    "points": (F.linear, [(22000, 3), (3, 3), (3,)]),
    "streams": (lambda h, x: h.mT @ x, [(16, 4, 4), (16, 4, 1024)]),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", SHORT_PRODUCTS)
def test_a_product_of_few_terms_is_fused(device, name, dtype):
    function, shapes = SHORT_PRODUCTS[name]
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    compiled, reports = device.compile(lambda *x: function(*x))
    got = compiled(*map(device.put, inputs)).cpu()
    assert got.dtype is dtype and got.is_contiguous()
    assert_matches(got, function(*(x.double() for x in inputs)), scale=10)
    assert len(reports[0].fusions) == 1 and not reports[0].left


def test_the_gradients_of_small_products_are_fused(device):
    a, b, grad = (torch.randn(7300, 3, 3) for _ in range(3))
    compiled, reports = device.compile(lambda a, b: a @ b)
    leaves = [device.put(x).requires_grad_() for x in (a, b)]
    found = torch.autograd.grad(compiled(*leaves), leaves, device.put(grad))
    a, b, grad = (x.detach().double() for x in (a, b, grad))
    for got, want in zip(found, (grad @ b.mT, a.mT @ grad)):
        assert_matches(got.cpu(), want, scale=10)
    assert len(reports) == 2 and not any(report.left for report in reports)
