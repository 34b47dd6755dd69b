# The ops that combine or order the elements along axes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from fuser._private import builder, dtypes, elements, sizes
from fuser._private.dtypes import DataType, Kind
from fuser._private.elements import Body, Element, select
from fuser._private.errors import DefinitionError
from fuser._private.ops.elementwise import share
from fuser._private.ops.table import Axes, Operand, need_scalar, op
from fuser._private.values import ScalarValue, Size, TensorValue

_SPELLINGS = {"dim": "dims", "axis": "dims", "axes": "dims", "keep_dim": "keepdim"}
reduction = op("Reductions", **_SPELLINGS)


@dataclasses.dataclass
class Reduction:
    """A tensor and the axes to reduce. A 0-d tensor is given one to reduce."""

    source: TensorValue
    axes: list[int]
    keepdim: bool

    @staticmethod
    def of(x: TensorValue, dims: Axes, keepdim: bool, dtype: DataType) -> Reduction:
        source = builder.cast(x, dtype)
        if not x.rank:
            source, keepdim = builder.broadcast(source, [0]), False
        axes = builder.axes_of(dims or range(source.rank), source.rank)
        return Reduction(source, sorted(axes), keepdim)

    @property
    def count(self) -> Size:
        return sizes.product(self.source.size(axis) for axis in self.axes)

    def result(self, dtype: DataType | None = None) -> TensorValue:
        shape = [s for a, s in enumerate(self.source.sizes) if a not in self.axes]
        return TensorValue(self.source.graph, dtype or self.source.dtype, shape)

    def finish(self, result: TensorValue) -> TensorValue:
        return builder.broadcast(result, self.axes) if self.keepdim else result

    def combine(self, combiner: str, identity: float | None = None) -> TensorValue:
        """An identity lets `max` and `min` take an empty axis."""
        dtype, result = self.source.dtype, self.result()
        syntax = f"{combiner_for(combiner, dtype)} {{}} axes {self.axes}"
        if identity is not None:
            syntax += f" identity [{elements.literal(identity, dtype)}]"
        builder.call("reduce", syntax, [self.source], result)
        return result

    def combine_tuples(
        self,
        inputs: Sequence[TensorValue],
        identities: Sequence[float],
        combiner: Callable[..., Sequence[Element]],
        nonempty: bool = False,
    ) -> list[TensorValue]:
        body = Body(self.source.graph)
        combined = combiner(*(body.argument(x.dtype) for x in (*inputs, *inputs)))
        results = [self.result(x.dtype) for x in inputs]
        literals = (elements.literal(n, x.dtype) for n, x in zip(identities, inputs))
        syntax = f"{{}} axes {self.axes} identity [{', '.join(literals)}]"
        syntax += " nonempty" if nonempty else ""
        builder.call("reduce", syntax, inputs, *results, region=body.region(*combined))
        return results

    def need_elements(self) -> Reduction:
        for axis in self.axes:
            if self.source.size(axis) == 0:
                raise DefinitionError(f"axis {axis} is empty, so it has no extreme")
        return self

    def welford(self) -> tuple[TensorValue, ...]:
        results = (self.result(), self.result(), self.result(DataType.Int))
        builder.call("welford", f"{{}} axes {self.axes}", [self.source], *results)
        return results


def combiner_for(name: str, dtype: DataType) -> str:
    if dtype is DataType.Bool:
        return {"add": "or", "mul": "and", "max": "umax", "min": "umin"}[name]
    return f"u{name}" if name in ("max", "min") and dtypes.is_unsigned(dtype) else name


def _accumulator(arg: TensorValue, dtype: DataType | None) -> tuple[Any, DataType]:
    """`arg` as the type that was asked for, and the type to accumulate it in."""
    if dtype is None:
        dtype = DataType.Int if dtypes.kind(arg.dtype) < Kind.FLOAT else arg.dtype
    return builder.cast(arg, dtype), dtypes.compute_type(dtype)


def _accumulate(
    combiner: str, arg: TensorValue, dims: Axes, keepdim: bool, dtype: DataType | None
) -> TensorValue:
    arg, wide = _accumulator(arg, dtype)
    plan = Reduction.of(arg, dims, keepdim, wide)
    return plan.finish(builder.cast(plan.combine(combiner), dtype or wide))


def _extreme(
    combiner: str, arg: TensorValue, dims: Axes, keepdim: bool, dtype: DataType | None
) -> TensorValue:
    plan = Reduction.of(arg, dims, keepdim, dtypes.compute_type(arg.dtype))
    result = plan.need_elements().combine(combiner)
    return plan.finish(builder.cast(result, dtype or result.dtype))


@reduction
def sum_(
    arg: TensorValue,
    dims: Axes = None,
    keepdim: bool = False,
    dtype: DataType | None = None,
) -> TensorValue:
    """The sum. That of integers or bools is `Int` by default."""
    return _accumulate("add", arg, dims, keepdim, dtype)


