# Many independent problems in few launches: optimizers, casts, and long cats.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import copy
from itertools import chain

import pytest
import torch
from fuser import DataType, FusionDefinition, PassContext
from fuser._private.torch_backend import batches
from fuser_bench import plans
from fuser_bench.patterns import PATTERNS
from mlir_tools import fuser_opt
from recording import Compiled
from support import assert_matches, define

SHAPES = [(40, 48), (7,), (1,), (0, 3), (130,), (9, 5), (), (2048,), (513,)]


def tensors(shapes, dtype=torch.float32):
    return [torch.randn(shape).to(dtype) for shape in shapes]


def alone():
    return PassContext(disabled_pass=["ShareLaunches"])


@pytest.mark.parametrize("static", [False, True])
def test_maps_share_a_launch(device, static):
    inputs = tensors(SHAPES) + tensors(SHAPES, torch.bfloat16)
    fd = define(lambda ops, *xs: [x + x for x in xs], *inputs, static=static)
    for got, x in zip(device.run(fd, *inputs), inputs, strict=True):
        assert torch.equal(got, x + x)
    assert len(device.kernels(fd, *inputs)) <= 3


def test_sizes_share_code():
    def count_exponentials(lengths):
        inputs = tensors(lengths)
        fd = define(lambda ops, *xs: list(map(ops.tanh, xs)), *inputs, static=True)
        return fd.ptx(inputs, chip="sm_90").count("ex2")

    assert count_exponentials(range(1028, 1500, 16)) == count_exponentials([1028]) > 0


def test_a_variant_serves_other_sizes(device):
    fd = define(lambda ops, *xs: [-x for x in xs], *tensors([8] * 5))
    for lengths in [8, 4000, 16, 1024, 600], [2000, 8, 8, 12, 5000]:
        inputs = tensors(lengths)
        for got, x in zip(device.run(fd, *inputs), inputs, strict=True):
            assert torch.equal(got, -x)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(
    ("shapes", "axis"),
    [
        ([(40000,), (3000,), (50000,), (40000,), (3072,)], 0),
        ([(12000,), (12288,), (13000,)], 0),
        ([(3, 40000), (2, 36000), (3, 36000)], 1),
        ([(300, 64), (300, 128), (280, 64)], 0),
    ],
    ids=["grid", "cluster", "rows", "columns"],
)
def test_sharing_keeps_the_bits_of_sums(device, shapes, axis, static):
    inputs = tensors(shapes)
    fd = define(
        lambda ops, *xs: [ops.sum(x, [axis]) for x in xs], *inputs, static=static
    )
    with alone():
        expected = device.run(fd, *inputs)
    for got, want, x in zip(device.run(fd, *inputs), expected, inputs, strict=True):
        assert torch.equal(got, want)
        assert_matches(got, x.double().sum(axis), scale=300)
    # The partial sums of a dynamic number of rows could be of any size.
    if static or axis == 0:
        assert len(device.kernels(fd, *inputs)) == 1


def test_an_update_waits_for_the_readers(device):
    inputs = tensors([300, 400, 500, 600])
    with FusionDefinition() as fd:
        xs = [fd.define_tensor(x.shape, True, DataType.Float) for x in inputs]
        for x in xs:
            fd.add_output(fd.ops.cat([x, x]))
        for x in xs:
            fd.add_output(x + 1, x)
    placed = [device.put(x.clone()) for x in inputs]
    doubled = fd.execute(placed, device=device.torch)
    for got, updated, x in zip(doubled, placed, inputs):
        assert torch.equal(got.cpu(), x.repeat(2))
        assert torch.equal(updated.cpu(), x + 1)
    assert len(fd.explain(placed).kernels) <= 3


def test_large_temporaries_take_turns():
    def build(ops, *xs):
        return [ops.sum(ops.cumsum(x, 1), [0]) for x in xs]

    def workspace(count):
        inputs = [torch.empty(4096, 4096) for _ in range(count)]
        return define(build, *inputs, static=True).explain(inputs).workspace_bytes

    assert workspace(6) < 1.1 * workspace(1)


