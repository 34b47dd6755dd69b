# Pickles a compiled graph: its generated code, its closures and its fusions.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Only the same Python, PyTorch and Fuser can read the bytes. FX's own pickling would
trace the code again, and cannot name a function that the backend made."""

from __future__ import annotations

import importlib
import io
import marshal
import operator
import pickle
import sys
import types
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor

from fuser._private import _native

# These mean something only while their graph is traced.
_TRACED = (FakeTensor, fx.Node, torch.SymBool, torch.SymFloat, torch.SymInt)
_OPS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)


class _Graph(torch.nn.Module):  # type: ignore[misc]
    """All that the generated code of a `GraphModule` needs of it."""

    def __init__(self, code: Any, attributes: dict[str, Any]) -> None:
        super().__init__()
        self.__dict__.update(attributes, _code=code)

    def forward(self, *inputs: Any) -> Any:
        return self._code(self, *inputs)


def _op(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


def _cell(contents: Any) -> types.CellType:
    return types.CellType(contents)


def _method(function: Any, owner: Any) -> types.MethodType:
    return types.MethodType(function, owner)


def _program(source: tuple[bytes, str, str], candidates: int) -> _native.Program:
    program = _native.Program(*source)
    program.candidates_for_next_call = candidates
    return program


def _function(code: bytes, scope: Any, cells: Any, defaults: Any) -> Any:
    names = vars(scope) if isinstance(scope, types.ModuleType) else scope
    function = types.FunctionType(marshal.loads(code), names, closure=cells)
    function.__defaults__, function.__kwdefaults__ = defaults
    return function


def _reduce_function(function: types.FunctionType) -> Any:
    code, names = function.__code__, function.__globals__
    home = names.get("__name__", "")
    if home.startswith("fuser.") and "<locals>" in code.co_qualname:
        scope: Any = sys.modules[home]
    elif code.co_filename.startswith("<eval_with_key>"):
        scope = {name: names[name] for name in code.co_names if name in names}
    else:
        return NotImplemented
    defaults = function.__defaults__, function.__kwdefaults__
    return _function, (marshal.dumps(code), scope, function.__closure__, defaults)


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, _TRACED):
            raise pickle.PicklingError(f"the graph keeps a traced {type(x).__name__}")
        if isinstance(x, types.FunctionType):
            return _reduce_function(x)
        if isinstance(x, types.CellType):
            return _cell, (x.cell_contents,)
        if isinstance(x, types.MethodType):
            return _method, (x.__func__, x.__self__)
        if isinstance(x, types.ModuleType):
            return importlib.import_module, (x.__name__,)
        if isinstance(x, _OPS):
            return _op, (str(x),)
        if isinstance(x, torch._ops.HigherOrderOperator):
            return _op, (f"{x.namespace}.{x.name()}",)
        if isinstance(x, _native.Program):
            return _program, (x.source, x.candidates_for_next_call)
        if isinstance(x, fx.GraphModule):
            read = (node.target for node in x.graph.nodes if node.op == "get_attr")
            names = (target.partition(".")[0] for target in read)
            return _Graph, (type(x).forward, {name: getattr(x, name) for name in names})
        return NotImplemented


def dumps(run: Any) -> bytes:
    """`pickle.loads` reads the result."""
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(run)
    return file.getvalue()
