# A program whose speed is judged, and its inputs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclasses.dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: torch.dtype
    #: The axes, from the outermost in memory.
    order: tuple[int, ...]
    #: Integers are drawn from 0 up to this.
    limit: int = 2

    def empty(self, device: str) -> Tensor:
        return torch.empty_permuted(
            self.shape, self.order, dtype=self.dtype, device=device
        )

    def random(self, device: str) -> Tensor:
        x = self.empty(device)
        return x.normal_() if x.is_floating_point() else x.random_(self.limit)

    def __str__(self) -> str:
        text = f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}"
        is_row_major = list(self.order) == sorted(self.order)
        return text if is_row_major else f"{text} stored as {list(self.order)}"


@dataclasses.dataclass(frozen=True)
class Program:
    seed: int
    family: str
    inputs: tuple[Input, ...]
    #: Statements over the inputs `x0`, `x1` and so on. The last one returns a tuple.
    lines: tuple[str, ...]

    @property
    def has_gradient(self) -> bool:
        return self.family == "gradient"

    def function(self) -> Callable[..., tuple[Tensor, ...]]:
        names = ", ".join(f"x{number}" for number in range(len(self.inputs)))
        scope: dict[str, Any] = {"torch": torch, "F": F}
        exec("\n    ".join([f"def run({names}):", *self.lines]), scope)  # noqa: S102
        return scope["run"]

    def tensors(self, device: str) -> list[Tensor]:
        return [
            x.random(device).requires_grad_(
                self.has_gradient and x.dtype.is_floating_point
            )
            for x in self.inputs
        ]

    def call(
        self, function: Callable[..., Any], tensors: Sequence[Tensor]
    ) -> list[Tensor]:
        """The results, and then any gradients. A result is its own tangent."""
        results = list(function(*tensors))
        if self.has_gradient:
            variables = [x for x in tensors if x.requires_grad]
            tangents = [y.detach() for y in results]
            # Autograd's own threads can crash when they start in a forked worker.
            with torch.autograd.set_multithreading_enabled(False):
                results += torch.autograd.grad(results, variables, tangents)
        return results

    def least_bytes(self, tensors: Sequence[Tensor], results: Sequence[Tensor]) -> int:
        """Each tensor moves once. A backward pass reads the inputs and tangents too."""
        read = sum(x.nbytes for x in tensors)
        written = sum(y.nbytes for y in results)
        return read + written + (read + results[0].nbytes) * self.has_gradient

    def __str__(self) -> str:
        inputs = (f"x{number}: {x}" for number, x in enumerate(self.inputs))
        return "\n".join([", ".join(inputs), *self.lines])
