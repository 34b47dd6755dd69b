# Element types.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import enum
import functools
import string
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


_KINDS = {
    "bool": Kind.BOOL,
    **dict.fromkeys(("int", "uint"), Kind.INTEGER),
    **dict.fromkeys(("float", "bfloat"), Kind.FLOAT),
    "complex": Kind.COMPLEX,
}


@functools.cache
def _family_and_width(dtype: DataType) -> tuple[str, int]:
    name = dtype.value.partition("_")[0]
    family = name.rstrip(string.digits)
    return family, int(name.removeprefix(family) or 1)


def kind(dtype: DataType) -> Kind:
    return _KINDS[_family_and_width(dtype)[0]]


def width(dtype: DataType) -> int:
    """The bits in one element."""
    return _family_and_width(dtype)[1]


def is_float(dtype: DataType) -> bool:
    return kind(dtype) is Kind.FLOAT


def is_complex(dtype: DataType) -> bool:
    return dtype in (DataType.ComplexFloat, DataType.ComplexDouble)


def is_unsigned(dtype: DataType) -> bool:
    """Whether the top bit is a digit. That of a bool is."""
    return _family_and_width(dtype)[0] in ("bool", "uint")


def integer_range(dtype: DataType) -> tuple[int, int]:
    """The least and the greatest value."""
    if is_unsigned(dtype):
        return 0, 2 ** width(dtype) - 1
    half = 1 << (width(dtype) - 1)
    return -half, half - 1


def compute_type(dtype: DataType) -> DataType:
    """The type that arithmetic on `dtype` is done in."""
    return DataType.Float if is_float(dtype) and width(dtype) < 32 else dtype


def from_framework(dtype: Any) -> DataType:
    """The `DataType` of a NumPy, PyTorch, CuPy or JAX dtype."""
    if isinstance(dtype, DataType):
        return dtype
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    try:
        return DataType(name)
    except ValueError:
        raise DefinitionError(f"{dtype!r} is not a data type that Fuser has") from None
