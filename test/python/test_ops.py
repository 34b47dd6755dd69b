# Every op of the table, in every type, against PyTorch.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The ops of one test share a fusion, so that each type compiles once."""

import itertools
import math
import operator

import pytest
import torch
import torch.nn.functional as F
from fuser import FusionDefinition
from fuser._private import table
from fuser._private.ops import reference
from fuser_fuzz.pointwise import erfcinv
from support import ROOT, assert_matches, widen

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
WIDE_UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *FLOAT8, *FLOATS, *COMPLEX]
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
INF, NAN = math.inf, math.nan


def kind(dtype):
    if dtype is torch.bool:
        return "b"
    return "c" if dtype.is_complex else "f" if dtype.is_floating_point else "i"


def samples(dtype, few=False):
    """Ordinary and special values."""
    if dtype is torch.bool:
        return torch.tensor([False, True])
    if dtype.is_complex:
        values = [
            0.3 + 0.4j,
            -1.5 + 2j,
            2 - 0.25j,
            -0.75 - 1.25j,
            1e-3 + 1e-3j,
            0.5,
            3j / 4,
        ]
        return torch.tensor(values, dtype=dtype)
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        values = [0, 1, 2, 3, 6, 7, 12, 33, 100, -1, -2, -7, limits.min, limits.max]
        return torch.tensor([v for v in values if v >= limits.min], dtype=dtype)
    values = [0.0, -0.0, 0.5, 1, -1, 2, -2.5, 3, 0.3, 7.25, INF, -INF, NAN]
    if dtype is torch.float8_e4m3fn:
        # It would become a negative NaN, whose sign a conversion need not keep.
        values.remove(-INF)
    more = [
        -0.5,
        1.5,
        2.5,
        -3,
        1e-4,
        -1e-3,
        0.9,
        0.999,
        -0.97,
        1.9,
        11.5,
        -20.25,
        30,
        1e4,
    ]
    return torch.tensor(values if few else values + more, dtype=torch.float64).to(dtype)


def real_valued(function):
    """PyTorch would take integers to float32, and the oracle is float64."""
    return lambda *xs: function(*(x if x.is_complex() else x.double() for x in xs))


def tgamma(x):
    def one(value):
        try:
            return math.gamma(value)
        except OverflowError:
            return INF
        except ValueError:
            return math.copysign(INF, value) if value == 0 else NAN

    return x.clone().apply_(one)


def exactly(function):
    """An integer oracle in Python's numbers, wrapped to the type."""

    def oracle(a, b):
        bits = 8 * a.element_size()
        values = [function(x, y, bits) % 2**64 for x, y in zip(a.tolist(), b.tolist())]
        return torch.tensor(values, dtype=torch.uint64).view(torch.int64).to(a.dtype)

    return oracle


def guarded(function):
    """Integer division by zero, and of the least integer by -1, trap on a CPU."""

    def oracle(a, b):
        if a.is_floating_point() or a.is_complex():
            return function(a, b)
        negative = (b == -1) & (b < 0)
        plain = function(a, torch.where((b == 0) | negative, 1, b))
        return torch.where(
            b == 0, 0, torch.where(negative, function(-a, torch.ones_like(b)), plain)
        )

    return oracle


def divide(a, b):
    return a.div(b, rounding_mode="trunc" if kind(a.dtype) == "i" else None)


def integer_power(x, y, bits):
    return pow(x, y, 2**bits) if y >= 0 else pow(x, -y % 2) if abs(x) == 1 else 0


