# `FusionDefinition`: record a fusion once, then run and inspect it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import copy
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

from fuser._private import (
    _native,
    frameworks,
    locks,
    script,
    user_schedule,
    validation,
)
from fuser._private.autotune import Tuning, autotune
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.executable import Executable
from fuser._private.explanation import Explanation, without_meta
from fuser._private.graph import Graph
from fuser._private.identities import BY_ID
from fuser._private.location import Location
from fuser._private.ops import Operators
from fuser._private.schedule import SchedOperators
from fuser._private.strides import compute_tensor_descriptor
from fuser._private.values import Scalar, Tensor, Vector

# Held while a `definition()` method runs, so that it runs once.
_DEFINING = locks.RLock()
# What a copy of a definition makes anew.
_DERIVED = ("_executable", "_schedules", "_call", "_is_entered")


class FusionDefinition:
    """A fusion, defined inside `with`, or by a subclass's `definition()` method.

    A subclass may also have a `schedule()` method, which uses `self.sched`.
    """

    # Defaults, since subclasses often have an `__init__` that skips this one.
    _precise = _batch_invariant = False
    _is_entered = False
    _graph: Graph | None = None
    _executable: Executable | None = None
    _schedules: user_schedule.ScheduleCache | None = None
    _call: Callable[[Sequence[Any]], list[Any]] | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        fd = super().__new__(cls)
        BY_ID[id(fd)] = fd
        return fd

    def __init__(
        self,
        id: int | None = None,
        max_length: int | None = None,
        *,
        precise: bool = False,
        batch_invariant: bool = False,
    ) -> None:
        """`precise` keeps the precise functions in ops that feed only 16-bit floats.
        `batch_invariant` gives a row's result the same bits in any batch.

        nvFuser's arguments are accepted, and have no effect.
        """
        self._precise, self._batch_invariant = precise, batch_invariant

    def __enter__(self) -> Self:
        """Begins the definition, or goes on with a copy of an unfinished one."""
        if self._is_entered or self._graph and self._graph.closed:
            raise DefinitionError(
                f"{Location.of_caller()}: error: this fusion is already defined"
            )
        self._graph = self._graph or Graph(
            self._precise, self._has_schedule(), self._batch_invariant
        )
        self._is_entered = True
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self._open().closed, self._is_entered = True, False
        if error_type is not None:
            self._graph = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in _DERIVED}

    def __copy__(self) -> Self:
        if self._graph and not self._graph.closed:
            return copy.deepcopy(self)
        twin = type(self).__new__(type(self))
        vars(twin).update(self.__getstate__())
        return twin

    def definition(self) -> None:
        """Override this to define the fusion."""
        raise DefinitionError(
            f"{Location.of_caller()}: error: this fusion has no definition\n  note: "
            "use `with FusionDefinition() as fd`, or override `definition()`"
        )

    def _open(self) -> Graph:
        """The graph to record into. It refuses, outside the definition."""
        if self._graph is None:
            graph = Graph()
            graph.closed = True
            return graph
        return self._graph

    def _finished(self) -> Executable:
        if self._executable is not None:
            return self._executable
        with _DEFINING:
            if hasattr(self, "multidevice_schedule"):
                raise DefinitionError(
                    "Fuser does not support multi-device schedules\n  note: run one "
                    "fusion on each device, under torch.distributed"
                )
            if self._graph is None:
                with self:
                    self.definition()
            if not self._open().closed:
                raise DefinitionError(
                    f"{Location.of_caller()}: error: this fusion is still being defined"
                )
            self._executable = self._executable or Executable(self._open())
        return self._executable

    @property
    def ops(self) -> Operators:
        return Operators(self._open())

    @property
    def sched(self) -> SchedOperators:
        """The schedule primitives, for use inside `schedule()`."""
        return SchedOperators(self)

    def define_tensor(
        self,
        shape: Sequence[int] | None = None,
        contiguity: bool | Sequence[bool | None] = False,
        dtype: DataType = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] = (),
        *,
        sizes: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        static_sizes: bool = False,
        symbolic_sizes: Sequence[int] | None = None,
    ) -> Tensor:
        """Declares an input tensor.

        In `shape`, -1 is a size that each call chooses, and 1 an axis that
        broadcasts. `stride_order` ranks the axes, 0 for the smallest stride, and
        `contiguity` lists them from the largest stride down. Or give an example's
        `sizes` and `strides`. What is declared is checked at every call.
        """
        graph = self._open()
        if isinstance(contiguity, Sequence) and any(type(c) is int for c in contiguity):
            sizes, strides = shape, contiguity  # type: ignore[assignment]
        try:
            if sizes is not None:
                sizes = list(map(operator.index, sizes))
                shape = [n if static_sizes or n == 1 else -1 for n in sizes]
                if strides is not None:
                    layout = sizes, list(map(operator.index, strides))
                    contiguity, stride_order = compute_tensor_descriptor(*layout)
        except (DefinitionError, TypeError) as error:
            raise graph.refuse("define_tensor", error) from None
        shape = symbolic_sizes if shape is None else shape
        return graph.record(
            "define_tensor", shape, contiguity, dtype, is_cpu, stride_order
        )

    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> Tensor:
        """Declares an input like `tensor`, which may be any framework's array."""
        if not frameworks.is_array(tensor):
            reason = f"expected an array, but got a {type(tensor).__name__}"
            raise self._open().refuse("from_pytorch", reason)
        return self.define_tensor(
            sizes=tensor.shape,
            strides=frameworks.element_strides(tensor),
            dtype=tensor.dtype,
            static_sizes=static_sizes,
            is_cpu=not tensor.ndim and frameworks.is_on_host(tensor),
        )

    def define_scalar(
        self, value: complex | DataType | None = None, dtype: DataType | None = None
    ) -> Scalar:
        """Declares a constant or, without a value, an input (`Double` by default)."""
        if isinstance(value, DataType):
            value, dtype = None, value
        return self._open().record("define_scalar", value, dtype)

    define_constant = define_scalar

    def define_vector(
        self,
        values: Sequence[Scalar | int] | int | None = None,
        dtype: DataType = DataType.Int,
        *,
        size: int | None = None,
    ) -> Vector:
        """Groups integers or, given a size, declares so many integer inputs."""
        return self._open().record("define_vector", size if values is None else values)

    def add_output(
        self,
        output: Tensor | Scalar,
        alias_input: Tensor | Sequence[int] | None = None,
        stride_order: Sequence[int] | None = None,
    ) -> None:
        """Returns `output` from each call, or writes it over `alias_input` instead.

        The second argument may also be the stride order.
        """
        if isinstance(alias_input, Sequence):
            alias_input, stride_order = None, alias_input
        options = {"alias_input": alias_input, "stride_order": stride_order}
        given = {name: x for name, x in options.items() if x is not None}
        self._open().record("add_output", output, **given)

    def inputs(self) -> list[Tensor | Scalar]:
        """The inputs so far, in the order in which a call lists them."""
        graph = self._graph or self._finished().graph
        return list(map(graph.publish, graph.inputs))

    def outputs(self) -> list[Tensor | Scalar]:
        """What `add_output` has been given so far, less the updates."""
        graph = self._graph or self._finished().graph
        added = (call.arguments for call in graph.calls if call.builder == "add_output")
        return [given["output"] for given in added if "alias_input" not in given]

    def execute(self, inputs: Sequence[Any], **options: Any) -> list[Any]:
        """Runs the fusion, and returns its outputs in the inputs' framework.

        CUDA tensors run on their GPU, and host arrays on the simulator. `device`
        places a call without tensors, `override_user_schedule=True` ignores
        `schedule()`, and `print_repro=True` prints `repro_script_for(inputs)`.
        """
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from fuser._private.torch_ops import execute_traced

            return execute_traced(self, inputs, options)
        call = self._call
        if call is None or options:
            return self._execute(inputs, **options)
        return call(inputs)

    def _execute(
        self,
        inputs: Sequence[Any],
        device: Any = None,
        override_user_schedule: bool = False,
        print_repro: bool = False,
        # nvFuser's switches for its own debugging and profiling.
        capture_debug_output: bool = False,
        profile: bool = False,
        save_repro_inputs: bool = False,
        _enable_options: Sequence[str] = (),
        _disable_options: Sequence[str] = (),
    ) -> list[Any]:
        executable = self._finished()
        if print_repro:
            print(self.repro_script_for(inputs))
        if self._has_schedule():
            choose = None if override_user_schedule else self._scheduled
            return executable.run(inputs, device, choose)
        self._call = executable.fastest()
        return self._call(inputs) if device is None else executable.run(inputs, device)

    def validate(
        self,
        inputs: Sequence[Any],
        reference_outputs: Sequence[Any],
        *,
        rtol: float | None = None,
        atol: float | None = None,
        **options: Any,
    ) -> None:
        """Runs the fusion, and raises `AssertionError` unless it gives these outputs.

        The default tolerances follow each output's type, and `atol` its magnitude.
        """
        validation.compare(
            self.execute(inputs, **options), reference_outputs, rtol, atol
        )

    def _has_schedule(self) -> bool:
        return callable(getattr(self, "schedule", None))

    def _scheduled(self, arguments: list[Any]) -> _native.Program:
        with _DEFINING:
            if self._schedules is None:
                self._schedules = user_schedule.ScheduleCache(self, self._finished())
        return self._schedules.program_for(arguments)

    def _programs(
        self, inputs: Sequence[Any], override_user_schedule: bool = False
    ) -> list[tuple[_native.Program, list[Any]]]:
        """Each program that a call would run, with its arguments."""
        scheduled = self._has_schedule() and not override_user_schedule
        arguments = self._finished().bind(inputs)
        program = self._scheduled(arguments) if scheduled else self._finished().program
        return [(program, arguments)]

    def mlir(self) -> str:
        """The definition as MLIR text, which `fuser-opt` and `fuser.compile` take."""
        return self._finished().graph.text()

    fusion_ir = mlir

    def ptx(self, inputs: Sequence[Any], chip: str | None = None) -> str:
        """The PTX that runs `inputs`, by default for their device's chip."""
        programs = self._programs(without_meta(inputs))
        return "\n".join(p.emit("ptx", arguments, chip) for p, arguments in programs)

    def scheduled_fusion_ir_for(
        self,
        inputs: Sequence[Any],
        tensor_transforms: bool = False,
        override_user_schedule: bool = False,
    ) -> str:
        """The IR for `inputs`, with its kernels and their schedules."""
        programs = self._programs(inputs, override_user_schedule)
        return "\n".join(p.emit("schedule", arguments) for p, arguments in programs)

    def explain(
        self,
        inputs: Sequence[Any],
        chip: str | None = None,
        override_user_schedule: bool = False,
    ) -> Explanation:
        """The segments, schedules, guards and launches for `inputs`, and why."""
        programs = self._programs(without_meta(inputs), override_user_schedule)
        return Explanation(programs, chip)

    def profile(self, inputs: Sequence[Any]) -> Any:
        """Each kernel's time, bytes, share of the roofline and resources."""
        from fuser._private.profile import profile

        return profile(*self._programs(inputs)[0])

    def autotune(
        self, inputs: Sequence[Any], max_candidates: int = 64, progress: bool = True
    ) -> Tuning:
        """Searches the schedulers' parameters, and keeps the best for such inputs.

        It tries up to `max_candidates` for each kernel, and checks each one's results.
        `progress` prints a line for each to standard error.
        """
        return autotune(self._programs(inputs), max_candidates, progress)

    def repro_script_for(self, inputs: Sequence[Any] | None = None) -> str:
        """A script that defines this fusion and runs it on inputs like these."""
        return script.reproducer(self._finished().graph, inputs)

    def __repr__(self) -> str:
        if self._graph is None:
            return object.__repr__(self)
        return script.definition(self._graph)
