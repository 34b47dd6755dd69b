# Options for calls that run on the simulator, and their traffic reports.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import operator
import threading
from typing import Literal, NamedTuple, Self

from fuser._private import _native
from fuser._private.errors import DeviceError


class Traffic(NamedTuple):
    """What one launch did to one tensor."""

    #: Counts the launches that were recorded, from 0.
    launch: int
    kernel: str
    tensor: str
    memory: Literal["global", "shared"]
    bytes_read: int
    bytes_written: int
    #: Memory instructions, counted once for each warp.
    requests: int
    #: Sectors of 32 bytes in global memory; passes over the banks in shared memory.
    transactions: int
    #: The same, with perfect coalescing and no bank conflict.
    ideal_transactions: int


class Simulator:
    """A context that sets how this thread's calls on host arrays are simulated.

    `checks` looks for races and for uses of unwritten data. `seed` decides the
    order of blocks and warps. `trap_nan` faults at the first store of a NaN.
    `traffic` records each launch's memory traffic. `chip` is the GPU to simulate.
    """

    def __init__(
        self,
        *,
        checks: bool = True,
        seed: int = 0,
        trap_nan: bool = False,
        traffic: bool = False,
        chip: str = "sm_90",
    ) -> None:
        if not 0 <= operator.index(seed) < 2**64:
            raise DeviceError(f"the simulator's seed must be in [0, 2**64), not {seed}")
        self._simulation = _native.Simulation()
        self._simulation.checks = bool(checks)
        self._simulation.seed = operator.index(seed)
        self._simulation.trap_nan = bool(trap_nan)
        self._simulation.record_traffic = bool(traffic)
        self._simulation.chip = chip
        self._outer: _native.Simulation | None = None
        # Launches append to the native object, so it serves one thread at a time.
        self._in_use = threading.Lock()

    def __enter__(self) -> Self:
        if not self._in_use.acquire(blocking=False):
            raise DeviceError("this Simulator is in use; make one for each thread")
        self._outer = _native.set_simulation(self._simulation)
        return self

    def __exit__(self, *_: object) -> None:
        _native.set_simulation(self._outer)
        self._outer = None
        self._in_use.release()

    @property
    def traffic(self) -> list[Traffic]:
        """One entry for each tensor of each launch made with `traffic=True`."""
        return [
            Traffic(launch, kernel, name, "shared" if shared else "global", *counts)
            for launch, (kernel, buffers, _) in enumerate(self._simulation.traffic)
            for name, shared, *counts in buffers
        ]

    @property
    def instructions(self) -> list[int]:
        """For each of those launches, the instructions that its warps ran."""
        return [count for _, _, count in self._simulation.traffic]

    def traffic_report(self) -> str:
        """The traffic, as a table for each launch."""
        return self._simulation.format_traffic()
