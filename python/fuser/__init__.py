# The public names of the fuser package.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Fuser compiles memory-bound tensor programs into fused GPU kernels."""

import importlib as _importlib
import typing as _typing

from fuser import instruments, passes
from fuser._private.compiled import (
    FusionCache,
    cache_info,
    clear_cache,
    compile,
    synchronize,
)
from fuser._private.definition import FusionDefinition
from fuser._private.dtypes import DataType
from fuser._private.errors import (
    CompileError,
    DefinitionError,
    DeviceError,
    FuserError,
    InputError,
    KernelFault,
    ScheduleError,
)
from fuser._private.kernel_files import KernelFile, load_kernels, save_kernels
from fuser._private.module import Module
from fuser._private.pass_context import PassContext, pass_instrument
from fuser._private.schedule_types import (
    CacheOp,
    LoadStoreOpType,
    MemoryType,
    ParallelType,
    SchedulerType,
)
from fuser._private.simulator import Simulator
from fuser._private.strides import compute_contiguity, compute_tensor_descriptor
from fuser._private.torch_op import torch_op
from fuser._private.values import Scalar, Tensor, Vector

# The native module needs these in a call. A process that is forked while one of its
# threads imports a module can never import that module.
for _name in ("logging", "fuser._private.adapters", "fuser._private.foreign"):
    _importlib.import_module(_name)

__all__ = [
    "CacheOp",
    "CompileError",
    "DataType",
    "DefinitionError",
    "DeviceError",
    "FuserError",
    "FusionCache",
    "FusionDefinition",
    "InputError",
    "KernelFault",
    "KernelFile",
    "LoadStoreOpType",
    "MemoryType",
    "Module",
    "ParallelType",
    "PassContext",
    "Scalar",
    "ScheduleError",
    "SchedulerType",
    "Simulator",
    "Tensor",
    "Vector",
    "cache_info",
    "clear_cache",
    "compile",
    "compute_contiguity",
    "compute_tensor_descriptor",
    "instruments",
    "load_kernels",
    "pass_instrument",
    "passes",
    "save_kernels",
    "synchronize",
    "torch_op",
]


# To a type checker this would make every misspelt name valid.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """`fuser.jax` imports JAX, so it is loaded only when it is asked for."""
        if name != "jax":
            raise AttributeError(f"module 'fuser' has no attribute '{name}'")
        return _importlib.import_module("fuser.jax")
