# Runs a subclass's `schedule()` method, once for each kind of input.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from fuser._private import _native, frameworks, locks, schedule
from fuser._private.executable import Executable

# Kinds of input whose schedules one fusion remembers.
_CAPACITY = 256
# No kernel assumes more alignment than its widest access has.
_ALIGNMENT = 16


def _address(x: Any) -> int:
    if hasattr(x, "data_ptr"):
        return int(x.data_ptr())
    for name in ("__array_interface__", "__cuda_array_interface__"):
        if hasattr(x, name):
            return int(getattr(x, name)["data"][0])
    return 0


def _describe(x: Any) -> Hashable:
    """All that a schedule, or a guard that it makes, can depend on."""
    if not frameworks.is_array(x):
        return x if isinstance(x, int) else getattr(x, "__index__", lambda: None)()
    layout = (tuple(x.shape), tuple(frameworks.element_strides(x)))
    return (*layout, _address(x) % _ALIGNMENT, str(getattr(x, "device", "")))


class ScheduleCache:
    def __init__(self, fd: object, executable: Executable) -> None:
        self._fd = fd
        self._program = executable.program
        self._scheduled: dict[Hashable, _native.Program] = {}
        self._lock = locks.RLock()

    def program_for(self, arguments: Sequence[Any]) -> _native.Program:
        key = tuple(map(_describe, arguments))
        with self._lock:
            program = self._scheduled.pop(key, None)
            if program is None:
                text = schedule.run(self._fd, self._program, arguments)
                program = self._program if text is None else _native.Program(text)
            self._scheduled[key] = program
            if len(self._scheduled) > _CAPACITY:
                del self._scheduled[next(iter(self._scheduled))]
        return program
