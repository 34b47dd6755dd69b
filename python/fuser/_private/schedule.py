# `fd.sched`: the schedule primitives, and the views of a schedule in progress.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import contextvars
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from fuser._private import _native
from fuser._private.errors import ScheduleError
from fuser._private.schedule_state import (
    Name,
    ScheduleState,
    as_enum,
    as_int,
    as_list,
    as_str,
)
from fuser._private.schedule_types import (
    CacheOp,
    Heuristics,
    LoadStoreOpType,
    MemoryType,
    ParallelType,
    SchedulerType,
    refuse,
)
from fuser._private.values import Scalar, Tensor

_RUNNING: contextvars.ContextVar[tuple[object, ScheduleState] | None] = (
    contextvars.ContextVar("schedule", default=None)
)
_SORT_ALGORITHMS = ("network", "select", "radix")
_MAX_INT = 2**31 - 1


class SchedOperators:
    """The methods of `fd.sched`, for use while `fd.schedule()` runs.

    An axis is a position among a tensor's loops, as `to_string` shows them; a
    negative one counts from the end. An empty `selected_tensors` is every tensor.
    """

    def __init__(self, fd: object) -> None:
        self._fd = fd

    @property
    def _state(self) -> ScheduleState:
        running = _RUNNING.get()
        if running is None or running[0] is not self._fd:
            raise refuse(
                "`sched` may be used only inside the fusion's `schedule()` method, "
                "which `execute` calls",
                "outside it, use fd.scheduled_fusion_ir_for(inputs) or "
                "fd.explain(inputs)",
            )
        return running[1]

    # One tensor's loops.

    def split(
        self,
        arg: Tensor,
        dim: int,
        factor: int | Scalar | str,
        inner_split: bool = True,
    ) -> None:
        """Splits an axis in two. `factor` is the inner extent, or else the outer.

        It may be a size of the definition, or text such as `"T0.size(1) // 4"`.
        """
        s = self._state
        name, factor = s.name(arg, "arg"), s.size(factor, "factor")
        s.edit().split(name, as_int(dim, "dim"), factor, bool(inner_split))

    def merge(self, arg: Tensor, dim: int) -> None:
        """Merges an axis with the next one."""
        s = self._state
        s.edit().merge(s.name(arg, "arg"), as_int(dim, "dim"))

    def reorder(self, arg: Tensor, old2new: Mapping[int, int]) -> None:
        """Moves axes to new positions. The others keep their order."""
        s = self._state
        if not isinstance(old2new, Mapping):
            raise refuse(f"`old2new`: expected a dict, but got {old2new!r}")
        moves = [
            (as_int(old, "old2new"), as_int(new, "old2new"))
            for old, new in old2new.items()
        ]
        s.edit().reorder(s.name(arg, "arg"), moves)

    def parallelize(
        self, tensor: Tensor, axis: int, parallel_type: ParallelType
    ) -> None:
        """Says how an axis runs."""
        s = self._state
        kind = as_enum(parallel_type, ParallelType, "parallel_type")
        s.edit().parallelize(s.name(tensor), as_int(axis, "axis"), kind.value)

    def align(self, tensor: Tensor, axis: int, row: int, multiple: int) -> None:
        """Shifts `axis` in each `row`, so that vectors of odd rows are aligned."""
        s = self._state
        s.edit().align(
            s.name(tensor),
            as_int(axis, "axis"),
            as_int(row, "row"),
            as_int(multiple, "multiple"),
        )

    # New tensors.

    def rfactor(self, arg: Tensor, dims: Sequence[int]) -> Tensor:
        """Reduces `dims` in a new tensor before `arg`, and returns that.

        Of an op with several results, it returns the one in the place of `arg`.
        """
        s = self._state
        name = s.name(arg, "arg")
        axes = [as_int(dim, "dims") for dim in as_list(dims, "dims")]
        return s.handle(Name(s.edit().rfactor(name, axes), name.result))

    reduction_factor = rfactor

    def cache_after(
        self,
        tensor: Tensor,
        op_type: LoadStoreOpType = LoadStoreOpType.set,
        cache_op: CacheOp = CacheOp.unspecified,
    ) -> Tensor:
        """Returns a copy in registers, which the tensor's consumers now read."""
        s = self._state
        as_enum(op_type, LoadStoreOpType, "op_type")
        as_enum(cache_op, CacheOp, "cache_op")
        return s.handle(Name(s.edit().cache_after(s.name(tensor))))

    def cache_before(
        self, tensor: Tensor, op_type: LoadStoreOpType = LoadStoreOpType.set
    ) -> Tensor:
        """Returns a tensor in registers that takes over the op; `tensor` copies it."""
        s = self._state
        as_enum(op_type, LoadStoreOpType, "op_type")
        name = s.name(tensor)
        return s.handle(Name(s.edit().cache_before(name), name.result))

    def cache_fork(self, tensor: Tensor) -> Tensor:
        """Returns a copy of an output, which is the output from now on."""
        s = self._state
        return s.handle(Name(s.edit().cache_fork(s.name(tensor))))

    # Memory and the launch.

    def set_memory_type(self, tensor: Tensor, memory_type: MemoryType) -> None:
        """Says where the tensor waits for its consumers."""
        s = self._state
        kind = as_enum(memory_type, MemoryType, "memory_type")
        s.edit().set_memory_type(s.name(tensor), kind.value)

    def swizzle(self, tensor: Tensor, period: int) -> None:
        """Spreads a shared tensor's columns over the banks, anew each `period` lines."""
        s = self._state
        s.edit().swizzle(s.name(tensor), as_int(period, "period"))

    def sort_with(
        self, tensor: Tensor, algorithm: Literal["network", "select", "radix"]
    ) -> None:
        """Names the algorithm of a sort or a top-k."""
        s = self._state
        if as_str(algorithm, "algorithm") not in _SORT_ALGORITHMS:
            raise refuse(
                f"there is no algorithm {algorithm!r}",
                f"there are {', '.join(_SORT_ALGORITHMS)}",
            )
        s.edit().sort_with(s.name(tensor), algorithm)

    def configure_kernel(
        self, tensor: Tensor, scheduler: str = "", min_blocks: int = 0
    ) -> None:
        """Labels the tensor's kernel, and asks that so many blocks fit one SM."""
        s = self._state
        s.edit().configure_kernel(
            s.name(tensor),
            as_str(scheduler, "scheduler"),
            as_int(min_blocks, "min_blocks", 0, 32),
        )

    def assume(
        self,
        size: Scalar | str,
        min: int = -(2**63),
        max: int = 2**63 - 1,
        multiple_of: int = 1,
    ) -> None:
        """Lets the kernel rely on a fact about a size, which the inputs must meet."""
        s = self._state
        bounds = as_int(min, "min"), as_int(max, "max")
        factor = as_int(multiple_of, "multiple_of", 1, _MAX_INT)
        s.is_changed = True
        # A run of assumptions speaks of the sizes as they were before it.
        s.view(commit=False).assume(s.size(size, "size"), *bounds, factor)

    def segment(self) -> None:
        """Cuts the fusion into kernels as the compiler would, rather than into one."""
        s = self._state
        if s.is_changed:
            raise refuse("`segment` must come before every other primitive")
        s.segment()

    # Many tensors.

    def transform_like(
        self, tensor: Tensor, selected_tensors: Iterable[Tensor] = ()
    ) -> None:
        """Gives tensors the splits, merges and order of `tensor`, in place of theirs."""
        s = self._state
        s.edit().transform_like(s.name(tensor), s.names(selected_tensors))

    def parallelize_like(
        self,
        tensor: Tensor,
        pos: int = -1,
        selected_tensors: Iterable[Tensor] = (),
        selected_parallel_types: Iterable[ParallelType] = (),
        propagate_padding: bool = True,
    ) -> None:
        """Copies the parallel types of the first `pos` axes to the axes like them."""
        s, what = self._state, "selected_parallel_types"
        kinds = [
            as_enum(kind, ParallelType, what).value
            for kind in as_list(selected_parallel_types, what)
        ]
        s.edit().parallelize_like(
            s.name(tensor), as_int(pos, "pos"), s.names(selected_tensors), kinds
        )

    def inline_most(self, selected_tensors: Iterable[Tensor] = ()) -> None:
        """Computes tensors as deep in their consumers' loops as is legal."""
        s = self._state
        s.edit().inline_most(s.names(selected_tensors))

    def inline_at(
        self,
        tensor: Tensor,
        pos: int = -1,
        best_effort: bool = False,
        selected_tensors: Iterable[Tensor] = (),
    ) -> None:
        """Computes tensors inside the loops that match the first `pos` of `tensor`."""
        s = self._state
        s.edit().inline_at(
            s.name(tensor),
            as_int(pos, "pos"),
            bool(best_effort),
            s.names(selected_tensors),
        )

    def compute_at(self, producer: Tensor, consumer: Tensor, pos: int = -1) -> None:
        """Schedules the tensors from `producer` on like `consumer`, and inlines them."""
        s = self._state
        s.edit().compute_at(
            s.name(producer, "producer"),
            s.name(consumer, "consumer"),
            as_int(pos, "pos"),
        )

    # Queries and views.

    def tensors(self) -> list[Tensor]:
        """The kernels' inputs, then all that they compute, producers first."""
        s = self._state
        return [s.handle(Name(op, result)) for op, result, *_ in s.view().tensors()]

    def tensor(self, name: str, result: int = 0, kernel: int | None = None) -> Tensor:
        """A result of the op that the printed views call `name`.

        Where several kernels read it, `kernel` says whose input is meant.
        """
        if kernel is not None:
            kernel = as_int(kernel, "kernel", 0, _MAX_INT)
        key = Name(as_str(name, "name"), as_int(result, "result", 0, _MAX_INT), kernel)
        return self._state.handle(key)

    def is_reduction(self, tensor: Tensor) -> bool:
        """Whether the tensor's op reduces."""
        s = self._state
        name = s.name(tensor)
        return any(row[:2] == name[:2] and row[-1] for row in s.view().tensors())

    def to_string(self, tensor: Tensor) -> str:
        """The tensor's memory, type, loops and inline position."""
        s = self._state
        return s.view().print_tensor(s.name(tensor))

    def user_schedule_ir(self) -> str:
        """Every kernel's tensors, with their ops and transforms."""
        return self._state.view().print_schedule()

    def to_graphviz(self, tensor: Tensor | None = None) -> str:
        """How a tensor's loops derive from its axes, or else the kernels, for `dot`."""
        s = self._state
        if tensor is None:
            return s.view().draw_fusion()
        return s.view().draw_tensor(s.name(tensor))

    # The automatic schedulers.

    def _choose(self, scheduler_type: SchedulerType, kernel: int) -> tuple[str, str]:
        """The scheduler that a type stands for here, and its objection, if any."""
        draft = self._state.view()
        names = as_enum(scheduler_type, SchedulerType, "scheduler_type").value
        kernel = as_int(kernel, "kernel", 0, _MAX_INT)
        answers = [(name, draft.objection(name, kernel)) for name in names]
        return min(answers, key=lambda answer: bool(answer[1]))

    def can_schedule(
        self, scheduler_type: SchedulerType, kernel: int = 0
    ) -> tuple[bool, str]:
        """Whether the scheduler takes the kernel and, if it does not, why."""
        _, objection = self._choose(scheduler_type, kernel)
        return not objection, objection

    def find_compatible_schedulers(self, kernel: int = 0) -> list[SchedulerType]:
        """The tuned schedulers that take the kernel."""
        tuned = (kind for kind in SchedulerType if kind is not SchedulerType.fallback)
        return [kind for kind in tuned if self.can_schedule(kind, kernel)[0]]

    def compute_heuristics(
        self, scheduler_type: SchedulerType, kernel: int = 0
    ) -> Heuristics:
        """The parameters that the scheduler would choose for these inputs."""
        s = self._state
        name, _ = self._choose(scheduler_type, kernel)
        s.last_heuristics = Heuristics(name, kernel, s.view().heuristics(name, kernel))
        return s.last_heuristics

    def compute_pointwise_heuristics(self) -> Heuristics:
        return self.compute_heuristics(SchedulerType.pointwise)

    def compute_reduction_heuristics(self) -> Heuristics:
        return self.compute_heuristics(SchedulerType.reduction)

    def schedule(
        self, heuristic: SchedulerType | Heuristics | None = None, kernel: int = 0
    ) -> None:
        """Applies a scheduler, some heuristics, or else those computed last."""
        s = self._state
        if heuristic is None:
            heuristic = s.last_heuristics
        if heuristic is None:
            raise refuse(
                "there are no heuristics to apply",
                "pass a SchedulerType, or call compute_heuristics first",
            )
        if not isinstance(heuristic, Heuristics):
            heuristic = self.compute_heuristics(heuristic, kernel)
        s.edit().apply(heuristic._scheduler, heuristic._kernel, dict(heuristic))


