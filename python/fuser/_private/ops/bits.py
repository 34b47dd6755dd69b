# The ops that reinterpret bits, and the formats that are too small to be a type.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A block-scaled format keeps its scales as e8m0, a bare exponent, and its elements as
8-bit floats or as e2m1, two to a byte. Here their codes are plain `Byte`s."""

from __future__ import annotations

import functools
import math
import operator

import ml_dtypes

from fuser._private import builder, dtypes, sizes
from fuser._private.dtypes import DataType, Kind
from fuser._private.elements import Element, select
from fuser._private.errors import DefinitionError
from fuser._private.ops.table import op
from fuser._private.values import TensorValue

GROUP = "Bits"
_UNSIGNED_OF_WIDTH = {
    8: DataType.Byte,
    16: DataType.UInt16,
    32: DataType.UInt32,
    64: DataType.UInt64,
}
_NIBBLE = 4
# The layout of a float32.
_MANTISSA_BITS = 23
_BIAS = 127
_E8M0_NAN = 255
_E2M1_MAX = 6.0
_E2M1_SIGN = 8


def _need_axis(arg: TensorValue) -> None:
    if not arg.rank:
        raise DefinitionError(f"{arg} has no last axis to resize")


def _need_integers(arg: TensorValue) -> None:
    if dtypes.kind(arg.dtype) is not Kind.INTEGER:
        raise DefinitionError(f"expected integers, but got {arg.dtype}")


def _split(words: TensorValue, width: int, dtype: DataType) -> TensorValue:
    """Each field of `width` bits becomes an element, from the lowest."""
    _need_axis(words)
    count = dtypes.width(words.dtype) // width

    def field(word: Element, place: Element) -> Element:
        # A byte is shifted in a whole register, which saves masking it at each step.
        wide = word.to(DataType.UInt32) if word.width < 32 else word
        return (wide >> place.to(wide.dtype) * width & 2**width - 1).to(dtype)

    places = builder.iota(words.graph, [count], 0)
    fields = builder.apply(field, builder.broadcast(words, [words.rank]), places)
    shape = [*words.sizes[:-1], sizes.mul(words.size(-1), count)]
    return builder.view("reshape", fields, f"to {sizes.spell(shape)}", shape)


def every(x: TensorValue, axis: int, step: int) -> list[TensorValue]:
    """`x[0::step]`, `x[1::step]` and so on, along an axis that `step` divides.

    As slices of a new axis, they can be seen to stay inside a reduction's rows.
    """
    shape = x.sizes
    shape[axis : axis + 1] = sizes.floor_divide(shape[axis], step), step
    groups = builder.view("reshape", x, f"to {sizes.spell(shape)}", shape)
    parts = (builder.window(groups, {axis + 1: (i, 1, 1)}) for i in range(step))
    return [builder.squeeze(part, [axis + 1]) for part in parts]


def _join(fields: TensorValue, width: int, dtype: DataType) -> TensorValue:
    """The inverse of `_split`, for fields whose other bits are zero."""
    _need_axis(fields)
    count, given = dtypes.width(dtype) // width, fields.size(-1)
    length = sizes.floor_divide(given, count)
    message = f"the last axis has size {{0}}, which is not a multiple of {count}"
    sizes.check(fields.graph, given, "eq", sizes.mul(length, count), message)

    def word(*parts: Element) -> Element:
        shifted = (x.to(dtype) << place * width for place, x in enumerate(parts))
        return functools.reduce(operator.or_, shifted)

    return builder.apply(word, *every(fields, fields.rank - 1, count))


def _retyped(arg: TensorValue, dtype: DataType) -> TensorValue:
    if arg.dtype is dtype:
        return arg
    result = builder.apply(lambda x: x.bitcast(dtype), arg)
    result.node.cheap = True
    return result


@op(GROUP)
def bitcast(arg: TensorValue, dtype: DataType) -> TensorValue:
    """The same bits as another type, as by `Tensor.view(dtype)`. If the widths differ,
    the last axis grows or shrinks, and the low bits come first."""
    if dtype is DataType.Bool and arg.dtype is not dtype:
        raise DefinitionError("only 0 and 1 are bools; compare with 0 instead")
    if arg.dtype is DataType.Bool and arg.dtype is not dtype:
        arg = builder.cast(arg, DataType.Byte)
    old, new = dtypes.width(arg.dtype), dtypes.width(dtype)
    if old != new:
        words = _retyped(arg, _UNSIGNED_OF_WIDTH[old])
        regroup = _split if new < old else _join
        arg = regroup(words, min(old, new), _UNSIGNED_OF_WIDTH[new])
    return _retyped(arg, dtype)


@op(GROUP)
def saturating_cast(arg: TensorValue, dtype: DataType) -> TensorValue:
    """`cast` to a float. What is too large, or infinite, becomes the largest finite
    value, with its sign."""
    if not dtypes.is_float(dtype):
        raise DefinitionError(f"expected a float type, but got {dtype}")
    limit = float(ml_dtypes.finfo(getattr(ml_dtypes, dtype.value, dtype.value)).max)  # type: ignore[no-untyped-call]
    wide = builder.cast(arg, dtypes.promote(dtypes.float_type(arg.dtype), dtype))
    return builder.apply(lambda x: x.maximum(-limit).minimum(limit).to(dtype), wide)


@op(GROUP)
def pack_nibbles(arg: TensorValue) -> TensorValue:
    """The low 4 bits of each integer, two to a `Byte` along the last axis. The first is
    in the low half."""
    _need_integers(arg)
    nibbles = builder.apply(lambda x: x.to(DataType.Byte) & 2**_NIBBLE - 1, arg)
    return _join(nibbles, _NIBBLE, DataType.Byte)


@op(GROUP)
def unpack_nibbles(arg: TensorValue, signed: bool = False) -> TensorValue:
    """The 4-bit fields of each integer along the last axis, from the lowest: a `Byte`
    of 0 to 15, or with `signed` a `Char` of -8 to 7."""
    _need_integers(arg)
    words = _retyped(arg, _UNSIGNED_OF_WIDTH[dtypes.width(arg.dtype)])
    nibbles = _split(words, _NIBBLE, DataType.Char if signed else DataType.Byte)
    return builder.apply(lambda x: (x ^ 8) - 8, nibbles) if signed else nibbles


@op(GROUP)
def to_e8m0(arg: TensorValue, rounding: str = "nearest") -> TensorValue:
    """The code of the magnitude as a power of two, rounded to "nearest" as PyTorch's
    `float8_e8m0fnu` is, "down" or "up". What is not finite becomes NaN, which is 255."""
    if rounding not in ("nearest", "down", "up"):
        raise DefinitionError(f'expected "nearest", "down" or "up", not {rounding!r}')
    half, whole = 1 << _MANTISSA_BITS - 1, 1 << _MANTISSA_BITS

    def encode(x: Element) -> Element:
        bits = abs(x).bitcast(DataType.UInt32)
        carry = {"nearest": half, "down": 0, "up": whole - 1}[rounding]
        code = (bits + carry >> _MANTISSA_BITS).minimum(_E8M0_NAN)
        # The code 0 stands for 2^-127, which is a subnormal float32.
        return select(bits <= half, 0, code).to(DataType.Byte)

    return builder.apply(encode, builder.cast(arg, DataType.Float))


@op(GROUP)
def from_e8m0(arg: TensorValue) -> TensorValue:
    """The `Float` that each code stands for: 2 to the power `code - 127`, or NaN."""
    _need_integers(arg)

    def decode(code: Element) -> Element:
        bits = code.to(DataType.UInt32) << _MANTISSA_BITS
        power = bits.maximum(1 << _MANTISSA_BITS - 1).bitcast(DataType.Float)
        return select(code.eq(_E8M0_NAN), math.nan, power)

    return builder.apply(decode, builder.cast(arg, DataType.Byte))


# Under this factor, the exponent of an e2m1 is that of a float32, and the two formats
# turn subnormal at the same place. So the code is a field of the float32's bits.
_E2M1_SCALE = 2.0 ** (1 - _BIAS)
_E2M1_SHIFT = _MANTISSA_BITS - 1


@op(GROUP)
def to_e2m1(arg: TensorValue) -> TensorValue:
    """The 4-bit code of the nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with its sign,
    in a `Byte`. Ties go to the even code, and NaN becomes 6."""

    def encode(x: Element) -> Element:
        size = select(abs(x) < _E2M1_MAX, abs(x), _E2M1_MAX)
        # Adding a number whose last place is the format's spacing here rounds to it.
        exponent = size.maximum(1).bitcast(DataType.UInt32) & 0xFF << _MANTISSA_BITS
        large = (exponent + (_E2M1_SHIFT << _MANTISSA_BITS)).bitcast(DataType.Float)
        rounded = (size + large - large) * _E2M1_SCALE
        sign = x.bitcast(DataType.UInt32) >> 32 - _NIBBLE & _E2M1_SIGN
        code = rounded.bitcast(DataType.UInt32) >> _E2M1_SHIFT | sign
        return code.to(DataType.Byte)

    return builder.apply(encode, builder.cast(arg, DataType.Float))


@op(GROUP)
def from_e2m1(arg: TensorValue) -> TensorValue:
    """The `Float` that the low 4 bits of each integer stand for."""
    _need_integers(arg)

    def decode(code: Element) -> Element:
        size = (code & _E2M1_SIGN - 1) << _E2M1_SHIFT
        sign = (code & _E2M1_SIGN) << 32 - _NIBBLE
        return (size | sign).bitcast(DataType.Float) * (1 / _E2M1_SCALE)

    return builder.apply(decode, builder.cast(arg, DataType.UInt32))
