# Connects a backward definition to a forward one, for autograd.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from fuser._private.autograd import no_derivative
from fuser._private.errors import DefinitionError
from fuser._private.torch_ops.interface import Interface, Port


class Source(NamedTuple):
    """Stands for what a backward pass can be given."""

    #: "inputs", "outputs" or "gradients".
    group: str
    position: int

    def __repr__(self) -> str:
        return f"{self.group}[{self.position}]"


def as_tuple(outputs: Any) -> tuple[Any, ...]:
    return (outputs,) if isinstance(outputs, torch.Tensor) else tuple(outputs or ())


def _describe(port: Port) -> str:
    if port.kind == "Tensor":
        return f"a tensor with {port.rank} axes of {port.dtype}"
    return "a vector" if port.kind == "SymInt[]" else "a scalar"


def _pick_sources(
    forward: Interface, backward: Interface, pick: Callable[..., Any] | None
) -> list[Source]:
    ports = {
        "inputs": forward.inputs,
        "outputs": forward.outputs,
        "gradients": forward.outputs,
    }
    inputs, outputs, gradients = (
        [Source(group, n) for n in range(len(members))]
        for group, members in ports.items()
    )
    if pick is None:
        flowing = (g for g, y in zip(gradients, forward.outputs) if y.is_differentiable)
        sources = [*flowing, *inputs]
    else:
        sources = list(pick(inputs, outputs, gradients))
    if not all(isinstance(source, Source) for source in sources):
        raise DefinitionError(
            f"`backward_inputs` must pick among its arguments, but gave {sources}"
        )
    if len(sources) != len(backward.inputs):
        raise DefinitionError(
            f"`backward` has {len(backward.inputs)} inputs, but would get {sources}\n"
            "  note: `backward_inputs` chooses them"
        )
    for number, (source, port) in enumerate(zip(sources, backward.inputs)):
        given = ports[source.group][source.position]
        if _describe(given) != _describe(port):
            raise DefinitionError(
                f"input {number} of `backward` is {_describe(port)}, but would get "
                f"{source}, which is {_describe(given)}"
            )
        if source.group == "gradients" and not given.is_differentiable:
            raise DefinitionError(f"there is no {source}: that output is {given.dtype}")
    return sources


def _pick_targets(
    forward: Interface, backward: Interface, chosen: Sequence[int] | None
) -> list[int]:
    floats = [n for n, port in enumerate(forward.inputs) if port.is_differentiable]
    targets = floats if chosen is None else list(chosen)
    if not set(targets) <= set(floats) or len(set(targets)) < len(targets):
        raise DefinitionError(
            f"`differentiable` is {targets}, but must pick among {floats}, the "
            "positions of the floating-point tensors, and each at most once"
        )
    if len(targets) != len(backward.outputs):
        raise DefinitionError(
            f"`backward` has {len(backward.outputs)} outputs, but the inputs at "
            f"{targets} each need a gradient\n"
            "  note: `differentiable` lists the inputs that get one"
        )
    return targets


@dataclasses.dataclass
class Derivative:
    """The two functions that `register_autograd` takes."""

    #: What the backward op gets, and the inputs whose gradients it gives.
    sources: list[Source]
    targets: list[int]
    op: Any = dataclasses.field(default=None, repr=False)

    @staticmethod
    def connect(
        forward: Interface,
        backward: Interface,
        pick: Callable[..., Any] | None,
        differentiable: Sequence[int] | None,
    ) -> Derivative:
        if forward.overwrites or backward.overwrites:
            raise DefinitionError(
                "an op with a derivative cannot overwrite an input, forward or backward"
            )
        return Derivative(
            _pick_sources(forward, backward, pick),
            _pick_targets(forward, backward, differentiable),
        )

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        known = {"inputs": inputs, "outputs": as_tuple(output)}
        kept = {s: known[s.group][s.position] for s in self.sources if s.group in known}
        tensors = {s: x for s, x in kept.items() if isinstance(x, torch.Tensor)}
        ctx.save_for_backward(*tensors.values())
        ctx.tensor_sources = list(tensors)
        ctx.numbers = {s: x for s, x in kept.items() if s not in tensors}
        ctx.num_inputs = len(inputs)
        ctx.mark_non_differentiable(
            *(
                y
                for n, y in enumerate(known["outputs"])
                if Source("gradients", n) not in self.sources
            )
        )
        # An output that only serves the backward pass then needs no zeros.
        ctx.set_materialize_grads(sum(s not in kept for s in self.sources) > 1)

    def backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        known = dict(zip(ctx.tensor_sources, ctx.saved_tensors)) | ctx.numbers
        known.update((Source("gradients", n), g) for n, g in enumerate(gradients))
        inputs = [known[source] for source in self.sources]
        results = {}
        if not any(x is None for x in inputs):
            results = dict(zip(self.targets, as_tuple(self.op(*inputs))))
        return tuple(results.get(n) for n in range(ctx.num_inputs))


# A compiled graph traces its backward pass even if that never runs. So the lack of a
# derivative is an op, which raises only when it runs.
@torch.library.custom_op(  # type: ignore[untyped-decorator]
    "fuser_definitions::no_derivative",
    mutates_args=(),
    schema="(Tensor[] gradients) -> Tensor",
)
def _no_derivative(gradients: list[torch.Tensor]) -> NoReturn:
    no_derivative()


_no_derivative.register_fake(lambda gradients: gradients[0].new_empty(()))


class NoDerivative:
    """The same two functions, for an op that has no backward definition."""

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.inputs = [
            (x.shape, x.dtype, x.device) if isinstance(x, torch.Tensor) else None
            for x in inputs
        ]

    def backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        never = _no_derivative([g for g in gradients if g is not None])
        return tuple(
            never.to(like[2], like[1]).expand(like[0]) if needed else None
            for like, needed in zip(ctx.inputs, ctx.needs_input_grad)
        )
