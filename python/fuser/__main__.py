# `python -m fuser`: what this installation has and lacks, and the programs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import argparse
import importlib.metadata
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fuser
from fuser._private import _native, programs

# Each optional module, and what it is needed for.
_OPTIONAL = {
    "ml_dtypes": "bfloat16 and float8 in NumPy arrays",
    "torch": 'its tensors, and torch.compile(backend="fuser")',
    "cupy": "its arrays",
    "jax": "its arrays",
}


def _libraries() -> Iterator[tuple[str, str]]:
    """Reads metadata only: importing the frameworks would take seconds."""
    owners = importlib.metadata.packages_distributions()
    yield "numpy", np.__version__
    for module, purpose in _OPTIONAL.items():
        if module in owners:
            yield module, importlib.metadata.version(owners[module][0])
        else:
            yield module, f"not installed; needed only for {purpose}"


def _gpus(environment: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for ordinal, gpu in enumerate(environment["gpus"]):
        major, minor = divmod(gpu["driver_version"] // 10, 100)
        details = f"{gpu['chip']}, {gpu['multiprocessors']} SMs, CUDA {major}.{minor}"
        yield f"GPU {ordinal}", f"{gpu['name']} ({details})"
    if environment["gpu_problem"]:
        yield "GPU", f"missing: {environment['gpu_problem']}"


def _cache(environment: dict[str, Any]) -> str:
    if environment["cache_problem"]:
        return f"FAILED: {environment['cache_problem']}"
    if not environment["cache_limit"]:
        return "off"
    folder = Path(environment["cache_folder"]).absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return f"{folder} cannot be written, so new kernels are not kept"
    used, limit = environment["cache_bytes"], environment["cache_limit"]
    return f"{folder} ({used / 2**20:.1f} of {limit / 2**20:.0f} MiB used)"


def _try_simulator() -> str | None:
    """Compiles and runs a small fusion. Returns what went wrong, if anything."""
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    previous = _native.set_simulation(_native.Simulation())
    try:
        with fuser.FusionDefinition() as fd:
            rows = fd.define_tensor(shape=[-1, -1], dtype=fuser.DataType.Float)
            fd.add_output(fd.ops.sum(fd.ops.exp(rows), dims=[1]))
        (y,) = fd.execute([x])
    except fuser.FuserError as error:
        return str(error)
    finally:
        _native.set_simulation(previous)
    expected = np.exp(x.astype(np.float64)).sum(axis=1)
    return None if np.allclose(y, expected) else f"got {y}, expected {expected}"


def _main() -> int:
    if sys.argv[1:] and sys.argv[1] in programs.NAMES:
        return programs.call(sys.argv[1], sys.argv[2:])
    argparse.ArgumentParser(
        prog="python -m fuser",
        description="Reports what Fuser found on this machine, and what is missing.",
        epilog="`python -m fuser opt` and `python -m fuser run` are fuser-opt and "
        "fuser-run, for where a wheel's scripts are not on the PATH.",
    ).parse_args()
    try:
        version = importlib.metadata.version("mlir-fuser")
    except importlib.metadata.PackageNotFoundError:
        version = "from a source tree"
    environment = _native.environment()
    problem = _try_simulator()
    rows = [
        ("fuser", f"{version}, in {Path(fuser.__file__).parent}"),
        ("build", environment["build"]),
        ("Python", platform.python_version()),
        *_libraries(),
        *_gpus(environment),
        ("simulator", f"FAILED: {problem}" if problem else "ran a test fusion"),
        ("disk cache", _cache(environment)),
    ]
    for label, text in rows:
        print(f"{label:<11} {text}")
    return 1 if problem else 0


if __name__ == "__main__":
    sys.exit(_main())
