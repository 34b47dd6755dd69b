# The clocks of the benchmark: the GPU's, and a stand-in for the simulator.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], Any]
CALLS = 24


class Gpu:
    """Each method takes one call for each copy of the inputs, and gives µs."""

    device = "cuda"
    small = False

    def __init__(self) -> None:
        properties = torch.cuda.get_device_properties(0)
        self.name: str = properties.name
        self._cache_bytes: int = properties.L2_cache_size
        self._evictor = torch.ones(
            self._cache_bytes, dtype=torch.float32, device="cuda"
        )
        self._stream = torch.cuda.Stream()

    def synchronize(self) -> None:
        # This waits for the whole context, so for XLA's streams too.
        torch.cuda.synchronize()

    def release(self) -> None:
        torch.cuda.empty_cache()

    def copies(self, input_bytes: int) -> int:
        """Enough that L2 has lost a copy by its next turn, or that it has none."""
        return min(max(math.ceil(3 * self._cache_bytes / input_bytes), 2), CALLS)

    def _evict(self) -> None:
        # Reading leaves no dirty lines for the timed kernels to write back.
        self._evictor.sum()
        self.synchronize()

    def trace(self, call: Call) -> list[tuple[str, float]]:
        """The kernels and copies of a call in order, as the CUDA profiler sees them."""
        self.synchronize()
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            call()
            self.synchronize()
        # `trace.events()` would spend far longer on a tree of the host's calls.
        events = trace.profiler.kineto_results.events()
        return [
            (event.name(), event.duration_ns() / 1e3)
            for event in sorted(events, key=lambda event: event.start_ns())
            if event.device_type() == DeviceType.CUDA and not event.is_user_annotation()
        ]

    def kernel_time(
        self, calls: Sequence[Call], wait: Callable[[Any], Any]
    ) -> dict[str, Any]:
        """The sum of a call's kernels and copies."""

        def rotate() -> None:
            for number in range(CALLS):
                result = calls[number % len(calls)]()
            wait(result)

        for call in calls:
            wait(call())
        for _ in range(2):
            self._evict()
            durations: dict[str, list[float]] = {}
            for name, us in self.trace(rotate):
                durations.setdefault(name, []).append(us)
            if durations and all(len(d) % CALLS == 0 for d in durations.values()):
                break
        # Now and then the profiler loses a record, which must not flatter the time.
        counts = {name: round(len(d) / CALLS) for name, d in durations.items()}
        kernels = [
            (n[:80], statistics.fmean(durations[n]) * c) for n, c in counts.items() if c
        ]
        if not kernels:
            raise RuntimeError("the profiler saw no kernels")
        total = sum(us for _, us in kernels)
        return {"us": total, "launches": sum(counts.values()), "kernels": kernels}

    def graph_time(self, calls: Sequence[Call]) -> float | None:
        """A call's share of a replayed CUDA graph, gaps included."""
        graph = torch.cuda.CUDAGraph()
        self.synchronize()
        with torch.cuda.stream(self._stream):
            calls[0]()
            self.synchronize()
            graph.capture_begin()
            try:
                for number in range(CALLS):
                    calls[number % len(calls)]()
            finally:
                graph.capture_end()
        times = []
        for _ in range(4):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # Not waiting for this hides the time that the host takes to launch.
            self._evictor.sum()
            start.record()
            graph.replay()
            end.record()
            self.synchronize()
            times.append(start.elapsed_time(end) * 1e3 / CALLS)
        return statistics.median(times[1:])

    def copy_bandwidth(self) -> float:
        """Bytes read and written each second, by a large device-to-device copy."""
        source = torch.randn(2**28, device="cuda")
        target = torch.empty_like(source)
        # The clocks of an idle card take a moment to rise.
        for _ in range(200):
            target.copy_(source)
        timed = self.kernel_time([lambda: target.copy_(source)], lambda result: None)
        return 2 * source.nbytes / timed["us"] * 1e6

    def host_time(self, call: Call) -> float:
        """The host's time in a cached call, in batches too short to fill the queue."""
        batch, times = 200, []
        for _ in range(15):
            self.synchronize()
            start = time.perf_counter()
            for _ in range(batch):
                call()
            times.append((time.perf_counter() - start) * 1e6 / batch)
        return statistics.median(times)


class Host:
    """Wall time at small sizes. It tests the benchmark, and says nothing of speed."""

    device = "cpu"
    small = True
    name = "simulator (the times mean nothing)"

    def synchronize(self) -> None:
        pass

    def release(self) -> None:
        pass

    def copies(self, input_bytes: int) -> int:
        return 1

    def trace(self, call: Call) -> list[tuple[str, float]]:
        return [("everything", self.host_time(call))]

    def kernel_time(
        self, calls: Sequence[Call], wait: Callable[[Any], Any]
    ) -> dict[str, Any]:
        return {"us": self.host_time(lambda: wait(calls[0]()))}

    def graph_time(self, calls: Sequence[Call]) -> float | None:
        return None

    def copy_bandwidth(self) -> float:
        source = torch.randn(2**20)
        return 2 * source.nbytes / self.host_time(source.clone) * 1e6

    def host_time(self, call: Call) -> float:
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1e6


Clock = Gpu | Host
