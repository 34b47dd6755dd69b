# Tries seeds, and shrinks and records those that fail.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import dataclasses
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from fuser_fuzz.outcome import Outcome
from fuser_fuzz.workers import Attempt, Job

_REPORT_EVERY = 500


class Subject(NamedTuple):
    """What the fuzzers of fusions and of PyTorch programs each do in their own way."""

    attempt: Attempt
    #: The cases that are a little smaller than one, the most promising first.
    candidates: Callable[[Any], Iterable[Any]]
    #: Takes a case, its failure, and the path for its script.
    write: Callable[[Any, str, Path], None]
    summary: Callable[[collections.Counter[str]], str]
    #: Gives the task that runs a case without Fuser, to see whose a crash is.
    control: Callable[[Any], Any] | None = None


def shrink(
    outcome: Outcome, candidates: Callable[[Any], Iterable[Any]], seconds: float
) -> Job:
    """Returns the outcome of the smallest case that it finds to fail alike."""
    deadline, tried = time.monotonic() + seconds, [outcome.case]
    while True:
        for candidate in candidates(outcome.case):
            if time.monotonic() >= deadline:
                return outcome
            if candidate not in tried:
                tried.append(candidate)
                if (result := (yield candidate)).signature == outcome.signature:
                    outcome = dataclasses.replace(result, case=result.case or candidate)
                    break
        else:
            return outcome


class Campaign:
    def __init__(self, subject: Subject, folder: Path, shrink_seconds: float) -> None:
        self._subject, self._folder, self._seconds = subject, folder, shrink_seconds
        self._shrunk = set[str]()
        self.tally = collections.Counter[str]()

    def job(self, seed: int) -> Job:
        outcome, control = (yield seed), self._subject.control
        # What reads wild memory may crash one time, and raise an error the next.
        has_crashed = outcome.is_crash and outcome.case
        if has_crashed and control and (yield control(outcome.case)).failure:
            outcome = Outcome(tally=collections.Counter(["shared crash"]))
        self.tally.update(outcome.tally, seeds=1, failures=int(bool(outcome.failure)))
        if self.tally["seeds"] % _REPORT_EVERY == 0:
            progress = self._subject.summary(self.tally).partition("\n")[0]
            print(progress, file=sys.stderr, flush=True)
        if outcome.failure and outcome.case is not None:
            yield from self._record(outcome, self._folder / f"seed_{seed}.py")
        elif outcome.failure:
            print(f"seed {seed}, in the generator: {outcome.failure}", flush=True)

    def _record(self, outcome: Outcome, path: Path) -> Job:
        # The run may end before the shrinking does, so the script is written twice.
        self._folder.mkdir(parents=True, exist_ok=True)
        self._subject.write(outcome.case, outcome.failure, path)
        print(f"{path}: {outcome.failure.splitlines()[0]}", flush=True)
        # A wrong result says nothing of its cause, so each one is shrunk.
        signature = outcome.signature
        if signature not in self._shrunk or signature.startswith("wrong"):
            self._shrunk.add(signature)
            small = yield from shrink(outcome, self._subject.candidates, self._seconds)
            self._subject.write(small.case, small.failure, path)
