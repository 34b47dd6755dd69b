# torch.compile(backend="fuser") on small functions, forward and backward.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import gc

import pytest
import torch
import torch.nn.functional as F
from support import as_list, assert_matches, widen
from torch.utils.checkpoint import checkpoint


def check(device, function, *inputs, backward=True, scale=4, **options):
    """Compares outputs, gradients and strides with eager PyTorch in float64."""
    compiled, reports = device.compile(function, **options)
    results = []
    for run, convert in ((function, widen), (compiled, device.put)):
        leaves = [convert(x.clone()) for x in inputs]
        wanted = [
            x.requires_grad_() for x in leaves if backward and x.is_floating_point()
        ]
        outputs = as_list(run(*leaves))
        if wanted:
            loss = sum((y * y.detach().cos()).sum() for y in outputs if y.requires_grad)
            outputs += torch.autograd.grad(loss, wanted)
        results.append([y.detach() for y in outputs + leaves])
    for want, got in zip(*results, strict=True):
        assert_matches(got, want, scale)
    return reports


def left(reports):
    return {str(op).split(".")[1] for report in reports for op, _ in report.left}


LABELS = torch.tensor([1, 0, -100, 5])
# Each takes two [4, 6] tensors.
FUNCTIONS = {
    "activations": lambda x, y: (
        F.gelu(x) + F.gelu(y, approximate="tanh") + F.silu(x) * F.relu(y) + x.tanh(),
        F.leaky_relu(x) + F.softplus(y) + F.elu(x) + F.hardswish(y) + x.sigmoid(),
    ),
    "arithmetic": lambda x, y: (
        torch.add(x, y, alpha=2).clamp(-1, 1) / (2 + y.sin()) + (1 - x) ** 3,
        torch.where(x > y, x, 0.5).masked_fill(y < 0, 2)
        + x.div(0.3, rounding_mode="floor"),
    ),
    "norms": lambda x, y: (
        F.layer_norm(x, [6], y[0], y[1]),
        F.rms_norm(x, [6], y[2]),
        F.group_norm(x.view(2, 6, 2), 2, y[0], y[1]),
        F.batch_norm(x, None, None, y[2], y[3], training=True),
    ),
    "softmax": lambda x, y: (x.softmax(-1) * y.log_softmax(0), x.logsumexp(1)),
    "cross_entropy": lambda x, y: (
        F.cross_entropy(x, LABELS.to(x.device)),
        F.cross_entropy(y, LABELS.to(x.device), x[0].detach().abs(), reduction="none"),
    ),
    "reductions": lambda x, y: (
        x.mean(0) + y.var(0) + x.amax(0) + y.std() + x.norm(),
        *x.max(1),
        y.argmin(),
        (x > 0).any(1),
        x.cumsum(1),
    ),
    "shapes": lambda x, y: (
        torch.cat([(x + 1).chunk(2, 1)[1], -y.T.reshape(4, 6)[:, :2]], 1).flip(0) * 2,
        F.pad(torch.stack([x, y]).exp().unbind(1)[2], [1, 2]).repeat(2, 1).tril(),
    ),
    "layer_norms": lambda x, y: (
        F.layer_norm(x, [6]),
        F.layer_norm(x, [4, 6], y),
        F.layer_norm(x.T.view(3, 2, 4), [2, 4], bias=y[:2, :4]),
    ),
    "order": lambda x, y: (*(x * 2).topk(3), *(y + 1).sort(0, descending=True)),
    "sources": lambda x, y: (
        x * torch.arange(2, 14, 2, device=x.device) + torch.ones_like(y) * y
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_fuse_whole(device, name):
    reports = check(
        device, FUNCTIONS[name], torch.randn(4, 6), torch.randn(4, 6), scale=20
    )
    assert [report.kind for report in reports] == ["forward", "backward"]
    assert left(reports) <= {"_to_copy", "lift_fresh_copy"}


def test_integer_indices_fuse(device):
    def function(x, rows, columns):
        return x[rows] + 1, x[:, rows, columns[:, None]] * 2, x[rows, :, rows]

    inputs = torch.randn(3, 4, 5), torch.tensor([2, -3, 0]), torch.tensor([4, -1]).int()
    for dynamic in (False, True):
        (report,) = check(device, function, *inputs, backward=False, dynamic=dynamic)
        assert not report.left


def test_the_rest_is_left_to_pytorch_with_a_reason(device):
    def function(x, w):
        hidden = x.exp()
        return (hidden @ w).relu().digamma().clamp(-3, 3) + hidden

    (report,) = check(
        device, function, torch.randn(3, 4), torch.rand(4, 4), backward=False
    )
    assert left([report]) == {"mm", "digamma"}
    assert len(report.fusions) == 3
    assert "1 x aten.mm.default: Fuser has no such op" in str(report)


def test_cpu_graphs_stay_with_pytorch():
    reports, x = [], torch.randn(3)
    compiled = torch.compile(
        lambda x: x + 1, backend="fuser", options={"report": reports.append}
    )
    assert torch.equal(compiled(x), x + 1)
    assert [(len(report.fusions), len(report.left)) for report in reports] == [(0, 1)]


def test_an_unknown_option_is_an_error():
    compiled = torch.compile(torch.sin, backend="fuser", options={"devise": "sim"})
    with pytest.raises(Exception, match="unknown option 'devise'; try device"):
        compiled(torch.ones(1))


def test_dynamic_shapes_compile_once(device):
    def function(x, w):
        y = F.layer_norm(x, w.shape, w).flatten(0, 1)[1:] * x.shape[0]
        return y.softmax(-1) + torch.arange(y.shape[0], device=x.device)[:, None]

    compiled, reports = device.compile(function, dynamic=True)
    for shape in ((2, 3, 8), (5, 7, 12)):
        x, w = torch.randn(shape), torch.randn(shape[-1])
        leaf, wide = (
            device.put(x).requires_grad_(),
            x.detach().double().requires_grad_(),
        )
        got, want = compiled(leaf, device.put(w)), function(wide, w.double())
        assert_matches(got, want, scale=4)
        grads = (
            torch.autograd.grad(y[:, 0].sum(), t)[0]
            for y, t in ((got, leaf), (want, wide))
        )
        assert_matches(*grads, scale=10)
    assert (len(reports), left(reports)) == (2, set())


def test_outputs_have_eagers_strides_and_their_own_memory(device):
    def function(x):
        zeros = torch.zeros_like(x), torch.zeros_like(x)
        return x + 1, x.contiguous(), x.clone(), (x * 2).transpose(0, 1), *zeros, x + 1

    x = device.put(torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last))
    outputs = device.compile(function)[0](x)
    for got, want in zip(outputs, function(x), strict=True):
        assert torch.equal(got, want)
        assert got.stride() == want.stride()
    assert len({y.data_ptr() for y in (x, *outputs)}) == len(outputs) + 1


def test_updates_in_place(device):
    def function(x, y, z):
        old = x @ x
        x.add_(x.T.clone())
        y[1:3].mul_(y[0])
        z[:, 2] = old[0]
        return old + x, z.sum()

    (report,) = check(device, function, *torch.randn(3, 5, 5), backward=False)
    assert left([report]) == {"mm"}


def test_autocast(device):
    def function(x, w):
        with torch.autocast(x.device.type, torch.bfloat16):
            return F.gelu(F.linear(x, w))

    x, w = (device.put(torch.randint(-3, 4, (8, 8)) / 4) for _ in range(2))
    y = device.compile(function)[0](x, w)
    assert y.dtype is torch.bfloat16
    assert_matches(y, F.gelu(F.linear(x.double(), w.double())))


def native_dropout(x):
    return torch.native_dropout(x * 1, 0.25, True)[0]


@pytest.mark.parametrize("where", ["nowhere", "inside", "outside"])
def test_dropout_and_checkpointing(device, where):
    def checkpointed(function):
        return lambda x: checkpoint(lambda x: function(x) * x, x, use_reentrant=False)

    function = checkpointed(native_dropout) if where == "inside" else native_dropout
    compiled, reports = device.compile(function)
    compiled = checkpointed(compiled) if where == "outside" else compiled
    x, outputs = device.put(torch.ones(4000)).requires_grad_(), []
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        outputs.append(compiled(x))
        (grad,) = torch.autograd.grad(outputs[-1].sum(), x)
        assert_matches(grad, outputs[-1].double() * (1 if where == "nowhere" else 2))
    assert outputs[0].unique().tolist() == pytest.approx([0, 4 / 3])
    assert outputs[0].mean().item() == pytest.approx(1, abs=0.05)
    assert torch.equal(outputs[0], outputs[2])
    assert not torch.equal(outputs[0], outputs[1])
    assert where == "inside" or not left(reports)


@pytest.mark.parametrize("foreach", [False, True])
def test_an_adamw_step(device, foreach):
    start = [torch.randn(5, 3), torch.randn(7)]
    ours = [device.put(x.clone()).requires_grad_() for x in start]
    theirs = [x.double().requires_grad_() for x in start]
    optimizers = [torch.optim.AdamW(p, lr=0.1, foreach=foreach) for p in (ours, theirs)]
    step, reports = device.compile(lambda: optimizers[0].step(), fullgraph=False)
    for _ in range(3):
        for a, b in zip(ours, theirs):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.cpu().double()
        step()
        optimizers[1].step()
    for a, b in zip(ours, theirs):
        assert_matches(a.detach(), b.detach(), scale=4)
    assert not left(reports)
    assert 0 < len(reports[-1].fusions) <= len(ours)


def test_ops_on_lists_of_tensors(device):
    def function(*tensors):
        norms = torch._foreach_norm(tensors, 2, tensors[0].dtype)
        scales = torch._foreach_pow(0.9, norms)
        return torch._foreach_addcdiv(tensors, tensors, scales, [2, 3])

    reports = check(device, function, torch.randn(3), torch.randn(2, 2), backward=False)
    assert not left(reports)


def test_reduce_overhead_replays_cuda_graphs(cuda):
    from torch._inductor import cudagraph_trees

    torch.compiler.reset()
    model = torch.nn.Sequential(
        torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.Dropout()
    )
    compiled, masks = (
        torch.compile(model.cuda(), backend="fuser", mode="reduce-overhead"),
        set(),
    )
    for _ in range(5):
        x = torch.randn(512, 64, device="cuda")
        y = compiled(x)
        grads = torch.autograd.grad(y.square().mean(), list(model.parameters()))
        want = model[:2](x) * (y != 0) * 2
        expected = torch.autograd.grad(want.square().mean(), list(model.parameters()))
        for got, reference in zip((y, *grads), (want, *expected)):
            assert_matches(got.detach(), reference.detach(), scale=4)
        masks.add(tuple(y[0].eq(0).tolist()))
        del y, grads, got
    assert len(masks) == 5
    assert list(cudagraph_trees.get_manager(0).get_roots())
    torch.compiler.reset()


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was(sim, is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    gc.freeze()
    try:
        check(sim, lambda x: x.sin(), torch.randn(3))
        assert gc.isenabled() == is_enabled
        assert gc.get_freeze_count() > 10_000
    finally:
        gc.unfreeze()
        gc.enable()
