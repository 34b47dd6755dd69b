# Compiles, checks and times one pattern under one system.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fuser_bench import agreement, backends
from fuser_bench.cases import as_list
from fuser_bench.patterns import Maker, Pattern
from fuser_bench.plans import Plan
from fuser_bench.timing import Clock, replayed
from fuser_bench.turns import Turns

# A pattern may touch only a small part of its inputs, as when it writes to a cache.
_LEAST_SHARE_TOUCHED = 8
# Inductor's pool is slow to start, and repays that only for a graph of many kernels.
_POOL = {"compile_threads": 6}


class PatternCall:
    """A call on one copy of the inputs. That of a step also gives the gradients."""

    def __init__(self, function: Callable[..., Any], inputs: list[Tensor]) -> None:
        self._function = function
        self._inputs = inputs
        self._variables = [x for x in inputs if x.requires_grad]
        self._tangent: Tensor | None = None

    def __call__(self) -> tuple[Any, Any]:
        output = self._function(*self._inputs)
        if not self._variables:
            return output, ()
        if self._tangent is None:
            # The values are the same under every system, and the layout is its own.
            seeded = torch.Generator(output.device).manual_seed(1)
            values = output.new_empty(output.shape).normal_(generator=seeded)
            self._tangent = torch.empty_like(output).copy_(values)
        return output, torch.autograd.grad(output, self._variables, self._tangent)

    def results(self) -> dict[str, Tensor]:
        """Calls it, and names everything that it may have written."""
        outputs, gradients = self()
        kinds = {
            "output": as_list(outputs),
            "gradient": gradients,
            "input": self._inputs,
        }
        return {
            f"{kind} {number}": x.detach()
            for kind, tensors in kinds.items()
            for number, x in enumerate(tensors)
        }


def _seeded(pattern: Pattern, maker: Maker) -> tuple[Callable[..., Any], list[Tensor]]:
    torch.manual_seed(0)
    return pattern.build(maker)


def _check(pattern: Pattern, maker: Maker, found: dict[str, Tensor]) -> None:
    agreement.check(pattern, found, PatternCall(*_seeded(pattern, maker)).results())


def simulate(pattern: Pattern, system: str, shrink: int, plan: Plan) -> dict[str, Any]:
    """Checks Fuser on the simulator, and gives its plan for those sizes."""
    torch.compiler.reset()
    maker = Maker("cpu", shrink)
    function, inputs = _seeded(pattern, maker)
    compiled = backends.compile_for(
        system, function, "cpu", fullgraph=True, options=plan.options
    )
    with plan.recording():
        found = PatternCall(compiled, inputs).results()
    result = plan.summary(pattern.name)
    try:
        _check(pattern, maker, found)
    except ValueError as error:
        result["error"] = str(error)
    return result


def measure(
    pattern: Pattern,
    system: str,
    maker: Maker,
    turns: Turns,
    clock: Clock,
    replay: bool,
    resources: bool,
) -> dict[str, Any]:
    """With `replay`, the result also has the time in a CUDA graph, and with `resources`
    the grids and registers of Fuser's kernels."""
    torch.compiler.reset()
    is_fuser = system.startswith("fuser")
    options = _POOL if system == "inductor" and pattern.compiles_slowly else None
    with turns.hold():
        function, inputs = _seeded(pattern, maker)
        compiled = backends.compile_for(
            system, function, maker.device, fullgraph=True, options=options
        )
        calls = [PatternCall(compiled, inputs)]
        found = calls[0].results()
        if is_fuser:
            _check(pattern, maker, found)
        del found

        count = clock.copies(sum(x.nbytes for x in inputs) // _LEAST_SHARE_TOUCHED)
        calls += [
            PatternCall(compiled, pattern.build(maker)[1]) for _ in range(1, count)
        ]
        # Other workers load their kernels meanwhile, which can delay one launch.
        result = clock.kernel_time(calls, lambda outputs: None, statistics.median)
        if is_fuser and resources:
            result["resources"] = clock.resources(calls[0])
        if replay:
            result.update(replayed(clock, calls))
    return result
