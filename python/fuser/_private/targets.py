# Where each update of an indexed write goes, and which updates meet there.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Every way here gives the same bits on every run. Integers may meet in any order, so
they use atomics. Floats are sorted by their target, and each run of them is added up
in that order by the thread that owns the target."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from fuser._private import builder, dtypes, sizes
from fuser._private.builder import apply
from fuser._private.dtypes import DataType
from fuser._private.elements import select
from fuser._private.ops import reductions
from fuser._private.values import Size, TensorValue, Value

# A GPU makes so many comparisons, or fills so many words, in the time of a launch.
_FREE_WORK = 2**20
# A thread compares each target with so few updates itself.
_FEW_UPDATES = 4
# The length of a chunk where the number of updates is not known.
_CHUNK = 256
_WORD = DataType.Int32


def with_size(shape: Sequence[Size], axis: int, size: Size) -> list[Size]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


def _is_free(*shape: Size) -> bool:
    count = sizes.product(shape)
    return isinstance(count, int) and count <= _FREE_WORK


def lay(x: TensorValue, axis: int, rank: int) -> TensorValue:
    """A list along one axis of this rank. What has the rank already stays."""
    others = [other for other in range(rank) if other != axis]
    return x if x.rank == rank else builder.broadcast(x, others)


def gather(x: TensorValue, index: TensorValue, axis: int) -> TensorValue:
    """Off `axis`, `index` broadcasts to the shape of `x`."""
    index = builder.stretch(index, with_size(x.sizes, axis, index.size(axis)))
    result = TensorValue(x.graph, x.dtype, index.sizes)
    builder.call("gather", f"{{}} axis {axis}", [x, index], result)
    return result


def put(
    x: TensorValue,
    indices: Mapping[int, TensorValue],
    updates: TensorValue,
    mask: TensorValue,
    combiner: str = "",
) -> TensorValue:
    """`fuser.put`. The indices and the mask broadcast to the shape of `updates`."""
    *places, wanted = (
        builder.stretch(y, updates.sizes) for y in (*indices.values(), mask)
    )
    placed = TensorValue(x.graph, x.dtype, updates.sizes)
    types = ", ".join(y.type for y in (updates, *places, wanted))
    x.graph.add(
        f"fuser.place {updates.ref} at [{', '.join(y.ref for y in places)}] "
        f"axes {list(indices)} if {wanted.ref} : ({types}) -> {placed.type}",
        placed,
    )
    result = TensorValue(x.graph, x.dtype, x.sizes)
    x.graph.add(
        f"fuser.put {placed.ref} into {x.ref}{combiner and ' with ' + combiner} "
        f": {placed.type} into {x.type}",
        result,
    )
    return result


def checked(index: TensorValue, axis: int, extent: Size) -> TensorValue:
    """`index`, or -1 and a fault where it is not below `extent`."""
    positions = builder.iota(index.graph, with_size(index.sizes, axis, extent), axis)
    # A gather gives 0 for an index out of range.
    from_one = gather(apply(lambda i: i + 1, positions), index, axis)
    return apply(lambda i: i - 1, from_one)


