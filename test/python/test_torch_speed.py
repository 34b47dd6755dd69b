# What a training step's speed under torch.compile rests on, without timing it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import pytest
import torch
import torch.nn.functional as F
from fuser._private.torch_backend import masked_attention, matmuls
from support import assert_matches, define, needs_torch, widen
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class Products(TorchDispatchMode):
    """Records the operands and the result of each matrix product."""

    def __init__(self):
        super().__init__()
        self.matrices = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if op.overloadpacket in (aten.mm, aten.addmm):
            self.matrices += [x for x in (*args, result) if getattr(x, "ndim", 0) == 2]
        return result

    @classmethod
    def ignore_compile_internals(cls):
        return True


def small_integers(*shape):
    """Their products and sums are exact in bfloat16."""
    return torch.randint(-2, 3, shape).bfloat16()


@pytest.mark.parametrize("transposed", [False, True])
@needs_torch("2.11", "an older Dynamo runs no graph under a dispatch mode")
def test_odd_products_are_padded(device, monkeypatch, transposed):
    monkeypatch.setattr(matmuls, "_LEAST_INTENSITY", 0)
    monkeypatch.setattr(matmuls, "_LEAST_MULTIPLICATIONS", 0)
    weight = small_integers(9, 13).T if transposed else small_integers(13, 9)
    inputs = small_integers(11, 9), weight, small_integers(13)
    grad = small_integers(11, 13)

    def step(function, convert):
        leaves = [convert(x).detach().requires_grad_() for x in inputs]
        y = function(*leaves)
        return y, *torch.autograd.grad(y, leaves, convert(grad))

    compiled, _ = device.compile(lambda x, w, b: F.linear(x, w, b))
    step(compiled, device.put)
    with Products() as products:
        results = step(compiled, device.put)
    assert len(products.matrices) == 9
    assert all(max(x.stride()) % 8 == 0 for x in products.matrices)
    for got, want in zip(results, step(F.linear, torch.Tensor.double), strict=True):
        assert torch.equal(got.cpu().double(), want)
        assert got.stride() == want.stride()


def test_small_products_are_not_padded(sim):
    compiled, reports = sim.compile(lambda x, y: x @ y)
    compiled(small_integers(11, 9), small_integers(9, 13))
    assert not reports[0].fusions


def test_a_weight_gradient_is_rounded_before_it_is_widened(device):
    x, weight = (device.put(torch.randint(-30, 30, (64, 64))) for _ in range(2))
    x, weight = x.bfloat16(), weight.float().requires_grad_()
    compiled, _ = device.compile(lambda x, w: F.linear(x, w.bfloat16()))
    (grad,) = torch.autograd.grad(compiled(x, weight), weight, x)
    assert torch.equal(grad, (x.double().T @ x.double()).bfloat16().float())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_gradient_of_cross_entropy_is_pointwise(sim, dtype):
    x = torch.randn(4, 40, dtype=dtype, requires_grad=True)
    labels = torch.tensor([39, -100, 0, 7])
    compiled, reports = sim.compile(lambda x, labels: F.cross_entropy(x, labels))
    (grad,) = torch.autograd.grad(compiled(x, labels), x)
    logarithms = x.detach().double().log_softmax(1).to(dtype).double()
    errors = logarithms.exp() - (labels[:, None] == torch.arange(40)).double()
    share = torch.tensor(1 / 3, dtype=dtype).item()
    assert_matches(grad, errors * share * (labels[:, None] >= 0))
    assert aten.sum.dim_IntList not in reports[1].fused


def test_a_one_hot_sum_misses_an_index_out_of_range(sim):
    def function(index, x):
        hits = torch.arange(5) == index
        varied = torch.where(hits, x * torch.arange(5), 0)
        return torch.where(hits, x, 0).sum(1, True), varied.sum(1, True)

    inputs = torch.tensor([[-1], [0], [4], [5]]), torch.randn(4, 1)
    compiled, reports = sim.compile(function)
    assert all(map(torch.equal, compiled(*inputs), function(*inputs)))
    assert reports[0].fused.count(aten.sum.dim_IntList) == 1


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(32)
        self.up, self.down = torch.nn.Linear(32, 64), torch.nn.Linear(64, 32)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(self.norm(x))))


