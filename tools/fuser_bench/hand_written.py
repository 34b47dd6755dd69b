# Hand-written kernels, from their makers' packages: Liger's and CUB's; and Helion's.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import concurrent.futures
import ctypes
import functools
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from fuser_bench import workloads as w
from fuser_bench.cases import BF16, Case
from fuser_bench.systems import Eager

layer_norm, rms_norm, fused_add_rms_norm, softmax, utils = (
    w.LazyModule(f"liger_kernel.ops.{name}")
    for name in ("layer_norm", "rms_norm", "fused_add_rms_norm", "softmax", "utils")
)


class HandWritten(Eager):
    compiles_ahead = True
    is_checked = True

    @staticmethod
    def takes(case: Case) -> bool:
        """Whether it is installed, and has a kernel for the case."""
        raise NotImplementedError

    def check(self, case: Case, *compared: list[Any]) -> None:
        """Shows that it is asked for the right thing. Its rounding is its own affair."""
        for number, (got, want) in enumerate(zip(*compared[1:], strict=True)):
            error = float((got - want).norm() / want.norm())
            if not error <= 2.0**-5:
                raise ValueError(f"output {number} is {error:.1%} off")


# These call what Liger's autograd functions do. Like the other systems, this mode
# computes in float32 throughout.
_MODE = "gemma"


def _layer_norm(*inputs: Any) -> Any:
    return layer_norm.layer_norm_forward(*inputs, w.EPS)[0]


def _layer_norm_backward(grad: Any, x: Any, mean: Any, rstd: Any, weight: Any) -> Any:
    return layer_norm.layer_norm_backward(grad, x, weight, weight, mean, rstd)


def _rms_norm(*inputs: Any) -> Any:
    return rms_norm.rms_norm_forward(*inputs, w.EPS, 0.0, _MODE, None)[0]


def _rms_norm_backward(grad: Any, x: Any, rstd: Any, weight: Any) -> Any:
    mode = rms_norm._str_to_casting_mode[_MODE]
    settings = utils.calculate_settings(x.shape[-1])
    return rms_norm.rms_norm_backward(
        grad, x, weight, rstd, 0.0, mode, *settings, in_place=False, row_mode=None
    )


def _residual_rms_norm(*inputs: Any) -> Any:
    forward = fused_add_rms_norm.fused_add_rms_norm_forward
    normalized, total, *_ = forward(*inputs, w.EPS, 0.0, _MODE)
    return total, normalized


def _softmax(x: Any) -> Any:
    return softmax._softmax_forward(x)[0]


def _softmax_backward(grad: Any, y: Any) -> Any:
    settings = utils.calculate_settings(y.shape[-1])
    return softmax._softmax_backward(grad, y, *settings, multi_block_launch=False)


_LIGER: dict[type, Callable[..., Any]] = {
    w.LayerNorm: _layer_norm,
    w.LayerNormBackward: _layer_norm_backward,
    w.RmsNorm: _rms_norm,
    w.RmsNormBackward: _rms_norm_backward,
    w.ResidualRmsNorm: _residual_rms_norm,
    w.Softmax: _softmax,
    w.SoftmaxBackward: _softmax_backward,
}


class Liger(HandWritten):
    # It refuses wider rows, but for the forward softmax.
    _MAX_WIDTH = 65536

    @staticmethod
    def takes(case: Case) -> bool:
        kind = type(case.workload)
        fits = case.shape[-1] <= Liger._MAX_WIDTH or kind is w.Softmax
        # Each width of the sweep would be one more slow compilation.
        is_wanted = kind in _LIGER and fits and case.group != "sweep"
        return is_wanted and bool(importlib.util.find_spec("liger_kernel"))

    def prepare(self, case: Case, tensors: list[torch.Tensor]) -> Callable[..., Any]:
        return _LIGER[type(case.workload)]


class Helion(HandWritten):
    @staticmethod
    def takes(case: Case) -> bool:
        has_kernel = type(case.workload) in (w.LayerNorm, w.RmsNorm, w.Softmax)
        is_wanted = has_kernel and len(case.shape) == 2 and case.group != "sweep"
        return is_wanted and bool(importlib.util.find_spec("helion"))

    def prepare(self, case: Case, tensors: list[torch.Tensor]) -> Callable[..., Any]:
        return w.LazyModule("fuser_bench.helion_kernels").KERNELS[type(case.workload)]


