# The process that measures. A fault may kill it, so it reports as it goes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Reads a job and then tasks from standard input, and answers each on the descriptor
that the job names. Every message is one line of JSON."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import os
import sys
import time
import traceback
from collections.abc import Sequence
from typing import Any

import fuser
import torch

from fuser_bench import model_runs, pattern_peers, pattern_runs, plans, workloads
from fuser_bench.cases import ALL_CASES, F32, Case, as_list
from fuser_bench.hand_written import HAND_WRITTEN
from fuser_bench.models import MODELS
from fuser_bench.patterns import PATTERNS, Maker
from fuser_bench.systems import SYSTEMS, Eager, Fuser
from fuser_bench.timing import Clock, Gpu, Host, replayed
from fuser_bench.turns import Turns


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
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.clock: Clock = Gpu() if job["device"] == "cuda" else Host()
        self.turns = Turns(self.clock, job["turn"])
        # What `compile` gave for each task, or its exception.
        self._compiled: dict[tuple[str, str], Any] = {}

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
        if name in HAND_WRITTEN:
            return HAND_WRITTEN[name]()
        system = SYSTEMS[name]()
        # A failure here is not that of the case which happens to come first.
        with contextlib.suppress(fuser.FuserError):
            self.first_call(system, WARM_UP, WARM_UP.tensors(self.clock.device))
        return system

    @functools.lru_cache(1)  # noqa: B019
    def inputs(self, name: str) -> list[list[torch.Tensor]]:
        """Copies of a case's inputs."""
        case, clock = ALL_CASES[name], self.clock
        torch.manual_seed(0)
        copies = [case.tensors(clock.device, clock.small)]
        count = clock.copies(sum(x.nbytes for x in copies[0]))
        copies += [case.tensors(clock.device, clock.small) for _ in range(count - 1)]
        return copies

    def release(self) -> None:
        """Gives the memory back, for the other workers."""
        self.inputs.cache_clear()
        self.clock.release()

    def compile(self, name: str, system_name: str) -> Any:
        """A model's run, or a case's checked function and the start of its result."""
        if name in MODELS:
            return model_runs.start(name, system_name, self.turns, self.clock)
        case, system = ALL_CASES[name], self.system(system_name)
        tensors, result = self.inputs(name)[0], {}
        disk_hits = fuser.cache_info().disk_hits
        function, outputs, seconds = self.first_call(system, case, tensors)
        if system.is_checked:
            system.check(case, tensors, as_list(outputs), case.expected(tensors))
        # An earlier case in the same bucket leaves its kernel on the disk.
        if fuser.cache_info().disk_hits == disk_hits:
            result["first_call_s"] = seconds
        result["bytes"] = case.bytes(tensors, as_list(outputs))
        del outputs
        if isinstance(system, Fuser):
            function, _, result["cached_call_s"] = self.first_call(
                system, case, tensors
            )
        return function, result

    def load_libraries(self) -> None:
        """Loads what would otherwise be loaded in a turn, while all others wait."""
        importlib.import_module("torch._dynamo")
        if not self.clock.small:
            x = torch.randn(8, 8, 8, 8, dtype=torch.bfloat16, device=self.clock.device)
            torch.conv2d(x @ x, x)
        # This keeps the collection after each pattern short.
        gc.freeze()

    def get_ready(self, tasks: Sequence[tuple[str, str]]) -> None:
        """Does whatever may be done while other workers run."""
        for name, system in tasks:
            try:
                if name in MODELS:
                    # Eager PyTorch has nothing to compile, and needs the most memory.
                    is_early = system != "eager"
                    importlib.import_module("transformers.modeling_utils")
                elif name in PATTERNS:
                    is_early = False
                    self.load_libraries()
                elif name in ALL_CASES:
                    is_early = self.system(system).compiles_ahead
                    own = (ALL_CASES[n] for n, s in tasks if s == system)
                    self.system(system).start(list(own))
                else:
                    is_early = False
                    if system:
                        self.system(system)
                if is_early:
                    self._compiled[name, system] = self.compile(name, system)
                    self.release()
            except Exception as error:  # noqa: BLE001
                self._compiled[name, system] = error
        if any(name in ALL_CASES or name in PATTERNS for name, _ in tasks):
            # The profiler takes seconds to start.
            self.clock.trace(lambda: torch.ones(1, device=self.clock.device))

    def host(self, name: str) -> dict[str, Any]:
        system, tensors = self.system(name), HOST_CASE.tensors(self.clock.device)
        function = self.first_call(system, HOST_CASE, tensors)[0]
        function = torch.add if name == "eager" else function
        call = system.bind(function, system.convert(HOST_CASE, tensors))
        return {"us": self.clock.host_time(call)}

    def case(
        self, name: str, system_name: str, function: Any, result: dict[str, Any]
    ) -> dict[str, Any]:
        case, system = ALL_CASES[name], self.system(system_name)
        copies = self.inputs(name)
        calls = [system.bind(function, system.convert(case, copy)) for copy in copies]
        result.update(self.clock.kernel_time(calls, system.wait))
        if self.job["graphs"] and system.can_capture:
            result.update(replayed(self.clock, calls))
        return result

    def pattern(self, name: str, system: str) -> dict[str, Any]:
        job, clock, pattern = self.job, self.clock, PATTERNS[name]
        if system in pattern_peers.ADAPTERS:
            return pattern_peers.measure(pattern, system, self.turns, clock)
        if clock.small and system.startswith("fuser"):
            plan = plans.Plan(job["chip"], job["ptx"])
            if job["plan"]:
                return plans.at_full_size(pattern, system, plan)
            return pattern_runs.simulate(pattern, system, job["shrink"], plan)
        maker = Maker(clock.device, job["shrink"] if clock.small else 1)
        return pattern_runs.measure(
            pattern, system, maker, self.turns, clock, job["replay"], job["kernels"]
        )

    def measure(self, name: str, system: str) -> dict[str, Any]:
        if name in PATTERNS:
            return self.pattern(name, system)
        if name == "host":
            return self.host(system)
        if name == "copy":
            return {"bytes_per_s": self.clock.copy_bandwidth()}
        compiled = self._compiled.pop((name, system), None)
        if isinstance(compiled, Exception):
            raise compiled
        compiled = compiled or self.compile(name, system)
        if name in MODELS:
            return compiled.measure(self.job["graphs"])
        return self.case(name, system, *compiled)


def main() -> None:
    job = json.loads(sys.stdin.readline())
    os.set_inheritable(job["descriptor"], False)
    answers = os.fdopen(job["descriptor"], "w", buffering=1)
    bench = Bench(job)
    bench.get_ready(job["ahead"])
    print("{}", file=answers)
    for line in sys.stdin:
        name, system, keeps_inputs = json.loads(line)
        try:
            result = bench.measure(name, system)
        except Exception as error:  # noqa: BLE001
            traceback.print_exc(limit=-5)
            result = {"error": f"{type(error).__name__}: {error}"}
        try:
            bench.clock.synchronize()
            if name in PATTERNS:
                # Tracing leaves cycles that hold on to the inputs.
                gc.collect()
            if not keeps_inputs:
                bench.release()
        except RuntimeError as error:
            # The CUDA context is lost, and only a new process gets another.
            result = {"error": result.get("error", str(error)), "fatal": True}
        print(json.dumps({**result, "device": bench.clock.name}), file=answers)


if __name__ == "__main__":
    main()
