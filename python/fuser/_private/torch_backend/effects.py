# The ops that nothing may move across.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""An op that waits for an event names no tensor, yet every later read depends on it.
Nothing says what an op from outside ATen touches, so each divides its graph in two."""

from __future__ import annotations

import importlib
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor

from fuser._private.torch_backend.nodes import (
    UPDATE,
    is_plain,
    may_alias_input,
    number_nodes,
)

_PURE_NAMESPACES = ("aten", "fuser", "prims")
_ATEN_EFFECTS = ("aten::_print", "aten::record_stream")
_STREAM_METHODS = ("query", "record_event", "synchronize", "wait_event", "wait_stream")


def is_barrier(node: fx.Node) -> bool:
    op = node.target
    if isinstance(op, torch._ops.OpOverload):
        return op.namespace not in _PURE_NAMESPACES or op._schema.name in _ATEN_EFFECTS
    return isinstance(op, torch._ops.HigherOrderOperator)


def is_random(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def restore_updates(graph: fx.Graph) -> None:
    """Moves each update of an input back before the barriers that followed it.

    Tracing puts the updates last, which is too late for an event that announces them.
    """
    place = number_nodes(graph)
    barriers = list(filter(is_barrier, graph.nodes))
    if not barriers:
        return

    def last_use(x: fx.Node, update: fx.Node) -> int:
        users = (user for user in x.users if user is not update)
        uses = (last_use(y, update) if may_alias_input(y) else place[y] for y in users)
        return max([place[x], *uses])

    for update in graph.find_nodes(op="call_function", target=UPDATE):
        target, source = update.args[:2]
        ready = max(last_use(target, update), place[source])
        if crossed := [x for x in barriers if ready < place[x] < place[update]]:
            crossed[0].prepend(update)


def _updates_dynamic_overlap(graph: fx.Graph, inputs: Sequence[Any]) -> bool:
    """Whether Dynamo's graph has symbolic sizes, and updates an input that overlaps
    another. AOTAutograd merges such inputs, and then confuses the sizes."""
    traced = [
        node.meta.get("example_value") for node in graph.find_nodes(op="placeholder")
    ]
    if not any(isinstance(x, torch.SymInt) for x in traced):
        return False
    # PyTorch 2.8 does not count these among a traced tensor's versions.
    assigned = {
        node.args[0].meta["example_value"].untyped_storage()
        for node in graph.find_nodes(op="call_function", target=operator.setitem)
        if isinstance(node.args[0].meta.get("example_value"), FakeTensor)
    }
    sharers = defaultdict(list)
    for fake, real in zip(traced, inputs):
        if isinstance(fake, FakeTensor) and is_plain(fake) and not fake.is_inference():
            sharers[fake.untyped_storage()].append((real, fake._version))
    return any(
        torch._C._dynamo.guards.compute_overlapping_tensors(
            [real for real, _ in group], symbolic=False
        )
        for storage, group in sharers.items()
        if len(group) > 1 and (storage in assigned or any(v for _, v in group))
    )


def describe_untraceable(graph: fx.Graph, inputs: Sequence[Any]) -> str | None:
    """Says what Dynamo's graph is, if AOTAutograd would change its meaning."""
    for node in graph.nodes:
        # It would call a stream's method only once.
        if node.op == "call_method" and node.target in _STREAM_METHODS:
            return f"a graph that calls {node.target}()"
    if _updates_dynamic_overlap(graph, inputs):
        return "a dynamic graph that updates overlapping inputs"
    return None


def _object(index: int) -> Any:
    objects = importlib.import_module("torch._dynamo.graph_bytecode_inputs")
    return objects.get_external_object_by_index(index)


def _mark_current_stream() -> torch.Event:
    return torch.accelerator.current_stream().record_event()


def _wait_event(event_index: int, stream_index: int) -> None:
    event = _object(event_index)
    event.wait()
    with _object(stream_index):
        event.wait()


def _record_event(event_index: int, stream_index: int) -> None:
    reached = _mark_current_stream()
    with _object(stream_index):
        reached.wait()
        _object(event_index).record()


def among_streams(run: Callable[..., Any], graph: fx.Graph) -> Callable[..., Any]:
    """Orders a call after the earlier work, and before the later work, of each stream
    that the traced function entered. Dynamo's graph only notes those streams."""
    indices = {node.meta.get("custom", {}).get("stream") for node in graph.nodes}
    indices.discard(None)
    if not indices or not torch.accelerator.is_available():
        return run

    def call(*args: Any) -> Any:
        streams = list(map(_object, indices))
        for stream in streams:
            with stream:
                reached = _mark_current_stream()
            reached.wait()
        results = run(*args)
        reached = _mark_current_stream()
        for stream in streams:
            with stream:
                reached.wait()
        return results

    return call


#: A graph runs on the caller's stream, so that one too must take part in what the
#: traced function did with events on other streams.
ON_ONE_STREAM: dict[str, Callable[..., None]] = {
    "streams.record_event.default": _record_event,
    "streams.wait_event.default": _wait_event,
}
