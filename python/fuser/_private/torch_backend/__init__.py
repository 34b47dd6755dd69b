# The backend behind `torch.compile(model, backend="fuser")`.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""AOTAutograd traces forward and backward graphs of ATen ops. In each, `partition`
picks groups of nodes, `fusion` defines one fusion for each group, and `rewrite`
makes a graph that calls those and leaves the other nodes to PyTorch."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import functools
import gc
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch import config

from fuser._private import torch_versions  # noqa: F401
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend import (
    cuda_graphs,
    effects,
    graph_cache,
    masked_attention,
    regions,
    running_products,
    saving,
    tangents,
    tracing,
    windows,
)
from fuser._private.torch_backend.report import Report

# The options that each of torch.compile's modes stands for.
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune": {"cuda_graphs": True, "autotune": True},
    "max-autotune-no-cudagraphs": {"autotune": True},
}
# For each kernel. This many double and halve each of a scheduler's parameters.
_CANDIDATES = 16

# Python 3.12 freezes some hundreds itself. More are the user's, and must stay so.
_FEW_OBJECTS = 1000
_log = logging.getLogger("fuser")


@dataclasses.dataclass
class Options:
    device: str = "cuda"
    autotune: bool | int = False
    batch_invariant: bool = False
    cuda_graphs: bool = False
    precise: bool = False
    report: bool | Callable[[Report], Any] = False

    @staticmethod
    def parse(mode: str | None, given: dict[str, Any]) -> Options:
        if mode is not None and mode not in _MODES:
            raise DefinitionError(
                f"unknown mode {mode!r}; expected one of {list(_MODES)}"
            )
        known = [field.name for field in dataclasses.fields(Options)]
        for name in given.keys() - known:
            hint = difflib.get_close_matches(name, known, 1) or known
            raise DefinitionError(f"unknown option {name!r}; try {' or '.join(hint)}")
        options = Options(**_MODES[mode or "default"] | given)
        if options.device not in ("cuda", "sim"):
            raise DefinitionError(
                f'the device is "cuda" or "sim", not {options.device!r}'
            )
        if options.autotune is True:
            options.autotune = _CANDIDATES
        if not isinstance(options.autotune, int) or not 0 <= options.autotune < 2**31:
            raise DefinitionError(
                f"`autotune` is a bool or a count, not {options.autotune!r}"
            )
        return options


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Tracing makes millions of objects that live on, and scanning them is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # This moves them to the oldest generation without a scan.
            if gc.get_freeze_count() < _FEW_OBJECTS:
                gc.freeze()
                gc.unfreeze()
            gc.enable()


def _with_cuda_context(run: graph_cache.Boxed) -> graph_cache.Boxed:
    """Autograd's thread starts without one, and cuBLAS warns if it is the first user."""

    def backward(inputs: list[Any]) -> Any:
        torch.cuda.set_device(torch.cuda.current_device())
        return run(inputs)

    return backward


class Backend:
    __name__ = "fuser"

    @_no_garbage_collection()
    def __call__(
        self,
        module: fx.GraphModule,
        example_inputs: Sequence[Any],
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Callable[..., Any]:
        # Its many imports are also quicker without the garbage collector.
        from torch._dynamo.backends.common import aot_autograd

        chosen = Options.parse(mode, options or {})
        if what := effects.describe_untraceable(module.graph, example_inputs):
            _log.warning("%s stays with PyTorch", what)
            return effects.among_streams(module.forward, module.graph)
        device_type = "cpu" if chosen.device == "sim" else "cuda"
        recorder = cuda_graphs.Recorder() if chosen.cuda_graphs else None

        @_no_garbage_collection()
        def compile_graph(kind: str, graph: fx.GraphModule, inputs: list[Any]) -> Any:
            zeros = tangents.find_zeros(graph.graph, device_type)
            run, report = regions.compile_graph(
                graph, kind, device_type, chosen.precise, chosen.batch_invariant
            )
            for fusion in report.called if chosen.autotune else ():
                fusion.program.candidates_for_next_call = chosen.autotune
            if callable(chosen.report):
                chosen.report(report)
            elif chosen.report:
                print(report, file=sys.stderr)
            if recorder:
                run = recorder.wrap(run, kind, graph)
            if kind == "backward" and any(getattr(x, "is_cuda", False) for x in inputs):
                run = _with_cuda_context(run)
            return graph_cache.CompiledGraph(tangents.with_zeros(run, zeros))

        compiler = aot_autograd(
            fw_compiler=functools.partial(compile_graph, "forward"),
            bw_compiler=functools.partial(compile_graph, "backward"),
            inference_compiler=functools.partial(compile_graph, "inference"),
            decompositions=tracing.table() | windows.DECOMPOSITIONS,
            partition_fn=functools.partial(
                saving.split_passes, device_type, chosen.batch_invariant
            ),
            keep_inference_input_mutations=True,
        )
        # Graph-safe generators are seeded once, and so ignore `torch.manual_seed`.
        with (
            config.patch(graphsafe_rng_functionalization=chosen.cuda_graphs),
            # A report needs the graphs themselves.
            contextlib.nullcontext()
            if chosen.report
            else graph_cache.caching(module, example_inputs, chosen),
            windows.tracing_whole(),
            running_products.tracing(),
            masked_attention.tracing(chosen.precise),
        ):
            compiled = compiler(module, example_inputs)
        # A recorded graph keeps the strides of its first inputs.
        if not recorder:
            compiled = tangents.without_zeros(compiled, module.graph)
        return effects.among_streams(compiled, module.graph)

    def reset(self) -> None:
        """`torch.compiler.reset()` calls this."""
        cuda_graphs.reset()


backend = Backend()
