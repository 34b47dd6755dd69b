# Direct calls under PyTorch's autograd, tracers and wrappers.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import numpy as np
import pytest
import torch
from fuser import DataType, FusionDefinition
from support import define
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode


def double(x):
    return define(lambda o, x: x + x, x).execute([x])[0]


def accumulate(x, y, dtype=DataType.Float):
    with FusionDefinition() as fd:
        a, b = (fd.define_tensor([-1], dtype=dtype) for _ in "ab")
        fd.add_output(a + b, a)
    assert fd.execute([x, y]) == []


@pytest.mark.parametrize(
    "make",
    [
        lambda z: z.conj().imag,
        lambda z: z.conj().imag.unsqueeze(-1),
        lambda z: z.conj().imag[1],
        lambda z: z.real.contiguous()._neg_view(),
        lambda z: z.real.int()._neg_view(),
        lambda z: z.conj(),
        lambda z: z._neg_view().conj(),
    ],
    ids=["strided", "column", "0-d", "dense", "integer", "conjugate", "both"],
)
def test_lazy_signs(device, make):
    x = make(device.put(torch.tensor([1 + 2j, 3 - 4j])))
    assert double(x).tolist() == (2 * x.resolve_conj().resolve_neg()).tolist()


def test_a_view_of_a_negated_tensor():
    x = torch.tensor([[1.0, 2.0]])._neg_view()
    (y,) = define(lambda o, x: o.permute(x, [1, 0]), x).execute([x])
    assert y.tolist() == [[-1], [-2]]


def test_an_update_through_a_lazy_sign_is_refused():
    x, z = torch.ones(2), torch.tensor([1 + 2j])
    with pytest.raises(fuser.InputError, match="input 0 .* negated it lazily"):
        accumulate(x._neg_view(), x)
    with pytest.raises(fuser.InputError, match="input 0 .* conjugated it lazily"):
        accumulate(z.conj(), z, DataType.ComplexFloat)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_an_update_invalidates_what_autograd_saved(device, dtype):
    w = torch.ones(3, dtype=dtype, device=device.torch, requires_grad=True)
    a, b = (torch.ones_like(w) for _ in "ab")
    kept, lost = (w * b).sum().real, (w * a).sum().real
    accumulate(a[1:], b[1:], dtype)
    assert a.tolist() == [1, 2, 2]
    kept.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        lost.backward()


def test_leaves_are_updated_only_without_gradients():
    w, step = torch.ones(3, requires_grad=True), torch.ones(3)
    for target, kind in ((w, ": a leaf"), (w[:], ": a view of a leaf")):
        with pytest.raises(fuser.InputError, match=kind + " Variable that requires"):
            accumulate(target, step)
    assert w._version == 0
    with torch.no_grad():
        accumulate(w, step)
    assert (w.tolist(), w._version, w.is_leaf) == ([2, 2, 2], 1, True)


def test_inference_tensors_are_updated_only_in_inference_mode():
    with torch.inference_mode():
        x = torch.ones(2)
        accumulate(x, x)
    with pytest.raises(fuser.InputError, match="Inplace update to inference tensor"):
        accumulate(x, x)
    assert double(x).tolist() == [4, 4]


def updated(target, source):
    accumulate(target, source)
    return target


def updated_in_part(w):
    base = w * 1
    accumulate(base[1:], torch.ones(1))
    return base


def scaled(scale, dtype):
    with FusionDefinition() as fd:
        fd.add_output(fd.define_tensor([-1]) * fd.define_scalar(dtype))
    return fd.execute([torch.ones(2), scale])[0].real


def multiplied(w):
    x = w.view(1, 2)
    return define(lambda o, x: o.matmul(x + x, o.permute(x, [1, 0])), x).execute([x])[0]


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (double, [2, 2]),
        (lambda w: double(w + 0j).real, [2, 2]),
        (lambda w: updated(w * 1, torch.ones(2)), [2, 2]),
        (lambda w: updated(torch.ones(2), w), [2, 2]),
        (updated_in_part, [1, 2]),
        (lambda w: scaled(w.sum(), DataType.Double), [2, 2]),
        (lambda w: scaled(w.sum() + 0j, DataType.ComplexDouble), [2, 2]),
        (multiplied, [[4]]),
    ],
    ids=[
        "result",
        "complex",
        "target",
        "source",
        "part",
        "scalar",
        "complex-scalar",
        "matmul",
    ],
)
def test_no_gradient_is_lost_in_silence(function, values):
    w = torch.ones(2, requires_grad=True)
    y = function(w)
    assert y.tolist() == values
    with pytest.raises(fuser.FuserError, match="no derivative"):
        torch.autograd.grad(y.sum() + w.sum(), w)
    with torch.no_grad():
        assert not function(w).requires_grad


def test_a_view_of_an_input_has_its_gradient():
    w = torch.ones(2, 2, requires_grad=True)
    (y,) = define(lambda o, x: o.permute(x, [1, 0]), w).execute([w])
    y[0].sum().backward()
    assert w.grad.tolist() == [[1, 0], [1, 0]]


