# Lets a later process skip the tracing of a graph that an earlier one compiled.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""AOTAutograd's own cache keeps the entries, checks their guards and rebuilds its
wrappers. The backend gives it compiled graphs that can be pickled, and their key. The
usual key describes Inductor and Triton, and takes seconds to compute."""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._functorch import config
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor import config as inductor_config
from torch._inductor.output_code import OutputCode
from torch.utils._python_dispatch import _disable_current_modes

from fuser._private import _native, pass_context, torch_versions
from fuser._private.torch_backend import pickling
from fuser._private.torch_backend.nodes import describe, is_plain, location_of

Boxed = Callable[[list[Any]], Any]
# Before it, an entry could hold only Inductor's graphs.
_FIRST_VERSION = (2, 11)
_TORCH_NAMESPACES = ("aten", "prims", "_c10d_functional")
# All of their meaning is in the graphs that they take.
_PLAIN_REGIONS = ("autograd_function_apply", "tag_activation_checkpoint")
# Each can change what an op is traced as.
_SWITCHES = """
cudnn_sdp_enabled flash_sdp_enabled math_sdp_enabled mem_efficient_sdp_enabled
fp16_bf16_reduction_math_sdp_allowed
"""
_log = logging.getLogger("fuser")


class CompiledGraph(OutputCode):  # type: ignore[misc]
    """A function of a list of inputs, in the form that the cache stores."""

    def __init__(self, run: Boxed) -> None:
        self._run: Any = run
        self._boxed_call = True

    def __call__(self, inputs: list[Any]) -> Any:
        return self._run(inputs)

    def prepare_for_serialization(self) -> None:
        try:
            self._run = pickling.dumps(self._run)
        except Exception as error:
            raise autograd_cache.BypassAOTAutogradCache(str(error)) from error

    def post_compile(self, *_: Any) -> None:
        self._run = pickle.loads(self._run)


def _graphs(module: fx.GraphModule) -> list[fx.GraphModule]:
    return [inner for inner in module.modules() if isinstance(inner, fx.GraphModule)]


def _is_told_by_its_code(module: fx.GraphModule, node: fx.Node) -> bool:
    """Whether the text of a node says all that tracing makes of it."""
    op = node.target
    if node.op in ("get_attr", "call_module"):
        return isinstance(getattr(module, op, None), fx.GraphModule)
    if isinstance(op, torch._ops.HigherOrderOperator):
        return op.name() in _PLAIN_REGIONS and "context_fn" not in node.kwargs
    if isinstance(op, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        # A custom op's shapes and derivative are code that may have changed.
        # `torch_op` leaves a digest of them in the configuration.
        namespace, name = str(op).split(".")[:2]
        marked = inductor_config.unsafe_marked_cacheable_functions
        return namespace in _TORCH_NAMESPACES or f"{namespace}.{name}" in marked
    return not node.meta.get("is_wrapped")


def _obstacle(module: fx.GraphModule, inputs: Sequence[Any]) -> str | None:
    if torch_versions.INSTALLED < _FIRST_VERSION:
        return "this PyTorch is too old"
    if pass_context.is_entered() or not _native.cache_folder():
        return "Fuser's cache is off"
    if not autograd_cache.should_use_local_autograd_cache():
        return "PyTorch's cache is off"
    for x in inputs:
        if type(x) in (torch.Tensor, torch.nn.Parameter):
            if not is_plain(x):
                return "an input is complex, sparse or nested"
        elif not isinstance(x, int | torch.SymInt):
            return f"an input is a {type(x).__name__}"
    # Tracing guards on how an updated input overlaps others, and an entry would not.
    traced = [
        x.meta.get("example_value") for x in module.graph.find_nodes(op="placeholder")
    ]
    tensors = [x for x in traced if torch.is_tensor(x)]
    owners = _owners(tensors)
    sharers = collections.Counter(owners)
    for x, owner in zip(tensors, owners):
        if sharers[owner] > 1 and (x.is_inference() or x._version):
            return "inputs that share memory may be updated"
    for inner in _graphs(module):
        if "_checkpoint_context_fn" in inner.meta:
            return "a checkpoint has a policy"
        for node in inner.graph.nodes:
            if not _is_told_by_its_code(inner, node):
                return f"it uses {node.target}"
        try:
            autograd_cache.check_cacheable(inner)
        except autograd_cache.BypassAOTAutogradCache as error:
            return str(error)
    return None


def _owners(tensors: Sequence[torch.Tensor]) -> list[int]:
    """For each tensor, the position of the first one that has its storage."""
    first: dict[Any, int] = {}
    return [first.setdefault(x.untyped_storage(), n) for n, x in enumerate(tensors)]


@functools.cache
def _installation() -> str:
    package = Path(_native.__file__).parent
    files = sorted((*package.rglob("*.py"), Path(_native.__file__)))
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]
    return repr((sys.version, torch.__version__, torch.version.git_version, stamps))


def _settings() -> Any:
    backends = torch.backends
    return (
        _native.cache_folder(),
        sorted(item for item in os.environ.items() if item[0].startswith("FUSER_")),
        config.save_config_portable(),
        inductor_config.save_config_portable(),
        torch.compiler.config.cache_key_tag,
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.are_deterministic_algorithms_enabled(),
        [
            (torch.is_autocast_enabled(d), torch.get_autocast_dtype(d))
            for d in ("cpu", "cuda")
        ],
        [getattr(backends.cuda, name)() for name in _SWITCHES.split()],
        torch._C._get_sdp_priority_order(),
        (backends.cudnn.enabled, backends.cudnn.deterministic, backends.mkldnn.enabled),
    )


def _describe_graph(module: fx.GraphModule) -> Any:
    """With its source lines, since the errors of its fusions name them."""
    notes = [(location_of(x), x.meta.get("custom")) for x in module.graph.nodes]
    return module.code, notes


def _describe_inputs(inputs: Sequence[Any]) -> Any:
    tensors = [x for x in inputs if torch.is_tensor(x)]
    devices = sorted({x.device.index for x in tensors if x.is_cuda})
    return (
        list(map(describe, inputs)),
        [(x.requires_grad, x.is_leaf, x.is_neg(), x.is_inference()) for x in tensors],
        _owners(tensors),
        list(map(torch.cuda.get_device_name, devices)),
    )


@contextlib.contextmanager
def caching(
    module: fx.GraphModule, example_inputs: Sequence[Any], options: Any
) -> Iterator[None]:
    """AOTAutograd looks `module` up, or stores it, if it is compiled inside `with`."""
    if why := _obstacle(module, example_inputs):
        _log.info("a graph is traced in every process: %s", why)
        yield
        return
    # AOTAutograd renames the graph's inputs while it asks for the key.
    graphs = list(map(_describe_graph, _graphs(module)))

    def key(
        _: Any, inputs: Sequence[Any], aot: Any, *rest: Any
    ) -> tuple[str, list[str]]:
        described = (
            _describe_inputs(inputs),
            aot.static_input_indices,
            aot.dynamic_shapes,
        )
        text = repr((_installation(), _settings(), options, graphs, described))
        return "fuser" + hashlib.sha256(text.encode()).hexdigest(), []

    cache = autograd_cache.AOTAutogradCache
    store = cache.save

    def save(*args: Any, **kwargs: Any) -> None:
        # Pickling copies a constant from its GPU, which tracing's modes would fake.
        with _disable_current_modes():
            store(*args, **kwargs)

    with (
        mock.patch.object(autograd_cache, "autograd_cache_key", key),
        mock.patch.object(cache, "save", staticmethod(save)),
        config.patch(
            force_autograd_cache=True,
            bundled_autograd_cache=True,
            # An entry is stored only once it has its backward graph.
            force_non_lazy_backward_lowering=True,
            # The backend reuses no saved tensor, so `retain_graph` is always allowed.
            donated_buffer=False,
        ),
    ):
        yield
