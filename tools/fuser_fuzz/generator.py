# Draws a random fusion, and inputs for each of its calls, from a seed.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import contextlib
import dataclasses
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fuser import DataType
from fuser._private import dtypes
from fuser._private.dtypes import Kind

from fuser_fuzz import data, pointwise, shapes
from fuser_fuzz.case import (
    Array,
    Case,
    Misfit,
    Node,
    Output,
    Ref,
    ScalarInput,
    Step,
    TensorInput,
)
from fuser_fuzz.reference import INVALID, Evaluation

#: One axis's size in each call.
Extent: TypeAlias = tuple[int, ...]

_ALL_TYPES = [dtype for dtype in DataType if dtype is not DataType.Null]
_USUAL_TYPES = [DataType.Float] * 4 + [
    DataType.BFloat16,
    DataType.Half,
    DataType.Double,
]
_WRITES = ("index_copy", "index_reduce", "scatter_reduce")
_INDEX_TYPES = (DataType.Int, DataType.Int, DataType.Int32)
_PATTERNS = [*data.PATTERNS, "whole", "whole", "whole", "normal", "normal", "special"]
# The framework runs these, between kernels.
_DELEGATED = {"matmul", "linear"}
_CHIPS = ["sm_90"] * 12 + ["sm_75", "sm_80", "sm_86", "sm_100", "sm_120"]
_MAX_RANK = 6

_ARITIES = {name: rule.arity for name, rule in pointwise.RULES.items()}
for _arity, _names in {
    1: "sigmoid silu gelu tanh_gelu logical_not real imag conj isreal set segment_set "
    "rand_like randn_like",
    2: "logical_and logical_or logical_xor nextafter complex",
    3: "fma add_alpha sub_alpha lerp clamp threshold",
    4: "addcmul",
}.items():
    _ARITIES |= dict.fromkeys(_names.split(), _arity)
# These keep whole numbers exact, so that what follows is compared to the bit.
_PLAIN = ("add", "add", "sub", "mul", "maximum", "neg", "abs", "relu")
_DRAWS: list[tuple[Any, ...]] = [
    ("uniform", 0, 2),
    ("normal", 0, 2),
    ("exponential", 2),
]
_DRAWS += [
    ("bernoulli", 0.25),
    ("randint", -3, 9),
    ("multinomial", 1),
    ("multinomial", 2),
]
_BITS = "bitcast bitcast bitcast saturating_cast pack_nibbles unpack_nibbles "
_BITS += "to_e8m0 from_e8m0 to_e2m1 from_e2m1"
_REDUCTIONS = "sum sum sum sum max max min mean prod any all welford var var_mean "
_REDUCTIONS += "logsumexp argmax argmin"


