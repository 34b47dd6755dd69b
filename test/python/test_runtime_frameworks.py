# The arrays that calls take and return, in each library that runs on the host.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import ctypes
import gc
import sys

import fuser
import ml_dtypes
import numpy as np
import pytest

LIBRARIES = ["numpy", "torch", "jax.numpy"]


def elementwise(op="addf", element="f32", result=""):
    t = f"tensor<?x?x{element}>"
    return fuser.compile(
        f"""func.func @f(%x: {t} {{fuser.name = "x"}} loc("model.py":1:0),
                         %y: {t} loc("model.py":2:0)) -> ({t} {result}) {{
          %z = arith.{op} %x, %y : {t}
          return %z : {t}
        }}"""
    )


def matrix(rows=4, columns=6, dtype=np.float32):
    return np.arange(rows * columns).reshape(rows, columns).astype(dtype)


@pytest.mark.parametrize("library", LIBRARIES)
def test_outputs_are_in_the_inputs_library(library):
    x = pytest.importorskip(library).asarray(matrix())
    first, second = (elementwise()(x, y)[0] for y in (x, -x))
    assert type(first) is type(x)
    np.testing.assert_array_equal(first, 2 * matrix())
    np.testing.assert_array_equal(second, 0 * matrix())


def unaligned(x):
    raw = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    raw[...] = x
    return raw


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(matrix()),
        matrix()[::-1, ::-2],
        matrix()[1:, 1:],
        np.broadcast_to(matrix(1, 6), (4, 6)),
        matrix().astype(">f4"),
        unaligned(matrix()),
        matrix(0, 6),
    ],
    ids=["fortran", "reversed", "offset", "repeated", "swapped", "unaligned", "empty"],
)
def test_numpy_layouts(x):
    (z,) = elementwise()(x, x)
    np.testing.assert_array_equal(z, 2 * x.astype(np.float64))


@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        ("bf16", ml_dtypes.bfloat16),
        ("f8E4M3FN", ml_dtypes.float8_e4m3fn),
        ("f8E5M2", ml_dtypes.float8_e5m2),
    ],
)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_narrow_floats(element, dtype, library):
    function = fuser.compile(
        f"""func.func @f(%x: tensor<?x{element}>) -> tensor<?x{element}> {{
          %wide = arith.extf %x : tensor<?x{element}> to tensor<?xf32>
          %twice = arith.addf %wide, %wide : tensor<?xf32>
          %y = arith.truncf %twice : tensor<?xf32> to tensor<?x{element}>
          return %y : tensor<?x{element}>
        }}"""
    )
    xp = pytest.importorskip(library)
    dtype = getattr(xp, dtype.__name__) if library == "torch" else dtype
    x = xp.asarray([0.5, -3.0, 6.0], dtype=dtype)
    (y,) = function(x)
    assert y.dtype == x.dtype
    assert xp.asarray(y, dtype=xp.float32).tolist() == [1, -6, 12]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([matrix()], "takes 2 inputs, but was given 1"),
        (matrix(2, 6), "expected a list of inputs"),
        (
            [matrix(dtype=np.float64), matrix()],
            r"model.py:1: input 0 \(x\) has dtype float64, but .* float32",
        ),
        (
            [matrix(), matrix()[0]],
            r"model.py:2: input 1 has rank 1 \(shape \[6\]\), but .* rank 2",
        ),
        ([matrix(), [[1.0]]], "input 1 is of type list"),
        ([matrix(), 1.0], "input 1 is of type float"),
        ([matrix(), matrix(dtype=object)], "input 1 has dtype object"),
        ([matrix(), np.ma.masked_less(matrix(), 2)], "input 1 .* masked"),
        ([matrix(), matrix(4, 5)], "[56].*[56]"),
    ],
)
def test_bad_inputs(inputs, message):
    with pytest.raises(fuser.InputError, match=message):
        elementwise().execute(inputs)


def test_static_sizes_are_checked():
    function = fuser.compile(
        """func.func @f(%x: tensor<?x5xf32>) -> tensor<?x5xf32> {
          return %x : tensor<?x5xf32>
        }"""
    )
    with pytest.raises(fuser.InputError, match="extent 6 on axis 1 .* declares 5"):
        function(matrix())


def test_a_negative_stride_as_cupy_exports_it():
    class Exporter:
        array = matrix()[::-1]

        def __dlpack_device__(self):
            return (1, 0)

        def __dlpack__(self, stream):
            capsule = self.array.__dlpack__()
            signature = ctypes.PYFUNCTYPE(
                ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
            )
            get = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
            strides = ctypes.c_void_p.from_address(get(capsule, b"dltensor") + 32)
            ctypes.c_int64.from_address(strides.value).value = (2**64 - 24) // 4
            return capsule

    guards = elementwise().explain([matrix(), matrix()[::-1]]).guards
    assert elementwise().explain([matrix(), Exporter()]).guards == guards
    np.testing.assert_array_equal(
        elementwise()(matrix(), Exporter())[0], matrix() + Exporter.array
    )


def test_torch_tensors_that_cannot_be_read():
    torch = pytest.importorskip("torch")
    x = torch.ones(4, 6)
    for bad in (x.to_sparse(), x.to("meta"), x.to(torch.complex64)):
        with pytest.raises(fuser.InputError, match="input 1"):
            elementwise()(x, bad)


