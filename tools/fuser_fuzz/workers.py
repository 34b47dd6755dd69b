# Tries cases in child processes, so that a crash or a hang is one more failure.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable, Generator, Iterable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeAlias

from fuser_fuzz.outcome import Outcome

#: A seed or a case.
Task: TypeAlias = Any
Attempt: TypeAlias = Callable[[Task, Callable[[Any], None]], Outcome]
#: Yields tasks one after another, and is sent the outcome of each.
Job: TypeAlias = Generator[Task, Outcome, Any]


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
        self.deadline = time.monotonic() + self._timeout
        self._case = None
        self.pipe.send(task)

    def poll(self) -> Outcome | None:
        try:
            while self.pipe.poll():
                message = self.pipe.recv()
                if not isinstance(message, Outcome):
                    self._case = message
                    continue
                if message.is_fatal:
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
        return Outcome(self._case, failure, is_crash=True)

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self.pipe.close()
            self._log.close()
            self._process = None


def run_all(workers: list[Worker], jobs: Iterable[Job], deadline: float) -> None:
    """Gives each job a worker. Those that are unfinished at the deadline are dropped."""
    rest, idle, busy = iter(jobs), list(workers), dict[Worker, Job]()
    while time.monotonic() < deadline:
        while idle and (job := next(rest, None)):
            worker = idle.pop()
            busy[worker] = job
            worker.start(next(job))
        if not busy:
            return
        until = min(deadline, *(worker.deadline for worker in busy))
        wait([worker.pipe for worker in busy], until - time.monotonic())
        for worker in list(busy):
            if outcome := worker.poll():
                try:
                    worker.start(busy[worker].send(outcome))
                except StopIteration:
                    del busy[worker]
                    idle.append(worker)


def run_here(job: Job, attempt: Callable[[Task], Outcome]) -> Any:
    """Does a job in this process, and gives what it returns."""
    try:
        task = next(job)
        while True:
            task = job.send(attempt(task))
    except StopIteration as end:
        return end.value
