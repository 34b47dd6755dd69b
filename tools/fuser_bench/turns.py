# A worker's side of sharing one GPU.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The supervisor lends the GPU to one worker at a time, and a worker hands it back for
as long as torch.compile compiles. So compilations overlap, while nothing disturbs a
timing or Inductor's autotuning, and only one worker needs much memory."""

from __future__ import annotations

import contextlib
import importlib
import sys
import time
from collections.abc import Iterator
from typing import Any, TextIO

from fuser_bench.supervisor import GIVE_TURN, TAKE_TURN
from fuser_bench.timing import Clock


class Turns:
    def __init__(self, clock: Clock, answers: TextIO) -> None:
        self._clock = clock
        self._answers = answers
        self._waited = 0.0

    def now(self) -> float:
        """Seconds on a clock that stands still while this worker waits for its turn."""
        return time.perf_counter() - self._waited

    def _take(self) -> None:
        start = time.perf_counter()
        self._answers.write(TAKE_TURN)
        sys.stdin.readline()
        self._waited += time.perf_counter() - start

    def _give(self) -> None:
        try:
            self._clock.synchronize()
            self._clock.release()
        finally:
            self._answers.write(GIVE_TURN)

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
                self._give()

        def resume(event: Any) -> None:
            if event.callback_trigger in compilations:
                self._take()

        self._take()
        handler.register_start_callback(pause)
        handler.register_end_callback(resume)
        try:
            yield
        finally:
            handler.remove_start_callback(pause)
            handler.remove_end_callback(resume)
            self._give()
