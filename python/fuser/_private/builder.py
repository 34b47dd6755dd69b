# Builds the fuser dialect's basic ops, and inserts the broadcasts and casts.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fuser._private import dtypes, elements, sizes
from fuser._private.dtypes import DataType
from fuser._private.elements import Body, Element
from fuser._private.errors import DefinitionError
from fuser._private.graph import REFERENCE, Graph, quote
from fuser._private.values import ScalarValue, Size, TensorValue, Value

Formula = Callable[..., Element]
_ELEMENT_TYPE = re.compile(r"\b(?:i|f|bf)\d+\w*")


def constant(graph: Graph, number: Any, dtype: DataType | None = None) -> ScalarValue:
    """A constant. It has no op until `materialize`, since most are inlined."""
    dtype = dtype or dtypes.of_number(number)
    if dtypes.is_complex(dtype):
        real = dtypes.real_type(dtype)
        result = ScalarValue(graph, dtype, constant=complex(number))
        result.parts = tuple(
            constant(graph, x, real) for x in (number.real, number.imag)
        )
        return result
    return ScalarValue(
        graph, dtype, constant=elements.convert_number(number.real, dtype)
    )


def as_scalar(graph: Graph, size: Size) -> ScalarValue:
    return constant(graph, size) if isinstance(size, int) else size


def materialize(scalar: Value) -> Value:
    """`scalar` as an SSA value whose type is an element's."""
    if not isinstance(scalar, ScalarValue):
        return scalar
    graph = scalar.graph
    if scalar.constant is not None:
        body = Body(graph)
        return _on_host(body, body.constant(scalar.constant, scalar.dtype))
    if not scalar.is_index:
        return scalar

    def convert() -> Value:
        result = ScalarValue(graph, DataType.Int)
        graph.add(f"arith.index_cast {scalar.ref} : index to i64", result)
        return result

    return graph.once((materialize, scalar), convert)


def _on_host(body: Body, element: Element) -> ScalarValue:
    graph = body.graph
    if not any(line.startswith(f"{element.ref} ") for line in body.lines):
        element = element.maximum(element)
    result = ScalarValue(graph, element.dtype, element.ref)
    graph.add_lines(body.lines, [result])
    return result


def axis_of(dim: int, rank: int) -> int:
    if not -rank <= dim < rank:
        raise DefinitionError(f"axis {dim} is out of range for a tensor of rank {rank}")
    return dim % rank


def axes_of(dims: Sequence[int], rank: int) -> list[int]:
    axes = [axis_of(dim, rank) for dim in dims]
    if len(set(axes)) != len(axes):
        raise DefinitionError(f"an axis appears twice in {list(dims)}")
    return axes


def view(
    name: str,
    x: TensorValue,
    syntax: str,
    shape: Sequence[Size | None],
    cheap: bool = True,
) -> TensorValue:
    """An op of one tensor that keeps the element type."""
    result = TensorValue(x.graph, x.dtype, shape)
    operands = f"{x.ref} {syntax}".rstrip()
    text = f"fuser.{name} {operands} : {x.type} -> {result.type}"
    x.graph.add(text, result, cheap=cheap)
    return result


def broadcast(x: TensorValue, axes: Sequence[int]) -> TensorValue:
    """Adds axes of size 1. `axes` are the result's."""
    if not axes:
        return x
    old = iter(x.sizes)
    shape = [1 if axis in axes else next(old) for axis in range(x.rank + len(axes))]
    return view("broadcast", x, f"axes {sorted(axes)}", shape)


def retype(x: TensorValue, shape: Sequence[Size]) -> TensorValue:
    """Gives `x` the static sizes of `shape`. The launch checks them."""
    shape = [new if isinstance(new, int) else old for old, new in zip(x.sizes, shape)]
    return x if shape == x.sizes else view("retype", x, "", shape)


def _is_single(size: Size) -> bool:
    """Whether an axis broadcasts: its size is 1, or a slice has made it at most 1."""
    return size == 1 if isinstance(size, int) else sizes.is_at_most(size, 1)


