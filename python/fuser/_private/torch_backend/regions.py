# The higher-order ops, whose operands include graphs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Control flow calls its graphs on whole tensors, so each is fused as any graph is.
Flexible attention and associative scans instead put theirs inside a kernel, which only
Inductor writes. Eager PyTorch would build the whole matrix of scores."""

from __future__ import annotations

import logging
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from fuser._private.torch_backend import constants
from fuser._private.torch_backend.nodes import value_of
from fuser._private.torch_backend.report import Report
from fuser._private.torch_backend.rewrite import rewrite

Boxed = Callable[[list[Any]], Any]
_CONTROL_FLOW = """
cond invoke_subgraph map_impl scan switch while_loop while_loop_stack_output
"""
_TEMPLATES = "associative_scan flex_attention flex_attention_backward"
_log = logging.getLogger("fuser")


def _find(graph: fx.Graph, names: str) -> list[fx.Node]:
    return [
        node
        for node in graph.nodes
        if isinstance(node.target, torch._ops.HigherOrderOperator)
        and node.target.name() in names.split()
    ]


def _is_graph(module: fx.GraphModule, node: fx.Node) -> bool:
    return node.op == "get_attr" and isinstance(
        operator.attrgetter(node.target)(module), fx.GraphModule
    )


class _Fused(torch.nn.Module):  # type: ignore[misc]
    """Stands for a graph, which stays its child for those who inspect the module."""

    def __init__(self, traced: fx.GraphModule, run: Boxed) -> None:
        super().__init__()
        self.traced, self._run = traced, run

    def forward(self, *inputs: Any) -> Any:
        return self._run(list(inputs))


def _items(node: fx.Node) -> Iterator[fx.Node]:
    """The ops that take a node's results apart, each before those that it feeds."""
    for user in node.users:
        if user.target is operator.getitem:
            yield user
            yield from _items(user)


def _compile_with_inductor(
    module: fx.GraphModule, node: fx.Node, inputs: list[fx.Node], results: list[fx.Node]
) -> Callable[..., Any]:
    # It takes long to import, and most graphs do not need it.
    from torch._inductor.compile_fx import compile_fx

    graph, copies = fx.Graph(), {}
    for x in inputs:
        copies[x] = graph.placeholder(x.name)
        copies[x].meta["val"] = value_of(x)
    for x in (*node.all_input_nodes, node, *_items(node)):
        if x not in copies:
            copies[x] = graph.node_copy(x, copies.__getitem__)
    graph.output(tuple(copies[x] for x in results))

    examples = [value_of(x) for x in inputs]
    # The outer context describes the outer graph's inputs, but its sizes are shared.
    context = torch._guards.TracingContext(torch._guards.detect_fake_mode(examples))
    with torch._guards.tracing(context), torch.no_grad():
        return compile_fx(fx.GraphModule(module, graph), examples)


def _hand_to_inductor(module: fx.GraphModule, node: fx.Node) -> Callable[..., Any]:
    """Replaces the node by a call of the function that this returns."""
    graph = module.graph
    inputs = [x for x in node.all_input_nodes if not _is_graph(module, x)]
    # A size such as `(n + 127) // 128` does not tell Inductor what `n` is.
    symbols = free_symbols([value_of(x) for x in inputs])
    inputs += [
        x
        for x in graph.find_nodes(op="placeholder")
        if isinstance(value_of(x), torch.SymInt)
        and value_of(x).node.expr in symbols
        and x not in inputs
    ]
    items = list(_items(node))
    results = [x for x in items if not set(x.users) <= set(items)]
    compiled = _compile_with_inductor(module, node, inputs, results)

    def inductor_kernel(*arguments: Any) -> Any:
        return compiled(*arguments)

    with graph.inserting_before(node):
        call = graph.call_function(inductor_kernel, tuple(inputs))
        call.meta["val"] = [value_of(x) for x in results]
        for number, old in enumerate(results):
            new = graph.call_function(operator.getitem, (call, number))
            old.replace_all_uses_with(new, propagate_meta=True)
    for old in (*reversed(items), node):
        graph.erase_node(old)
    return inductor_kernel


def compile_graph(
    module: fx.GraphModule, kind: str, device_type: str, *options: bool
) -> tuple[Boxed, Report]:
    """`rewrite`, for a graph and the graphs inside it, with one report for all."""
    constants.inline(module, device_type)
    inner: list[Report] = []
    for node in _find(module.graph, _CONTROL_FLOW):
        for x in node.all_input_nodes:
            if _is_graph(module, x):
                body = module.get_submodule(x.target)
                run, report = compile_graph(body, "inference", device_type, *options)
                module.add_submodule(x.target, _Fused(body, run))
                inner.append(report)

    handed = {}
    for node in _find(module.graph, _TEMPLATES):
        try:
            handed[_hand_to_inductor(module, node)] = node.target, "Inductor fuses it"
        except Exception as error:  # noqa: BLE001
            _log.warning("%s runs unfused, as Inductor failed: %s", node.target, error)

    run, report = rewrite(module, kind, device_type, *options)
    report.left = [handed.get(op, (op, why)) for op, why in report.left]
    for part in inner:
        report.called += part.called
        report.fused += part.fused
        report.left += part.left
    return run, report
