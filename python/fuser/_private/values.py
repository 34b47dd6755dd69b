# The tensors, scalars and vectors that a definition is written with.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, overload

from fuser._private import dtypes
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.graph import Graph, Location, Node


class Value:
    """An SSA value. A complex one is instead a pair of real ones, its `parts`."""

    def __init__(self, graph: Graph, dtype: DataType, ref: str) -> None:
        self.graph = graph
        self.dtype = dtype
        self.ref = ref
        self.location = graph.location
        self.node: Node | None = None
        self.name: str | None = None
        self.parts: tuple[Value, ...] = ()

    @property
    def type(self) -> str:
        return dtypes.mlir_type(self.dtype)


@dataclasses.dataclass(frozen=True)
class Bounds:
    """What is known of an integer when the fusion is defined."""

    nonnegative: bool = False
    at_most: tuple[Size, ...] = ()


class ScalarValue(Value):
    """A scalar. Sizes have MLIR's `index` type, which the size passes read."""

    def __init__(
        self,
        graph: Graph,
        dtype: DataType,
        ref: str | None = None,
        constant: Any = None,
        bounds: Bounds | None = None,
    ) -> None:
        super().__init__(graph, dtype, ref or graph.fresh("s"))
        self.constant = constant
        self.is_index = bounds is not None
        self.bounds = bounds or Bounds()

    @property
    def is_literal(self) -> bool:
        """Whether it is a Python number, which has no type that the user chose."""
        return self.constant is not None and self.name is None

    @property
    def type(self) -> str:
        return "index" if self.is_index else super().type


Size: TypeAlias = "int | ScalarValue"


class TensorValue(Value):
    """A tensor. A size of None is only known once the op has made it."""

    def __init__(
        self, graph: Graph, dtype: DataType, sizes: Sequence[Size | None]
    ) -> None:
        super().__init__(graph, dtype, graph.fresh())
        self._sizes = list(sizes)
        # Its axes by falling stride, where the user asked for that in an output.
        self.order: list[int] | None = None
        # The same elements with size 1 on the axes that only repeat them.
        self.unexpanded = self
        # For a tensor that this differs from in few elements, a cheaper way to get
        # this by overwriting that one.
        self.in_place: dict[TensorValue, Callable[[], TensorValue]] = {}

    @property
    def rank(self) -> int:
        return len(self._sizes)

    @property
    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def size(self, axis: int) -> Size:
        size = self._sizes[axis]
        if size is None:
            size = ScalarValue(self.graph, DataType.Int, bounds=Bounds(True))
            text = f"fuser.dim {self.ref}, {axis % self.rank} : {self.type}"
            self.graph.add(text, size)
            self._sizes[axis] = size
        return size

    @property
    def static_shape(self) -> list[int]:
        return [size if isinstance(size, int) else -1 for size in self._sizes]

    @property
    def type(self) -> str:
        shape = "".join("?x" if n < 0 else f"{n}x" for n in self.static_shape)
        return f"tensor<{shape}{super().type}>"

    def __str__(self) -> str:
        return f"{self.name or 'a tensor'} of shape {self.static_shape}"


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(self._value.graph.ops, name)(self, *others)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: getattr(self._value.graph.ops, name)(other, self)


def _equality(name: str) -> Callable[..., Any]:
    """Once the definition is finished, handles are equal only to themselves."""

    def compare(self: _Handle, other: object) -> Any:
        graph = self._value.graph
        if graph.closed or other is None or isinstance(other, str):
            return NotImplemented
        return getattr(graph.ops, name)(self, other)

    return compare


class _Handle:
    """What the user holds. It hashes by identity, so handles can be keys."""

    _value: Value
    # Makes a NumPy scalar on the left defer to the reflected operators.
    __array_ufunc__ = None

    @property
    def name(self) -> str:
        """The name in messages and in the IR, such as `T3`."""
        return str(self._value.name)

    @property
    def dtype(self) -> DataType:
        return self._value.dtype

    def __bool__(self) -> bool:
        raise DefinitionError(
            f"{Location.of_caller()}: error: {self.name} has no value while the "
            "fusion is being defined\n  note: choose between values with ops.where, "
            "and compare handles with `is`"
        )

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("truediv"), _reflected("truediv")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__ = _forward("bitwise_left_shift")
    __rlshift__ = _reflected("bitwise_left_shift")
    __rshift__ = _forward("bitwise_right_shift")
    __rrshift__ = _reflected("bitwise_right_shift")
    __eq__, __ne__ = _equality("eq"), _equality("ne")
    __hash__ = object.__hash__
    __lt__, __le__ = _forward("lt"), _forward("le")
    __gt__, __ge__ = _forward("gt"), _forward("ge")
    __neg__, __abs__ = _forward("neg"), _forward("abs")
    __invert__ = _forward("bitwise_not")


class Scalar(_Handle):
    """A number in a fusion: a constant, an input or a size."""

    _value: ScalarValue

    def __repr__(self) -> str:
        return f"Scalar({self.name}, {self.dtype})"


class Tensor(_Handle):
    """A tensor in a fusion."""

    _value: TensorValue

    @property
    def ndim(self) -> int:
        return self._value.rank

    @property
    def shape(self) -> Vector:
        """The sizes, as `x.shape` or as `x.shape()`."""
        return self._value.graph.ops.shape(self)

    def size(self, dim: int) -> Scalar:
        return self._value.graph.ops.size(self, dim)

    __matmul__ = _forward("matmul")

    def __repr__(self) -> str:
        return f"Tensor({self.name}, {self._value.static_shape}, {self.dtype})"


class Vector(Sequence[Scalar]):
    """A fixed number of integer scalars, such as a shape."""

    def __init__(self, scalars: Sequence[Scalar]) -> None:
        self._scalars = list(scalars)

    @property
    def size(self) -> int:
        return len(self._scalars)

    def __len__(self) -> int:
        return len(self._scalars)

    def __iter__(self) -> Iterator[Scalar]:
        return iter(self._scalars)

    @overload
    def __getitem__(self, index: int) -> Scalar: ...
    @overload
    def __getitem__(self, index: slice) -> list[Scalar]: ...
    def __getitem__(self, index: int | slice) -> Scalar | list[Scalar]:
        return self._scalars[index]

    def __call__(self) -> Vector:
        return self

    def __repr__(self) -> str:
        return f"Vector({', '.join(scalar.name for scalar in self)})"


def publish(value: Value) -> Any:
    """The handle of `value`, which is named when the user first sees it."""

    def make() -> _Handle:
        is_tensor = isinstance(value, TensorValue)
        prefix = "T" if is_tensor else "S"
        value.name = f"{prefix}{value.graph.count(prefix)}"
        if is_tensor and value.node and not value.node.name:
            value.node.name = value.name
        handle = Tensor() if is_tensor else Scalar()
        handle._value = value  # type: ignore[assignment]
        return handle

    return value.graph.once((publish, value), make)
