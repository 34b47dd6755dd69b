# What is known about a pass, and how names find it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from collections.abc import Iterable
from typing import Any, NamedTuple

from fuser._private import _native
from fuser._private.errors import CompileError


class PassInfo(NamedTuple):
    """`name` is the pass's name in Python and `argument` that in `fuser-opt`.

    It runs from optimization `level` up. If it is `needed`, nothing can skip it.
    """

    name: str
    argument: str
    level: int
    needed: bool

    @property
    def opt_level(self) -> int:
        """TVM's name for `level`."""
        return self.level


# The passes that are written in Python, by name.
python_passes: dict[str, PassInfo] = {}


def find_pass(name: Any) -> PassInfo:
    """Takes either name of a pass, or the pass itself."""
    if isinstance(getattr(name, "info", None), PassInfo):
        return name.info
    if not isinstance(name, str):
        raise CompileError(f"expected a pass or its name, but got {name!r}")
    return PassInfo(*_native.passes.find(name, list(python_passes.values())))


def find_passes(names: Any) -> list[PassInfo]:
    """Takes what `find_pass` does, any number of those, or None."""
    if names is None:
        return []
    if isinstance(names, str) or not isinstance(names, Iterable):
        names = [names]
    return [find_pass(name) for name in names]
