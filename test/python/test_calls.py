# Calls from streams, graphs, threads and other frameworks, and in-place updates.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from concurrent.futures import ThreadPoolExecutor

import fuser
import numpy as np
import pytest
import torch
from fuser import DataType, FusionDefinition
from support import assert_matches, define


def total(x):
    return define(lambda o, x: o.sum(x), x, contiguous=True)


def test_a_grid_reduction_on_two_streams(cuda):
    inputs = [torch.randint(4, (2**22,), device="cuda").float() for _ in range(2)]
    fd, streams = total(inputs[0]), [torch.cuda.Stream() for _ in inputs]
    fd.execute(inputs[:1])
    torch.cuda.synchronize()
    results = [[], []]
    for stream in streams:
        with torch.cuda.stream(stream):
            # Both queues fill behind this, and then drain together.
            torch.cuda._sleep(20_000_000)
    for _ in range(100):
        for x, stream, found in zip(inputs, streams, results):
            with torch.cuda.stream(stream):
                found += fd.execute([x])
    torch.cuda.synchronize()
    for x, found in zip(inputs, results):
        assert torch.stack(found).eq(x.double().sum()).all()


def test_a_grid_reduction_is_one_launch_and_always_the_same(device):
    x = device.put(torch.randn(2**24 if device.name == "cuda" else 2**17))
    fd = total(x)
    (kernel,) = fd.explain([x]).kernels
    assert np.prod(kernel.grid) > 1
    results = []
    for seed in range(100 if device.name == "cuda" else 3):
        with fuser.Simulator(seed=seed):
            results += fd.execute([x])
    assert len({y.item() for y in results}) == 1
    assert_matches(results[0], x.double().sum(), scale=len(x) ** 0.5)


def test_a_grid_reduction_needs_no_memset(cuda):
    x = torch.randn(2**24, device="cuda")
    fd = total(x)
    fd.execute([x])
    torch.cuda.synchronize()
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA]
    ) as trace:
        fd.execute([x])
        torch.cuda.synchronize()
    assert (
        sum(e.device_type == torch.autograd.DeviceType.CUDA for e in trace.events())
        == 1
    )


@pytest.mark.parametrize(
    ("shape", "axis"), [((2**26,), 0), ((2**18, 512), 0), ((300, 2**19), 1)]
)
def test_normalizing_more_than_fits_on_the_chip(cuda, shape, axis):
    x = torch.randn(shape, device="cuda")
    (y,) = define(lambda o, x: o.layer_norm(x, dims=axis), x, contiguous=True).execute(
        [x]
    )
    variance, mean = torch.var_mean(x.double(), axis, correction=0, keepdim=True)
    assert_matches(y, (x - mean) / (variance + 1e-5).sqrt())


@pytest.mark.parametrize("warm", [True, False])
def test_capture_and_replay(cuda, warm):
    x = torch.randn(2**20 + warm, device="cuda")
    fd = define(lambda o, x: (o.sum(x), o.softmax(x), o.topk(x, 9)[0]), x)
    if warm:
        fd.execute([x])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        summed, soft, top = fd.execute([x])
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_matches(summed, x.double().sum(), scale=1024)
        assert_matches(soft, x.double().softmax(0), scale=1e-6)
        assert torch.equal(top, x.topk(9).values)


def test_compiled_on_one_thread_and_run_on_others(device):
    inputs = [device.put(torch.randn(3, 200)) for _ in range(16)]
    fd = define(lambda o, x: o.softmax(x), inputs[0])
    with ThreadPoolExecutor(1) as compiler:
        compiler.submit(fd.execute, inputs[:1]).result()
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: fd.execute([x])[0], inputs))
    for x, y in zip(inputs, outputs):
        assert_matches(y, x.double().softmax(-1), scale=1 / 200)


