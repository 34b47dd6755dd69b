# What torch.compile's results share, where they lie, and in which order things happen.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import pytest
import torch
import torch.nn.functional as F
from support import as_list, assert_matches


def layout(tensors):
    """The strides and the offset of each, and the first that shares its storage."""
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    return [
        (x.stride(), x.storage_offset(), storages.index(storage))
        for x, storage in zip(tensors, storages)
    ]


def check(device, function, make, compiled=None):
    """Compares the results, and the inputs afterwards, with eager's."""
    compiled = compiled or device.compile(function)[0]
    seen = []
    for run in (compiled, function):
        torch.manual_seed(0)
        inputs = [device.put(x) for x in as_list(make())]
        everything = [*inputs, *as_list(run(*inputs))]
        seen.append([x for x in everything if isinstance(x, torch.Tensor)])
    torch.testing.assert_close(*seen, equal_nan=True)
    assert layout(seen[0]) == layout(seen[1])


OWNERS = {
    "clone": lambda x: (y := x + 1, y.clone()),
    "zeros": lambda x: (torch.zeros_like(x), torch.zeros_like(x)),
    "twice": lambda x: (x + 1, x + 1, (x + 1).t()),
    "idle": lambda x: (y := x.exp(), y**1, y.repeat(1, 1), torch.cat([y]), y.flip([])),
    "cast": lambda x: (x.double(), x.double(), x.to(x.dtype, copy=True)),
    "top": lambda x: (*x.topk(2), *x.topk(1, 0)),
    "update": lambda x: (x.add_(1).clone(), x.clone(), x, x[1]),
}


@pytest.mark.parametrize("name", OWNERS)
def test_results_own_their_memory(device, name):
    check(device, OWNERS[name], lambda: torch.randn(2, 3))


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("layers", [(1, 1, 1), (0, 0, 1)])
def test_a_view_of_an_updated_cache(device, layers, needs_gradient):
    def function(cache, k, n, w):
        cache[n] = k
        return cache[: n + 1], k * w

    compiled, _ = device.compile(function, dynamic=None)
    for n, layer in enumerate(layers, 1):

        def make(n=n, layer=layer):
            cache = torch.arange(24.0).view(2, 6, 2)[layer]
            return cache, -torch.ones(2), n, torch.ones(2, requires_grad=needs_gradient)

        check(device, function, make, compiled)


def test_an_update_of_a_cache_is_fused(sim):
    def function(cache, k):
        cache[1] = k * 2
        return cache[:2], cache

    compiled, reports = sim.compile(function)
    check(sim, function, lambda: (torch.randn(2, 6, 2)[1], torch.ones(2)), compiled)
    assert not reports[0].left


def update_then_stride(x):
    x[1] += 10
    return x.as_strided((2,), (2,)) * 1


def scatter(x):
    return x.slice_scatter(-torch.arange(1.0, 3, device=x.device), 0, 0, 2)


STORAGE = {
    "gaps": (update_then_stride, slice(None, None, 2)),
    "offset": (lambda x: scatter(x).as_strided((3,), (1,), 4) * 1, slice(4, None)),
    "beyond": (lambda x: scatter(x).as_strided((3,), (1,), 6) * 1, slice(4)),
    "twice": (lambda x: scatter(scatter(x))[1:].as_strided((3,), (1,), 2), slice(4, 9)),
    "returned": (lambda x: (scatter(x), scatter(x * 2), scatter(x)[1:]), slice(4, 9)),
    "inside": (lambda x: scatter((x * 2)[3:]).as_strided((5,), (1,), 0), slice(None)),
}


@pytest.mark.parametrize("name", STORAGE)
def test_storage_around_a_tensor(device, name):
    function, part = STORAGE[name]
    check(device, function, lambda: torch.arange(12.0)[part])


def test_a_transpose_of_repeating_strides_is_not_idle(device):
    def function(x, w):
        return F.linear(x, w).select_scatter(x.new_zeros(2), 0, 0).sum()

    x = device.put(torch.tensor([[1.0], [2.0]]))
    w = device.put(torch.ones(2, 1)).requires_grad_()
    (grad,) = torch.autograd.grad(device.compile(function)[0](x, w), w)
    assert grad.flatten().tolist() == [2, 2]


