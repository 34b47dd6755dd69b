# Streams, graphs, threads and libraries on a real GPU.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from concurrent.futures import ThreadPoolExecutor

import fuser
import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# Enough elements that a sum spreads over the grid, and so uses tickets.
LONG = 1 << 22
# About a tenth of a second, for `torch.cuda._sleep`.
DELAY_CYCLES = 200_000_000


def total():
    with fuser.FusionDefinition() as fd:
        x = fd.define_tensor(shape=[-1], dtype=fuser.DataType.Float)
        fd.add_output(fd.ops.sum(x, dims=[0]))
    return fd


def add_and_transpose():
    with fuser.FusionDefinition() as fd:
        x, y = (fd.define_tensor([-1, -1], dtype=fuser.DataType.Float) for _ in "xy")
        fd.add_output(fd.ops.add(x, y))
        fd.add_output(fd.ops.permute(x, [1, 0]))
    return fd


def bits(size=LONG):
    """Zeros and ones, whose sum is exact in any order."""
    return torch.randint(2, (size,), device="cuda").float()


def test_the_current_stream_is_used():
    fd, x = total(), torch.zeros(LONG, device="cuda")
    fd.execute([x])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        x.fill_(1)
        assert fd.execute([x])[0].item() == LONG


def test_one_grid_reduction_on_two_streams():
    fd, inputs = total(), [bits(), bits()]
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    fd.execute(inputs[:1])
    torch.cuda.synchronize()
    for stream in streams:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(DELAY_CYCLES)
    sums = [[], []]
    for _ in range(100):
        for stream, x, results in zip(streams, inputs, sums, strict=True):
            with torch.cuda.stream(stream):
                results += fd.execute([x])
    torch.cuda.synchronize()
    for x, results in zip(inputs, sums, strict=True):
        assert {y.item() for y in results} == {x.double().sum().item()}


@pytest.mark.parametrize("warm", [True, False])
def test_graph_capture(warm):
    fuser.clear_cache()
    fd, x = total(), bits()
    if warm:
        fd.execute([x])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (y,) = fd.execute([x])
    # The graph must outlive the variant that it launches.
    del fd
    fuser.clear_cache()
    for _ in range(3):
        x.copy_(bits())
        graph.replay()
        assert y.item() == x.double().sum().item()


def test_compiled_on_one_thread_and_run_on_others():
    fd, x = total(), bits()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fd.execute, [x]).result()
    with ThreadPoolExecutor(16) as pool:
        sums = set(pool.map(lambda _: fd.execute([x])[0].item(), range(200)))
    assert sums == {x.double().sum().item()}


def test_the_same_bits_after_different_calls(tmp_path, monkeypatch):
    x = torch.randn(LONG + 8, device="cuda")
    sums = set()
    for number, earlier in enumerate(([], [x[:1000], x[1:]], [x[:-4], x[::2]])):
        monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path / str(number)))
        fuser.clear_cache()
        fd = total()
        for other in earlier:
            fd.execute([other])
        sums.add(fd.execute([x])[0].item())
    assert len(sums) == 1


def test_binaries_come_back_from_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path))
    x = bits()
    before = fuser.cache_info()
    for _ in range(2):
        fuser.clear_cache()
        assert total().execute([x])[0].item() == x.double().sum().item()
    assert fuser.cache_info().compiles == before.compiles + 1
    assert fuser.cache_info().disk_hits == before.disk_hits + 1


def test_memory_comes_from_the_framework_and_goes_back():
    fd, x = add_and_transpose(), torch.ones(1024, 1024, device="cuda")
    before = torch.cuda.memory_allocated()
    outputs = fd.execute([x, x])
    assert torch.cuda.memory_allocated() >= before + x.nbytes
    del outputs
    total().execute([x.view(-1)])
    assert torch.cuda.memory_allocated() == before


def test_inputs_on_different_devices():
    x = torch.ones(4, 4, device="cuda")
    with pytest.raises(fuser.InputError, match="input 1 .*host memory.*GPU 0"):
        add_and_transpose().execute([x, x.cpu()])


def test_an_index_out_of_range():
    with fuser.FusionDefinition() as fd:
        x = fd.define_tensor([-1], dtype=fuser.DataType.Float)
        index = fd.define_tensor([-1], dtype=fuser.DataType.Int)
        fd.add_output(fd.ops.gather(x, index, 0))
    x = torch.arange(4.0, device="cuda")
    fd.execute([x, torch.tensor([1 << 40], device="cuda")])
    with pytest.raises(fuser.KernelFault, match="out of range"):
        fuser.synchronize()
    assert fd.execute([x, torch.tensor([3], device="cuda")])[0].item() == 3
    fuser.synchronize()


def test_cupy():
    cupy = pytest.importorskip("cupy")
    host = np.arange(40 * 24, dtype=np.float32).reshape(40, 24)
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.asarray(host)
        added, transposed = add_and_transpose().execute([x[::-1, 1:], x[:, 1:]])
        np.testing.assert_array_equal(added.get(), host[::-1, 1:] + host[:, 1:])
        np.testing.assert_array_equal(transposed.get(), host[::-1, 1:].T)
        assert total().execute([cupy.ones(LONG, "float32")])[0].get() == LONG


def test_jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU support")
    host = np.arange(40 * 24, dtype=np.float32).reshape(40, 24)
    x = jax.numpy.asarray(host)
    added, transposed = add_and_transpose().execute([x, x * 2])
    assert added.device == x.device
    np.testing.assert_array_equal(added, 3 * host)
    np.testing.assert_array_equal(transposed, host.T)
    assert total().execute([jax.numpy.ones(LONG, "float32")])[0] == LONG


def test_libraries_can_be_mixed():
    cupy = pytest.importorskip("cupy")
    fd, x = add_and_transpose(), cupy.ones((8, 8), "float32")
    y = torch.zeros(8, 8, device="cuda")
    fd.execute([x, y])
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        y.fill_(2)
        assert (fd.execute([x, y])[0].get() == 3).all()


def test_profile():
    x = bits()
    (kernel,) = total().profile([x]).kernels
    assert kernel.bytes >= x.nbytes
    assert kernel.registers > 0
    assert kernel.roofline > 0


def test_running_out_of_memory():
    huge = torch.ones(1, 1, device="cuda").expand(1 << 19, 1 << 19)
    with pytest.raises(fuser.DeviceError) as caught:
        add_and_transpose().execute([huge, huge])
    assert isinstance(caught.value, torch.OutOfMemoryError)
    assert total().execute([torch.ones(5, device="cuda")])[0].item() == 5
