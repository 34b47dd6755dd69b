# Makes eager PyTorch on the CPU round as it does on CUDA.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""CUDA's kernels convert tensors to their common type, and compute in float32 or
float64. A Python number goes straight to that wider type. A product that is added
within one op is not rounded, and a division by a number multiplies by its reciprocal."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode


def name_of(op: Any) -> str:
    """The name that an ATen op shares with its overloads and its in-place form."""
    return op.overloadpacket.__name__.removesuffix("_")


def _fma(a: Any, b: Any, c: Any) -> torch.Tensor:
    def exactly(x: float, y: float, z: float) -> float:
        if not all(map(math.isfinite, (x, y, z, x * y + z))):
            return (
                z
                if math.isfinite(x) and math.isfinite(y) and math.isinf(z)
                else x * y + z
            )
        return float(Fraction(x) * Fraction(y) + Fraction(z)) or x * y + z

    if a.dtype == torch.float32:
        return (a.double() * b.double() + c.double()).float()
    with np.errstate(all="ignore"):
        return torch.as_tensor(
            np.vectorize(exactly, "d")(a.numpy(), b.numpy(), c.numpy())
        )


def _add(wide: Any, a: Any, b: Any, alpha: float = 1) -> torch.Tensor:
    if abs(alpha) == 1:
        return wide(a) + wide(b) * alpha
    return _fma(wide(b), wide(alpha), wide(a))


def _floor_divide(wide: Any, a: Any, b: Any) -> torch.Tensor:
    def over_b(x: Any) -> Any:
        return x * (1 / b) if is_number else x / b

    is_number, a, b = not torch.is_tensor(b), wide(a), wide(b)
    # In float32, the CPU's remainder is NaN where the quotient overflows.
    rest = a.double().fmod(b.double()).to(a)
    quotient = over_b(a - rest) - ((rest != 0) & ((rest < 0) != (b < 0))).to(a)
    # The floor is rounded to the result's type before it is corrected.
    whole = wide(quotient.floor())
    whole = torch.where(quotient - whole > 0.5, whole + 1, whole)
    whole = torch.where(quotient == 0, quotient.copysign(over_b(a)), whole)
    return torch.where(b == 0, over_b(a), whole)


def _div(wide: Any, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return _floor_divide(wide, a, b)
    if torch.is_tensor(b):
        quotient = wide(a) / wide(b)
        return wide(quotient).trunc() if rounding_mode else quotient
    if rounding_mode:
        return (wide(a) * (1 / wide(b))).trunc()
    return wide(a) * wide(1 / b if b else math.copysign(math.inf, b))


def _addcmul(wide: Any, a: Any, b: Any, c: Any, value: float = 1) -> torch.Tensor:
    if value == 1:
        return _fma(wide(b), wide(c), wide(a))
    return _fma(wide(value), wide(b) * wide(c), wide(a))


def _lerp(wide: Any, start: Any, end: Any, weight: Any) -> torch.Tensor:
    start, end, weight = wide(start), wide(end), wide(weight)
    near, far = _fma(weight, end - start, start), _fma(weight - 1, end - start, end)
    return torch.where(weight.abs() < 0.5, near, far)


def _rest(function: Any, wide: Any, a: Any, b: Any) -> torch.Tensor:
    """A remainder rounds a number to the tensor's type, and is exact in float64 too."""
    a, b = (
        wide(x if torch.is_tensor(x) else torch.tensor(x, dtype=torch.float64))
        for x in (a, b)
    )
    return function(a.double(), b.double()).to(a.dtype)


def _sqrt(wide: Any, x: Any) -> torch.Tensor:
    # The vector library behind PyTorch's own may be wrong in the last bit.
    with np.errstate(all="ignore"):
        return torch.as_tensor(np.sqrt(wide(x).numpy()))


#: Each takes a function that widens an operand, and then the op's own arguments.
FORMULAS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "sub": lambda wide, a, b, alpha=1: _add(wide, a, b, -alpha),
    "rsub": lambda wide, a, b, alpha=1: _add(wide, b, a, -alpha),
    "mul": lambda wide, a, b: wide(a) * wide(b),
    "div": _div,
    "floor_divide": _floor_divide,
    "fmod": functools.partial(_rest, torch.fmod),
    "remainder": functools.partial(_rest, torch.remainder),
    "addcmul": _addcmul,
    "addcdiv": lambda wide, a, b, c, value=1: _fma(
        wide(value), wide(b) / wide(c), wide(a)
    ),
    "lerp": _lerp,
    "sqrt": _sqrt,
}


def as_on_cuda(op: Any, args: Any, kwargs: Any) -> Any:
    """Calls an ATen op."""
    name, is_update = name_of(op), op._schema.is_mutable
    if name == "_foreach_mul" and isinstance(args[1], int | float):
        each = torch.ops.aten.mul_ if is_update else torch.ops.aten.mul
        results = [as_on_cuda(each.Tensor, (x, args[1]), {}) for x in args[0]]
        return None if is_update else results
    is_on_gpu = any(torch.is_tensor(x) and x.is_cuda for x in args)
    if op is torch.ops.aten.pow.Tensor_Scalar and args[1] == 3 and not is_on_gpu:
        cube = op(*args)
        x = args[0].to(cube.dtype)
        return cube.copy_(x * x * x)
    if name not in FORMULAS or "out" in kwargs or is_on_gpu:
        return op(*args, **kwargs)
    # The op itself gives the errors, the type and the strides.
    result = (getattr(torch.ops.aten, name) if is_update else op)(*args, **kwargs)
    compute = torch.promote_types(result.dtype, torch.float32)

    def wide(x: Any) -> torch.Tensor:
        if torch.is_tensor(x):
            return x.detach().to(result.dtype).to(compute)
        return torch.tensor(x, dtype=torch.float64).to(compute)

    if result.is_floating_point():
        result.copy_(FORMULAS[name](wide, *args, **kwargs))
    return op(*args, **kwargs).copy_(result) if is_update else result


class AsOnCuda(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return as_on_cuda(op, args, kwargs or {})
