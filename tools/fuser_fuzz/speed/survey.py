# Tries a range of seeds, and reports the slowest programs and each family.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import json
import statistics
import textwrap
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fuser_fuzz.outcome import Outcome
from fuser_fuzz.speed.generator import FAMILIES, draw
from fuser_fuzz.speed.program import Program
from fuser_fuzz.speed.trial import Figures
from fuser_fuzz.workers import Job

#: A program is a cliff if one of its ratios exceeds these. The first two are Fuser's time
#: over a peer's. The simulator has no caches, so its limits leave room for what L1 serves.
LIMITS = {"eager": 1.1, "inductor": 1 / 0.9, "sectors": 8, "instructions": 8}
_SHOWN = 20


@dataclasses.dataclass
class Measured(Outcome):
    figures: Figures = dataclasses.field(default_factory=dict)

    @property
    def ratios(self) -> Figures:
        """Lower is better in each."""
        own = self.figures.get("fuser")
        return {
            name: own / figure if own else figure
            for name, figure in self.figures.items()
            if name in LIMITS
        }

    @property
    def excess(self) -> float:
        return max(ratio / LIMITS[name] for name, ratio in self.ratios.items())


class Survey:
    def __init__(self, measure: Callable[[Program], Figures], most_bytes: int) -> None:
        self._measure, self._most_bytes = measure, most_bytes
        self.measured: list[Measured] = []
        self.failures = 0

    def attempt(self, seed: int, announce: Callable[[Any], None]) -> Outcome:
        announce(program := draw(seed, self._most_bytes))
        try:
            return Measured(program, figures=self._measure(program))
        except Exception:  # noqa: BLE001
            return Outcome(program, traceback.format_exc(-2), is_fatal=True)

    def job(self, seed: int) -> Job:
        outcome = yield seed
        if isinstance(outcome, Measured):
            self.measured.append(outcome)
        else:
            self.failures += 1
            print(f"seed {seed}\n{outcome.case}\n{outcome.failure}", flush=True)

    @property
    def cliffs(self) -> list[Measured]:
        """The worst first."""
        found = (result for result in self.measured if result.excess > 1)
        return sorted(found, key=lambda result: -result.excess)

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        entries = [
            {"seed": r.case.seed, "program": str(r.case), **r.figures}
            for r in self.measured
        ]
        path.write_text(json.dumps(entries, indent=1))

    def summary(self) -> str:
        lines = []
        for result in self.cliffs[:_SHOWN]:
            ratios = ", ".join(f"{n} {r:.2f}" for n, r in result.ratios.items())
            lines.append(f"seed {result.case.seed}: {ratios}")
            lines.append(textwrap.indent(str(result.case), "    "))
        lines.append(
            "ratios, the lower the better: geometric mean, worst, past the limit"
        )
        for family in (*FAMILIES, "all"):
            own = [r.ratios for r in self.measured if family in (r.case.family, "all")]
            line = f"{family:14}{len(own):4}"
            for name in dict.fromkeys(name for ratios in own for name in ratios):
                # A program that stays with PyTorch has no kernel to count.
                values = [ratios[name] or 1 for ratios in own if name in ratios]
                line += f" | {name} {statistics.geometric_mean(values):5.2f}"
                line += f" {max(values):6.2f} {sum(v > LIMITS[name] for v in values):3}"
            lines.append(line)
        return "\n".join([*lines, f"{self.failures} failures"])
