# What tracing left on the nodes of an FX graph, and new nodes that have the same.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
import math
import operator
import os
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch.utils.checkpoint import CheckpointPolicy

from fuser._private.location import Location
from fuser._private.torch_backend.registry import VIEWS

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep
# The partitioner reads in these to which pass and which checkpoint a node belongs.
_TAGS = ("partitioner_tag", "recompute", "ac_graph_id")
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
#: The op that overwrites an input.
UPDATE = torch.ops.aten.copy_.default
#: In the `meta` of each piece of a decomposed op whose result is narrow.
IN_NARROW_OP = "fuser_in_narrow_op"
#: In the `meta` of a product or a quotient whose last bits are not promised.
INEXACT = "fuser_inexact"
#: In the `meta` of a tensor that stands for a number which the host passes by value.
PYTHON_FLOAT = "fuser_python_float"


def value_of(node: fx.Node) -> Any:
    """The fake tensors or symbolic number that tracing found."""
    return node.meta.get("val")


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    value = value_of(node)
    values = value if isinstance(value, tuple | list) else [value]
    return [x for x in values if isinstance(x, torch.Tensor)]


def bytes_of(nodes: Iterable[fx.Node]) -> float:
    """By the traced sizes, and with no guard on them."""
    total = 0.0
    for x in (x for node in nodes for x in tensors_of(node)):
        sizes = [n if isinstance(n, int) else n.node.hint for n in x.shape]
        total += math.inf if None in sizes else math.prod(sizes) * x.element_size()
    return total


def writes(node: fx.Node) -> bool:
    """Whether it changes one of its operands."""
    return hasattr(node.target, "_schema") and node.target._schema.is_mutable


def number_nodes(graph: fx.Graph) -> dict[fx.Node, int]:
    """Each node's place in the graph's present order."""
    return {node: number for number, node in enumerate(graph.nodes)}


def may_alias_input(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    is_alias = schema and any(result.alias_info for result in schema.returns)
    return bool(is_alias) or node.target in VIEWS or node.target is operator.getitem


def is_plain(x: torch.Tensor) -> bool:
    """Whether sizes and strides say where its real elements are."""
    return x.layout is torch.strided and not (
        x.is_complex() or x.is_nested or x.is_neg()
    )


def is_narrow(x: torch.Tensor) -> bool:
    """Whether it holds floats of 16 bits or fewer."""
    return x.is_floating_point() and x.element_size() <= 2


def may_be_coarse(node: fx.Node) -> bool:
    """Whether the op that the user called rounds away the error of coarse maths."""
    return IN_NARROW_OP in node.meta or any(map(is_narrow, tensors_of(node)[:1]))


def location_of(node: fx.Node) -> Location:
    return _innermost_user_frame(node.stack_trace or "")


@functools.lru_cache(1024)
def _innermost_user_frame(trace: str) -> Location:
    frames = _FRAME.findall(trace)
    users = [frame for frame in frames if not frame[0].startswith(_TORCH)]
    file, line = (users or frames or [("<torch.compile>", 0)])[-1]
    return Location(file, int(line))


def describe(value: Any) -> Hashable:
    """Equal for traced values that no compiler can tell apart. It adds no guard."""
    if isinstance(value, torch.Tensor):
        numbers = (*value.shape, *value.stride(), value.storage_offset())
        return value.dtype, value.device, describe(numbers)
    if isinstance(value, tuple | list):
        return tuple(x if type(x) is int else describe(x) for x in value)
    return value.node.expr if isinstance(value, SYMBOLIC) else repr(value)


def outside_inputs(nodes: Sequence[fx.Node]) -> list[fx.Node]:
    inside = set(nodes)
    read = (x for node in nodes for x in node.all_input_nodes if x not in inside)
    return list(dict.fromkeys(read))


def is_backward(node: fx.Node) -> bool:
    """Of a node in a joint graph."""
    return node.meta.get("partitioner_tag") == "is_backward"


def is_repeated(meta: Mapping[str, Any]) -> bool:
    """Whether a checkpoint has the backward pass run the op with this `meta` again."""
    policies = CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE
    return meta.get("recompute") in policies


def trace(node: fx.Node) -> Any:
    """The fake tensors that it gives for its present operands."""
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), value_of)
    with enable_python_dispatcher():
        return node.target(*args, **kwargs)


def insert_before(place: fx.Node, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """A new op on tensors, with the source line, the pass and the checkpoint of `place`."""
    with place.graph.inserting_before(place):
        node = place.graph.call_function(target, args, kwargs)
    node.meta.update(val=trace(node), stack_trace=place.stack_trace)
    node.meta.update((key, place.meta[key]) for key in _TAGS if key in place.meta)
    return node


def erase_if_unused(node: fx.Node) -> None:
    """Erases a pure op that nothing reads, and those that only it read."""
    pending = [node]
    while pending:
        node = pending.pop()
        is_op = node.op == "call_function" and not node._erased
        if is_op and not node.users and not node.is_impure():
            pending += node.all_input_nodes
            node.graph.erase_node(node)


def replace(old: fx.Node, new: fx.Node) -> None:
    old.replace_all_uses_with(new)
    erase_if_unused(old)
