# Bit casts, and the types that a fusion holds only as bytes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""PyTorch has no arithmetic on the types of block-scaled formats. It only moves them,
views them as other types, and converts e8m0. A fusion does the same with their bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from fuser._private.torch_backend.nodes import tensors_of
from fuser._private.torch_backend.registry import (
    OPAQUE,
    VIEWS,
    Context,
    lowers,
    stored_type,
)

aten = torch.ops.aten
_E8M0 = getattr(torch, "float8_e8m0fnu", None)
_CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_MOVES = """
cat clone copy copy_ flip gather index index_select new_zeros repeat roll select_scatter
slice_scatter zeros zeros_like
"""


@lowers("view.dtype", VIEWS)
def _view_as(c: Context, x: Any, dtype: torch.dtype) -> Any:
    return c.ops.bitcast(x, c.dtype)


@lowers("_to_copy prims::convert_element_type")
def _convert(c: Context, x: Any, *args: Any, **kwargs: Any) -> Any:
    old, new = getattr(c.traced[0], "dtype", None), c.result.dtype
    if old is not new and _E8M0 is not None:
        x = c.ops.from_e8m0(x) if old is _E8M0 else x
        x = c.ops.to_e8m0(x) if new is _E8M0 else x
    return c.convert(x)


def obstacle(node: fx.Node) -> str | None:
    """Why the bytes of its opaque tensors cannot stand for them, if they cannot."""
    types = {x.dtype for n in (node, *node.all_input_nodes) for x in tensors_of(n)}
    opaque = types & OPAQUE
    if not opaque or node.target in VIEWS:
        return None
    name = node.target.overloadpacket.__name__
    if node.target in _CASTS:
        is_fine = len(types) == 1 or opaque == {_E8M0}
    elif name == "constant_pad_nd":
        is_fine = not any(node.args[2:])
    else:
        indices = {torch.int32, torch.int64} if "copy" not in name else set()
        is_fine = name in _MOVES.split() and len(types - indices) == 1
    return None if is_fine else f"Fuser only moves tensors of {opaque.pop()}"


def on_bytes(
    function: Callable[..., list[Any]],
    arguments: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
) -> Callable[..., list[Any]]:
    """Lets a fusion take and give the opaque tensors whose bytes it works on."""

    def find(nodes: Sequence[fx.Node]) -> dict[int, torch.dtype]:
        types = ((n, x.dtype) for n, node in enumerate(nodes) for x in tensors_of(node))
        return {number: dtype for number, dtype in types if dtype in OPAQUE}

    taken, given = find(arguments), find(outputs)

    def fusion(*values: Any) -> list[Any]:
        stored = list(values)
        for number, dtype in taken.items():
            stored[number] = stored[number].view(stored_type(dtype))
        results = function(*stored)
        for number, dtype in given.items():
            results[number] = results[number].view(dtype)
        return results

    return fusion if taken or given else function
