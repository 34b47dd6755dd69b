# What the native module needs to know about each array library.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""An adapter reads one library's arrays, and makes outputs with its allocator.

No library but NumPy is imported here unless one of its arrays has been seen.
"""

import ctypes
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fuser._private.errors import DeviceError, InputError

Sizes = tuple[int, ...]
# A function of (sizes, row-major strides, dtype), and the dtype to pass to it.
Allocator = tuple[Callable[[Sizes, Sizes, Any], Any], Any]

# DLPack's numbers for the legacy default stream, and for "do not synchronize".
_DEFAULT_STREAM = 1
_NO_SYNC = -1
_DLPACK_CUDA = (2, 13)
# Its codes for the 8-bit floats, and where a `DLTensor` has its type's code.
_DLPACK_FLOAT8 = {"torch.float8_e4m3fn": 10, "torch.float8_e5m2": 12}
_DLPACK_CODE_OFFSET = 20
# What kernels may assume of an output's address.
_ALIGNMENT = 16


def _numpy_dtype(name: str) -> np.dtype[Any]:
    if not name.startswith(("bfloat", "float8")):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise InputError(
            f"an output has dtype {name}, which NumPy lacks; install ml_dtypes"
        ) from None
    return np.dtype(getattr(ml_dtypes, name))


@functools.cache
def _device_error(also: type) -> type[DeviceError]:
    return type("DeviceError", (DeviceError, also), {"__module__": "fuser"})


class Adapter:
    """Any library that has DLPack and the array API standard."""

    # Its streams are hidden, so a call must end before it returns.
    must_wait = True
    mutable = True
    # With strides, an adapter has `view`, which takes the place of `gather`.
    has_strides = False
    has_autograd = False

    def export(self, array: Any) -> Any:
        """Returns a DLPack capsule, or a `HostArray`."""
        on_gpu = array.__dlpack_device__()[0] in _DLPACK_CUDA
        stream = _DEFAULT_STREAM if on_gpu else None
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            return array.__dlpack__(stream=stream)

    def stream(self, like: Any) -> int:
        return 0

    def is_capturing(self, like: Any) -> bool:
        """Whether it runs the current graph capture, and reserves memory for it."""
        return False

    def allocator(self, like: Any, dtype: str) -> Allocator:
        xp, device = self._namespace(like), like.device
        if not hasattr(xp, dtype):
            raise InputError(f"an output has dtype {dtype}, which {xp.__name__} lacks")
        return (
            lambda sizes, _, dtype: xp.empty(sizes, dtype=dtype, device=device),
            getattr(xp, dtype),
        )

    def raise_allocation_failure(self, error: BaseException) -> NoReturn:
        """Code that retries with less memory catches the library's own class."""
        if not isinstance(error, Exception):
            raise error
        kind = DeviceError
        if isinstance(error, MemoryError):
            kind = _device_error(MemoryError)
        elif type(error).__name__ == "OutOfMemoryError":
            raised: type = type(error)
            kind = _device_error(raised)
        raise kind(f"cannot allocate an output or a workspace: {error}") from error

    def gather(
        self,
        base: Any,
        base_strides: Sizes | None,
        sizes: Sizes,
        strides: Sizes,
        offset: int,
        dtype: str,
    ) -> Any:
        """Copies the elements at these strides, from `offset` past `base`'s first.

        `base_strides` is None if `base` is row-major.
        """
        xp, device = self._namespace(base), base.device
        if 0 in sizes:
            return xp.empty(sizes, dtype=getattr(xp, dtype), device=device)

        def addresses(sizes: Sizes, strides: Sizes, offset: int) -> Any:
            index = xp.full(sizes, offset, device=device)
            for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
                shape = (size,) + (1,) * (len(sizes) - axis - 1)
                steps = xp.arange(size, device=device) * stride
                index = index + xp.reshape(steps, shape)
            return xp.reshape(index, (-1,))

        index = addresses(sizes, strides, offset)
        if base_strides is not None:
            # The standard counts elements in row-major order, wherever they lie.
            known = addresses(tuple(base.shape), base_strides, 0)
            order = xp.argsort(known)
            index = xp.take(order, xp.searchsorted(xp.take(known, order), index))
        flat = xp.take(xp.reshape(base, (-1,)), index)
        return xp.astype(xp.reshape(flat, sizes), getattr(xp, dtype))

    def copy(self, array: Any) -> Any:
        return self._namespace(array).asarray(array, copy=True)

    @staticmethod
    def _namespace(array: Any) -> Any:
        if not hasattr(array, "__array_namespace__"):
            raise InputError(
                f"cannot make an output like a {type(array).__name__}; convert the "
                "inputs to NumPy, PyTorch, CuPy or JAX arrays with from_dlpack"
            )
        return array.__array_namespace__()


