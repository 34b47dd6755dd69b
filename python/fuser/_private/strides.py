# Describes an example's strides as `define_tensor` takes them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Sequence

from fuser._private.errors import DefinitionError


def _check_ranks(sizes: Sequence[int], strides: Sequence[int]) -> None:
    if len(sizes) != len(strides):
        raise DefinitionError(f"got {len(sizes)} sizes, but {len(strides)} strides")


def compute_contiguity(
    sizes: Sequence[int], strides: Sequence[int]
) -> list[bool | None]:
    """For each axis, whether it steps over exactly the next one that has a stride.

    An axis of size 1 or stride 0 has none, and gets None.
    """
    _check_ranks(sizes, strides)
    result: list[bool | None] = []
    dense = 1
    for size, stride in zip(reversed(sizes), reversed(strides)):
        result.append(None if size == 1 or stride == 0 else stride == dense)
        dense = dense if result[-1] is None else size * stride
    return result[::-1]


def compute_tensor_descriptor(
    sizes: Sequence[int], strides: Sequence[int]
) -> tuple[list[bool | None], list[int]]:
    """The `contiguity` and `stride_order` of `define_tensor` for this layout."""
    _check_ranks(sizes, strides)
    # An axis with a stride of 0 keeps its place.
    strided = [axis for axis, stride in enumerate(strides) if stride]
    by_stride = iter(sorted(strided, key=lambda axis: -abs(strides[axis])))
    order = [next(by_stride) if stride else a for a, stride in enumerate(strides)]
    contiguity = compute_contiguity(
        [sizes[a] for a in order], [strides[a] for a in order]
    )
    return contiguity, [
        len(order) - 1 - order.index(axis) for axis in range(len(order))
    ]
