# What the backend tells of each graph.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from fuser._private.definition import FusionDefinition
from fuser._private.torch_backend.fusion import Fusion


@dataclasses.dataclass(frozen=True)
class FusionPlan:
    """How one fusion runs for the sizes that were traced."""

    definition: FusionDefinition = dataclasses.field(repr=False)
    #: As "file:line", of its first op.
    location: str
    #: How often the graph calls it. The other fields are for one call.
    calls: int
    #: The names of its launches, as a profiler shows them.
    kernels: list[str]
    #: The scheduler of each part. Independent parts may share a launch.
    schedulers: list[str]
    #: Those of the tensors that each launch reads or writes, once each. None if its
    #: sizes depend on data, and then no kernel is known either.
    bytes: int | None

    def __str__(self) -> str:
        head = f"{self.calls} x {self.location}"
        if self.bytes is None:
            return f"{head}: its sizes depend on data"
        kernels, schedulers = _tally(self.kernels), _tally(self.schedulers)
        return f"{head}: {_size(self.bytes)} in {kernels} ({schedulers})"


def _tally(names: Iterable[str]) -> str:
    counts = collections.Counter(names).items()
    return ", ".join(f"{n} x {name}" if n > 1 else name for name, n in counts) or "none"


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"


def _plan(fusion: Fusion, calls: int) -> FusionPlan:
    head = fusion.definition, str(fusion.location), calls
    if (examples := fusion.examples()) is None:
        return FusionPlan(*head, [], [], None)
    found = fusion.program.explain_examples(examples, fusion.device.index)
    return FusionPlan(
        *head,
        [launch["name"] for launch in found["launches"]],
        [part["scheduler"] for part in found["report"]],
        sum(launch["bytes"] for launch in found["launches"]),
    )


@dataclasses.dataclass
class Report:
    """What became of one graph. Views, which cost no kernel, are not listed."""

    #: "forward", "backward" or "inference".
    kind: str
    #: One entry for each call.
    called: list[Fusion] = dataclasses.field(repr=False)
    #: The op of each node that is in a fusion.
    fused: list[Any]
    #: The op of each node that PyTorch runs, and why.
    left: list[tuple[Any, str]]

    @property
    def fusions(self) -> list[FusionDefinition]:
        """The definition of each call, in order."""
        return [fusion.definition for fusion in self.called]

    @functools.cached_property
    def plans(self) -> list[FusionPlan]:
        """One for each distinct fusion, those with the most traffic first."""
        plans = (_plan(*item) for item in collections.Counter(self.called).items())
        return sorted(plans, key=lambda plan: -plan.calls * (plan.bytes or 0))

    @property
    def launches(self) -> int:
        """Of Fuser's kernels, in one run of the graph."""
        return sum(plan.calls * len(plan.kernels) for plan in self.plans)

    @property
    def bytes(self) -> int:
        """The memory traffic to expect of those launches."""
        return sum(plan.calls * (plan.bytes or 0) for plan in self.plans)

    def __str__(self) -> str:
        lines = [
            (
                f"fuser: {self.kind} graph: {len(self.fused)} ops in "
                f"{len(self.called)} fusions, {len(self.left)} left to PyTorch"
            )
        ]
        counts = collections.Counter(self.left).most_common()
        lines += (f"  {n} x {op}: {why}" for (op, why), n in counts)
        if self.called:
            lines.append(f"  {self.launches} launches move {_size(self.bytes)}:")
            lines += (f"    {plan}" for plan in self.plans)
        return "\n".join(lines)
