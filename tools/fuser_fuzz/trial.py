# Runs one case through Fuser, and judges what comes back.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import dataclasses
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import fuser

from fuser_fuzz import arrays, data, script
from fuser_fuzz.case import Case, ScalarInput
from fuser_fuzz.generator import generate
from fuser_fuzz.outcome import Outcome, by_group, strictness
from fuser_fuzz.reference import INVALID, Evaluation, refused_call
from fuser_fuzz.schedules import RandomSchedule

#: Asking how a call was compiled costs a third of compiling it.
EXPLAIN_EVERY = 5
# NVIDIA's assembler takes minutes for some of what a random schedule unrolls.
_MAX_INSTRUCTIONS = 5000
_FILE = "<fusion>"
_LOCATED = re.compile(rf"{_FILE}:\d+: ")


def _reach(fd: Any, inputs: list[Any], sorts: bool) -> Iterator[str]:
    """The schedulers, levels of reduction and sort algorithms that a call used."""
    explanation = fd.explain(inputs)
    for segment in explanation.segments:
        if scheduler := segment.get("scheduler"):
            yield f"scheduler {scheduler}"
        if re.search(r"\b(splits|blocks)=(?!1\b)", segment.get("heuristics", "")):
            yield "level grid"
    for kernel in explanation.kernels:
        if max(kernel.cluster) > 1:
            yield "level cluster"
        if kernel.cooperative:
            yield "level cooperative"
    if sorts:
        ir = fd.scheduled_fusion_ir_for(inputs)
        yield from (
            f"sort {name}" for name in re.findall("with (network|select|radix)", ir)
        )


def _is_at_fault(schedule: Sequence[str], error: fuser.FuserError) -> bool:
    """Whether an error is one of those that docs/scheduling.md has for a schedule."""
    message, source = str(error), "\n".join(schedule)
    if isinstance(error, fuser.DeviceError):
        return "fit at once" in message and bool(re.search(r"grid_|h\.\w+ =", source))
    if not (schedule and _LOCATED.match(message)):
        return False
    if isinstance(error, fuser.InputError):
        return "the shared memory for" in message and "MemoryType.shared" in source
    return isinstance(error, fuser.ScheduleError)


class _Trial:
    def __init__(
        self, case: Case, device: str, announce: Callable[[Case], None]
    ) -> None:
        self.case, self.device, self.announce = case, device, announce
        self.tally = collections.Counter[str]()
        self.is_drawing = False
        self.scope: dict[str, Any] = {"__name__": "fusion"}

    def run(self, source: str) -> None:
        exec(compile(source, _FILE, "exec"), self.scope)  # noqa: S102

    def draw_schedule(self) -> None:
        """Gives the fusion a method that draws statements once, and then replays them."""
        plain, inputs = self.scope["Fusion"](), self.inputs(self.case, 0)
        with fuser.Simulator(chip=self.case.chip):
            source = (
                plain.explain(inputs).schedule_source()
                if self.case.seed % 3 == 0
                else ""
            )

        def record(primitive: str) -> None:
            schedule = (*self.case.schedule, primitive)
            self.case = dataclasses.replace(self.case, schedule=schedule)
            self.announce(self.case)
            self.run(script.statement(primitive))

        def schedule() -> None:
            self.scope["s"] = sched = self.scope["fd"].sched
            if self.case.schedule:
                self.run("\n".join(map(script.statement, self.case.schedule)))
            else:
                RandomSchedule(sched, self.case.seed, record).draw(source)

        self.scope["fd"].schedule, self.is_drawing = schedule, True

    def inputs(self, case: Case, call: int) -> list[Any]:
        return [
            node.calls[call]
            if isinstance(node, ScalarInput)
            else arrays.view(*data.make(node.dtype, node.calls[call]), self.device)
            for node in script.inputs_of(case).values()
        ]

    def would_stall_the_driver(self, inputs: list[Any]) -> bool:
        if self.device == "sim" or not (self.is_drawing or self.case.schedule):
            return False
        return self.scope["fd"].ptx(inputs).count(";") > _MAX_INSTRUCTIONS

    def execute(self, inputs: list[Any], seed: int) -> dict[str, list[Any]] | None:
        """The inputs and outputs after a call, or None if its schedule cannot run."""
        options = {} if self.case.is_generic else {"device": self.device}
        try:
            with fuser.Simulator(seed=seed, chip=self.case.chip):
                if self.would_stall_the_driver(inputs):
                    self.tally["stalls"] += 1
                    return None
                outputs = self.scope["fd"].execute(inputs, **options)
                fuser.synchronize()
        except fuser.FuserError as error:
            if not _is_at_fault(self.case.schedule, error):
                raise
            self.tally["refusals"] += 1
            return None
        return {"inputs": inputs, "outputs": outputs}

    def explain(self, inputs: list[Any]) -> None:
        fd, case = self.scope["fd"], self.case
        sorts = bool(case.ops & {"sort", "argsort", "topk"}) and not case.is_generic
        with fuser.Simulator(chip=case.chip):
            self.tally.update(set(_reach(fd, inputs, sorts)))
            # The simulator never calls the NVPTX backend.
            if self.device == "sim" and case.chip != Case.chip:
                fd.ptx(inputs)

    def check_refusal(self, changed: Case) -> None:
        try:
            results = self.execute(self.inputs(changed, 0), self.case.seed)
        except fuser.InputError:
            self.tally["misfits"] += 1
        except fuser.KernelFault as fault:
            if fault.kind != "index-out-of-range":
                raise
        else:
            if results:
                raise AssertionError(script.ACCEPTED)

    def check(self, call: int, evaluation: Evaluation) -> None:
        case, checks = self.case, script.checks_of(self.case)
        if not (results := self.execute(self.inputs(case, call), case.seed)):
            return
        for among, position, ref in checks:
            want = evaluation[ref]
            arrays.expect(
                results[among][position], want.dtype.value, want.value, want.error
            )
            self.tally["elements"] += want.value.size
            self.tally["exact"] += int((want.error == 0).sum())
            self.tally["unbounded"] += int(want.unknown.sum())
            self.tally[f"type {want.dtype.value}"] += 1
        self.tally["calls"] += 1
        if case.seed % EXPLAIN_EVERY == 0:
            self.explain(self.inputs(case, call))
        if case.seed % 4 == 0 and not any(n.endswith("_like") for n in case.ops):
            again = self.execute(self.inputs(case, call), case.seed + 1)
            assert again
            for among, position, _ in checks:
                a, b = (arrays.to_numpy(r[among][position]) for r in (results, again))
                if a.tobytes() != b.tobytes():
                    raise AssertionError("other bits when the call is made again")


