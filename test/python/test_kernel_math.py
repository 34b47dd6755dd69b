# The error bounds and special values that docs/numerics.md promises.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math

import fuser
import numpy as np
import pytest
import torch

TYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int8: "i8",
}
TINY, HUGE = torch.finfo(torch.float32).tiny, torch.finfo(torch.float32).max
EDGES = [
    0,
    1e-45,
    1e-40,
    TINY,
    1e-30,
    0.5,
    1,
    2,
    3,
    87,
    100,
    1e14,
    1e38,
    HUGE,
    math.inf,
]
SPECIAL = torch.tensor([*EDGES, *(-float(x) for x in EDGES), math.nan])


def source(op, inputs, result, flags=""):
    operand, out = (f"tensor<?x{TYPES[t]}>" for t in (inputs[0].dtype, result))
    names = [f"%x{i}" for i in range(len(inputs))]
    cast = "" if operand == out else f" to {out}"
    return f"""
    func.func @f({", ".join(f"{name}: {operand}" for name in names)}) -> {out} {{
      %y = {op} {", ".join(names)} {flags} : {operand}{cast}
      return %y : {out}
    }}"""


def apply(device, op, *inputs, result=None, flags=""):
    function = fuser.compile(source(op, inputs, result or inputs[0].dtype, flags))
    return function.execute([device.put(x) for x in inputs])[0].cpu()


def any_floats(count):
    return torch.randint(-(2**31), 2**31, [count], dtype=torch.int32).view(
        torch.float32
    )


def assert_within(got, want, *, ulps=0, relative=0, absolute=0):
    rounded = want.float()
    exact = ~rounded.isfinite() | (want == 0)
    np.testing.assert_array_equal(got[exact], rounded[exact])
    assert torch.equal(got.signbit()[want == 0], want.signbit()[want == 0])
    got, want = got[~exact].double(), want[~exact]
    ulp = torch.exp2(want.abs().clamp(min=TINY).log2().floor() - 23)
    excess = (got - want).abs() / (ulps * ulp + relative * want.abs() + absolute)
    assert excess.max() <= 1, f"{got[excess.argmax()]} for {want[excess.argmax()]}"


@pytest.mark.parametrize(
    ("name", "ulps", "coarse"),
    [
        ("sqrt", 0.5, [{"ulps": 4}]),
        ("rsqrt", 3, [{"ulps": 3}]),
        ("exp", 5, [{"relative": 2**-16, "absolute": TINY}]),
        ("exp2", 3, [{"ulps": 3, "absolute": TINY}]),
        ("log", 2, [{"relative": 2**-20, "absolute": 2**-20}]),
        ("log2", 2, [{"relative": 2**-20, "absolute": 2**-20}]),
        ("tanh", 4, [{"relative": 2**-13}, {"absolute": 2**-20}]),
        ("erf", 4, [{"relative": 2**-13, "ulps": 1}, {"absolute": 2**-19}]),
    ],
)
def test_unary(device, name, ulps, coarse):
    spans = [torch.linspace(-end, end, 8191) for end in (0.02, 1.1, 5, 150)]
    x = torch.cat([SPECIAL, any_floats(16384), *spans])
    want = getattr(torch, name)(x.double())
    assert_within(apply(device, f"math.{name}", x), want, ulps=ulps)
    got = apply(device, f"math.{name}", x, flags="fastmath<afn>")
    for bound in coarse:
        assert_within(got, want, **bound)


def test_division(device):
    pairs = torch.cartesian_prod(SPECIAL, SPECIAL).T
    x, y = (torch.cat([edge, any_floats(32768)]) for edge in pairs)
    np.testing.assert_array_equal(apply(device, "arith.divf", x, y), x / y)
    got = apply(device, "arith.divf", x, y, flags="fastmath<arcp>")
    assert_within(got, x.double() / y.double(), ulps=2)
    normal = (x == 0) | ~(x.abs() < 4 * TINY)
    x, y = x[normal], y[normal]
    got = apply(device, "arith.divf", x, y, flags="fastmath<afn>")
    assert_within(got, x.double() / y.double(), ulps=4)