class _Generator:
    """Each motif adds a few ops to a tensor. The reference says if they are valid."""

    def __init__(self, rng: random.Random, first: Sequence[shapes.Shape]) -> None:
        self.rng = rng
        self.calls = [Evaluation(call) for call in range(len(first))]
        self.nodes: dict[int, Node] = {}
        self.limit = 2 * max(shapes.SMALL_ELEMENTS, *map(shapes.volume, first))
        self.static_share = rng.choice((0, 0, 0.3, 1))
        self.strided_share = rng.choice((0, 0, 0.3, 0.8))
        # Ops along the same axes can share a kernel, so most of them are.
        self.usual_axes: dict[int, list[int]] = {}
        self.pool = [self.input(list(zip(*first)), self.any_type())]

    # Nodes.

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def add(self, node: Node) -> Ref:
        number = len(self.nodes)
        for call in self.calls:
            call.add(number, node)
        self.nodes[number] = node
        return Ref(number)

    def op(self, name: str, *arguments: Any, **keywords: Any) -> Ref:
        return self.add(Step(name, list(arguments), keywords))

    def results(self, ref: Ref) -> list[Ref]:
        """The results of an op, of which the last is the one to go on with."""
        result = self.calls[0][ref]
        if not isinstance(result, tuple):
            return [ref]
        refs = [Ref(ref.node, number) for number in range(len(result))]
        return refs[::-1] if self.chance(0.7) else refs

    def extents(self, x: Ref) -> list[Extent]:
        return list(zip(*(call[x].shape for call in self.calls)))

    def rank(self, x: Ref) -> int:
        return len(self.calls[0][x].shape)

    def dtype(self, x: Ref) -> DataType:
        return self.calls[0][x].dtype

    def check_size(self, extents: Sequence[Extent]) -> None:
        if len(extents) > _MAX_RANK or any(
            shapes.volume(shape) > self.limit for shape in zip(*extents)
        ):
            raise ValueError("too large")

    # Operands.

    def any_type(self) -> DataType:
        return self.rng.choice(_USUAL_TYPES if self.chance(0.55) else _ALL_TYPES)

    def input(
        self,
        extents: Sequence[Extent],
        dtype: DataType,
        ones: Sequence[int] = (),
        below: Extent | None = None,
    ) -> Ref:
        """The axes `ones` broadcast. With `below`, it holds indices."""
        rng, pattern = self.rng, self.rng.choice(_PATTERNS)
        extents = [self.fixed(1) if a in ones else n for a, n in enumerate(extents)]
        self.check_size(extents)
        calls = tuple(
            Array(
                tuple(n[call] for n in extents),
                below[call] if below else pattern,
                rng.getrandbits(16),
                rng.getrandbits(16) if self.chance(self.strided_share) else None,
            )
            for call in range(len(self.calls))
        )
        same = [axis for axis, n in enumerate(extents) if len(set(n)) == 1]
        static = {axis for axis in same if self.chance(self.static_share)}
        return self.add(TensorInput(dtype, calls, frozenset({*static, *ones})))

    def like(self, x: Ref, extents: Sequence[Extent], ones: Sequence[int] = ()) -> Ref:
        dtype = self.dtype(x) if self.chance(0.8) else self.any_type()
        return self.input(extents, dtype, ones)

    def fixed(self, size: int) -> Extent:
        return (size,) * len(self.calls)

    def small_extent(self) -> Extent:
        sizes = tuple(shapes.small_size(self.rng) for _ in self.calls)
        return sizes if self.chance(0.5) else self.fixed(sizes[0])

    def integer(self, values: Extent) -> Ref | int:
        if len(set(values)) == 1 and self.chance(0.8):
            return values[0]
        return self.add(ScalarInput(DataType.Int, values))

    def between(
        self, low: Callable[[int], int], high: Callable[[int], int], n: Extent
    ) -> Any:
        """An integer whose range depends on a size."""
        if self.chance(0.25):
            return self.integer(tuple(self.rng.randint(low(m), high(m)) for m in n))
        return self.rng.randint(low(min(n)), high(min(n)))

    def size(self, x: Ref, axis: int) -> Ref | int:
        if self.chance(0.15):
            return self.integer(self.extents(x)[axis])
        if self.chance(0.9):
            return self.op("size", x, axis)
        sizes = self.op(self.rng.choice(("shape", "tensor_sizes")), x)
        return self.op("at", [Ref(sizes.node, a) for a in range(self.rank(x))], axis)

    def sizes(self, x: Ref) -> list[Ref | int]:
        return [self.size(x, axis) for axis in range(self.rank(x))]

    def number(self, x: Ref) -> Ref | float:
        rng, is_float = self.rng, dtypes.kind(self.dtype(x)) >= Kind.FLOAT
        if self.chance(0.1) and self.rank(x):
            return self.op("size", x, self.axis(x))
        is_float = self.chance(0.7 if is_float else 0.1)
        choices = (0.0, 0.5, -0.5, 1.0, 2.0, -3.0, 0.1, 1e-5, 100.0, -math.inf)
        values = tuple(
            rng.choice(choices) if is_float else rng.choice((0, 1, 2, 2, 3, 7, -1, -2))
            for _ in self.calls
        )
        if self.chance(0.75):
            return values[0]
        return self.add(
            ScalarInput(DataType.Double if is_float else DataType.Int, values)
        )

    def twin(self, x: Ref) -> Ref:
        """A tensor of the same shape."""
        twins = [y for y in self.pool if self.extents(y) == self.extents(x)]
        if twins and self.chance(0.6):
            return self.rng.choice(twins)
        return self.like(x, self.extents(x))

    def operand(self, x: Ref) -> Ref | float:
        """Anything that broadcasts to `x`."""
        if self.chance(0.3):
            return self.number(x)
        if self.chance(0.6):
            return self.twin(x)
        extents = self.extents(x)[self.rng.randint(0, self.rank(x)) :]
        return self.like(
            x, extents, [a for a in range(len(extents)) if self.chance(0.3)]
        )

    def axes(self, x: Ref) -> list[int]:
        rng, rank = self.rng, self.rank(x)
        last = [rank - 1]
        drawn = sorted(rng.sample(range(rank), rng.randint(1, rank)))
        usual = self.usual_axes.setdefault(rank, rng.choice((last, last, [0], drawn)))
        return usual if self.chance(0.7) else drawn

    def axis(self, x: Ref) -> int:
        return self.axes(x)[-1]

    def order(self, x: Ref) -> list[int]:
        return self.rng.sample(range(self.rank(x)), self.rank(x))

    def stretched(self, y: Ref, x: Ref, kept: Sequence[int]) -> Ref:
        """`y`, whose axes are `kept` of those of `x`, in a shape that broadcasts to it."""
        if self.chance(0.3):
            return self.op("broadcast_in_dim", y, self.sizes(x), list(kept))
        return self.op("broadcast", y, [a not in kept for a in range(self.rank(x))])

    # Elements.

    def elementwise(self, x: Ref, names: Sequence[str] = tuple(_ARITIES)) -> Ref:
        name = self.rng.choice(names)
        operands = [x, *(self.operand(x) for _ in range(_ARITIES[name] - 1))]
        if name in pointwise.RULES and self.chance(0.3):
            operands.reverse()
        return self.op(name, *operands)

    def plain(self, x: Ref) -> Ref:
        return self.elementwise(x, _PLAIN)

    def cast(self, x: Ref) -> Ref:
        return self.op("cast", x, self.any_type())

    def bits(self, x: Ref) -> Ref:
        name = self.rng.choice(_BITS.split())
        if name.endswith("cast"):
            return self.op(name, x, self.rng.choice(_ALL_TYPES))
        options = {
            "to_e8m0": ("nearest", "down", "up"),
            "unpack_nibbles": (False, True),
        }
        return self.op(
            name, x, *self.rng.sample(options.get(name, ()), name in options)
        )

    def where(self, x: Ref) -> Ref:
        mask = self.elementwise(self.twin(x), ("lt", "ge", "eq", "ne"))
        return self.op("where", mask, *self.rng.sample([x, self.operand(x)], 2))

    def source(self, x: Ref) -> Ref:
        rng, kind = (
            self.rng,
            self.rng.choice(("iota", "iota", "full", "random", "random")),
        )
        if kind == "iota" and self.rank(x):
            axis, start = (
                rng.randrange(self.rank(x)),
                rng.choice(((0, 1), (3, 2), (5, -1))),
            )
            dtype = rng.choice((*_INDEX_TYPES, self.any_type()))
            y = self.stretched(
                self.op(kind, self.size(x, axis), *start, dtype), x, [axis]
            )
        elif kind == "random":
            seed = self.integer(self.fixed(rng.getrandbits(62)))
            if self.rank(x) and self.chance(0.3) and max(self.extents(x)[0]) < 100:
                seed = self.input(self.extents(x)[:1], DataType.Int)
            stream = {"rng_seed": seed, "rng_offset": rng.getrandbits(40)}
            name, *parameters = rng.choice(_DRAWS)
            if name == "multinomial":
                return self.op(name, self.op("abs", x), *parameters, **stream)
            y = self.op(name, *parameters, self.sizes(x), **stream)
        else:
            y = self.op("full", self.sizes(x), rng.randint(0, 3), self.any_type())
        return self.op(rng.choice(("add", "mul", "lt")), x, y)

    def print(self, x: Ref) -> Ref:
        return self.op("print" if self.calls[0][x].value.size < 20 else "set", x)

    # Shapes.

    def permute(self, x: Ref) -> Ref:
        return self.op(
            "permute" if self.chance(0.9) else "stride_order", x, self.order(x)
        )

    def reshape(self, x: Ref) -> Ref:
        rng, extents, sizes = self.rng, self.extents(x), self.sizes(x)
        start = rng.randint(0, len(extents))
        stop = rng.randint(start, len(extents))
        counts = [
            math.prod(n[call] for n in extents[start:stop])
            for call in range(len(self.calls))
        ]
        rest: Any = 1
        for size in sizes[start:stop]:
            rest = size if rest == 1 else self.op("mul", rest, size)
        common, factors = math.gcd(*counts), list[Any]()
        for _ in range(rng.choice((0, 1, 1, 2))):
            factors.append(rng.choice([d for d in range(1, 130) if common % d == 0]))
            common //= factors[-1]
            rest = self.op("floor_divide", rest, factors[-1])
        factors.append(-1 if self.chance(0.6) else rest)
        sizes[start:stop] = rng.sample(factors, len(factors))
        return self.op("reshape", x, sizes)

    def slice(self, x: Ref) -> Ref:
        rows: list[tuple[Any, Any, int]] = []
        for axis, n in enumerate(self.extents(x)):
            step = self.rng.choice((1, 1, 1, 2, 3, -1, -2))
            if self.chance(0.5):
                rows.append((0, self.rng.choice((2**63 - 1, self.size(x, axis))), 1))
            elif self.chance(0.3):
                size = self.size(x, axis)
                half = self.op("floor_divide", size, 2)
                rows.append((0, half, 1) if self.chance(0.5) else (half, size, 1))
            else:
                low = self.between(lambda n: -n - 1, lambda n: -n // 2, n)
                low = (
                    low
                    if self.chance(0.3)
                    else self.between(lambda n: 0, lambda n: n // 2, n)
                )
                high = self.between(lambda n: -n // 2, lambda n: -1 if n else 0, n)
                high = (
                    high
                    if self.chance(0.3)
                    else self.between(lambda n: n // 2, lambda n: n + 1, n)
                )
                rows.append((low, high, step) if step > 0 else (high, low, step))
        return self.op("slice", x, *([row[i] for row in rows] for i in range(3)))

    def flip(self, x: Ref) -> Ref:
        return self.op("flip", x, self.axes(x))

    def pad(self, x: Ref) -> Ref:
        count, choices = (
            2 * self.rng.randint(1, self.rank(x)),
            (0, 0, 0, 1, 1, 3, 4, 8, -1),
        )
        widths = [
            self.integer(self.fixed(n)) for n in self.rng.choices(choices, k=count)
        ]
        return self.op(
            "pad", x, widths, self.integer(self.fixed(self.rng.randint(0, 3)))
        )

    def border(self, x: Ref) -> Ref:
        count = 2 * self.rng.randint(1, self.rank(x))
        widths = self.rng.choices((0, 0, 1, 1, 2, 3, 4, 8, -1), k=count)
        mode = self.rng.choice(("wrap", "edge", "reflect"))
        return self.op(
            "pad", x, [self.integer(self.fixed(n)) for n in widths], None, mode
        )

    def roll(self, x: Ref) -> Ref:
        axes = self.axes(x)
        shifts = self.rng.choices((1, 1, -1, -1, 2, -3, 4, 8, -100), k=len(axes))
        return self.op("roll", x, [self.integer(self.fixed(n)) for n in shifts], axes)

    def window(self, x: Ref) -> Ref:
        size = self.rng.randint(1, 4)
        self.check_size([*self.extents(x), self.fixed(size)])
        if self.chance(0.5):
            return self.op("repeat_interleave", x, size, self.axis(x))
        return self.op("unfold", x, self.axis(x), size, self.rng.randint(1, 3))

    def stencil(self, x: Ref) -> Ref:
        return self.op("add", self.op("sub", self.roll(x), x), self.roll(x))

    def cat(self, x: Ref) -> Ref:
        axis, extents = self.axis(x), self.extents(x)
        if self.chance(0.1):
            self.check_size([*extents, self.fixed(2)])
            return self.op("stack", [x, self.twin(x)], axis)
        extents[axis] = self.small_extent()
        parts = [self.twin(x), self.like(x, extents)][self.chance(0.3) :]
        parts = [x, *parts[: self.rng.randint(1, 2)]]
        if self.chance(0.2):
            # Each piece of a long one is a problem of its own.
            count = self.rng.choice([9, 34])
            self.check_size([*self.extents(x), self.fixed(count)])
            parts = self.rng.choices(parts, k=count)
        return self.op("cat", self.rng.sample(parts, len(parts)), axis)

    def expand(self, x: Ref) -> Ref:
        axis, extent = self.rng.randint(0, self.rank(x)), self.small_extent()
        self.check_size([*self.extents(x), extent])
        sizes = self.sizes(x)
        sizes.insert(axis, self.integer(extent))
        if self.chance(0.3):
            return self.op("expand", self.op("unsqueeze", x, [axis]), sizes)
        return self.op(
            "expand",
            self.op("broadcast", x, [a == axis for a in range(len(sizes))]),
            sizes,
        )

    def drop_axis(self, x: Ref) -> Ref:
        extents, axis = self.extents(x), self.rng.randrange(self.rank(x))
        if ones := [a for a, n in enumerate(extents) if n == self.fixed(1)]:
            return self.op("squeeze", x, ones)
        if self.chance(0.2):
            halves = zip(*((n // 2, n - n // 2) for n in extents[axis]))
            pieces = self.op("split", x, list(map(self.integer, halves)), axis)
            return self.rng.choice(self.results(pieces))
        index = self.between(lambda n: -n, lambda n: n - 1, extents[axis])
        return self.op("select", x, index, axis)

    def triangle(self, x: Ref) -> Ref:
        diagonal = self.integer(self.fixed(self.rng.randint(-2, 2)))
        if self.rank(x) < 2:
            raise ValueError("a triangle needs two axes")
        return self.op(self.rng.choice(("triu", "tril")), x, diagonal)

    # Reductions.

    def reduction(self, x: Ref, axes: list[int], keepdim: bool) -> Ref:
        name = self.rng.choice(_REDUCTIONS.split())
        if name.startswith("arg"):
            whole = len(axes) == self.rank(x) > 1
            return self.op(name, x, None if whole else axes[-1], keepdim)
        correction = [self.rng.choice((0, 1, 1, 2))] * name.startswith("var")
        return self.op(name, x, axes, *correction, keepdim)

    def reduce(self, x: Ref) -> Ref:
        return self.reduction(x, self.axes(x), self.chance(0.3))

    def normalize(self, x: Ref) -> Ref:
        y = self.results(self.reduction(x, self.axes(x), True))[-1]
        return self.op(self.rng.choice(("sub", "sub", "add", "mul", "truediv")), x, y)

    def sum_both_ways(self, x: Ref) -> Ref:
        """As in a normalization's backward pass."""
        *rows, last = range(self.rank(x))
        product = self.op("mul", x, self.twin(x))
        self.pool.append(self.op("sum", product, rows or [last], False))
        return self.op("sub", x, self.op("sum", product, [last], True))

    def sum_exponentials(self, x: Ref) -> Ref:
        """A softmax's sum as people write it, which the compiler may take online."""
        axes = self.axes(x)
        shift = self.op("max", x, axes, True)
        if self.chance(0.4):
            shift = self.op("where", self.op("isinf", shift), 0.0, shift)
        elif self.chance(0.4):
            shift = self.op(self.rng.choice(("maximum", "minimum", "sub")), shift, 2.0)
        weights = self.op("exp", self.op("sub", x, shift))
        total = self.op("sum", weights, axes, True)
        return total if self.chance(0.6) else self.op("truediv", weights, total)

    def norm(self, x: Ref) -> Ref:
        rng, axes, extents = self.rng, self.axes(x), self.extents(x)
        name = rng.choice(
            ("softmax", "log_softmax", "layer_norm", "rms_norm", "batch_norm")
        )
        if name.endswith("softmax"):
            return self.op(name, x, axes[-1])
        is_last = self.chance(0.5)
        along = (
            [extents[-1 if is_last else 1]]
            if name == "batch_norm"
            else [extents[a] for a in axes]
        )
        weight, bias = (self.like(x, along) if self.chance(0.5) else None for _ in "wb")
        if name == "batch_norm" and len(extents) > 1:
            unused = {"running_mean": None, "running_var": None, "momentum": 0.1}
            return self.op(
                name,
                x,
                weight,
                bias,
                eps=1e-5,
                training=True,
                channels_last=is_last,
                **unused,
            )
        if name == "rms_norm":
            return self.op(name, x, weight, 1e-6, axes)
        return self.op("layer_norm", x, weight, bias, 1e-5, axes)

    def multiply(self, x: Ref) -> Ref:
        extents, new = self.extents(x), self.small_extent()
        self.check_size([*extents, new])
        if self.chance(0.5):
            return self.op("linear", x, self.input([new, extents[-1]], self.dtype(x)))
        return self.op("matmul", x, self.input([extents[-1], new], self.dtype(x)))

    # Order and indexing.

    def scan(self, x: Ref) -> Ref:
        name = self.rng.choice(("cumsum", "cumsum", "cumprod", "cummax", "cummin"))
        return self.op(name, x, self.axis(x))

    def sort(self, x: Ref) -> Ref:
        rng, axis, is_descending = self.rng, self.axis(x), self.chance(0.5)
        name, index_dtype = (
            rng.choice(("sort", "argsort", "topk", "topk")),
            rng.choice(_INDEX_TYPES),
        )
        k = []
        if name == "topk":
            most = rng.choice((1, 8, 8, 64, 64, 1024, 8192))
            k = [
                self.between(
                    lambda n: min(n, most // 16),
                    lambda n: min(n, most),
                    self.extents(x)[axis],
                )
            ]
        result = self.op(name, x, *k, axis, is_descending, index_dtype=index_dtype)
        if self.chance(0.8):
            return result
        indices = result if name == "argsort" else Ref(result.node, 1)
        return self.op("take_along_axis", self.twin(x), indices, axis)

    def sort_and_cut(self, x: Ref) -> Ref:
        """The first few of a sort, which the compiler may take for a top-k."""
        axis, extents = self.axis(x), self.extents(x)
        result = self.op("sort", x, axis, self.chance(0.5), index_dtype=DataType.Int)
        starts = [int(self.chance(0.1)) for _ in extents]
        ends: list[Any] = [self.rng.choice((2**63 - 1,) * 5 + (2,)) for _ in extents]
        ends[axis] = self.between(lambda n: 0, lambda n: min(n, 40), extents[axis])
        steps = [1 + self.chance(0.1) for _ in extents]
        first, last = (
            self.op("slice", y, starts, ends, steps) for y in self.results(result)
        )
        self.pool.append(first)
        return last

    def index(self, x: Ref) -> Ref:
        rng, axis, extents = self.rng, self.axis(x), self.extents(x)
        names = ("gather", "take_along_axis", "scatter", "scatter", "index_select")
        name, below = rng.choice(names), extents[axis]
        extents[axis] = below if self.chance(0.4) else self.small_extent()
        self.check_size(extents)
        if name == "index_select":
            index = self.input([extents[axis]], rng.choice(_INDEX_TYPES), below=below)
            if (axis, len(extents)) == (0, 2):
                return self.op("embedding_fwd", index, x)
            return self.op(rng.choice((name, "take")), x, index, axis)
        if name != "take_along_axis" and self.chance(0.2):
            extents = [tuple(m - m // 3 for m in n) for n in extents]
        index = self.input(extents, rng.choice(_INDEX_TYPES), below=below)
        if name != "scatter":
            return self.op(name, x, index, axis)
        source = self.input(extents, self.dtype(x)) if self.chance(0.8) else 1
        return self.op(name, x, index, source, axis)

    def write(self, x: Ref) -> Ref:
        rng, axis, extents = self.rng, self.axis(x), self.extents(x)
        name, below = rng.choice(_WRITES), extents[axis]
        extents[axis] = below if self.chance(0.4) else self.small_extent()
        self.check_size([below, *extents])
        shape = extents if name == "scatter_reduce" else [extents[axis]]
        index = self.input(shape, rng.choice(_INDEX_TYPES), below=below)
        updates = self.input(extents, self.dtype(x))
        if name == "index_copy":
            return self.op(name, x, index, updates, axis)
        reduce = rng.choice(("sum", "sum", "prod", "amax", "amin"))
        return self.op(name, x, index, updates, axis, reduce)

    # The whole.

    def motifs(self, is_large: bool, is_one_kernel: bool) -> list[Callable[[Ref], Ref]]:
        elements = [self.plain] * 5 + [self.elementwise] * (2 if is_large else 10)
        elements += [self.cast, self.cast, self.where, self.source, self.bits]
        shape = [self.permute, self.permute, self.reshape, self.reshape, self.slice]
        shape += [self.flip, self.pad, self.cat, self.expand, self.drop_axis]
        shape += [self.border, self.roll, self.window, self.stencil]
        rows = [self.reduce] * 3 + [
            self.normalize,
            self.normalize,
            self.norm,
            self.norm,
        ]
        order = [self.sort, self.sort, self.sort, self.scan, self.index, self.write]
        rows.append(self.sum_exponentials)
        order.append(self.sort_and_cut)
        rare = [self.triangle, self.sum_both_ways]
        rare += [] if is_one_kernel else [self.rng.choice((self.multiply, self.print))]
        # Leaving whole groups out lets those that stay meet more often.
        weights = [(elements, (1, 1, 2)), (shape, (0, 1, 1, 4)), (rare, (0, 1, 1))]
        weights += [(rows, (0, 1, 2, 3)), (order, (0, 0, 1, 3))]
        return [m for group, counts in weights for m in group * self.rng.choice(counts)]

    def grow(self, motif: Callable[[Ref], Ref]) -> bool:
        x = self.pool[-1] if self.chance(0.75) else self.rng.choice(self.pool)
        with contextlib.suppress(*INVALID):
            results = self.results(motif(x))
            last = self.calls[0][results[-1]]
            self.check_size(self.extents(results[-1]))
            # What the reference cannot bound, or has no elements, checks little.
            if last.unknown.sum() * 2 < last.value.size or self.chance(0.25):
                self.pool += results
                return True
        return False

    def output(self, x: Ref, taken: Sequence[Output]) -> Output:
        if dtypes.is_float(self.dtype(x)) and self.chance(0.2):
            x = self.op("cast", x, self.rng.choice((DataType.Half, DataType.BFloat16)))
        for number, node in self.nodes.items() if self.chance(0.15) else ():
            target = Ref(number)
            if (
                isinstance(node, TensorInput)
                and self.extents(target) == self.extents(x)
                and all(0 not in data.make(node.dtype, a).strides for a in node.calls)
                and all(out.alias != target for out in taken)
            ):
                return Output(self.op("cast", x, node.dtype), alias=target)
        return Output(x, self.order(x) if self.chance(0.1) else None)

    def outputs(self) -> tuple[Output, ...]:
        """The last tensor, most that nothing reads, and now and then any other."""
        steps = (node for node in self.nodes.values() if isinstance(node, Step))
        read = {ref for step in steps for ref in step.refs()}
        chosen = [x for x in self.pool[:-1] if self.chance(0.1 if x in read else 0.8)]
        outputs: list[Output] = []
        for x in (self.pool[-1], *chosen):
            outputs.append(self.output(x, outputs))
        return tuple(outputs)


def _has_plain_types(case: Case, evaluation: Evaluation) -> bool:
    """Whether its inputs and outputs are the same in the IR as in the definition."""
    inputs = [Ref(n) for n, node in case.nodes.items() if not isinstance(node, Step)]
    types = [evaluation[x].dtype for x in (*inputs, *(out.ref for out in case.outputs))]
    if any(out.alias for out in case.outputs):
        return False
    return not case.ops & {*_DELEGATED, "rand_like", "randn_like"} and not any(
        dtypes.is_complex(t) or dtypes.is_unsigned(t) and t is not DataType.Bool
        for t in types
    )


def _misfit(case: Case, rng: random.Random) -> Misfit | None:
    options = []
    for number, node in case.nodes.items():
        if isinstance(node, TensorInput):
            axes = range(len(node.calls[0].shape))
            options += [Misfit(number, axis, rng.choice((1, 2, 8))) for axis in axes]
        elif isinstance(node, ScalarInput) and node.dtype is DataType.Int:
            options.append(Misfit(number, 0, rng.choice((1, 2, 200))))
    return rng.choice(options) if options else None


def generate(seed: int, elements: int, many_rows: bool = False) -> tuple[Case, bool]:
    """A case of up to about so many elements, and whether it should get a schedule."""
    rng = random.Random(seed)
    is_scheduled = not many_rows and rng.random() < 0.3
    is_large = many_rows or not is_scheduled and rng.random() < 0.4
    large = shapes.many_rows if many_rows else shapes.large
    first = [large(rng, elements) if is_large else shapes.small(rng)]
    if rng.random() < 0.5:
        first.append(shapes.another(rng, first[0]))
    generator = _Generator(rng, first)
    motifs = generator.motifs(is_large, is_scheduled)
    most = 5 if is_large or is_scheduled else rng.choice((10,) * 15 + (40,))
    for _ in range(rng.randint(1, most)):
        while not generator.grow(rng.choice(motifs)):
            pass
    outputs = generator.outputs()
    case = Case(
        seed, generator.nodes, outputs, len(first), chip=rng.choice(_CHIPS)
    ).pruned()
    if not (is_scheduled or is_large) and rng.random() < 0.2:
        is_generic = _has_plain_types(case, generator.calls[0])
        case = dataclasses.replace(case, is_generic=is_generic)
    if not is_large and rng.random() < 0.7:
        case = dataclasses.replace(case, misfit=_misfit(case, rng))
    return case, is_scheduled and not case.ops & {*_DELEGATED, *_WRITES}