def stretch(x: TensorValue, shape: Sequence[Size]) -> TensorValue:
    """Broadcasts `x` to `shape`. The op that uses it must check the other sizes."""
    if x.rank > len(shape):
        raise DefinitionError(f"cannot broadcast {x} to rank {len(shape)}")
    source = x
    x = broadcast(x, range(len(shape) - x.rank))
    axes = []
    for axis, (old, new) in enumerate(zip(x.sizes, shape)):
        if old == new or new == 1 and not isinstance(old, int):
            continue
        if old == 1:
            axes.append(axis)
        elif _is_single(old) and not _is_single(new):
            # The slice is empty if its source was, and then so must the result be.
            missing = sizes.sub(1, old)
            message = f"cannot broadcast an empty axis of {source} to size {{0}}"
            sizes.check(x.graph, sizes.mul(missing, new), "eq", 0, message)
            x = pad(x, {axis: (0, missing)}, constant(x.graph, 0))
            axes.append(axis)
        elif isinstance(old, int) and isinstance(new, int):
            raise DefinitionError(
                f"cannot broadcast {source}: axis {axis + source.rank - x.rank} has "
                f"size {old}, but must have size {new} or 1"
            )
    x = retype(x, [1 if axis in axes else size for axis, size in enumerate(shape)])
    if not axes:
        return x
    syntax = f"axes {axes} to {sizes.spell(shape[axis] for axis in axes)}"
    expanded = [shape[axis] if axis in axes else s for axis, s in enumerate(x.sizes)]
    result = view("expand", x, syntax, expanded)
    result.unexpanded = x.unexpanded
    return result


def common_size(candidates: Sequence[Size]) -> Size:
    """The size that axes of these sizes broadcast to, static if any says so."""
    real = [size for size in candidates if not _is_single(size)]
    real = real or [size for size in candidates if size != 1] or [1]
    return next((size for size in real if isinstance(size, int)), real[0])


def common_shape(tensors: Sequence[TensorValue]) -> list[Size]:
    rank = max(x.rank for x in tensors)
    padded = [[1] * (rank - x.rank) + x.sizes for x in tensors]
    return [common_size(column) for column in zip(*padded)]


def apply(formula: Formula, *operands: Value) -> Any:
    """Maps `formula` over operands that broadcast. Their types stay as they are."""
    graph = operands[0].graph
    tensors = [x for x in operands if isinstance(x, TensorValue)]
    shape = common_shape(tensors) if tensors else []
    body = Body(graph)
    terms, inputs = [], []
    for x in operands:
        if isinstance(x, ScalarValue) and x.constant is not None:
            terms.append(body.constant(x.constant, x.dtype))
        elif not tensors:
            terms.append(Element(body, materialize(x).ref, x.dtype))
        else:
            terms.append(body.argument(x.dtype))
            inputs.append(stretch(x, shape) if isinstance(x, TensorValue) else x)
    element = formula(*terms)
    if not tensors:
        return _on_host(body, element)
    result = TensorValue(graph, element.dtype, shape)
    graph.add(_spell_map(body, element, list(map(materialize, inputs)), result), result)
    return result


def _spell_map(
    body: Body, element: Element, inputs: Sequence[Value], result: TensorValue
) -> str:
    """One op that uses every tensor is written on the tensors; the rest is a map."""
    if len(body.lines) == 1 and all(isinstance(x, TensorValue) for x in inputs):
        op, _, types = body.lines[0].partition(" = ")[2].partition(" : ")
        refs = {a.ref: x.ref for a, x in zip(body.arguments, inputs)}
        if set(REFERENCE.findall(op)) == set(refs):
            shape = result.type.removesuffix(element.type + ">")
            op = REFERENCE.sub(lambda match: refs[match[0]], op)
            types = _ELEMENT_TYPE.sub(lambda match: f"{shape}{match[0]}>", types)
            return f"{op} : {types}"
    operands = ", ".join(x.ref for x in inputs)
    types = ", ".join(x.type for x in inputs)
    return f"fuser.map {operands} : ({types}) -> {result.type} {body.region(element)}"


def cast(x: Any, dtype: DataType) -> Any:
    """Converts a tensor or a scalar between real types."""
    if x.dtype is dtype:
        return x
    if isinstance(x, ScalarValue) and x.constant is not None:
        return constant(x.graph, x.constant, dtype)

    def convert() -> Any:
        result = apply(lambda element: element.to(dtype), x)
        result.node.cheap = dtypes.width(dtype) >= dtypes.width(x.dtype)
        return result

    return x.graph.once((cast, x, dtype), convert)


def check_element(x: Value, dtype: DataType) -> None:
    """Refuses an infinity or a NaN that is given to fill a tensor of integers."""
    number = x.constant if isinstance(x, ScalarValue) else None
    is_special = isinstance(number, float) and not math.isfinite(number)
    if is_special and dtypes.kind(dtype) is dtypes.Kind.INTEGER:
        raise DefinitionError(f"{number} is not a value of {dtype}")


def require(x: TensorValue, condition: TensorValue, message: str) -> TensorValue:
    """`x`, with an assertion on the device wherever `condition` is false."""
    result = TensorValue(x.graph, x.dtype, x.sizes)
    condition = stretch(condition, x.sizes)
    x.graph.add(
        f"fuser.assert {x.ref} if {condition.ref}, {quote(message)} "
        f": ({x.type}, {condition.type}) -> {result.type}",
        result,
    )
    return result