def test_whole_results_are_exact(device):
    a, b = torch.cartesian_prod(torch.arange(-150.0, 150), torch.arange(1.0, 100)).T
    close = apply(device, "arith.divf", a * b, b.contiguous(), flags="fastmath<arcp>")
    assert torch.equal(close, a)
    x, y = any_floats(512), any_floats(512)
    np.testing.assert_array_equal(
        apply(device, "arith.remf", x, y), torch.fmod(x.double(), y.double())
    )


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("count", [7, 1000])
def test_the_mean_of_equal_values_cancels_them(device, count, axis, is_static):
    x = torch.arange(200, dtype=torch.bfloat16).unsqueeze(axis)
    x = x.repeat_interleave(count, axis)
    with fuser.FusionDefinition() as fd:
        t = fd.define_tensor(x.shape if is_static else [-1, -1], True, x.dtype)
        fd.add_output(fd.ops.cast(t - fd.ops.mean(t, [axis], True), t.dtype))
    assert not fd.execute([device.put(x)])[0].any()


def truncated(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
@pytest.mark.parametrize(
    ("op", "oracle"),
    [
        ("arith.divsi", lambda x, y, n: y and truncated(x, y)),
        ("arith.remsi", lambda x, y, n: y and x - y * truncated(x, y)),
        ("arith.floordivsi", lambda x, y, n: y and x // y),
        ("arith.ceildivsi", lambda x, y, n: y and -(-x // y)),
        ("arith.divui", lambda x, y, n: y and (x % 2**n) // (y % 2**n)),
        ("arith.remui", lambda x, y, n: y and (x % 2**n) % (y % 2**n)),
        ("arith.ceildivui", lambda x, y, n: y and -(-(x % 2**n) // (y % 2**n))),
        ("arith.shli", lambda x, y, n: x << min(y % 2**n, n)),
        ("arith.shrsi", lambda x, y, n: x >> min(y % 2**n, n)),
        ("arith.shrui", lambda x, y, n: (x % 2**n) >> min(y % 2**n, n)),
        ("math.ipowi", lambda x, y, n: (y >= 0 or abs(x) == 1) and pow(x, y, 2**n)),
    ],
)
def test_integers_have_a_result_for_every_input(device, op, oracle, dtype):
    info = torch.iinfo(dtype)
    values = [info.min, -7, -2, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max]
    pairs = [(x, y) for x in values for y in values]
    got = apply(device, op, *torch.tensor(pairs, dtype=dtype).T.contiguous())
    assert [z % 2**info.bits for z in got.tolist()] == [
        oracle(x, y, info.bits) % 2**info.bits for x, y in pairs
    ]


def test_floats_to_integers(device):
    x = torch.tensor([math.nan, math.inf, -1e20, -1.9, 300.5])
    wide = apply(device, "arith.fptosi", x, result=torch.int32)
    assert wide.tolist() == [0, 2**31 - 1, -(2**31), -1, 300]
    assert torch.equal(apply(device, "arith.fptosi", x, result=torch.int8), wide.char())


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
def test_float8(device, dtype, chip):
    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    widened = apply(device, "arith.extf", codes, result=torch.float32)
    np.testing.assert_array_equal(widened, codes.float())

    # Every bf16 has each value of the format, and each tie, among them.
    x = torch.arange(-(2**15), 2**15, 4, dtype=torch.int16).view(torch.bfloat16).float()
    x = torch.cat([x, x.nextafter(torch.tensor(0.0)), x.nextafter(2 * x)])
    # Older chips have no instruction for this, and newer ones run their code too.
    with fuser.PassContext(config={"SetDevice.chip": chip}):
        got = apply(device, "arith.truncf", x, result=dtype)
    np.testing.assert_array_equal(got.float(), x.to(dtype).float())


def test_a_difference_of_quotients_keeps_its_carry(device):
    """NVIDIA's assembler loses it after a `mul.hi.u32`, where the second is 0."""
    function = fuser.compile("""func.func @f(%x: tensor<5xi32>) -> tensor<5xi64> {
      %three = arith.constant dense<3> : tensor<5xi32>
      %five = arith.constant dense<5> : tensor<5xi32>
      %mask = arith.constant dense<0xFFFFF> : tensor<5xi32>
      %small = arith.andi %x, %mask : tensor<5xi32>
      %third = arith.divui %small, %three : tensor<5xi32>
      %rest = arith.remui %x, %five : tensor<5xi32>
      %a = arith.extui %third : tensor<5xi32> to tensor<5xi64>
      %b = arith.extui %rest : tensor<5xi32> to tensor<5xi64>
      %y = arith.subi %a, %b : tensor<5xi64>
      return %y : tensor<5xi64>
    }""")
    assert "mul.wide.u32 wide" in function.ptx(chip="sm_90")
    x = torch.tensor([0, 5, 7, 30, 1001], dtype=torch.int32)
    assert torch.equal(function(device.put(x))[0].cpu(), (x // 3 - x % 5).long())
