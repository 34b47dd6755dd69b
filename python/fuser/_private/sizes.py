# Arithmetic on sizes, folded as far as the definition allows.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A size is an int or an `index` value. Equal expressions are one object, so `==`
says whether two sizes are known to be equal."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from fuser._private import dtypes
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.graph import Graph, quote
from fuser._private.values import Bounds, ScalarValue, Size

# No tensor is this large, so an end of slice from here up means "to the end".
UNBOUNDED = 2**62


def _record(graph: Graph, text: str, bounds: Bounds) -> ScalarValue:
    def make() -> ScalarValue:
        result = ScalarValue(graph, DataType.Int, bounds=bounds)
        graph.add(text, result)
        return result

    return graph.once(text, make)


def as_index(graph: Graph, size: Size) -> ScalarValue:
    if isinstance(size, int):
        return _record(graph, f"arith.constant {size} : index", Bounds(size >= 0))
    return size


def of_scalar(scalar: ScalarValue) -> Size:
    if dtypes.kind(scalar.dtype) is not dtypes.Kind.INTEGER:
        raise DefinitionError(f"expected an integer, but got a {scalar.dtype}")
    if scalar.constant is not None:
        return int(scalar.constant)
    if scalar.is_index:
        return scalar
    name = "index_castui" if dtypes.is_unsigned(scalar.dtype) else "index_cast"
    text = f"arith.{name} {scalar.ref} : {scalar.type} to index"
    return _record(scalar.graph, text, scalar.bounds)


def is_nonnegative(size: Size) -> bool:
    return size >= 0 if isinstance(size, int) else size.bounds.nonnegative


def is_at_most(a: Size, b: Size) -> bool:
    """Whether the definition alone proves a <= b."""
    if isinstance(a, int):
        return a <= b if isinstance(b, int) else a <= 0 and is_nonnegative(b)
    if a is b or isinstance(b, int) and b >= UNBOUNDED:
        return True
    return any(is_at_most(bound, b) for bound in a.bounds.at_most)


def _binary(name: str, a: Size, b: Size, bounds: Bounds) -> ScalarValue:
    graph = next(size.graph for size in (a, b) if not isinstance(size, int))
    operands = f"{as_index(graph, a).ref}, {as_index(graph, b).ref}"
    return _record(graph, f"arith.{name} {operands} : index", bounds)


def add(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    if a == 0 or b == 0:
        return b if a == 0 else a
    return _binary("addi", a, b, Bounds(is_nonnegative(a) and is_nonnegative(b)))


def sub(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a - b
    if b == 0 or a is b:
        return a if b == 0 else 0
    bounds = Bounds(is_at_most(b, a), (a,) if is_nonnegative(b) else ())
    return _binary("subi", a, b, bounds)


def mul(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    if a == 1 or b == 1:
        return b if a == 1 else a
    return _binary("muli", a, b, Bounds(is_nonnegative(a) and is_nonnegative(b)))


def product(sizes: Iterable[Size]) -> Size:
    one: Size = 1
    return functools.reduce(mul, sizes, one)


def floor_divide(a: Size, b: Size) -> Size:
    """`b` is positive."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if b == 1:
        return a
    if is_nonnegative(a):
        return _binary("divsi", a, b, Bounds(True, (a,)))
    return _binary("floordivsi", a, b, Bounds())


def minimum(a: Size, b: Size) -> Size:
    if is_at_most(a, b) or is_at_most(b, a):
        return a if is_at_most(a, b) else b
    bounds = Bounds(is_nonnegative(a) and is_nonnegative(b), (a, b))
    return _binary("minsi", a, b, bounds)


def maximum(a: Size, b: Size) -> Size:
    if is_at_most(a, b) or is_at_most(b, a):
        return b if is_at_most(a, b) else a
    known = [] if isinstance(a, int) else a.bounds.at_most
    at_most = tuple(bound for bound in known if is_at_most(b, bound))
    return _binary(
        "maxsi", a, b, Bounds(is_nonnegative(a) or is_nonnegative(b), at_most)
    )


def if_negative(test: Size, then: Size, otherwise: Size) -> Size:
    if isinstance(test, int) or is_nonnegative(test):
        return otherwise if is_nonnegative(test) else then
    graph = test.graph
    negative = ScalarValue(graph, DataType.Bool)
    graph.add(f"arith.cmpi slt, {test.ref}, {as_index(graph, 0).ref} : index", negative)
    choices = f"{as_index(graph, then).ref}, {as_index(graph, otherwise).ref}"
    return _record(graph, f"arith.select {negative.ref}, {choices} : index", Bounds())


def bounded(size: Size, bound: int) -> Size:
    """`size`, which the caller knows to lie between 0 and `bound`."""
    if bound == 0:
        return 0
    if not isinstance(size, int):
        size.bounds = Bounds(True, (*size.bounds.at_most, bound))
    return size


def check(graph: Graph, a: Size, relation: str, b: Size, message: str) -> None:
    """Rejects the definition, or else the call, unless `a` is `eq` or `le` to `b`."""
    if a == b or relation == "le" and is_at_most(a, b):
        return
    if isinstance(a, int) and isinstance(b, int):
        raise DefinitionError(message.format(a, b))
    lhs, rhs = as_index(graph, a).ref, as_index(graph, b).ref
    graph.add(f"fuser.check {lhs} {relation} {rhs}, {quote(message)}")


def spell(sizes: Iterable[Size]) -> str:
    """A list of sizes in an op's syntax."""
    return f"[{', '.join(str(s) if isinstance(s, int) else s.ref for s in sizes)}]"