def pointwise(a, b):
    return (
        *(a // b, a // 2, a.copysign(b), a.clamp(b, b + 1), a.xlogy(b), b // a),
        *(a.lerp(b, 0.3), a.addcmul(b, b), 1 - a, a.masked_fill(b > 1, 0), a % b),
        *(F.threshold(a, 1, 0), a.logaddexp(b), a.where(b > 1, b), (a // b).mT, 2**a),
    )


LAYOUTS = {
    "transposed": lambda: (torch.rand(4, 3).T + 0.5, torch.rand(3, 4) + 0.5),
    "broadcast": lambda: (torch.rand(4, 3).T + 0.5, torch.rand(4) + 0.5),
    "permuted": lambda: (
        torch.rand(2, 3, 8).permute(2, 0, 1)[::2],
        torch.rand(4, 2, 3),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_pointwise_results_have_eagers_strides(device, name):
    compiled, reports = device.compile(pointwise, dynamic=name == "broadcast")
    check(device, pointwise, LAYOUTS[name], compiled)
    assert not reports[0].left


def test_an_axis_of_size_one_keeps_its_stride(device):
    def make():
        return torch.randn(2, 4, 1, 3).contiguous(memory_format=torch.channels_last)

    check(device, lambda x: x.clone(), make)


def test_autograd_is_told_of_an_update(device):
    w, a = device.put(torch.ones(3)).requires_grad_(), device.put(torch.ones(3))
    y = (w * a).sum()
    device.compile(lambda a: a.add_(1))[0](a)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


# What another stream or process would write to, or read from, around an event.
MAILBOX = {}


@torch.library.custom_op("fuser_tests::wait", mutates_args=())
def wait() -> None:
    MAILBOX["seen"] = MAILBOX["tensor"].clone()
    MAILBOX["tensor"].data.add_(100)


wait.register_fake(lambda: None)
torch.fx.has_side_effect(torch.ops.fuser_tests.wait.default)


def read_after(x, y):
    b = (x + 1) @ (x + 1)
    torch.ops.fuser_tests.wait.default()
    return b, y + x


def read_before(x, y):
    old = y * 2
    torch.ops.fuser_tests.wait.default()
    return (x @ x) * old + y * 2


def write_before(x, y):
    y.add_(x)
    torch.ops.fuser_tests.wait.default()
    return x * 2


@pytest.mark.parametrize("function", [read_after, read_before, write_before])
def test_nothing_crosses_an_effect(device, function):
    results = []
    for run in (device.compile(function)[0], function):
        x, y = (device.put(torch.ones(2, 2)) for _ in range(2))
        MAILBOX["tensor"] = y
        results.append([*as_list(run(x, y)), y, MAILBOX.pop("seen")])
    torch.testing.assert_close(*results)


def test_pytorchs_random_ops_keep_their_order(device):
    def function(x):
        y = x + 1
        z = y @ y
        first = torch.randperm(4, device=x.device)
        return z, first, y + torch.randperm(4, device=x.device)

    check(device, function, lambda: torch.ones(4, 4))


@pytest.mark.skipif(torch.__version__ >= "2.12", reason="a newer Dynamo keeps it")
def test_a_call_on_a_stream_is_not_traced_away(sim, caplog):
    stream = torch.Stream(device="cpu")

    def function(x):
        stream.synchronize()
        return x + 1

    compiled, reports = sim.compile(function)
    assert compiled(torch.ones(1)).item() == 2
    assert not reports
    assert "calls synchronize() stays with PyTorch" in caplog.text


def fill_slowly(x):
    """Makes `x` all ones, much later, on a stream of its own."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.fill_(1)
    return stream


@pytest.mark.parametrize("how", ["event", "side stream", "wait_stream"])
def test_a_tensor_is_read_after_the_wait(cuda, how):
    event, side = torch.cuda.Event(), torch.cuda.Stream()

    def function(x, y):
        b = (x + 1) @ (x + 1)
        if how == "event":
            event.wait()
        elif how == "side stream":
            event.wait(side)
            torch.cuda.current_stream().wait_stream(side)
        else:
            torch.cuda.current_stream().wait_stream(side)
        return b, y + x

    compiled, _ = cuda.compile(function, fullgraph=False)
    x = torch.zeros(8, 8, device="cuda")
    for _ in range(3):
        y = torch.zeros_like(x)
        event.record(fill_slowly(y))
        if how == "wait_stream":
            side.wait_event(event)
        assert compiled(x, y)[1].sum().item() == y.numel()


def test_an_event_is_recorded_after_the_update(cuda):
    event, side = torch.cuda.Event(), torch.cuda.Stream()

    def function(x, y):
        x.add_(y)
        event.record()
        return y * 2

    compiled, _ = cuda.compile(function, fullgraph=False)
    x, y = torch.zeros(8, device="cuda"), torch.ones(8, device="cuda")
    for count in (1, 2, 3):
        torch.cuda._sleep(200_000_000)
        compiled(x, y)
        with torch.cuda.stream(side):
            event.wait()
            assert x.tolist() == [count] * 8


def test_work_keeps_its_place_on_a_side_stream(cuda):
    side = torch.cuda.Stream()

    def function(x):
        with torch.cuda.stream(side):
            return x * 2

    compiled, _ = cuda.compile(function, fullgraph=False)
    for _ in range(3):
        x = torch.zeros(8, device="cuda")
        side.wait_stream(fill_slowly(x))
        y = compiled(x)
        with torch.cuda.stream(side):
            assert y.tolist() == [2] * 8


def test_control_flow_runs_uncaptured(cuda):
    def function(x):
        return (
            torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x * 2,)) + 1
        )

    torch.compiler.reset()
    compiled = torch.compile(function, backend="fuser", mode="reduce-overhead")
    for sign in (1, -1, 1, -1):
        x = sign * torch.rand(8, device="cuda")
        assert_matches(
            compiled(x), (torch.sin if sign > 0 else torch.cos)(x.double() * 2) + 1
        )
    torch.compiler.reset()


def test_a_scatter_into_an_expanded_tensor_is_dense(device):
    def function(x, y):
        return torch.slice_scatter(x.expand(2, 2, 2), y[:1], 0, 0, 1).sub_(y)

    x, y = device.put(torch.randn(2, 1)), device.put(torch.randn(2, 2, 2).mT)
    result = device.compile(function)[0](x, y)
    torch.testing.assert_close(result, function(x, y), check_stride=True)


@torch.library.custom_op("fuser_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor, by: torch.Tensor) -> None:
    MAILBOX.setdefault("bumped", []).append(x.data_ptr())
    x[1:] += by.flatten()[0]
    x[:1] += by.flatten()[-1]


def bump_twice(cache, x):
    before = cache * 2
    bump(cache, x + 1)
    between = cache.sum()
    bump(cache[:2], x)
    return before, between, cache + x


def bump_and_scale(cache, x):
    bump(cache, x)
    seen = cache.clone()
    cache.mul_(3)
    return seen


def bump_beside_a_copy(cache, x):
    old = cache.clone()
    bump(cache, old)
    return old + cache


def bump_equal_temporaries(cache, x):
    a, b = cache + x, cache + x
    bump(a, x)
    c = a + b
    bump(b, a)
    bump(b, x)
    return a, b, c


@pytest.mark.parametrize(
    "function", [bump_twice, bump_and_scale, bump_beside_a_copy, bump_equal_temporaries]
)
def test_a_custom_op_that_mutates(device, function):
    check(device, function, lambda: [torch.randn(4, 3), torch.randn(3)])


def test_a_custom_op_gets_the_input_that_it_mutates(device):
    cache, x = device.put(torch.randn(4, 3)), device.put(torch.randn(3))
    MAILBOX["bumped"] = []
    device.compile(bump_twice)[0](cache, x)
    assert MAILBOX["bumped"] == [cache.data_ptr()] * 2


@pytest.mark.parametrize(
    ("function", "shape", "strides"),
    [
        (lambda x: (x * 3).zero_().add_(1), (2, 3), (1, 2)),
        (torch.neg, (2, 2, 1), (2, 0, 4)),
        (torch.clone, (2, 2, 2, 1), (1, 4, 0, 2)),
        (lambda x: torch.slice_scatter(x, x[::2], step=2) + 1, (2, 0, 2), (9, 2, 0)),
    ],
)
def test_the_strides_of_results_of_rare_layouts(device, function, shape, strides):
    x = device.put(torch.randn(16)).as_strided(shape, strides)
    result, expected = device.compile(function)[0](x), function(x)
    assert torch.equal(result, expected)
    assert not x.numel() or result.squeeze().stride() == expected.squeeze().stride()


def test_a_gradient_needs_the_old_values_of_an_updated_input(device):
    def function(x):
        y = x.relu()
        x.mul_(2)
        return 1 / (y + 1)

    x, gradients = device.put(torch.randn(4, 3)).requires_grad_(), []
    for run in (device.compile(function)[0], function):
        gradients += torch.autograd.grad(run(x.clone()).sum(), x)
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("updates", [False, True])
def test_overlapping_inputs_whose_sizes_change(device, updates):
    def function(whole, part):
        doubled = whole * 2
        if updates:
            part[part > -2] = 0.7
        return doubled

    compiled, reports = device.compile(function, dynamic=None)
    for shape in [(4, 4, 3), (5, 5, 4)]:
        x = device.put(torch.randn(shape)).requires_grad_()
        ours, theirs = x.clone(), x.clone()
        result = compiled(ours, ours[..., 1::2])
        assert torch.equal(result, function(theirs, theirs[..., 1::2]))
        assert torch.equal(ours, theirs)
    assert [x.kind for x in reports].count("forward") == (1 if updates else 2)
