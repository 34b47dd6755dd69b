# Replaces each group of nodes in an FX graph by a call to its fusion.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import fx

from fuser._private import pass_context
from fuser._private.errors import FuserError
from fuser._private.torch_backend import (
    attention,
    batches,
    effects,
    in_place,
    layouts,
    matmuls,
    mutating_ops,
    partition,
    products,
    repeats,
    simplify,
    symbols,
    thresholds,
)
from fuser._private.torch_backend.fusion import Fusion, obstacle, structure
from fuser._private.torch_backend.nodes import UPDATE, tensors_of
from fuser._private.torch_backend.registry import VIEWS
from fuser._private.torch_backend.report import Report

aten = torch.ops.aten
# The same ops through bindings that take half the host's time.
_QUICKER = {
    aten.addmm.default: torch.addmm,
    aten.bmm.default: torch.bmm,
    aten.mm.default: torch.mm,
    aten.permute.default: torch.permute,
    aten.t.default: torch.t,
    aten.unsqueeze.default: torch.unsqueeze,
    aten.view.default: torch.Tensor.view,
}


def _is_bookkeeping(node: fx.Node) -> bool:
    is_view = node.target in VIEWS or getattr(node.target, "is_view", False)
    return is_view or node.target is operator.getitem or not tensors_of(node)


def _boundary(group: Sequence[fx.Node]) -> tuple[list[fx.Node], list[fx.Node]]:
    """The nodes that the fusion must give, and the views of them that are read."""
    inside, exposed = set(group), set()
    for node in reversed(group):
        if any(
            x not in inside or x.target in VIEWS and x in exposed for x in node.users
        ):
            exposed.add(node)
    visible = [node for node in group if node in exposed and node.target is not UPDATE]
    return (
        [node for node in visible if node.target not in VIEWS],
        [node for node in visible if node.target in VIEWS],
    )


def _compile_all(fusions: Collection[Fusion]) -> None:
    """Compiles for the traced inputs in parallel, where calls would take turns."""

    def prepare(fusion: Fusion, examples: list[Any]) -> None:
        # The call will raise it again, with the user's stack.
        with contextlib.suppress(FuserError):
            fusion.program.prepare(examples, fusion.device.index)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        largest_first = sorted(fusions, key=lambda f: -len(f.definition.mlir()))
        tasks = [
            pool.submit(prepare, fusion, examples)
            for fusion in largest_first
            if (examples := fusion.examples()) is not None
        ]
    for task in tasks:
        task.result()


def _draw_seeds(count: int, device: torch.device) -> Sequence[torch.Tensor]:
    return torch.randint(2**63 - 1, (count,), device=device).unbind()


class _Caller:
    """Builds the graph that calls the fusions."""

    def __init__(self, old: fx.Graph, precise: bool, is_invariant: bool) -> None:
        self._options = precise, is_invariant
        self.graph = fx.Graph()
        #: The fusion of each structure, and that of each call.
        self.distinct: dict[Hashable, Fusion] = {}
        self.called: list[Fusion] = []
        # One launch draws the seeds of all the fusions on a device.
        self._seeds: dict[torch.device, fx.Node] = {}
        inputs = self.graph.placeholder("inputs")
        self._copies = {
            node: self._item(inputs, number)
            for number, node in enumerate(old.find_nodes(op="placeholder"))
        }
        self.graph.call_method("clear", (inputs,))

    def _item(self, items: fx.Node, number: int) -> fx.Node:
        return self.graph.call_function(operator.getitem, (items, number))

    def _seed(self, device: torch.device) -> fx.Node:
        if device not in self._seeds:
            self._seeds[device] = self.graph.call_function(_draw_seeds, (0, device))
        seeds = self._seeds[device]
        seeds.update_arg(0, seeds.args[0] + 1)
        return self._item(seeds, seeds.args[0] - 1)

    def copy(self, node: fx.Node) -> None:
        copy = self._copies[node] = self.graph.node_copy(node, self._copies.__getitem__)
        copy.target = _QUICKER.get(copy.target, copy.target)
        if effects.is_barrier(node):
            copy.target = effects.ON_ONE_STREAM.get(str(node.target), node.target)
            # It may change the stream, or the generator's state.
            self._seeds.clear()

    def call(self, group: list[fx.Node]) -> None:
        outputs, views = _boundary(group)
        key = structure(group, outputs)
        if key not in self.distinct:
            self.distinct[key] = Fusion(group, outputs, *self._options)
        fusion = self.distinct[key]
        self.called.append(fusion)

        copies = self._copies
        arguments = [copies[x] for x in fusion.arguments_of(group)]
        if fusion.is_random:
            arguments.append(self._seed(fusion.device))
        call = self.graph.call_function(fusion.function, tuple(arguments))
        copies.update((node, self._item(call, n)) for n, node in enumerate(outputs))
        for node in views:
            self.copy(node)
        copies.update((n, copies[n.args[0]]) for n in group if n.target is UPDATE)


