# Runs measurements in worker processes, which compile together and are timed alone.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""There are two ways to run tasks. In `run`, each worker first starts up and compiles
what takes long. Once all are ready, they are given one task at a time, so the host is
idle while one is timed. In `run_in_turns`, each worker takes the next task as soon as
it is free, and has only the GPU to itself. That is enough for a kernel's time."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fuser_bench.report import MODEL_GROUPS, PATTERN_GROUPS

# A worker's imports, and the compilation of a large graph, come on top of the timeout.
_START_SECONDS = 90
_COMPILE_SECONDS = 240
# A worker's start takes about as long as so many of Inductor's compilations.
_LEAST_SHARE = 4
_WORKER = ("-m", "fuser_bench.worker")
_CACHES = (
    "FUSER_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
)


class Task(NamedTuple):
    name: str
    system: str
    group: str = ""

    @property
    def is_model(self) -> bool:
        return self.group in MODEL_GROUPS

    @property
    def is_pattern(self) -> bool:
        return self.group in PATTERN_GROUPS


@dataclasses.dataclass
class Settings:
    #: What each worker is told.
    job: dict[str, Any]
    #: The folder of the compilers' caches. An empty one makes every first call cold.
    caches: str
    #: The most processes that compile at once.
    jobs: int
    timeout: float
    deadline: float

    def seconds_for(self, tasks: Sequence[Task]) -> float:
        large = sum(task.is_model or task.is_pattern for task in tasks)
        return self.timeout * len(tasks) + _COMPILE_SECONDS * large


class Worker:
    def __init__(self, tasks: Sequence[Task], settings: Settings, ahead: bool) -> None:
        """With `ahead`, it compiles before it reports that it is ready."""
        tools = str(Path(__file__).parents[1])
        environment = {
            **os.environ,
            **{name: os.path.join(settings.caches, name.lower()) for name in _CACHES},
            "PYTHONPATH": os.pathsep.join(
                filter(None, (tools, os.environ.get("PYTHONPATH")))
            ),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        if not tasks[0].is_model:
            # A kernel or two gain nothing from a pool, which is slow to start.
            environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        reader, writer = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, *_WORKER],
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            pass_fds=[writer],
            env=environment,
            bufsize=0,
            start_new_session=True,
        )
        os.close(writer)
        self._deadline = settings.deadline
        self._lines: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self._relay, args=[reader], daemon=True).start()
        early = [(task.name, task.system) for task in tasks if ahead]
        # A model's first turn includes the autotuning of all of its kernels.
        turn = settings.timeout * (3 if tasks[0].is_model else 1)
        self.send({**settings.job, "descriptor": writer, "ahead": early, "turn": turn})

    def _relay(self, reader: int) -> None:
        with os.fdopen(reader) as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(json.dumps({"error": "the process died", "fatal": True}))

    def send(self, message: Any) -> None:
        assert self._process.stdin
        # A stopped worker's pipe is closed, which is a `ValueError`.
        with contextlib.suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def receive(self, seconds: float) -> dict[str, Any]:
        """Raises `TimeoutError` at the whole run's deadline."""
        left = self._deadline - time.monotonic()
        try:
            return json.loads(self._lines.get(timeout=max(min(seconds, left), 0)))
        except queue.Empty:
            if left <= seconds:
                raise TimeoutError from None
            return {"error": f"no result after {seconds:.0f} s", "fatal": True}

    def stop(self) -> None:
        assert self._process.stdin
        # Inductor's compile processes are in the worker's group, and go with it.
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.stdin.close()
        self._process.wait()


def share_out(tasks: Sequence[Task], jobs: int) -> list[list[Task]]:
    """The tasks of each worker."""
    slow = sum(task.system == "inductor" for task in tasks)
    count, turn = min(jobs, -(-slow // _LEAST_SHARE)), 0
    shares: dict[Any, list[Task]] = defaultdict(list)
    for task in tasks:
        key: Any = None
        if task.is_model or task.system == "helion":
            # No model finds the tracer warmed up by another. Helion tunes for long.
            key = task
        elif task.name == "host":
            # The profiler slows a process's launches once it has run.
            key = "host"
        elif jobs > 1 and task.system == "inductor":
            key, turn = turn % count, turn + 1
        elif jobs > 1:
            # A system that loses its CUDA context costs the others nothing.
            key = task.system or "eager"
        shares[key].append(task)
    return list(shares.values())


def run(
    tasks: Sequence[Task], settings: Settings
) -> Iterator[tuple[Task, dict[str, Any]]]:
    """Yields each task's result, and starts a new worker when one is lost."""
    shares = share_out(tasks, settings.jobs)
    owners = {task: number for number, share in enumerate(shares) for task in share}
    workers: dict[int, Worker] = {}
    try:
        if settings.jobs > 1:
            for number, share in enumerate(shares):
                workers[number] = Worker(share, settings, ahead=True)
            for number, share in enumerate(shares):
                limit = _START_SECONDS + settings.seconds_for(share)
                if "fatal" in workers[number].receive(limit):
                    workers.pop(number).stop()
        for task in tasks:
            number, result = owners[task], {}
            share = shares[number]
            if number not in workers:
                workers[number] = Worker(share, settings, ahead=False)
                result = workers[number].receive(_START_SECONDS)
            share.remove(task)
            if "fatal" not in result:
                keep = any(other.name == task.name for other in share)
                workers[number].send([task.name, task.system, keep])
                result = workers[number].receive(settings.seconds_for([task]))
            if result.pop("fatal", False) or not share:
                workers.pop(number).stop()
            yield task, result
    finally:
        for worker in workers.values():
            worker.stop()


def run_in_turns(
    tasks: Sequence[Task], settings: Settings
) -> Iterator[tuple[Task, dict[str, Any]]]:
    """Yields the results as they come. A lost worker costs only the task in hand."""
    pending = deque(tasks)
    done: queue.Queue[tuple[Task, dict[str, Any]] | Exception] = queue.Queue()
    workers = [Worker([task], settings, ahead=True) for task in tasks[: settings.jobs]]

    def serve(number: int, is_alive: bool) -> None:
        while True:
            try:
                task = pending.popleft()
            except IndexError:
                return
            try:
                result = {}
                if not is_alive:
                    workers[number].stop()
                    workers[number] = Worker([task], settings, ahead=True)
                    result = workers[number].receive(_START_SECONDS)
                if "fatal" not in result:
                    workers[number].send([task.name, task.system, False])
                    result = workers[number].receive(settings.seconds_for([task]))
                is_alive = not result.pop("fatal", False)
                if not is_alive:
                    workers[number].stop()
                done.put((task, result))
            except OSError as error:
                # The deadline's `TimeoutError` is one of these.
                done.put(error)
                return

    try:
        # Workers use the GPU as they start, so no timing begins until all have.
        started = ["fatal" not in worker.receive(_START_SECONDS) for worker in workers]
        for arguments in enumerate(started):
            threading.Thread(target=serve, args=arguments, daemon=True).start()
        for _ in tasks:
            outcome = done.get()
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome
    finally:
        pending.clear()
        for worker in workers:
            worker.stop()
