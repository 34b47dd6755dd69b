# A slice of the fuzzer of PyTorch programs, and that fuzzer's own tests.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re
import runpy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from fuser import DataType
from fuser._private.torch_backend.registry import LOWERINGS
from fuser_fuzz.campaign import shrink
from fuser_fuzz.case import Array
from fuser_fuzz.programs import compare, script, table, trial
from fuser_fuzz.programs.cuda_rules import AsOnCuda
from fuser_fuzz.programs.generator import generate
from fuser_fuzz.programs.program import Program, Step, Tensor
from fuser_fuzz.programs.shrink import candidates
from fuser_fuzz.programs.undefined import RejectUndefined, UndefinedError
from fuser_fuzz.workers import run_here
from support import ROOT

SEEDS_PER_TEST = 120


def attempt(task):
    return trial.attempt(task, "sim", lambda program: None)


@pytest.mark.parametrize("first", range(0, 3 * SEEDS_PER_TEST, SEEDS_PER_TEST))
def test_seeds(device, first, tmp_path):
    """In another process, since a refused program may leave a GPU unusable."""
    options = [f"--seed={first}", f"--count={SEEDS_PER_TEST}", f"--out={tmp_path}"]
    command = [sys.executable, ROOT / "tools/fuser-fuzz", "--torch", *options]
    command += [f"--device={device.name}", "--shrink=10"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr

    def figure(words):
        return float(re.search(rf"([\d.]+){words}", run.stdout)[1])

    assert figure(" programs checked") > 0.9 * SEEDS_PER_TEST
    assert figure(" programs with a fault that aot_eager") < 0.1 * SEEDS_PER_TEST
    assert figure(" ops fused") > 5 * figure(" left to PyTorch")
    assert figure("% held to the bit") > 75


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_line_of_the_table_is_drawn():
    drawn = {step.entry for seed in range(2500) for step in generate(seed)[0].steps}
    assert [x for group, _ in table.GROUPS for x in group if x not in drawn] == []


def sample(dtype=torch.float32, needs_gradient=False):
    def call(device):
        generator = torch.Generator().manual_seed(0)
        x, y = torch.randn(2, 6, 8, generator=generator).to(device, dtype)
        x, y = x.clone().requires_grad_(needs_gradient), y.clone()
        return [x, y], [x] * needs_gradient

    return call


def kinds_of_fault(right, wrong, call):
    got = compare.observe(wrong, call, "cpu", AsOnCuda())
    return {kind for kind, _, _ in compare.Expectation(right, call, "cpu").faults(got)}


def next_up(x):
    return x.nextafter(torch.full_like(x, torch.inf))


# The kind of each fault, a right function, and a wrong one.
PLANTED = {
    "last bit": ("value", lambda x, y: [x / y], lambda x, y: [next_up(x / y)]),
    "contraction": ("value", lambda x, y: [x * y + x], lambda x, y: [x.addcmul(x, y)]),
    "no rounding": (
        "value",
        lambda x, y: [(x.bfloat16() + 1) - 1],
        lambda x, y: [((x.bfloat16().float() + 1) - 1).bfloat16()],
    ),
    "sign of zero": ("value", lambda x, y: [x * 0], lambda x, y: [x * 0 + 0]),
    "coarse": ("value", lambda x, y: [x.exp()], lambda x, y: [x.exp() * 1.00001]),
    "lost term": ("value", lambda x, y: [x.sum(1)], lambda x, y: [x[:, 1:].sum(1)]),
    "index": ("value", lambda x, y: [x.exp().argmax(1)], lambda x, y: [x.argmin(1)]),
    "input": ("value", lambda x, y: [x.add_(1) * 0], lambda x, y: [x.add_(2) * 0]),
    "type": ("type", lambda x, y: [x + y], lambda x, y: [(x + y).double()]),
    "strides": ("strides", lambda x, y: [-x.T], lambda x, y: [-x.T.contiguous()]),
    "offset": ("offset", lambda x, y: [(-x)[1:]], lambda x, y: [-x[1:]]),
    "shared": ("memory", lambda x, y: [-x, -x], lambda x, y: [-x] * 2),
    "copied": ("memory", lambda x, y: [x[:]], lambda x, y: [x.clone()]),
    "unseen write": (
        "version",
        lambda x, y: [-x.neg_()],
        lambda x, y: [-x.data.neg_()],
    ),
    "error": ("error", lambda x, y: [x], lambda x, y: [x[9]]),
    "no error": ("acceptance", lambda x, y: [x[9]], lambda x, y: [x]),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_caught(name):
    kind, right, wrong = PLANTED[name]
    assert kinds_of_fault(right, right, sample()) == set()
    assert kinds_of_fault(right, wrong, sample()) == {kind}


def test_a_planted_fault_in_a_gradient_is_caught():
    def right(x, y):
        return [(x * y).amax(1)]

    call = sample(needs_gradient=True)
    assert kinds_of_fault(right, right, call) == set()
    wrong = kinds_of_fault(right, lambda x, y: right(2 * x - x.detach(), y), call)
    assert wrong == {"gradient"}
    lost = kinds_of_fault(right, lambda x, y: right(x.detach(), y), call)
    assert "requires_grad" in lost


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_other_right_results_pass_through_a_comparison(dtype):
    def program(total, gelu):
        def function(x, y):
            centered = x - total(x) / 8
            return [total(centered), total(centered) > 0, gelu(x * 4).floor()]

        return function

    right = program(lambda x: x.sum(1, True), F.gelu)
    other = program(
        lambda x: x.double().sum(1, True).to(dtype),
        lambda x: F.gelu(x.double()).to(dtype),
    )
    assert kinds_of_fault(right, other, sample(dtype)) == set()


def test_arithmetic_is_held_to_the_bit_and_functions_are_not():
    def share(function):
        expectation = compare.Expectation(function, sample(), "cpu")
        assert list(expectation.faults(expectation.eager)) == []
        return expectation.tally()["exact"] / expectation.tally()["elements"]

    assert share(lambda x, y: [(x * y + 0.1).abs().sqrt().half() / 3]) == 1
    assert share(lambda x, y: [x.exp() > y]) == 1
    assert share(lambda x, y: [x.exp()]) < 0.1


FORMULAS = """
x + 0.1; 0.7 - x; x * 0.1; x / 0.7; x / 3; x / 1e-3; 0.1 / x; x / y; x.abs().sqrt();
x * y.float()[0, 0]; x / y.float()[0, 0]; x + y.float()[0, 0]; x * (y * 999).long();
x.add(y, alpha=0.1); x.sub(y, alpha=0.7); x.add(0.1, alpha=0.7); x.addcmul(x, y);
x.addcmul(x, y, value=0.1); x.addcdiv(x, y, value=0.7); x.lerp(y, 0.1); x.lerp(y, 0.7);
x.lerp(y, y); x % 0.7; x.fmod(y); x.clamp(max=0.1); F.leaky_relu(x, 0.1); x.square();
F.hardshrink(x, 0.1); x.reciprocal(); torch._foreach_mul([x], 0.1)[0]; x // 1e-3; x // 0.1;
x // (y / 512); x.div(1e-3, rounding_mode="trunc"); x.div(y / 512, rounding_mode="trunc")
"""


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16], ids=str
)
def test_the_formulas_give_the_bits_of_eager_on_cuda(cuda, dtype):
    x, y = torch.randn(2, 32, 32, dtype=dtype)
    wrong = []
    for text in map(str.strip, FORMULAS.split(";")):
        function = eval(f"lambda x, y: {text}")
        with AsOnCuda():
            formula = function(x, y)
        eager = function(x.cuda(), y.cuda()).cpu()
        if not torch.allclose(formula, eager, rtol=0, atol=0, equal_nan=True):
            wrong.append(text)
    assert wrong == []


