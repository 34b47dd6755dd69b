# The compiler's passes, as callables.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Each pass takes a module and returns a new one: `mod = LegalizeTopk()(mod)`.

A pass accepts whatever `fuser.Module` does. Keyword arguments of its constructor
are the options that it has in `fuser-opt`.
"""

from collections.abc import Callable, Iterable
from typing import Any

from fuser._private import _native
from fuser._private import module as _module
from fuser._private import pass_context as _pass_context
from fuser._private import pass_info as _pass_info
from fuser._private.errors import CompileError
from fuser._private.module import Module
from fuser._private.pass_info import PassInfo

__all__ = [
    "AddFallback",
    "AutoSchedule",
    "BufferizeCalls",
    "BuildLoops",
    "Canonicalize",
    "CanonicalizeSizes",
    "ClaimOps",
    "ConvertLinalg",
    "ConvertToGpu",
    "CopyAsync",
    "Cse",
    "CutBarriers",
    "EmitPtx",
    "GpuToNvvm",
    "HoistRowMoves",
    "InNestedModules",
    "LegalizeTopk",
    "LowerFaults",
    "LowerForeignCalls",
    "LowerHost",
    "LowerPredicates",
    "LowerQuotients",
    "LowerReductions",
    "LowerSort",
    "LowerToLoops",
    "LowerVectors",
    "MarkBatchInvariant",
    "Normalize",
    "OnlineSoftmax",
    "Outline",
    "Pass",
    "PassInfo",
    "PlaceBarriers",
    "ReduceStrength",
    "RelaxPrecision",
    "ReuseBuffers",
    "Segment",
    "Sequential",
    "SetDevice",
    "ShareLaunches",
    "SimplifyReductions",
    "SplitCat",
    "SplitReductions",
    "SpreadRows",
    "ToPtx",
    "UpdateInPlace",
    "module_pass",
]


class Pass:
    """The base of every pass."""

    info: PassInfo

    def __call__(self, mod: Any) -> Module:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<pass {self.info.name}>"


class _NativePass(Pass):
    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.info = _pass_info.find_pass(cls.__name__)

    def __init__(self, **options: bool | int | str) -> None:
        self._pipeline = _pipeline_text(self.info.argument, options)
        for key, value in options.items():
            _native.passes.check_setting(
                f"{self.info.name}.{key}", _pass_context.spell(value)
            )

    def __call__(self, mod: Any) -> Module:
        return _run_pipeline(mod, self._pipeline)


def _pipeline_text(argument: str, options: dict[str, Any]) -> str:
    pairs = (
        f"{key.replace('_', '-')}={_pass_context.spell(value)}"
        for key, value in options.items()
    )
    return f"{argument}{{{' '.join(pairs)}}}"


def _run_pipeline(mod: Any, pipeline: str) -> Module:
    text = _native.passes.run_pipeline(_module.source_of(mod), pipeline)
    return Module._from_printed(text)


class _PythonPass(Pass):
    """Runs in MLIR's pass manager too, so that instruments treat it alike."""

    def __init__(self, info: PassInfo, transform: Callable[[Module], Any]) -> None:
        self.info = _pass_info.python_passes[info.name] = info
        self._transform = transform

    def __call__(self, mod: Any) -> Module:
        def transform(text: str) -> bytes:
            return _module.source_of(self._transform(Module._from_printed(text)))

        text = _native.passes.run_callback(_module.source_of(mod), self.info, transform)
        return Module._from_printed(text)


def _describe(name: str, level: int, needed: bool) -> PassInfo:
    if not isinstance(name, str) or not name:
        raise CompileError(f"a pass needs a name, but got {name!r}")
    if not isinstance(level, int) or not 0 <= level < 2**31:
        raise CompileError(f"a pass's level must be 0 or more, but is {level!r}")
    return PassInfo(name, name, level, needed)


def module_pass(
    transform: Callable[[Module], Any] | None = None,
    *,
    name: str | None = None,
    level: int = 0,
) -> Any:
    """A decorator that makes an optional pass of a function from module to module."""
    if transform is None:
        return lambda function: module_pass(function, name=name, level=level)
    name = name or getattr(transform, "__name__", "")
    return _PythonPass(_describe(name, level, needed=False), transform)


class Sequential(_PythonPass):
    """Runs passes in order. Each of them can be skipped, but the list cannot."""

    def __init__(self, passes: Iterable[Pass], name: str = "Sequential") -> None:
        self.passes = tuple(passes)
        for each in self.passes:
            if not isinstance(each, Pass):
                raise CompileError(
                    f"expected a pass, such as Normalize(), but got {each!r}"
                )
        super().__init__(_describe(name, 0, needed=True), self._run_each)

    def _run_each(self, mod: Module) -> Module:
        for each in self.passes:
            mod = each(mod)
        return mod