def test_torch_outputs_are_ordinary_tensors():
    torch = pytest.importorskip("torch")
    x = torch.nn.Parameter(torch.from_numpy(matrix()))
    (z,) = elementwise(result="{fuser.stride_order = array<i64: 1, 0>}")(x, x)
    assert z.stride() == (1, 4)
    assert z.tolist() == (2 * matrix()).tolist()
    assert type(z) is torch.Tensor
    assert z._base is None
    assert not z.requires_grad
    assert z.resize_(100).shape == (100,)


def test_torch_lazy_negation():
    torch = pytest.importorskip("torch")
    real = torch.from_numpy(matrix())
    x = torch.complex(real, real).conj().imag
    assert x.is_neg()
    assert elementwise()(x, x)[0].tolist() == (-2 * matrix()).tolist()


def test_jax_keeps_64_bit_outputs_and_refuses_tracers():
    jax = pytest.importorskip("jax")
    widen = fuser.compile(
        """func.func @f(%x: tensor<?xi32>) -> tensor<?xi64> {
          %y = arith.extui %x : tensor<?xi32> to tensor<?xi64>
          return %y : tensor<?xi64>
        }"""
    )
    x = jax.numpy.asarray([-1, 2], dtype="int32")
    assert np.asarray(widen(x)[0]).tolist() == [2**32 - 1, 2]
    with pytest.raises(fuser.InputError, match="outside jit"):
        jax.jit(widen)(x)


@pytest.mark.parametrize("library", LIBRARIES)
def test_results_that_are_views(library):
    function = fuser.compile(
        """func.func @f(%x: tensor<4x6xf32>)
            -> (tensor<4x6xf32>, tensor<6x4xf32>, tensor<4x2xf32>, tensor<4x6xf32>,
                tensor<4x6xf32>) {
          %t = fuser.permute %x order [1, 0] : tensor<4x6xf32> -> tensor<6x4xf32>
          %s = fuser.slice %x axes [1] offsets [1] sizes [2] steps [3]
            : tensor<4x6xf32> -> tensor<4x2xf32>
          %y = arith.negf %x : tensor<4x6xf32>
          return %x, %t, %s, %y, %y : tensor<4x6xf32>, tensor<6x4xf32>,
            tensor<4x2xf32>, tensor<4x6xf32>, tensor<4x6xf32>
        }"""
    )
    x = matrix(5, 6)[1:]
    results = function(pytest.importorskip(library).asarray(matrix(5, 6))[1:])
    gc.collect()
    for got, expected in zip(results, (x, x.T, x[:, 1::3], -x, -x), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_update_in_place_with_an_overlapping_input(library):
    x = pytest.importorskip(library).asarray(matrix(40, 40))
    (z,) = elementwise(result="{fuser.alias = 0}")(x, x.T)
    assert z is x
    np.testing.assert_array_equal(x, matrix(40, 40) + matrix(40, 40).T)


def test_updates_that_cannot_be_right():
    update = elementwise(result="{fuser.alias = 0}")
    read_only = matrix()
    read_only.flags.writeable = False
    for x in (read_only, matrix().astype(">f4")):
        with pytest.raises(fuser.InputError, match="cannot be written"):
            update(x, matrix())
    repeated = np.lib.stride_tricks.as_strided(matrix(), (4, 6), (0, 4))
    with pytest.raises(fuser.InputError, match="stride 0 on axis 0"):
        update(repeated, matrix())


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_calls_hold_no_reference(library):
    x = pytest.importorskip(library).asarray(matrix())
    function = elementwise()
    before = sys.getrefcount(x)
    (z,) = function(x, x)
    with pytest.raises(fuser.InputError):
        function(x, x[0])
    assert sys.getrefcount(x) == before
    assert sys.getrefcount(z) == 2


def test_an_index_out_of_range_is_raised_by_the_next_call():
    gather = fuser.compile(
        """func.func @f(%x: tensor<?xf32>, %i: tensor<?xi64>) -> tensor<?xf32> {
          %y = fuser.gather %x, %i axis 0
            : (tensor<?xf32>, tensor<?xi64>) -> tensor<?xf32>
          return %y : tensor<?xf32>
        }"""
    )
    x = np.arange(4, dtype=np.float32)
    good, bad = np.array([3, 0]), np.array([3, 4])
    for observe in (fuser.synchronize, lambda: gather(x, good)):
        gather(x, bad)
        with pytest.raises(fuser.KernelFault, match="out of range"):
            observe()
        assert gather(x, good)[0].tolist() == [3, 0]


def test_profile_leaves_updated_inputs_alone():
    with fuser.FusionDefinition() as fd:
        x = fd.define_tensor(shape=[-1, -1], dtype=fuser.DataType.Float)
        fd.add_output(fd.ops.neg(x), x)
    array = matrix()
    profile = fd.profile([array])
    np.testing.assert_array_equal(array, matrix())
    (kernel,) = profile.kernels
    assert kernel.name in str(profile)
    assert kernel.bytes >= array.nbytes
    assert kernel.roofline is None
