# `fd.autotune`, and what it returns.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any, Literal

from fuser._private import _native
from fuser._private.errors import InputError


@dataclasses.dataclass(frozen=True)
class Trial:
    """One candidate, which differs from the best before it in one kernel."""

    kernel: int
    parameters: dict[str, int]
    outcome: Literal["measured", "duplicate", "refused", "wrong"]
    cost: float | None
    #: Why it was refused, or where it is wrong.
    problem: str


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The outcome of a search."""

    #: The parameters of each kernel.
    default: list[dict[str, int]]
    best: list[dict[str, int]]
    default_cost: float
    best_cost: float
    #: Of the costs. The simulator counts memory accesses.
    unit: Literal["seconds", "accesses"]
    trials: list[Trial] = dataclasses.field(repr=False)

    @property
    def speedup(self) -> float:
        return self.default_cost / self.best_cost if self.best_cost else 1.0


def autotune(
    programs: Sequence[tuple[_native.Program, Sequence[Any]]],
    max_candidates: int,
    progress: bool,
) -> Tuning:
    if not isinstance(max_candidates, int) or not 0 <= max_candidates < 2**31:
        raise InputError(f"`max_candidates` must be a count, but is {max_candidates!r}")

    def show(line: str) -> None:
        if progress:
            print(line, file=sys.stderr, flush=True)

    parts = [p.autotune(arguments, max_candidates, show) for p, arguments in programs]
    default: list[dict[str, int]] = []
    trials: list[Trial] = []
    for part in parts:
        trials += (Trial(len(default) + k, *rest) for k, *rest in part["trials"])
        default += part["default"]
    return Tuning(
        default=default,
        best=[kernel for part in parts for kernel in part["best"]],
        default_cost=sum(part["default_cost"] for part in parts),
        best_cost=sum(part["best_cost"] for part in parts),
        unit=parts[0]["unit"],
        trials=trials,
    )
