# `fuser.compile`, and the state of the cache behind it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fuser._private import _native
from fuser._private.autotune import Tuning, autotune
from fuser._private.errors import DefinitionError
from fuser._private.explanation import Explanation, without_meta
from fuser._private.module import source_of


class Function:
    """A function of an MLIR module, compiled on demand for each kind of input."""

    def __init__(self, program: _native.Program | _native.Model) -> None:
        self._program = program

    def _calls(
        self, inputs: Sequence[Any]
    ) -> Sequence[tuple[_native.Program, Sequence[Any]]]:
        """The first call of each program. Control flow must run to find those."""
        if isinstance(self._program, _native.Program):
            return [(self._program, inputs)]
        return self._program.start(inputs, True)

    def execute(self, inputs: Sequence[Any]) -> list[Any]:
        """Runs it as `FusionDefinition.execute` does."""
        program = self._program
        if isinstance(program, _native.Model):
            ((program, inputs),) = program.start(inputs, False)
        return program.execute(inputs, None, True)

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.execute(inputs)

    def ptx(self, inputs: Sequence[Any] | None = None, chip: str | None = None) -> str:
        """The PTX for `inputs`, or for the examples in the IR."""
        if inputs is not None:
            calls = self._calls(without_meta(inputs))
            return "".join(p.emit("ptx", x, chip) for p, x in calls)
        programs = getattr(self._program, "programs", [self._program])
        return "".join(program.emit("ptx", None, chip) for program in programs)

    def explain(self, inputs: Sequence[Any], chip: str | None = None) -> Explanation:
        """The segments, schedules, guards and launches for `inputs`, and why."""
        return Explanation(self._calls(without_meta(inputs)), chip)

    def autotune(
        self, inputs: Sequence[Any], max_candidates: int = 64, progress: bool = True
    ) -> Tuning:
        """Tunes it as `FusionDefinition.autotune` does."""
        return autotune(self._calls(inputs), max_candidates, progress)


def compile(
    module: Any,
    function: str | None = None,
    *,
    foreign: Mapping[str, Callable[..., Any]] | None = None,
) -> Function:
    """Takes MLIR text or bytecode, a `fuser.Module`, or any MLIR's `ir.Module`.

    It may be written in the `fuser` dialect or in linalg. `function` names the entry
    point, where the module has several. `foreign` maps the names of ops, or of called
    functions, to Python functions that compute them on the inputs' kind of array.
    """
    functions = dict(foreign or {})
    for name, value in functions.items():
        if not isinstance(name, str) or not callable(value):
            raise DefinitionError(
                f"`foreign` must map names to functions, but maps {name!r} to {value!r}"
            )
    return Function(_native.load(source_of(module), function, functions))


class CacheInfo(NamedTuple):
    """Counts since the process began."""

    compiles: int
    hits: int
    disk_hits: int
    #: Those in memory now.
    variants: int


def cache_info() -> CacheInfo:
    """How many calls compiled a variant, and how many found one."""
    counts = _native.cache_info()
    return CacheInfo(*(counts[field] for field in CacheInfo._fields))


def clear_cache() -> None:
    """Forgets the variants in memory and the loaded files. The disk cache stays."""
    _native.clear_cache()


class FusionCache:
    """The variants in memory, under nvFuser's name. A process has one such cache."""

    @staticmethod
    def get(
        max_fusions: int | None = None,
        selected_device: int | None = None,
        load_from_default_workspace: bool = True,
    ) -> FusionCache:
        """nvFuser's arguments are accepted, and have no effect."""
        return FusionCache()

    @staticmethod
    def reset() -> None:
        """The same as `clear_cache`."""
        clear_cache()

    def num_fusions(self) -> int:
        """How many distinct fusions have a compiled variant in memory."""
        return _native.cache_info()["programs"]

    def stats(self) -> str:
        return f"{self.num_fusions()} fusions, {cache_info()}"

    __repr__ = stats


def synchronize() -> None:
    """Waits for every device in use, and raises a pending `KernelFault`."""
    _native.synchronize()
