# Spares a backward pass the zeros of the outputs that its loss does not use.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A language model returns its logits beside its loss. Autograd would fill a tensor as
large with zeros, for the backward graph to read and add. Here it gives `None`, and the
graph gets one zero with strides of 0."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_symbols

from fuser._private.torch_backend.nodes import is_plain, value_of
from fuser._private.torch_backend.registry import VIEWS

Boxed = Callable[[list[Any]], Any]


def _is_static_and_plain(x: Any) -> bool:
    is_plain_tensor = type(x) is FakeTensor and is_plain(x)
    return not free_symbols(x) and (is_plain_tensor or not torch.is_tensor(x))


def without_zeros(run: Callable[..., Any], graph: fx.Graph) -> Callable[..., Any]:
    """Wraps the compiled form of Dynamo's graph, if that gives a loss and more."""
    inputs, outputs = (
        [node.meta.get("example_value") for node in nodes]
        for nodes in (graph.find_nodes(op="placeholder"), graph.output_node().args[0])
    )
    wanted = [x for x in outputs if torch.is_tensor(x) and x.requires_grad]
    losses = [x for x in wanted if not x.ndim and x._base is None]
    values = (x for x in (*inputs, *outputs) if isinstance(x, torch.Tensor))
    if (
        not 0 < len(losses) < len(wanted)
        or not all(map(_is_static_and_plain, values))
        # That would trace the backward graph itself, and so hand it the `None`.
        or torch._dynamo.config.compiled_autograd
    ):
        return run
    place = next(n for n, x in enumerate(outputs) if x is losses[0])

    @functools.wraps(run)
    def call(*args: Any) -> Any:
        results = run(*args)
        node = results[place].grad_fn
        if type(node).__name__ == "CompiledFunctionBackward":
            node.set_materialize_grads(False)
        return results

    return call


def _is_only_added(node: fx.Node) -> bool:
    """Whether a fusion reads it, which takes any strides."""
    return all(
        _is_only_added(x)
        if x.target in VIEWS
        else x.target is torch.ops.aten.add.Tensor
        for x in node.users
    )


def _zeros(x: torch.Tensor, repeats: bool) -> Callable[[], torch.Tensor]:
    shape, strides, options = (
        x.shape,
        x.stride(),
        {"dtype": x.dtype, "device": x.device},
    )
    if repeats:
        return lambda: torch.zeros((), **options).expand(shape)
    return lambda: torch.empty_strided(shape, strides, **options).zero_()


def find_zeros(graph: fx.Graph, device_type: str) -> dict[int, Callable[[], Any]]:
    """What makes each of a backward graph's tangents, by its place among the inputs."""
    return {
        place: _zeros(x, x.device.type == device_type and _is_only_added(node))
        for place, node in enumerate(graph.find_nodes(op="placeholder"))
        if node.name.startswith("tangents")
        and torch.is_tensor(x := value_of(node))
        and not free_symbols(x)
    }


def with_zeros(run: Boxed, zeros: dict[int, Callable[[], Any]]) -> Boxed:
    def call(inputs: list[Any]) -> Any:
        for place, make in zeros.items():
            if inputs[place] is None:
                inputs[place] = make()
        return run(inputs)

    return call if zeros else run