def result_type(operands: Sequence[Value]) -> DataType:
    tensors = [x for x in operands if isinstance(x, TensorValue)]
    return dtypes.result_type(
        (x.dtype for x in tensors if x.rank),
        (x.dtype for x in tensors if not x.rank),
        (x.dtype for x in operands if not isinstance(x, TensorValue)),
    )


def _check_shape(shape: Sequence[Size]) -> None:
    for axis, size in enumerate(shape):
        if isinstance(size, int) and size < 0:
            raise DefinitionError(f"axis {axis} has the negative size {size}")


def source(
    graph: Graph, dtype: DataType, shape: Sequence[Size], syntax: str
) -> TensorValue:
    """An op that makes a tensor of `shape`. `syntax` has a {} for the sizes."""
    _check_shape(shape)
    result = TensorValue(graph, dtype, shape)
    graph.add(f"{syntax.format(sizes.spell(shape))} {result.type}", result, cheap=True)
    return result


def full(value: Value, shape: Sequence[Size]) -> TensorValue:
    if isinstance(value, TensorValue):
        _check_shape(shape)
        return stretch(value, shape)
    syntax = f"fuser.full {materialize(value).ref} {{}} :"
    return source(value.graph, value.dtype, shape, syntax)


def iota(graph: Graph, shape: Sequence[Size], axis: int) -> TensorValue:
    return source(graph, DataType.Int, shape, f"fuser.iota {{}} axis {axis} :")


def foreign(
    callee: str, operands: Sequence[TensorValue], shape: Sequence[Size]
) -> TensorValue:
    """What the inputs' framework computes, in the type of the first operand."""
    result = TensorValue(operands[0].graph, operands[0].dtype, shape)
    dynamic = [size for size in shape if not isinstance(size, int)]
    extents = f" sizes {sizes.spell(dynamic)}" if dynamic else ""
    call("foreign", f"{quote(callee)}({{}}){extents} strided", operands, result)
    return result


def squeeze(x: TensorValue, axes: Sequence[int]) -> TensorValue:
    for axis in axes:
        if x.static_shape[axis] not in (-1, 1):
            raise DefinitionError(f"cannot squeeze axis {axis} of {x}")
    shape = [size for axis, size in enumerate(x.sizes) if axis not in axes]
    return view("squeeze", x, f"axes {sorted(axes)}", shape) if axes else x


def window(
    x: TensorValue, windows: Mapping[int, tuple[Size, Size, int]]
) -> TensorValue:
    """Slices `x`, given the offset, the size and the step for some of its axes."""
    windows = {a: w for a, w in sorted(windows.items()) if w != (0, x.size(a), 1)}
    if not windows:
        return x
    offsets, counts, steps = map(sizes.spell, zip(*windows.values()))
    syntax = f"axes {list(windows)} offsets {offsets} sizes {counts} steps {steps}"
    shape = [windows[a][1] if a in windows else s for a, s in enumerate(x.sizes)]
    return view("slice", x, syntax, shape)


def pad(
    x: TensorValue, widths: Mapping[int, tuple[Size, Size]], value: Value
) -> TensorValue:
    widths = {axis: pair for axis, pair in sorted(widths.items()) if pair != (0, 0)}
    if not widths:
        return x
    shape: list[Size | None] = list(x.sizes)
    for axis, pair in widths.items():
        terms = [term for term in (x.size(axis), *pair) if isinstance(term, int)]
        shape[axis] = sum(terms) if len(terms) == 3 else None
        if len(terms) == 3 and sum(terms) < 0:
            raise DefinitionError(
                f"the widths {pair} crop more than axis {axis} of {x}"
            )
    low, high = map(sizes.spell, zip(*widths.values()))
    check_element(value, x.dtype)
    filler = materialize(cast(value, x.dtype))
    syntax = f"axes {list(widths)} low {low} high {high} with {filler.ref}"
    return view("pad", x, syntax, shape)


def call(
    name: str, syntax: str, inputs: Sequence[Value], *results: Value, region: str = ""
) -> None:
    """An op that ends in a functional type. `syntax` has a {} for `inputs`."""
    operands = syntax.format(", ".join(x.ref for x in inputs))
    types = [", ".join(x.type for x in values) for values in (inputs, results)]
    text = f"fuser.{name} {operands} : ({types[0]}) -> ({types[1]}) {region}"
    results[0].graph.add(text.rstrip(), *results)


def read_back(x: TensorValue) -> ScalarValue:
    """The one element of an input tensor, as a second argument of scalar type."""
    graph = x.graph
    if x not in graph.inputs or any(size not in (-1, 1) for size in x.static_shape):
        raise DefinitionError(f"expected an input of one element, but got {x}")

    def declare() -> ScalarValue:
        scalar = ScalarValue(graph, x.dtype)
        graph.add_argument(scalar, graph.inputs.index(x))
        return scalar

    return graph.once((read_back, x), declare)
