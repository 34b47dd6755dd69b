# The op table, from which the methods of `fd.ops`, their stubs and their docs come.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""An op is a function on IR values. Its annotations say how to check and convert
what the user passes, so the function itself sees only valid types."""

from __future__ import annotations

import dataclasses
import inspect
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fuser._private import builder, dtypes, sizes, values
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.graph import Graph, Location, Node, Traced
from fuser._private.values import Scalar, ScalarValue, Tensor, TensorValue, Value

_F = TypeVar("_F", bound=Callable[..., Any])
# A `Value`, for which the user or a default may give a number.
Operand: TypeAlias = Any
# A constant `Value`.
Number: TypeAlias = Any
# One axis or several. None and an empty list mean all of them.
Axes: TypeAlias = "Sequence[int] | None"


@dataclasses.dataclass
class Op:
    name: str
    group: str
    function: Callable[..., Any]
    signature: inspect.Signature
    summary: str
    # Other spellings of its keywords, from other releases of nvFuser.
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    takes_graph: bool = False
    # What runs instead when an argument is complex.
    on_complex: Callable[..., Any] | None = None


OPS: dict[str, Op] = {}
# The ops of nvFuser that Fuser lacks, and what kind of op each is.
MISSING: dict[str, str] = {
    "sdpfa_fwd": "attention",
    "sdpfa_bwd": "attention",
    "grouped_mm": "grouped matrix products",
    "scaled_mm": "block-scaled types",
    "cutlass_nvfp4_grouped_mm": "block-scaled types",
    "nv_block_quantize": "block-scaled types",
    "preprocess_grouped_matmul_input_sf": "block-scaled types",
}


def op(group: str, name: str = "", **aliases: str) -> Callable[[_F], _F]:
    """Enters a function in the table. A first parameter `graph` is supplied."""

    def register(function: _F) -> _F:
        signature = inspect.signature(function)
        takes_graph = "graph" in signature.parameters
        parameters = list(signature.parameters.values())[takes_graph:]
        public = name or function.__name__.rstrip("_")
        OPS[public] = Op(
            public,
            group,
            function,
            signature.replace(parameters=parameters),
            " ".join((function.__doc__ or "").split()),
            aliases,
            takes_graph,
        )
        return function

    return register


def _describe(given: Any) -> str:
    if isinstance(given, Tensor | Scalar | numbers.Number | None):
        return repr(given)
    return f"a {type(given).__name__}"


def _expected(what: str, given: Any) -> DefinitionError:
    return DefinitionError(f"expected {what}, but got {_describe(given)}")


def as_operand(graph: Graph, given: Any) -> Value:
    if isinstance(given, Tensor | Scalar):
        if given._value.graph is not graph:
            raise DefinitionError(f"{given.name} belongs to another fusion")
        return given._value
    if isinstance(given, np.generic):
        given = given.item()
    if not isinstance(given, int | float | complex):
        raise _expected("a tensor, a scalar or a number", given)
    if isinstance(given, int) and not -(2**63) <= given < 2**64:
        raise DefinitionError(f"{given} does not fit in 64 bits")
    return builder.constant(graph, given)


def as_tensor(graph: Graph, given: Any) -> TensorValue:
    if not isinstance(given, Tensor):
        raise _expected("a tensor of this fusion", given)
    as_operand(graph, given)
    return given._value


def as_int(graph: Graph, given: Any) -> int:
    if isinstance(given, Scalar) and given._value.constant is not None:
        given = given._value.constant
    try:
        number = operator.index(given)
    except TypeError:
        raise _expected("a constant integer", given) from None
    if not -(2**63) < number < 2**63:
        raise DefinitionError(f"{number} does not fit in 64 bits")
    return number


def as_size(graph: Graph, given: Any) -> values.Size:
    if not isinstance(given, Scalar):
        return as_int(graph, given)
    as_operand(graph, given)
    return sizes.of_scalar(given._value)


def as_bool(graph: Graph, given: Any) -> bool:
    if isinstance(given, Scalar) and given._value.constant is not None:
        given = given._value.constant
    if not isinstance(given, int | np.bool_):
        raise _expected("True or False", given)
    return bool(given)


def as_dtype(graph: Graph, given: Any) -> DataType:
    dtype = dtypes.from_framework(given)
    if dtype is DataType.Null:
        raise DefinitionError("DataType.Null is not an element type")
    return dtype


def list_of(convert: Callable[[Graph, Any], Any]) -> Callable[[Graph, Any], list[Any]]:
    def convert_all(graph: Graph, given: Any) -> list[Any]:
        if not isinstance(given, Iterable) or isinstance(given, str):
            raise _expected("a list", given)
        return [convert(graph, item) for item in given]

    return convert_all


def _as_axes(graph: Graph, given: Any) -> list[int] | None:
    if given is None:
        return None
    return list_of(as_int)(graph, given if isinstance(given, Iterable) else [given])


class Parameter(NamedTuple):
    convert: Callable[[Graph, Any], Any]
    public_type: str


def _as_function(graph: Graph, given: Any) -> Any:
    if not callable(given):
        raise _expected("a function", given)
    return Traced(given)


PARAMETERS: dict[str, Parameter] = {
    "Traced": Parameter(_as_function, "Callable[..., Any]"),
    "Sequence[Number]": Parameter(list_of(as_operand), "Sequence[float]"),
    "TensorValue": Parameter(as_tensor, "Tensor"),
    "Operand": Parameter(as_operand, "_Operand"),
    "Size": Parameter(as_size, "Scalar | int"),
    "int": Parameter(as_int, "int"),
    "bool": Parameter(as_bool, "bool"),
    "str": Parameter(lambda graph, given: str(given), "str"),
    "DataType": Parameter(as_dtype, "DataType"),
    "Axes": Parameter(_as_axes, "Sequence[int] | int | None"),
    "Sequence[Size]": Parameter(list_of(as_size), "Sequence[Scalar | int]"),
    "Sequence[int]": Parameter(list_of(as_int), "Sequence[int]"),
    "Sequence[bool]": Parameter(list_of(as_bool), "Sequence[bool]"),
    "Sequence[Operand]": Parameter(list_of(as_operand), "Sequence[Scalar | int]"),
    "Sequence[TensorValue]": Parameter(list_of(as_tensor), "Sequence[Tensor]"),
}


def _convert(graph: Graph, parameter: inspect.Parameter, given: Any) -> Any:
    required = parameter.annotation.removesuffix(" | None")
    if required != parameter.annotation and (given is None or given is DataType.Null):
        return None
    try:
        return PARAMETERS[required].convert(graph, given)
    except DefinitionError as error:
        raise DefinitionError(f"`{parameter.name}`: {error}") from None


def _is_complex(argument: Any) -> bool:
    if isinstance(argument, list):
        return any(map(_is_complex, argument))
    return dtypes.is_complex(getattr(argument, "dtype", argument))


def _publish(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_publish, result))
    if isinstance(result, list):
        return values.Vector([values.publish(scalar) for scalar in result])
    return values.publish(result) if isinstance(result, Value) else result


def _keep_checked(arguments: Iterable[Any], result: Any, nodes: list[Node]) -> None:
    """An op that takes only a tensor's shape still needs the checks behind that shape."""
    if not isinstance(result, TensorValue):
        return
    last = (result.parts or [result])[0].node
    if last is None or last not in nodes:
        return
    used = {x for node in nodes for x in node.operands}
    for given in arguments:
        if isinstance(given, TensorValue):
            first = (given.parts or [given])[0]
            if first.node and used.isdisjoint(given.parts or [given]):
                last.operands.append(first)


