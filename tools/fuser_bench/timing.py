# The clocks of the benchmark: the GPU's, and a stand-in for the simulator.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], Any]
Average = Callable[[list[float]], float]
CALLS = 24


def launches_of_a_call(
    events: Sequence[tuple[str, float]], average: Average
) -> list[tuple[str, float]]:
    """The name and time of each launch, from a trace of `CALLS` calls."""
    durations = collections.defaultdict(list)
    for name, us in events:
        durations[name].append(us)
    seen: collections.Counter[str] = collections.Counter()
    launches = []
    for name, _ in events:
        times = durations[name]
        count = round(len(times) / CALLS)
        if seen[name] < count:
            # Now and then the profiler loses a record, which must not flatter the time.
            is_whole = len(times) == count * CALLS
            own = times[seen[name] :: count]
            launches.append(
                (name, average(own) if is_whole else statistics.fmean(times))
            )
            seen[name] += 1
    return launches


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

    def release(self, kept_bytes: int = 0) -> None:
        if torch.cuda.memory_reserved() > kept_bytes:
            torch.cuda.empty_cache()

    def copies(self, input_bytes: int) -> int:
        """Enough that L2 has lost a copy by its next turn, or that it has none."""
        return min(max(math.ceil(3 * self._cache_bytes / input_bytes), 2), CALLS)

    def _evict(self) -> None:
        # Reading leaves no dirty lines for the timed kernels to write back.
        self._evictor.sum()
        self.synchronize()

    def _profile(self, call: Call) -> Any:
        self.synchronize()
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            call()
            self.synchronize()
        return trace

    def trace(self, call: Call) -> list[tuple[str, float]]:
        """The kernels and copies of a call in order, as the CUDA profiler sees them."""
        trace = self._profile(call)
        # `trace.events()` would spend far longer on a tree of the host's calls.
        events = trace.profiler.kineto_results.events()
        return [
            (event.name(), event.duration_ns() / 1e3)
            for event in sorted(events, key=lambda event: event.start_ns())
            if event.device_type() == DeviceType.CUDA and not event.is_user_annotation()
        ]

    def kernel_time(
        self,
        calls: Sequence[Call],
        wait: Callable[[Any], Any],
        average: Average = statistics.fmean,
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
            events = self.trace(rotate)
            if events and len(events) % CALLS == 0:
                break
        kernels = [(n[:120], us) for n, us in launches_of_a_call(events, average)]
        if not kernels:
            raise RuntimeError("the profiler saw no kernels")
        total = sum(us for _, us in kernels)
        return {"us": total, "launches": len(kernels), "kernels": kernels}

    def resources(self, call: Call) -> list[dict[str, Any]]:
        """Each kernel's grid, block and so on, which only the exported trace has."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            self._profile(call).export_chrome_trace(str(path))
            text = path.read_text(errors="replace")
        events = json.loads(text, strict=False)["traceEvents"]
        kernels = (event for event in events if event.get("cat") == "kernel")
        wanted = ("grid", "block", "registers per thread", "shared memory")
        return [
            {"name": kernel["name"][:120]}
            | {key: kernel.get("args", {}).get(key) for key in wanted}
            for kernel in sorted(kernels, key=lambda kernel: kernel["ts"])
        ]

    def peak_bytes(self, call: Call) -> int | None:
        """The most memory in tensors during a call, with those that it starts with."""
        torch.cuda.reset_peak_memory_stats()
        call()
        return torch.cuda.max_memory_allocated() - self._evictor.nbytes

    def graph_time(self, calls: Sequence[Call], count: int = CALLS) -> float | None:
        """A call's share of a replayed CUDA graph of `count`, gaps included."""
        graph = torch.cuda.CUDAGraph()
        self.synchronize()
        with torch.cuda.stream(self._stream):
            # A call that waits for the GPU raises here. A failed capture does more harm.
            torch.cuda.set_sync_debug_mode("error")
            try:
                calls[0]()
            finally:
                torch.cuda.set_sync_debug_mode("default")
            self.synchronize()
            graph.capture_begin()
            try:
                for number in range(count):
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
            times.append(start.elapsed_time(end) * 1e3 / count)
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

    def release(self, kept_bytes: int = 0) -> None:
        pass

    def copies(self, input_bytes: int) -> int:
        return 1

    def trace(self, call: Call) -> list[tuple[str, float]]:
        return [("everything", self.host_time(call))]

    def kernel_time(
        self,
        calls: Sequence[Call],
        wait: Callable[[Any], Any],
        average: Average = statistics.fmean,
    ) -> dict[str, Any]:
        return {"us": self.host_time(lambda: wait(calls[0]()))}

    def resources(self, call: Call) -> list[dict[str, Any]]:
        return []

    def peak_bytes(self, call: Call) -> int | None:
        return None

    def graph_time(self, calls: Sequence[Call], count: int = CALLS) -> float | None:
        return None

    def copy_bandwidth(self) -> float:
        source = torch.randn(2**20)
        return 2 * source.nbytes / self.host_time(source.clone) * 1e6

    def host_time(self, call: Call) -> float:
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1e6


Clock = Gpu | Host


def replayed(clock: Clock, calls: Sequence[Call], count: int = CALLS) -> dict[str, Any]:
    """The time in a CUDA graph as a part of a result, or why there is none."""
    try:
        return {"graph_us": clock.graph_time(calls, count)}
    except RuntimeError as error:
        return {"graph_error": str(error)}
