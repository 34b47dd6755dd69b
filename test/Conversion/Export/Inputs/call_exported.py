# Calls the exported functions of run.mlir, and compares them with NumPy.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import ctypes
import sys

import numpy as np

POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t
runtime = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
runtime.mgpuMemAlloc.restype = POINTER
library = ctypes.CDLL(sys.argv[2])


def copy(to, source, size):
    runtime.mgpuMemcpy(POINTER(to), POINTER(source), SIZE(size), None)
    runtime.mgpuStreamSynchronize(None)


def upload(view):
    """Returns a memref descriptor for a view of a contiguous array."""
    base = view if view.base is None else view.base
    memory = runtime.mgpuMemAlloc(SIZE(base.nbytes), None, False) or 0
    copy(memory, base.ctypes.data, base.nbytes)
    offset = (view.ctypes.data - base.ctypes.data) // view.itemsize
    strides = [stride // view.itemsize for stride in view.strides]
    return np.array([memory, memory, offset, *view.shape, *strides], np.int64)


def call(name, rank, *arrays):
    """The one result is row-major f32."""
    result = np.zeros(3 + 2 * rank, np.int64)
    descriptors = [result, *map(upload, arrays)]
    library[f"_mlir_ciface_{name}"](*(POINTER(d.ctypes.data) for d in descriptors))
    values = np.empty(result[3 : 3 + rank], np.float32)
    copy(values.ctypes.data, int(result[1] + 4 * result[2]), values.nbytes)
    return values


def random(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


if sys.argv[3:] == ["--mismatch"]:
    call("dot_rows", 1, random(4, 8), random(4, 9))

for label, x in {
    "like the example": random(16, 256),
    "like the variant": random(300, 7),
    "odd": random(3, 1025),
    "misaligned": random(16 * 256 + 1)[1:].reshape(16, 256),
    "transposed": random(256, 16).T,
    "reversed": random(16, 256)[::-1, ::-2],
    "no rows": random(0, 256),
    "no columns": random(5, 0),
}.items():
    print(label, flush=True)
    expected = np.square(x.astype(np.float64)).sum(axis=1)
    np.testing.assert_allclose(call("dot_rows", 1, x, x), expected, rtol=1e-5)

print("whole grid", flush=True)
x = np.ones(1 << 18, np.float32)
assert call("total", 0, x) == x.size

print("long cat", flush=True)
for rows, widths in (16, [256] * 3), (3, [5, 70, 1]):
    x, y, z = (random(rows, width) + n for n, width in enumerate(widths))
    expected = np.hstack([x, y, -x, z, y, x, z, z])
    np.testing.assert_array_equal(call("join", 2, x, y, z), expected)
print("done")