class HostArray(NamedTuple):
    array: np.ndarray[Any, Any]
    address: int
    dtype: str
    writable: bool


class _Memory:
    """Shows NumPy a strided part of an array, and keeps that array alive."""

    def __init__(self, base: Any, sizes: Sizes, strides: Sizes, offset: int) -> None:
        self.base = base
        address, read_only = base.__array_interface__["data"]
        self.__array_interface__ = {
            "version": 3,
            "data": (address + offset * base.itemsize, read_only),
            "typestr": f"=u{base.itemsize}",
            "shape": sizes,
            "strides": tuple(stride * base.itemsize for stride in strides),
        }


class NumPyAdapter(Adapter):
    has_strides = True

    def export(self, array: Any) -> HostArray:
        masked = sys.modules.get("numpy.ma")
        if masked and masked.is_masked(array):
            raise ValueError("it has masked elements; call its `filled` method")
        writable = isinstance(array, np.ndarray) and array.flags.writeable
        array = np.asarray(array)
        if not (array.dtype.isnative and array.flags.aligned):
            array = array.astype(array.dtype.newbyteorder("="), order="K")
            writable = False
        address = array.__array_interface__["data"][0]
        return HostArray(array, address, array.dtype.name, writable)

    def allocator(self, like: Any, dtype: str) -> Allocator:
        return self._empty, _numpy_dtype(dtype)

    @staticmethod
    def _empty(sizes: Sizes, strides: Sizes, dtype: np.dtype[Any]) -> Any:
        array = np.empty(sizes, dtype)
        if array.ctypes.data % _ALIGNMENT == 0:
            return array
        # A replacement for malloc may align small blocks to less.
        padded = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
        return np.ndarray(sizes, dtype, padded, -padded.ctypes.data % _ALIGNMENT)

    def view(
        self,
        base: Any,
        sizes: Sizes,
        strides: Sizes,
        offset: int,
        dtype: str,
        only_use: bool,
    ) -> Any:
        """The elements at these strides, from `offset` past `base`'s first."""
        if math.prod(sizes) == 0:
            return np.empty(sizes, _numpy_dtype(dtype))
        memory = _Memory(base, sizes, strides, offset)
        return np.asarray(memory).view(_numpy_dtype(dtype))

    def copy(self, array: Any) -> Any:
        return array.copy(order="K")


class TorchAdapter(Adapter):
    must_wait = False
    has_strides = True
    has_autograd = True

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]

    def export(self, array: Any) -> Any:
        to_dlpack, array = self.torch.utils.dlpack.to_dlpack, array.detach()
        if array.itemsize > 1 or str(array.dtype) not in _DLPACK_FLOAT8:
            return to_dlpack(array)
        # PyTorch 2.8 exports such floats only as bytes.
        capsule = to_dlpack(array.view(self.torch.uint8))
        get_pointer = ctypes.PYFUNCTYPE(
            ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
        )
        address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(
            capsule, b"dltensor"
        )
        code = ctypes.c_uint8.from_address(address + _DLPACK_CODE_OFFSET)
        code.value = _DLPACK_FLOAT8[str(array.dtype)]
        return capsule

    def stream(self, like: Any) -> int:
        return int(self.torch.cuda.current_stream(like.device).cuda_stream)

    def is_capturing(self, like: Any) -> bool:
        """During its own captures, PyTorch allocates from a private pool."""
        cuda = self.torch.cuda
        if cuda.get_allocator_backend() != "native":
            return True
        address = self.torch.empty(1, device=like.device).data_ptr()
        return any(
            0 <= address - segment["address"] < segment["total_size"]
            and any(segment["segment_pool_id"])
            for segment in cuda.memory_snapshot()
        )

    def allocator(self, like: Any, dtype: str) -> Allocator:
        """Outputs are ordinary tensors, unlike those that DLPack would wrap.

        Those own no storage, so `resize_` fails on them, `record_stream` does
        nothing, and `torch.compile`'s CUDA graphs refuse them.
        """
        torch, device = self.torch, like.device

        def empty(sizes: Sizes, strides: Sizes, dtype: Any) -> Any:
            return torch.empty_strided(sizes, strides, dtype=dtype, device=device)

        # This skips the dispatcher, and knows only the current device.
        guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
        quick = getattr(guards, f"_empty_strided_{device.type}", empty)

        def either(sizes: Sizes, strides: Sizes, dtype: Any) -> Any:
            is_current = torch.cuda.current_device() == device.index
            return (quick if is_current else empty)(sizes, strides, dtype)

        is_only = device.type != "cuda" or torch.cuda.device_count() == 1
        return quick if is_only else either, getattr(torch, dtype)

    def view(
        self,
        base: Any,
        sizes: Sizes,
        strides: Sizes,
        offset: int,
        dtype: str,
        only_use: bool,
    ) -> Any:
        # Autograd restricts what can be done to a view, so none is recorded.
        if only_use:
            return base.as_strided_(sizes, strides, offset)
        if 0 in sizes:
            return base.new_empty(sizes, dtype=getattr(self.torch, dtype))
        # Except where gradients flow: an update of the view must then reach `base`.
        offset += base.storage_offset()
        if base.requires_grad and self.torch.is_grad_enabled():
            return base.as_strided(sizes, strides, offset)
        view = base.detach().as_strided(sizes, strides, offset)
        return view.view(getattr(self.torch, dtype)).detach()

    def copy(self, array: Any) -> Any:
        return array.detach().clone()


