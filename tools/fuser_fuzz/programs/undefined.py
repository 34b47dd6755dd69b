# Notices the calls whose result eager PyTorch does not define.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class UndefinedError(Exception):
    pass


def _addresses(x: torch.Tensor) -> list[int]:
    count = x.untyped_storage().nbytes() // x.element_size()
    places = torch.arange(count).as_strided(x.shape, x.stride(), x.storage_offset())
    return places.flatten().tolist()


def _check_update(op: Any, target: torch.Tensor, *operands: torch.Tensor) -> None:
    written, memory = _addresses(target), target.untyped_storage().data_ptr()
    if len(set(written)) < len(written):
        raise UndefinedError(f"{op} writes an element twice")
    for x in operands:
        if x.untyped_storage().data_ptr() == memory:
            read = _addresses(x)
            is_in_step = x.shape == target.shape and read == written
            if not is_in_step and not set(read).isdisjoint(written):
                raise UndefinedError(f"{op} reads what it writes")


class RejectUndefined(TorchDispatchMode):  # type: ignore[misc]
    """An op must not write an element twice, or one that it reads for another.

    PyTorch refuses such a call only where that is easy to see from the strides.
    """

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if op._schema.is_mutable:
            _check_update(op, *filter(torch.is_tensor, tree_leaves(args)))
        # On the CPU, this gives uninitialized memory.
        if op is torch.ops.aten.median.dim and 0 in args[0].stride():
            raise UndefinedError(f"{op} of an expanded tensor")
        result = op(*args, **(kwargs or {}))
        # A loss keeps the storage of its terms, which `as_strided` must not reach.
        return result.clone() if op is torch.ops.aten.mse_loss.default else result


class NoticeEmpty(TorchDispatchMode):  # type: ignore[misc]
    """Whether a bad index into an empty tensor is refused depends on the device."""

    has_seen_one = False

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        tensors = filter(torch.is_tensor, tree_leaves(args))
        self.has_seen_one |= any(not x.numel() for x in tensors)
        return op(*args, **(kwargs or {}))
