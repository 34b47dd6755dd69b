# `FusionDefinition` as nvFuser's scripts use it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import runpy

import fuser
import ml_dtypes
import numpy as np
import pytest
import torch
from fuser import DataType, FusionDefinition, InputError
from fuser.pytorch_utils import torch_dtype_to_nvfuser_dtype
from support import assert_matches, define


def test_a_script_in_nvfusers_printed_style(device):
    with FusionDefinition() as fd:
        T0 = fd.define_tensor(
            shape=[-1, -1],
            contiguity=[True, True],
            dtype=DataType.Half,
            is_cpu=False,
            stride_order=[1, 0],
        )
        S1 = fd.define_scalar(None, dtype=DataType.Double)
        T2 = fd.ops.cast(T0, dtype=DataType.Float)
        T3, T4 = fd.ops.var_mean(T2, dims=[1], correction=0, keepdim=False)
        V5 = fd.define_vector(
            [T0.size(0), fd.define_scalar(1, dtype=DataType.Int)], dtype=DataType.Int
        )
        T6 = fd.ops.broadcast_in_dim(T3, shape=V5, broadcast_dims=[0])
        T7 = fd.ops.broadcast_in_dim(T4, shape=T0.shape(), broadcast_dims=[0])
        T8 = fd.ops.mul(fd.ops.sub(T2, T7), fd.ops.rsqrt(fd.ops.add(T6, S1)))
        fd.add_output(fd.ops.cast(T8, dtype=torch_dtype_to_nvfuser_dtype(torch.half)))
        fd.add_output(fd.ops.at(fd.ops.shape(T0), index=-1))
        fd.add_output(fd.ops.tensor_sizes(T0)[0])
    x = torch.randn(3, 40).half()
    y, width, rows = device.run(fd, x, 1e-3)
    assert_matches(y, torch.nn.functional.layer_norm(x.double(), [40], eps=1e-3))
    assert (y.dtype, width, rows, T8.ndim) == (torch.half, 40, 3, 2)


def test_a_subclass_is_defined_once(device):
    class Scale(FusionDefinition):
        def __init__(self, factor):
            self.factor, self.definitions = factor, 0

        def definition(self):
            self.definitions += 1
            self.add_output(self.define_tensor([-1]) * self.factor)

    fd, x = Scale(3), torch.arange(5.0)
    for _ in range(2):
        assert torch.equal(device.run(fd, x)[0], x * 3)
    assert fd.definitions == 1


@pytest.mark.parametrize("static", [False, True])
def test_from_pytorch_declares_the_layout(device, static):
    def channels_last(n):
        return torch.randn(n, 5, 1, 3).permute(0, 3, 1, 2)

    with FusionDefinition() as fd:
        x = fd.from_pytorch(channels_last(2), static_sizes=static)
        fd.add_output(x + fd.ops.iota(4))
    x = channels_last(2 if static else 7)
    assert_matches(device.run(fd, x)[0], x.double() + torch.arange(4))
    with pytest.raises(InputError):
        device.run(fd, channels_last(7) if static else x.contiguous())


def test_layout_descriptors():
    assert fuser.compute_contiguity([2, 1, 3, 4], [24, 7, 4, 1]) == [
        False,
        None,
        True,
        True,
    ]
    descriptor = fuser.compute_tensor_descriptor([2, 3, 4], [12, 1, 3])
    assert descriptor == ([True, True, True], [2, 0, 1])


def test_inputs_that_are_not_device_tensors(device):
    with FusionDefinition() as fd:
        x = fd.define_tensor(sizes=[6], strides=[1])
        scale = fd.from_pytorch(torch.tensor(1.0))
        shape = fd.define_vector(size=2)
        shift = fd.define_scalar(DataType.ComplexDouble)
        fd.add_output(fd.ops.reshape(x * scale, shape) + shift)
    x = torch.randn(6)
    (y,) = fd.execute([device.put(x), torch.tensor(2.0), [2, 3], 1 + 2j])
    assert_matches(y, (x.double() * 2).reshape(2, 3) + 1 + 2j)
    with pytest.raises(InputError, match="a list of 2 integers"):
        fd.execute([device.put(x), torch.tensor(2.0), [6], 1j])


def test_k_in_a_tensor(device):
    x = torch.randn(3, 20)
    fd = define(lambda o, x, k: o.topk(x, k), x, torch.tensor([1]))
    for k in (2, 7):
        assert torch.equal(device.run(fd, x, torch.tensor([k]))[1], x.topk(k).indices)


def test_a_fusion_without_inputs(device):
    with FusionDefinition() as fd:
        fd.add_output(
            fd.ops.stride_order(fd.ops.full([2, 3], 7, DataType.Int32), [0, 1])
        )
    y = torch.as_tensor(fd.execute([], device=device.name)[0])
    assert (y.tolist(), y.stride(), y.device.type) == (
        [[7] * 3] * 2,
        (1, 2),
        device.torch,
    )


def test_an_update_is_not_returned(device):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], dtype=DataType.BFloat16)
        fd.add_output(x + 1, alias_input=x)
        fd.add_output(x * 2)
        fd.add_output(x)
    x = device.put(torch.arange(5.0).bfloat16())
    doubled, old = fd.execute([x])
    assert (x.tolist(), doubled.tolist()) == ([1, 2, 3, 4, 5], [0, 2, 4, 6, 8])
    assert old.tolist() == [0, 1, 2, 3, 4]


def test_numpy_in_and_out():
    x = (np.arange(6) + 1j).astype(np.complex64).reshape(2, 3).T
    (y,) = define(lambda o, x: np.float32(2) * x, x).execute([x])
    assert isinstance(y, np.ndarray)
    np.testing.assert_array_equal(y, 2 * x, strict=True)


