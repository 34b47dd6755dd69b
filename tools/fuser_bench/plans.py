# What Fuser's torch.compile backend makes of a pattern: its kernels, and what it leaves.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from fuser_bench import backends
from fuser_bench.patterns import Maker, Pattern


def _untouched(example: tuple[Any, ...], dtype: torch.dtype) -> Any:
    """A host tensor, which costs no memory as long as nothing reads or writes it."""
    sizes, strides, offset = example
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(sizes, strides))
    return torch.empty(offset + span, dtype=dtype).as_strided(sizes, strides, offset)


def _arguments(fusion: Any) -> list[Any]:
    """Stand-ins for what a call would pass to the fusion's program."""
    examples = fusion.examples()
    if examples is None:
        raise ValueError("a fusion has sizes that depend on data, and so has no plan")
    # What follows the traced arguments is a seed.
    types = [getattr(node.meta["val"], "dtype", None) for node in fusion.arguments]
    types += [torch.int64] * (len(examples) - len(types))
    return [
        _untouched(example, dtype) if isinstance(example, tuple) else example
        for example, dtype in zip(examples, types)
    ]


class Plan:
    """Gathers the backend's reports, and explains their fusions for one chip."""

    def __init__(self, chip: str, ptx_folder: str | None) -> None:
        self._chip = chip
        self._ptx_folder = ptx_folder
        self._reports: list[Any] = []
        self._fusions: dict[Any, Any] = {}
        #: What the backend needs in order to report here.
        self.options = {"device": "sim", "report": self._reports.append}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """A report has only definitions, but their fusions know the traced inputs.

        The backend asks each fusion for its examples, in order to compile it ahead.
        Answering that there are none also saves that compilation.
        """

        def note(fusion: Any) -> None:
            self._fusions[fusion.definition] = fusion

        module = importlib.import_module("fuser._private.torch_backend.fusion")
        with mock.patch.object(module.Fusion, "examples", note):
            yield

    def _describe(self, fusion: Any, stem: str) -> dict[str, Any]:
        explanation = importlib.import_module("fuser._private.explanation")
        arguments = _arguments(fusion)
        found = explanation.Explanation([(fusion.program, arguments)], self._chip)
        if self._ptx_folder:
            folder = Path(self._ptx_folder)
            folder.mkdir(parents=True, exist_ok=True)
            ptx = fusion.program.emit("ptx", arguments, self._chip)
            (folder / f"{stem}.ptx").write_text(ptx)
        return {
            "schedulers": [segment["scheduler"] for segment in found.segments],
            "kernels": [str(kernel) for kernel in found.kernels],
            "workspace_bytes": found.workspace_bytes,
            "explanation": str(found),
        }

    def summary(self, name: str) -> dict[str, Any]:
        graphs = []
        for report in self._reports:
            fusions: list[dict[str, Any]] = []
            for definition, calls in collections.Counter(report.fusions).items():
                stem = f"{name}.{report.kind}{len(fusions)}"
                fusion = self._fusions[definition]
                fusions.append({"calls": calls, **self._describe(fusion, stem)})
            left = collections.Counter(f"{op}: {why}" for op, why in report.left)
            graphs.append({"kind": report.kind, "fusions": fusions, "left": left})
        return {"plan": graphs}


def at_full_size(pattern: Pattern, system: str, plan: Plan) -> dict[str, Any]:
    """Traces and compiles the pattern, and runs nothing."""

    class Compiled(Exception):
        pass

    def stop(*inputs: Any) -> None:
        raise Compiled

    def backend(module: Any, inputs: Any) -> Any:
        backends.fuser_backend()(module, inputs, options=plan.options)
        return stop

    function, shapes = pattern.build(Maker("meta"))
    inputs = [
        torch.empty_like(x, device="cpu", requires_grad=x.requires_grad) for x in shapes
    ]
    torch.compiler.reset()
    backends.compile_backward_early()
    dynamic = system == "fuser-dynamic"
    compiled = torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True)
    with plan.recording(), contextlib.suppress(Compiled):
        compiled(*inputs)
    return plan.summary(pattern.name)
