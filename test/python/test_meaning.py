# An op of a definition gives the same bits whatever stands around it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math
import operator
import re

import fuser
import numpy as np
import pytest
import torch
from fuser import DataType, DefinitionError, FusionDefinition, InputError, KernelFault
from support import define

NARROW = [torch.bfloat16, torch.float16]


def any_values(dtype, count=4096):
    bits = torch.randint(-(2**15), 2**15, [count], dtype=torch.int16)
    return bits.view(dtype)


def assert_same(got, want):
    np.testing.assert_array_equal(got.double(), want.double())
    assert torch.equal(got.double().signbit()[want == 0], want.signbit()[want == 0])


def test_a_product_is_rounded_before_a_sum_reads_it(device):
    a, b, c = torch.randn(3, 4096)
    apart, fused = device.compute(
        lambda ops, a, b, c: (a * b + c, ops.fma(a, b, c)), a, b, c
    )
    assert_same(apart, a * b + c)
    assert_same(fused, (a.double() * b.double() + c.double()).float())


def test_a_maximum_cancels_its_element_in_another_kernel(device):
    def build(ops, x, s, t):
        y = x * s + t
        return ops.max(ops.exp(y - ops.max(y, [0], True)), [1])

    x, s, t = 1e10 * (1 + torch.rand(64, 48)), torch.rand(48), torch.rand(48)
    y = x * s + t
    (got,) = device.compute(build, x, s, t)
    assert_same(got, (y - y.amax(0)).exp().amax(1))


def test_an_unrelated_output_changes_no_bits(device):
    def narrow(ops, x):
        return ops.cast(ops.tanh(ops.exp(x) - 1), DataType.Half)

    x = torch.randn(8192) / 64
    (alone,) = device.compute(narrow, x)
    beside, *_ = device.compute(
        lambda ops, x: (narrow(ops, x), ops.exp(x), ops.floor(x) > 0), x
    )
    assert_same(beside, alone)


def test_precise_keeps_the_precise_functions(device):
    def run(**options):
        with FusionDefinition(**options) as fd:
            t = fd.define_tensor([-1])
            fd.add_output(fd.ops.cast(fd.ops.exp(t), DataType.BFloat16))
        return device.run(fd, x)[0]

    # The coarse exponential flushes these subnormal results to 0.
    x = torch.tensor([-88.0, -90.0])
    assert not run().any()
    assert_same(run(precise=True), x.double().exp().bfloat16())


def test_the_ptx_of_a_kernel_does_not_depend_on_the_others():
    def first_kernel(build):
        inputs = [torch.ones(64, 64), torch.ones(32)]
        entry = define(build, *inputs).ptx(inputs).split(".entry")[1]
        return re.findall(r"^\s+([a-z]\S+)\s", entry.split("\n}")[0], re.MULTILINE)

    assert first_kernel(lambda ops, x, y: x * x + x) == first_kernel(
        lambda ops, x, y: (x * x + x, ops.exp(y - ops.max(y)))
    )


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "maximum", "minimum"])
def test_rounded_arithmetic_has_the_bits_of_pytorch(device, name, dtype):
    def build(ops, a, b):
        once = ops.cast(getattr(ops, name)(a, b), dtype)
        return once, ops.cast(once * 0.1, dtype), ops.cast(once + 3, dtype)

    a, b = any_values(dtype), any_values(dtype)
    once = (getattr(operator, name, None) or getattr(torch, name))(a, b)
    expected = once, (once.float() * 0.1).to(dtype), once + 3
    for got, want in zip(device.compute(build, a, b), expected):
        np.testing.assert_array_equal(got.double(), want.double())


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_a_clamped_conversion_to_8_bits(device, dtype):
    limit = torch.finfo(dtype).max
    x = any_values(torch.bfloat16).float()
    clamped, plain = device.compute(
        lambda ops, x: [ops.cast(y, dtype) for y in (ops.clamp(x, -limit, limit), x)], x
    )
    assert_same(clamped, x.clamp(-limit, limit).to(dtype).double())
    assert_same(plain, x.to(dtype).double())


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_a_number_is_compared_in_the_type_of_the_tensor(device, name, dtype):
    x = torch.tensor([0.1, 0.3, 0.7], dtype=dtype)
    compare = getattr(operator, name)
    constant, scalar, tensor = device.compute(
        lambda ops, x, s, t: (compare(x, 0.1), compare(x, s), compare(x, t)),
        *(x, 0.3, torch.tensor(0.7)),
    )
    assert torch.equal(constant, compare(x, 0.1))
    assert torch.equal(scalar, compare(x, 0.3))
    assert torch.equal(tensor, compare(x, torch.tensor(0.7)))