def run(fd: Any, program: _native.Program, arguments: Sequence[Any]) -> str | None:
    """Calls `fd.schedule()`, and returns the scheduled IR, or None if it only looked."""
    state = ScheduleState(fd._finished().graph, program.emit("front", arguments))
    token = _RUNNING.set((fd, state))
    try:
        fd.schedule()
    finally:
        _RUNNING.reset(token)
    return state.view().finish() if state.is_changed else None


def source(programs: Sequence[tuple[_native.Program, Sequence[Any]]], chip: str) -> str:
    """The automatic schedule, as the source of a `schedule()` method."""
    if len(programs) > 1:
        raise ScheduleError("a function with control flow cannot be scheduled")
    ((program, arguments),) = programs
    draft = _native.Draft(program.emit("front", arguments, chip), False)
    if draft.was_scheduled:
        raise refuse(
            "this fusion has a schedule of its own",
            "explain(inputs, override_user_schedule=True) has the automatic one",
        )
    body = [
        "from fuser import MemoryType, ParallelType",
        "",
        "s = self.sched",
        "s.segment()",
        *draft.record_automatic(),
    ]
    if not any("MemoryType." in line for line in body):
        body[0] = "from fuser import ParallelType"
    lines = (f"    {line}".rstrip() for line in body)
    return "\n".join(("def schedule(self):", *lines, ""))