def test_an_update_that_depends_on_the_order_of_a_loop_is_rejected():
    x = torch.zeros(4, 4)
    with RejectUndefined():
        x[:, 0] += x[:, 1]
        x[:, ::2].mul_(x[:, ::2])
        with pytest.raises(UndefinedError):
            x[1:, 0] += x[:-1, 0]


def test_a_wrong_lowering_is_caught_and_shrunk_to_a_script(sim, monkeypatch, tmp_path):
    steps = (
        Step(("v2",), "v1.exp()"),
        Step(("v3",), "v2.neg()"),
        Step((), "v3[0] += 1"),
        Step(("v4",), "v3.sum(0)"),
    )
    x = Tensor(DataType.Float, (Array((4, 4), "unit", 0),))
    program, path = Program({"v1": x}, steps, ("v2", "v4")), tmp_path / "a.py"
    with monkeypatch.context() as patch:
        patch.setitem(LOWERINGS, torch.ops.aten.neg.default, lambda c, x: c.ops.abs(x))
        small = run_here(shrink(attempt(program), candidates, 600), attempt)
        assert [step.text for step in small.case.steps] == ["v1.neg()"]
        assert small.case.inputs["v1"].calls[0].shape == (2, 2)
        script.write(small.case, "sim", small.failure, path)
        with pytest.raises(AssertionError, match="wrong value in output 0"):
            runpy.run_path(path)
    runpy.run_path(path)


def test_a_fault_that_aot_eager_shares_is_counted_apart(sim):
    def function(x, y):
        return [x + torch.compiler.is_compiling(), -y]

    outcome = trial.judge(None, function, [sample()], "sim")
    assert (outcome.failure, outcome.tally["shared value"]) == ("", 1)
