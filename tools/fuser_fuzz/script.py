# Writes a case as Python. What the fuzzer runs is this text.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import inspect
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from fuser_fuzz import arrays, data
from fuser_fuzz.case import Case, Node, Ref, ScalarInput, TensorInput
from fuser_fuzz.reference import Evaluation, refused_call

_IMPORTS = """\
from contextlib import suppress
from math import inf, nan

import fuser
from fuser import DataType, MemoryType, ParallelType, ScheduleError, SchedulerType
"""
_GENERIC = """\
fd = fuser.compile(fd.mlir().replace(" {\\n", " attributes {fuser.generic} {\\n", 1))
"""
ACCEPTED = "inputs that do not fit the fusion were accepted"
# Larger arrays go in a file beside the script.
_MAX_INLINE = 64


def _spell(x: Any) -> str:
    if isinstance(x, Ref):
        return f"t{x.node}" + ("" if x.result is None else f"[{x.result}]")
    return f"[{', '.join(map(_spell, x))}]" if isinstance(x, list) else repr(x)


def _expression(node: Node) -> str:
    if isinstance(node, ScalarInput):
        return f"fd.define_scalar({node.dtype})"
    if isinstance(node, TensorInput):
        shape = [
            n if a in node.static else -1 for a, n in enumerate(node.calls[0].shape)
        ]
        is_dense = all(a.layout is None and a.seed % 2 for a in node.calls)
        return f"fd.define_tensor({shape}, {is_dense}, {node.dtype})"
    keywords = (f"{key}={_spell(x)}" for key, x in node.keywords.items())
    return f"fd.ops.{node.op}({', '.join([*map(_spell, node.arguments), *keywords])})"


def statement(primitive: str) -> str:
    return f"with suppress(ScheduleError): {primitive}"


def definition(case: Case) -> str:
    """Leaves the fusion in `fd`."""

    def method(name: str, lines: list[str]) -> str:
        return textwrap.indent("\n    ".join([f"def {name}(fd):", *lines]), "    ")

    lines = [f"t{number} = {_expression(node)}" for number, node in case.nodes.items()]
    for ref, order, alias in case.outputs:
        extra = [x for x in (order, alias) if x]
        lines.append(f"fd.add_output({', '.join(map(_spell, [ref, *extra]))})")
    methods = [method("definition", lines)]
    if case.schedule:
        methods.append(
            method("schedule", ["s = fd.sched", *map(statement, case.schedule)])
        )
    body = "\n\n".join(methods)
    text = f"{_IMPORTS}\n\nclass Fusion(fuser.FusionDefinition):\n{body}\n\n\nfd = Fusion()\n"
    return text + _GENERIC * case.is_generic


def inputs_of(case: Case) -> dict[Ref, TensorInput | ScalarInput]:
    return {
        Ref(number): node
        for number, node in case.nodes.items()
        if isinstance(node, TensorInput | ScalarInput)
    }


def checks_of(case: Case) -> list[tuple[str, int, Ref]]:
    """Where each output is found after a call: in which list, and at what position."""
    inputs = list(inputs_of(case))
    returned = [out.ref for out in case.outputs if not out.alias]
    return [("outputs", position, ref) for position, ref in enumerate(returned)] + [
        ("inputs", inputs.index(out.alias), out.ref)
        for out in case.outputs
        if out.alias
    ]


def write(case: Case, device: str, message: str, path: Path) -> None:
    """A script that needs only Fuser, and fails as the case does."""
    stored: dict[str, Any] = {}

    def array(x: Any) -> str:
        name = x.dtype.name
        dtype = f"np.{name}" if hasattr(np, name) else f"ml_dtypes.{name}"
        if x.size <= _MAX_INLINE and x.dtype.kind != "c":
            numbers = (x if x.dtype.kind in "biu" else x.astype(float)).ravel().tolist()
            shape = "" if x.ndim == 1 else f".reshape({x.shape})"
            return f"np.array({numbers}, {dtype}){shape}"
        key = f"a{len(stored)}"
        stored[key] = np.ascontiguousarray(x).ravel().view(np.uint8)
        return f"stored['{key}'].view({dtype}).reshape({x.shape})"

    def execute(source: Case, call: int, *managers: str) -> list[str]:
        lines = ["", "inputs = ["]
        for node in inputs_of(source).values():
            if isinstance(node, ScalarInput):
                lines.append(f"    {node.calls[call]},")
            else:
                storage, *layout = data.make(node.dtype, node.calls[call])
                lines.append(
                    f"    view({array(storage)}, {str(layout)[1:-1]}, DEVICE),"
                )
        managers += (f"fuser.Simulator(seed={case.seed}, chip={case.chip!r})",)
        options = "" if case.is_generic else ", device=DEVICE"
        return [
            *lines,
            "]",
            f"with {', '.join(managers)}:",
            f"    outputs = fd.execute(inputs{options})",
            "    fuser.synchronize()",
        ]

    lines = []
    may_be_refused = case.schedule and not message.startswith("ScheduleError")
    refusals = ["suppress(ScheduleError)"] if may_be_refused else []
    for call in range(case.calls):
        lines += execute(case, call, *refusals)
        evaluation = Evaluation.of(case, call)
        for among, position, ref in checks_of(case):
            want = evaluation[ref]
            expected = f"{want.dtype.value!r}, {array(want.value)}, {array(want.error)}"
            lines.append(f"    expect({among}[{position}], {expected})")
    if changed := refused_call(case):
        lines += execute(
            changed, 0, "suppress(fuser.InputError, fuser.KernelFault)", *refusals
        )
        lines.append(f"    raise AssertionError({ACCEPTED!r})")

    helpers = inspect.getsource(arrays).partition("from typing")
    parts = [
        textwrap.indent(message, "# ") + "\n",
        definition(case),
        "".join(helpers[1:]),
    ]
    parts.append(f"DEVICE = {device!r}")
    if stored:
        np.savez_compressed(path.with_suffix(".npz"), **stored)
        parts.append("stored = np.load(__file__.removesuffix('.py') + '.npz')")
    path.write_text("\n".join([*parts, *lines, ""]))
