# A program while it is drawn, with the values that eager PyTorch gives it so far.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any, TypeAlias

from fuser import DataType
from fuser._private import dtypes

from fuser_fuzz import data
from fuser_fuzz.case import Array
from fuser_fuzz.programs.program import PRELUDE, Given, Input, Step, Tensor
from fuser_fuzz.programs.undefined import RejectUndefined

#: A tensor's shape in each call.
Shapes: TypeAlias = list[tuple[int, ...]]

_FLOATS = [DataType.Float] * 4 + [DataType.BFloat16] * 3 + [DataType.Half] * 2
_TYPES = [*_FLOATS, DataType.Double] * 2 + [DataType.Int, DataType.Int, DataType.Int32]
_TYPES += [DataType.Char, DataType.Byte, DataType.Bool]
_PATTERNS = [*data.PATTERNS, "whole", "whole", "unit", *["normal"] * 5]


class Draft:
    def __init__(self, rng: random.Random, calls: int) -> None:
        self.rng = rng
        self.inputs: dict[str, Input] = {}
        self.steps: list[Step] = []
        #: The tensors that a statement may work on.
        self.pool: list[str] = []
        self._strided_share = rng.choice((0, 0.3, 0.8))
        self._names = 0
        self._scopes: list[dict[str, Any]] = [{"device": "cpu"} for _ in range(calls)]
        for scope in self._scopes:
            exec(PRELUDE, scope)  # noqa: S102

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def any_type(self) -> DataType:
        return self.rng.choice(_TYPES)

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def values(self, expression: str) -> list[Any]:
        return [
            s[expression] if expression in s else eval(expression, s)
            for s in self._scopes
        ]

    def shapes(self, expression: str) -> Shapes:
        return [tuple(x.shape) for x in self.values(expression)]

    def dtype(self, name: str) -> DataType:
        return dtypes.from_framework(self.values(name)[0].dtype)

    def bind(self, name: str, values: Sequence[Any]) -> None:
        for scope, value in zip(self._scopes, values, strict=True):
            scope[name] = value

    def _define(self, name: str, x: Input) -> str:
        self.bind(name, [eval(x.text(n), s) for n, s in enumerate(self._scopes)])
        self.inputs[name] = x
        return name

    def given(self, calls: Sequence[object]) -> str:
        return self._define(self.name(), Given(tuple(map(str, calls))))

    def tensor(self, shapes: Shapes, dtype: DataType) -> str:
        rng, pattern = self.rng, self.rng.choice(_PATTERNS)
        layout = rng.getrandbits(16) if self.chance(self._strided_share) else None
        calls = tuple(Array(s, pattern, rng.getrandbits(16), layout) for s in shapes)
        return self._define(self.name(), Tensor(dtype, calls))

    def update(self, statement: str) -> None:
        """Runs a statement that writes to a tensor. If it fails, nothing is changed."""
        for number, scope in enumerate(self._scopes):
            try:
                with RejectUndefined():
                    exec(statement, scope)  # noqa: S102
            except Exception:
                if number:
                    self._replay()
                raise

    def _replay(self) -> None:
        for name, x in self.inputs.items():
            self._define(name, x)
        for scope in self._scopes:
            exec("\n".join(map(str, self.steps)), scope)  # noqa: S102
