# Replays compiled graphs through PyTorch's trees of CUDA graphs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
import importlib
import logging
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fuser._private.torch_backend import effects

Boxed = Callable[[list[Any]], Any]
_TREES = "torch._inductor.cudagraph_trees"
# Control flow reads its condition back, and an effect must happen at every call.
_ON_THE_HOST = ("cond", "switch", "while_loop", "with_effects")
_log = logging.getLogger("fuser")


def _find_uncapturable(module: fx.GraphModule) -> fx.Node | None:
    """A replay takes no decision on the host, and sees no event from outside."""
    from torch._inductor import utils

    for inner in module.modules():
        if not isinstance(inner, fx.GraphModule):
            continue
        if node := utils.get_first_incompatible_cudagraph_node(inner):
            return node
        for node in inner.graph.nodes:
            if isinstance(node.target, torch._ops.HigherOrderOperator):
                if node.target.name().startswith(_ON_THE_HOST):
                    return node
            elif getattr(node.target, "namespace", None) == "streams":
                return node
    return None


def _find_devices(graph: fx.Graph) -> set[torch.device]:
    """Those that a run uses. A constant number on the host goes into the kernels."""
    devices: set[torch.device] = set()
    constants: set[fx.Node] = set()
    for node in graph.nodes:
        x = node.meta.get("val")
        if not isinstance(x, torch.Tensor) or x.is_meta or not node.users:
            continue
        if (
            x.is_cpu
            and not x.ndim
            and node.op != "placeholder"
            and not effects.is_random(node)
            and constants.issuperset(node.all_input_nodes)
            and graph.output_node() not in node.users
        ):
            constants.add(node)
        else:
            devices.add(x.device)
    return devices


@dataclasses.dataclass
class _Replayed:
    """Joins the trees at its first call, so that until then it can be pickled."""

    run: Boxed
    static: list[int]
    options: dict[str, Any]
    replay: Boxed | None = None

    def __call__(self, inputs: list[Any]) -> Any:
        if self.replay is None:
            record = importlib.import_module(_TREES).cudagraphify_impl
            self.replay = record(self.run, inputs, self.static, **self.options)
        assert self.replay
        return self.replay(inputs)


class Recorder:
    """Wraps one forward graph and its backward graph, which share a memory pool."""

    def __init__(self) -> None:
        self._device: int | None = None

    def wrap(self, run: Boxed, kind: str, module: fx.GraphModule) -> Boxed:
        # These take long to import, and only this mode needs them.
        from torch._dynamo.backends import cudagraphs
        from torch._inductor import cudagraph_utils, utils

        is_backward = kind == "backward"
        if is_backward and self._device is None:
            return run
        devices, reason = _find_devices(module.graph), None
        if [device.type for device in devices] != ["cuda"]:
            reason = f"it uses {' and '.join(sorted(map(str, devices))) or 'no GPU'}"
        if node := _find_uncapturable(module):
            reason = f"{node.target} cannot be captured"
        if reason:
            _log.warning("the %s graph runs without CUDA graphs: %s", kind, reason)
            return self._uncaptured_backward(run) if is_backward else run

        # Parameters, and what the forward graph saved, stay at one address.
        context = torch._guards.TracingContext.try_get()
        if is_backward:
            static = list(range(utils.count_tangents(module)))
        else:
            metadata = context.fw_metadata if context else None
            static = list(metadata.static_input_indices) if metadata else []
        self._device = devices.pop().index
        options = {
            "device_index": self._device,
            "is_backward": is_backward,
            "is_inference": kind == "inference",
            "stack_traces": cudagraphs.get_stack_traces(module),
            "placeholders": tuple(cudagraph_utils.get_placeholder_info(module.graph)),
            "mutated_input_idxs": tuple(cudagraphs.find_input_mutations(module.graph)),
        }
        return _Replayed(run, static, options)

    def _uncaptured_backward(self, run: Boxed) -> Boxed:
        def backward(inputs: list[Any]) -> Any:
            # The trees wait for a backward pass before they reuse the forward's memory.
            trees = importlib.import_module(_TREES)
            if manager := trees.get_manager(self._device, create_if_none_exists=False):
                manager.set_to_running_backward()
            return run(inputs)

        return backward


def reset() -> None:
    if trees := sys.modules.get(_TREES):
        trees.reset_cudagraph_trees()