@reduction
def prod(
    arg: TensorValue,
    dims: Axes = None,
    keepdim: bool = False,
    dtype: DataType | None = None,
) -> TensorValue:
    """The product. That of integers or bools is `Int` by default."""
    return _accumulate("mul", arg, dims, keepdim, dtype)


@reduction
def max_(
    arg: TensorValue,
    dims: Axes = None,
    keepdim: bool = False,
    dtype: DataType | None = None,
) -> TensorValue:
    """The greatest element, or NaN if there is one. An empty axis is an error."""
    return _extreme("max", arg, dims, keepdim, dtype)


@reduction
def min_(
    arg: TensorValue,
    dims: Axes = None,
    keepdim: bool = False,
    dtype: DataType | None = None,
) -> TensorValue:
    """The least element, or NaN if there is one. An empty axis is an error."""
    return _extreme("min", arg, dims, keepdim, dtype)


@reduction
def any_(arg: TensorValue, dims: Axes = None, keepdim: bool = False) -> TensorValue:
    """Whether some element is nonzero."""
    return _accumulate("add", arg, dims, keepdim, DataType.Bool)


@reduction
def all_(arg: TensorValue, dims: Axes = None, keepdim: bool = False) -> TensorValue:
    """Whether every element is nonzero."""
    return _accumulate("mul", arg, dims, keepdim, DataType.Bool)


@reduction
def mean(
    arg: TensorValue,
    dims: Axes = None,
    keepdim: bool = False,
    dtype: DataType | None = None,
) -> TensorValue:
    """The average."""
    arg = builder.cast(arg, dtype or arg.dtype)
    plan = Reduction.of(arg, dims, keepdim, dtypes.float_type(arg.dtype))
    result = share(plan.combine("add"), builder.as_scalar(arg.graph, plan.count))
    return plan.finish(builder.cast(result, dtype or result.dtype))


@reduction
def welford(
    arg: TensorValue, dims: Axes = None, keepdim: bool = False
) -> tuple[TensorValue, TensorValue, TensorValue]:
    """The average, the sum of squared deviations and the count, in one pass."""
    plan = Reduction.of(arg, dims, keepdim, dtypes.float_type(arg.dtype))
    average, m2, count = map(plan.finish, plan.welford())
    return average, m2, count


def _degrees_of_freedom(plan: Reduction, correction: ScalarValue) -> ScalarValue:
    count = builder.as_scalar(correction.graph, plan.count)
    if count.constant is not None and correction.constant is not None:
        return builder.constant(
            count.graph, max(count.constant - correction.constant, 0)
        )
    operands = (builder.cast(x, DataType.Double) for x in (count, correction))
    return builder.apply(lambda n, c: (n - c).maximum(0), *operands)


@reduction
def var_mean(
    arg: TensorValue, dims: Axes = None, correction: Operand = 1, keepdim: bool = False
) -> tuple[TensorValue, TensorValue]:
    """The variance, over `max(N - correction, 0)`, and the mean, by `welford`."""
    plan = Reduction.of(arg, dims, keepdim, dtypes.float_type(arg.dtype))
    average, m2, _ = plan.welford()
    divisor = _degrees_of_freedom(plan, need_scalar(correction, "correction"))
    if not isinstance(plan.count, int) or plan.count == 0:
        count = builder.as_scalar(arg.graph, plan.count)
        average = builder.apply(
            lambda x, n: select(n.eq(0), math.nan, x), average, count
        )
    return plan.finish(share(m2, divisor)), plan.finish(average)


@reduction
def var(
    arg: TensorValue, dims: Axes = None, correction: Operand = 1, keepdim: bool = False
) -> TensorValue:
    """The variance of `var_mean`."""
    return var_mean(arg, dims, correction, keepdim)[0]


