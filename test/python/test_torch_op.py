# Definitions as PyTorch ops, and `execute` under Dynamo.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import io
import runpy

import fuser
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fuser import DataType, FusionDefinition
from support import ROOT, assert_matches, define
from torch.utils.checkpoint import checkpoint

MATRIX, VECTOR = torch.empty(1, 1), torch.empty(1)


@pytest.fixture(scope="module")
def rms_norm():
    example = runpy.run_path(str(ROOT / "docs/examples/fusions/rms_norm.py"))
    # An op stays usable when its name is registered again.
    first, _ = (example["make_rms_norm"](torch.float32) for _ in range(2))
    return first


@pytest.fixture(autouse=True)
def forget_graphs():
    torch.compiler.reset()


def norm_inputs(device, *rows):
    shapes = (*(rows or [6]), 32), (32,)
    return [torch.randn(s, device=device.torch, requires_grad=True) for s in shapes]


def check_norm(function, x, weight):
    """`function` is a norm with a sine after it."""
    got, want = function(x, weight), F.rms_norm(x, [32], weight, 1e-6).sin()
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), (x, weight)) for y in (got, want))
    )


def test_opcheck(device, rms_norm):
    results = torch.library.opcheck(rms_norm, (*norm_inputs(device), 1e-6))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "fuser", "inductor"])
def test_any_backend(device, rms_norm, backend):
    if backend == "inductor" and device.name == "sim":
        pytest.skip("Inductor takes long to build C++")
    options = {"options": {"device": device.name}} if backend == "fuser" else {}
    compiled = torch.compile(
        lambda x, weight: rms_norm(x, weight, 1e-6)[0].sin(),
        backend=backend,
        fullgraph=True,
        dynamic=True,
        **options,
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (6, 9):
            check_norm(compiled, *norm_inputs(device, rows))


def test_export(device, rms_norm):
    class Norm(torch.nn.Module):
        def forward(self, x, weight):
            return rms_norm(x, weight, 1e-6)[0].sin()

    rows = {0: torch.export.Dim("rows")}
    inputs = tuple(norm_inputs(device))
    program = torch.export.export(Norm(), inputs, dynamic_shapes=(rows, None))
    torch.export.save(program.run_decompositions(), file := io.BytesIO())
    file.seek(0)
    check_norm(torch.export.load(file).module(), *norm_inputs(device, 11))


@pytest.mark.parametrize("batch", [3, 0])
def test_vmap(device, rms_norm, batch):
    mapped = torch.vmap(lambda x, w: rms_norm(x, w, 1e-6)[0].sin(), (1, None), 1)
    x, weight = norm_inputs(device, 4, batch)
    if batch:
        check_norm(mapped, x, weight)
    assert mapped(x, weight).shape == x.shape


def test_gradients_for_each_sample(device, rms_norm):
    def per_sample(norm):
        gradient = torch.func.grad(lambda x, w: norm(x, w).sin().sum(), (0, 1))
        return torch.vmap(gradient, (0, None))(x.detach(), weight.detach())

    x, weight = norm_inputs(device, 3, 4)
    torch.testing.assert_close(
        per_sample(lambda x, w: rms_norm(x, w, 1e-6)[0]),
        per_sample(lambda x, w: F.rms_norm(x, [32], w, 1e-6)),
    )
    with pytest.raises(fuser.FuserError, match="no derivative in forward mode"):
        torch.func.jvp(lambda w: rms_norm(x[0], w, 1e-6)[0], (weight,), (weight,))


def test_autocast(device, rms_norm):
    x, weight = norm_inputs(device)
    with torch.autocast(device.torch, torch.bfloat16):
        narrow = x @ torch.eye(32, device=device.torch)
        got, want = (
            rms_norm(narrow, weight, 1e-6)[0],
            F.rms_norm(narrow.float(), [32], weight, 1e-6),
        )
    torch.testing.assert_close(got, want)
    with pytest.raises(fuser.InputError, match="bfloat16"):
        rms_norm(narrow, weight, 1e-6)


def test_cuda_graphs(cuda, rms_norm):
    def function(x, weight):
        return rms_norm(x, weight, 1e-6)[0].sin()

    graphed = torch.cuda.make_graphed_callables(function, tuple(norm_inputs(cuda)))
    for _ in range(2):
        check_norm(graphed, *norm_inputs(cuda))


def shapes_of_every_kind():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], contiguity=True)
        count, (rows, _) = fd.define_scalar(DataType.Int), fd.define_vector(2)
        z = fd.define_tensor([-1], dtype=DataType.ComplexFloat)
        factor = fd.define_tensor([], is_cpu=True)
        fd.add_output(x)
        fd.add_output(fd.ops.permute(x, [1, 0]))
        fd.add_output(fd.ops.slice(x, [1, 0], [-1, count], [1, 2]))
        fd.add_output(fd.ops.reshape(x * factor, [rows, -1]), stride_order=[0, 1])
        fd.add_output(fd.ops.cat([z, z * z]))
        fd.add_output(fd.ops.topk(x, count)[1])
        fd.add_output(x @ fd.ops.permute(x, [1, 0]))
        fd.add_output(count + 1)
    return fd


def test_every_kind_of_input_and_output(device):
    op = fuser.torch_op("fuser_tests::kinds", shapes_of_every_kind())
    x = device.put(torch.randperm(24).float().view(6, 4).t())
    z, factor = device.put(torch.randn(3, dtype=torch.cfloat)), torch.tensor(2.0)
    inputs = x, 5, [3, 0], z, factor
    want = [x, x.t(), x[1:-1, :5:2], 2 * x.reshape(3, -1), torch.cat([z, z * z])]
    want += [x.topk(5)[1], x @ x.t(), torch.tensor(6, device=device.torch)]
    torch.testing.assert_close(list(op(*inputs)), want)
    torch.library.opcheck(op, inputs)


