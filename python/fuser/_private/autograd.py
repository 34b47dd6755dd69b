# Keeps PyTorch's autograd and tracers from being misled by a call.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""PyTorch does not see a fusion's kernels, and a fusion has no derivative.

The native module turns to this one only where that may matter. An obstacle is the
end of a sentence about an input, and is empty if there is none.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad

from fuser._private.errors import FuserError

_ADVICE = "make the fusion an op, with fuser.torch_op"


def tracing_obstacle() -> str:
    """A tracer would take a call's outputs for constants."""
    keys = torch._C._TorchDispatchModeKey
    if torch._C._is_tracing():
        tracer = "torch.jit.trace"
    elif torch._C._get_dispatch_mode(
        keys.PROXY
    ) or torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY):
        tracer = "make_fx or torch.export"
    elif torch._C._get_dispatch_mode(keys.FAKE):
        tracer = "a FakeTensorMode"
    else:
        return ""
    return f"is being traced by {tracer}, which cannot see a fusion; {_ADVICE}"


def tangent_obstacle(x: torch.Tensor) -> str:
    if forward_ad.unpack_dual(x).tangent is None:
        return ""
    return (
        "has a forward-mode tangent, but a fusion has no derivative; call the fusion "
        "inside a torch.autograd.Function that defines jvp"
    )


def wrapper_obstacle(x: torch.Tensor) -> str:
    """The likely reason why the memory of `x` could not be found."""
    if torch._C._functorch.is_functorch_wrapped_tensor(x):
        kind = "wrapped by a transform of torch.func, such as vmap or grad"
    elif type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        kind = f"a {type(x).__name__}"
    else:
        return tracing_obstacle()
    return f"is {kind}, and has no memory of its own; {_ADVICE}"


def overwrite_obstacle(x: torch.Tensor) -> str:
    """PyTorch's own rule, in its own words, for when gradients are recorded."""
    base = x if x._base is None else x._base
    if not (x.requires_grad and base.is_leaf):
        return ""
    kind = "a leaf" if base is x else "a view of a leaf"
    return (
        f"cannot be updated: {kind} Variable that requires grad is being used in an "
        "in-place operation; call the fusion under torch.no_grad()"
    )


def no_derivative() -> NoReturn:
    raise FuserError(
        "a gradient has reached the result of a fusion, which has no derivative\n"
        "  note: give it a backward definition, with fuser.torch_op\n"
        "  note: if no gradient should pass, call it under torch.no_grad()"
    )


class _Overwrite(torch.autograd.Function):  # type: ignore[misc]
    """Says that `target` now depends on `sources`, in an unknown way."""

    @staticmethod
    def forward(ctx: Any, target: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(target)
        return target

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
        no_derivative()


class _Result(_Overwrite):
    """The same for a result, which comes in a list so as to be no input."""

    @staticmethod
    def forward(ctx: Any, target: Any, *sources: torch.Tensor) -> torch.Tensor:
        return target[0]


def _record(node: type[_Overwrite], target: Any, inputs: Sequence[Any]) -> Any:
    sources = (x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad)
    # No input belongs to a transform of `torch.func`, though one may be running.
    with temporarily_clear_interpreter_stack():
        return node.apply(target, *sources)


def record_overwrite(target: torch.Tensor, inputs: Sequence[Any]) -> None:
    if target.is_floating_point():
        _record(_Overwrite, target, inputs)


def record_result(result: Any, inputs: Sequence[Any]) -> Any:
    """Returns `result`, such that a backward pass through it raises an error."""
    if not (isinstance(result, torch.Tensor) and result.is_floating_point()):
        return result
    # A view of an input already has its true derivative, or needs none.
    if result.requires_grad or any(result is x for x in inputs):
        return result
    return _record(_Result, [result], inputs)
