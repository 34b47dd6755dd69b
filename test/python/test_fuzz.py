# A slice of the differential fuzzer, and the fuzzer's own tests.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import decimal
import os
import runpy
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from fuser import DataType
from fuser._private import table
from fuser._private.ops import Operators
from fuser_fuzz import arrays, data, estimate, script, trial, workers
from fuser_fuzz.campaign import shrink
from fuser_fuzz.case import Array, Case, Misfit, Output, Ref, Step, TensorInput
from fuser_fuzz.outcome import Outcome
from fuser_fuzz.reference import Reference
from fuser_fuzz.shrink import candidates
from support import ROOT

SEEDS_PER_TEST = 25


def attempt(task, device="sim"):
    return trial.attempt(task, device, 50_000, lambda case: None)


@pytest.mark.parametrize("first", range(0, 150, SEEDS_PER_TEST))
def test_seeds(device, first):
    outcomes = {
        s: attempt(s, device.name) for s in range(first, first + SEEDS_PER_TEST)
    }
    assert {seed: o.failure for seed, o in outcomes.items() if o.failure} == {}
    assert sum(o.tally["fusions"] for o in outcomes.values()) > SEEDS_PER_TEST / 2


def test_the_reference_has_every_op():
    assert [name for name in table.OPS if not hasattr(Reference(), name)] == []


def test_the_reference_of_running_sums_and_counts():
    x, index = torch.randn(3, 6, dtype=torch.float64), torch.tensor([2, 0, 2, 4, 2, 0])
    ops, given = Reference(), estimate.given(x.numpy(), DataType.Double)
    found = ops.logcumsumexp(given, 1).value
    np.testing.assert_allclose(found, x.logcumsumexp(1))
    places = estimate.given(index.numpy(), DataType.Int)
    assert ops.bincount(places, 5).value.tolist() == index.bincount().tolist()
    found = ops.bincount(places, 5, ops.select(given, 0, 0)).value
    np.testing.assert_allclose(found, index.bincount(x[0]))


def test_the_bound_follows_the_arithmetic():
    ops = Reference()
    x = estimate.given(np.array([1.0, 3.0]), DataType.Float)
    assert not ops.sum(ops.mul(x, x), [0]).error
    assert not ops.fma(ops.truediv(ops.sqrt(x), 0.7), x, 0.1).error.any()
    root = ops.rsqrt(ops.reciprocal(x))
    assert (0 < root.error).all() and (root.error < 1e-6).all()
    assert ops.eq(ops.mul(root, root), x).unknown.all()
    assert not ops.lt(root, 2).error.any()


def test_an_exponent_may_round_to_a_whole_number():
    ops, x = Reference(), np.array([3000.125, 1.125], np.float32)
    given = estimate.given(x, DataType.Float)
    power = ops.pow(-0.5, ops.mul(ops.quotient(given, 3), 30001))
    in_float32 = (-0.5) ** (torch.from_numpy(x) / 3 * 30001)
    assert np.isnan(power.value).all()
    assert power.unknown.tolist() == (~in_float32.isnan()).tolist() == [True, False]


def test_tanh_is_periodic_along_the_imaginary_axis():
    ops, x = Reference(), np.array([133264.234375j, 1j], np.complex64)
    square = ops.mul(estimate.given(x, DataType.ComplexFloat), 133264.234375)
    result = ops.tanh(square)
    in_float32 = (torch.from_numpy(x) * 133264.234375).tanh().numpy()
    assert abs(result.value - in_float32)[0] > 0.1
    assert result.unknown[0]
    assert not ops.tanh(ops.add(square, 1e6)).unknown.any()


@pytest.mark.parametrize("name", ["acos", "asin", "atanh", "erfinv", "erfcinv"])
def test_an_error_may_span_a_whole_domain(name):
    ops, x = Reference(), estimate.given(np.array([3.0, 30.0]), DataType.Double)
    result = getattr(ops, name)(ops.add(ops.randn_like(x), x))
    assert np.isnan(result.value).all()
    assert result.unknown.tolist() == [True, False]


@pytest.mark.parametrize("name", ["cosh", "sinh"])
def test_a_hyperbolic_function_overflows_after_exp(name):
    x = estimate.given(np.full(64, 710.25), DataType.Double)
    want = float(decimal.Decimal("710.25").exp() / 2)
    assert getattr(Reference(), name)(x).value == pytest.approx(want, rel=1e-15)


def test_the_logsumexp_of_nothing_is_defined():
    x = estimate.given(np.empty((2, 0)), DataType.Double)
    want = torch.empty(2, 0).logsumexp(1).tolist()
    assert Reference().logsumexp(x, [1], False).value.tolist() == want


def test_a_computed_zero_is_on_either_side_of_a_branch_cut():
    ops, x = Reference(), estimate.given(np.array([0j, 2j]), DataType.ComplexDouble)
    assert np.arccosh(-x.value)[0] != np.arccosh(0 - x.value)[0]
    assert ops.acosh(ops.neg(x)).unknown.tolist() == [True, False]
    assert not ops.acosh(x).unknown.any()


