# JAX's primitives, as calls of `fd.ops`.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A rule takes a `Step`, the operands, and as keywords the parameters that it heeds. An
equation with any other parameter stays in XLA. The caller rounds each result to the
type that JAX gave it."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

Rule = Callable[..., Any]
Axes = Sequence[int]
RULES: dict[str, Rule] = {}

#: The primitives that compute nothing.
VIEWS = {
    *("copy", "pvary", "stop_gradient"),
    *("broadcast_in_dim", "reshape", "rev", "slice", "split", "squeeze", "transpose"),
}


class Unsupported(Exception):
    """This form of the primitive stays in XLA."""


@dataclasses.dataclass
class Step:
    ops: Any
    eqn: Any
    #: The equation that makes each variable of the region.
    makers: dict[Any, Any]

    @property
    def result(self) -> Any:
        return self.eqn.outvars[0].aval

    def operand(self, index: int = 0) -> Any:
        return self.eqn.invars[index].aval

    def is_kind(self, kind: Any) -> bool:
        return jnp.issubdtype(self.operand().dtype, kind)

    def is_literal(self, index: int, value: Any) -> bool:
        atom = self.eqn.invars[index]
        return isinstance(atom, core.Literal) and atom.val == value

    def constant(self, value: Any) -> Any:
        return self.ops.full([], value, self.result.dtype)


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def require(condition: Any) -> None:
    if not condition:
        raise Unsupported


def number(literal: Any) -> Any:
    dtype = literal.aval.dtype
    if dtype == jnp.bool_:
        return bool(literal.val)
    return (
        int(literal.val) if jnp.issubdtype(dtype, jnp.integer) else float(literal.val)
    )


def _ints(values: Sequence[Any]) -> list[int]:
    return [int(value) for value in values]


# Elementwise

_SAME_NAMES = """
    abs acos acosh add asin asinh atan atan2 atanh ceil cos cosh eq erf erfc exp exp2
    expm1 floor ge gt le lgamma log log1p lt mul ne neg nextafter rsqrt sin sinh sqrt sub
    tan tanh
"""
_OTHER_NAMES = {
    "add_any": "add",
    "and": "bitwise_and",
    "erf_inv": "erfinv",
    "is_finite": "isfinite",
    "logistic": "sigmoid",
    "min": "minimum",
    "not": "bitwise_not",
    "or": "bitwise_or",
    "shift_left": "bitwise_left_shift",
    "shift_right_logical": "logical_right_shift",
    "xor": "bitwise_xor",
}


def _direct(name: str) -> Rule:
    return lambda step, *operands: getattr(step.ops, name)(*operands)


RULES.update({name: _direct(name) for name in _SAME_NAMES.split()})
RULES.update({name: _direct(ours) for name, ours in _OTHER_NAMES.items()})


@rule("copy", "stop_gradient")
def _identity(step: Step, x: Any) -> Any:
    return x


@rule("pvary")
def _pvary(step: Step, *xs: Any, axes: Any) -> Any:
    return xs if step.eqn.primitive.multiple_results else xs[0]


@rule("convert_element_type")
def _convert(step: Step, x: Any) -> Any:
    # XLA saturates these, where a kernel keeps the low bits.
    is_narrow = jnp.issubdtype(step.result.dtype, jnp.integer) and (
        step.result.dtype.itemsize < 4
    )
    require(not (is_narrow and step.is_kind(jnp.floating)))
    return x


@rule("bitcast_convert_type")
def _bitcast(step: Step, x: Any) -> Any:
    require(step.result.shape == step.operand().shape)
    return step.ops.bitcast(x, step.result.dtype)


@rule("max")
def _max(step: Step, x: Any, y: Any) -> Any:
    # `jnp.max` adds this for its `initial`, and it would hide a softmax's form.
    if step.is_literal(0, -math.inf):
        return y
    return step.ops.maximum(x, y)


@rule("div")
def _div(step: Step, x: Any, y: Any) -> Any:
    if step.is_kind(jnp.floating):
        return step.ops.truediv(x, y)
    all_ones = step.ops.bitwise_not(step.constant(0))
    return step.ops.where(y == 0, all_ones, step.ops.div(x, y))


@rule("rem")
def _rem(step: Step, x: Any, y: Any) -> Any:
    remainder = step.ops.fmod(x, y)
    return (
        remainder
        if step.is_kind(jnp.floating)
        else step.ops.where(y == 0, x, remainder)
    )


