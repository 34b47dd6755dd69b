# With the option, a row's result has the same bits at any batch size and position.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from fuser import DefinitionError, FusionDefinition
from recording import Compiled
from support import as_list, assert_matches, widen

BF, F32 = torch.bfloat16, torch.float32


def compile_invariant(device, function, dynamic=None):
    torch.compiler.reset()
    options = {"device": device.name, "batch_invariant": True}
    return torch.compile(function, backend="fuser", dynamic=dynamic, options=options)


def check(device, function, rows, *shared, sizes=(1, 3), scale=1.0):
    """The last rows of a batch have the bits that they have in smaller ones."""
    want = as_list(function(*map(widen, (*rows, *shared))))
    compiled = compile_invariant(device, function)

    def run(count):
        inputs = [x[-count:].clone() for x in rows] + list(shared)
        return [x.cpu() for x in as_list(compiled(*map(device.put, inputs)))]

    # The first size is compiled as a constant, and the others as a symbol.
    parts = [run(count) for count in sizes]
    whole = run(len(rows[0]))
    for number, all_rows in enumerate(whole):
        assert_matches(all_rows, want[number], scale)
        for count, part in zip(sizes, parts):
            assert torch.equal(part[number], all_rows[-count:])


@pytest.mark.parametrize(("rows", "width"), [(40, 24), (9, 1003), (5, 20000)])
def test_reductions(device, rows, width):
    def function(x):
        return x.sum(-1), x.softmax(-1), F.layer_norm(x, [width])

    check(device, function, [torch.randn(rows, width)], scale=width**0.5)


def test_a_reduction_down_columns(device):
    check(device, lambda x: x.sum(1), [torch.randn(6, 300, 12)], scale=20)


def cancelling(depth, columns, dtype):
    """Large terms that cancel, so that the order of the sums shows in 16 bits too."""
    weight = torch.randn(columns, depth)
    weight[:, 3], weight[:, -2] = 2.0**16, -(2.0**16)
    return weight.to(dtype)


@pytest.mark.parametrize("dtype", [BF, F32], ids=str)
@pytest.mark.parametrize("is_inner", [True, False])
def test_products(device, dtype, is_inner):
    x, weight = torch.randn(37, 2056).to(dtype), cancelling(2056, 24, dtype)
    x[:, 3] = x[:, -2] = 1
    weight = weight if is_inner else weight.T.contiguous().T
    check(
        device, lambda x, w: F.linear(x, w), [x], weight, sizes=(1, 3, 12), scale=2**17
    )


def test_a_norm_before_a_product(device):
    def function(x, weight):
        return F.linear(F.rms_norm(x, [520]), weight)

    check(device, function, [torch.randn(18, 520)], torch.randn(16, 520), scale=30)


@pytest.mark.parametrize("width", [520, 2048, 3000])
def test_a_norm_has_the_same_bits_inside_a_product(device, width):
    """With few rows there is one kernel, and with many the norm has its own."""

    def function(x, gain, weight):
        scale = (x.float().square().sum(1, keepdim=True) * gain).sin()
        return F.linear((x * scale).to(x.dtype), weight)

    x, weight = (torch.randn(n, width).to(BF) for n in (18, 16))
    gentle = torch.tensor(1 / width)
    want = function(x.double(), gentle, weight.double())
    # With this gain, the last bit of a sum turns the sine by about a radian.
    wild = torch.tensor(4096.0)
    compiled = Compiled(device, function, batch_invariant=True)
    (whole,) = compiled(x, wild, weight)
    assert len(compiled.schedulers) == 2
    for count in 1, 7, 12:
        rows = x[-count:].clone()
        assert torch.equal(compiled(rows, wild, weight)[0], whole[-count:])
        assert compiled.schedulers == ["product"]
        error = compiled(rows, gentle, weight)[0] - want[-count:]
        assert error.norm() < 2**-7 * want[-count:].norm()


def test_attention(device):
    def function(q, k, v, lengths):
        mask = torch.arange(k.shape[2], device=q.device) < lengths.view(-1, 1, 1, 1)
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    rows = [torch.randn(4, 4, 1, 16), *torch.randn(2, 4, 1, 1024, 16)]
    check(device, function, [*rows, torch.tensor([5, 1024, 700, 900])])


def test_a_product_that_only_cublas_has_is_refused(sim):
    x = torch.randn(4, 4, dtype=torch.float64)
    with pytest.raises(RuntimeError, match="this mm would go to cuBLAS"):
        compile_invariant(sim, lambda x: x @ x)(x)


def test_a_definition_refuses_to_leave_a_product_to_the_framework():
    with FusionDefinition(batch_invariant=True) as fd:
        x = fd.define_tensor([-1, -1], True, F32)
        with pytest.raises(DefinitionError, match="linear: the inputs' framework"):
            fd.ops.linear(x, x)
        fd.add_output(x + 1)


def test_a_definition_and_its_copies_keep_the_option(device):
    def define(**options):
        with FusionDefinition(**options) as fd:
            x = fd.define_tensor([-1, -1], True, F32)
            fd.add_output(fd.ops.sum(x, [1]))
        return fd

    fd, x = define(batch_invariant=True), torch.randn(300, 2050)
    (whole,), (last,) = device.run(fd, x), device.run(fd, x[-1:].clone())
    assert torch.equal(last, whole[-1:])
    assert_matches(whole, x.double().sum(1), scale=50)
    # Compiled kernels are found by this text.
    assert "fuser.batch_invariant" not in define().mlir()
    for same in fd, copy.deepcopy(fd), pickle.loads(pickle.dumps(fd)):
        assert "fuser.batch_invariant" in same.mlir()
