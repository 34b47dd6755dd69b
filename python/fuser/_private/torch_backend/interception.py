# Replaces an op that PyTorch takes apart before autograd sees it, while a graph is traced.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import guard_or_false

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def is_ordinary(x: torch.Tensor) -> bool:
    """A subclass or a transform has rules for ATen's ops only."""
    return (
        type(x) in (FakeTensor, FunctionalTensor)
        and x.dtype in _FLOATS
        and forward_ad._current_level < 0
        and not any(guard_or_false(size == 0) for size in x.shape[1:])
    )


@contextlib.contextmanager
def traced_as(op: Any, trace: Callable[..., Any]) -> Iterator[None]:
    """`trace` gives `NotImplemented` for the calls that it leaves as they are."""
    composite = DispatchKey.CompositeImplicitAutograd
    kernels = dict(op.py_kernels)
    otherwise = kernels.get(composite, functools.partial(op._op_dk, composite))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = trace(*args, **kwargs)
        return otherwise(*args, **kwargs) if result is NotImplemented else result

    op.py_kernels.update({composite: kernel, DispatchKey.Autograd: kernel})
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels.clear()
        op.py_kernels.update(kernels)
        op._dispatch_cache.clear()
