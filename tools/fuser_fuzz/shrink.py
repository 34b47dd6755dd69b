# The smaller cases that may fail as a given one does.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fuser import DataType

from fuser_fuzz.case import (
    Array,
    Case,
    Node,
    Output,
    Ref,
    ScalarInput,
    Step,
    TensorInput,
)
from fuser_fuzz.estimate import Estimate
from fuser_fuzz.reference import INVALID, Evaluation


def _without(items: tuple[Any, ...], position: int) -> tuple[Any, ...]:
    return items[:position] + items[position + 1 :]


def _substitute(case: Case, old: Ref, new: Ref | int) -> Case:
    def swap(x: Any) -> Any:
        return new if x == old else x

    outputs = tuple(out._replace(ref=swap(out.ref)) for out in case.outputs)
    case = case.with_nodes(lambda n: n.map(swap) if isinstance(n, Step) else n)
    return replace(case, outputs=outputs)


def _fewer_parts(case: Case) -> Iterator[Case]:
    if case.schedule or case.is_generic or case.chip != Case.chip:
        yield replace(case, schedule=(), is_generic=False, chip=Case.chip)
    if case.misfit:
        yield replace(case, misfit=None)
    if case.calls > 1:
        yield from map(case.only, range(case.calls))
    for position in reversed(range(len(case.schedule))):
        yield replace(case, schedule=_without(case.schedule, position))
    for position, output in enumerate(case.outputs):
        others = _without(case.outputs, position)
        if others:
            yield replace(case, outputs=others)
        if output.alias or output.stride_order:
            yield replace(case, outputs=(*others, Output(output.ref)))


def _fewer_ops(case: Case) -> Iterator[Case]:
    """Ends the graph at a result, or swaps that for an operand, a number or an input."""
    calls = [Evaluation.of(case, call) for call in range(case.calls)]
    steps = {n: node for n, node in case.nodes.items() if isinstance(node, Step)}
    outputs = [out.ref for out in case.outputs]
    read = dict.fromkeys(ref for step in steps.values() for ref in step.refs())
    for ref in (*reversed(read), *outputs):
        values: list[Estimate] = [call[ref] for call in calls]
        if values[0].is_scalar:
            if len({x.value.item() for x in values}) == 1:
                yield _substitute(case, ref, values[0].value.item())
            continue
        if ref.node not in steps:
            continue
        if ref not in outputs:
            yield replace(case, outputs=(Output(ref),))
            arrays = tuple(Array(x.shape, "whole", ref.node * 2) for x in values)
            ones = [
                a
                for a, n in enumerate(zip(*(x.shape for x in values)))
                if set(n) == {1}
            ]
            fresh = TensorInput(values[0].dtype, arrays, frozenset(ones))
            number = max(case.nodes) + 1
            grown = replace(case, nodes={number: fresh, **case.nodes})
            yield _substitute(grown, ref, Ref(number))
        for operand in steps[ref.node].refs():
            if not calls[0][operand].is_scalar:
                yield _substitute(case, ref, operand)


def _resized(case: Case, old: int, new: int) -> Case:
    def swap(x: Any) -> Any:
        return new if type(x) is int and x == old else x

    def resize(node: Node) -> Node:
        if isinstance(node, Step):
            # A smaller number may be an axis.
            return node.map(swap) if old > 5 else node
        if isinstance(node, ScalarInput):
            return replace(node, calls=tuple(map(swap, node.calls)))
        calls = (
            a._replace(shape=tuple(map(swap, a.shape)), values=swap(a.values))
            for a in node.calls
        )
        return replace(node, calls=tuple(calls))

    return case.with_nodes(resize)


def _simpler_inputs(case: Case) -> Iterator[Case]:
    tensors = {n: x for n, x in case.nodes.items() if isinstance(x, TensorInput)}
    sizes = {n for x in tensors.values() for array in x.calls for n in array.shape}
    for size in sorted(sizes, reverse=True):
        for smaller in sorted({2, size // 16, size // 2, size - 1}):
            if 2 <= smaller < size:
                yield _resized(case, size, smaller)
    for number, x in tensors.items():
        options = [replace(x, calls=tuple(a._replace(layout=None) for a in x.calls))]
        if isinstance(x.calls[0].values, str):
            calls = tuple(a._replace(values="whole") for a in x.calls)
            options += [replace(x, calls=calls), replace(x, dtype=DataType.Float)]
        for simpler in options:
            if simpler != x:
                yield replace(case, nodes={**case.nodes, number: simpler})


def candidates(case: Case) -> Iterator[Case]:
    for stage in (_fewer_parts, _fewer_ops, _simpler_inputs):
        with contextlib.suppress(*INVALID):
            yield from map(Case.pruned, stage(case))
