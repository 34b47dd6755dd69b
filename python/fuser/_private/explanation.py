# What `explain` returns.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import mmap
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from fuser._private import _native, schedule

# Linux's MAP_NORESERVE, which lets a mapping be larger than the machine's memory.
_NO_RESERVE = 0x4000


@dataclasses.dataclass(frozen=True)
class Kernel:
    """One launch."""

    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int]
    shared_bytes: int
    cooperative: bool

    def __str__(self) -> str:
        text = f"{self.name}: grid {self.grid}, block {self.block}"
        if max(self.cluster) > 1:
            text += f", cluster {self.cluster}"
        if self.shared_bytes:
            text += f", {self.shared_bytes} bytes of shared memory"
        return text + (", cooperative" if self.cooperative else "")


def _kernel(launch: Mapping[str, Any]) -> Kernel:
    fields = (launch[field.name] for field in dataclasses.fields(Kernel))
    values: list[Any] = [tuple(v) if isinstance(v, list) else v for v in fields]
    return Kernel(*values)


def _untouched(x: Any) -> Any:
    """A host tensor for a meta one. It costs no memory while nothing touches it."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(x, torch.Tensor) and x.is_meta):
        return x
    size = max(x.untyped_storage().nbytes(), x.element_size())
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)
    flat = torch.frombuffer(pages, dtype=x.dtype, count=size // x.element_size())
    return flat.as_strided(x.shape, x.stride(), x.storage_offset())


def without_meta(inputs: Any) -> Any:
    """The inputs of a call that is planned and not run, which may be meta tensors."""
    return (
        [_untouched(x) for x in inputs] if isinstance(inputs, list | tuple) else inputs
    )


class Explanation:
    """How a call is compiled and launched. Print it for a summary."""

    def __init__(
        self,
        programs: Sequence[tuple[_native.Program, Sequence[Any]]],
        chip: str | None,
    ) -> None:
        self._programs = programs
        parts = [program.explain(arguments, chip) for program, arguments in programs]
        self.chip: str = parts[0]["chip"]
        #: For each segment: its scheduler, its parameters, why it ends, and its
        #: candidates with their prices in microseconds.
        self.segments: list[dict[str, Any]] = [s for p in parts for s in p["report"]]
        #: The launches, in order.
        self.kernels = [_kernel(launch) for p in parts for launch in p["launches"]]
        #: What another call must satisfy to reuse these kernels.
        self.guards: list[str] = [guard for p in parts for guard in p["guards"]]
        self.workspace_bytes: int = sum(p["workspace_bytes"] for p in parts)

    def schedule_source(self) -> str:
        """The schedule as the source of a `schedule()` method."""
        return schedule.source(self._programs, self.chip)

    def __str__(self) -> str:
        lines = []
        for number, segment in enumerate(self.segments):
            lines.append(f"segment {number}")
            for key, value in segment.items():
                if key != "candidates":
                    lines.append(f"  {key}: {_show(value)}")
            lines += _show_prices(segment.get("candidates", []))
        lines.append(f"launches on {self.chip}" if self.kernels else "no launches")
        lines += (f"  {kernel}" for kernel in self.kernels)
        if self.workspace_bytes:
            lines.append(f"workspace: {self.workspace_bytes} bytes")
        if self.guards:
            lines += ("guards", *(f"  {guard}" for guard in self.guards))
        return "\n".join(lines)

    __repr__ = __str__


def _show_prices(candidates: Sequence[Mapping[str, Any]]) -> list[str]:
    terms = ("total", "memory", "cache", "instructions", "overhead")
    rows = [
        "".join(f"{price[term]:{len(term) + 4}.1f}" for term in terms)
        + f"  {price['plan']}"
        for price in candidates
    ]
    header = "".join(f"    {term}" for term in terms)
    return ["  candidates, in microseconds:", header, *rows] if rows else []


def _show(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_show(item)}" for key, item in value.items())
    return ", ".join(map(_show, value)) if isinstance(value, list) else str(value)
