# The table of lowerings, and what each of them is given.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A lowering takes a `Context` and the node's arguments. Raising `DefinitionError`
leaves the node to PyTorch. Its result is then rounded to the node's dtype."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fuser._private import builder, dtypes
from fuser._private.dtypes import DataType
from fuser._private.values import UNBOUNDED, Scalar, Tensor, Value, publish

Lowering = Callable[..., Any]
LOWERINGS: dict[Any, Lowering] = {}
# Those whose result shares its operand's memory.
VIEWS: set[Any] = set()
# Those whose result is smaller than their operand, or needs whole rows of it.
REDUCTIONS: set[Any] = set()
#: The types that a fusion holds as bytes.
OPAQUE = {
    getattr(torch, name)
    for name in ("float8_e8m0fnu", "float4_e2m1fn_x2")
    if hasattr(torch, name)
}


def stored_type(dtype: torch.dtype) -> torch.dtype:
    return torch.uint8 if dtype in OPAQUE else dtype


@functools.cache
def _e4m3_saturates() -> bool:
    """Older releases of PyTorch make NaN of what is too large for the type."""
    with _disable_current_modes():
        large = torch.tensor(1e4, dtype=torch.float32, device="cpu")
        return not large.to(torch.float8_e4m3fn).float().isnan()


@dataclasses.dataclass
class Context:
    ops: Any
    #: The fake tensor, or the first of them, that the node gives.
    result: torch.Tensor
    #: The node's positional arguments as they were traced.
    traced: tuple[Any, ...]
    #: The operands that are tensors without axes in the host's memory.
    on_host: Container[Value]
    #: Whether a product or a quotient must be correctly rounded.
    is_exact: bool = True

    @property
    def dtype(self) -> DataType:
        return dtypes.from_framework(stored_type(self.result.dtype))

    def is_scalar(self, x: Any) -> bool:
        """Whether PyTorch passes it to a CUDA kernel by value."""
        return not isinstance(x, Tensor) or x._value in self.on_host

    def cast(self, x: Any, dtype: DataType) -> Any:
        if isinstance(x, Tensor | Scalar) and x.dtype is dtype:
            return x
        if dtype is DataType.Float8_e4m3fn and _e4m3_saturates():
            limit = torch.finfo(torch.float8_e4m3fn).max
            x = self.ops.clamp(self.cast(x, DataType.Float), -limit, limit)
        return self.ops.cast(x, dtype)

    def convert(self, x: Any) -> Any:
        """`x` rounded to the result's type."""
        return self.cast(x, self.dtype)

    def widen(self, x: Any) -> Any:
        """`x` in the type that the op computes in, which PyTorch calls opmath."""
        return self.cast(x, dtypes.compute_type(self.dtype))

    def terms(self, a: Tensor, b: Tensor) -> Any:
        """Products that only sums read, and that those need not round first."""
        return publish(builder.terms(a._value, b._value))

    def require(self, x: Tensor, condition: Tensor, message: str) -> Any:
        """`x`, with an assertion on the device wherever `condition` is false."""
        return publish(builder.require(x._value, condition._value, message))

    def slice(self, x: Tensor, dim: int, start: Any, end: Any, step: int = 1) -> Any:
        bounds = [[default] * x.ndim for default in (0, UNBOUNDED, 1)]
        for bound, given in zip(bounds, (start, end, step)):
            bound[dim] = bound[dim] if given is None else given
        if isinstance(end, int):
            bounds[1][dim] = min(end, UNBOUNDED)
        return self.ops.slice(x, *bounds)

    def unsqueeze(self, x: Tensor, dim: int) -> Any:
        rank = x.ndim + 1
        return self.ops.broadcast(x, [axis == dim % rank for axis in range(rank)])

    def pad(self, x: Tensor, dim: int, before: Any, length: Any) -> Any:
        """`x` at the offset `before`, among zeros of this length."""
        inner = [0, 0] * (x.ndim - 1 - dim % x.ndim)
        return self.ops.pad(x, [*inner, before, length - x.size(dim) - before])


def lowers(names: str, group: set[Any] | None = None) -> Callable[[Lowering], Lowering]:
    """Registers `op.overload`, or `op` for all overloads that write no argument."""

    def register(lowering: Lowering) -> Lowering:
        for name in names.split():
            namespace, _, name = name.rpartition("::")
            name, _, overload = name.partition(".")
            packet = getattr(getattr(torch.ops, namespace or "aten"), name, None)
            for each in (
                [overload] if overload else packet.overloads() if packet else []
            ):
                target = getattr(packet, each)
                if overload or not target._schema.is_mutable:
                    LOWERINGS[target] = lowering
                    if group is not None:
                        group.add(target)
        return lowering

    return register