@rule("pow")
def _pow(step: Step, x: Any, y: Any) -> Any:
    require(step.is_kind(jnp.floating) and step.operand(1).dtype == step.result.dtype)
    return step.ops.pow(x, y)


@rule("square")
def _square(step: Step, x: Any) -> Any:
    return x * x


@rule("integer_pow")
def _integer_pow(step: Step, x: Any, *, y: int) -> Any:
    require(y > 0 or (y < 0 and step.is_kind(jnp.floating)))
    power = x
    for bit in bin(abs(y))[3:]:
        power = power * power * x if bit == "1" else power * power
    return power if y > 0 else step.ops.reciprocal(power)


@rule("sign")
def _sign(step: Step, x: Any) -> Any:
    sign = step.ops.sign(x)
    # A NaN and each zero are their own signs.
    return step.ops.where(sign == 0, x, sign) if step.is_kind(jnp.floating) else sign


@rule("round")
def _round(step: Step, x: Any, *, rounding_method: Any) -> Any:
    ops = step.ops
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return ops.round(x)
    whole = ops.trunc(x)
    return ops.where(ops.abs(x - whole) >= 0.5, whole + ops.sign(x), whole)


@rule("shift_right_arithmetic")
def _shift_right(step: Step, x: Any, count: Any) -> Any:
    require(step.is_kind(jnp.signedinteger))
    return step.ops.bitwise_right_shift(x, count)


@rule("clamp")
def _clamp(step: Step, low: Any, x: Any, high: Any) -> Any:
    return step.ops.minimum(step.ops.maximum(x, low), high)


@rule("select_n")
def _select(step: Step, which: Any, *cases: Any) -> Any:
    require(len(cases) == 2 and step.is_kind(jnp.bool_))
    return step.ops.where(which, cases[1], cases[0])


# Shapes


@rule("broadcast_in_dim")
def _broadcast(step: Step, x: Any, *, broadcast_dimensions: Axes) -> Any:
    if isinstance(atom := step.eqn.invars[0], core.Literal):
        return step.ops.full(list(step.result.shape), number(atom), step.result.dtype)
    axes = _ints(broadcast_dimensions)
    require(axes == sorted(axes))
    return step.ops.broadcast_in_dim(x, list(step.result.shape), axes)


@rule("reshape")
def _reshape(step: Step, x: Any) -> Any:
    return step.ops.reshape(x, list(step.result.shape))


@rule("squeeze")
def _squeeze(step: Step, x: Any, *, dimensions: Axes) -> Any:
    return step.ops.squeeze(x, _ints(dimensions))


@rule("transpose")
def _transpose(step: Step, x: Any, *, permutation: Axes) -> Any:
    return step.ops.permute(x, _ints(permutation))


@rule("rev")
def _rev(step: Step, x: Any, *, dimensions: Axes) -> Any:
    return step.ops.flip(x, _ints(dimensions))


@rule("slice")
def _slice(
    step: Step,
    x: Any,
    *,
    start_indices: Axes,
    limit_indices: Axes,
    strides: Axes | None,
) -> Any:
    steps = _ints(strides) if strides else None
    return step.ops.slice(x, _ints(start_indices), _ints(limit_indices), steps)


@rule("split")
def _split(step: Step, x: Any, *, sizes: Axes, axis: int) -> list[Any]:
    shape = step.operand().shape
    starts, ends = [0] * len(shape), list(shape)
    pieces = []
    for bounds in itertools.pairwise([0, *itertools.accumulate(_ints(sizes))]):
        starts[axis], ends[axis] = bounds
        pieces.append(step.ops.slice(x, list(starts), list(ends)))
    return pieces


@rule("concatenate")
def _concatenate(step: Step, *pieces: Any, dimension: int) -> Any:
    return step.ops.cat(list(pieces), int(dimension))


@rule("pad")
def _pad(step: Step, x: Any, value: Any, *, padding_config: Sequence[Axes]) -> Any:
    require(not any(interior for _, _, interior in padding_config))
    ops = step.ops
    widths = [int(w) for low, high, _ in reversed(padding_config) for w in (low, high)]
    inside = ops.pad(
        ops.full(list(step.operand().shape), True, jnp.dtype(bool)), widths
    )
    return ops.where(inside, ops.pad(x, widths), value)


