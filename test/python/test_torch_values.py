# torch.compile gives the bits that eager PyTorch gives on CUDA.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math

import pytest
import torch
import torch.nn.functional as F
from fuser._private.torch_backend import registry
from support import as_list, assert_matches
from torch.utils.checkpoint import checkpoint

aten = torch.ops.aten
FLOATS = [torch.float32, torch.bfloat16, torch.float16]
SPECIAL = [0.0, -0.0, 0.1, 0.7, -0.7, 1, 3, 300, 6e4, 1e-7, math.inf, math.nan]


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def differing(got, want):
    """The elements whose bits differ. All NaNs count as one."""
    got, want = got.detach().cpu(), want.detach().cpu()
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if not got.is_floating_point():
        return got != want
    got, want = got.double(), want.double()
    is_same = (got == want) & (got.signbit() == want.signbit())
    return ~(is_same | got.isnan() & want.isnan())


def assert_same_bits(got, want):
    for a, b in zip(as_list(got), as_list(want), strict=True):
        assert not differing(a, b).any(), (a, b)


def operands(dtype, count):
    """Three vectors, of which the first two begin with each pair of special values."""
    special = torch.tensor(SPECIAL)
    x, y, z = torch.randn(3, count) * 4 ** torch.randn(3, count)
    x[: len(SPECIAL) ** 2], y[: len(SPECIAL) ** 2] = torch.cartesian_prod(
        special, special
    ).T
    return [v.to(dtype) for v in (x, y, z)]


def fma(a, b, c):
    """In float32. A float64 holds the product exactly."""
    a, b, c = (torch.as_tensor(v).float().double() for v in (a, b, c))
    return (a * b + c).float()


def lerp(x, y, weight):
    weight, gap = torch.as_tensor(weight).float(), y.float() - x.float()
    return fma(gap, weight, x).where(weight.abs() < 0.5, fma(gap, weight - 1, y))


def like(x, number):
    return x.new_full((), number)


def wide(x):
    return x.new_full((), 0.1, dtype=torch.float64)


