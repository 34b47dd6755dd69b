# Tries cases in child processes, so that a crash or a hang is one more failure.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import TypeAlias

from fuser_fuzz.case import Case
from fuser_fuzz.trial import Outcome

Task: TypeAlias = Case | int
Attempt: TypeAlias = Callable[[Task, Callable[[Case], None]], Outcome]


def _serve(attempt: Attempt, pipe: Connection, log: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(log, 2)
    while True:
        pipe.send(attempt(pipe.recv(), pipe.send))


class Worker:
    """A fork of this process, which has imported everything and has no GPU context."""

    def __init__(self, attempt: Attempt, timeout: float) -> None:
        self._attempt, self._timeout = attempt, timeout
        self._process: multiprocessing.process.BaseProcess | None = None

    def start(self, task: Task) -> None:
        if self._process is None:
            self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.pipe, far = multiprocessing.Pipe()
            self._process = multiprocessing.get_context("fork").Process(
                target=_serve,
                args=(self._attempt, far, self._log.fileno()),
                daemon=True,
            )
            self._process.start()
            far.close()
        self._log.seek(self._log.truncate(0))
        self.task, self.deadline = task, time.monotonic() + self._timeout
        self._case: Case | None = None
        self.pipe.send(task)

    def poll(self) -> Outcome | None:
        try:
            while self.pipe.poll():
                message = self.pipe.recv()
                if isinstance(message, Case):
                    self._case = message
                    continue
                # A fault on a GPU is sticky.
                if message.failure:
                    self.stop()
                return message
        except (EOFError, ConnectionError):
            assert self._process
            self._process.join()
            self._log.seek(0)
            log = self._log.read().decode(errors="replace").strip()
            failure = f"the process ended with {self._process.exitcode}: {log}"
        else:
            if time.monotonic() < self.deadline:
                return None
            failure = f"no result after {self._timeout:g} s"
        self.stop()
        return Outcome(self._case, failure)

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self.pipe.close()
            self._log.close()
            self._process = None

    def run(self, task: Task) -> Outcome:
        self.start(task)
        while not (outcome := self.poll()):
            wait([self.pipe], self.deadline - time.monotonic())
        return outcome


def run_all(
    workers: list[Worker], tasks: Iterable[Task], deadline: float
) -> Iterator[tuple[Task, Outcome]]:
    """Yields outcomes as they come. Those that are unfinished at the deadline are lost."""
    rest, idle, busy = iter(tasks), list(workers), list[Worker]()
    while time.monotonic() < deadline:
        while idle and (task := next(rest, None)) is not None:
            busy.append(idle.pop())
            busy[-1].start(task)
        if not busy:
            return
        until = min(deadline, *(worker.deadline for worker in busy))
        wait([worker.pipe for worker in busy], until - time.monotonic())
        for worker in list(busy):
            if outcome := worker.poll():
                busy.remove(worker)
                idle.append(worker)
                yield worker.task, outcome
