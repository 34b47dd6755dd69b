# Streams, captures and green contexts that are made with the CUDA driver itself.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import contextlib
import ctypes
import gc
import subprocess
import sys
import threading
import time
from ctypes import byref, c_void_p

import fuser
import pytest
from support import assert_matches, define

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# Enough elements that a sum spreads over the grid, and so uses tickets.
LONG = 1 << 22
# About a tenth of a second, for `torch.cuda._sleep`.
DELAY_CYCLES = 200_000_000
NON_BLOCKING = 1
RELAXED_CAPTURE = 2
SM_RESOURCE = 1


def driver(name, *arguments):
    result = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    assert result == 0, f"{name} gave {result}"


def create(name, *arguments):
    """Calls a function that returns a handle through its first parameter."""
    handle = c_void_p()
    driver(name, byref(handle), *arguments)
    return handle


def using(stream):
    return torch.cuda.stream(torch.cuda.ExternalStream(stream.value))


def bits():
    """Zeros and ones, whose sum is exact in any order."""
    return torch.randint(2, (LONG,), device="cuda").float()


def total(x):
    fd = define(lambda o, x: o.sum(x), x, contiguous=True)
    fd.execute([x])
    torch.cuda.synchronize()
    return fd


def sum_in_turn(stream_of, run=lambda work: work()):
    """Fills two queues with CuPy's sums, one after the other, and checks them all.

    PyTorch's allocator would share workspaces between streams with one handle.
    """
    cupy = pytest.importorskip("cupy")
    inputs, sums, gate = [bits(), bits()], [[], []], torch.cuda.Event()
    fd, pools = total(inputs[0]), [cupy.cuda.MemoryPool() for _ in inputs]
    arrays = [cupy.from_dlpack(x) for x in inputs]
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(5 * DELAY_CYCLES)
        gate.record()

    def fill(x, pool, found):
        with stream_of(cupy) as stream, cupy.cuda.using_allocator(pool.malloc):
            cupy.cuda.runtime.streamWaitEvent(stream.ptr, gate.cuda_event)
            for _ in range(200):
                found += fd.execute([x])

    for queue in zip(arrays, pools, sums, strict=True):
        run(lambda queue=queue: fill(*queue))
    torch.cuda.synchronize()
    for x, found in zip(inputs, sums, strict=True):
        assert [y.item() for y in found] == [x.double().sum().item()] * 200


def test_a_stream_that_gets_the_handle_of_a_busy_one(cuda):
    @contextlib.contextmanager
    def temporary(cupy):
        handle = create("cuStreamCreate", NON_BLOCKING)
        with cupy.cuda.ExternalStream(handle.value) as stream:
            yield stream
        driver("cuStreamDestroy_v2", handle)

    sum_in_turn(temporary)


def test_the_per_thread_streams_of_threads_that_get_one_id(cuda):
    def on_a_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    sum_in_turn(lambda cupy: cupy.cuda.Stream.ptds, on_a_thread)


def test_the_tickets_of_dead_streams_are_used_again(cuda):
    cupy = pytest.importorskip("cupy")
    x = bits()
    fd, array, expected = total(x), cupy.from_dlpack(x), x.double().sum().item()

    def churn(count):
        for _ in range(count):
            with cupy.cuda.Stream(non_blocking=True):
                assert fd.execute([array])[0].item() == expected
            cupy.get_default_memory_pool().free_all_blocks()
        return torch.cuda.mem_get_info()[0]

    # A set for each of these streams would take 3 MB or more, in every round. Other
    # processes may take memory in some of them.
    assert any(churn(1500) - churn(12_000) < 2**20 for _ in range(8))


def test_a_cupy_graph_keeps_its_workspace(cuda):
    cupy = pytest.importorskip("cupy")
    x = bits()
    fd, array, pool = total(x), cupy.from_dlpack(x), cupy.cuda.MemoryPool()
    size = fd.explain([x]).workspace_bytes
    assert size > 0
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream, cupy.cuda.using_allocator(pool.malloc):
        fd.execute([array])
        stream.begin_capture()
        (y,) = fd.execute([array])
        graph = stream.end_capture()
        others = [cupy.full(n, 7, "uint8") for n in (size, 4) for _ in range(8)]
        graph.launch(stream)
        assert y.item() == x.double().sum().item()
        assert all((other.get() == 7).all() for other in others)

        del graph, others, y
        gc.collect()
        # The driver tells of a graph's end from a thread of its own.
        for _ in range(100):
            stream.synchronize()
            time.sleep(0.02)
            fd.execute([array])
            if pool.used_bytes() == 0:
                break
        assert pool.used_bytes() == 0


