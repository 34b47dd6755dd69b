# The rules of promotion, stated apart from the builders' so as to check them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
from collections.abc import Iterable

from fuser import DataType
from fuser._private.dtypes import (
    Kind,
    compute_type,
    is_complex,
    is_float,
    is_unsigned,
    kind,
    width,
)


def real_type(dtype: DataType) -> DataType:
    """The type of a complex number's parts. A real type is its own."""
    if not is_complex(dtype):
        return dtype
    return DataType.Float if dtype is DataType.ComplexFloat else DataType.Double


def complex_type(dtype: DataType) -> DataType:
    wide = real_type(dtype) is DataType.Double
    return DataType.ComplexDouble if wide else DataType.ComplexFloat


def float_type(dtype: DataType) -> DataType:
    """The type that a function of real numbers is computed in."""
    return DataType.Float if kind(dtype) < Kind.FLOAT else compute_type(dtype)


def of_number(number: complex) -> DataType:
    if isinstance(number, bool):
        return DataType.Bool
    if isinstance(number, int):
        return DataType.Int if number < 2**63 else DataType.UInt64
    return DataType.Double if isinstance(number, float) else DataType.ComplexDouble


def promote(a: DataType, b: DataType) -> DataType:
    """The type that holds both, as `torch.promote_types` gives it."""
    if a is b:
        return a
    a, b = sorted((a, b), key=lambda dtype: (kind(dtype), width(dtype)))
    if is_complex(b):
        return complex_type(promote(real_type(a), real_type(b)))
    if kind(a) is not kind(b):
        return b
    if is_float(b):
        return b if width(a) < width(b) else DataType.Float
    if is_unsigned(b) and not is_unsigned(a) or is_unsigned(a) and width(a) == width(b):
        return DataType(f"int{min(2 * width(b), 64)}")
    return b


def result_type(
    tensors: Iterable[DataType],
    zero_dim: Iterable[DataType],
    scalars: Iterable[DataType],
) -> DataType:
    """Promotes operands as PyTorch does.

    Tensors with axes outrank those without, which outrank scalars. A lower rank
    counts only where it brings a higher kind, and a scalar then brings that
    kind's default type.
    """
    result: DataType | None = None
    for rank, group in enumerate(map(list, (tensors, zero_dim, scalars))):
        if not group:
            continue
        lower = functools.reduce(promote, group)
        if result is None:
            result = lower
        elif is_complex(lower) and is_float(result):
            result = complex_type(result)
        elif kind(lower) > kind(result):
            defaults = {Kind.FLOAT: DataType.Float, Kind.COMPLEX: DataType.ComplexFloat}
            result = defaults.get(kind(lower), lower) if rank == 2 else lower
    assert result
    return result
