# Conversions to `DataType`, under the names that nvFuser's scripts import.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from typing import Any

from fuser._private import dtypes
from fuser._private.dtypes import DataType
from fuser._private.graph import Graph

__all__ = ["DataType", "python_scalar_to_nvfuser_dtype", "torch_dtype_to_nvfuser_dtype"]


def torch_dtype_to_nvfuser_dtype(dtype: Any) -> DataType:
    """The `DataType` of a framework's dtype, or of a Python number type."""
    if any(dtype is number for number in (bool, int, float, complex)):
        return python_scalar_to_nvfuser_dtype(dtype())
    return dtypes.from_framework(dtype)


def python_scalar_to_nvfuser_dtype(a: complex) -> DataType:
    """The `DataType` that `define_scalar` gives a number."""
    return Graph().record("define_scalar", a).dtype