def step_of(sim, depth):
    """The launches, the bytes saved for the backward pass, and the compilations."""
    model = torch.nn.Sequential(*(Block() for _ in range(depth)))
    parameters = {p.data_ptr() for p in model.parameters()}
    saved = {}

    def save(x):
        if x.data_ptr() not in parameters:
            saved[x.data_ptr()] = x.nbytes
        return x

    fuser.clear_cache()
    before = fuser.cache_info()
    with fuser.Simulator(traffic=True) as simulator:
        with torch.autograd.graph.saved_tensors_hooks(save, lambda x: x):
            y = sim.compile(model)[0](torch.randn(2, 8, 32, requires_grad=True))
        y.backward(torch.ones_like(y))
    after = fuser.cache_info()
    launches = len({entry.launch for entry in simulator.traffic})
    # Every call finds its kernels ready.
    assert after.hits - before.hits >= launches - 2
    return launches, sum(saved.values()), after.variants


def test_what_one_more_layer_costs(sim):
    shallow, deep = step_of(sim, 3), step_of(sim, 4)
    launches, saved, variants = (b - a for a, b in zip(shallow, deep))
    # A norm and an activation in each pass, which take in the biases' gradients.
    assert launches == 4
    # For each of 16 rows: the norm's input, statistics and result, and GELU's two.
    assert saved == 16 * (32 + 2 + 32 + 2 * 64) * 4
    assert variants == 0


def test_fusions_that_differ_in_a_constant_are_not_shared(sim):
    def function(x):
        results = []
        for factor in (0.0, -0.0, 1, 2):
            x = x.flip(0).digamma()
            results.append(x * factor)
            x = x.abs() + 1
        return results

    x = torch.rand(3) + 2
    for got, want in zip(sim.compile(function)[0](x), function(x), strict=True):
        assert_matches(got, want.double())
        assert torch.equal(got.signbit(), want.signbit())


def test_layers_that_share_a_fusion_draw_their_own_numbers(device):
    def function(x):
        masks = []
        for _ in range(3):
            masks.append(torch.rand_like(x) < x * 0 + 0.5)
            x = (masks[-1] + 1.0).digamma()
        return masks

    compiled, reports = device.compile(function)
    masks = compiled(device.put(torch.ones(100)))
    assert len({tuple(mask.tolist()) for mask in masks}) == 3
    assert len(set(reports[0].fusions)) < len(reports[0].fusions)


@pytest.mark.parametrize("is_training", [False, True])
def test_equal_ops_run_once(sim, is_training):
    def function(x):
        noise = torch.rand_like(x) - torch.rand_like(x)
        return x.digamma() * x.digamma(), x.polygamma(1), x.polygamma(1), noise

    x = (torch.rand(5) + 2).requires_grad_(is_training)
    compiled, reports = sim.compile(function)
    square, first, second, noise = compiled(x)
    assert_matches(square.detach(), x.detach().double().digamma() ** 2)
    assert [op for op, _ in reports[0].left].count(aten.digamma.default) == 1
    assert first.data_ptr() != second.data_ptr()
    assert noise.all()


def test_the_first_product_does_not_wait_for_later_casts(sim):
    def function(x, *weights):
        y = x.sin().double()
        for weight in weights:
            y = y @ weight.double()
        return y, x.cos()

    compiled, reports = sim.compile(function)
    compiled(torch.ones(2, 2), *torch.ones(3, 2, 2))
    assert ["ops.sin" in str(fd) for fd in reports[0].fusions].index(True) <= 1


