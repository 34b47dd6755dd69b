# Compile once, and deploy many times: `save_kernels` and `load_kernels`.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from fuser._private import _native
from fuser._private.compiled import Function
from fuser._private.errors import InputError


@dataclasses.dataclass(frozen=True)
class KernelFile:
    """What `load_kernels` found."""

    #: The chips that it has kernels for, such as "sm_90".
    chips: tuple[str, ...]
    #: How many variants it holds, of all its fusions.
    variants: int
    _sources: list[tuple[bytes, str, str]] = dataclasses.field(repr=False)

    @functools.cached_property
    def functions(self) -> list[Function]:
        """Its fusions, in the order of their first calls. They need no definition."""
        return [Function(_native.Program(*source)) for source in self._sources]


@contextlib.contextmanager
def _reporting(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {action} {path}: {error.strerror}") from error


@contextlib.contextmanager
def save_kernels(
    path: str | os.PathLike[str], *, chip: str | None = None, run: bool = True
) -> Iterator[None]:
    """Writes to `path` the kernels of every call that any thread makes in `with`.

    They are for `chip`, by default that of each call's device. With `run=False`,
    calls on host arrays skip the simulator, and return zeros.
    """
    target = Path(path).absolute()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    _native.start_saving(chip, bool(run))
    try:
        try:
            # A path that cannot be written should not cost a whole run.
            with _reporting("write", target):
                partial.touch()
            yield
        finally:
            data, programs = _native.stop_saving()
        if not programs:
            raise InputError(
                f"there are no kernels to save in {target}: no fusion was called\n"
                "  note: torch.compile leaves CPU tensors to PyTorch, unless its "
                'options have "device": "sim"\n'
                "  note: replaying a CUDA graph calls nothing, so save from the start"
            )
        with _reporting("write", target):
            partial.write_bytes(data)
            partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def load_kernels(path: str | os.PathLike[str], *, strict: bool = False) -> KernelFile:
    """From now on, calls take their kernels from this file, and compile none of them.

    A call that no loaded file serves compiles as usual. After `strict=True`, it raises
    a `CompileError` instead. The file holds code, so load only one that you trust.
    """
    with _reporting("read", Path(path)):
        data = Path(path).read_bytes()
    name = os.fsdecode(path).encode(errors="backslashreplace").decode()
    programs = _native.load_kernels(data, name, bool(strict))
    chips = [chip for _, chips in programs for chip in chips]
    sources = [source for source, _ in programs]
    return KernelFile(tuple(dict.fromkeys(chips)), len(chips), sources)
