# The systems that run whole PyTorch functions: eager, and torch.compile's backends.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import torch


def fuser_backend() -> Any:
    """The name "fuser" would need an installed package, and this needs only a path."""
    return importlib.import_module("fuser._private.torch_backend").backend


def compile_backward_early() -> None:
    """Has torch.compile compile a backward graph together with its forward graph.

    Otherwise every worker would hold its activations on the GPU while it compiles.
    """
    config: Any = importlib.import_module("torch._functorch.config")
    config.force_non_lazy_backward_lowering = True


def compile_for(
    system: str,
    function: Callable[..., Any],
    device: str,
    *,
    fullgraph: bool = False,
    cuda_graphs: bool = False,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are the backend's own."""
    if system == "eager":
        return function
    compile_backward_early()
    is_fuser = system.startswith("fuser")
    chosen = dict(options or {})
    if is_fuser and device == "cpu":
        chosen["device"] = "sim"
    if system == "fuser-invariant":
        chosen["batch_invariant"] = True
    # `mode="reduce-overhead"` stands for these, and cannot be given beside options.
    if cuda_graphs and device == "cuda" and system != "aot_eager":
        chosen["cuda_graphs" if is_fuser else "triton.cudagraphs"] = True
    return torch.compile(
        function,
        backend=fuser_backend() if is_fuser else system,
        dynamic=system == "fuser-dynamic",
        fullgraph=fullgraph,
        options=chosen or None,
    )