def test_tensors_in_a_capture_that_pytorch_does_not_know_of(cuda):
    x, stream = bits(), torch.cuda.Stream()
    fd, handle, graph = total(x), c_void_p(stream.cuda_stream), c_void_p()
    size = fd.explain([x]).workspace_bytes
    with torch.cuda.stream(stream):
        fd.execute([x])
        driver("cuStreamBeginCapture_v2", handle, RELAXED_CAPTURE)
        (y,) = fd.execute([x])
        driver("cuStreamEndCapture", handle, byref(graph))
        executable = create("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
        driver("cuGraphDestroy", graph)
        fd.execute([x])
        others = [x.new_full((size,), 7, dtype=torch.uint8) for _ in range(64)]
        driver("cuGraphLaunch", executable, handle)
        assert y.item() == x.double().sum().item()
        assert all(other.eq(7).all() for other in others)
    driver("cuGraphExecDestroy", executable)


def test_nothing_is_kept_for_a_capture_by_pytorch(cuda):
    x, graph = bits(), torch.cuda.CUDAGraph()
    fd = total(x)
    with torch.cuda.graph(graph):
        before = torch.cuda.memory_allocated()
        fd.execute([x])
        after = torch.cuda.memory_allocated()
    assert after == before


@contextlib.contextmanager
def green_context(sms, entry):
    """Sends PyTorch's work to `sms` SMs, by a stream or by the current context."""
    torch.cuda.synchronize()
    device = torch.cuda.current_device()
    whole, part = ((ctypes.c_uint64 * 32)() for _ in range(2))
    driver("cuDeviceGetDevResource", device, whole, SM_RESOURCE)
    count = ctypes.c_uint(1)
    driver("cuDevSmResourceSplitByCount", part, byref(count), whole, None, 0, sms)
    description = create("cuDevResourceGenerateDesc", part, 1)
    green = create("cuGreenCtxCreate", description, device, 1)
    if entry == "stream":
        stream = create("cuGreenCtxStreamCreate", green, NON_BLOCKING, 0)
        with using(stream):
            yield
        driver("cuStreamSynchronize", stream)
        driver("cuStreamDestroy_v2", stream)
    else:
        driver("cuCtxPushCurrent_v2", create("cuCtxFromGreenCtx", green))
        try:
            yield
            driver("cuCtxSynchronize")
        finally:
            create("cuCtxPopCurrent_v2")
    driver("cuGreenCtxDestroy", green)


@pytest.mark.parametrize("entry", ["stream", "context"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2**22,), 0), ((25088, 256), 0), ((8, 2**18), 1)]
)
def test_a_call_fits_its_green_context(cuda, entry, shape, axis):
    x = torch.randn(shape, device="cuda")
    fd = define(lambda o, x: o.layer_norm(x, dims=axis), x, contiguous=True)
    variance, mean = torch.var_mean(x.double(), axis, correction=0, keepdim=True)
    expected = ((x - mean) / (variance + 1e-5).sqrt()).cpu()
    fuser.clear_cache()
    assert_matches(fd.execute([x])[0].cpu(), expected)
    for _ in range(2):
        with green_context(16, entry):
            assert_matches(fd.execute([x])[0].cpu(), expected)
    assert_matches(fd.execute([x])[0].cpu(), expected)
    # One for the whole GPU, and one that the two contexts share.
    assert fuser.cache_info().variants == 2


@pytest.mark.parametrize("entry", ["stream", "context"])
def test_kernels_stay_on_the_sms_of_their_green_context(cuda, entry):
    x = torch.randn(2**26, device="cuda")
    fd = define(lambda o, x: o.tanh(x), x, contiguous=True)
    (whole,) = fd.profile([x]).kernels
    with green_context(8, entry):
        (part,) = fd.profile([x]).kernels
    assert part.seconds > 2 * whole.seconds


def test_a_fault_of_the_last_call_fails_the_process(cuda):
    script = f"""if True:
        import fuser, torch
        with fuser.FusionDefinition() as fd:
            x, i = fd.define_tensor([-1]), fd.define_tensor([-1], dtype=torch.int64)
            fd.add_output(fd.ops.gather(x, i, 0))
        x, good, bad = (torch.tensor([n], device="cuda") for n in (1.0, 0, 1))
        fd.execute([x, good])
        torch.cuda._sleep({DELAY_CYCLES})
        fd.execute([x, bad])
    """
    child = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert child.returncode == 1
    assert "KernelFault: an index was out of range" in child.stderr