class Allocations(TorchDispatchMode):
    """Records the size of each tensor that PyTorch fills."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if op.overloadpacket in (aten.zeros, aten.zero_):
            self.sizes.append(result.numel())
        return result

    @classmethod
    def ignore_compile_internals(cls):
        return True


@pytest.mark.parametrize("used", [[0], [1], [0, 1], [0, 2]], ids=str)
@needs_torch("2.11", "an older Dynamo runs no graph under a dispatch mode")
def test_unused_outputs_cost_no_zeros(device, used):
    def model(x, w):
        logits = x @ w
        return logits.logsumexp(1).mean(), logits, x @ x.T

    def gradients(function, *inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        outputs = function(*leaves)
        loss = sum(outputs[n].square().sum() for n in used)
        return torch.autograd.grad(loss, leaves)

    x, w = torch.randn(5, 4), torch.randn(4, 40)
    compiled, _ = device.compile(model)
    gradients(compiled, device.put(x), device.put(w))
    with Allocations() as filled:
        found = gradients(compiled, device.put(x), device.put(w))
    assert 5 * 40 not in filled.sizes and filled.sizes
    for got, want in zip(found, gradients(model, x.double(), w.double())):
        assert_matches(got, want, 20)


def test_a_later_fusion_repeats_cheap_ops(device):
    def function(x, scale, w):
        wide = x.float() * scale
        return wide + wide.sum(1, keepdim=True) @ w

    x, scale, w = torch.randn(64, 32).bfloat16(), torch.randn(32), torch.randn(1, 32)
    compiled, reports = device.compile(function)
    got = compiled(*map(device.put, (x, scale, w)))
    assert_matches(got, function(x, scale.double(), w.double()), 20)
    assert [str(fd).count("add_output") for fd in reports[0].fusions] == [1, 1]


def awkward_masks():
    """Each is not contiguous along the keys, and masks the whole of some rows."""
    rows = torch.arange(24).view(1, 1, 24, 1) % 7 > 0
    biases = torch.randn(24, 24, 2).bfloat16()
    biases[3], biases[4, :9] = -torch.inf, -torch.inf
    biases[5], biases[6, 2:] = (torch.finfo(biases.dtype).min,) * 2
    return rows.expand(3, 1, 24, 24), biases.permute(2, 0, 1)[None]


@pytest.mark.parametrize("kind", [0, 1], ids=["expanded", "transposed"])
def test_attention_with_an_awkward_mask_is_fused(device, kind):
    mask, qkv = awkward_masks()[kind], torch.randn(3, 3, 2, 24, 16).bfloat16()
    function = F.scaled_dot_product_attention
    # The CPU's kernel takes such masks, so the backend leaves them as they are.
    attend = masked_attention.attend if device.name == "sim" else function
    compiled, reports = device.compile(lambda *args: attend(*args))
    leaves, exact = device.put(qkv).requires_grad_(), qkv.double().requires_grad_()
    got = compiled(*leaves, device.put(mask))
    with sdpa_kernel(SDPBackend.MATH):
        want = function(*exact, widen(mask))
    assert got.stride() == want.stride()
    assert (got.cpu() - want).abs().max() < 2**-6 * want.abs().max()
    # A row that is all the least number has no gradient to agree on.
    (got_grad,), (want_grad,) = (
        torch.autograd.grad(y[:, :, torch.arange(24) != 5].square().sum(), x)
        for y, x in ((got, leaves), (want, exact))
    )
    assert (got_grad.cpu() - want_grad).norm() < 2**-5 * want_grad.norm()
    assert not any(op is aten.bmm.default for r in reports for op, _ in r.left)


@pytest.mark.parametrize("has_sum", [False, True])
def test_a_widened_result_is_stored_in_whole_sectors(has_sum):
    """Two stores of half a sector each take 1.6 times as long as two of whole ones."""

    def build(ops, x):
        wide = ops.cast(x, fuser.DataType.Float)
        return (wide, ops.sum(wide, [0])) if has_sum else wide

    x = torch.empty(32000, 1024, dtype=torch.bfloat16)
    plan = define(build, x, static=True).explain([x], chip="sm_90")
    assert "lanes=4" in plan.segments[0]["heuristics"]


@needs_torch("2.11", "an older Dynamo runs no graph under a dispatch mode")
def test_the_gradient_of_a_weight_frees_the_input_first(device):
    x, weight, grad = (
        small_integers(96, 32),
        small_integers(16, 32),
        small_integers(96, 16),
    )
    leaves = [device.put(t).requires_grad_() for t in (x, weight)]
    y = device.compile(lambda x, w: F.linear(x, w))[0](*leaves)
    with Products() as products:
        found = torch.autograd.grad(y, leaves, device.put(grad))
    assert [t.shape for t in products.matrices[2::3]] == [(16, 32), (96, 32)]
    for got, want in zip(
        found, (grad.double() @ weight.double(), grad.double().T @ x.double())
    ):
        assert torch.equal(got.cpu().double(), want)