@pytest.mark.parametrize("dtype", [DataType.Float8_e5m2, DataType.UInt64], ids=str)
def test_pytorch_gets_the_same_inputs(dtype):
    for layout in range(40):
        strided = data.make(dtype, Array((3, layout % 4, 2), "whole", 0, layout))
        tensor = arrays.view(*strided, "cpu")
        assert torch.is_tensor(tensor)
        assert arrays.to_numpy(tensor).tobytes() == strided.view().tobytes()


def test_a_wrong_op_is_caught_and_shrunk_to_a_script(sim, monkeypatch, tmp_path):
    nodes = {
        0: TensorInput(DataType.Half, (Array((37, 64), "unit", 0, 1),)),
        1: Step("exp", [Ref(0)]),
        2: Step("sub", [Ref(1), 3]),
        3: Step("sum", [Ref(2), [1], False]),
    }
    case, path = Case(0, nodes, (Output(Ref(3)), Output(Ref(1))), 1), tmp_path / "a.py"
    assert attempt(case).failure == ""
    with monkeypatch.context() as patch:
        patch.setattr(Operators, "sub", Operators.add)
        small = workers.run_here(shrink(attempt(case), candidates, 600), attempt)
        tensor, step = small.case.nodes.values()
        assert (tensor.calls[0].shape, step.op) == ((2, 2), "sub")
        script.write(small.case, "sim", small.failure, path)
        with pytest.raises(AssertionError, match="wrong value: 4 of 4"):
            runpy.run_path(path)
    script.write(case, "sim", "", path)
    runpy.run_path(str(path))


def test_inputs_that_do_not_fit_must_be_refused(sim, monkeypatch):
    x = TensorInput(DataType.Float, (Array((3,), "whole", 0),))
    nodes = {0: x, 1: x, 2: Step("maximum", [Ref(0), Ref(1)])}
    case = Case(0, nodes, (Output(Ref(2)),), 1, misfit=Misfit(1, 0, 2))
    assert attempt(case).tally["misfits"] == 1
    monkeypatch.setattr(Operators, "maximum", lambda ops, lhs, rhs: lhs)
    assert attempt(case).failure.endswith(script.ACCEPTED)


@pytest.mark.parametrize("reader", ["imag", "isreal"])
@pytest.mark.parametrize(
    "maker",
    [Step("complex", [Ref(2), Ref(0)]), Step("cast", [Ref(2), DataType.ComplexFloat])],
)
def test_the_ops_of_an_unused_part_need_not_be_checked(sim, maker, reader):
    x = TensorInput(DataType.Float, (Array((2,), "whole", 0),))
    nodes = {
        0: x,
        1: x,
        2: Step("add", [Ref(0), Ref(1)]),
        3: maker,
        4: Step(reader, [Ref(3)]),
    }
    outcome = attempt(Case(1, nodes, (Output(Ref(4)),), 1, misfit=Misfit(1, 0, 3)))
    assert (outcome.failure, outcome.tally["calls"]) == ("", 1)


def test_a_call_is_explained_with_inputs_that_it_has_not_updated(sim):
    x = TensorInput(DataType.Float, (Array((2, 2), "whole", 0),))
    indices = TensorInput(DataType.Int, (Array((2, 2), 2, 0),))
    nodes = {
        0: x,
        1: indices,
        2: Step("take_along_axis", [Ref(0), Ref(1), 1]),
        3: Step("matmul", [Ref(2), Ref(0)]),
        4: Step("add", [Ref(1), 9]),
    }
    outputs = (Output(Ref(3)), Output(Ref(4), alias=Ref(1)))
    outcome = attempt(Case(trial.EXPLAIN_EVERY * 4, nodes, outputs, 1))
    assert (outcome.failure, outcome.tally["calls"]) == ("", 1)


def test_a_schedule_may_ask_for_more_blocks_than_fit(sim):
    x = TensorInput(DataType.Float, (Array((3, 2, 7), "whole", 0),))
    nodes = {0: x, 1: Step("softmax", [Ref(0), 1])}
    tuning = (
        "h = s.compute_heuristics(SchedulerType.outer_persistent); "
        "h.splits = 32; h.threads = 1; s.schedule(h)"
    )
    case = Case(0, nodes, (Output(Ref(1)),), 1, chip="sm_75", schedule=(tuning,))
    outcome = attempt(case)
    assert (outcome.failure, outcome.tally["refusals"]) == ("", 1)


def test_a_crash_and_a_hang_are_outcomes():
    def behave(task, announce):
        if task == 0:
            os.write(2, b"last words")
            os._exit(3)
        time.sleep(1000 * (task == 1))
        return Outcome()

    def job(task):
        failures.append((yield task).failure)

    worker, failures = workers.Worker(behave, timeout=2), []
    workers.run_all([worker], map(job, range(3)), float("inf"))
    assert failures == [
        "the process ended with 3: last words",
        "no result after 2 s",
        "",
    ]
    worker.stop()


def test_the_command_line(tmp_path):
    options = ["--count=4", "--jobs=2", "--elements=5000", f"--out={tmp_path}"]
    command = [sys.executable, ROOT / "tools/fuser-fuzz", *options]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.startswith("4 seeds: ")
