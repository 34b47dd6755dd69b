# Prints a definition, and inputs for it, as Python.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fuser._private import dtypes, frameworks, table
from fuser._private.dtypes import DataType, Kind
from fuser._private.graph import Call, Graph, Traced
from fuser._private.values import Scalar, Tensor, Vector


def _spell(value: Any) -> str:
    if isinstance(value, Tensor | Scalar):
        return value.name
    if isinstance(value, Traced):
        return "combine"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, complex):
        return f"complex({_spell(value.real)}, {_spell(value.imag)})"
    if isinstance(value, str | int | float | DataType | None):
        return repr(value)
    if isinstance(value, Iterable):
        return f"[{', '.join(map(_spell, value))}]"
    return repr(dtypes.from_framework(value))


def _statements(calls: Sequence[Call], indent: str) -> list[str]:
    lines = []
    for result, builder, arguments, _ in calls:
        for x in arguments.values():
            if isinstance(x, Traced):
                lines.append(f"{indent}def {_spell(x)}({_spell(x.parameters)[1:-1]}):")
                lines += _statements(x.calls, indent + "    ")
                lines.append(f"{indent}    return {_spell(x.results)}")
        target = ""
        if isinstance(result, tuple | Vector):
            target = f"[{', '.join(item.name for item in result)}] = "
        elif result is not None:
            target = f"{result.name} = "
        written = (f"{key}={_spell(value)}" for key, value in arguments.items())
        method = table.BUILDERS[builder].method
        lines.append(f"{indent}{target}fd.{method}({', '.join(written)})")
    return lines


def definition(graph: Graph) -> str:
    body = _statements(graph.calls, "    ") or ["    pass"]
    return "\n".join(["def define(fd: FusionDefinition) -> None:", *body]) + "\n"


_NUMPY_MAKER = """
def make(shape, strides, offset, dtype, low=None, high=None):
    size = offset + 1 + sum(max(n - 1, 0) * max(s, 0) for n, s in zip(shape, strides))
    data = rng.standard_normal(size) if low is None else rng.integers(low, high + 1, size)
"""
_NUMPY_VIEW = """    data = data.astype(getattr(ml_dtypes, dtype, dtype))
    steps = [stride * data.itemsize for stride in strides]
    return np.ndarray(shape, data.dtype, data, offset * data.itemsize, steps)
"""
_TORCH_VIEW = """    data = torch.from_numpy(data).to({device!r}, getattr(torch, dtype))
    return data.as_strided(shape, strides, offset)
"""


def _input(x: Any) -> str:
    if not frameworks.is_array(x):
        return _spell(x)
    dtype = dtypes.from_framework(x.dtype)
    shape, strides = list(x.shape), frameworks.element_strides(x)
    # The offset keeps the alignment, and makes room for negative strides.
    offset = x.storage_offset() % 16 if frameworks.framework(x) == "torch" else 0
    offset += sum(max(n - 1, 0) * -min(s, 0) for n, s in zip(shape, strides))
    # Integers keep their range, since they are often indices.
    limits = ""
    if dtypes.kind(dtype) <= Kind.INTEGER and all(shape):
        limits = f", {int(x.min())}, {int(x.max())}"
    return f"make({shape}, {strides}, {offset}, {dtype.value!r}{limits})"


def reproducer(graph: Graph, inputs: Sequence[Any] | None) -> str:
    like = frameworks.representative(inputs or ())
    use_torch = like is not None and frameworks.framework(like) != "numpy"
    lines = [
        "import numpy as np",
        "import torch" if use_torch else "import ml_dtypes",
        "",
    ]
    lines += ["from fuser import DataType, FusionDefinition", "", "", definition(graph)]
    if inputs is not None:
        device = "cpu" if like is None or frameworks.is_on_host(like) else "cuda"
        view = _TORCH_VIEW.format(device=device) if use_torch else _NUMPY_VIEW
        lines += [_NUMPY_MAKER + view]
    flags = {"precise": graph.precise, "batch_invariant": graph.batch_invariant}
    options = ", ".join(f"{name}=True" for name, is_set in flags.items() if is_set)
    lines += ["", f"with FusionDefinition({options}) as fd:", "    define(fd)"]
    if inputs is not None:
        lines += ["", "rng = np.random.default_rng(0)", "inputs = ["]
        lines += [f"    {_input(x)}," for x in inputs]
        lines += ["]", "outputs = fd.execute(inputs)"]
    return "\n".join(lines) + "\n"
