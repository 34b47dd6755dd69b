# Draws a random schedule, as the statements of a `schedule()` method.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import random
import re
from collections.abc import Callable, Sequence
from typing import Any

from fuser import MemoryType, ParallelType, SchedulerType

_LOOP = re.compile(r"(?:\[|, )([iro])[A-Za-z.]+\d+\{")
_FACTORS = (1, 2, 2, 3, 4, 4, 5, 8, 32, "T0.size(0)")
_PARAMETERS = (1, 1, 2, 2, 4, 8, 32)
_MUTATIONS: list[tuple[str, Sequence[object]]] = [
    (r".+", [""]),
    (r"\d+(?=\)$)", [1, 2, 3, 4, 5, 8, 32]),
    (r"ParallelType\.\w+", list(ParallelType)),
    (r"\b(network|select|radix)\b", ["network", "select", "radix"]),
]


class _Tensor(int):
    """A position among the tensors, from the end, where shrinking changes the least."""

    def __repr__(self) -> str:
        return f"s.tensors()[{int(self)}]"


class RandomSchedule:
    """Most steps come in the order in which people write them; some come anywhere.

    `run` carries a statement out. One that is refused stays in the schedule, which
    tests that it left no damage.
    """

    def __init__(self, sched: Any, seed: int, run: Callable[[str], None]) -> None:
        self.s, self.run = sched, run
        self.rng = random.Random(f"schedule {seed}")

    def call(self, primitive: str, *arguments: Any) -> None:
        words = (
            str(x) if isinstance(x, ParallelType | MemoryType) else repr(x)
            for x in arguments
        )
        self.run(f"s.{primitive}({', '.join(words)})")

    def tensors(self) -> list[_Tensor]:
        return list(map(_Tensor, range(-len(self.s.tensors()), 0)))

    def stages(self) -> list[_Tensor]:
        """The tensors that have an op, and so loops."""
        return self.tensors()[self.inputs :]

    def reductions(self) -> list[_Tensor]:
        handles = self.s.tensors()
        return [x for x in self.stages() if self.s.is_reduction(handles[x])]

    def loops(self, x: _Tensor) -> list[str]:
        return _LOOP.findall(self.s.to_string(self.s.tensors()[x]))

    def axis(self, x: _Tensor) -> int:
        return self.rng.randrange(max(len(self.loops(x)), 1))

    def some(self) -> list[_Tensor]:
        stages = self.stages()
        count = self.rng.randint(1, len(stages)) if self.rng.random() < 0.25 else 0
        return self.rng.sample(stages, count)

    def cache(self, _: _Tensor) -> None:
        primitive = self.rng.choice(("cache_after", "cache_before", "cache_fork"))
        among = self.tensors() if primitive == "cache_after" else self.stages()
        self.call(primitive, self.rng.choice(among))

    def transform(self, x: _Tensor) -> None:
        rng, axis = self.rng, self.axis(x)
        primitive = rng.choice(
            ["split"] * 6 + ["merge"] * 3 + ["reorder"] * 2 + ["align"]
        )
        if primitive == "split":
            self.call(primitive, x, axis, rng.choice(_FACTORS), rng.random() < 0.8)
        elif primitive == "merge":
            self.call(primitive, x, max(axis - 1, 0))
        elif primitive == "reorder":
            self.call(primitive, x, {axis: self.axis(x)})
        else:
            self.call(primitive, x, -1, 0, rng.choice((2, 4)))

    def rfactor(self, _: _Tensor) -> None:
        for x in self.reductions():
            axes = [axis for axis, kind in enumerate(self.loops(x)) if kind == "r"]
            if len(axes) > 1 and self.rng.random() < 0.7:
                count = self.rng.randint(1, len(axes) - 1)
                self.call("rfactor", x, self.rng.sample(axes, count))
                return

    def parallelize(self, x: _Tensor) -> None:
        usual = (ParallelType.block_x, ParallelType.grid_x, ParallelType.vectorize)
        kind = self.rng.choice([*ParallelType, *usual])
        axis = -1 if kind is ParallelType.vectorize else self.axis(x)
        self.call("parallelize", x, axis, kind)

    def place(self, _: _Tensor) -> None:
        x = self.rng.choice(self.stages())
        kind = self.rng.choice([*MemoryType, MemoryType.shared])
        self.call("set_memory_type", x, kind)
        if kind is MemoryType.shared and self.rng.random() < 0.3:
            self.call("swizzle", x, self.rng.choice((1, 2)))

    def inline(self, x: _Tensor) -> None:
        primitive = self.rng.choice(("inline_most", "inline_at", "compute_at"))
        position = self.rng.randint(0, len(self.loops(x)))
        if primitive == "inline_most":
            self.call(primitive, self.some())
        elif primitive == "inline_at":
            self.call(primitive, x, position, self.rng.random() < 0.7, self.some())
        else:
            self.call(primitive, self.rng.choice(self.stages()), x, position)

    def transform_like(self, x: _Tensor) -> None:
        self.call("transform_like", x, self.some())

    def parallelize_like(self, x: _Tensor) -> None:
        self.call("parallelize_like", x, -1, self.some())

    def by_primitives(self) -> None:
        rng, handles = self.rng, self.s.tensors()
        self.inputs = len(handles) - self.s.user_schedule_ir().count("\n   = ")
        if not self.stages():
            return
        reference = handles[rng.choice([self.stages()[-1], *self.reductions() * 2])]
        phases: list[tuple[Callable[[_Tensor], None], tuple[int, ...]]] = [
            (self.cache, (0, 1, 1, 2)),
            (self.transform, (1, 2, 3, 4)),
            (self.transform_like, (0, 1, 1, 1)),
            (self.rfactor, (0, 1, 1, 2)),
            (self.parallelize, (1, 2, 3)),
            (self.parallelize_like, (0, 1, 1, 1)),
            (self.place, (0, 1, 2)),
            (self.inline, (0, 1, 1, 2)),
        ]
        for phase, counts in phases:
            for _ in range(rng.choice(counts)):
                phase(self.tensors()[self.s.tensors().index(reference)])
                if rng.random() < 0.1:
                    rng.choice(phases)[0](rng.choice(self.stages()))

    def by_parameters(self) -> None:
        """Tuned schedulers with other parameters: clusters and grids, at small sizes."""
        self.run("s.segment()")
        for kernel in range(self.s.user_schedule_ir().count("%kernel")):
            kinds = self.s.find_compatible_schedulers(kernel) or [
                SchedulerType.fallback
            ]
            kind = self.rng.choice(kinds)
            names = list(self.s.compute_heuristics(kind, kernel))
            changes = "".join(
                f"h.{name} = {self.rng.choice(_PARAMETERS)}; "
                for name in self.rng.sample(
                    names, min(len(names), self.rng.randint(1, 3))
                )
            )
            self.run(
                f"h = s.compute_heuristics({kind!r}, {kernel}); {changes}s.schedule(h)"
            )

    def by_mutation(self, source: str) -> None:
        """The automatic schedule with a few mistakes, so that it is at most just legal."""
        rng = self.rng
        first, *statements = re.findall(r"^ +(s\..*)$", source, re.MULTILINE)
        for _ in range(rng.randint(1, 3) if statements else 0):
            pattern, choices = rng.choice(_MUTATIONS)
            if found := [
                n for n, text in enumerate(statements) if re.search(pattern, text)
            ]:
                line, new = rng.choice(found), str(rng.choice(choices))
                statements[line] = re.sub(pattern, new, statements[line], count=1)
        has_guards = rng.random() < 0.5
        for statement in (first, *filter(None, statements)):
            if has_guards or not statement.startswith("s.assume"):
                self.run(statement)

    def draw(self, automatic: str) -> None:
        if automatic:
            self.by_mutation(automatic)
        elif self.rng.random() < 0.7:
            self.by_primitives()
        else:
            self.by_parameters()
