# The tensors, scalars and vectors that a definition is written with.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

from fuser._private import _native
from fuser._private.dtypes import DataType
from fuser._private.errors import DefinitionError
from fuser._private.location import Location

#: What the builders take and give. A handle adds a name and Python's operators.
Value: TypeAlias = _native.Value
TensorValue: TypeAlias = Value
ScalarValue: TypeAlias = Value
Size: TypeAlias = "int | ScalarValue"
#: No tensor is this large, so a slice that ends here goes to the end.
UNBOUNDED = 2**62


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *others: self._graph.record(name, self, *others)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: self._graph.record(name, other, self)


def _equality(name: str) -> Callable[..., Any]:
    """Once the definition is finished, handles are equal only to themselves."""

    def compare(self: Handle, other: object) -> Any:
        if self._graph.closed or other is None or isinstance(other, str):
            return NotImplemented
        return self._graph.record(name, self, other)

    return compare


class Handle:
    """What the user holds. It hashes by identity, so handles can be keys."""

    # Makes a NumPy scalar on the left defer to the reflected operators.
    __array_ufunc__ = None

    def __init__(self, graph: Any, value: Any) -> None:
        self._graph = graph
        self._value: Value = value

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._value, Value):
            return _look_up, (self._graph, self.name)
        return type(self), (self._graph, self._value)

    @property
    def name(self) -> str:
        """The name in messages and in the IR, such as `T3`."""
        return self._value.name

    @property
    def dtype(self) -> DataType:
        return self._value.dtype

    def is_tensor(self) -> bool:
        return isinstance(self, Tensor)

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


class Scalar(Handle):
    """A number in a fusion: a constant, an input or a size."""

    def __repr__(self) -> str:
        return f"Scalar({self.name}, {self.dtype})"


class Tensor(Handle):
    """A tensor in a fusion."""

    @property
    def ndim(self) -> int:
        return self._value.rank

    @property
    def shape(self) -> Vector:
        """The sizes, as `x.shape` or as `x.shape()`."""
        return self._graph.record("shape", self)

    def size(self, dim: int) -> Scalar:
        return self._graph.record("size", self, dim)

    def split(
        self, sizes: Sequence[Scalar | int] | int, dim: int = 0
    ) -> tuple[Tensor, ...]:
        return self._graph.record("split", self, sizes, dim)

    def __getitem__(self, key: Any) -> Tensor:
        """Takes integers, scalars, slices, None, an ellipsis and one index tensor."""
        items = _spell_out(self, key if isinstance(key, tuple) else (key,))
        record, x = self._graph.record, self
        used = [item for item in items if item is not None]
        if any(isinstance(item, slice) and not _is_whole(item) for item in used):
            x = record("slice", x, *zip(*map(_bounds, used)))
        # From the last axis on, so that those before it keep their numbers.
        axis = len(used)
        for item in reversed(items):
            axis -= item is not None
            if item is None:
                x = record("unsqueeze", x, axis)
            elif isinstance(item, Tensor):
                wide = record("cast", item, DataType.Int)
                wrapped = record("where", wide < 0, wide + x.size(axis), wide)
                x = record("take", x, wrapped, axis)
            elif not isinstance(item, slice):
                x = record("select", x, item, axis)
        return x

    # Otherwise Python would index it without end.
    __iter__ = None

    __matmul__ = _forward("matmul")

    def __repr__(self) -> str:
        return f"Tensor({self.name}, {self._value.static_shape}, {self.dtype})"


def _spell_out(x: Tensor, items: Sequence[Any]) -> list[Any]:
    """An index with one item for each axis of `x`, and None for each new one."""
    gaps = [place for place, item in enumerate(items) if item is ...]
    rest = x.ndim - sum(item is not None and item is not ... for item in items)
    tensors = [item for item in items if isinstance(item, Tensor)]
    if rest < 0 or len(gaps) > 1:
        reason = f"{x!r} takes at most one ellipsis and one index for each axis"
    elif any(isinstance(item, bool) for item in items) or any(
        index.dtype not in (DataType.Int, DataType.Int32) for index in tensors
    ):
        reason = "an index is an Int or an Int32; for a mask, use ops.where"
    elif len(tensors) > 1:
        reason = "only one index may be a tensor; for several, use ops.gather"
    else:
        at = gaps[0] if gaps else len(items)
        return [*items[:at], *[slice(None)] * rest, *items[at + 1 :]]
    raise x._graph.refuse("indexing", reason)


def _is_whole(part: slice) -> bool:
    return part.start is None and part.stop is None and part.step is None


def _bounds(item: Any) -> tuple[Any, ...]:
    """The start, the end and the step of what `item` slices from its axis."""
    part = item if isinstance(item, slice) else slice(None)
    is_reversed = hasattr(part.step, "__index__") and part.step < 0
    whole = (-1, -UNBOUNDED, -1) if is_reversed else (0, UNBOUNDED, 1)
    return tuple(
        max(-UNBOUNDED, min(n, UNBOUNDED)) if isinstance(n, int) else n
        for n in (
            default if given is None else given
            for default, given in zip(whole, (part.start, part.stop, part.step))
        )
    )


class Vector(Sequence[Scalar]):
    """A fixed number of integer scalars, such as a shape."""

    def __init__(self, scalars: Iterable[Scalar]) -> None:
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
    return value.graph.publish(value)


def _look_up(graph: Any, name: str) -> Handle:
    return graph.named[name]