# Each name maps to an expression of three vectors. Where the CPU computes it otherwise
# than CUDA does, a formula follows, whose result is then rounded to the vectors' type.
ARITHMETIC = {
    "chain": lambda x, y, z: ((x + y) * z - x) / y + z * x,
    "difference of products": lambda x, y, z: x * y - z * y,
    "root": (
        lambda x, y, z: (x * x + y * y).sqrt(),
        lambda x, y, z: (x * x + y * y).double().sqrt().float(),
    ),
    "reciprocal": lambda x, y, z: (x + z).reciprocal() * y,
    "scalar over tensor": lambda x, y, z: 0.3 / x,
    "overflow": lambda x, y, z: (x * x).isinf(),
    "nan_to_num": lambda x, y, z: (x * x).nan_to_num(),
    "remainders": lambda x, y, z: x % y + z.fmod(y),
    "truncated quotient": lambda x, y, z: x.div(y, rounding_mode="trunc"),
    "square": lambda x, y, z: x**2 + y,
    "cube": (lambda x, y, z: x**3, lambda x, y, z: x * x * x),
    "inverse square": (lambda x, y, z: x**-2, lambda x, y, z: (x * x).reciprocal()),
    "inverse": lambda x, y, z: x**-1,
}
SCALARS = {
    "plus": (lambda x, y, z: x + 0.1, lambda x, y, z: x.float() + 0.1),
    "minus": (lambda x, y, z: x - 1001, lambda x, y, z: x.float() - 1001),
    "from": (lambda x, y, z: 0.3 - x, lambda x, y, z: 0.3 - x.float()),
    "times": (lambda x, y, z: x * 0.1, lambda x, y, z: x.float() * 0.1),
    "over 3": (lambda x, y, z: x / 3, lambda x, y, z: x.float() * (1 / 3)),
    "over 0.9": (lambda x, y, z: x / 0.9, lambda x, y, z: x.float() * (1 / 0.9)),
    "over 0.001": (lambda x, y, z: x / 0.001, lambda x, y, z: x.float() * 1000),
    "over 0": lambda x, y, z: x / 0,
    "dividend": (lambda x, y, z: torch.div(0.3, x), lambda x, y, z: like(x, 0.3) / x),
    "truncated": (
        lambda x, y, z: x.div(0.7, rounding_mode="trunc"),
        lambda x, y, z: (x.float() * torch.tensor(0.7).reciprocal()).trunc(),
    ),
    "modulo": lambda x, y, z: x % 0.7,
    "fmod": lambda x, y, z: x.fmod(0.7),
    "without axes": (lambda x, y, z: x * wide(x), lambda x, y, z: x * like(x, 0.1)),
    "over one without axes": (
        lambda x, y, z: x / wide(x),
        lambda x, y, z: x / torch.full_like(x, 0.1),
    ),
}
COMPARISONS = {
    "equal": lambda x, y, z: x == 0.1,
    "at most": lambda x, y, z: x <= 0.1,
    "less": lambda x, y, z: x < 0.7,
    "equal without axes": lambda x, y, z: x == wide(x),
    "of a sum": lambda x, y, z: x + y > x,
    "clamp": lambda x, y, z: x.clamp(-0.7, 0.1) * z,
    "hardshrink": lambda x, y, z: F.hardshrink(x, 0.1),
    "threshold": (
        lambda x, y, z: F.threshold(x, 0.1, 0.3) * z,
        lambda x, y, z: torch.where(x <= like(x, 0.1), like(x, 0.3), x) * z,
    ),
    "masked_fill": lambda x, y, z: x.masked_fill(y > 0, 0.1) * z,
    "where": lambda x, y, z: torch.where(y > 0, x, 0.1) * z,
    "leaky_relu": lambda x, y, z: F.leaky_relu(x, 0.1) * z,
}
MULTIPLY_ADDS = {
    "alpha": (lambda x, y, z: x.add(y, alpha=0.3), lambda x, y, z: fma(y, 0.3, x)),
    "sub": (lambda x, y, z: x.sub(y, alpha=3), lambda x, y, z: fma(y, -3, x)),
    "rsub": (
        lambda x, y, z: torch.rsub(x, 0.1, alpha=3),
        lambda x, y, z: fma(x, -3, 0.1),
    ),
    "addcmul": (lambda x, y, z: z.addcmul(x, y), lambda x, y, z: fma(x, y, z)),
    "scaled addcmul": (
        lambda x, y, z: z.addcmul(x, y, value=0.3),
        lambda x, y, z: fma(x.float() * y, 0.3, z),
    ),
    "addcdiv": (
        lambda x, y, z: z.addcdiv(x, y, value=0.3),
        lambda x, y, z: fma(x.float() / y, 0.3, z),
    ),
    "lerp near": (lambda x, y, z: x.lerp(y, 0.1), lambda x, y, z: lerp(x, y, 0.1)),
    "lerp far": (lambda x, y, z: x.lerp(y, 0.9), lambda x, y, z: lerp(x, y, 0.9)),
    "lerp": (lambda x, y, z: x.lerp(y, z), lerp),
}
LISTS = {
    "add": (
        lambda x, y, z: torch._foreach_add([x], [y], alpha=0.3)[0],
        lambda x, y, z: fma(y, 0.3, x),
    ),
    "mul": (
        lambda x, y, z: torch._foreach_mul([x], 0.1)[0],
        lambda x, y, z: x.float() * 0.1,
    ),
    "div": (
        lambda x, y, z: torch._foreach_div([x], 0.9)[0],
        lambda x, y, z: x.float() * (1 / 0.9),
    ),
    "div by a list": (
        lambda x, y, z: torch._foreach_div([x], [0.9])[0],
        lambda x, y, z: x.float() / torch.full(x.shape, 0.9),
    ),
    "addcmul": (
        lambda x, y, z: torch._foreach_addcmul([z], [x], [y], 0.3)[0],
        lambda x, y, z: fma(x.float() * y, 0.3, z),
    ),
    "addcdiv": (
        lambda x, y, z: torch._foreach_addcdiv([z], [x], [y], [0.3])[0],
        lambda x, y, z: fma(x.float() / y, 0.3, z),
    ),
    "lerp": (
        lambda x, y, z: torch._foreach_lerp([x], [y], 0.1)[0],
        lambda x, y, z: lerp(x, y, 0.1),
    ),
}


def integers(x):
    return (x.float().nan_to_num(0, 0, 0).clamp(-1e4, 1e4) * 99).long()


CONVERSIONS = {
    "there and back": lambda x, y, z: (x * y).bfloat16().float() + (x * y).half(),
    "widened product": lambda x, y, z: (x * y).double() + z,
    "plus integers": lambda x, y, z: x + integers(y),
    "equal to integers": lambda x, y, z: integers(y).to(x.dtype) == integers(y),
    "quotient of integers": lambda x, y, z: integers(x) / integers(y),
    "bytes": lambda x, y, z: integers(x).byte() < 300,
    "e4m3": lambda x, y, z: (x * 100).to(torch.float8_e4m3fn).float(),
    "e5m2": lambda x, y, z: (x * 100).to(torch.float8_e5m2).float(),
}
# These have no short formula, or no meaning on the simulator.
ONLY_ON_CUDA = {
    "floored": lambda x, y, z: x // y,
    "floored by a scalar": lambda x, y, z: x // 0.7,
    "arange": lambda x, y, z: torch.arange(
        0.3, 99, 0.7, dtype=x.dtype, device=x.device
    ),
    "times a host tensor": lambda x, y, z: x * torch.tensor(0.1),
    "over a host tensor": lambda x, y, z: x / torch.tensor(0.9),
    "equal to a host tensor": lambda x, y, z: x == torch.tensor(0.1),
}
GROUPS = {
    "arithmetic": ARITHMETIC,
    "scalars": SCALARS,
    "comparisons": COMPARISONS,
    "multiply_adds": MULTIPLY_ADDS,
    "lists": LISTS,
    "conversions": CONVERSIONS,
}