@functools.cache
def _cub_headers() -> Path | None:
    """Those of the package nvidia-cuda-cccl, which are the newer, or the toolkit's."""
    nvcc = shutil.which("nvcc")
    if not nvcc:
        return None
    include = Path(nvcc).resolve().parents[1] / "include"
    folders = [Path(entry, "nvidia/cu13/include/cccl") for entry in sys.path]
    folders += [include / "cccl", include]
    return next((folder for folder in folders if (folder / "cub").is_dir()), None)


def _cub_algorithm(case: Case) -> str | None:
    """The name of its header. CUB has no top-k for several long rows."""
    rows, width = case.shape[0], case.shape[-1]
    if type(case.workload) is w.Sort:
        return "segmented_sort"
    if type(case.workload) is w.TopK:
        return "topk" if rows == 1 else "batched_topk" if width <= 4096 else None
    return None


def build_cub(case: Case, chip: str) -> ctypes.CDLL:
    defines = {
        str(_cub_algorithm(case)).upper(): 1,
        "KEY": "__nv_bfloat16" if case.dtype is BF16 else "float",
        "ROWS": case.shape[0],
        "WIDTH": case.shape[1],
        "KEPT": getattr(case.workload, "k", case.shape[1]),
    }
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "cub.so")
        command: list[Any] = ["nvcc", "-std=c++17", "-O3", f"-arch={chip}", "-shared"]
        command += ["-Xcompiler=-fPIC,-fvisibility=hidden", f"-I{_cub_headers()}"]
        command += [f"-DBENCH_{name}={value}" for name, value in defines.items()]
        command += ["-o", library, Path(__file__).with_name("cub.cu")]
        built = subprocess.run(command, capture_output=True, text=True, check=False)
        if built.returncode:
            raise RuntimeError(f"nvcc failed: {built.stderr}")
        return ctypes.CDLL(str(library))


class Cub(HandWritten):
    """Its top-k does less than ours: it is unsorted, and breaks ties by a race."""

    # The segmented sort waits for the device.
    can_capture = False

    def __init__(self) -> None:
        self._threads = concurrent.futures.ThreadPoolExecutor()
        self._builds: dict[str, concurrent.futures.Future[ctypes.CDLL]] = {}

    @staticmethod
    def takes(case: Case) -> bool:
        algorithm, headers = _cub_algorithm(case), _cub_headers()
        if not algorithm or not headers:
            return False
        return (headers / f"cub/device/device_{algorithm}.cuh").exists()

    def _build(self, case: Case) -> concurrent.futures.Future[ctypes.CDLL]:
        name = case.name.removesuffix(f"-{case.pattern}")
        if name not in self._builds:
            chip = "sm_{}{}".format(*torch.cuda.get_device_capability())
            self._builds[name] = self._threads.submit(build_cub, case, chip)
        return self._builds[name]

    def start(self, cases: Sequence[Case]) -> None:
        for case in cases:
            self._build(case)

    def prepare(self, case: Case, tensors: list[torch.Tensor]) -> Callable[..., Any]:
        run = self._build(case).result().run
        run.argtypes, run.restype = [ctypes.c_void_p] * 7, ctypes.c_char_p
        (rows, width), size = case.shape, ctypes.c_size_t()
        shape = rows, getattr(case.workload, "k", width)
        # The sort takes its indices from memory. Filling that is not timed.
        columns = torch.arange(width, device="cuda")
        columns = columns.repeat(rows if type(case.workload) is w.Sort else 0)

        def launch(scratch: int | None, x: torch.Tensor) -> list[torch.Tensor]:
            outputs = [x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)]
            addresses = (t.data_ptr() for t in (x, columns, *outputs))
            stream = torch.cuda.current_stream().cuda_stream
            if error := run(scratch, ctypes.addressof(size), *addresses, stream):
                raise RuntimeError(f"CUB failed: {error.decode()}")
            return outputs

        launch(None, tensors[0])
        scratch = torch.empty(size.value + 1, dtype=torch.uint8, device="cuda")
        return lambda x: launch(scratch.data_ptr(), x)

    def check(self, case: Case, *compared: list[Any]) -> None:
        (x,), (values, indices), (expected, _) = compared
        is_topk = type(case.workload) is w.TopK
        ordered = values.sort(descending=True).values if is_topk else values
        if not torch.equal(ordered.double(), expected):
            raise ValueError("the values are wrong")
        if not torch.equal(x.gather(1, indices.clamp(0, x.shape[1] - 1)), values):
            raise ValueError("the indices are wrong")


HAND_WRITTEN: dict[str, type[HandWritten]] = {
    "liger": Liger,
    "helion": Helion,
    "cub": Cub,
}