def _locate(arg: TensorValue, dim: int | None, keepdim: bool, largest: bool) -> Any:
    dtype = dtypes.compute_type(arg.dtype)
    plan = Reduction.of(arg, None if dim is None else [dim], keepdim, dtype)
    source = plan.need_elements().source
    if len(plan.axes) == 1:
        positions = builder.iota(arg.graph, source.sizes, plan.axes[0])
    else:
        flat = builder.iota(arg.graph, [plan.count], 0)
        syntax = f"to {sizes.spell(source.sizes)}"
        positions = builder.view("reshape", flat, syntax, source.sizes)
    # Narrower positions save a comparison and a choice for each element.
    if isinstance(plan.count, int) and plan.count < 2**31:
        positions = builder.cast(positions, DataType.Int32)

    def better(a: Element, i: Element, b: Element, j: Element) -> list[Element]:
        first = (a > b if largest else a < b) | a.eq(b) & (i < j)
        if a.is_float:
            first = first | a.isnan() & (~b.isnan() | (i < j))
        return [select(first, a, b), select(first, i, j)]

    low, high = (
        (-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    )
    identities = (low if largest else high, dtypes.integer_range(positions.dtype)[1])
    results = plan.combine_tuples(
        [source, positions], identities, better, nonempty=True
    )
    return plan.finish(builder.cast(results[1], DataType.Int))


@op("Reductions")
def argmax(
    arg: TensorValue, dim: int | None = None, keepdim: bool = False
) -> TensorValue:
    """The index of the first greatest element, or of the first NaN."""
    return _locate(arg, dim, keepdim, largest=True)


@op("Reductions")
def argmin(
    arg: TensorValue, dim: int | None = None, keepdim: bool = False
) -> TensorValue:
    """The index of the first least element, or of the first NaN."""
    return _locate(arg, dim, keepdim, largest=False)


def _along(
    arg: TensorValue, dim: int, build: Callable[[TensorValue, int], list[TensorValue]]
) -> tuple[Any, ...]:
    """Builds an op along one axis, which a 0-d tensor is lent."""
    if arg.rank:
        return tuple(build(arg, builder.axis_of(dim, arg.rank)))
    results = build(builder.broadcast(arg, [0]), builder.axis_of(dim, 1))
    return tuple(builder.squeeze(result, [0]) for result in results)


def _scan(combiner: str, arg: TensorValue, dim: int, dtype: DataType) -> TensorValue:
    def build(x: TensorValue, axis: int) -> list[TensorValue]:
        name = f"scan {combiner_for(combiner, dtype)}"
        return [builder.view(name, x, f"axis {axis}", x.sizes, cheap=False)]

    return _along(builder.cast(arg, dtype), dim, build)[0]


@op("Order")
def cumsum(arg: TensorValue, dim: int) -> TensorValue:
    """The running sum."""
    return _scan("add", arg, dim, _accumulator(arg, None)[1])


@op("Order")
def cumprod(arg: TensorValue, dim: int) -> TensorValue:
    """The running product."""
    return _scan("mul", arg, dim, _accumulator(arg, None)[1])


@op("Order")
def cummax(arg: TensorValue, dim: int) -> TensorValue:
    """The running maximum, without indices."""
    return _scan("max", arg, dim, dtypes.compute_type(arg.dtype))


@op("Order")
def cummin(arg: TensorValue, dim: int) -> TensorValue:
    """The running minimum, without indices."""
    return _scan("min", arg, dim, dtypes.compute_type(arg.dtype))


def _flags(arg: TensorValue, **flags: bool) -> str:
    flags["unsigned"] = dtypes.is_unsigned(arg.dtype)
    return "".join(f" {name}" for name, is_set in flags.items() if is_set)


def _with_indices(
    x: TensorValue, shape: Sequence[Size], index_dtype: DataType
) -> list[TensorValue]:
    if index_dtype not in (DataType.Int, DataType.Int32):
        raise DefinitionError(f"indices are Int or Int32, and not {index_dtype}")
    return [TensorValue(x.graph, dtype, shape) for dtype in (x.dtype, index_dtype)]


@op("Order")
def sort(
    arg: TensorValue,
    dim: int = -1,
    descending: bool = False,
    stable: bool = True,
    index_dtype: DataType = DataType.Int,
) -> tuple[TensorValue, TensorValue]:
    """The sorted values and their indices. It is always stable; NaN is largest."""

    def build(x: TensorValue, axis: int) -> list[TensorValue]:
        results = _with_indices(x, x.sizes, index_dtype)
        syntax = f"{{}} axis {axis}{_flags(x, descending=descending)}"
        builder.call("sort", syntax, [x], *results)
        return results

    return _along(arg, dim, build)


@op("Order")
def argsort(
    arg: TensorValue,
    dim: int = -1,
    descending: bool = False,
    stable: bool = True,
    index_dtype: DataType = DataType.Int,
) -> TensorValue:
    """The indices of `sort`."""
    return sort(arg, dim, descending, stable, index_dtype)[1]


@op("Order")
def topk(
    arg: TensorValue,
    k: Operand,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    index_dtype: DataType = DataType.Int,
) -> tuple[TensorValue, TensorValue]:
    """The `k` largest or smallest values and their indices, in `sort`'s order.
    `k` is an integer, a scalar, or an input tensor of one element."""
    count = sizes.of_scalar(builder.read_back(k) if isinstance(k, TensorValue) else k)

    def build(x: TensorValue, axis: int) -> list[TensorValue]:
        n = x.static_shape[axis]
        if isinstance(count, int) and (count < 0 or 0 <= n < count):
            limit = n if n >= 0 else "the size of the axis"
            raise DefinitionError(f"k is {count}, but must be between 0 and {limit}")
        shape = [count if a == axis else size for a, size in enumerate(x.sizes)]
        results = _with_indices(x, shape, index_dtype)
        flags = _flags(x, smallest=not largest, unsorted=not sorted)
        syntax = f"{{}}, {sizes.as_index(x.graph, count).ref} axis {axis}{flags}"
        builder.call("topk", syntax, [x], *results)
        return results

    return _along(arg, dim, build)
