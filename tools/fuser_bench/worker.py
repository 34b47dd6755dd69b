# The process that measures. A fault may kill it, so it reports as it goes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Reads a job from standard input, and writes one line of JSON for each event to
the descriptor that the job names."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import time
import traceback
from typing import Any

import fuser
import torch

from fuser_bench import training, workloads
from fuser_bench.cases import ALL_CASES, F32, Case
from fuser_bench.systems import SYSTEMS, Eager, Fuser
from fuser_bench.timing import Clock, Gpu, Host


class Add(workloads.Workload):
    def shapes(self, shape):
        return [shape, shape]

    def fuser(self, ops, x, y):
        return x + y

    def torch(self, x, y):
        return torch.add(x, y)

    def jax(self, x, y):
        return x + y


# Small enough that the host is the limit.
HOST_CASE = Case("host", "add", Add(), F32, (1024,), (1024,))
# Pays each compiler's start-up, so that a case's first call is that of a warm process.
WARM_UP = Case("host", "warm_up", workloads.RmsNorm(), F32, (8, 40), (8, 40))


class Bench:
    def __init__(self, clock: Clock, graphs: bool) -> None:
        self.clock = clock
        self.graphs = graphs

    def first_call(self, system: Eager, case: Case, tensors: list[Any]) -> Any:
        """The function, its outputs, and the seconds from its definition to them."""
        system.reset()
        arguments = system.convert(case, tensors)
        self.clock.synchronize()
        start = time.perf_counter()
        function = system.prepare(case, tensors)
        outputs = function(*arguments)
        system.wait(outputs)
        self.clock.synchronize()
        return function, outputs, time.perf_counter() - start

    @functools.cache  # noqa: B019
    def system(self, name: str) -> Eager:
        system = SYSTEMS[name]()
        # A failure here is not that of the case which happens to come first.
        with contextlib.suppress(fuser.FuserError):
            self.first_call(system, WARM_UP, WARM_UP.tensors(self.clock.device))
        return system

    @functools.lru_cache(1)  # noqa: B019
    def data(self, name: str) -> tuple[list[list[torch.Tensor]], list[torch.Tensor]]:
        """Copies of a case's inputs, and the oracle's outputs for the first."""
        case, clock = ALL_CASES[name], self.clock
        clock.release()
        torch.manual_seed(0)
        copies = [case.tensors(clock.device, clock.small)]
        count = clock.copies(sum(x.nbytes for x in copies[0]))
        copies += [case.tensors(clock.device, clock.small) for _ in range(count - 1)]
        return copies, case.expected(copies[0])

    def host(self, name: str) -> dict[str, Any]:
        system, tensors = self.system(name), HOST_CASE.tensors(self.clock.device)
        function = self.first_call(system, HOST_CASE, tensors)[0]
        function = torch.add if name == "eager" else function
        call = system.bind(function, system.convert(HOST_CASE, tensors))
        return {"us": self.clock.host_time(call)}

    def case(self, name: str, system_name: str) -> dict[str, Any]:
        case, system = ALL_CASES[name], self.system(system_name)
        copies, expected = self.data(name)
        result: dict[str, Any] = {"bytes": case.bytes(copies[0], expected)}
        disk_hits = fuser.cache_info().disk_hits
        function, outputs, seconds = self.first_call(system, case, copies[0])
        if isinstance(system, Fuser):
            case.check(copies[0], outputs, expected)
        # An earlier case in the same bucket leaves its kernel on the disk.
        if fuser.cache_info().disk_hits == disk_hits:
            result["first_call_s"] = seconds
        del outputs
        if isinstance(system, Fuser):
            function, _, result["cached_call_s"] = self.first_call(
                system, case, copies[0]
            )
        calls = [system.bind(function, system.convert(case, copy)) for copy in copies]
        result.update(self.clock.kernel_time(calls, system.wait))
        if self.graphs and system.can_capture:
            try:
                result["graph_us"] = self.clock.graph_time(calls)
            except RuntimeError as error:
                result["graph_error"] = str(error)
        return result

    def measure(self, name: str, system: str) -> dict[str, Any]:
        if name == "host":
            return self.host(system)
        if name == "copy":
            return {
                "bytes_per_s": self.clock.copy_bandwidth(),
                "device": self.clock.name,
            }
        if name in training.MODELS:
            return training.measure(name, system, self.clock)
        return self.case(name, system)


def main() -> None:
    job = json.load(sys.stdin)
    os.set_inheritable(job["descriptor"], False)
    events = os.fdopen(job["descriptor"], "w", buffering=1)
    bench = Bench(Gpu() if job["device"] == "cuda" else Host(), job["graphs"])
    for name, system in job["tasks"]:
        try:
            result = bench.measure(name, system)
        except Exception as error:  # noqa: BLE001
            traceback.print_exc(limit=-3)
            result = {"error": f"{type(error).__name__}: {error}"}
        try:
            bench.clock.synchronize()
        except RuntimeError as error:
            # The CUDA context is lost, and only a new process gets another.
            result = {"error": result.get("error", str(error)), "fatal": True}
        print(json.dumps(result), file=events)
        if "fatal" in result:
            break
    events.close()


if __name__ == "__main__":
    main()