def test_an_op_that_overwrites(device):
    with FusionDefinition() as fd:
        total, x = fd.define_tensor([-1]), fd.define_tensor([-1])
        fd.add_output(total + x, alias_input=total)
    op = fuser.torch_op("fuser_tests::accumulate", fd)
    total, x = torch.zeros(2, 4, device=device.torch), device.put(torch.arange(4.0))
    torch.library.opcheck(op, (total[0].clone(), x))
    compiled, _ = device.compile(lambda total, x: op(total, 2 * x) or total + 1)
    assert torch.equal(compiled(total[1], x), 2 * x + 1)
    torch.vmap(lambda total: op(total, x) or total)(total)
    assert torch.equal(total, torch.stack([x, 3 * x]))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_checkpoint_replays_its_random_numbers(device, is_compiled):
    forward = define(lambda ops, x: (x * (u := ops.rand_like(x)), u), VECTOR)
    op = fuser.torch_op(
        "fuser_tests::noise",
        forward,
        define(lambda ops, gradient, u: gradient * u, VECTOR, VECTOR),
        backward_inputs=lambda inputs, outputs, gradients: [gradients[0], outputs[1]],
    )

    def function(x):
        return checkpoint(lambda x: op(x)[0] + op(x)[0].neg(), x, use_reentrant=False)

    x = torch.ones(16, device=device.torch, requires_grad=True)
    y = (device.compile(function)[0] if is_compiled else function)(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y.detach())
    assert y.all()


def test_a_new_derivative_under_the_same_name(sim):
    forward = define(lambda ops, a, b: a * b, VECTOR, VECTOR)
    backward = define(lambda ops, gradient, x: gradient * x, VECTOR, VECTOR)
    for which in (0, 1):
        op = fuser.torch_op(
            "fuser_tests::product",
            forward,
            backward,
            backward_inputs=lambda i, _, g, other=1 - which: [g[0], i[other]],
            differentiable=[which],
        )
        torch.compiler.reset()
        compiled = torch.compile(
            lambda a, b, op=op: op(a, b) + a + b,
            backend="fuser",
            options={"device": "sim"},
        )
        inputs = [torch.tensor([n], requires_grad=True) for n in (2.0, 3.0)]
        compiled(*inputs).backward()
        assert [x.grad.item() for x in inputs] == [[4, 1], [1, 3]][which]


def test_mistakes():
    one, two = (
        define(lambda _, x: -x, VECTOR),
        define(lambda _, g, x: g * x, VECTOR, VECTOR),
    )
    wide = define(lambda _, g, x: g * x, MATRIX, VECTOR)
    for arguments, options, message in [
        (["negate", one], {}, "has a name like"),
        (["a::b", len], {}, "must be a FusionDefinition"),
        (["a::b", define(lambda _, n: n + 1, 1)], {}, "no tensor input"),
        (
            ["a::b", one, one],
            {},
            r"has 1 inputs, but would get \[gradients\[0\], inputs",
        ),
        (
            ["a::b", one, wide],
            {},
            r"2 axes of torch.float32, but would get gradients\[0\]",
        ),
        (["a::b", one, two], {"differentiable": [1]}, r"must pick among \[0\]"),
        (["a::b", one, two], {"differentiable": []}, "has 1 outputs"),
        (["a::b", one, two], {"backward_inputs": lambda *_: [1, 2]}, "among its"),
        (["a::b", one], {"differentiable": [0]}, "need `backward`"),
    ]:
        with pytest.raises(fuser.DefinitionError, match=message):
            fuser.torch_op(*arguments, **options)


def test_a_second_derivative_is_an_error(sim, rms_norm):
    x, weight = norm_inputs(sim)
    (dx,) = torch.autograd.grad(
        rms_norm(x, weight, 1e-6)[0].sum(), x, create_graph=True
    )
    with pytest.raises(fuser.FuserError, match="has no derivative"):
        dx.sum().backward()


class Scaled(FusionDefinition):
    def __init__(self, power):
        self.power = power

    def definition(self):
        x, factor = self.define_tensor([-1, -1]), self.define_scalar(DataType.Double)
        self.add_output(self.ops.sum(x**self.power, [1]) * factor)


@pytest.mark.parametrize("backend", ["eager", "fuser"])
def test_execute_is_traced(device, backend):
    def function(fd, x):
        (y,) = fd.execute([x + 1, 2], device=x.device)
        return y - 1

    options = {"options": {"device": device.name}} if backend == "fuser" else {}
    compiled = torch.compile(function, backend=backend, fullgraph=True, **options)
    for fd in (Scaled(2), Scaled(3)):
        for rows in (3, 5):
            x = torch.rand(rows, 8, device=device.torch, requires_grad=True)
            y = compiled(fd, x)
            assert_matches(y, 2 * ((x.double() + 1) ** fd.power).sum(1) - 1)
    with pytest.raises(fuser.FuserError, match="has no derivative"):
        y.sum().backward()


def test_a_call_that_is_no_op_breaks_the_graph(sim):
    fd = Scaled(2)

    def function(x, factor):
        return fd.execute([x + 1, factor])[0] - 1

    compiled = torch.compile(function, backend="eager")
    assert compiled(torch.ones(1, 4), torch.tensor(2.0)).tolist() == [31]
    assert compiled(np.ones((1, 4), np.float32), 2.0).tolist() == [31]
    with pytest.raises(fuser.InputError, match="is of type str"):
        compiled(torch.ones(1, 4), "2")
    defining = torch.compile(
        lambda x: Scaled(3).execute([x + 1, 1])[0], backend="eager"
    )
    assert defining(torch.ones(1, 4)).tolist() == [32]