@dataclasses.dataclass
class Recording:
    """Ties what is recorded inside, and what goes wrong there, to the user's line."""

    graph: Graph
    what: str

    def __enter__(self) -> None:
        self.graph.location = self.graph.origin or Location.of_caller()
        if self.graph.closed:
            raise self._located(
                "the definition is not open\n  note: define a fusion once, inside "
                "`with FusionDefinition() as fd` or a `definition()` method"
            )

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, DefinitionError):
            raise self._located(str(error)) from None

    def _located(self, message: str) -> DefinitionError:
        return DefinitionError(f"{self.graph.location}: error: {self.what}: {message}")


def invoke(entry: Op, graph: Graph, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """One call by the user, with handles in and handles out."""
    with Recording(graph, f"ops.{entry.name}"):
        keywords = {entry.aliases.get(key, key): given for key, given in kwargs.items()}
        try:
            bound = entry.signature.bind(*args, **keywords)
        except TypeError as error:
            raise DefinitionError(str(error)) from None
        written = dict(bound.arguments)
        bound.apply_defaults()
        arguments = {
            key: _convert(graph, entry.signature.parameters[key], given)
            for key, given in bound.arguments.items()
        }
        function = entry.function
        if any(map(_is_complex, arguments.values())):
            if entry.on_complex is None:
                raise DefinitionError("this op is not defined for complex numbers")
            function = entry.on_complex
        if entry.takes_graph:
            arguments["graph"] = graph
        first = len(graph.nodes)
        made = function(**arguments)
        _keep_checked(arguments.values(), made, graph.nodes[first:])
        result = _publish(made)
        written.update((k, x) for k, x in arguments.items() if isinstance(x, Traced))
    graph.log(result, f"ops.{entry.name}", written)
    return result


def need_scalar(operand: Value, what: str) -> ScalarValue:
    if not isinstance(operand, ScalarValue):
        raise DefinitionError(f"`{what}`: expected a scalar, but got {operand}")
    return operand
