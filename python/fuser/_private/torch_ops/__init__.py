# Registers definitions as ops of PyTorch.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""`interface` says what a definition takes and gives, and `derivative` connects two of
them. This module tells PyTorch's dispatcher."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import torch

from fuser._private import script, torch_versions  # noqa: F401
from fuser._private.errors import DefinitionError, FuserError
from fuser._private.identities import BY_ID
from fuser._private.torch_ops.derivative import Derivative, NoDerivative, as_tuple
from fuser._private.torch_ops.interface import Interface, interface_of

if TYPE_CHECKING:
    from fuser._private.definition import FusionDefinition


class _Entry(NamedTuple):
    op: Any
    interface: Interface
    #: What the op is to the transforms of `torch.func`.
    function: Any
    #: The op is registered for as long as this lives.
    registration: Any


_registered: dict[str, _Entry] = {}
# The rules for autocast and `torch.func` stay when an op is replaced. That also keeps
# the dispatcher's entry, to which the objects of the earlier op still point.
_libraries: list[Any] = []


def _as_result(outputs: Sequence[torch.Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def _under_autocast(name: str, device: str, *inputs: Any) -> Any:
    """Gives each floating-point input the type that the definition declares."""
    op, interface, *_ = _registered[name]
    cast = [
        x.to(port.dtype)
        if port.is_differentiable and not port.is_updated and x.is_floating_point()
        else x
        for x, port in zip(inputs, interface.inputs)
    ]
    with torch.autocast(device, enabled=False):
        return op(*cast)


def _under_vmap(
    op: Any, interface: Interface, info: Any, axes: Any, *inputs: Any
) -> Any:
    """A definition's ranks are fixed, so it is called once for each of the batch."""
    batched = [isinstance(axis, int) for axis in axes]
    for number, port in enumerate(interface.inputs):
        if port.is_updated and not batched[number]:
            raise DefinitionError(f"input {number} is overwritten, so vmap must map it")

    def pick(one: Callable[[Any, int], Any]) -> list[Any]:
        return [one(x, a) if b else x for x, a, b in zip(inputs, axes, batched)]

    if info.batch_size:
        items = (pick(lambda x, a: x.select(a, n)) for n in range(info.batch_size))  # noqa: B023
        columns = zip(*(as_tuple(op(*item)) for item in items))
        outputs = [torch.stack(column) for column in columns]
    else:
        item = pick(lambda x, a: x.new_empty(x.shape[:a] + x.shape[a + 1 :]))
        outputs = [y.new_empty(0, *y.shape) for y in interface.fake(item)]
    return _as_result(outputs), _as_result([0] * len(outputs))


def _as_function(
    op: Any, interface: Interface, derivative: Derivative | NoDerivative
) -> Any:
    """`torch.func` cannot differentiate a custom op, and takes its tangent for zero."""

    class Fusion(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(*inputs: Any) -> Any:
            return op(*inputs)

        @staticmethod
        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            if any(ctx.needs_input_grad) and interface.overwrites:
                raise FuserError(f"{op} overwrites an input, and so has no derivative")
            derivative.save(ctx, inputs, output)

        @staticmethod
        def jvp(ctx: Any, *tangents: Any) -> NoReturn:
            raise FuserError(f"{op} has no derivative in forward mode")

        backward = staticmethod(derivative.backward)
        vmap = staticmethod(functools.partial(_under_vmap, op, interface))

    return Fusion


def _under_transform(name: str, *inputs: Any) -> Any:
    return _registered[name].function.apply(*inputs)


def _note_for_caches(name: str, description: str) -> None:
    """Compilers keep traced graphs on disk, and know an op there only by its name."""
    from torch._inductor import config

    digest = hashlib.sha256(description.encode()).hexdigest()
    noted = {name.replace("::", "."): digest}
    config.unsafe_marked_cacheable_functions = (
        config.unsafe_marked_cacheable_functions | noted
    )


def _register(
    name: str, interface: Interface, derivative: Derivative | NoDerivative
) -> Any:
    namespace, short = name.split("::")
    updated = [f"input{n}" for n, p in enumerate(interface.inputs) if p.is_updated]
    custom = torch.library.custom_op(
        name,
        lambda *inputs: _as_result(interface.run(inputs)),
        mutates_args=updated,
        schema=interface.schema,
        tags=[torch.Tag.nondeterministic_seeded] if interface.is_random else None,
    )
    op = getattr(getattr(torch.ops, namespace), short).default
    custom.register_fake(lambda *inputs: _as_result(interface.fake(inputs)))
    if not updated:
        custom.register_autograd(derivative.backward, setup_context=derivative.save)
    if name not in _registered:
        library = torch.library.Library(namespace, "IMPL")
        _libraries.append(library)
        transformed = functools.partial(_under_transform, name)
        library.impl(short, transformed, "FuncTorchDynamicLayerFrontMode")
        # `register_autocast` would give all the inputs one type.
        for device in ("cpu", "cuda"):
            cast = functools.partial(_under_autocast, name, device)
            library.impl(short, cast, f"Autocast{device.upper()}")
    function = _as_function(op, interface, derivative)
    _registered[name] = _Entry(op, interface, function, custom)
    return op


def register(
    name: str,
    forward: FusionDefinition,
    backward: FusionDefinition | None,
    backward_inputs: Callable[..., Sequence[Any]] | None,
    differentiable: Sequence[int] | None,
) -> Any:
    """`fuser.torch_op`."""
    if not isinstance(name, str) or not re.fullmatch(
        r"(?a)[^\W\d]\w*::[^\W\d]\w*", name
    ):
        raise DefinitionError(f'an op has a name like "my_ops::rms_norm", not {name!r}')
    interfaces = [interface_of(forward, "forward")]
    derivative: Derivative | None = None
    if backward is not None:
        interfaces.append(interface_of(backward, "backward"))
        derivative = Derivative.connect(
            interfaces[0], interfaces[1], backward_inputs, differentiable
        )
        derivative.op = _register(f"{name}_backward", interfaces[1], NoDerivative())
    elif backward_inputs is not None or differentiable is not None:
        raise DefinitionError("`backward_inputs` and `differentiable` need `backward`")
    op = _register(name, interfaces[0], derivative or NoDerivative())
    _note_for_caches(name, repr((interfaces, derivative)))
    return op


# The definition behind each op that a traced `execute` stands for.
_owners: dict[str, FusionDefinition] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of(identity: int, kinds: tuple[str, ...]) -> str:
    """Runs while Dynamo traces. The name is empty if the call cannot be an op."""
    if (fd := BY_ID.get(identity)) is None:
        return ""
    interface = Interface(fd)
    if interface.obstacle or len(kinds) != len(interface.inputs):
        return ""
    for kind, port in zip(kinds, interface.inputs):
        if kind != port.kind and (kind, port.kind) != ("SymInt", "Scalar"):
            return ""
    # Another process gives the same fusion the same name, for the caches' sake.
    text = script.definition(fd._finished().graph)
    stem = f"fusion_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    for copy in range(len(_registered) + 1):
        name = f"fuser_definitions::{stem}_{copy}"
        if name not in _registered:
            _register(name, interface, NoDerivative())
            _note_for_caches(name, repr(interface))
            _owners[name] = fd
        if _owners[name] is fd:
            break
    return f"{stem}_{copy}"


def _kind(x: Any) -> str:
    if isinstance(x, torch.Tensor):
        return "Tensor"
    if isinstance(x, (list, tuple)):
        return "SymInt[]"
    if isinstance(x, (int, torch.SymInt)):
        return "SymInt"
    return "Scalar" if isinstance(x, (float, complex, torch.SymFloat)) else ""


def execute_traced(fd: FusionDefinition, inputs: Any, options: dict[str, Any]) -> Any:
    """What Dynamo traces for `fd.execute`. A call that is no op breaks the graph."""
    if isinstance(inputs, (list, tuple)) and all(key == "device" for key in options):
        # Asking for its identity makes Dynamo guard on which definition this is.
        name = _name_of(id(fd), tuple([_kind(x) for x in inputs]))
        if name:
            return list(as_tuple(getattr(torch.ops.fuser_definitions, name)(*inputs)))
    return _execute_untraced(fd, inputs, options)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _execute_untraced(
    fd: FusionDefinition, inputs: Any, options: dict[str, Any]
) -> Any:
    return fd._execute(inputs, **options)
