# `fuser.torch_op`, which imports PyTorch only when it is called.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuser._private.definition import FusionDefinition


def torch_op(
    name: str,
    forward: FusionDefinition,
    backward: FusionDefinition | None = None,
    *,
    backward_inputs: Callable[..., Sequence[Any]] | None = None,
    differentiable: Sequence[int] | None = None,
) -> Any:
    """Registers `forward` as the PyTorch op `name`, such as "my_ops::rms_norm".

    The op takes the definition's inputs, and returns its output or a tuple of them.
    `backward` is its derivative. `backward_inputs(inputs, outputs, gradients)` picks
    what that takes, by default the gradients and then the inputs. It gives a gradient
    for each input at the positions `differentiable`, by default the floating-point
    tensors.
    """
    from fuser._private import torch_ops

    return torch_ops.register(name, forward, backward, backward_inputs, differentiable)
