# Carries what PyTorch knows of symbolic sizes over to the fusions.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Each size is an expression in the sizes of the graph's inputs. A fusion that knows that
one size is the square of another, or a 32nd of it, can match its tensors' axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from fuser._private import builder, sizes
from fuser._private.torch_backend.nodes import insert_before, value_of
from fuser._private.values import Size, TensorValue

_SIZE_OF = torch.ops.aten.sym_size.int
#: No op gains from a larger limit on a size.
LARGEST_LIMIT = 2**20
#: A traced size, with its tensor and its axis.
Axis = tuple[torch.SymInt, TensorValue, int]


def _find_symbols(graph: fx.Graph) -> dict[Any, Callable[[fx.Node], fx.Node]]:
    """For each symbol that an input gives, what makes its node before another."""
    found: dict[Any, Callable[[fx.Node], fx.Node]] = {}
    for node in graph.find_nodes(op="placeholder"):
        x = value_of(node)
        if isinstance(x, torch.SymInt):
            found[x.node.expr] = functools.partial(lambda own, _: own, node)
        for axis, size in enumerate(x.shape if torch.is_tensor(x) else ()):
            if isinstance(size, torch.SymInt) and not x.is_nested:
                ask = functools.partial(_ask_size, node, axis)
                found.setdefault(size.node.expr, ask)
    return found


def _ask_size(tensor: fx.Node, axis: int, place: fx.Node) -> fx.Node:
    return insert_before(place, _SIZE_OF, tensor, axis)


def derive_from_inputs(graph: fx.Graph) -> None:
    """To ask a computed tensor for its size would end the fusion that computes it."""
    asked = graph.find_nodes(op="call_function", target=_SIZE_OF)
    known = _find_symbols(graph) if asked else {}
    tracer = fx.proxy.GraphAppendingTracer(graph)
    for node in asked:
        size = value_of(node)
        if node.args[0].op == "placeholder" or not isinstance(size, torch.SymInt):
            continue
        expr = size.node.expr
        if not expr.free_symbols <= known.keys():
            continue
        given = {
            s: fx.Proxy(known[s](node), tracer)
            for s in sorted(expr.free_symbols, key=str)
        }
        with graph.inserting_before(node):
            derived = sympy_interp(PythonReferenceAnalysis, given, expr)
        # The node stays, since its readers may be outputs that must be nodes.
        node.target, node.args = int, (getattr(derived, "node", derived),)


def _count_parts(expr: Any) -> int:
    return sum(1 for _ in sympy.preorder_traversal(expr))


class Symbols:
    """The sizes of one fusion, by their expressions."""

    def __init__(self) -> None:
        self._known: dict[Any, Size] = {}

    def find(self, expr: Any) -> Size | None:
        """Null unless it follows from the known sizes, by steps that keep it natural."""
        if expr.is_Integer:
            return int(expr) if expr >= 0 else None
        if expr in self._known:
            return self._known[expr]
        parts: list[Any] = list(map(self.find, expr.args))
        if any(part is None for part in parts):
            return None
        if expr.is_Add or expr.is_Mul:
            return functools.reduce(sizes.add if expr.is_Add else sizes.mul, parts)
        if expr.is_Pow and isinstance(parts[1], int):
            return sizes.product(parts[:1] * parts[1])
        if isinstance(expr, FloorDiv) and isinstance(parts[1], int):
            return sizes.floor_divide(*parts)
        return None

    def relate(
        self, axes: Iterable[Axis], scalars: Iterable[torch.SymInt], declare: Any
    ) -> None:
        """Takes the symbolic axes of the inputs, and the scalars.

        `declare` makes an input of a scalar that does not follow from simpler sizes.
        """
        given: list[tuple[torch.SymInt, TensorValue | None, int]] = list(axes)
        given += [(traced, None, 0) for traced in scalars]
        for traced, x, axis in sorted(
            given, key=lambda g: _count_parts(g[0].node.expr)
        ):
            expr = traced.node.expr
            size = self.find(expr)
            if size is None:
                size = self._known[expr] = declare(expr) if x is None else x.size(axis)
            elif x is not None:
                builder.share_size(x, axis, size)
            most = traced.node.shape_env.bound_sympy(expr).upper
            if not isinstance(size, int) and most <= LARGEST_LIMIT:
                builder.limit_size(size, int(most))