def attempt(
    task: Case | int,
    device: str,
    elements: int,
    announce: Callable[[Case], None],
    many_rows: bool = False,
) -> Outcome:
    """Tries a case, or that of a seed. `announce` hears of it before Fuser can crash."""
    case, is_scheduled = (
        generate(task, elements, many_rows) if isinstance(task, int) else (task, False)
    )
    announce(case)
    try:
        evaluations = [Evaluation.of(case, call) for call in range(case.calls)]
    except INVALID:
        # Shrinking tries such cases.
        return Outcome(case)
    trial, failure = _Trial(case, device, announce), ""
    try:
        trial.run(script.definition(case))
        if is_scheduled:
            trial.draw_schedule()
        for call, evaluation in enumerate(evaluations):
            trial.check(call, evaluation)
        if changed := refused_call(case):
            trial.check_refusal(changed)
    except (AssertionError, fuser.FuserError) as error:
        failure = f"{type(error).__name__}: {error}"
    except Exception as error:  # noqa: BLE001
        failure = f"{type(error).__name__}: {error}\n{traceback.format_exc()}"
    if trial.tally["calls"]:
        mode = (
            "random"
            if trial.case.schedule
            else "generic"
            if case.is_generic
            else "automatic"
        )
        trial.tally.update(
            ["fusions", f"schedule {mode}", *(f"op {n}" for n in case.ops)]
        )
    return Outcome(trial.case, failure, trial.tally, is_fatal=bool(failure))


def summary(tally: collections.Counter[str]) -> str:
    groups = by_group(tally)
    lists = collections.defaultdict(str, {g: ", ".join(x) for g, x in groups.items()})
    return f"""\
{tally["seeds"]} seeds: {tally["fusions"]} fusions checked, {tally["failures"]} failures
  calls: {tally["calls"]} checked, {tally["refusals"]} with a random schedule refused, {tally["stalls"]} too long for the driver, {tally["misfits"]} with inputs that do not fit
  schedules: {lists["schedule"]}
  {len(groups["op"])} ops, {len(groups["type"])} types of output
  {strictness(tally)}
  in the calls of one seed in {EXPLAIN_EVERY}:
    schedulers: {lists["scheduler"]}
    levels: {lists["level"]}
    sorts: {lists["sort"]}"""
