# The fuser dialect, for MLIR's own Python bindings.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Importing this registers Fuser's passes, and adds the dialect and its Transform ops
to every `mlir.ir.Context` that is made afterwards."""

import ctypes as _ctypes
from collections.abc import Iterable as _Iterable
from pathlib import Path as _Path

from mlir import _mlir_libs
from mlir import ir as _ir

from ._fuser_enum_gen import *
from ._fuser_enum_gen import ParallelType
from ._fuser_ops_gen import *


@_ir.register_attribute_builder("Fuser_ParallelTypeArrayAttr")
def _parallel_types(
    types: _Iterable[ParallelType], context: _ir.Context | None
) -> _ir.ArrayAttr:
    build = _ir.AttrBuilder.get("Fuser_ParallelTypeAttr")
    return _ir.ArrayAttr.get([build(t, context) for t in types], context)


def _register(registry: _ir.DialectRegistry) -> None:
    # Through the C interface, the library does not depend on how, or for which
    # Python, the bindings were built.
    unwrap = _ctypes.PYFUNCTYPE(_ctypes.c_void_p, _ctypes.py_object, _ctypes.c_char_p)(
        ("PyCapsule_GetPointer", _ctypes.pythonapi)
    )
    pointer = unwrap(registry._CAPIPtr, b"mlir.ir.DialectRegistry._CAPIPtr")
    library = _ctypes.CDLL(_Path(_mlir_libs.__file__).with_name("libFuserBindings.so"))
    library.fuserRegisterWithBindings(_ctypes.c_void_p(pointer))


def register_dialect(context: _ir.Context) -> None:
    """Loads the dialect into a context that was made before this import."""
    context.append_dialect_registry(_mlir_libs.get_dialect_registry())
    context.load_all_available_dialects()


_register(_mlir_libs.get_dialect_registry())