class ToPtx(_PythonPass):
    """The whole pipeline, as `fuser-opt --fuser-to-ptx` runs it.

    With `standalone=False` it ends in a launch plan, which `fuser.compile` takes.
    """

    def __init__(self, chip: str | None = None, *, standalone: bool = True) -> None:
        options = {} if chip is None else {"chip": chip}
        SetDevice(**options)  # Refuses what would break the pipeline's syntax.
        pipeline = _pipeline_text("fuser-to-ptx", {**options, "standalone": standalone})
        super().__init__(
            PassInfo("ToPtx", "fuser-to-ptx", 0, True),
            lambda mod: _run_pipeline(mod, pipeline),
        )


class AddFallback(_NativePass):
    """For export: adds a copy of each function that assumes nothing of its inputs."""


class InNestedModules(_NativePass):
    """Runs the passes in `pipeline` on each module inside this one."""


class ClaimOps(_NativePass):
    """Makes foreign ops of those whose names `ops` lists, between commas."""


class ConvertLinalg(_NativePass):
    """Imports linalg and the dialects that come with it."""


class Outline(_NativePass):
    """Moves what lies between control flow and other dialects' ops into functions."""


class BufferizeCalls(_NativePass):
    """Lets a host function give those functions all their memory."""


class Normalize(_NativePass):
    """Turns elementwise ops into `fuser.map`, and states the size equalities."""


class CanonicalizeSizes(_NativePass):
    """Gives each class of equal extents one value."""


class SetDevice(_NativePass):
    """Records the `chip` to compile for."""


class MarkBatchInvariant(_NativePass):
    """Asks that a row's result have the same bits in any batch."""


class LegalizeTopk(_NativePass):
    """Turns each top-k into a selection, or into a sort and a slice."""


class OnlineSoftmax(_NativePass):
    """Finds a wide row's maximum and its sum of exponentials in one pass."""


class SplitCat(_NativePass):
    """Turns a concatenation of many tensors into one copy for each."""


class SplitReductions(_NativePass):
    """Reduces in two steps what lies in short runs, as a channels-last group does."""


class Segment(_NativePass):
    """Groups ops into kernels."""


class AutoSchedule(_NativePass):
    """Schedules the kernels that have no schedule."""


class LowerToLoops(_NativePass):
    """Runs the passes from `BuildLoops` to `LowerVectors`."""


class BuildLoops(_NativePass):
    """Turns each kernel's schedule into loop nests, with reads and writes."""


class ReuseBuffers(_NativePass):
    """Gives a shared buffer the memory of one that is no longer in use."""


class PlaceBarriers(_NativePass):
    """Separates the threads' reads and writes of a buffer with barriers."""


class CopyAsync(_NativePass):
    """Copies from the inputs to shared memory without registers."""


class LowerFaults(_NativePass):
    """Reports each thread's faults when it ends."""


class LowerQuotients(_NativePass):
    """Divides indices by multiplying them."""


class LowerPredicates(_NativePass):
    """Turns the conditions of reads into selects and branches."""


class LowerVectors(_NativePass):
    """Cuts reads and writes into aligned loads and stores."""


class ReduceStrength(_NativePass):
    """Replaces a kernel's ops by cheaper ones that give the same bits."""


class LowerReductions(_NativePass):
    """Lowers reductions across a warp, a block, a cluster or the grid."""


class LowerSort(_NativePass):
    """Lowers sorts, selections and scans."""


class SimplifyReductions(_NativePass):
    """Unrolls short reductions, and starts others where they can join a kernel."""


class HoistRowMoves(_NativePass):
    """Moves the rows that a normalization reads, and not those that it gives."""


class UpdateInPlace(_NativePass):
    """Lets kernels with reductions write straight over the inputs that they update."""


class RelaxPrecision(_NativePass):
    """Allows quicker, coarser maths where the results have 16 bits or fewer."""


class ConvertToGpu(_NativePass):
    """Splits the program into a `gpu.module` and a launch plan."""


class ShareLaunches(_NativePass):
    """Runs independent kernels in one launch."""


class GpuToNvvm(_NativePass):
    """Lowers kernels to the LLVM and NVVM dialects."""


class EmitPtx(_NativePass):
    """Compiles each `gpu.module` to a `gpu.binary`."""


class SpreadRows(_NativePass):
    """For export: adds a fallback that spreads few, long rows over the chip."""


class CutBarriers(_NativePass):
    """For export: ends a launch at each barrier for the whole grid."""


class LowerForeignCalls(_NativePass):
    """For export: calls a function for each foreign op."""


class LowerHost(_NativePass):
    """For export: lowers the launch plan to upstream dialects."""


class Canonicalize(_NativePass):
    """MLIR's canonicalizer."""


class Cse(_NativePass):
    """MLIR's elimination of common subexpressions."""
