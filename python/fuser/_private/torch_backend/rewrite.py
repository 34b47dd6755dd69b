# Replaces each group of nodes in an FX graph by a call to its fusion.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from fuser._private.definition import FusionDefinition
from fuser._private.torch_backend import partition
from fuser._private.torch_backend.fusion import UPDATE, Fusion, obstacle, tensors_of
from fuser._private.torch_backend.lowerings import VIEWS


@dataclasses.dataclass
class Report:
    """What became of one graph. Views, which cost no kernel, are not listed."""

    #: "forward", "backward" or "inference".
    kind: str
    fusions: list[FusionDefinition]
    #: The op of each node that is in a fusion.
    fused: list[Any]
    #: The op of each node that PyTorch runs, and why.
    left: list[tuple[Any, str]]

    def __str__(self) -> str:
        head = (
            f"fuser: {self.kind} graph: {len(self.fused)} ops in {len(self.fusions)} "
            f"fusions, {len(self.left)} left to PyTorch"
        )
        counts = collections.Counter(self.left).most_common()
        return "\n".join([head, *(f"  {n} x {op}: {why}" for (op, why), n in counts)])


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


def rewrite(
    module: fx.GraphModule, kind: str, device_type: str
) -> tuple[Callable[[list[Any]], Any], Report]:
    """A function that empties its list of inputs, so that each is freed early."""
    old = module.graph
    calls = [node for node in old.nodes if node.op == "call_function"]
    obstacles = {
        node: None if node.target is operator.getitem else obstacle(node, device_type)
        for node in calls
    }
    before = partition.find_dependencies(old)
    supported = {node for node, why in obstacles.items() if why is None}
    groups = partition.find_groups(old, supported, before)
    report = Report(
        kind,
        fusions=[],
        fused=[n.target for group in groups for n in group if not _is_bookkeeping(n)],
        left=[
            (n.target, why)
            for n, why in obstacles.items()
            if why and not _is_bookkeeping(n)
        ],
    )

    new = fx.Graph()
    inputs = new.placeholder("inputs")
    placeholders = old.find_nodes(op="placeholder")
    copies = {
        node: new.call_function(operator.getitem, (inputs, number))
        for number, node in enumerate(placeholders)
    }
    new.call_method("clear", (inputs,))
    for unit in partition.in_order(old, groups, before):
        if isinstance(unit, fx.Node):
            if unit.op not in ("placeholder", "output"):
                copies[unit] = new.node_copy(unit, copies.__getitem__)
            continue
        outputs, views = _boundary(unit)
        fusion = Fusion(unit, outputs)
        function = fusion.function(f"fusion_{len(report.fusions)}")
        report.fusions.append(fusion.definition)
        call = new.call_function(function, tuple(copies[x] for x in fusion.arguments))
        for number, node in enumerate(outputs):
            copies[node] = new.call_function(operator.getitem, (call, number))
        for node in views:
            copies[node] = new.node_copy(node, copies.__getitem__)
        copies.update((n, copies[n.args[0]]) for n in unit if n.target is UPDATE)
    new.node_copy(old.find_nodes(op="output")[0], copies.__getitem__)
    forward = fx.GraphModule(module, new).forward
    return lambda inputs: forward(inputs), report
