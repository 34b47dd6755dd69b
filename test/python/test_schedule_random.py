# A random schedule is refused at its line, or leaves the result as it was.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""FUSER_SCHEDULE_SEEDS=FIRST:END chooses the seeds; `pytest -s` shows the tally."""

import collections
import os
import random
import re

import numpy as np
from fuser import FusionDefinition, MemoryType, ScheduleError, Simulator
from fuser import ParallelType as P

SEEDS = range(*map(int, os.environ.get("FUSER_SCHEDULE_SEEDS", "0:150").split(":")))
MIN_STEPS = 6
EXTENTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16)
LOOP = re.compile(r"(?:\[|, )([iro])([A-Za-z.]+)\d+\{")
LOCATED = re.compile(re.escape(__file__) + r":\d+: error: ")


class RandomFusion(FusionDefinition):
    """Each tensor is made together with its value in NumPy."""

    def __init__(self, seed):
        self.seed = seed
        self.inputs, self.arrays, self.expected, self.used = [], [], [], []

    def add_input(self, shape):
        # Small integers give ties, and sums that are exact in any order.
        array = self.numbers.integers(-4, 5, shape).astype(np.float64)
        if self.rng.random() < 0.15:
            array = array.copy(order="F")
        self.arrays.append(array)
        declared = shape if self.is_static else [-1] * len(shape)
        self.inputs.append(self.define_tensor(declared, False, array.dtype))
        return self.inputs[-1], array

    def step(self, x, a):
        rng, ops = self.rng, self.ops
        axis = rng.randrange(a.ndim)
        kind = rng.choice(
            ["map", "add", "bias", "permute", "sum", "max", "center", "welford"] * 2
            + ["reshape", "slice", "pad", "cat", "argmax", "cumsum", "sort"]
        )
        if kind == "add":
            twins = [pair for pair in self.pool if pair[1].shape == a.shape]
            y, b = rng.choice(twins) if rng.random() < 0.6 else self.add_input(a.shape)
            return x + y, a + b
        if kind == "bias":
            y, b = self.add_input(a.shape[-1:])
            return x * ops.broadcast_in_dim(y, x.shape, [a.ndim - 1]), a * b
        if kind == "permute":
            order = rng.sample(range(a.ndim), a.ndim)
            return ops.permute(x, order), a.transpose(order)
        if kind in ("sum", "max"):
            axes = sorted(rng.sample(range(a.ndim), rng.randint(1, a.ndim)))
            return getattr(ops, kind)(x, axes), getattr(a, kind)(tuple(axes))
        if kind == "center":
            return x - ops.max(x, [axis], True), a - a.max(axis, keepdims=True)
        if kind == "welford":
            self.is_exact = False
            mean, squares, _ = ops.welford(x, [axis])
            self.pool.append((squares, np.asarray(a.var(axis) * a.shape[axis])))
            return mean, a.mean(axis)
        if kind == "argmax" and self.is_exact:
            return ops.cast(ops.argmax(x, axis), x.dtype), a.argmax(axis) * 1.0
        if kind == "reshape":
            shape = rng.choice([(a.size,), a.shape[::-1], (a.size // len(a), len(a))])
            return ops.reshape(x, shape), a.reshape(shape)
        if kind == "slice":
            starts = [rng.randrange(n) // 2 for n in a.shape]
            steps = [rng.choice((1, 1, 2)) for _ in a.shape]
            cut = tuple(slice(s, None, step) for s, step in zip(starts, steps))
            return ops.slice(x, starts, a.shape, steps), a[cut]
        if kind == "pad":
            return ops.pad(x, [1, 2]), np.pad(a, [(0, 0)] * (a.ndim - 1) + [(1, 2)])
        if kind == "cat":
            return ops.cat([x, x], axis), np.concatenate([a, a], axis)
        if kind == "cumsum":
            return ops.cumsum(x, axis), a.cumsum(axis)
        if kind == "sort":
            return ops.sort(x, axis)[0], np.sort(a, axis)
        return ops.abs(x) - 1, abs(a) - 1

    def definition(self):
        self.rng = rng = random.Random(self.seed)
        self.numbers = np.random.default_rng(self.seed)
        self.is_static, self.is_exact = rng.random() < 0.3, True
        shape = tuple(rng.choices(EXTENTS, k=rng.choice((1, 2, 2, 2, 3))))
        self.pool = [self.add_input(shape)]
        for _ in range(rng.randint(1, 5)):
            usable = [pair for pair in self.pool if pair[1].ndim]
            x, a = self.step(
                *(usable[-1] if rng.random() < 0.8 else rng.choice(usable))
            )
            self.pool.append((x, np.asarray(a)))
        outputs = [self.pool[-1], rng.choice(self.pool[1:])]
        for x, a in outputs[: rng.choice((1, 1, 2))]:
            self.add_output(x)
            self.expected.append(a)

    def schedule(self):
        RandomSchedule(self).run()


class RandomSchedule:
    """Most steps come in the order in which people write them; some come anywhere.

    A step that is refused is skipped, which also tests that it left no damage.
    """

    def __init__(self, fd):
        self.s, self.inputs, self.used = fd.sched, fd.inputs, fd.used
        self.rng = random.Random(f"schedule {fd.seed}")
        self.steps = 0

    def stages(self):
        return [x for x in self.s.tensors() if x not in self.inputs]

    def loops(self, x):
        return LOOP.findall(self.s.to_string(x))

    def axis(self, x):
        return self.rng.randrange(max(len(self.loops(x)), 1))

    def some(self):
        stages = self.stages()
        count = self.rng.randint(1, len(stages)) if self.rng.random() < 0.25 else 0
        return self.rng.sample(stages, count)

    def call(self, primitive, *arguments):
        try:
            result = getattr(self.s, primitive)(*arguments)
        except ScheduleError as error:
            assert LOCATED.match(str(error)), error
            return None
        self.steps += 1
        enums = (x for x in arguments if isinstance(x, P | MemoryType))
        self.used += [primitive, *map(str, enums)]
        return result

    def cache(self, _):
        primitive = self.rng.choice(("cache_after", "cache_before", "cache_fork"))
        among = self.s.tensors() if primitive == "cache_after" else self.stages()
        self.call(primitive, self.rng.choice(among))

    def transform(self, x):
        rng, axis = self.rng, self.axis(x)
        primitive = rng.choice(["split"] * 6 + ["merge"] * 3 + ["reorder"] * 2 + [""])
        if primitive == "split":
            factor = rng.choice((1, 2, 2, 3, 4, 4, 5, 8, 32, "T0.size(0)"))
            self.call("split", x, axis, factor, rng.random() < 0.8)
        elif primitive == "merge":
            self.call("merge", x, max(axis - 1, 0))
        elif primitive == "reorder":
            self.call("reorder", x, {axis: self.axis(x)})
        else:
            self.call("align", x, -1, 0, rng.choice((2, 4)))

    def rfactor(self, _):
        for x in filter(self.s.is_reduction, self.stages()):
            axes = [i for i, (kind, _) in enumerate(self.loops(x)) if kind == "r"]
            if len(axes) > 1 and self.rng.random() < 0.7:
                count = self.rng.randint(1, len(axes) - 1)
                return self.call("rfactor", x, self.rng.sample(axes, count))
        return None

    def parallelize(self, x):
        kind = self.rng.choice([*P, P.block_x, P.grid_x, P.vectorize])
        self.call("parallelize", x, -1 if kind is P.vectorize else self.axis(x), kind)

    def place(self, _):
        x = self.rng.choice(self.stages())
        kind = self.rng.choice([*MemoryType, MemoryType.shared])
        self.call("set_memory_type", x, kind)
        if kind is MemoryType.shared and self.rng.random() < 0.3:
            self.call("swizzle", x, self.rng.choice((1, 2)))

    def inline(self, x):
        primitive = self.rng.choice(("inline_most", "inline_at", "compute_at"))
        position = self.rng.randint(0, len(self.loops(x)))
        if primitive == "inline_most":
            self.call(primitive, self.some())
        elif primitive == "inline_at":
            self.call(primitive, x, position, self.rng.random() < 0.7, self.some())
        else:
            self.call(primitive, self.rng.choice(self.stages()), x, position)

    def transform_like(self, x):
        self.call("transform_like", x, self.some())

    def parallelize_like(self, x):
        self.call("parallelize_like", x, -1, self.some())

    def run(self):
        rng = self.rng
        if not self.stages():
            return
        reductions = list(filter(self.s.is_reduction, self.stages()))
        reference = rng.choice([self.stages()[-1], *reductions * 2])
        phases = [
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
                phase(reference)
                if rng.random() < 0.1:
                    rng.choice(phases)[0](rng.choice(self.stages()))
        while self.steps < MIN_STEPS:
            rng.choice(phases)[0](rng.choice(self.stages()))


def try_seed(seed):
    """What the schedule used, or None if it was refused."""
    fd = RandomFusion(seed)
    fd.mlir()
    for order in range(3):
        try:
            with Simulator(seed=seed + order):
                outputs = fd.execute(fd.arrays)
        except ScheduleError as error:
            assert order == 0 and LOCATED.match(str(error)), error
            return None
        for got, want in zip(outputs, fd.expected, strict=True):
            assert got.shape == want.shape
            np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-9)
    return set(fd.used)


def test_random_schedules():
    accepted, tally = 0, collections.Counter()
    for seed in SEEDS:
        try:
            used = try_seed(seed)
        except Exception as error:
            error.add_note(f"FUSER_SCHEDULE_SEEDS={seed}:{seed + 1}")
            raise
        accepted += used is not None
        tally.update(used or ())
    print(f"{accepted} of {len(SEEDS)} accepted, with", dict(tally.most_common()))
    if len(SEEDS) >= 100:
        assert accepted >= len(SEEDS) / 2
    if len(SEEDS) >= 10000:
        primitives = [
            "split",
            "merge",
            "reorder",
            "align",
            "parallelize",
            "rfactor",
            "cache_after",
            "cache_before",
            "cache_fork",
            "set_memory_type",
            "swizzle",
            "transform_like",
            "parallelize_like",
            "inline_most",
            "inline_at",
            "compute_at",
        ]
        for name in (*primitives, *map(str, (*P, *MemoryType))):
            assert tally[name] >= 200, name
