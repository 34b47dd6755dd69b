# Calls exported functions with NumPy arrays, through MLIR's C interface.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The arguments of the process are the runtime, the library and its form."""

import ctypes
import sys

import numpy as np

POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t
STREAM = 0x5EED
runtime = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
runtime.mgpuMemAlloc.restype = runtime.getLastStream.restype = POINTER
library = ctypes.CDLL(sys.argv[2])
is_async = "async" in sys.argv[3:]


def upload(view):
    """Returns a memref descriptor for a view of a contiguous array."""
    base = view if view.base is None else view.base
    memory = runtime.mgpuMemAlloc(SIZE(base.nbytes), None, False) or 0
    ctypes.memmove(memory, base.ctypes.data, base.nbytes)
    offset = (view.ctypes.data - base.ctypes.data) // view.itemsize
    strides = [stride // view.itemsize for stride in view.strides]
    return np.array([memory, memory, offset, *view.shape, *strides], np.int64)


def download(descriptor, dtype):
    """The simulator's memory is the host's."""
    size = np.dtype(dtype).itemsize
    shape, strides = np.split(descriptor[3:], 2)
    first = (ctypes.c_char * size).from_address(
        int(descriptor[1] + size * descriptor[2]) or descriptor.ctypes.data
    )
    start = np.frombuffer(first, dtype)
    return np.lib.stride_tricks.as_strided(start, shape, strides * size).copy()


def invoke(name, descriptors, *more):
    pointers = [POINTER(descriptor.ctypes.data) for descriptor in descriptors]
    library[f"_mlir_ciface_{name}"](*pointers, *more)


def call_async(name, returned, arguments, outputs, spare):
    sizes = np.zeros(outputs + 2, np.int64)
    invoke(f"{name}_sizes", [sizes, *arguments])
    sizes[-2] += spare
    buffers = [upload(np.full(size, 0xFF, np.uint8)) for size in sizes[:-1]]
    tickets = upload(np.zeros(sizes[-1], np.uint8))
    before = runtime.countSlowCalls()
    invoke(name, [returned, *arguments, *buffers, tickets], POINTER(STREAM))
    assert runtime.countSlowCalls() == before
    assert runtime.getLastStream() in (STREAM, None)
    # No result may lie in the workspace.
    ctypes.memset(int(buffers[-1][1]), 0xFF, int(sizes[-2]))
    fault, *counters = download(tickets, np.uint8).view(np.int32)
    assert not any(counters)
    if fault:
        raise IndexError


def call(name, results, *arrays, spare=0):
    """`results` has the rank and the type of each."""
    ends = np.cumsum([3 + 2 * rank for rank, _ in results])
    returned = np.zeros(ends[-1], np.int64)
    arguments = list(map(upload, arrays))
    if is_async:
        call_async(name, returned, arguments, len(results), spare)
    else:
        invoke(name, [returned, *arguments])
    parts = zip(np.split(returned, ends[:-1]), results)
    values = [download(descriptor, dtype) for descriptor, (_, dtype) in parts]
    return values if len(values) > 1 else values[0]


def random(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)
