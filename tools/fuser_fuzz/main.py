# The command line of fuser-fuzz.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import argparse
import collections
import contextlib
import math
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from fuser_fuzz import script, trial
from fuser_fuzz.shrink import shrink
from fuser_fuzz.workers import Worker, run_all

_DESCRIPTION = """Runs random fusions, under automatic and random schedules, and compares
them with a float64 reference. Each failure is shrunk, and written as a script."""
_ELEMENTS = {"sim": 200_000, "cuda": 4_000_000}
_REPORT_EVERY = 500


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    def natural(text: str) -> int:
        if int(text) < 0:
            raise ValueError
        return int(text)

    def positive(text: str) -> int:
        return natural(str(int(text) - 1)) + 1

    parser = argparse.ArgumentParser(prog="fuser-fuzz", description=_DESCRIPTION)
    add = parser.add_argument
    add("--seed", type=natural, default=0, help="the first seed; default 0")
    add("--count", type=natural, default=1000, help="seeds to try; default 1000")
    add("--device", choices=_ELEMENTS, default="sim")
    add("--jobs", type=positive, default=1, help="processes; default 1")
    add(
        "--elements",
        type=positive,
        help="the most in a first input, which with a seed fixes a case; default "
        + ", ".join(f"{count} for {device}" for device, count in _ELEMENTS.items()),
    )
    add("--budget", type=float, default=math.inf, help="stop after so many seconds")
    add("--timeout", type=float, default=120, help="seconds after which a case hangs")
    add("--shrink", type=float, default=60, help="seconds for shrinking one failure")
    add("--out", type=Path, default=Path("fuzz-failures"), help="where scripts go")
    options = parser.parse_args(argv)
    options.elements = options.elements or _ELEMENTS[options.device]
    if options.device == "cuda" and not torch.cuda.device_count():
        parser.error("there is no GPU; use --device sim")
    return options


def summary(tally: collections.Counter[str]) -> str:
    groups = collections.defaultdict[str, list[str]](list)
    for key, count in tally.most_common():
        group, _, name = key.partition(" ")
        groups[group].append(f"{name} {count}")
    lists = collections.defaultdict(str, {g: ", ".join(x) for g, x in groups.items()})
    exact, unbounded = (
        tally[key] / max(tally["elements"], 1) for key in ("exact", "unbounded")
    )
    return f"""\
{tally["seeds"]} seeds: {tally["fusions"]} fusions checked, {tally["failures"]} failures
  calls: {tally["calls"]} checked, {tally["refusals"]} with a random schedule refused, {tally["stalls"]} too long for the driver, {tally["misfits"]} with inputs that do not fit
  schedules: {lists["schedule"]}
  {len(groups["op"])} ops, {len(groups["type"])} types of output
  {tally["elements"]} elements: {exact:.1%} held to the bit, {unbounded:.1%} with no bound
  in the calls of one seed in {trial.EXPLAIN_EVERY}:
    schedulers: {lists["scheduler"]}
    levels: {lists["level"]}
    sorts: {lists["sort"]}"""


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    # Every case is new, so a disk cache would only fill.
    os.environ["FUSER_CACHE_SIZE"] = "0"
    torch.set_num_threads(1)
    deadline = time.monotonic() + options.budget
    shrinker, *workers = (
        Worker(
            lambda task, announce: trial.attempt(
                task, options.device, options.elements, announce
            ),
            options.timeout,
        )
        for _ in range(options.jobs + 1)
    )
    tally, seen = collections.Counter[str](), set[str]()
    seeds = range(options.seed, options.seed + options.count)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        for worker in (shrinker, *workers):
            stack.callback(worker.stop)
        for seed, outcome in run_all(workers, seeds, deadline):
            tally.update(outcome.tally, seeds=1, failures=int(bool(outcome.failure)))
            if outcome.failure:
                # A wrong value says nothing of its cause, so each one is shrunk.
                if outcome.signature not in seen or outcome.signature == "wrong value":
                    seen.add(outcome.signature)
                    seconds = min(options.shrink, deadline - time.monotonic())
                    outcome = shrink(outcome, shrinker.run, seconds)
                if outcome.case:
                    options.out.mkdir(parents=True, exist_ok=True)
                    path = options.out / f"seed_{seed}.py"
                    script.write(outcome.case, options.device, outcome.failure, path)
                    print(f"{path}: {outcome.failure.splitlines()[0]}", flush=True)
                else:
                    print(
                        f"seed {seed}, in the generator: {outcome.failure}", flush=True
                    )
            if tally["seeds"] % _REPORT_EVERY == 0:
                print(summary(tally).partition("\n")[0], file=sys.stderr, flush=True)
    print(summary(tally))
    return 1 if tally["failures"] else 0
