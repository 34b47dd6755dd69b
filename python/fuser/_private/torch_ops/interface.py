# What a definition takes and gives, in PyTorch's terms.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError, InputError
from fuser._private.graph import Graph
from fuser._private.identities import BY_ID
from fuser._private.strides import compute_contiguity

if TYPE_CHECKING:
    from fuser._private.definition import FusionDefinition


def _truncating_quotient(a: Any, b: Any) -> Any:
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


# The scalar ops that a size can be made of. They take symbolic numbers too.
_STEPS: dict[str, Callable[..., Any]] = {
    name: function
    for names, function in {
        "addi addf": operator.add,
        "subi subf": operator.sub,
        "muli mulf": operator.mul,
        "divsi": _truncating_quotient,
        "divui floordivsi": operator.floordiv,
        "ceildivsi ceildivui": lambda a, b: -(-a // b),
        "divf": operator.truediv,
        "remsi": lambda a, b: a - b * _truncating_quotient(a, b),
        "remui": operator.mod,
        "maxsi maxui maximumf": torch.sym_max,
        "minsi minui minimumf": torch.sym_min,
        "andi": operator.and_,
        "ori": operator.or_,
        "xori": operator.xor,
        "shli": operator.lshift,
        "shrsi shrui": operator.rshift,
        "absi absf": operator.abs,
        "ceil": math.ceil,
        "floor": math.floor,
        "eq": operator.eq,
        "ne": operator.ne,
        "slt ult": operator.lt,
        "sle ule": operator.le,
        "sgt ugt": operator.gt,
        "sge uge": operator.ge,
        "select": lambda test, a, b: a if test else b,
        "sitofp uitofp": torch.sym_float,
        "fptosi extsi extui trunci index_cast index_castui": torch.sym_int,
    }.items()
    for name in names.split()
}


def _torch_type(dtype: DataType) -> torch.dtype:
    return getattr(torch, dtype.value)


def _is_dense(x: torch.Tensor, order: Sequence[int]) -> bool:
    return bool((x.permute(order) if order else x).is_contiguous())


def _empty(sizes: Sequence[Any], order: Sequence[int], **options: Any) -> torch.Tensor:
    return torch.empty_permuted(sizes, order or [*range(len(sizes))], **options)


def _dense_copy(x: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    return _empty(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)


@dataclasses.dataclass
class Port:
    """An input or an output."""

    #: Its type in a schema.
    kind: str
    dtype: torch.dtype
    #: Those of the function's arguments. A vector has one for each entry.
    names: list[str] = dataclasses.field(default_factory=list)
    rank: int = 0
    #: The axes from the largest stride down; empty for row-major.
    order: Sequence[int] = ()
    #: In that order, whether an axis was declared contiguous.
    dense: Sequence[bool | None] = ()
    is_cpu: bool = False
    is_updated: bool = False

    @property
    def is_differentiable(self) -> bool:
        is_real = self.dtype.is_floating_point
        return self.kind == "Tensor" and (is_real or self.dtype.is_complex)

    def conform(self, x: torch.Tensor) -> torch.Tensor:
        """PyTorch passes any strides, those of a gradient above all."""
        if x.ndim != self.rank or _is_dense(x, self.order):
            return x
        axes = self.order or range(self.rank)
        found = compute_contiguity(
            *([of(a) for a in axes] for of in (x.size, x.stride))
        )
        if all(
            is_dense or not wanted or x.size(axis) == 1
            for axis, is_dense, wanted in zip(axes, found, self.dense)
        ):
            return x
        return _dense_copy(x, self.order)


def _ports(graph: Graph) -> tuple[list[Port], list[torch.dtype]]:
    """The inputs, and the types of the outputs, from the calls that defined them."""
    taken, given = [], []
    for x, builder, arguments, _ in graph.calls:
        if builder == "define_tensor":
            ranks, dense = arguments["stride_order"], arguments["contiguity"]
            order = sorted(range(x.ndim), key=lambda a: -ranks[a]) if ranks else []
            if not isinstance(dense, list) or len(dense) != x.ndim:
                dense = [any(dense) if isinstance(dense, list) else dense] * x.ndim
            layout = x.ndim, order, dense, arguments["is_cpu"]
            taken.append(Port("Tensor", _torch_type(x.dtype), [x.name], *layout))
        elif builder == "define_scalar" and arguments["value"] is None:
            dtype = _torch_type(x.dtype)
            is_integer = not (dtype.is_floating_point or dtype.is_complex)
            kind = "SymInt" if is_integer and dtype != torch.bool else "Scalar"
            taken.append(Port(kind, dtype, [x.name]))
        elif builder == "define_vector" and isinstance(arguments["values"], int):
            taken.append(Port("SymInt[]", torch.int64, [entry.name for entry in x]))
        elif builder == "add_output" and "alias_input" in arguments:
            for port in taken:
                port.is_updated |= port.names == [arguments["alias_input"].name]
        elif builder == "add_output":
            output = arguments["output"]
            given.append(_torch_type(getattr(output, "dtype", DataType.Double)))
    return taken, given


class Interface:
    """Runs a definition under the rules of a PyTorch op, or only tells its shapes."""

    def __init__(self, fd: FusionDefinition) -> None:
        self._fd = fd
        executable = fd._finished()
        self._shapes = executable.program.describe_results()
        self.inputs, types = _ports(executable.graph)
        self.outputs: list[Port] = []
        for result, dtype in zip(self._shapes["results"], types, strict=True):
            # The function holds the two parts of a complex number in a last axis.
            rank = len(result["sizes"]) - dtype.is_complex
            dtype = dtype if dtype.is_complex else getattr(torch, result["dtype"])
            self.outputs.append(Port("Tensor", dtype, [], rank, result["order"][:rank]))
        self.is_random = any(a.role == "seed" for a in executable.arguments)
        self._conformed = [
            (number, port)
            for number, port in enumerate(self.inputs)
            if any(port.dense) and not port.is_updated
        ]
        self._tensors = [n for n, p in enumerate(self.inputs) if p.kind == "Tensor"]
        self._placed = [n for n in self._tensors if not self.inputs[n].is_cpu]

    def __repr__(self) -> str:
        """All that a tracer learns of it."""
        return repr((self.inputs, self.outputs, self._shapes, self.is_random))

    @property
    def overwrites(self) -> bool:
        return any(port.is_updated for port in self.inputs)

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be an op."""
        if not self._placed:
            return "it has no tensor input to say where it runs"
        if not self.outputs and not self.overwrites:
            return "it has no output"
        for name, *_ in self._shapes["steps"]:
            if name not in (*_STEPS, "argument", "constant", "dim"):
                return f"PyTorch cannot trace an output's size, which needs `{name}`"
        return None

    @property
    def schema(self) -> str:
        parameters = (
            f"{port.kind}{f'(a{number}!)' * port.is_updated} input{number}"
            for number, port in enumerate(self.inputs)
        )
        results = ", ".join(["Tensor"] * len(self.outputs))
        results = results if len(self.outputs) == 1 else f"({results})"
        return f"({', '.join(parameters)}) -> {results}"

    def run(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """Each output has memory of its own, and the strides that `fake` gives."""
        inputs = list(inputs)
        for number, port in self._conformed:
            inputs[number] = port.conform(inputs[number])
        outputs = self._fd.execute(inputs)
        taken = {inputs[n].untyped_storage().data_ptr() for n in self._tensors}
        for number, (y, port) in enumerate(zip(outputs, self.outputs)):
            memory = y.untyped_storage().data_ptr()
            if memory in taken or y.storage_offset() or not _is_dense(y, port.order):
                outputs[number] = _dense_copy(y, port.order)
            taken.add(memory)
        return outputs

    def fake(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """Unwritten outputs, for inputs whose sizes may be symbolic."""
        arguments: dict[str, Any] = {}
        for number, (x, port) in enumerate(zip(inputs, self.inputs)):
            if port.kind == "Tensor" and (x.ndim, x.dtype) != (port.rank, port.dtype):
                raise InputError(
                    f"input {number} has {x.ndim} axes of {x.dtype}, but the fusion "
                    f"declares {port.rank} of {port.dtype}"
                )
            arguments.update(zip(port.names, x if port.kind == "SymInt[]" else [x]))

        values: list[Any] = []
        for name, *operands in self._shapes["steps"]:
            if name == "argument":
                values.append(arguments[operands[0]])
            elif name == "constant":
                values.append(operands[0])
            elif name == "dim":
                values.append(values[operands[0]].size(operands[1]))
            else:
                values.append(_STEPS[name](*(values[n] for n in operands)))
        device = inputs[self._placed[0]].device
        return [
            _empty(
                [values[n] for n in result["sizes"][: port.rank]],
                port.order,
                dtype=port.dtype,
                device=device,
            )
            for result, port in zip(self._shapes["results"], self.outputs)
        ]


def interface_of(fd: Any, role: str) -> Interface:
    if id(fd) not in BY_ID:
        raise DefinitionError(
            f"`{role}` must be a FusionDefinition, but is a {type(fd).__name__}"
        )
    interface = Interface(fd)
    if why := interface.obstacle:
        raise DefinitionError(f"`{role}` cannot be an op: {why}")
    return interface
