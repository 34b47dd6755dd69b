# The enums and the heuristics that `fd.sched` takes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import enum
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from fuser._private.errors import ScheduleError
from fuser._private.location import Location

# A parameter is a count of threads, blocks or elements.
_MAX_PARAMETER = 2**31 - 1


def refuse(message: str, *notes: str) -> ScheduleError:
    """An error at the user's line, in the form of the compiler's own."""
    lines = [f"{Location.of_caller()}: error: {message}", *notes]
    return ScheduleError("\n  note: ".join(lines))


class ParallelType(enum.Enum):
    """How a loop runs."""

    grid_x = "grid_x"
    grid_y = "grid_y"
    grid_z = "grid_z"
    cluster = "cluster"
    block_x = "block_x"
    block_y = "block_y"
    block_z = "block_z"
    serial = "serial"
    unroll = "unroll"
    unswitch = "unswitch"
    vectorize = "vectorize"


class MemoryType(enum.Enum):
    """Where a tensor waits for its consumers."""

    local = "local"
    shared = "shared"
    global_ = "global"


class LoadStoreOpType(enum.Enum):
    """How a cache is filled. Fuser has one way."""

    set = "set"


class CacheOp(enum.Enum):
    """nvFuser's hints for the hardware's caches, which have no effect."""

    unspecified = "unspecified"
    all_levels = "all_levels"
    streaming = "streaming"
    global_ = "global"


class SchedulerType(enum.Enum):
    """The automatic schedulers. The value lists those that a member stands for."""

    pointwise = ("pointwise",)
    transpose = ("transpose",)
    reduction = ("inner_reduction", "outer_reduction")
    inner_persistent = ("inner_persistent",)
    outer_persistent = ("outer_persistent",)
    inner_outer_persistent = ("inner_outer",)
    product = ("product",)
    records = ("records",)
    sort = ("sort",)
    fallback = ("fallback",)
    # nvFuser's others, which take no kernel here.
    none = ("none",)
    no_op = ("no_op",)
    matmul = ("matmul",)
    expr_eval = ("expr_eval",)
    resize = ("resize",)

    def __repr__(self) -> str:
        return f"SchedulerType.{self.name}"


class Heuristics(Mapping[str, int]):
    """A scheduler's parameters for one kernel, as attributes and as a mapping.

    Change some, and give the object to `sched.schedule`.
    """

    _scheduler: str
    _kernel: int
    _values: dict[str, int]

    def __init__(self, scheduler: str, kernel: int, values: dict[str, int]) -> None:
        vars(self).update(_scheduler=scheduler, _kernel=kernel, _values=values)

    def __getitem__(self, name: str) -> int:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, name: str) -> int:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"the heuristics have no parameter {name!r}")
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._values:
            raise refuse(
                f"the {self._scheduler} scheduler has no parameter {name!r}",
                f"it has {', '.join(self)}",
            )
        number = operator.index(value) if hasattr(value, "__index__") else None
        if number != self[name] and not 1 <= (number or 0) <= _MAX_PARAMETER:
            raise refuse(
                f"`{name}` must be an integer from 1 to {_MAX_PARAMETER}, not {value!r}"
            )
        self._values[name] = number or 0

    __setattr__ = __setitem__

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in self.items())
        return f"Heuristics({self._scheduler}: {fields})"


for _public in (ParallelType, MemoryType, LoadStoreOpType, CacheOp, SchedulerType):
    _public.__module__ = "fuser"
