# Decides what the forward graph saves for the backward graph.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A backward graph may compare what it recomputes with what was saved, as that of
`amax` does. A pointwise op gives the same bits in any kernel. The order of a sum
follows its kernel's plan, so its result is saved, even in a checkpoint."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch.utils.checkpoint import CheckpointPolicy

from fuser._private.torch_backend import (
    biases,
    constants,
    cuts,
    matmuls,
    recomputing,
    simplify,
    windows,
)
from fuser._private.torch_backend.nodes import is_backward, tensors_of, writes
from fuser._private.torch_backend.registry import REDUCTIONS

aten = torch.ops.aten
# These choose among elements, and round nothing.
_EXACT = """
amax amin cummax cummin gather kthvalue masked_scatter max median min nanmedian sort topk
"""


def _depends_on_plan(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        node = node.args[0]
    return (
        node.target in REDUCTIONS
        and node.target.overloadpacket.__name__ not in _EXACT.split()
        and tensors_of(node)[0].is_floating_point()
    )


def _old_values(joint: fx.Graph) -> list[fx.Node]:
    """Tracing reads an input that is overwritten only through a copy of it."""
    return [
        copy
        for copy in joint.find_nodes(op="call_function", target=aten.clone.default)
        if (x := copy.args[0]).op == "placeholder"
        and not copy.kwargs
        and all(user is copy or not tensors_of(user) for user in x.users)
    ]


def split_passes(
    device_type: str,
    is_invariant: bool,
    joint: fx.GraphModule,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """The forward and the backward graph, with the fewest bytes saved between them."""
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    constants.inline(joint, device_type)
    simplify.prepare(joint.graph, device_type)
    windows.prepare(joint.graph)
    recomputing.prepare(joint.graph, device_type)
    if not is_invariant:
        # Here both passes share a padded operand.
        simplify.skip_idle_views(joint.graph)
        matmuls.pad_to_alignment(joint.graph, device_type)
        biases.sum_padded_gradients(joint.graph)
    sums = filter(_depends_on_plan, joint.graph.nodes)
    for node in (*sums, *_old_values(joint.graph)):
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    # A user's budget of memory is for PyTorch's partitioner to meet.
    if config.activation_memory_budget == 1:
        outputs = joint.graph.output_node().args[0][: kwargs["num_fwd_outputs"]]
        results = [x for x in outputs if isinstance(x, fx.Node)]
        results += (x for x in joint.graph.nodes if writes(x) and not is_backward(x))
        cuts.mark(joint.graph, results, device_type)
    with config.patch(cse=False):
        return min_cut_rematerialization_partition(joint, *args, **kwargs)