_ANALYTIC = """acos acosh asin asinh atan atanh cos cosh exp exp2 expm1 log log10 log1p
log2 reciprocal rsqrt sigmoid sin sinh sqrt tan tanh"""
# The kinds of type that each op takes, and its oracle.
UNARY = {
    **{name: ("bifc", real_valued(getattr(torch, name))) for name in _ANALYTIC.split()},
    **{
        n: ("bif", real_valued(getattr(torch, n)))
        for n in ("erf", "erfc", "erfinv", "frac", "lgamma")
    },
    **{
        n: ("if", getattr(torch, n))
        for n in ("ceil", "floor", "round", "trunc", "relu")
    },
    **{
        n: ("bifc", getattr(torch, n))
        for n in ("isfinite", "isinf", "isnan", "isreal", "logical_not", "real")
    },
    **{
        n: ("bif", getattr(torch, n))
        for n in ("isneginf", "isposinf", "sign", "signbit")
    },
    "abs": ("ifc", torch.abs),
    "neg": ("ifc", torch.neg),
    "bitwise_not": ("bi", torch.bitwise_not),
    "conj": ("bifc", torch.conj_physical),
    "imag": ("bifc", lambda x: x.imag if x.is_complex() else torch.zeros_like(x)),
    "erfcinv": ("bif", real_valued(erfcinv)),
    "tgamma": ("bif", real_valued(tgamma)),
    "silu": ("bif", real_valued(F.silu)),
    "gelu": ("bif", real_valued(lambda x: x * torch.special.ndtr(x))),
    "tanh_gelu": ("bif", real_valued(lambda x: F.gelu(x, approximate="tanh"))),
    "set": ("bifc", torch.clone),
    "segment_set": ("bifc", torch.clone),
}
BINARY = {
    **{
        n: ("bifc", getattr(torch, n))
        for n in ("add", "mul", "eq", "ne", "logical_and", "logical_or", "logical_xor")
    },
    **{
        n: ("bif", getattr(torch, n))
        for n in ("lt", "le", "gt", "ge", "maximum", "minimum", "fmax", "fmin")
    },
    **{
        n: ("bi", getattr(torch, n))
        for n in ("bitwise_and", "bitwise_or", "bitwise_xor")
    },
    "sub": ("ifc", torch.sub),
    "div": ("ifc", guarded(divide)),
    "truediv": ("bifc", real_valued(torch.true_divide)),
    "floor_divide": ("if", guarded(torch.floor_divide)),
    "ceil_div": ("i", exactly(lambda x, y, _: -(-x // y) if y else 0)),
    "remainder": ("if", guarded(torch.remainder)),
    "fmod": ("if", guarded(torch.fmod)),
    "mod": ("if", guarded(torch.fmod)),
    "pow": (
        "ifc",
        lambda a, b: (exactly(integer_power) if kind(a.dtype) == "i" else torch.pow)(
            a, b
        ),
    ),
    "hypot": ("bif", real_valued(torch.hypot)),
    "atan2": ("bif", real_valued(torch.atan2)),
    "copysign": ("bif", real_valued(torch.copysign)),
    "gcd": ("i", exactly(lambda x, y, _: math.gcd(x, y))),
    "bitwise_left_shift": ("i", exactly(lambda x, y, n: x << y if 0 <= y < n else 0)),
    "bitwise_right_shift": (
        "i",
        exactly(lambda x, y, n: x >> (y if 0 <= y < n else n)),
    ),
    "logical_right_shift": (
        "i",
        exactly(lambda x, y, n: x % 2**n >> y if 0 <= y < n else 0),
    ),
    "complex": ("f", torch.complex),
}
TERNARY = {
    "add_alpha": ("ifc", lambda a, b, c: a + b * c),
    "sub_alpha": ("ifc", lambda a, b, c: a - b * c),
    "lerp": ("fc", torch.lerp),
    "clamp": ("if", torch.clamp),
    "threshold": ("if", lambda a, b, c: torch.where(a <= b, c, a)),
}


def check_all(device, builders, oracles, inputs):
    """Runs the ops in one fusion, and reports every one that is wrong."""
    outputs = device.compute(
        lambda o, *xs: [b(o, *xs) for b in builders.values()], *inputs
    )
    failures = []
    for name, got in zip(builders, outputs, strict=True):
        try:
            want = oracles[name](*map(widen, inputs))
            assert_matches(widen(got) if got.dtype in FLOAT8 else got, want)
        except AssertionError as error:
            failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)
    return dict(zip(builders, outputs))


def check_table(device, rows, inputs):
    names = [
        name for name, (kinds, _) in rows.items() if kind(inputs[0].dtype) in kinds
    ]
    builders = {n: lambda o, *xs, n=n: getattr(o, n)(*xs) for n in names}
    return check_all(device, builders, {n: rows[n][1] for n in names}, inputs)


def grid(values, count):
    indices = torch.cartesian_prod(*[torch.arange(len(values))] * count)
    return [widen(values)[column].to(values.dtype) for column in indices.T]


@every_dtype
def test_unary(device, dtype):
    x = samples(dtype)
    if kind(dtype) == "i":
        # Larger integers are not exact as float32, where these functions work.
        x = x[x.double().abs() < 2**24]
    outputs = check_table(device, UNARY, [x])
    wide = dtype if dtype in (torch.float64, *COMPLEX) else torch.float32
    assert outputs["exp"].dtype is wide


@every_dtype
def test_binary(device, dtype):
    outputs = check_table(device, BINARY, grid(samples(dtype, few=True), 2))
    is_narrow = kind(dtype) == "f" and dtype.itemsize < 4
    assert outputs["add"].dtype is (torch.float32 if is_narrow else dtype)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_ternary(device, dtype):
    a, b, c = grid(samples(dtype, few=True)[1:7], 3)
    check_table(device, TERNARY, [a, b, c])
    builders = {
        "addcmul": lambda o, a, b, c: o.addcmul(a, b, c, 2),
        "where": lambda o, a, b, c: o.where(o.eq(a, c), a, b),
    }
    oracles = {
        "addcmul": lambda a, b, c: a + 2 * b * c,
        "where": lambda a, b, c: torch.where(a == c, a, b),
    }
    check_all(device, builders, oracles, [a, b, c])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nextafter(device, dtype):
    a, b = grid(samples(dtype, few=True), 2)
    (got,) = device.compute(lambda o, a, b: o.nextafter(a, b), a, b)
    torch.testing.assert_close(
        got, torch.nextafter(a, b), rtol=0, atol=0, equal_nan=True
    )


def test_inverse_error_functions_in_the_tails(device):
    x = torch.logspace(-300, -1, 40, dtype=torch.float64)
    build, oracle = (
        lambda o, x: (o.erfcinv(x), o.erfinv(x)),
        lambda x: (erfcinv(x), x.erfinv()),
    )
    device.check(build, oracle, x, scale=0)
    device.check(build, oracle, x[-4:].float(), scale=0)


def test_lgamma_at_its_farthest_poles(device):
    x = torch.tensor([-1.7e308, -1e306, -(2.0**53)], dtype=torch.float64)
    device.check(lambda o, x: o.lgamma(x), torch.lgamma, x)


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("dtype", DTYPES + WIDE_UNSIGNED, ids=str)
def test_cast_to_every_type(device, dtype):
    x = torch.tensor([0, 1, 2.7, 0.3, 17.5, 100, 127]).to(dtype)
    targets = DTYPES + WIDE_UNSIGNED
    outputs = device.compute(lambda o, x: [o.cast(x, t) for t in targets], x)
    for got, target in zip(outputs, targets):
        assert got.dtype is target
        assert widen(got).tolist() == widen(x.to(target)).tolist(), target


@pytest.mark.parametrize("dtype", FLOAT8 + FLOATS[:2], ids=str)
def test_narrowing_rounds_to_nearest_even(device, dtype):
    limits = torch.finfo(dtype)
    x = torch.cat([samples(torch.float32)[:-1], 1 + torch.arange(9) * limits.eps / 4])
    x = torch.cat([x, torch.arange(9) * limits.tiny * limits.eps / 4])
    x = x[x.abs() != INF] if dtype is torch.float8_e4m3fn else x
    (got,) = device.compute(lambda o, x: o.cast(x, dtype), x)
    torch.testing.assert_close(
        got.float(), x.to(dtype).float(), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("dtype", WIDE_UNSIGNED, ids=str)
def test_the_top_bit_of_an_unsigned_type_is_a_digit(device, dtype):
    values = [3, torch.iinfo(dtype).max, 1]
    half, large, top, order = device.compute(
        lambda o, x: (x // 2, x > 2, o.max(x), o.argsort(x)),
        torch.tensor(values, dtype=dtype),
    )
    assert half.tolist() == [v // 2 for v in values]
    assert (large.tolist(), top.item(), order.tolist()) == (
        [True, True, False],
        values[1],
        [2, 0, 1],
    )


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_uint64_compares_exactly_with_signed_integers(device, name):
    large, signed = [0, 5, 2**63, 2**64 - 1], [-1, 5, 7, -1]
    outputs = device.compute(
        lambda o, x, y, n: [getattr(o, name)(*p) for p in ((x, y), (x, n), (-1, x))],
        torch.tensor(large, dtype=torch.uint64),
        torch.tensor(signed, dtype=torch.int8),
        5,
    )
    pairs = ((large, signed), (large, [5] * 4), ([-1] * 4, large))
    expected = [list(map(getattr(operator, name), *pair)) for pair in pairs]
    assert [y.tolist() for y in outputs] == expected


def test_promotion_is_pytorchs_but_for_narrow_floats():
    types = [torch.bool, *INTEGERS, *FLOATS, *COMPLEX]
    operands = [torch.ones([2] * rank, dtype=t) for t in types for rank in (0, 1)]
    widened = {
        torch.float16: "float32",
        torch.bfloat16: "float32",
        torch.complex32: "complex64",
    }
    with FusionDefinition() as fd:
        declared = [fd.define_tensor(x.shape, dtype=x.dtype) for x in operands]
        numbers = [True, 2, 2.5, 1j]
        for (x, a), (y, b) in itertools.product(
            zip(operands, declared), zip(operands + numbers, declared + numbers)
        ):
            want = torch.result_type(x, y)
            assert (a * b).dtype.value == widened.get(want, str(want)[6:]), (x, y)


def test_constant_operands(device):
    exponents = (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7)
    device.check(
        lambda o, x: [*(x**e for e in exponents), 2**x, 1 - x, 3 / x],
        lambda x: [*(x**e for e in exponents), 2**x, 1 - x, 3 / x],
        torch.rand(9) + 0.5,
    )
    device.check(
        lambda o, x: (x**3, x < 300, o.eq(x, -1), x > 2.5, x + 250),
        lambda x: (x**3, x >= 0, x < 0, x > 2.5, x + 250),
        samples(torch.uint8),
    )


def test_ops_on_scalars(device):
    def build(o, x, a, n):
        return x * o.exp(a), o.sqrt(n) + a, n // 2 - n % 3, o.where(a > 0, n, 0), abs(n)

    results = device.compute(build, torch.ones(2), -0.5, 7)
    assert results[0].tolist() == pytest.approx([math.exp(-0.5)] * 2)
    assert [y.item() for y in results[1:]] == pytest.approx([7**0.5 - 0.5, 2, 0, 7])


INDEX = torch.tensor([[2, 0, 1], [3, 3, 0]])
# Each takes a [3, 4] and INDEX.
STRUCTURED = {
    "reshape": (lambda o, x, i: o.reshape(x, [2, -1]), lambda x, i: x.reshape(2, -1)),
    "permute": (lambda o, x, i: o.permute(x, [1, 0]), lambda x, i: x.T),
    "flip": (lambda o, x, i: o.flip(x, [1]), lambda x, i: x.flip(1)),
    "slice": (
        lambda o, x, i: o.slice(x, [1, 0], [3, 4], [1, 2]),
        lambda x, i: x[1:, ::2],
    ),
    "pad": (
        lambda o, x, i: o.pad(x, [1, 2], 1),
        lambda x, i: F.pad(x, [1, 2], value=1),
    ),
    "cat": (lambda o, x, i: o.cat([x, x], 1), lambda x, i: torch.cat([x, x], 1)),
    "stack": (
        lambda o, x, i: o.stack([x, o.flip(x, [0])], -2),
        lambda x, i: torch.stack([x, x.flip(0)], -2),
    ),
    "split": (lambda o, x, i: o.split(x, [1, 3], 1)[1], lambda x, i: x[:, 1:]),
    "unsqueeze": (
        lambda o, x, i: o.unsqueeze(x, [0, -1]),
        lambda x, i: x[None, ..., None],
    ),
    "take": (lambda o, x, i: o.take(x, i, 1), lambda x, i: x[:, i]),
    "expand": (lambda o, x, i: o.expand(x, [2, 3, 4]), lambda x, i: x.expand(2, 3, 4)),
    "triu": (lambda o, x, i: o.triu(x), lambda x, i: x.triu()),
    "full": (
        lambda o, x, i: o.full(x.shape, 1, x.dtype),
        lambda x, i: torch.ones_like(x),
    ),
    "select": (lambda o, x, i: o.select(x, 1, 1), lambda x, i: x[:, 1]),
    "gather": (lambda o, x, i: o.gather(x, i, 1), lambda x, i: x.gather(1, i)),
    "take_along_axis": (
        lambda o, x, i: o.take_along_axis(x, o.max(i, 0, keepdim=True), 1),
        lambda x, i: x[:, i.amax(0)],
    ),
    "index_select": (
        lambda o, x, i: o.index_select(x, o.reshape(i, [-1]), 1),
        lambda x, i: x[:, i.flatten()],
    ),
    "embedding_fwd": (lambda o, x, i: o.embedding_fwd(i % 3, x), lambda x, i: x[i % 3]),
    "scatter": (lambda o, x, i: o.scatter(x, i, x, 1), lambda x, i: x.scatter(1, i, x)),
    "sum": (lambda o, x, i: o.sum(x, 0), lambda x, i: x.sum(0)),
    "prod": (lambda o, x, i: o.prod(x, 0), lambda x, i: x.prod(0)),
    "mean": (
        lambda o, x, i: o.mean(x, 0),
        lambda x, i: real_valued(lambda x: x.mean(0))(x),
    ),
    "var": (
        lambda o, x, i: o.var(x, 0),
        lambda x, i: real_valued(lambda x: x.var(0))(x),
    ),
    "any": (lambda o, x, i: o.any(x, 0), lambda x, i: (x != 0).any(0)),
    "all": (lambda o, x, i: o.all(x, 0), lambda x, i: (x != 0).all(0)),
    "cumsum": (lambda o, x, i: o.cumsum(x, 1), lambda x, i: x.cumsum(1)),
}
ORDERED = {
    "max": (lambda o, x, i: o.max(x, 0), lambda x, i: x.amax(0)),
    "min": (lambda o, x, i: o.min(x, 0), lambda x, i: x.amin(0)),
    "argmax": (lambda o, x, i: o.argmax(x), lambda x, i: x.double().argmax()),
    "argmin": (lambda o, x, i: o.argmin(x, 0), lambda x, i: x.double().argmin(0)),
    "cumprod": (lambda o, x, i: o.cumprod(x, 1), lambda x, i: x.cumprod(1)),
    "cummax": (lambda o, x, i: o.cummax(x, 1), lambda x, i: x.cummax(1).values),
    "cummin": (lambda o, x, i: o.cummin(x, 1), lambda x, i: x.cummin(1).values),
    "sort": (lambda o, x, i: o.sort(x)[0], lambda x, i: x.sort().values),
    "argsort": (
        lambda o, x, i: o.argsort(x, 0),
        lambda x, i: x.argsort(dim=0, stable=True),
    ),
    "topk": (
        lambda o, x, i: o.topk(x, 2)[0],
        lambda x, i: x.sort().values.flip(1)[:, :2],
    ),
}


@every_dtype
def test_shape_reduction_and_indexing_ops(device, dtype):
    x = torch.tensor([[3, -2, 0, 7], [1, 1, -5, 2], [4, 6, 2, -1]])
    x = (x + 1j * x.flip(1) if dtype.is_complex else x).to(dtype)
    rows = STRUCTURED if dtype.is_complex else STRUCTURED | ORDERED
    builders, oracles = ({name: row[i] for name, row in rows.items()} for i in (0, 1))
    check_all(device, builders, oracles, [x, INDEX])


def test_bools_are_reduced_beside_other_states(device):
    device.check(
        lambda o, x: (o.var(x, [0]), o.any(x, [0])),
        lambda x: (x.var(0), x.any(0)),
        (torch.rand(5, 8, 8) < 0.2).float(),
        static=True,
    )


def test_ops_on_a_tensor_without_axes(device):
    def build(o, x):
        return (
            o.sum(x),
            o.max(x, 0),
            o.cumsum(x, 0),
            o.softmax(x),
            *o.sort(x),
            o.argmax(x),
        )

    def oracle(x):
        return x, x, x, x / x, *x.sort(), x.argmax()

    device.check(build, oracle, torch.tensor(2.5))


def test_compositions(device):
    def build(o, x, w):
        return (
            o.softmax(x, 1),
            o.log_softmax(x, 0),
            o.layer_norm(x, w, w),
            o.rms_norm(x, w),
        )

    def oracle(x, w):
        norms = F.layer_norm(x, w.shape, w, w), F.rms_norm(x, w.shape, w, 1e-6)
        return x.softmax(1), x.log_softmax(0), *norms

    device.check(build, oracle, torch.randn(3, 4, 5), torch.randn(4, 5))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_matrix_products_between_kernels(device, dtype):
    def model(linear, x, w, b):
        hidden = linear(x + 1, w, b) * b
        return (
            (hidden @ w) * 0.5 + x,
            hidden,
            x[0] @ x[1] if torch.is_tensor(x) else None,
        )

    def build(o, x, w, b):
        return *model(o.linear, x, w, b)[:2], o.select(x, 0, 0) @ o.select(x, 1, 0)

    inputs = [torch.randn(shape, dtype=dtype) for shape in ((3, 4), (5, 4), (5,))]
    device.check(build, lambda *xs: model(F.linear, *xs), *inputs, scale=10)


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str
)
def test_random_distributions(device, dtype):
    def build(o, x):
        return (
            o.uniform(2, 4, x.shape, dtype=dtype),
            o.normal(1, 3, x.shape, dtype=dtype),
            o.rand_like(x),
            o.randn_like(x),
        )

    count = 4096
    draws = device.compute(build, torch.empty(count, dtype=dtype))
    assert all(x.dtype is dtype for x in draws)
    flat, bell, unit, standard = map(widen, draws)
    assert 2 <= flat.min() and flat.max() < 4 and 0 <= unit.min() and unit.max() < 1
    probabilities = [
        (flat - 2) / 2,
        torch.special.ndtr((bell - 1) / 3),
        unit,
        torch.special.ndtr(standard),
    ]
    # Kolmogorov and Smirnov's bound, which a true sample breaks once in 10^5.
    for p in probabilities:
        assert (
            p.sort().values - torch.arange(count) / count
        ).abs().max() < 2.5 / count**0.5
    correlations = torch.stack(probabilities).corrcoef() - torch.eye(4)
    assert correlations.abs().max() < 5 / count**0.5


def test_a_seed_and_an_offset_fix_the_numbers(device):
    def build(o, seed, offset):
        return o.uniform(0, 1, [8], rng_seed=seed, rng_offset=offset)

    (zero,) = device.compute(build, 0, 0)
    # The first word of Philox4x32-10 with a zero key and counter.
    assert zero[0].item() == (0x6627E8D5 >> 8) / 2**24
    assert torch.equal(device.compute(build, torch.tensor(0), torch.tensor(0))[0], zero)
    assert not torch.equal(device.compute(build, 0, 1)[0], zero)


def test_print_passes_its_tensor_through(sim, capfd):
    x = torch.tensor([1.5, -2])
    sim.check(lambda o, x: o.print(x * 2, "100% doubled") + 1, lambda x: x * 2 + 1, x)
    printed = "".join(capfd.readouterr())
    assert printed.count("100% doubled") == 2
    assert "-4" in printed


def test_print_of_an_input_whose_size_another_fixes(sim):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.print(fd.define_tensor([-1])) + fd.define_tensor([2]))
    x = torch.tensor([1.5, -2])
    assert sim.run(fd, x, x)[0].tolist() == [3, -4]


def test_every_op_of_the_table_is_tested():
    tests = "".join(
        path.read_text() for path in (ROOT / "test/python").glob("test_*.py")
    )
    named = {*UNARY, *BINARY, *TERNARY}
    assert [
        n
        for n in table.OPS
        if n not in named and f".{n}(" not in tests and f"o.{n}," not in tests
    ] == []


@pytest.mark.parametrize("path", reference.FILES)
def test_generated_files_are_current(path):
    assert (ROOT / path).read_text() == reference.FILES[path](), reference.__doc__
