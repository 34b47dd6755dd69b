# Sharing one GPU among the workers of the benchmark and of the speed fuzzer.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""One worker has the GPU at a time, and hands it on for as long as torch.compile
compiles. So compilations overlap, while nothing disturbs a timing or Inductor's
autotuning, and only one worker needs much memory. A turn is a lock on this file: it ends
with a worker that crashes, and also holds between runs that were started side by side."""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import importlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fuser_bench.timing import Clock


class Turns:
    def __init__(self, clock: Clock, seconds: float, kept_bytes: int = 0) -> None:
        """A turn of over `seconds` ends the process, as it would hold up all others.
        Between turns it may cache `kept_bytes` of the GPU's memory."""
        self._clock, self._seconds, self._kept_bytes = clock, seconds, kept_bytes
        self._file = open(__file__)  # noqa: SIM115
        self._waited = 0.0

    def now(self) -> float:
        """Seconds on a clock that stands still while this worker waits for its turn."""
        return time.perf_counter() - self._waited

    def take(self) -> None:
        start = time.perf_counter()
        fcntl.flock(self._file, fcntl.LOCK_EX)
        faulthandler.dump_traceback_later(self._seconds, exit=True)
        self._waited += time.perf_counter() - start

    def give(self) -> None:
        try:
            self._clock.synchronize()
            self._clock.release(self._kept_bytes)
        finally:
            faulthandler.cancel_dump_traceback_later()
            fcntl.flock(self._file, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        """Has the GPU, except during compilations. Simulators need no turns."""
        if self._clock.small:
            yield
            return
        callback = importlib.import_module("torch._dynamo.callback")
        handler, triggers = callback.callback_handler, callback.CallbackTrigger
        compilations = (triggers.DYNAMO, triggers.LAZY_BACKWARD)

        def pause(event: Any) -> None:
            if event.callback_trigger in compilations:
                self.give()

        def resume(event: Any) -> None:
            if event.callback_trigger in compilations:
                self.take()

        self.take()
        handler.register_start_callback(pause)
        handler.register_end_callback(resume)
        try:
            yield
        finally:
            handler.remove_start_callback(pause)
            handler.remove_end_callback(resume)
            self.give()