def test_the_mlir_has_names_and_lines_and_compiles():
    x = np.arange(4, dtype=np.float32)
    text = define(lambda o, x: o.exp(x), x).mlir()
    assert "%T1 = math.exp %T0 : tensor<?xf32>" in text and 'loc("T1"(' in text
    assert f'loc("{__file__}":' in text
    np.testing.assert_allclose(fuser.compile(text)(x)[0], np.exp(x.astype(float)), 1e-6)


def test_equal_definitions_share_kernels(device):
    x = torch.randn(33)
    for _ in range(2):
        before = fuser.cache_info()
        device.compute(lambda o, x: x * 0.125, x)
    after = fuser.cache_info()
    assert (after.compiles, after.hits) == (before.compiles, before.hits + 1)


def test_explain_names_launches_and_guards(device):
    x = device.put(torch.randn(8, 512))
    explanation = define(lambda o, x: o.softmax(x), x).explain([x])
    (kernel,) = explanation.kernels
    assert kernel.name in str(explanation)
    assert explanation.guards
    assert len(explanation.segments) == 1


def test_the_repro_script_runs(device, tmp_path):
    def build(o, x, index, scale):
        chosen = o.gather(o.clamp(x, max=float("inf")), index, 1)
        return (
            o.reshape(chosen * scale, [-1, x.size(0)]),
            *o.topk(x, 2),
            o.sum(x, x.ndim - 1),
        )

    inputs = [
        device.put(torch.randn(5, 3).T),
        device.put(torch.tensor([[4, 0]] * 3)),
        0.5,
    ]
    fd = define(build, *inputs)
    (tmp_path / "repro.py").write_text(fd.repro_script_for(inputs))
    script = runpy.run_path(str(tmp_path / "repro.py"))
    assert script["inputs"][0].stride() == (1, 3)
    assert repr(script["fd"]) == repr(fd)
    for got, want in zip(script["fd"].execute(inputs), fd.execute(inputs), strict=True):
        assert torch.equal(got, want)


def test_a_script_makes_numpy_inputs_of_any_type(tmp_path):
    x = np.ones((4, 3), ml_dtypes.float8_e5m2)[::-1, ::2]
    with FusionDefinition() as fd:
        fd.add_output(fd.define_tensor([-1, -1], dtype=x.dtype) * 2)
    (tmp_path / "repro.py").write_text(fd.repro_script_for([x]))
    script = runpy.run_path(str(tmp_path / "repro.py"))
    (made,), (doubled,) = script["inputs"], script["outputs"]
    assert (made.dtype, made.strides) == (x.dtype, x.strides)
    assert np.array_equal(doubled, made.astype(np.float32) * 2)


def accumulate(ops, acc, index, value):
    return ops.index_put_accumulate(acc, index, ops.neg(value))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16], ids=str)
@pytest.mark.parametrize("shape", [(), (3,), (2, 0)], ids=str)
def test_index_put_accumulate(device, dtype, shape):
    acc, value = ((torch.randn(n, *shape) * 9).to(dtype) for n in (5, 6))
    (total,) = device.check(
        accumulate,
        lambda acc, index, value: acc.index_add(0, index, -value),
        *(acc, torch.tensor([4, 0, 4, 4, 1, 0]), value),
        scale=20,
    )
    assert total.dtype is dtype


@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
def test_index_put_accumulate_in_other_frameworks(library):
    xp = pytest.importorskip(library)
    arrays = np.ones(3, "f"), np.array([2, 0, 2], "i"), np.array([1, 2, 4], "f")
    inputs = [xp.asarray(x) for x in arrays]
    (total,) = define(accumulate, *arrays).execute(inputs)
    assert (total.tolist(), inputs[0].tolist()) == ([-1, 1, -4], [1, 1, 1])


def test_index_put_accumulate_checks_its_inputs(device):
    acc, index, value = torch.ones(3, 2), torch.tensor([1, 3]), torch.ones(2, 2)
    fd = define(accumulate, acc, index, value)
    with pytest.raises(InputError, match="axis 0 of the values has size 1, but must"):
        device.run(fd, acc, index, value[:1])
    with pytest.raises(fuser.KernelFault):
        device.run(fd, acc, index, value)
        fuser.synchronize()


def test_validate(device):
    x = device.put(torch.randn(4, 50, dtype=torch.bfloat16))
    fd = define(lambda o, x: (o.cast(o.softmax(x), x.dtype), o.argmax(x, 1)), x)
    weights, places = x.double().softmax(1), x.argmax(1)
    fd.validate([x], [weights, places])
    fd.validate([x], [x.softmax(1), places.cpu().numpy()])
    wrong = weights.clone()
    wrong[2, 7] += 0.01
    fd.validate([x], [wrong, places], atol=0.02)
    for expected, message in (
        ([wrong, places], r"output 0 is wrong in 1 of 200 .* at \[2, 7\]"),
        ([weights, places + 1], "output 1 is wrong in 4 of 4"),
        ([weights[0], places], r"has shape \[4, 50\], but should have \[50\]"),
        ([weights], "a list of 2"),
    ):
        with pytest.raises(AssertionError, match=message):
            fd.validate([x], expected)


def test_the_fusion_cache_counts_distinct_fusions():
    fuser.FusionCache.reset()
    cache, x = fuser.FusionCache.get(), torch.ones(3)
    for factor in (2, 3, 2):
        define(lambda o, x, factor=factor: x * factor, x).execute([x])
    assert cache.num_fusions() == 2
    cache.reset()
    assert cache.stats().startswith("0 fusions")
