# The few things that the frontend asks of NumPy, PyTorch, CuPy and JAX.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fuser._private import _native
from fuser._private.errors import DeviceError, InputError

_HOST_NAMES = ("sim", "cpu")


def framework(x: Any) -> str:
    """The package that an array's class, or a base of that class, comes from."""
    for base in type(x).__mro__:
        package = base.__module__.partition(".")[0].removesuffix("lib")
        if package in ("torch", "numpy", "cupy", "jax"):
            return package
    return ""


def is_array(x: Any) -> bool:
    return hasattr(x, "__dlpack__")


def is_on_host(x: Any) -> bool:
    name = framework(x)
    if name == "torch":
        return x.device.type == "cpu"
    return name == "numpy" or x.__dlpack_device__()[0] == 1


def element_strides(x: Any) -> list[int]:
    if framework(x) == "torch":
        return list(x.stride())
    if hasattr(x, "strides"):
        return [stride // x.dtype.itemsize for stride in x.strides]
    row_major = [int(np.prod(x.shape[axis + 1 :])) for axis in range(x.ndim)]
    return _native.strides(x) or row_major


def _says_where(x: Any) -> bool:
    """A host array without axes may accompany tensors on any device."""
    return is_array(x) and (x.ndim > 0 or not is_on_host(x))


def representative(inputs: Iterable[Any]) -> Any:
    """The array that decides a call's framework and device, if there is one."""
    arrays = [x for x in inputs if is_array(x)]
    return next(filter(_says_where, arrays), arrays[0] if arrays else None)


def _is_on(x: Any, device: Any) -> bool:
    spelled = f"cuda:{device}" if isinstance(device, int) else str(device)
    name, _, number = spelled.partition(":")
    if name in _HOST_NAMES or is_on_host(x):
        return name in _HOST_NAMES and is_on_host(x)
    return name == "cuda" and number in ("", str(x.__dlpack_device__()[1]))


def placeholder(device: Any, inputs: Sequence[Any]) -> Any:
    """An array on `device`, for a call whose tensors may not say where to run."""
    like = representative(inputs)
    if _says_where(like):
        if device is not None and not _is_on(like, device):
            raise InputError(f"the device is {device}, but the inputs are not on it")
        return like
    if device is None:
        torch = sys.modules.get("torch")
        device = (
            "cuda" if like is None and torch and torch.cuda.is_available() else "sim"
        )
    if str(device) in _HOST_NAMES:
        return np.empty(0) if like is None else like
    try:
        return importlib.import_module("torch").empty(0, device=device)
    except (ImportError, RuntimeError, AssertionError, TypeError) as error:
        raise DeviceError(f"cannot use the device {device!r}: {error}") from None


def draw_seed(inputs: Sequence[Any]) -> Any:
    """A 0-d seed from the framework's own generator, on the call's device."""
    like = representative(inputs)
    name = framework(like)
    if name == "torch":
        return sys.modules[name].randint(2**63 - 1, (), device=like.device)
    if name in ("numpy", "cupy"):
        return sys.modules[name].random.randint(0, 2**62, (1,), np.int64).reshape(())
    raise InputError("these arrays have no global generator: give the op an `rng_seed`")


def is_conjugated(x: Any) -> bool:
    """Whether the memory of `x` holds its conjugate."""
    return framework(x) == "torch" and x.is_conj()


def as_real(x: Any) -> Any:
    """A complex array as a real one, with a last axis for the two parts."""
    if isinstance(x, np.generic):
        x = np.asarray(x)
    if not is_array(x) or "complex" not in str(x.dtype):
        found = getattr(x, "dtype", type(x).__name__)
        raise InputError(f"expected a complex tensor, but got {found}")
    name = framework(x)
    if name == "torch":
        # Resolving reads the memory, before the call can check that it is there.
        if x.is_conj() and x.numel():
            last = sum((n - 1) * stride for n, stride in zip(x.shape, x.stride()))
            if (x.storage_offset() + last) * x.itemsize >= x.untyped_storage().nbytes():
                raise InputError("the tensor's storage has been freed or resized")
        return sys.modules[name].view_as_real(x.resolve_conj())
    return x[..., None].view(x.real.dtype)


def as_complex(x: Any) -> Any:
    """The inverse of `as_real`."""
    name = framework(x)
    if name == "torch":
        return sys.modules[name].view_as_complex(x)
    return x.view(np.result_type(x.dtype, np.complex64))[..., 0]


def to_numpy(x: Any) -> np.ndarray[Any, Any]:
    """A copy on the host. Narrow floats, which NumPy lacks, may become wider."""
    name = framework(x)
    if name == "torch":
        x = x.detach().cpu().resolve_conj().resolve_neg()
        return (x.double() if x.is_floating_point() else x).numpy()
    return x.get() if name == "cupy" else np.asarray(x)