def test_parameters_that_do_not_fit_take_more_launches(sim):
    inputs = tensors([3] * 1400)
    fd = define(lambda ops, *xs: [-x for x in xs], *inputs, static=True)
    assert torch.equal(torch.stack(sim.run(fd, *inputs)), -torch.stack(inputs))
    assert len(sim.kernels(fd, *inputs)) == 2


CATS = {
    "aligned": ([(n, 8) for n in range(1, 9)], 0),
    "ragged": ([(n,) for n in (5, 0, 1, 700, 3, 64, 9, 2)], 0),
    "odd widths": ([(3, 33 + 2 * n) for n in range(8)], 1),
    "round widths": ([(3, 32 + 8 * n) for n in range(8)], 1),
    "middle": ([(2, 1, 1 + n % 3, 32) for n in range(8)], 2),
    "narrow": ([(5, 1)] * 34, 1),
    "empty": ([(0, 70)] * 8, 1),
}


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CATS)
def test_long_cat(device, name, dtype, static):
    shapes, axis = CATS[name]
    inputs = tensors(shapes, dtype)
    fd = define(lambda ops, *xs: ops.cat(xs, axis), *inputs, static=static)
    assert torch.equal(device.run(fd, *inputs)[0], torch.cat(inputs, axis))
    assert len(device.kernels(fd, *inputs)) <= 1


def test_long_cat_is_one_wide_copy():
    inputs = tensors([(16, 64)] * 12)
    fd = define(lambda ops, *xs: ops.cat(xs, 1), *inputs, static=True)
    ptx = fd.ptx(inputs, chip="sm_90")
    assert ptx.count("ld.global") == ptx.count("ld.global.nc.v4") <= 2
    assert ptx.count("st.global") == ptx.count("st.global.v4") <= 2


def test_ragged_lists_share_a_variant(device):
    fd = define(lambda ops, *xs: ops.cat(xs), *tensors([1] * 12))
    before = None
    for _ in range(4):
        inputs = tensors(torch.randint(2, 900, (12,)).tolist())
        assert torch.equal(device.run(fd, *inputs)[0], torch.cat(inputs))
        guards = fd.explain([device.put(x) for x in inputs]).guards
        assert before in (None, guards)
        before = guards


def test_pieces_of_every_origin(device):
    def function(x, y):
        pieces = [x, x, y.t(), x * 2, x.sort(1)[0], x.cumsum(0), x[:1], x.flip(0)]
        pieces += [x.amax(0, keepdim=True), torch.ones_like(x), x.softmax(1)] * 3
        whole = torch.cat(pieces * 2)
        return whole, whole.clone(), whole.sum(0), torch.cat([whole] * 8, 1)

    inputs = tensors([(5, 40), (40, 6)])
    compiled, _ = device.compile(function)
    results = compiled(*map(device.put, inputs))
    for got, want in zip(results, function(*inputs), strict=True):
        assert_matches(got.cpu(), want.double(), scale=30)
    assert results[0].data_ptr() != results[1].data_ptr()


@pytest.mark.parametrize("axis", [0, 1, 3])
def test_long_cat_has_eagers_strides(device, axis):
    inputs = [
        x.contiguous(memory_format=torch.channels_last)
        for x in tensors([(2, 20, 3, 2)] * 8)
    ]
    compiled, _ = device.compile(lambda *xs: torch.cat(xs, axis))
    got, want = compiled(*map(device.put, inputs)), torch.cat(inputs, axis)
    assert torch.equal(got.cpu(), want) and got.stride() == want.stride()


def clip_and_step(weights, gradients, averages):
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    gradients = torch._foreach_mul(gradients, (1 / norm).clamp(max=1))
    torch._foreach_lerp_(averages, gradients, 0.1)
    torch._foreach_add_(weights, averages, alpha=-0.5)


def step_in_a_loop(weights, gradients, averages):
    for weight, gradient, average in zip(weights, gradients, averages):
        average.lerp_(gradient, 0.1)
        weight.sub_(average / (average.abs() + 1), alpha=0.5)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("step", [clip_and_step, step_in_a_loop])