def _simplify(graph: fx.Graph, kind: str, device_type: str, is_invariant: bool) -> None:
    symbols.derive_from_inputs(graph)
    if kind != "backward":
        thresholds.replace_sorts(graph, device_type)
    effects.restore_updates(graph)
    if kind == "inference":
        simplify.prepare(graph, device_type)
    simplify.skip_idle_views(graph)
    simplify.skip_one_hot_sums(graph)
    if not is_invariant:
        products.take_short_sums(graph, device_type)
    if kind == "inference" and not is_invariant:
        matmuls.fold_single_rows(graph, device_type)
    if kind != "backward":
        # These may add guards, for which a backward graph is too late.
        attention.take_few_queries(graph, device_type, is_invariant)
        take = products.take_all if is_invariant else products.take_few_rows
        take(graph, device_type)
        products.separate(graph)
        in_place.guard_short_lists(graph)
    if kind == "inference":
        matmuls.copy_small_parts(graph, device_type)
        matmuls.pad_to_alignment(graph, device_type)
        # A forward graph also returns what it saves, which must not change later.
        layouts.return_updated_inputs(graph)
    if kind == "backward":
        matmuls.free_activations_first(graph)
    in_place.shrink_updates(graph, device_type)
    mutating_ops.spare_copies(graph)


def rewrite(
    module: fx.GraphModule,
    kind: str,
    device_type: str,
    precise: bool,
    is_invariant: bool,
) -> tuple[Callable[[list[Any]], Any], Report]:
    """A function that empties its list of inputs, so that each is freed early."""
    graph = module.graph
    _simplify(graph, kind, device_type, is_invariant)

    known: dict[Hashable, str | None] = {}
    obstacles = {
        n: None if n.target is operator.getitem else obstacle(n, device_type, known)
        for n in graph.nodes
        if n.op == "call_function"
    }
    for node in layouts.find_unfusable(graph):
        obstacles[node] = obstacles[node] or "its result keeps its operand's storage"
    supported = {node for node, why in obstacles.items() if why is None}
    before = partition.find_dependencies(graph, supported)
    groups = partition.find_groups(graph, supported, before)
    if copies := repeats.repeat_cheap_ops(graph, groups):
        supported.update(copies)
        before = partition.find_dependencies(graph, supported)
        groups = partition.find_groups(graph, supported, before)
    groups = batches.gather(graph, groups, before, frees_inputs=kind == "backward")

    caller = _Caller(graph, precise, is_invariant)
    for unit in partition.in_order(graph, groups, before):
        if not isinstance(unit, fx.Node):
            caller.call(unit)
        elif unit.op not in ("placeholder", "output"):
            caller.copy(unit)
    caller.copy(graph.output_node())
    # A context of the user's does not reach other threads.
    if not pass_context.is_entered():
        _compile_all(caller.distinct.values())

    report = Report(
        kind,
        called=caller.called,
        fused=[n.target for group in groups for n in group if not _is_bookkeeping(n)],
        left=[
            (n.target, why)
            for n, why in obstacles.items()
            if why and not _is_bookkeeping(n)
        ],
    )
    forward = fx.GraphModule(module, caller.graph).forward
    return lambda inputs: forward(inputs), report
