# Defines the fusion of a group of FX nodes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental import symbolic_shapes

from fuser._private import _native, builder, sizes
from fuser._private.definition import FusionDefinition
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend import (
    bits,
    layouts,
    lowerings,  # noqa: F401
    pointwise,  # noqa: F401
    ranks,  # noqa: F401
    rehearsal,
    sampling,
    special,  # noqa: F401
    symbols,
    updates,  # noqa: F401
)
from fuser._private.torch_backend.nodes import (
    INEXACT,
    PYTHON_FLOAT,
    UPDATE,
    describe,
    is_plain,
    location_of,
    may_be_coarse,
    outside_inputs,
    tensors_of,
    value_of,
)
from fuser._private.torch_backend.registry import LOWERINGS, VIEWS, Context, stored_type
from fuser._private.values import Tensor, publish


class Fusion:
    """`arguments` are the nodes that it reads, and `outputs` those that it gives."""

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        precise: bool,
        is_invariant: bool = False,
    ) -> None:
        self._read = outside_inputs(nodes)
        self.outputs = outputs
        self.arguments: list[fx.Node] = []
        self.device = tensors_of(nodes[0])[0].device
        self.location = location_of(nodes[0])
        self._values: dict[fx.Node, Any] = {}
        self.definition = FusionDefinition(precise=True, batch_invariant=is_invariant)
        with self.definition:
            self._graph = self.definition._open()
            self._graph.asserts = True
            self._graph.origin = location_of(nodes[0])
            self._declare_all()
            for node in nodes:
                self._graph.origin = location_of(node)
                self._graph.coarse = not precise and may_be_coarse(node)
                self._values[node] = self._lower(node)
            for node in outputs:
                self._graph.origin = location_of(node)
                self._add_output(node)
            for node in nodes:
                if node.target is UPDATE:
                    self.definition.add_output(
                        self._values[node], self._values[node.args[0]]
                    )

    def _declare_all(self) -> None:
        axes, integers = [], {}
        for node in sorted(self._read, key=lambda node: not tensors_of(node)):
            value = value_of(node)
            if isinstance(value, torch.SymInt):
                integers[node] = value.node.expr
                continue
            x = self._values[node] = self._declare(node)
            for axis, size in enumerate(getattr(value, "shape", ())):
                if isinstance(size, torch.SymInt):
                    axes.append((size, x._value, axis))
        nodes = {expr: node for node, expr in integers.items()}
        known = symbols.Symbols()
        scalars = map(value_of, nodes.values())
        known.relate(axes, scalars, lambda expr: sizes.of(self._declare(nodes[expr])))
        for node, expr in integers.items():
            size = known.find(expr)
            assert size is not None
            self._values[node] = size if isinstance(size, int) else publish(size)

    def _declare(self, node: fx.Node) -> Any:
        value, fd = value_of(node), self.definition
        if isinstance(value, bool | int | float):
            return value
        self.arguments.append(node)
        if isinstance(value, torch.SymInt):
            if symbolic_shapes.statically_known_true(value >= 0):
                return publish(builder.define_size(self._graph))
            return fd.define_scalar(DataType.Int)
        if isinstance(value, torch.SymFloat | torch.SymBool):
            is_float = isinstance(value, torch.SymFloat)
            return fd.define_scalar(DataType.Double if is_float else DataType.Bool)
        if not isinstance(value, torch.Tensor):
            raise DefinitionError(f"it takes a {type(value).__name__}")
        is_cpu = value.device != self.device
        if is_cpu and (value.ndim or value.device.type != "cpu"):
            raise DefinitionError("it moves data between devices")
        return fd.define_tensor(
            layouts.static_shape(value), dtype=stored_type(value.dtype), is_cpu=is_cpu
        )

    def _lower(self, node: fx.Node) -> Any:
        args, kwargs = fx.node.map_arg(
            (node.args, node.kwargs), self._values.__getitem__
        )
        if node.target is operator.getitem:
            return self._conform(self._context(node), args[0][args[1]])
        context = self._context(node)
        try:
            result = LOWERINGS[node.target](context, *args, **kwargs)
        except TypeError as error:
            raise DefinitionError(
                f"Fuser does not take these arguments: {error}"
            ) from None
        return result if isinstance(result, tuple) else self._conform(context, result)

    def _context(self, node: fx.Node) -> Context:
        on_host = [
            self._values[x]._value
            for x in node.all_input_nodes
            if isinstance(value_of(x), torch.Tensor)
            and (value_of(x).device != self.device or PYTHON_FLOAT in x.meta)
        ]
        traced = fx.node.map_arg(node.args, value_of)
        ops, is_exact = self.definition.ops, INEXACT not in node.meta
        return Context(ops, tensors_of(node)[0], traced, on_host, is_exact)

    @staticmethod
    def _conform(context: Context, x: Any) -> Tensor:
        """Gives `x` the dtype and the static sizes that PyTorch gave the node."""
        x = context.convert(x)
        if not isinstance(x, Tensor):
            return context.ops.full([], x, context.dtype)
        traced = layouts.static_shape(context.result)
        shape = [old if new < 0 else new for old, new in zip(x._value.sizes, traced)]
        return publish(builder.retype(x._value, shape))

    def _add_output(self, node: fx.Node) -> None:
        fd, x = self.definition, self._values[node]
        # An op that is not a view gives new memory, even if it changes nothing.
        if x._value.is_input or x._value.is_view:
            x = fd.ops.set(x)
        fd.add_output(x, stride_order=layouts.stride_order(value_of(node)))

    def arguments_of(self, nodes: Sequence[fx.Node]) -> list[fx.Node]:
        """What to pass for a group with the same `structure` as its own."""
        theirs = dict(zip(self._read, outside_inputs(nodes), strict=True))
        return [theirs[node] for node in self.arguments]

    @property
    def is_random(self) -> bool:
        arguments = self.definition._finished().arguments
        return any(argument.role == "seed" for argument in arguments)

    @property
    def program(self) -> _native.Program:
        return self.definition._finished().program

    @functools.cached_property
    def function(self) -> Callable[..., list[Any]]:
        """Takes the values of `arguments`, and then a seed if `is_random`.

        Those of `outputs` lead its result.
        """
        program, device = self.program, self.device

        def fusion(*arguments: Any) -> list[Any]:
            return program(arguments)

        def source(*arguments: Any) -> list[Any]:
            return program(arguments, torch.empty(0, device=device))

        devices = {x.device for node in self.arguments for x in tensors_of(node)}
        call = fusion if self.is_random or device in devices else source
        return bits.on_bytes(call, self.arguments, self.outputs)

    def examples(self) -> list[Any] | None:
        """The traced arguments as `Program.prepare` takes them, if all are known."""
        examples = [self._example(value_of(node)) for node in self.arguments]
        seeds = [((), (), 0)] * self.is_random
        return None if None in examples else examples + seeds

    def _example(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value.node.hint
        if value.device != self.device:
            return 0
        numbers = (*value.shape, *value.stride(), value.storage_offset())
        *hints, offset = (n if isinstance(n, int) else n.node.hint for n in numbers)
        if None in (*hints, offset):
            return None
        return hints[: value.ndim], hints[value.ndim :], offset


def _base(node: fx.Node) -> fx.Node:
    return _base(node.args[0]) if node.target in VIEWS else node


def obstacle(
    node: fx.Node, device_type: str, known: dict[Hashable, str | None]
) -> str | None:
    """Why no fusion can hold `node`. Defining one is the surest way to know.

    `known` keeps what came of that, for other nodes of the same graph.
    """
    if node.target not in LOWERINGS:
        return "Fuser has no such op"
    results = tensors_of(node)
    if not results or results[0].device.type != device_type:
        return (
            f"it does not run on the {'simulator' if device_type == 'cpu' else 'GPU'}"
        )
    for x in results + [x for n in node.all_input_nodes for x in tensors_of(n)]:
        if not is_plain(x):
            return "it has a complex, sparse or nested tensor"
    if node.target is UPDATE and _base(node.args[0]).op != "placeholder":
        return "it writes to a tensor that is not an input"
    if why := bits.obstacle(node) or sampling.obstacle(node):
        return why
    key = structure([node], [])
    if key not in known:
        known[key] = _try_alone(node)
    return known[key]


def _try_alone(node: fx.Node) -> str | None:
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), value_of)
    if refusal := rehearsal.refusal(node.target, args, kwargs):
        return f"PyTorch refuses it: {refusal}"
    try:
        Fusion([node], [], precise=True)
    except DefinitionError as error:
        return str(error).partition("error: ")[2] or str(error)
    return None


def structure(nodes: Sequence[fx.Node], outputs: Sequence[fx.Node]) -> Hashable:
    """Equal for groups that would define the same fusion, as a model's layers do."""
    everything = [*outside_inputs(nodes), *nodes]
    names = {node: f"%{number}" for number, node in enumerate(everything)}
    return (
        tuple(describe(value_of(node)) for node in everything),
        tuple((PYTHON_FLOAT in n.meta, INEXACT in n.meta) for n in everything),
        tuple((n.target, location_of(n), may_be_coarse(n)) for n in nodes),
        repr(fx.node.map_arg([(n.args, n.kwargs) for n in nodes], names.__getitem__)),
        tuple(names[node] for node in outputs),
    )
