# What the ops that are not formulas do with complex arguments.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuser._private import builder, complex_numbers, dtypes
from fuser._private.complex_numbers import Complex, pair
from fuser._private.dtypes import DataType
from fuser._private.elements import Element
from fuser._private.errors import DefinitionError
from fuser._private.ops import (
    elementwise,
    indexing,
    matmul,
    reductions,
    shapes,
    sources,
    updates,
    windows,
)
from fuser._private.ops.elementwise import add, sub
from fuser._private.ops.table import OPS, Axes
from fuser._private.values import TensorValue, Value

# The parameters that hold elements, as opposed to indices and sizes.
_DATA = ("arg", "tensors", "value", "src", "weight")


def _complex_type(arguments: dict[str, Any]) -> DataType:
    data = arguments.get("tensors") or [arguments.get("weight") or arguments["arg"]]
    dtype = arguments.get("dtype") or builder.result_type(data)
    if not dtypes.is_complex(dtype):
        raise DefinitionError(f"cannot put complex numbers in a tensor of {dtype}")
    return dtype


def _each_part(function: Callable[..., Any]) -> Callable[..., Any]:
    """The rule for an op that is linear in its elements."""

    def rule(**arguments: Any) -> Any:
        dtype = _complex_type(arguments)

        def part(name: str, given: Any, which: int) -> Any:
            if name == "dtype":
                return dtypes.real_type(dtype)
            if name not in _DATA or given is None:
                return given
            if isinstance(given, list):
                return [part(name, item, which) for item in given]
            return complex_numbers.cast(given, dtype).parts[which]

        real, imag = (
            function(**{name: part(name, x, which) for name, x in arguments.items()})
            for which in (0, 1)
        )
        result = pair(real, imag)
        result.order = getattr(real, "order", None)
        return result

    return rule


def _prod(arg: TensorValue, dims: Axes, keepdim: bool, dtype: DataType | None) -> Any:
    source = complex_numbers.cast(arg, _complex_type({"arg": arg, "dtype": dtype}))
    plans = [reductions.Reduction.of(p, dims, keepdim, p.dtype) for p in source.parts]

    def multiply(*parts: Element) -> list[Element]:
        product = Complex(*parts[:2]) * Complex(*parts[2:])
        return [product.re, product.im]

    results = plans[0].combine_tuples([p.source for p in plans], (1, 0), multiply)
    return pair(*map(plans[0].finish, results))


def _var_mean(arg: Any, **options: Any) -> Any:
    (a, real), (b, imag) = (reductions.var_mean(p, **options) for p in arg.parts)
    return add(a, b), pair(real, imag)


def _bilinear(function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(arg1: Any, arg2: Any, bias: Value | None = None) -> Any:
        (a, b), (c, d) = map(complex_numbers.parts, (arg1, arg2))
        real = sub(function(a, c), function(b, d))
        product = pair(real, add(function(a, d), function(b, c)))
        return add(product, bias) if bias else product

    return rule


def _on_truth(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda arg, **rest: function(
        complex_numbers.cast(arg, DataType.Bool), **rest
    )


_RULES: dict[Callable[..., Any], Callable[..., Any]] = {
    reductions.prod: _prod,
    reductions.var_mean: _var_mean,
    reductions.var: lambda **arguments: _var_mean(**arguments)[0],
    reductions.any_: _on_truth(reductions.any_),
    reductions.all_: _on_truth(reductions.all_),
    matmul.matmul: _bilinear(matmul.matmul),
    matmul.linear: _bilinear(matmul.linear),
}
# fmt: off
_RULES.update((function, _each_part(function)) for function in (
    elementwise.set_, elementwise.segment_set, shapes.broadcast, shapes.expand,
    shapes.broadcast_in_dim, shapes.squeeze, shapes.permute, shapes.reshape,
    shapes.slice_, shapes.flip, shapes.pad, shapes.cat, shapes.stride_order,
    shapes.triu, shapes.tril, reductions.sum_, reductions.mean, reductions.cumsum,
    indexing.gather, indexing.take_along_axis, indexing.index_select, indexing.select,
    windows.roll, windows.unfold, windows.repeat_interleave,
    indexing.embedding_fwd, updates.scatter, updates.index_copy,
))
_RULES.update((function, function) for function in (
    elementwise.where, elementwise.cast, elementwise.real, elementwise.imag,
    elementwise.isreal, elementwise.conj, shapes.size, shapes.shape,
    shapes.tensor_sizes, sources.full,
))
# fmt: on

for _entry in OPS.values():
    _entry.on_complex = _RULES.get(_entry.function, _entry.on_complex)