def test_a_number_is_its_own_multiple(device):
    x = torch.tensor([0.7], dtype=torch.bfloat16)
    assert device.compute(lambda ops, x: x % 0.7, x)[0].item() == 0


def test_equality_is_elementwise(device):
    target, loss = torch.tensor([3, -100, 5]), torch.tensor([1.0, 2, 3])
    results = device.compute(
        lambda ops, t, x: (ops.where(t == -100, 0.0, x), x * (-100 != t)), target, loss
    )
    assert [y.tolist() for y in results] == [[1, 0, 3]] * 2


def test_handles_are_still_keys():
    with FusionDefinition() as fd:
        a, b = fd.define_tensor([-1]), fd.define_tensor([-1])
        assert {a: 1, b: 2}[b] == 2
        with pytest.raises(DefinitionError, match="compare handles with `is`"):
            bool(a == b)
    assert [a, b].index(b) == 1


def test_where_keeps_the_type_of_declared_scalars(device):
    p = torch.tensor([True, False])
    declared, literal = device.compute(
        lambda ops, p, s, t: (ops.where(p, s, t), ops.where(p, 0.5, 1.0)), p, 0.1, 1e300
    )
    assert declared.tolist() == [0.1, 1e300]
    assert literal.dtype is torch.where(p, 0.5, 1.0).dtype


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (torch.int32, [2**31 - 1, -(2**31), 2**31 - 1, 0, 300]),
        (torch.uint32, [3 * 10**9, 0, 2**32 - 1, 0, 300]),
        (torch.int64, [3 * 10**9, -(2**63), 2**63 - 1, 0, 300]),
        (torch.int8, [-1, 0, -1, 0, 44]),
    ],
)
def test_constants_and_scalars_convert_as_tensors_do(device, dtype, expected):
    numbers = [3e9, -1e30, math.inf, math.nan, 300.9]

    def build(ops, x, *scalars):
        return [ops.cast(y, dtype) for y in (x, *numbers, *scalars)]

    tensor, *others = device.compute(build, torch.tensor(numbers), *numbers)
    assert tensor.tolist() == expected
    assert [y.item() for y in others] == expected * 2


@pytest.mark.parametrize("step", [0.0, math.inf, math.nan])
def test_iota_refuses_a_step_that_goes_nowhere(step):
    with pytest.raises(DefinitionError, match="the step must"):
        define(lambda ops: ops.iota(4, 0, step, DataType.Float))
    fd = define(lambda ops, s: ops.iota(4, 0, s, DataType.Float), step)
    assert fd.execute([0.5], device="sim")[0].tolist() == [0, 0.5, 1, 1.5]
    with pytest.raises(InputError, match="the step must"):
        fd.execute([step], device="sim")


@pytest.mark.parametrize(
    "build",
    [
        lambda ops, x: (x + 1, x + 1),
        lambda ops, x: (y := x + 1, y),
        lambda ops, x: (ops.set(y := x + 1), ops.set(y)),
        lambda ops, x: (x + 1, ops.permute(x + 1, [1, 0])),
        lambda ops, x: (ops.reshape(ops.cumsum(x + 1, 0), [-1]), ops.cumsum(x + 1, 0)),
        lambda ops, x: [ops.full(x.shape, 1, DataType.Float) for _ in "ab"],
    ],
)
def test_each_result_owns_its_memory(device, build):
    x = device.put(torch.zeros(1, 4))
    first, second = define(build, x).execute([x])
    first += 1
    assert second.flatten().tolist() == [1] * 4


ASSERTING = """
func.func @f(%x: tensor<?xf32>, %ok: tensor<?xi1>, %i: tensor<?xi64>)
    -> tensor<?xf32> attributes {fuser.asserts} {
  %y = fuser.assert %x if %ok, "x is not fit"
      : (tensor<?xf32>, tensor<?xi1>) -> tensor<?xf32>
  %z = fuser.gather %y, %i axis 0 : (tensor<?xf32>, tensor<?xi64>) -> tensor<?xf32>
  return %z : tensor<?xf32>
}"""


def test_an_assertion_stops_the_call_that_fails_it():
    function = fuser.compile(ASSERTING)
    x, ok = torch.arange(3.0), torch.tensor([True, True, False])
    assert function(x, ok, torch.tensor([1, 0]))[0].tolist() == [1, 0]
    with pytest.raises(KernelFault, match="x is not fit"):
        function(x, ok, torch.tensor([2]))
    with pytest.raises(KernelFault, match="an index is out of range"):
        function(x, ok, torch.tensor([3]))
