# The builders of lib/Builders, as Python names them and passes their arguments.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuser._private import _native, dtypes
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.values import Handle, Tensor


class Parameter(NamedTuple):
    name: str
    #: Such as "tensor", "size[]" for a list, or "dtype?" if it may be None.
    type: str
    is_keyword_only: bool
    #: An ellipsis if the argument must be given.
    default: Any


class Builder(NamedTuple):
    name: str
    #: The heading in docs/ops.md. Without one, it is no method of `fd.ops`.
    group: str
    summary: str
    parameters: Mapping[str, Parameter]
    result_type: str
    takes_complex: bool

    @property
    def method(self) -> str:
        return f"ops.{self.name}" if self.group else self.name


BUILDERS = {
    name: Builder(name, group, summary, {p[0]: Parameter(*p) for p in listed}, *rest)
    for name, group, summary, listed, *rest in sorted(_native.builders())
}
OPS = {name: builder for name, builder in BUILDERS.items() if builder.group}
# The ops of nvFuser that Fuser lacks, and what kind of op each is.
MISSING = {
    "sdpfa_fwd": "attention",
    "sdpfa_bwd": "attention",
    "grouped_mm": "grouped matrix products",
    "scaled_mm": "block-scaled types",
    "cutlass_nvfp4_grouped_mm": "block-scaled types",
    "nv_block_quantize": "block-scaled types",
    "preprocess_grouped_matmul_input_sf": "block-scaled types",
}
# Keywords of other releases of nvFuser, for the ops that have no such parameter.
_SPELLINGS = {
    **dict.fromkeys(("dim", "axis", "axes"), "dims"),
    **dict.fromkeys(("arg1", "input"), "arg"),
    **dict.fromkeys(("size", "output_shape"), "shape"),
    "shape": "new_shape",
    "keep_dim": "keepdim",
}


class WelfordResult(NamedTuple):
    avg: Tensor
    var_sum: Tensor
    n: Tensor


class SortResult(NamedTuple):
    values: Tensor
    indices: Tensor


NAMED_RESULTS = {"welford": WelfordResult, "sort": SortResult, "topk": SortResult}


def as_plain(given: Any, kind: str) -> Any:
    """`given` as a handle, number, string, data type, function or list of them."""
    if isinstance(given, np.generic):
        return given.item()
    if isinstance(given, Handle | int | float | complex | str | DataType | None):
        return given
    if kind.startswith("dtype"):
        return dtypes.from_framework(given)
    if kind == "combiner" and callable(given):
        return given
    takes_list = "[]" in kind or kind in ("dims", "any")
    if takes_list and isinstance(given, Iterable) and getattr(given, "ndim", 1) > 0:
        return [as_plain(item, kind) for item in given]
    if kind.startswith(("int", "size", "dims", "any")):
        with contextlib.suppress(TypeError):
            return operator.index(given)
    expected = "a tensor, a scalar or a number" if "operand" in kind else "another type"
    raise DefinitionError(f"expected {expected}, but got a {type(given).__name__}")


def bind(
    builder: Builder, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments by their names. The builder checks and converts them."""
    parameters = builder.parameters
    # In nvFuser, the data type may follow any of the other arguments.
    if (
        args
        and isinstance(args[-1], DataType)
        and "dtype" in parameters.keys() - kwargs
    ):
        args, kwargs = args[:-1], {"dtype": args[-1], **kwargs}
    names = [p.name for p in parameters.values() if not p.is_keyword_only]
    if len(args) > len(names):
        raise DefinitionError("too many positional arguments")
    bound = dict(zip(names, args))
    for key, given in kwargs.items():
        name = key if key in parameters else _SPELLINGS.get(key, key)
        if name not in parameters:
            raise DefinitionError(f"got an unexpected keyword argument {key!r}")
        if name in bound:
            raise DefinitionError(f"multiple values for argument {name!r}")
        bound[name] = given
    try:
        for name, given in bound.items():
            bound[name] = as_plain(given, parameters[name].type)
    except DefinitionError as error:
        raise DefinitionError(f"`{name}`: {error}") from None
    return bound
