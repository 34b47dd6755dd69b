# Element types and their promotion.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable
from typing import Any

from fuser._private.errors import DefinitionError


class DataType(enum.Enum):
    """An element type. Its value is the name that NumPy and PyTorch give it."""

    Null = "none"
    Bool = "bool"
    Byte = "uint8"
    UInt16 = "uint16"
    UInt32 = "uint32"
    UInt64 = "uint64"
    Char = "int8"
    Short = "int16"
    Int32 = "int32"
    Int = "int64"
    Float8_e4m3fn = "float8_e4m3fn"
    Float8_e5m2 = "float8_e5m2"
    Half = "float16"
    BFloat16 = "bfloat16"
    Float = "float32"
    Double = "float64"
    ComplexFloat = "complex64"
    ComplexDouble = "complex128"
    Index = Int

    def __repr__(self) -> str:
        return f"DataType.{self.name}"

    __str__ = __repr__


class Kind(enum.IntEnum):
    """The families of types, in the order in which they promote."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


_TRAITS: dict[DataType, tuple[Kind, int, str]] = {
    DataType.Bool: (Kind.BOOL, 1, "i1"),
    DataType.Byte: (Kind.INTEGER, 8, "i8"),
    DataType.UInt16: (Kind.INTEGER, 16, "i16"),
    DataType.UInt32: (Kind.INTEGER, 32, "i32"),
    DataType.UInt64: (Kind.INTEGER, 64, "i64"),
    DataType.Char: (Kind.INTEGER, 8, "i8"),
    DataType.Short: (Kind.INTEGER, 16, "i16"),
    DataType.Int32: (Kind.INTEGER, 32, "i32"),
    DataType.Int: (Kind.INTEGER, 64, "i64"),
    DataType.Float8_e4m3fn: (Kind.FLOAT, 8, "f8E4M3FN"),
    DataType.Float8_e5m2: (Kind.FLOAT, 8, "f8E5M2"),
    DataType.Half: (Kind.FLOAT, 16, "f16"),
    DataType.BFloat16: (Kind.FLOAT, 16, "bf16"),
    DataType.Float: (Kind.FLOAT, 32, "f32"),
    DataType.Double: (Kind.FLOAT, 64, "f64"),
    DataType.ComplexFloat: (Kind.COMPLEX, 64, "complex<f32>"),
    DataType.ComplexDouble: (Kind.COMPLEX, 128, "complex<f64>"),
}
_UNSIGNED = frozenset(
    (DataType.Bool, DataType.Byte, DataType.UInt16, DataType.UInt32, DataType.UInt64)
)
SIGNED_OF_WIDTH = {
    8: DataType.Char,
    16: DataType.Short,
    32: DataType.Int32,
    64: DataType.Int,
}


def kind(dtype: DataType) -> Kind:
    return _TRAITS[dtype][0]


def width(dtype: DataType) -> int:
    """The bits in one element."""
    return _TRAITS[dtype][1]


def mlir_type(dtype: DataType) -> str:
    return _TRAITS[dtype][2]


def is_float(dtype: DataType) -> bool:
    return kind(dtype) is Kind.FLOAT


def is_complex(dtype: DataType) -> bool:
    return dtype in (DataType.ComplexFloat, DataType.ComplexDouble)


def is_unsigned(dtype: DataType) -> bool:
    """Whether the top bit is a digit. That of a bool is."""
    return dtype in _UNSIGNED


def integer_range(dtype: DataType) -> tuple[int, int]:
    """The least and the greatest value."""
    if is_unsigned(dtype):
        return 0, 2 ** width(dtype) - 1
    half = 1 << (width(dtype) - 1)
    return -half, half - 1


def real_type(dtype: DataType) -> DataType:
    """The type of a complex number's parts. A real type is its own."""
    if not is_complex(dtype):
        return dtype
    return DataType.Float if dtype is DataType.ComplexFloat else DataType.Double


def complex_type(dtype: DataType) -> DataType:
    wide = real_type(dtype) is DataType.Double
    return DataType.ComplexDouble if wide else DataType.ComplexFloat


def compute_type(dtype: DataType) -> DataType:
    """The type that arithmetic on `dtype` is done in."""
    return DataType.Float if is_float(dtype) and width(dtype) < 32 else dtype


def float_type(dtype: DataType) -> DataType:
    """The type that a function of real numbers is computed in."""
    return DataType.Float if kind(dtype) < Kind.FLOAT else compute_type(dtype)


def of_number(number: complex) -> DataType:
    if isinstance(number, bool):
        return DataType.Bool
    if isinstance(number, int):
        return DataType.Int if number < 2**63 else DataType.UInt64
    return DataType.Double if isinstance(number, float) else DataType.ComplexDouble


def from_framework(dtype: Any) -> DataType:
    """The `DataType` of a NumPy, PyTorch, CuPy or JAX dtype."""
    if isinstance(dtype, DataType):
        return dtype
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    try:
        return DataType(name)
    except ValueError:
        raise DefinitionError(f"{dtype!r} is not a data type that Fuser has") from None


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
        return SIGNED_OF_WIDTH[min(2 * width(b), 64)]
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
    if result is None:
        raise DefinitionError("expected at least one operand")
    return result