def test_earlier_calls_do_not_change_the_bits(device):
    x = torch.randn(5, 1000)
    results = []
    for history in ([], [(5, 1001), (4, 1024)], [(300, 600), (6, 996)]):
        fuser.clear_cache()
        fd = define(lambda o, x: (o.layer_norm(x), o.sum(x, 1)), x, contiguous=True)
        for shape in history:
            device.run(fd, torch.randn(shape))
        results.append([y.view(torch.int32).tolist() for y in device.run(fd, x)])
    assert results[0] == results[1] == results[2]


def dropout(x):
    return define(lambda o, x: o.where(o.rand_like(x) < 0.5, x * 2, 0), x)


def test_dropout_follows_manual_seed(device):
    x = device.put(torch.ones(256))
    fd, masks = dropout(x), []
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        masks += fd.execute([x])
    assert torch.equal(masks[0], masks[2])
    assert not torch.equal(masks[0], masks[1])


def test_dropout_in_a_replayed_graph(cuda):
    x = torch.ones(256, device="cuda")
    fd, graph, masks = dropout(x), torch.cuda.CUDAGraph(), set()
    fd.execute([x])
    with torch.cuda.graph(graph):
        (y,) = fd.execute([x])
    for _ in range(3):
        graph.replay()
        masks.add(tuple(y.tolist()))
    assert len(masks) == 3


UPDATES = {
    "transpose": (lambda o, x: x + o.permute(x, [1, 0]), lambda x: x + x.T),
    "broadcast": (lambda o, x: x + o.select(x, 0, 0), lambda x: x + x[0]),
    "flip": (lambda o, x: o.flip(x, [0, 1]), lambda x: x.flip(0, 1)),
    "reduction": (lambda o, x: x - o.max(x, 0), lambda x: x - x.amax(0)),
    "scalar": (lambda o, x: 3, lambda x: torch.full_like(x, 3)),
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_that_reads_other_elements_has_no_race(device, name):
    build, oracle = UPDATES[name]
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        fd.add_output(build(fd.ops, x), x)
    size = 2000 if device.name == "cuda" else 70
    x = device.put(torch.randn(size, size))
    want = oracle(x.double())
    assert fd.execute([x]) == []
    assert_matches(x, want)


def test_a_small_update_that_a_large_output_broadcasts(device):
    with FusionDefinition() as fd:
        step, x = fd.define_tensor([-1]), fd.define_tensor([-1, -1])
        fd.add_output(step + 1, step)
        fd.add_output(x + step)
    step, x = device.put(torch.zeros(4)), device.put(torch.zeros(3000, 4))
    (y,) = fd.execute([step, x])
    assert y.eq(0).all()
    assert step.eq(1).all()


@pytest.mark.parametrize("name", ["jax.numpy", "cupy"])
def test_outputs_are_in_the_inputs_framework(device, name):
    module = pytest.importorskip(name)
    if name == "cupy" and device.name == "sim":
        pytest.skip("CuPy has no host arrays")
    x = module.arange(12, dtype="float32").reshape(3, 4)
    if name == "jax.numpy":
        jax = pytest.importorskip("jax")
        x = jax.device_put(x, jax.devices("gpu" if device.name == "cuda" else "cpu")[0])
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x)
        fd.add_output(fd.ops.sum(t @ fd.ops.permute(t, [1, 0]), 1) + 1)
    (y,) = fd.execute([x])
    assert type(y) is type(x)
    assert y.tolist() == [115, 379, 643]


def test_an_update_from_a_transposed_input_beside_the_old_value(device):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], False)
        y = fd.define_tensor([-1, -1], False, DataType.BFloat16)
        fd.add_output(fd.ops.where(y > 0, x, 1.0), x)
        fd.add_output(x)
    old, mask = torch.randn(280, 16), torch.randn(16, 280).bfloat16().T
    x = device.put(old.clone())
    (kept,) = fd.execute([x, device.put(mask)])
    assert torch.equal(x.cpu(), old.where(mask > 0, 1.0))
    assert torch.equal(kept.cpu(), old)
