# PassContext, and instruments written in Python.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeVar

from fuser._private import _native
from fuser._private.errors import CompileError
from fuser._private.module import Module
from fuser._private.pass_info import PassInfo, find_passes

_CONTEXT_HOOKS = ("enter_pass_ctx", "exit_pass_ctx")
_PASS_HOOKS = ("should_run", "run_before_pass", "run_after_pass")

_Class = TypeVar("_Class", bound=type)


def pass_instrument(cls: _Class) -> _Class:
    """Makes a class's instances usable as instruments of a `PassContext`.

    The class defines any of `enter_pass_ctx()`, `exit_pass_ctx()`,
    `should_run(mod, info)`, `run_before_pass(mod, info)` and
    `run_after_pass(mod, info)`.
    """
    hooks = _CONTEXT_HOOKS + _PASS_HOOKS
    if not isinstance(cls, type) or not any(hasattr(cls, hook) for hook in hooks):
        raise CompileError(
            f"@pass_instrument needs a class with one of {', '.join(hooks)}, "
            f"but got {cls!r}"
        )
    cls._to_native = _wrap_hooks  # type: ignore[attr-defined]
    return cls


def _wrap_hooks(instrument: object) -> _native.passes.Instrument:
    def adapt(hook: Callable[..., Any] | None) -> Callable[..., bool] | None:
        if hook is None:
            return None

        def call(text: str, info: tuple[str, str, int, bool]) -> bool:
            vote = hook(Module._from_printed(text), PassInfo(*info))
            return vote is None or bool(vote)

        return call

    return _native.passes.hooks(
        *(getattr(instrument, name, None) for name in _CONTEXT_HOOKS),
        *(adapt(getattr(instrument, name, None)) for name in _PASS_HOOKS),
    )


def _check_instruments(instruments: Iterable[Any] | None) -> tuple[Any, ...]:
    if instruments is not None and not isinstance(instruments, Iterable):
        raise CompileError(f"expected a list of instruments, but got {instruments!r}")
    checked = tuple(instruments or ())
    for instrument in checked:
        if not hasattr(type(instrument), "_to_native"):
            raise CompileError(
                f"{instrument!r} is not an instrument; pass an instance of a class "
                "that is decorated with @fuser.pass_instrument"
            )
    return checked


class _Thread(threading.local):
    def __init__(self) -> None:
        # Innermost last. A native context lives only while it is entered, so that
        # it cannot hide a reference cycle from the garbage collector.
        self.entered: list[tuple[PassContext, _native.passes.Context]] = []
        self.default: PassContext | None = None


_thread = _Thread()


def is_entered() -> bool:
    return bool(_thread.entered)


class PassContext:
    """Instruments and settings for the passes that this thread runs inside `with`.

    Contexts nest, and an inner one inherits nothing. Inside one, the first call of a
    fusion compiles it anew. Later calls reuse those kernels, which nothing else does.

    Args:
        instruments: their hooks are called in this order.
        disabled_pass: optional passes to skip.
        required_pass: passes that nothing can skip.
        opt_level: optional passes of a higher level are skipped.
        config: options of passes, such as `{"EmitPtx.line_info": False}`.
    """

    def __init__(
        self,
        *,
        instruments: Iterable[Any] | None = None,
        disabled_pass: Iterable[Any] | None = None,
        required_pass: Iterable[Any] | None = None,
        opt_level: int = 2,
        config: Mapping[str, bool | int | str] | None = None,
    ) -> None:
        if not isinstance(opt_level, int) or not 0 <= opt_level < 2**31:
            raise CompileError(f"opt_level must be 0 or more, but is {opt_level!r}")
        disabled = find_passes(disabled_pass)
        self.instruments = _check_instruments(instruments)
        self.disabled_pass = tuple(info.name for info in disabled)
        self.required_pass = tuple(info.name for info in find_passes(required_pass))
        self.opt_level = opt_level
        self.config = dict(config or {})
        self._disablers = [_native.passes.disabler(disabled)] if disabled else []
        self._settings = [(str(k), spell(v)) for k, v in self.config.items()]
        for setting in self._settings:
            _native.passes.check_setting(*setting)

    @staticmethod
    def current() -> PassContext:
        """This thread's innermost context, or its default one."""
        if _thread.entered:
            return _thread.entered[-1][0]
        if _thread.default is None:
            _thread.default = PassContext()
        return _thread.default

    def __enter__(self) -> Self:
        native = _native.passes.enter(
            self._native_instruments(self.instruments),
            list(self.required_pass),
            self.opt_level,
            self._settings,
        )
        _thread.entered.append((self, native))
        return self

    def __exit__(self, *exception: object) -> None:
        if not _thread.entered or _thread.entered[-1][0] is not self:
            raise CompileError(
                "cannot exit a PassContext that is not this thread's innermost"
            )
        _thread.entered.pop()[1].exit()

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        """Exits the instruments, and enters these in their place."""
        checked = _check_instruments(instruments)
        # The default context is entered only while it has instruments.
        is_default = self is _thread.default
        if is_default and not _thread.entered:
            self.__enter__()
        natives = [native for owner, native in _thread.entered if owner is self]
        if not natives:
            raise CompileError(
                "cannot override the instruments of a PassContext that this thread "
                "is not in"
            )
        self.instruments = ()
        try:
            natives[-1].override_instruments(self._native_instruments(checked))
            self.instruments = checked
        finally:
            if is_default and not self.instruments and len(_thread.entered) == 1:
                self.__exit__()

    def _native_instruments(
        self, instruments: Iterable[Any]
    ) -> list[_native.passes.Instrument]:
        return self._disablers + [each._to_native() for each in instruments]


def spell(value: object) -> str:
    """A pass option's value, as MLIR parses it."""
    return str(value).lower() if isinstance(value, bool) else str(value)
