# A PyTorch program and its inputs as plain data, which can be printed and shrunk.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import re
import textwrap
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from fuser import DataType

from fuser_fuzz import data
from fuser_fuzz.case import Array

NAME = re.compile(r"\bv\d+\b")
#: What the text of a program may use.
PRELUDE = """\
from math import inf, nan

import torch
import torch.nn.functional as F


def tensor(storage, dtype, shape, strides, offset, device):
    flat = torch.tensor(storage, dtype=dtype, device=device)
    x = flat.as_strided(shape, strides, offset)
    return x.detach() if x.numel() == flat.numel() else x
"""


@dataclasses.dataclass(frozen=True)
class Tensor:
    """An input with memory of its own."""

    dtype: DataType
    calls: tuple[Array, ...]
    #: Whether it needs a gradient. A leaf cannot be updated, but its clone can.
    grad: Literal["", "leaf", "clone"] = ""

    def text(self, call: int) -> str:
        storage, shape, strides, offset = data.make(self.dtype, self.calls[call])
        # PyTorch has no negative strides, so such an axis starts from its other end.
        offset += sum(min(s, 0) * max(n - 1, 0) for n, s in zip(shape, strides))
        numbers = storage if storage.dtype.kind in "biu" else storage.astype(float)
        layout = f"{shape}, {tuple(map(abs, strides))}, {offset}"
        return f"tensor({numbers.tolist()}, torch.{self.dtype.value}, {layout}, device)"


@dataclasses.dataclass(frozen=True)
class Given:
    """Any other input: a number, a tensor of indices, or a view of an earlier input."""

    calls: tuple[str, ...]

    def text(self, call: int) -> str:
        return self.calls[call]


Input: TypeAlias = Tensor | Given


class Step(NamedTuple):
    """A statement. One that updates a tensor has no results."""

    results: tuple[str, ...]
    text: str
    #: The entry of the table that it was drawn from.
    entry: str = ""

    def __str__(self) -> str:
        commas = ", ".join(self.results)
        return f"{commas} = {self.text}" if self.results else self.text


@dataclasses.dataclass(frozen=True)
class Program:
    #: In order of definition.
    inputs: Mapping[str, Input]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    calls: int = 1
    #: The argument of `torch.compile`.
    dynamic: bool | None = None
    #: Whether eager PyTorch raises an error, and if a GPU does so in a kernel.
    refusal: Literal["", "host", "device"] = ""

    def only(self, call: int) -> Program:
        inputs = {
            name: dataclasses.replace(x, calls=x.calls[call : call + 1])  # type: ignore[arg-type]
            for name, x in self.inputs.items()
        }
        return dataclasses.replace(self, inputs=inputs, calls=1)

    def pruned(self) -> Program:
        """Without the steps and inputs that nothing reads."""
        live, steps = set(self.outputs), list[Step]()
        for step in reversed(self.steps):
            if not step.results or live.intersection(step.results):
                live.update(NAME.findall(step.text))
                steps.insert(0, step)
        for name, x in reversed(list(self.inputs.items())):
            if name in live and isinstance(x, Given):
                live.update(NAME.findall(" ".join(x.calls)))
        inputs = {name: x for name, x in self.inputs.items() if name in live}
        return dataclasses.replace(self, inputs=inputs, steps=tuple(steps))

    def source(self) -> str:
        """Defines `function`, and `CALLS`, each of which makes arguments and leaves."""
        parameters = ", ".join(self.inputs)
        body = [*map(str, self.steps), f"return [{', '.join(self.outputs)}]"]
        parts = [_function(f"function({parameters})", body)]
        for call in range(self.calls):
            lines = ["leaves = []"]
            for name, x in self.inputs.items():
                lines.append(f"{name} = {x.text(call)}")
                if isinstance(x, Tensor) and x.grad:
                    lines[-1] += ".detach().requires_grad_()"
                    lines.append(f"leaves.append({name})")
                    lines += [f"{name} = {name}.clone()"] * (x.grad == "clone")
            lines.append(f"return [{parameters}], leaves")
            parts.append(_function(f"call{call}(device)", lines))
        calls = ", ".join(f"call{call}" for call in range(self.calls))
        return "\n\n".join([PRELUDE, *parts, f"CALLS = [{calls}]\n"])


def _function(signature: str, lines: list[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(lines), "    ") + "\n"