@rule("iota")
def _iota(step: Step, *, dimension: int) -> Any:
    shape = list(step.result.shape)
    counts = step.ops.cast(step.ops.iota(shape[dimension]), step.result.dtype)
    return step.ops.broadcast_in_dim(counts, shape, [int(dimension)])


@rule("gather")
def _gather(
    step: Step,
    x: Any,
    indices: Any,
    *,
    dimension_numbers: Any,
    slice_sizes: Axes,
    mode: Any,
    fill_value: Any,
) -> Any:
    """The forms of `take` and `take_along_axis`, which index one axis."""
    ops, numbers = step.ops, dimension_numbers
    shape, places = step.operand().shape, list(step.operand(1).shape[:-1])
    require(len(numbers.start_index_map) == 1)
    require(tuple(numbers.collapsed_slice_dims) == tuple(numbers.start_index_map))
    axis = int(numbers.start_index_map[0])
    others = [other for other in range(len(shape)) if other != axis]
    given = ops.cast(ops.squeeze(indices, [len(places)]), jnp.dtype("int64"))
    index = ops.clamp(given, 0, shape[axis] - 1)

    if numbers.operand_batching_dims:
        require(_ints(numbers.operand_batching_dims) == others)
        require(_ints(numbers.start_indices_batching_dims) == others)
        require(len(places) == len(shape))
        picked, spanned = ops.take_along_axis(x, index, axis), range(len(shape))
    else:
        spanned = range(axis, axis + len(places))
        rest = [a for a in range(step.result.ndim) if a not in spanned]
        require(_ints(numbers.offset_dims) == rest)
        require(all(slice_sizes[other] == shape[other] for other in others))
        rows = ops.index_select(x, ops.reshape(index, [math.prod(places)]), axis)
        picked = ops.reshape(rows, list(step.result.shape))

    if mode != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return picked
    require(fill_value is not None)
    exists = ops.broadcast_in_dim(
        given == index, list(step.result.shape), list(spanned)
    )
    fill = float if step.is_kind(jnp.floating) else int
    return ops.where(exists, picked, step.constant(fill(fill_value)))


# Reductions and order


def _reduction(name: str, kind: Any = jnp.generic) -> Rule:
    def reduce(step: Step, x: Any, *, axes: Axes) -> Any:
        require(axes and step.is_kind(kind))
        return getattr(step.ops, name)(x, _ints(axes))

    return reduce


def _search(name: str) -> Rule:
    return lambda step, x, *, axes: getattr(step.ops, name)(x, int(axes[0]))


def _scan(name: str) -> Rule:
    def scan(step: Step, x: Any, *, axis: int, reverse: bool) -> Any:
        run, axis = getattr(step.ops, name), int(axis)
        if not reverse:
            return run(x, axis)
        return step.ops.flip(run(step.ops.flip(x, [axis]), axis), [axis])

    return scan


RULES.update({f"reduce_{n}": _reduction(n) for n in ("sum", "prod", "max", "min")})
RULES["reduce_and"] = _reduction("all", jnp.bool_)
RULES["reduce_or"] = _reduction("any", jnp.bool_)
RULES.update({name: _search(name) for name in ("argmax", "argmin")})
RULES.update({n: _scan(n) for n in ("cumsum", "cumprod", "cummax", "cummin")})


@rule("top_k")
def _top_k(step: Step, x: Any, *, k: int, axis: int = -1) -> Any:
    dtype = step.eqn.outvars[1].aval.dtype
    return step.ops.topk(x, int(k), int(axis), index_dtype=dtype)


@rule("sort")
def _sort(step: Step, keys: Any, *payloads: Any, dimension: int, num_keys: int) -> Any:
    require(num_keys == 1)
    ops, axis = step.ops, int(dimension)
    fits = step.result.shape[axis] < 2**31
    values, order = ops.sort(
        keys, axis, index_dtype=jnp.dtype("int32" if fits else "int64")
    )

    def is_position(atom: Any) -> bool:
        maker = None if isinstance(atom, core.Literal) else step.makers.get(atom)
        if maker is None or maker.primitive.name != "iota":
            return False
        return maker.params["dimension"] == axis

    return [
        values,
        *(
            order if is_position(atom) else ops.take_along_axis(payload, order, axis)
            for atom, payload in zip(step.eqn.invars[1:], payloads, strict=True)
        ),
    ]