def test_an_optimizer_is_one_fusion(device, step, dynamic):
    shapes = [(12, 10), (50,), (7, 9)] * (2 if dynamic else 12)
    expected = [tensors(shapes) for _ in range(3)]
    found = [[device.put(x.clone()) for x in xs] for xs in expected]
    compiled, reports = device.compile(step, dynamic=dynamic)
    compiled(*found)
    step(*expected)
    for got, want in zip(chain(*found), chain(*expected)):
        assert_matches(got.cpu(), want.double())
    assert len(reports[0].fusions) == 1


@pytest.mark.parametrize("static", [False, True])
def test_problems_that_share_a_number_stay_apart(device, static):
    def build(ops, norms, *xs):
        scale = 1 / ops.sum(norms * norms, [0])
        return [x * scale for x in xs]

    inputs = tensors([20, *[24, 2000] * 10])
    fd = define(build, *inputs, static=static)
    for got, x in zip(device.run(fd, *inputs), inputs[1:], strict=True):
        assert_matches(got, x.double() / inputs[0].double().square().sum())
    _, scaling = device.kernels(fd, *inputs)
    assert scaling.name.endswith("_x20")


def train(device, depth):
    """The fusions of a step under autocast, whose gradients must be eager's."""
    layers = [torch.nn.Linear(8, 8, bias=False) for _ in range(depth)]
    model = torch.nn.Sequential(*layers).to(device.torch)
    twin, x = copy.deepcopy(model), device.put(torch.randn(4, 8))
    compiled, reports = device.compile(model)
    for run in compiled, twin:
        with torch.autocast(device.torch, torch.bfloat16):
            y = run(x)
        y.backward(torch.ones_like(y))
    for got, want in zip(model.parameters(), twin.parameters()):
        assert torch.equal(got.grad, want.grad)
    return [len(report.fusions) for report in reports]


def test_the_casts_of_a_step_are_gathered(device):
    assert train(device, 6) == [1, 1]


def test_a_batch_holds_little_memory(sim, monkeypatch):
    monkeypatch.setattr(batches, "_MAX_HELD_BYTES", 3 * 8 * 8 * 2)
    assert train(sim, 6)[1] == 2


@pytest.mark.parametrize("tokens", [1, 5])
def test_small_kernels_of_any_shape_share_a_launch_with_writes(device, tokens):
    def step(q, k, slots, cache, count):
        cache[slots] = k - k.amax(-1, keepdim=True)
        count += 1
        return q.softmax(-1)

    slots = torch.tensor([7, 2, 7, 0, 4])[:tokens]
    inputs = torch.randn(9, 40), torch.randn(tokens, 16), slots
    states = [torch.zeros(8, 16), torch.tensor(3)]
    ours = [device.put(x.clone()) for x in states]
    compiled = Compiled(device, step)
    torch.testing.assert_close(compiled(*inputs, *ours)[0], step(*inputs, *states))
    torch.testing.assert_close([x.cpu() for x in ours], states, rtol=0, atol=0)
    assert compiled.launches == 1


@pytest.mark.parametrize(("tokens", "launches"), [(32, 1), (8192, 4)])
def test_a_cache_write_stores_no_norm_and_no_mask(tokens, launches):
    plan = plans.Plan("sm_90", None)
    pattern = PATTERNS[f"qk_norm_rope_cache_write-{tokens}x32x8"]
    plans.at_full_size(pattern, "fuser", plan)
    (definition,) = plan._fusions
    # The faster the memory, the sooner a value is stored.
    h200 = (
        "#fuser.device<capability = 90, multiprocessors = 132, "
        "shared_per_block = 232448, max_cluster = 16, bandwidth = 4800>"
    )
    text = definition.mlir()
    start, end = text.index("func.func"), text.index("\n#loc", text.index("\n}"))
    module = f"module attributes {{fuser.device = {h200}}} {{{text[start:end]}}}"
    source = text[:start] + module + text[end:]
    lowered = fuser_opt(source, "--fuser-to-ptx=standalone=false")
    assert lowered.count("gpu.launch_func") == launches
