# The built-in pass instruments.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Instruments for `fuser.PassContext(instruments=[...])`.

Where one takes `passes`, that is a name or a list of names; the default is all.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from fuser._private import _native
from fuser._private import pass_info as _pass_info
from fuser._private.pass_context import PassContext

__all__ = [
    "DisableByName",
    "DumpIR",
    "OpCounts",
    "PassTiming",
    "PrintAfter",
    "PrintBefore",
    "PrintDiff",
    "bisect",
]


class _BuiltIn:
    _instrument: Any

    def _to_native(self) -> _native.passes.Instrument:
        return self._instrument


class PassTiming(_BuiltIn):
    """Times each pass, and the passes inside it."""

    def __init__(self) -> None:
        self._instrument = _native.passes.Timer()

    def render(self) -> str:
        """A table with a row for each run of a pass, indented by its nesting."""
        return self._instrument.table()

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON for Perfetto or chrome://tracing."""
        Path(path).write_text(self._instrument.trace(), encoding="utf-8")


class OpCounts(_BuiltIn):
    """Counts the ops of each kind after each pass."""

    def __init__(self) -> None:
        self._instrument = _native.passes.OpCounter()

    @property
    def counts(self) -> list[tuple[str, dict[str, int]]]:
        """The name of each pass that ran, with the ops that it left."""
        return self._instrument.counts()

    def render(self) -> str:
        """Each pass's total, and the kinds of which it changed the number."""
        return self._instrument.table()


class _Printer(_BuiltIn):
    _mode: _native.passes.PrintMode

    def __init__(self, passes: Any = None, *, file: TextIO | None = None) -> None:
        self._passes = _pass_info.find_passes(passes)
        self._file = file

    def _to_native(self) -> _native.passes.Instrument:
        return _native.passes.printer(
            self._mode,
            self._passes,
            lambda text: (self._file or sys.stdout).write(text),
        )


class PrintBefore(_Printer):
    """Prints the IR before each of `passes`."""

    _mode = _native.passes.PrintMode.Before


class PrintAfter(_Printer):
    """Prints the IR after each of `passes`."""

    _mode = _native.passes.PrintMode.After


class PrintDiff(_Printer):
    """Prints the lines that each of `passes` drops and adds."""

    _mode = _native.passes.PrintMode.Diff


class DumpIR(_BuiltIn):
    """Writes the input, and the IR after each pass, to numbered files."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._instrument = _native.passes.dumper(os.fsencode(folder))


class DisableByName(_BuiltIn):
    """Skips optional passes. This is what `disabled_pass` adds to a context."""

    def __init__(self, passes: Any) -> None:
        self._instrument = _native.passes.disabler(_pass_info.find_passes(passes))


class _Limit(_BuiltIn):
    def __init__(self, limit: int) -> None:
        self._instrument = _native.passes.Limit(limit)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if hasattr(a, "shape"):
        if a.shape != b.shape:
            return False
        both_nan = (a != a) & (b != b)  # noqa: PLR0124
        return bool(((a == b) | both_nan).all())
    return a == b


def bisect(
    run: Callable[[], Any], same: Callable[[Any, Any], bool] = _same
) -> str | None:
    """Returns the name of the first optional pass that changes what `run` returns.

    The reference is a run without any optional pass. `same` compares two results;
    by default they must be equal, element by element. Returns None if the result
    with every pass is the same as the reference.
    """

    def run_with(limit: int) -> tuple[Any, list[str]]:
        instrument = _Limit(limit)
        with PassContext(instruments=[instrument]):
            return run(), instrument._instrument.candidates()

    reference, _ = run_with(0)
    result, names = run_with(sys.maxsize)
    if same(reference, result):
        return None
    good, bad = 0, len(names)
    while bad - good > 1:
        middle = (good + bad) // 2
        if same(reference, run_with(middle)[0]):
            good = middle
        else:
            bad = middle
    return names[bad - 1] if names else None
