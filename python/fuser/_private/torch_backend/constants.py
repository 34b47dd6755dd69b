# Turns the single numbers that a graph keeps as tensors into constants of its kernels.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""`torch.tensor(0.5)` is traced as a copy of a tensor that the graph owns. Each call
would copy it, perhaps to the GPU, and no CUDA graph can hold work on the host."""

from __future__ import annotations

import operator

import torch
from torch import fx
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes

from fuser._private.torch_backend.nodes import (
    PYTHON_FLOAT,
    erase_if_unused,
    is_plain,
    tensors_of,
    value_of,
)

aten = torch.ops.aten
_TYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_TYPES |= {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}


def _evaluate(
    module: fx.GraphModule, node: fx.Node, known: dict[fx.Node, torch.Tensor]
) -> torch.Tensor | None:
    """The node's value on the host, if it is a constant without axes."""
    x, source = value_of(node), next(iter(node.all_input_nodes), None)
    if not isinstance(x, torch.Tensor) or x.ndim or not is_plain(x) or not source:
        return None
    if x.dtype not in _TYPES:
        return None
    if node.target is aten.lift_fresh_copy.default and source.op == "get_attr":
        owned = operator.attrgetter(source.target)(module)
        return None if is_fake(owned) else owned.cpu()
    if source not in known:
        return None
    given = known[source]
    if node.target is aten._to_copy.default:
        # The host and the GPU disagree on floats that no integer holds.
        is_safe = x.is_floating_point() or x.dtype is given.dtype
        return given.to(x.dtype) if is_safe else None
    if node.target is aten.view.dtype:
        # A Python float would lose the bits of a NaN.
        return None if given.view(x.dtype).isnan() else given.view(x.dtype)
    return given if node.target is aten.alias.default else None


def _inline(node: fx.Node, number: float, user: fx.Node, device: torch.device) -> None:
    x = value_of(node)
    placement = {"dtype": x.dtype, "device": device}
    with node.graph.inserting_before(user):
        new = node.graph.call_function(aten.scalar_tensor.default, (number,), placement)
    new.meta.update(val=x.new_empty((), device=device), stack_trace=node.stack_trace)
    if x.device != device:
        new.meta[PYTHON_FLOAT] = True
    user.replace_input_with(node, new)


def inline(module: fx.GraphModule, device_type: str) -> None:
    known: dict[fx.Node, torch.Tensor] = {}
    with _disable_current_modes():
        for node in module.graph.nodes:
            if (value := _evaluate(module, node, known)) is not None:
                known[node] = value
        numbers = {node: value.item() for node, value in known.items()}
    for node, number in reversed(numbers.items()):
        for user in list(node.users):
            # Only these take a tensor on the host beside those on a GPU.
            is_pointwise = torch.Tag.pointwise in getattr(user.target, "tags", ())
            is_put = user.target is aten.index_put.default and node not in user.args[1]
            if is_pointwise or is_put or user.target is aten.copy.default:
                device = tensors_of(user)[0].device
                if device.type == device_type:
                    _inline(node, number, user, device)
        sources = node.all_input_nodes
        erase_if_unused(node)
        for source in sources:
            if source.op == "get_attr" and not source.users:
                module.graph.erase_node(source)
