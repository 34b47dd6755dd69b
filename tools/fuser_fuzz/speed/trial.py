# Times one program on a GPU, or counts its work on the simulator.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import fuser
import torch
from fuser_bench import backends
from fuser_bench.timing import Gpu
from fuser_bench.turns import Turns
from torch import Tensor

from fuser_fuzz.speed.program import Program

Figures = dict[str, float]

_SECTOR_BYTES, _WARP = 32, 32
# An H100 issues so many instructions of one thread in the time that it moves a byte.
_INSTRUCTIONS_PER_BYTE = 10
# Rounding to 16 bits at other places moves a result by less than this share of its norm.
_TOLERANCE = 0.05
# The GPU idles for so many cycles while the host queues the calls that are timed. A
# busy host gets a longer try, or the time would be its own.
_HEAD_STARTS = (4_000_000, 32_000_000)
_LEAST_CALLS, _REPEATS = 4, 2
# A call of so many microseconds needs few repeats, and would keep the others waiting.
_LONG = 3000
# Freeing memory is slow, and the workers fit a GPU with so many bytes each.
_MOST_CACHED = 3 << 30


def _check(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Only a gross error counts here, as the other fuzzers judge values. A gradient may
    cancel to nothing but its rounding errors, so the caller leaves those out."""
    for number, (got, want) in enumerate(zip(found, expected)):
        got, want = (x.detach().float().nan_to_num(0, 0, 0) for x in (got, want))
        if got.shape != want.shape or (got - want).norm() > _TOLERANCE * want.norm():
            raise ValueError(f"result {number} is far from eager PyTorch's")


def _compiled(program: Program, system: str, device: str) -> Callable[..., Any]:
    return backends.compile_for(system, program.function(), device, fullgraph=True)


def count(program: Program) -> Figures:
    """The sectors that the kernels touch, over the fewest that hold the inputs and the
    results; and their instructions, over as many as hide behind that traffic."""
    tensors = program.tensors("cpu")
    torch.compiler.reset()
    with fuser.Simulator(checks=False, traffic=True) as simulator:
        results = program.call(_compiled(program, "fuser", "cpu"), tensors)
    _check(results, program.function()(*tensors))
    least = program.least_bytes(tensors, results)
    sectors = sum(t.transactions for t in simulator.traffic if t.memory == "global")
    instructions = sum(simulator.instructions) * _WARP
    return {
        "sectors": sectors * _SECTOR_BYTES / least,
        "instructions": instructions / _INSTRUCTIONS_PER_BYTE / least,
    }


@functools.cache
def _open_gpu(seconds: float) -> tuple[Gpu, Turns]:
    # The workers fill the cores already.
    config: Any = importlib.import_module("torch._inductor.config")
    config.compile_threads = 1
    gpu = Gpu()
    return gpu, Turns(gpu, seconds, _MOST_CACHED)


def _time_once(calls: Sequence[Callable[[], Any]]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for cycles in _HEAD_STARTS:
        torch.cuda._sleep(cycles)
        start.record()
        for call in calls:
            call()
        end.record()
        is_host_late = start.query()
        end.synchronize()
        if not is_host_late:
            break
    return start.elapsed_time(end) * 1e3 / len(calls)


def microseconds(calls: Sequence[Callable[[], Any]]) -> float:
    """The GPU's time for one of the calls, gaps between its kernels included."""
    if (first := _time_once(calls[-1:])) > _LONG:
        return min(first, _time_once(calls[:1])) if first < 10 * _LONG else first
    calls = list(calls) * math.ceil(_LEAST_CALLS / len(calls))
    return min(_time_once(calls) for _ in range(_REPEATS))


def time(program: Program, peers: Sequence[str], timeout: float) -> Figures:
    """Each system's time, and the bytes that must move."""
    gpu, turns = _open_gpu(timeout)
    with turns.hold():
        torch.manual_seed(program.seed)
        tensors = program.tensors("cuda")
        expected = program.call(program.function(), tensors)
        least = program.least_bytes(tensors, expected)
        copies = [program.tensors("cuda") for _ in range(gpu.copies(least))]
    # Inside a turn, this would drop the callbacks that hand the GPU on.
    torch.compiler.reset()
    calls: dict[str, list[Callable[[], Any]]] = {}
    figures: Figures = {"bytes": least}
    for system in ("fuser", *peers):
        function = _compiled(program, system, "cuda")
        with turns.hold():
            try:
                results = program.call(function, tensors)
            except RuntimeError as error:
                if system == "fuser":
                    raise
                print(f"seed {program.seed}: {system} fails: {error}", flush=True)
                continue
            calls[system] = [
                functools.partial(program.call, function, x) for x in copies
            ]
            figures[system] = microseconds(calls[system])
            if system == "fuser":
                _check(results, expected[: 1 if program.has_gradient else None])
    # A worker that loads a kernel takes the GPU for tens of milliseconds, out of turn.
    with turns.hold():
        for system, own in calls.items():
            if figures[system] < _LONG:
                figures[system] = min(figures[system], microseconds(own))
    return figures
