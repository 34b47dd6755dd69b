# The ATen ops that read their operand at computed places, and their gradients.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Importing this fills the table of lowerings.

A small window is written out: each of its *taps* is a slice of the operand, and one
formula combines them. That is pointwise, so it fuses with what is around it, and the
kernel loads what neighbouring taps share only once. A gradient is gathered in the same
way, from the windows that cover an element, and so needs no atomics."""

from torch import fx

from fuser._private.torch_backend.windows import (  # noqa: F401
    convolutions,
    offsets,
    pooling,
    rearranging,
    resampling,
    searching,
    sequences,
    unread,
)
from fuser._private.torch_backend.windows.whole_ops import tracing_whole

__all__ = ["DECOMPOSITIONS", "prepare", "tracing_whole"]

DECOMPOSITIONS = sequences.DECOMPOSITIONS | unread.DECOMPOSITIONS


def prepare(joint: fx.Graph) -> None:
    """Makes what the forward pass would save smaller, or better aligned."""
    offsets.save_offsets(joint)
    sequences.pad_in_front(joint)
