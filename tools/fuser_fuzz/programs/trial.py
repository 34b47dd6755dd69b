# Runs one program through `torch.compile`, and counts what that checked.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch

from fuser_fuzz.outcome import Outcome, by_group, strictness
from fuser_fuzz.programs import compare, table
from fuser_fuzz.programs.generator import generate
from fuser_fuzz.programs.program import Program, Tensor
from fuser_fuzz.programs.undefined import NoticeEmpty, RejectUndefined

_TIMER = "torch._dynamo.guards.profile_guard_manager"


class Control(NamedTuple):
    """The task of calling a program under `aot_eager`, which may crash as well."""

    program: Program


def _load(program: Program) -> tuple[compare.Function, list[compare.Call]]:
    scope: dict[str, Any] = {}
    exec(compile(program.source(), "<program>", "exec"), scope)  # noqa: S102
    return scope["function"], scope["CALLS"]


def _has_empty_tensor(function: compare.Function, calls: list[compare.Call]) -> bool:
    mode = NoticeEmpty()
    for call in calls:
        compare.observe(function, call, "cpu", mode)
    return mode.has_seen_one


def _is_valid(program: Program) -> bool:
    """Whether it has a defined result, or else is meant to be refused.

    This asks the CPU, where a bad index does no lasting harm.
    """
    function, calls = _load(program)
    mode = None if program.refusal else RejectUndefined()
    try:
        errors = [compare.observe(function, c, "cpu", mode).error for c in calls]
    except (AttributeError, IndexError, RuntimeError, TypeError):
        return False
    # A GPU launches nothing for an empty result, and so looks at no index.
    if program.refusal == "device" and _has_empty_tensor(function, calls):
        return False
    return all(bool(error) == bool(program.refusal) for error in errors)


def _traits(program: Program) -> list[str]:
    inputs = program.inputs.values()
    traits = {
        "gradients": any(isinstance(x, Tensor) and x.grad for x in inputs),
        "updates": any(not step.results for step in program.steps),
        "several calls": program.calls > 1,
        "dynamic=True": program.dynamic,
        "a refusal": program.refusal,
    }
    return [f"trait {name}" for name, has in traits.items() if has]


def judge(
    case: object,
    function: compare.Function,
    calls: list[compare.Call],
    device: str,
    dynamic: bool | None = None,
    refusal: str = "",
) -> Outcome:
    outcome = Outcome(case)
    try:
        comparison = compare.Comparison(
            function, calls, device, dynamic, refusal == "device"
        )
        expectations = comparison.expectations
        # PyTorch may lack a kernel for a type on this device.
        if not refusal and any(x.eager.error for x in expectations):
            return Outcome()
        # Dynamo flushes the CPU's caches to time its guards, for a fifth of a compilation.
        with mock.patch(_TIMER, lambda *_: 0, create=True):
            faults, shared = comparison.run()
        outcome.failure = compare.describe(faults)
        outcome.tally.update(
            ["programs", *(f"shared {key[1]}" for key in list(shared)[:1])]
        )
        for expectation in expectations:
            outcome.tally.update(expectation.tally(), calls=1)
        for report in comparison.reports:
            outcome.tally.update(fused=len(report.fused), left=len(report.left))
            names = (getattr(op, "__name__", str(op)) for op, _ in report.left)
            outcome.tally.update(f"stays {name.partition('.')[0]}" for name in names)
    except Exception as error:  # noqa: BLE001
        outcome.failure = f"the fuzzer failed: {error}\n{traceback.format_exc()}"
    # A fault in a kernel may outlast its call, and must not be blamed on the next one.
    is_broken = device == "cuda" and not compare.is_usable(device)
    outcome.is_fatal = is_broken or refusal == "device"
    return outcome


def attempt(
    task: Program | Control | int, device: str, announce: Callable[[Program], None]
) -> Outcome:
    """Tries a program, or that of a seed. `announce` hears of it before Fuser can crash."""
    # After a fork, autograd's threads would race to make PyTorch's thread pool again.
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        if isinstance(task, Control):
            function, calls = _load(task.program)
            faults = compare.Comparison(
                function, calls, device, task.program.dynamic
            ).theirs()
            errors = {key: text for key, text in faults.items() if key[1] == "error"}
            return Outcome(failure=compare.describe(errors), is_fatal=True)
        programs = generate(task) if isinstance(task, int) else [task]
        if not (program := next(filter(_is_valid, programs), None)):
            return Outcome()
        announce(program)
        outcome = judge(
            program, *_load(program), device, program.dynamic, program.refusal
        )
    if outcome.tally:
        outcome.tally.update(_traits(program))
        outcome.tally.update(f"entry {step.entry}" for step in program.steps)
    return outcome


def common_summary(tally: collections.Counter[str]) -> str:
    shared = sum(tally[key] for key in tally if key.startswith("shared "))
    kinds = ", ".join(by_group(tally)["shared"]) or "none"
    return f"""\
{tally["seeds"]} seeds: {tally["programs"]} programs checked, {tally["failures"]} failures
  {shared} programs with a fault that aot_eager shares: {kinds}
  {tally["calls"]} calls; {tally["fused"]} ops fused, {tally["left"]} left to PyTorch
  {strictness(tally)}"""


def summary(tally: collections.Counter[str]) -> str:
    entries = {entry for group, _ in table.GROUPS for entry in group}
    drawn = sum(f"entry {entry}" in tally for entry in entries)
    return f"""\
{common_summary(tally)}
  {drawn} of {len(entries)} kinds of statement
  programs with {", ".join(by_group(tally)["trait"])}"""
