# MLIR modules as immutable values.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from typing import Any

from fuser._private import _native
from fuser._private.errors import DefinitionError


class Module:
    """A verified MLIR module. It never changes, so it is always safe to keep.

    `source` is text, bytecode, another `Module`, or an `ir.Module` of any MLIR
    distribution's Python bindings.
    """

    __slots__ = ("_text",)
    _text: str

    def __init__(self, source: Any) -> None:
        if isinstance(source, Module):
            self._text = source._text
        else:
            self._text = _native.passes.reprint(source_of(source), True)

    @classmethod
    def _from_printed(cls, text: str) -> Module:
        module = object.__new__(cls)
        module._text = text
        return module

    def text(self, *, locations: bool = False) -> str:
        """The module in MLIR's syntax, with each op's source location if asked."""
        if locations:
            return self._text
        return _native.passes.reprint(self._text.encode(), False)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<fuser.Module of {len(self.text().splitlines())} lines>"

    def __eq__(self, other: object) -> bool:
        """Whether both hold the same ops, whatever their locations."""
        if not isinstance(other, Module):
            return NotImplemented
        return self.text() == other.text()

    def __hash__(self) -> int:
        return hash(self.text())


def source_of(module: Any) -> bytes:
    """The text or bytecode, with locations, of anything that `Module` takes."""
    if isinstance(module, Module):
        module = module._text
    elif hasattr(module, "operation"):
        # Only the generic form is the same in every version of MLIR.
        module = module.operation.get_asm(
            print_generic_op_form=True, enable_debug_info=True
        )
    if isinstance(module, str):
        return module.encode(errors="backslashreplace")
    if isinstance(module, bytes | bytearray):
        return bytes(module)
    raise DefinitionError(
        "expected MLIR text, bytecode, a fuser.Module or an mlir.ir.Module, "
        f"but got {type(module).__name__}"
    )