def mismatches(device, cases, dtype, count):
    """A line for each of the cases, all compiled together, that has other bits."""
    pairs = [
        case if isinstance(case, tuple) else (case, None) for case in cases.values()
    ]
    inputs = [device.put(x) for x in operands(dtype, count)]
    compiled, reports = device.compile(lambda *xs: [f(*xs) for f, _ in pairs])
    lines = []
    for name, (function, formula), got in zip(cases, pairs, compiled(*inputs)):
        has_formula = formula and device.name == "sim"
        want = formula(*inputs).to(dtype) if has_formula else function(*inputs)
        if len(wrong := differing(got, want).nonzero()):
            i = wrong[0].item()
            lines.append(
                f"{name} in {dtype}: {len(wrong)} differ, such as {got[i].item()!r} for "
                f"{want[i].item()!r} from {[x[i].item() for x in inputs]}"
            )
    left = [pair for pair in reports[0].left if "does not run on" not in pair[1]]
    return lines + [f"{op} is left to PyTorch: {why}" for op, why in left]


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("group", GROUPS)
def test_bits_follow_the_formulas(sim, group, dtype):
    assert not (lines := mismatches(sim, GROUPS[group], dtype, 400)), "\n".join(lines)


def test_bits_are_those_of_eager(cuda):
    lines = [
        line
        for cases in (*GROUPS.values(), ONLY_ON_CUDA)
        for dtype in FLOATS
        for line in mismatches(cuda, cases, dtype, 2**16)
    ]
    assert not lines, "\n".join(lines)