def test_a_parameter_that_a_transform_does_not_wrap():
    w = torch.ones(2, requires_grad=True)
    y = torch.vmap(lambda row: row + double(w))(torch.ones(1, 2))
    assert y.tolist() == [[3, 3]]
    with pytest.raises(fuser.FuserError, match="no derivative"):
        y.sum().backward()


def test_a_gradient_cannot_reach_another_library():
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(fuser.InputError, match="input 1 .* needs a gradient"):
        define(lambda o, x, y: x + y, x, x).execute([np.ones(2, np.float32), x])


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return double(x)

    @staticmethod
    def backward(ctx, gradient):
        return double(gradient)

    jvp = backward


def test_inside_an_autograd_function():
    w = torch.ones(2, requires_grad=True)
    Double.apply(w).sum().backward()
    assert w.grad.tolist() == [2, 2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode():
    x = torch.ones(2)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, 3 * x)
        with torch.no_grad(), pytest.raises(fuser.InputError, match="tangent"):
            double(dual)
        assert double(x).tolist() == [2, 2]
        assert forward_ad.unpack_dual(Double.apply(dual)).tangent.tolist() == [6, 6]


def under_fake_mode(x):
    fd = define(lambda o, x: x + x, x)
    with FakeTensorMode(allow_non_fake_inputs=True):
        fd.execute([x])


REFUSED = {
    "make_fx": (lambda x: make_fx(double)(x), "traced by make_fx"),
    "pre_dispatch": (lambda x: make_fx(double, pre_dispatch=True)(x), "by make_fx"),
    "jit": (lambda x: torch.jit.trace(double, x), "traced by torch.jit.trace"),
    "fake mode": (under_fake_mode, "traced by a FakeTensorMode"),
    "fake": (lambda x: double(FakeTensorMode().from_tensor(x)[1:]), "is a FakeTensor"),
    "subclass": (lambda x: double(TwoTensor(x, x)[1:]), "is a TwoTensor"),
    "vmap": (lambda x: torch.vmap(double)(x), "torch.func"),
    "grad": (lambda x: torch.func.grad(lambda x: double(x).sum())(x), "torch.func"),
    "jvp": (lambda x: torch.func.jvp(double, (x,), (x,)), "torch.func"),
    "functionalize": (
        lambda x: torch.func.functionalize(lambda x: double(x[1:]))(x),
        "torch.func",
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", REFUSED)
def test_tracers_and_wrappers_are_refused(name):
    if name == "jit" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no such tracer")
    function, message = REFUSED[name]
    with pytest.raises(fuser.InputError, match=f"input 0 .*{message}"):
        function(torch.ones(64))


def test_a_custom_op_can_be_traced():
    op = torch.library.custom_op(
        "fuser_tests::double", double, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    traced = make_fx(lambda x: op(x))(torch.ones(2))
    assert traced(torch.tensor([3.0, 4.0])).tolist() == [6, 8]


def test_modes_that_record_nothing_are_no_obstacle():
    for mode in (torch.device("cpu"), FlopCounterMode(display=False)):
        with mode:
            assert double(torch.ones(2)).tolist() == [2, 2]
    with torch.device("meta"):
        double(torch.ones(2, device="cpu"))
        assert torch.ones(1).is_meta


@pytest.mark.parametrize("size", [0, 4, 255])
@pytest.mark.parametrize("offset", [0, 32])
def test_a_storage_that_has_shrunk(device, size, offset):
    base = device.put(torch.ones(64))
    x = base[offset:]
    fd = define(lambda o, x: x + x, x)
    assert fd.execute([x])[0].eq(2).all()
    base.untyped_storage().resize_(size)
    with pytest.raises(fuser.InputError, match="input 0 .*(storage|no memory)"):
        fd.execute([x])


def test_a_shrunk_storage_behind_a_scalar_or_a_conjugate():
    base = torch.ones(64, dtype=torch.complex64)
    scalar, conjugate = base.real[40], base[32:].conj()
    base.untyped_storage().resize_(8)
    with pytest.raises(fuser.InputError, match="input 1 .*storage"):
        scaled(scalar, DataType.Double)
    with pytest.raises(fuser.InputError, match="storage"):
        double(conjugate)


def test_a_complex_number_of_numpy_as_a_tensor():
    fd = define(lambda o, x: x * x, torch.tensor(1j))
    assert fd.execute([np.complex64(1 + 2j)]) == [-3 + 4j]


@pytest.mark.parametrize("library", [np, torch])
def test_a_complex_array_without_axes_as_the_only_input(library):
    z = library.asarray(1 + 2j, dtype=library.complex64)
    for is_cpu in (False, True):
        with FusionDefinition() as fd:
            x = fd.define_tensor([], dtype=DataType.ComplexFloat, is_cpu=is_cpu)
            fd.add_output(x * x)
        (y,) = fd.execute([z])
        assert (type(y), y.shape, complex(y)) == (type(z), (), -3 + 4j)