class CuPyAdapter(Adapter):
    must_wait = False
    has_strides = True

    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def export(self, array: Any) -> Any:
        with array.device:
            return array.__dlpack__(stream=_NO_SYNC)

    def stream(self, like: Any) -> int:
        with like.device:
            return int(self.cupy.cuda.get_current_stream().ptr)

    def allocator(self, like: Any, dtype: str) -> Allocator:
        ordinal = like.device.id

        def empty(sizes: Sizes, strides: Sizes, dtype: Any) -> Any:
            with self.cupy.cuda.Device(ordinal):
                return self.cupy.empty(sizes, dtype)

        return empty, _numpy_dtype(dtype)

    def view(
        self,
        base: Any,
        sizes: Sizes,
        strides: Sizes,
        offset: int,
        dtype: str,
        only_use: bool,
    ) -> Any:
        with base.device:
            if 0 in sizes:
                return self.cupy.empty(sizes, _numpy_dtype(dtype))
            return self.cupy.ndarray(
                sizes,
                _numpy_dtype(dtype),
                base.data + offset * base.itemsize,
                tuple(stride * base.itemsize for stride in strides),
            )

    def copy(self, array: Any) -> Any:
        with array.device:
            return array.copy(order="K")


class JaxAdapter(Adapter):
    """Kernels fill a fresh array before anything else has seen it."""

    mutable = False

    def __init__(self) -> None:
        self.jax = sys.modules["jax"]

    def _allow_64_bits(self) -> Any:
        jax = self.jax
        owner = jax if hasattr(jax, "enable_x64") else jax.experimental
        return owner.enable_x64(True)

    def export(self, array: Any) -> Any:
        if isinstance(array, self.jax.core.Tracer):
            raise TypeError("JAX is tracing it; call the fusion outside jit and grad")
        return array.block_until_ready().__dlpack__()

    def allocator(self, like: Any, dtype: str) -> Allocator:
        device = like.device

        def empty(sizes: Sizes, strides: Sizes, dtype: Any) -> Any:
            with self._allow_64_bits():
                zeros = self.jax.numpy.zeros(sizes, dtype, device=device)
                # A scalar may be a constant that JAX keeps.
                return zeros if sizes else zeros.copy()

        return empty, _numpy_dtype(dtype)

    def gather(self, *arguments: Any) -> Any:
        with self._allow_64_bits():
            return super().gather(*arguments)


@functools.cache
def _instance(adapter: type[Adapter]) -> Adapter:
    return adapter()


def find_adapter(array: object) -> Adapter | None:
    """Returns the adapter for the type of `array`, or None if it is no array."""
    if isinstance(array, np.ndarray | np.generic):
        return _instance(NumPyAdapter)
    for module, name, adapter in (
        ("torch", "Tensor", TorchAdapter),
        ("cupy", "ndarray", CuPyAdapter),
        ("jax", "Array", JaxAdapter),
    ):
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return _instance(adapter)
    return _instance(Adapter) if hasattr(array, "__dlpack__") else None
