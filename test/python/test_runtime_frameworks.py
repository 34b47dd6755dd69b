# The arrays that calls take and return, in each library that runs on the host.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import ctypes
import gc
import subprocess
import sys
import types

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
    with torch.no_grad():
        (z,) = elementwise(result="{fuser.stride_order = array<i64: 1, 0>}")(x, x)
    assert z.stride() == (1, 4)
    assert z.tolist() == (2 * matrix()).tolist()
    assert type(z) is torch.Tensor
    assert z._base is None
    assert z.resize_(100).shape == (100,)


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


def test_updates_are_refused_exactly_where_elements_share_memory():
    with fuser.FusionDefinition() as fd:
        for value, dtype in ((1, fuser.DataType.Int32), (2, fuser.DataType.Half)):
            x = fd.define_tensor([-1, -1], dtype=dtype)
            fd.add_output(x + value, x)
    generator = np.random.default_rng(0)
    outcomes = set()
    for _ in range(300):
        memory, arrays, touched = np.zeros(1024, np.uint8), [], []
        for dtype in map(np.dtype, (np.int32, np.float16)):
            sizes = generator.integers(2, 5, 2)
            strides = generator.choice([-14, -6, -4, 3, 4, 8, 12], 2) * dtype.itemsize
            offset = 512 + generator.integers(8) * dtype.itemsize
            arrays.append(np.ndarray(sizes, dtype, memory, offset, strides))
            starts = offset + np.indices(sizes).reshape(2, -1).T @ strides
            touched += (starts[:, None] + np.arange(dtype.itemsize)).ravel().tolist()
        overlaps = len(set(touched)) < len(touched)
        outcomes.add(overlaps)
        if overlaps:
            with pytest.raises(fuser.InputError, match="shares? memory"):
                fd.execute(arrays)
            assert not memory.any()
        else:
            fd.execute(arrays)
            assert (arrays[0] == 1).all()
            assert (arrays[1] == 2).all()
    assert outcomes == {False, True}


class Foreign:
    """An array of a library that has only DLPack and the array API."""

    device = "cpu"

    def __init__(self, array, copies=False):
        self.array, self.copies, self.shape = array, copies, array.shape

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options, copy=self.copies)

    def __array__(self, dtype=None, copy=None):
        return self.array

    def __array_namespace__(self):
        def empty(sizes, **options):
            return Foreign(np.empty(sizes, **options), self.copies)

        return types.SimpleNamespace(**{**vars(np), "empty": empty})


LAYOUTS = {
    "fortran": np.asfortranarray(matrix()),
    "gaps": matrix(8, 18)[::2, ::3],
    "reversed": matrix()[::-1, ::-1],
    "repeated": np.broadcast_to(matrix(1, 6), (4, 6)),
}


@pytest.mark.parametrize("layout", [*LAYOUTS, "jax"])
def test_views_where_the_library_hides_its_strides(layout):
    x = LAYOUTS.get(layout, LAYOUTS["fortran"])
    given = Foreign(x)
    if layout == "jax":
        torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
        given = jax.numpy.from_dlpack(torch.tensor(matrix().T.copy()).T)
    with fuser.FusionDefinition() as fd:
        t = fd.from_pytorch(given) if layout == "jax" else fd.define_tensor([-1, -1])
        fd.add_output(fd.ops.permute(t, [1, 0]))
        fd.add_output(fd.ops.slice(t, [1, 2], [3, 5]))
    for got, expected in zip(fd.execute([given]), (x.T, x[1:3, 2:5]), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_a_library_that_exports_copies():
    x = Foreign(matrix(), copies=True)
    np.testing.assert_array_equal(elementwise()(matrix(), x)[0], 2 * matrix())
    with pytest.raises(fuser.DeviceError, match="output .* is exported as a copy"):
        elementwise()(x, x)
    with pytest.raises(fuser.InputError, match="cannot be written"):
        elementwise(result="{fuser.alias = 0}")(x, matrix())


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


@pytest.mark.parametrize(
    ("index", "then", "status"),
    [
        (3, "pass", 0),
        (4, "pass", 1),
        (4, "sys.exit(0)", 1),
        (4, "with contextlib.suppress(fuser.KernelFault): fuser.synchronize()", 0),
    ],
)
def test_a_fault_that_was_never_raised_fails_the_process(index, then, status):
    script = f"""if True:
        import atexit, contextlib, sys
        atexit.register(print, "cleaned up")
        import fuser, numpy
        with fuser.FusionDefinition() as fd:
            x, i = fd.define_tensor([-1]), fd.define_tensor([-1], dtype=fuser.DataType.Int)
            fd.add_output(fd.ops.gather(x, i, 0))
        fd.execute([numpy.ones(4, "float32"), numpy.array([{index}])])
        {then}
    """
    child = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert (child.returncode, child.stdout) == (status, "cleaned up\n")
    assert ("KernelFault: an index was out of range" in child.stderr) == bool(status)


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
