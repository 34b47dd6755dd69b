# Launch plans that are written by hand: scalars, guards, views and scratch memory.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import itertools
import math
import operator

import fuser
import numpy as np
import pytest
from fuser._private._native import Program

MATRIX = "memref<?x?xf32, strided<[?, ?], offset: ?>>"


def wrap(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def truncating_divide(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_oracles(bits):
    """Python's unbounded integers, where MLIR defines the result."""

    def unsigned(function):
        return lambda a, b: function(a % 2**bits, b % 2**bits)

    def divide(function):
        return lambda a, b: function(a, b) if b else 0

    def shift(function):
        return lambda a, b: function(a, b) if 0 <= b < bits else None

    return {
        "addi": operator.add,
        "subi": operator.sub,
        "muli": operator.mul,
        "andi": operator.and_,
        "ori": operator.or_,
        "xori": operator.xor,
        "minsi": min,
        "maxsi": max,
        "minui": unsigned(min),
        "maxui": unsigned(max),
        "divsi": divide(truncating_divide),
        "remsi": divide(lambda a, b: a - b * truncating_divide(a, b)),
        "floordivsi": divide(operator.floordiv),
        "ceildivsi": divide(lambda a, b: -(-a // b)),
        "divui": divide(unsigned(operator.floordiv)),
        "remui": divide(unsigned(operator.mod)),
        "ceildivui": divide(unsigned(lambda a, b: -(-a // b))),
        "shli": shift(operator.lshift),
        "shrsi": shift(operator.rshift),
        "shrui": shift(unsigned(operator.rshift)),
    }


def scalar_program(argument_type, result_type, expressions):
    body = "\n".join(f"%r{i} = {text}" for i, text in enumerate(expressions))
    results = ", ".join(f"%r{i}" for i in range(len(expressions)))
    types = ", ".join([result_type] * len(expressions))
    return Program(
        f"""func.func @f(%a: {argument_type}, %b: {argument_type}) -> ({types}) {{
              {body}
              return {results} : {types}
            }}"""
    )


@pytest.mark.parametrize("bits", [8, 32, 64])
def test_integer_arithmetic(bits):
    oracles = integer_oracles(bits)
    t = f"i{bits}"
    program = scalar_program(t, t, [f"arith.{op} %a, %b : {t}" for op in oracles])
    values = [0, 1, -1, 3, -7, 100, 2 ** (bits - 1) - 1, -(2 ** (bits - 1))]
    for a, b in itertools.product(values, repeat=2):
        for (op, oracle), got in zip(oracles.items(), program([a, b]), strict=True):
            expected = oracle(a, b)
            assert expected is None or got == wrap(expected, bits), (op, a, b)


def test_comparisons():
    orders = {"lt": operator.lt, "le": operator.le, "gt": operator.gt}
    orders |= {"ge": operator.ge}
    integers = scalar_program(
        "i8",
        "i1",
        [f"arith.cmpi {sign}{o}, %a, %b : i8" for sign in "su" for o in orders],
    )
    for a, b in itertools.product([-128, -1, 0, 5], repeat=2):
        expected = [test(a, b) for test in orders.values()]
        expected += [test(a % 256, b % 256) for test in orders.values()]
        assert integers([a, b]) == expected

    orders |= {"eq": operator.eq, "ne": operator.ne}
    floats = scalar_program(
        "f32",
        "i1",
        [f"arith.cmpf {kind}{o}, %a, %b : f32" for kind in "ou" for o in orders],
    )
    for a, b in itertools.product([-math.inf, -0.0, 0.0, 2.0, math.nan], repeat=2):
        unordered = math.isnan(a) or math.isnan(b)
        expected = [test(a, b) and not unordered for test in orders.values()]
        expected += [test(a, b) or unordered for test in orders.values()]
        assert floats([a, b]) == expected


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("f32", np.float32)])
def test_floats_round_to_their_type(name, dtype):
    ops = ["arith.addf %a, %b", "arith.divf %a, %b", "math.sqrt %a"]
    program = scalar_program(name, name, [f"{op} : {name}" for op in ops])
    a, b = dtype(0.1), dtype(3.3)
    assert program([0.1, 3.3]) == [float(x) for x in (a + b, a / b, np.sqrt(a))]


def test_high_product_and_conversions():
    program = Program(
        """func.func @f(%a: i64, %b: i32) -> (i64, i64, f64, i64) {
          %low, %high = arith.mului_extended %a, %a : i64
          %wide = arith.extui %b : i32 to i64
          %real = arith.uitofp %b : i32 to f64
          %zeros = math.ctlz %wide : i64
          return %high, %wide, %real, %zeros : i64, i64, f64, i64
        }"""
    )
    a = 2**62 + 12345
    assert program([a, -2]) == [a * a >> 64, 2**32 - 2, 2.0**32 - 2, 32]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (128, "is 128"),
        (2**70, "is an integer that is out of range"),
        (1.5, "is a floating-point number"),
        ("1", "is of type str"),
        (np.ones(2, np.int8), r"is an array of shape \(2,\)"),
    ],
)
def test_bad_scalars(value, message):
    program = scalar_program("i8", "i8", ["arith.addi %a, %b : i8"])
    with pytest.raises(fuser.InputError, match=f"input 1 {message}, but .* int8"):
        program([1, value])


def test_scalars_from_arrays():
    program = scalar_program("i8", "i8", ["arith.addi %a, %b : i8"])
    assert program([np.int64(3), np.array([[4]])]) == [7]


def test_checks_and_guards_in_the_source():
    program = Program(
        f"""func.func @f(%x: {MATRIX} {{fuser.name = "x"}}) {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %m = memref.dim %x, %c0 : {MATRIX}
          %n = memref.dim %x, %c1 : {MATRIX}
          fuser.check %m le %n, "{{0}} rows {{exceed}} {{1}}" loc("model.py":14:0)
          fuser.guard %n min 2 max 64 multiple_of 2
          return
        }}"""
    )
    fitting = [np.ones((3, 4), np.float32)]
    assert program(fitting) == []
    assert program.explain(fitting)["guards"] == [
        "x.size(1) is from 2 to 64",
        "x.size(1) is a multiple of 2",
    ]
    with pytest.raises(fuser.InputError, match=r"^model.py:14: 5 rows {exceed} 4$"):
        program([np.ones((5, 4), np.float32)])
    with pytest.raises(fuser.InputError, match="guard .* multiple of 2"):
        program([np.ones((3, 5), np.float32)])


def plan(count):
    """y = (x + 1) + 1 + 1 + 1, through three workspaces of which two are ever live.

    `count` is what each launch adds to a ticket.
    """
    launches = "\n".join(
        f"""%b{i + 1} = gpu.alloc (%n) : memref<?xf32>
        %p{i + 1} = fuser.address %b{i + 1} : memref<?xf32> -> !llvm.ptr
        gpu.launch_func @kernels::@increment blocks in (%n, %c1, %c1)
          threads in (%c1, %c1, %c1)
          args(%p{i} : !llvm.ptr, %p{i + 1} : !llvm.ptr, %t : !llvm.ptr, %one : f32)
        {f"gpu.dealloc %b{i} : memref<?xf32>" if i else ""}"""
        for i in range(4)
    )
    return Program(
        f"""module attributes {{gpu.container_module}} {{
      func.func @f(%x: memref<?xf32>) -> memref<?xf32> {{
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %one = arith.constant 1.0 : f32
        %n = memref.dim %x, %c0 : memref<?xf32>
        %tickets = fuser.tickets %c1 : memref<?xi32>
        %t = fuser.address %tickets : memref<?xi32> -> !llvm.ptr
        %p0 = fuser.address %x : memref<?xf32> -> !llvm.ptr
        {launches}
        return %b4 : memref<?xf32>
      }}
      gpu.module @kernels {{
        gpu.func @increment(%from: !llvm.ptr, %to: !llvm.ptr, %t: !llvm.ptr, %s: f32)
            kernel {{
          %block = gpu.block_id x
          %i = arith.index_cast %block : index to i64
          %p = llvm.getelementptr %from[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
          %q = llvm.getelementptr %to[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
          %x = llvm.load %p : !llvm.ptr -> f32
          %y = arith.addf %x, %s : f32
          llvm.store %y, %q : f32, !llvm.ptr
          %count = arith.constant {count} : i32
          %old = llvm.atomicrmw add %t, %count monotonic : !llvm.ptr, i32
          gpu.return
        }}
      }}
    }}"""
    )


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_workspaces_are_reused_after_their_last_use(checks, framework):
    x = pytest.importorskip(framework).asarray(np.arange(64, dtype=np.float32))
    program = plan(count=0)
    with fuser.Simulator(checks=checks):
        (y,) = program([x])
    assert y.tolist() == list(range(4, 68))
    assert program.explain([x])["workspace_bytes"] == 2 * x.nbytes


def test_empty_grids_are_skipped():
    x = np.zeros(0, np.float32)
    assert plan(count=1)([x])[0].shape == (0,)
    assert plan(count=1).explain([x])["launches"] == []


def test_dirty_tickets_are_reported_and_not_reused():
    x = np.zeros(3, np.float32)
    with pytest.raises(fuser.KernelFault, match="tickets back to zero"):
        plan(count=1)([x])
    assert plan(count=0)([x])[0].tolist() == [4, 4, 4]


@pytest.mark.parametrize(("size", "problem"), [(-1, "negative"), (2**40, "too large")])
def test_impossible_sizes(size, problem):
    program = Program(
        """func.func @f(%n: index) -> memref<?x?xf32> {
          %y = gpu.alloc (%n, %n) : memref<?x?xf32> loc("T1"("model.py":3:0))
          return %y : memref<?x?xf32>
        }"""
    )
    with pytest.raises(fuser.InputError, match=f"model.py:3: .* T1 .* {problem}"):
        program([size])


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_running_out_of_memory(framework):
    program = Program(
        """func.func @f(%n: index) -> memref<?xi8> {
          %y = gpu.alloc (%n) : memref<?xi8>
          return %y : memref<?xi8>
        }"""
    )
    like = pytest.importorskip(framework).zeros(1)
    with pytest.raises(fuser.DeviceError, match="cannot allocate") as caught:
        program([2**48], like)
    assert isinstance(caught.value, MemoryError) == (framework == "numpy")
    assert program([3], like)[0].shape == (3,)