def test_floored_quotients(sim):
    x, y, _ = operands(torch.float32, 400)
    assert_same_bits(sim.compile(lambda x, y: x // y)[0](x, y), x // y)
    x = torch.arange(-40, 40) / 4
    assert_same_bits(sim.compile(lambda x: x // 0.75)[0](x), x // 0.75)


def test_scalars_that_vary_between_calls(device):
    def function(x, s, n):
        return x * s, x / s, x == s, x * n, x / n, x >= n, x.add(x, alpha=n)

    compiled, reports = device.compile(function, dynamic=True)
    for dtype in (torch.bfloat16, torch.float32):
        x = operands(dtype, 200)[0]
        for s, n in ((0.1, 301), (0.001, 7)):
            y = x.float()
            terms = y * s, y * (1 / s), y * n, y * (1 / n), fma(y, n, y)
            a, b, c, d, e = (term.to(dtype) for term in terms)
            want = a, b, x == s, c, d, x >= n, e
            assert_same_bits(compiled(device.put(x), s, n), want)
    assert len(reports) == 2


def gradient(function, x, *others):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x, *others).sum(), x)[0]


def test_a_recomputed_value_equals_its_saved_maximum(device):
    def function(x, w, b):
        return F.silu(x * w + b).amax(1)

    inputs = [device.put(torch.randn(shape)) for shape in ((32, 64), 64, 64)]
    got = gradient(device.compile(function)[0], *inputs)
    assert_matches(got, gradient(function, *(x.double() for x in inputs)))


def test_a_recomputed_quotient_has_the_forward_divisor(device):
    compiled, _ = device.compile(lambda x, s: (x / s * s).amax(1), dynamic=True)
    for dtype in (torch.float32, torch.bfloat16):
        x = device.put(torch.randn(64, 5).to(dtype))
        assert gradient(compiled, x, 0.001).isfinite().all()


@pytest.mark.parametrize("name", ["amax", "amin", "max", "median"])
def test_the_gradient_of_a_narrow_extreme(device, name):
    def function(x):
        return getattr(F.gelu(x), name)()

    x = device.put(torch.tensor([0.5, 1, 2], dtype=torch.bfloat16))
    assert_same_bits(gradient(device.compile(function)[0], x), gradient(function, x))


def test_the_gradient_of_a_maximum_under_autocast(device):
    def function(x, w):
        with torch.autocast(x.device.type, torch.bfloat16):
            return F.gelu(x @ w).amax(1)

    x, w = device.put(torch.randn(4, 8)), device.put(torch.eye(8))
    got = gradient(device.compile(function)[0], x, w)
    assert_matches(got.bfloat16(), gradient(function, x, w).double())


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_sums_are_saved_and_not_recomputed(sim, is_checkpointed):
    def block(x):
        y = x * x.sum(1, keepdim=True) * x.var(1, keepdim=True)
        return F.layer_norm(y.softmax(1) + x, [3]).sin()

    def function(x):
        return (
            checkpoint(block, x, use_reentrant=False) if is_checkpointed else block(x)
        )

    saved, x = [], torch.randn(8, 3)
    compiled, reports = sim.compile(function)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, abs):
        compiled(x.requires_grad_())
    assert_matches(gradient(compiled, x), gradient(block, x.double()), scale=30)
    sums = {aten.var.correction, aten.var_mean.correction, aten._softmax.default}
    assert not {*sums, aten.native_layer_norm.default} & set(reports[1].fused)
    if is_checkpointed:
        assert [y.numel() for y in saved].count(x.numel()) == 1


def test_compensated_summation_sees_each_rounding(device):
    def step(p, c, u):
        c += u
        old = p.clone()
        p += c
        c += old - p

    compiled, _ = device.compile(step)
    p, c, u = (device.put(torch.tensor([n]).bfloat16()) for n in (1, 0, 1e-3))
    for _ in range(200):
        compiled(p, c, u)
    assert p.item() == 1.203125


def test_the_gradient_of_clamp_at_a_rounded_bound(device):
    compiled, _ = device.compile(lambda x: x.clamp(max=0.1))
    x = device.put(torch.tensor([0.1]).bfloat16())
    # What a tie gets differs between versions of PyTorch.
    assert gradient(compiled, x) == gradient(lambda y: y.clamp(max=x.item()), x)


def test_the_default_dtype(device):
    def function(n):
        steps = torch.arange(5, device=n.device)
        return (
            n / 1000,
            steps * 0.1,
            n.sqrt(),
            n + 0.5,
            n > 1700000000122.5,
            steps.sin(),
        )

    torch.set_default_dtype(torch.float64)
    try:
        n = device.put(torch.tensor([1700000000123]))
        for got, want in zip(device.compile(function)[0](n), function(n), strict=True):
            torch.testing.assert_close(got, want, rtol=1e-15, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("saturates", [False, True])
def test_e4m3_follows_pytorch(sim, monkeypatch, saturates):
    monkeypatch.setattr(registry, "_e4m3_saturates", lambda: saturates)
    compiled, _ = sim.compile(lambda x: x.to(torch.float8_e4m3fn))
    got = compiled(torch.tensor([470, -1e4, math.inf, math.nan, 450])).float()
    large = [448, -448, 448] if saturates else [math.nan] * 3
    assert_same_bits(got, torch.tensor([*large, math.nan, 448]))


def test_a_sum_converts_its_terms_first(device):
    x = device.put(torch.tensor([1.001, -1.0]))
    assert device.compile(lambda x: x.sum(dtype=torch.bfloat16))[0](x).item() == 0


def test_a_narrow_loss_is_wide_inside(device):
    # The count is not a float16, and the sum is too large for one.
    scores = torch.full((2049, 2), -100.0, dtype=torch.float16)
    labels = torch.zeros(2049, dtype=torch.int64)
    compiled, _ = device.compile(lambda x, y: F.nll_loss(x, y))
    assert compiled(device.put(scores), device.put(labels)).item() == 100


def test_the_gradient_of_dropout_rounds_once(device):
    def function(grad, mask):
        return aten.native_dropout_backward(grad, mask, 1 / 0.9)

    grad, mask = torch.randn(200).bfloat16(), torch.rand(200) < 0.9
    got = device.compile(function)[0](device.put(grad), device.put(mask))
    assert_same_bits(got, (grad.float() * mask * (1 / 0.9)).bfloat16())


@pytest.mark.parametrize("precise", [False, True])
def test_coarse_maths_follows_each_ops_own_type(precise):
    def function(narrow, x):
        return (
            narrow.tanh(),
            F.softplus(narrow),
            x.erf().bfloat16(),
            narrow / narrow.cos(),
        )

    reports = []
    options = {"device": "sim", "precise": precise, "report": reports.append}
    torch.compiler.reset()
    compiled = torch.compile(function, backend="fuser", options=options)
    compiled(torch.ones(4).bfloat16(), torch.ones(4))
    lines = "".join(fd.mlir() for fd in reports[0].fusions).splitlines()
    coarse = {line.split()[2] for line in lines if "afn" in line}
    assert coarse == (set() if precise else {"math.tanh", "math.exp"})