@dataclasses.dataclass(eq=False)
class Targets:
    """The updates lie along `axis`, and so do the `extent` places that they go to.

    `positions` has the updates' rank. It has size 1 on the axes along which all
    updates agree, as the columns of a row do, and is -1 for an update to skip.
    """

    positions: TensorValue
    axis: int
    extent: Size
    #: The same targets as a plain list, whose tables these share.
    listed: Targets | None = None

    def __post_init__(self) -> None:
        self.graph = self.positions.graph
        self.count = self.positions.size(self.axis)
        #: The shape of a table with one entry for each place.
        self.places = with_size(self.positions.sizes, self.axis, self.extent)
        message = "an indexed write takes {0} updates along its axis; the limit is {1}"
        sizes.check(self.graph, self.count, "le", 2**31 - 1, message)

    def spread(self, axis: int, rank: int) -> Targets:
        """Those of a list, for updates of this rank that lie along `axis`."""
        if rank == 1:
            return self
        return Targets(lay(self.positions, axis, rank), axis, self.extent, self)

    def _lay(self, tables: Sequence[TensorValue]) -> list[TensorValue]:
        return [lay(table, self.axis, self.positions.rank) for table in tables]

    @functools.cached_property
    def is_wanted(self) -> TensorValue:
        return apply(lambda position: position >= 0, self.positions)

    def _numbers(self, shape: Sequence[Size], axis: int | None = None) -> TensorValue:
        axis = self.axis if axis is None else axis
        return builder.cast(builder.iota(self.graph, shape, axis), _WORD)

    def _full(self, number: float, dtype: DataType, shape: Sequence[Size]) -> Any:
        return builder.full(builder.constant(self.graph, number, dtype), shape)

    def _shifted(self, x: TensorValue, steps: int) -> TensorValue:
        """`x` moved towards the end of the axis, with zeros in the gap."""
        zero = builder.constant(self.graph, 0)
        moved = builder.pad(x, {self.axis: (steps, -steps)}, zero)
        return builder.retype(moved, x.sizes)

    @functools.cached_property
    def _sorted(self) -> Sequence[TensorValue]:
        """The positions plus 1 in rising order, and the update behind each."""
        if self.listed:
            return self._lay(self.listed._sorted)
        # A radix sort takes a pass for each byte of its keys.
        known = self.extent if isinstance(self.extent, int) else math.inf
        narrow = (DataType.Byte, DataType.UInt16, DataType.UInt32)
        dtype = next((t for t in narrow if known < 2 ** dtypes.width(t)), None)
        if dtype is None:
            dtype = DataType.UInt32
            message = "an indexed write has {0} places along its axis; the limit is {1}"
            sizes.check(self.graph, self.extent, "le", 2**32 - 1, message)
        keys = apply(lambda position: (position + 1).to(dtype), self.positions)
        keys, order = reductions.sort(keys, self.axis, index_dtype=_WORD)
        return builder.cast(keys, DataType.Int), order

    # Plain writes, of which the last to a place wins.

    @functools.cached_property
    def _winners(self) -> TensorValue:
        """For each place, 1 more than the number of its last update, or else 0."""
        if self.listed:
            return lay(self.listed._winners, self.axis, self.positions.rank)
        numbers = apply(lambda i: i + 1, self._numbers(self.positions.sizes))
        table = self._full(0, _WORD, self.places)
        return put(table, {self.axis: self.positions}, numbers, self.is_wanted, "max")

    def replace(self, x: TensorValue, updates: TensorValue) -> TensorValue:
        """`x` with its updates, as a new tensor."""
        if not isinstance(self.count, int) or self.count > _FEW_UPDATES:
            zero = builder.constant(self.graph, 0)
            padded = builder.pad(updates, {self.axis: (1, 0)}, zero)
            taken = gather(padded, self._winners, self.axis)
            return apply(lambda w, a, b: select(w > 0, a, b), self._winners, taken, x)
        places = builder.iota(self.graph, self.places, self.axis)
        for number in range(self.count):
            position, update = (
                builder.window(y, {self.axis: (number, 1, 1)})
                for y in (self.positions, updates)
            )
            x = apply(
                lambda i, j, a, b: select(i.eq(j), a, b), places, position, update, x
            )
        return x

    def replace_in_place(
        self, x: TensorValue, indices: Mapping[int, TensorValue], updates: TensorValue
    ) -> TensorValue:
        """The same, by touching only what changes. `indices` spell the positions."""
        axis, shape = self.axis, self.positions.sizes
        numbers = self._numbers(shape)
        if self.count == 1:
            return put(x, indices, updates, self.is_wanted)
        if _is_free(*shape, self.count):
            own, other = (
                [builder.broadcast(y, [new]) for y in (self.positions, numbers)]
                for new in (axis + 1, axis)
            )
            is_hidden = apply(lambda a, i, b, j: a.eq(b) & (i < j), *own, *other)
            is_lost = reductions.any_(is_hidden, [axis + 1])
            mask = apply(lambda a, b: a & ~b, self.is_wanted, is_lost)
        elif _is_free(*self.places):
            safe = apply(lambda position: position.maximum(0), self.positions)
            winners = gather(self._winners, safe, axis)
            mask = apply(lambda w, i: w.eq(i + 1), winners, numbers)
        else:
            keys, order = self._sorted
            mask = apply(lambda a, b: a.ne(b) & (a > 0), keys, self._shifted(keys, -1))
            indices = {a: gather(y, order, axis) for a, y in indices.items()}
            updates = gather(updates, order, axis)
        return put(x, indices, updates, mask)

    # Writes that combine.

    @functools.cached_property
    def _runs(self) -> Sequence[TensorValue]:
        """For each place, where its run among the sorted updates begins and ends."""
        if self.listed:
            return self._lay(self.listed._runs)
        keys = builder.broadcast(self._sorted[0], [0])
        before, after = (
            builder.broadcast(self._shifted(self._sorted[0], steps), [0])
            for steps in (1, -1)
        )
        shape = [2, *self.positions.sizes]
        side = self._numbers(shape, 0)
        is_edge = apply(
            lambda s, key, a, b: key.ne(select(s.eq(0), a, b)) & (key > 0),
            *(side, keys, before, after),
        )
        edges = apply(lambda i, s: i + s, self._numbers(shape, self.axis + 1), side)
        indices = {self.axis + 1: apply(lambda key: key - 1, keys)}
        table = put(self._full(0, _WORD, [2, *self.places]), indices, edges, is_edge)
        sides = (builder.window(table, {0: (side, 1, 1)}) for side in (0, 1))
        return tuple(builder.squeeze(side, [0]) for side in sides)

    def _reduce_ranges(
        self, combiner: str, x: TensorValue, begin: TensorValue, end: TensorValue
    ) -> TensorValue:
        shape = with_size(x.sizes, self.axis, begin.size(self.axis))
        begin, end = (builder.stretch(y, shape) for y in (begin, end))
        result = TensorValue(self.graph, x.dtype, shape)
        self.graph.add(
            f"fuser.reduce_range {combiner} {x.ref} from {begin.ref} to {end.ref} "
            f"axis {self.axis} : ({x.type}, {begin.type}, {end.type}) -> {result.type}",
            result,
        )
        return result

    def _reduce_sorted(self, combiner: str, updates: TensorValue) -> list[TensorValue]:
        """Parts whose combination is that of each run.

        One place may get most of the updates. So the sorted updates are cut into
        chunks, and those that lie within one run are combined beforehand, side by
        side. No thread then takes more than three times the root of their number.
        """
        (keys, order), (begin, end) = self._sorted, self._runs
        ordered = gather(updates, order, self.axis)
        length = _CHUNK
        if isinstance(self.count, int):
            length = max(64, 1 << (self.count.bit_length() // 2))
            if self.count <= 2 * length:
                return [self._reduce_ranges(combiner, ordered, begin, end)]

        count = sizes.floor_divide(self.count, length)
        first, last = (
            gather(keys, self._chunk_starts(count, length, offset), self.axis)
            for offset in (0, length - 1)
        )
        starts = self._chunk_starts(count, length, 0)
        stops = apply(
            lambda i, a, b: select(a.eq(b) & (a > 0), i + length, i),
            *(starts, first, last),
        )
        chunks = self._reduce_ranges(combiner, ordered, starts, stops)
        low = apply(lambda b: (b + (length - 1)) / length, begin)
        high = apply(lambda e: e / length, end)
        head = apply(lambda a, b, e: select(a < b, a * length, e), low, high, end)
        tail = apply(lambda a, b, e: select(a < b, b * length, e), low, high, end)
        return [
            self._reduce_ranges(combiner, ordered, begin, head),
            self._reduce_ranges(combiner, chunks, low, high),
            self._reduce_ranges(combiner, ordered, tail, end),
        ]

    def _chunk_starts(self, count: Size, length: int, offset: int) -> TensorValue:
        numbers = self._numbers(with_size(self.positions.sizes, self.axis, count))
        return apply(lambda i: i * length + offset, numbers)

    def reduce(
        self, combiner: str, identity: float, updates: TensorValue
    ) -> list[TensorValue]:
        """Parts whose combination is that of each place's updates."""
        axis, dtype = self.axis, updates.dtype
        shape = with_size(updates.sizes, axis, self.extent)
        idle: Value = builder.constant(self.graph, identity, dtype)
        if isinstance(self.count, int) and self.count <= _FEW_UPDATES:
            nothing = builder.full(idle, shape)
            windows = ({axis: (number, 1, 1)} for number in range(self.count))
            return [
                Targets(builder.window(self.positions, w), axis, self.extent).replace(
                    nothing, builder.window(updates, w)
                )
                for w in windows
            ] or [nothing]
        name = reductions.combiner_for(combiner, dtype)
        if _is_free(*shape, self.count):
            places = builder.iota(self.graph, self.places, axis)
            terms = apply(
                lambda i, j, a, b: select(i.eq(j), a, b),
                builder.broadcast(places, [axis + 1]),
                *(builder.broadcast(y, [axis]) for y in (self.positions, updates)),
                idle,
            )
            plan = reductions.Reduction(terms, [axis + 1], keepdim=False)
            return [plan.combine(combiner, identity)]
        if not dtypes.is_float(dtype) and name in ("add", "max", "min"):
            nothing, indices = builder.full(idle, shape), {axis: self.positions}
            return [put(nothing, indices, updates, self.is_wanted, name)]
        return self._reduce_sorted(name, updates)

    def counts(self) -> TensorValue:
        """How many updates each place gets."""
        if "_runs" in vars(self):
            return apply(lambda begin, end: end - begin, *self._runs)
        parts = self.reduce("add", 0, self._full(1, _WORD, self.positions.sizes))
        return functools.reduce(lambda a, b: apply(lambda x, y: x + y, a, b), parts)
