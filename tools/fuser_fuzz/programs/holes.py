# Draws the operands, axes and subscripts of one statement.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import string
from typing import Any

import numpy as np

from fuser_fuzz.programs.draft import Draft, Shapes

_WHOLE = (0, 1, 2, 2, 3, 7, -1, -2)
# Most of these have no exact value in any float type, and some overflow float16.
_FRACTIONS = (0.1, 0.1, 0.7, 0.5, -0.3, 1.5, 1.0, 3.0, 1e-3, 1 / 3, 300.0, 0.0)


class Holes:
    """Each public method fills the hole of its name in a line of `table`."""

    def __init__(self, draft: Draft, x: str) -> None:
        self._draft, self._rng, self._x = draft, draft.rng, x
        self._shapes = draft.shapes(x)
        self._rank = len(self._shapes[0])
        self._filled: dict[str, Any] = {"x": x}

    def __getitem__(self, hole: str) -> Any:
        if hole not in self._filled:
            self._filled[hole] = getattr(self, hole.rstrip(string.digits))()
        return self._filled[hole]

    # Numbers.

    def flag(self) -> bool:
        return self._draft.chance(0.5)

    def step(self) -> int:
        return self._rng.choice((1, 2))

    def shift(self) -> int:
        return self._rng.choice((-1, 0, 1, 2))

    def exponent(self) -> float:
        return self._rng.choice((2, 2, 3, 0.5, -1, 1.5, 0, 1))

    def dtype(self) -> str:
        return f"torch.{self._draft.any_type().value}"

    def _numbers(self) -> tuple[float, ...]:
        is_float = self._draft.values(self._x)[0].is_floating_point()
        return _FRACTIONS if self._draft.chance(0.75 if is_float else 0.25) else _WHOLE

    def constant(self) -> float:
        return self._rng.choice(self._numbers())

    def element(self) -> str:
        """A number that equals an element of `x` once it is rounded to that type."""
        x = self._draft.values(self._x)[0]
        value = self._rng.choice(x.flatten().tolist())
        return repr(value * (1 + 2.0**-30) if x.is_floating_point() else value)

    def number(self) -> str | float:
        """A constant, an argument that changes from call to call, or a size."""
        if self._draft.chance(0.1) and self._rank:
            return self["size"]
        if self._draft.chance(0.1):
            numbers = self._numbers()
            return self._draft.given([self._rng.choice(numbers) for _ in self._shapes])
        return self.constant()

    # Axes and subscripts.

    def dim(self) -> int:
        return self._rng.randrange(-self._rank, self._rank) if self._rank else 0

    def dims(self) -> list[int]:
        count = self._rng.choice((1, 1, self._rng.randint(1, self._rank)))
        return sorted(self._rng.sample(range(self._rank), count))

    def order(self) -> list[int]:
        return self._rng.sample(range(self._rank), self._rank)

    def size(self) -> str:
        return f"{self._x}.shape[{self['dim']}]"

    def _lengths(self) -> list[int]:
        return [shape[self["dim"]] for shape in self._shapes]

    def position(self) -> int:
        return self._rng.randrange(-min(self._lengths()), min(self._lengths()))

    def count(self) -> int:
        return self._rng.randint(1, min(self._lengths()))

    def before(self) -> str:
        """The subscripts of the axes before `dim`."""
        return ":, " * (self["dim"] % self._rank)

    def _subscript(self, axis: int) -> str:
        rng, lengths = self._rng, [shape[axis] for shape in self._shapes]
        at: Any = rng.randrange(min(lengths))
        if self._draft.chance(0.15):
            at = self._draft.given([rng.randrange(n) for n in lengths])
        half = f"{self._x}.shape[{axis}] // 2"
        slices = [":", ":", ":", "1:", ":-1", "::2", "1::2", f":{half}", f"{half}:"]
        slices += [f"{at}:", f":{at} + 1", f"{at}:{at} + 1"]
        return rng.choice([*slices, f"{at}", f"{at}", "-1"])

    def cut(self) -> str:
        if self._rank == 0:
            return self._rng.choice(("...", "None"))
        if self._draft.chance(0.25):
            return f"..., {self._subscript(-1)}"
        return ", ".join(map(self._subscript, range(self._rng.randint(1, self._rank))))

    # Tensors.

    def _new(self, shapes: Shapes, same_type: float = 1) -> str:
        draft = self._draft
        is_same = draft.chance(same_type)
        return draft.tensor(
            shapes, draft.dtype(self._x) if is_same else draft.any_type()
        )

    def _resized(self, lengths: list[int]) -> Shapes:
        axis = self["dim"] % self._rank
        return [(*s[:axis], n, *s[axis + 1 :]) for s, n in zip(self._shapes, lengths)]

    def _broadcasting_to(self, shapes: Shapes) -> str:
        draft, rank = self._draft, len(shapes[0])

        def fits(name: str) -> bool:
            pairs = zip(draft.shapes(name), shapes)
            return len(draft.shapes(name)[0]) <= rank and all(
                m in (1, n) for a, b in pairs for m, n in zip(a[::-1], b[::-1])
            )

        others = [name for name in draft.pool if name != self._x and fits(name)]
        if others and draft.chance(0.6):
            return self._rng.choice(others)
        if draft.chance(0.4):
            axes = range(self._rng.randint(0, rank), rank)
            ones = {axis for axis in axes if draft.chance(0.3)}
            shapes = [tuple(1 if a in ones else s[a] for a in axes) for s in shapes]
        return self._new(shapes, same_type=0.7)

    def y(self) -> str:
        """A tensor that broadcasts to `x`."""
        return self._broadcasting_to(self._shapes)

    def operand(self) -> str | float:
        return self.number() if self._draft.chance(0.35) else self.y()

    def part(self) -> str | float:
        """What can be assigned to `x[cut]`."""
        if self._draft.chance(0.3):
            return self.constant()
        return self._broadcasting_to(self._draft.shapes(f"{self._x}[{self['cut']}]"))

    def same(self) -> str:
        """A tensor with the shape and the type of `x`."""
        draft = self._draft
        twins = [
            name
            for name in draft.pool
            if draft.shapes(name) == self._shapes
            and draft.dtype(name) == draft.dtype(self._x)
        ]
        is_old = len(twins) > 1 and draft.chance(0.6)
        return self._rng.choice(twins) if is_old else self._new(self._shapes)

    def mask(self) -> str:
        left = self._x if self._draft.chance(0.6) else self.same()
        return f"({left} {self._rng.choice(('>', '<=', '!='))} {self.constant()})"

    def longer(self) -> str:
        return self._new(self._resized([n + 1 for n in self._lengths()]), 0.7)

    def row(self) -> str:
        return self._new([shape[-1:] for shape in self._shapes])

    def matrix(self) -> str:
        columns = self._rng.randint(1, 4)
        return self._new([(shape[-1], columns) for shape in self._shapes])

    # Indices along `dim`. A write to a repeated one would have no defined result.

    def _indices(self, shapes: Shapes, axis: int, may_repeat: bool) -> str:
        rng, texts = np.random.default_rng(self._rng.getrandbits(32)), []
        for shape, length in zip(shapes, self._lengths()):
            if may_repeat:
                values = rng.integers(length, size=shape)
            else:
                whole = list(shape)
                whole[axis] = length
                values = rng.random(whole).argsort(axis).take(range(shape[axis]), axis)
            texts.append(f"torch.tensor({values.tolist()}, device=device)")
        return self._draft.given(texts)

    def indices(self) -> str:
        return self._indices([(self._rng.randint(1, 5),)] * len(self._shapes), 0, True)

    def distinct(self) -> str:
        return self._indices([(self.count(),)] * len(self._shapes), 0, False)

    def picks(self) -> str:
        shapes = self._resized([self.count()] * len(self._shapes))
        return self._indices(shapes, self["dim"], True)

    def places(self) -> str:
        shapes = self._resized([self.count()] * len(self._shapes))
        return self._indices(shapes, self["dim"], False)
