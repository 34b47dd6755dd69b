# What `fd.profile` returns.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import dataclasses
from collections.abc import Sequence
from typing import Any

from fuser._private import _native


@dataclasses.dataclass(frozen=True)
class KernelProfile:
    """One launch. The simulator has no roofline and no registers."""

    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    #: The median over several runs of the whole call.
    seconds: float
    #: Those of the tensors that it reads or writes, once each.
    bytes: int
    #: Its bytes a second, as a share of the memory's peak.
    roofline: float | None
    #: For one thread. Local memory holds spills.
    registers: int | None
    local_bytes: int | None
    #: For one block.
    shared_bytes: int


@dataclasses.dataclass(frozen=True, repr=False)
class Profile:
    """The launches of one call, in order. Print it for a table."""

    device: str
    kernels: list[KernelProfile]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def __repr__(self) -> str:
        rows = [("kernel", "us", "MB", "roofline", "registers", "local", "shared")]
        rows += [
            (
                kernel.name,
                f"{kernel.seconds * 1e6:.1f}",
                f"{kernel.bytes / 1e6:.2f}",
                _show(kernel.roofline, ".0%"),
                _show(kernel.registers),
                _show(kernel.local_bytes),
                _show(kernel.shared_bytes),
            )
            for kernel in self.kernels
        ]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = (
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
            for name, *cells in rows
        )
        return "\n".join([self.device, *lines])


def _show(value: float | None, style: str = "") -> str:
    return "-" if value is None else format(value, style)


def profile(program: _native.Program, inputs: Sequence[Any]) -> Profile:
    """Runs `program` several times. An input that it updates is copied first."""
    report = program.profile(inputs)
    peak = report["peak_bandwidth"]
    kernels = [
        KernelProfile(
            name=kernel["name"],
            grid=kernel["grid"],
            block=kernel["block"],
            seconds=kernel["seconds"],
            bytes=kernel["bytes"],
            roofline=kernel["bytes"] / kernel["seconds"] / peak
            if peak and kernel["seconds"]
            else None,
            registers=kernel["registers"] or None,
            local_bytes=kernel["local_bytes"] if kernel["registers"] else None,
            shared_bytes=kernel["shared_bytes"],
        )
        for kernel in report["kernels"]
    ]
    return Profile(report["device"], kernels)
