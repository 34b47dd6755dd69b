# The scalar functions that take more than a few arith and math ops.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The body of a map has no loops, so every iteration here is unrolled."""

from __future__ import annotations

import math

from fuser._private import dtypes
from fuser._private.dtypes import DataType
from fuser._private.elements import Element, select


def is_finite(x: Element) -> Element:
    return abs(x) < math.inf


def sign_bit(x: Element) -> Element:
    return x.bitcast(dtypes.SIGNED_OF_WIDTH[x.width]) < 0 if x.is_float else x < 0


def divide(a: Element, b: Element) -> Element:
    """C's quotient. An integer over zero is 0, and never a trap."""
    if a.is_float or b.constant not in (None, 0, -1):
        return a / b
    if a.is_unsigned:
        return select(b.eq(0), 0, a / b.maximum(1))
    # Over -1, the least integer overflows. Over 0 or -1, the result is a product.
    special = b.eq(0) | b.eq(-1)
    return select(special, a * b, a / select(special, 1, b))


def fmod(a: Element, b: Element) -> Element:
    """C's remainder. An integer modulo zero is 0."""
    if a.is_float or b.constant not in (None, 0, -1):
        return a % b
    return a % (b.maximum(1) if a.is_unsigned else select(b.eq(0) | b.eq(-1), 1, b))


def _rounded_up(rest: Element, divisor: Element) -> Element:
    """Whether truncating the quotient moved it up."""
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


def remainder(a: Element, b: Element) -> Element:
    rest = fmod(a, b)
    return rest if a.is_unsigned else select(_rounded_up(rest, b), rest + b, rest)


def floor_divide(a: Element, b: Element) -> Element:
    if a.is_unsigned:
        return divide(a, b)
    rest = fmod(a, b)
    excess = _rounded_up(rest, b).to(a.dtype)
    if not a.is_float:
        return divide(a, b) - excess
    # Flooring a / b would be off by one where the quotient rounds to an integer.
    quotient = ((a - rest) / b - excess).math("roundeven")
    ratio = a / b
    signed = select(quotient.eq(0), quotient.math("copysign", ratio), quotient)
    return select(b.eq(0), ratio, signed)


def power(base: Element, exponent: Element) -> Element:
    if base.is_float:
        match exponent.constant:
            case 1:
                return base
            case 2:
                return base * base
            case 3:
                return base * base * base
            case -1:
                return 1 / base
            case -2:
                return 1 / (base * base)
            case 0.5:
                return base.math("sqrt")
            case -0.5:
                return base.math("rsqrt")
        return base.math("powf", exponent)
    known = exponent.constant
    bits = int(known).bit_length() if known is not None and known >= 0 else base.width
    result, square = base.like(1), base
    for bit in range(bits):
        result = select((exponent & (1 << bit)).ne(0), result * square, result)
        square = square * square
    if base.is_unsigned:
        return result
    return select((exponent < 0) & abs(base).ne(1), 0, result)


def gcd(a: Element, b: Element) -> Element:
    """Stein's algorithm. Each step at least halves the sum of the two odd numbers."""
    signed = a.dtype
    unsigned = DataType.UInt64 if a.width == 64 else DataType.UInt32
    a, b = abs(a), abs(b)
    a, b = (x.to(unsigned) & (2**x.width - 1) for x in (a, b))

    def trailing_zeros(x: Element) -> Element:
        return x.math("cttz") & (x.width - 1)

    twos = trailing_zeros(a | b)
    x, y = select(a.eq(0), b, a), select(b.eq(0), a, b)
    x, y = x >> trailing_zeros(x), y >> trailing_zeros(y)
    for _ in range(dtypes.width(signed)):
        low = x.minimum(y)
        gap = x.maximum(y) - low
        x, y = low, select(gap.eq(0), low, gap >> trailing_zeros(gap))
    return (x << twos).to(signed)


def shift(x: Element, count: Element, op: str) -> Element:
    """A count that is negative, or not below the width, shifts every bit out."""
    inside = count.compare("", "ult", "ult", x.width)
    shifted = x.op(op, select(inside, count, x.width - 1))
    return shifted if op == "arith.shrsi" else select(inside, shifted, 0)


def next_after(x: Element, target: Element) -> Element:
    integer = dtypes.SIGNED_OF_WIDTH[x.width]
    bits, target_bits = x.bitcast(integer), target.bitcast(integer)
    a, b = (value.to(dtypes.compute_type(x.dtype)) for value in (x, target))
    moved = select((a < b) ^ (a < 0), bits + 1, bits - 1)
    smallest = (target_bits & (1 << (x.width - 1))) | 1
    result = select(a.eq(b), target_bits, select(a.eq(0), smallest, moved))
    result = select(a.isnan(), bits, select(b.isnan(), target_bits, result))
    return result.bitcast(x.dtype)


def hypot(a: Element, b: Element) -> Element:
    """A power of two brings the operands to where their squares keep every digit."""
    huge, step = (2.0**450, 2.0**600) if a.width == 64 else (2.0**45, 2.0**90)
    size = abs(a).maximum(abs(b))
    scale = select(size > huge, 1 / step, select(size < 1 / huge, step, a.like(1)))
    inverse = select(size > huge, step, select(size < 1 / huge, 1 / step, a.like(1)))
    x, y = a * scale, b * scale
    is_infinite = abs(a).eq(math.inf) | abs(b).eq(math.inf)
    return select(is_infinite, math.inf, x.fma(x, y * y).math("sqrt") * inverse)


def _invert_erf(p: Element, q: Element) -> Element:
    """The x >= 0 with erf(x) = p and erfc(x) = q, each given to full precision."""
    central = p < 0.5
    # Winitzki's approximation has two or three digits.
    a = 0.147
    log = select(central, (-p * p).math("log1p"), (q * (2 - q)).math("log"))
    t = log * 0.5 + 2 / (math.pi * a)
    x = ((t * t - log / a).math("sqrt") - t).maximum(0).math("sqrt")
    # Newton's method, on log erfc in the tail, where erfc itself is too steep.
    for _ in range(4 if x.dtype is DataType.Double else 2):
        tail = x.math("erfc")
        error = select(central, p - x.math("erf"), (tail / q).math("log") * tail)
        step = error / ((-x * x).math("exp") * (2 / math.sqrt(math.pi)))
        x = select(is_finite(step), x + step, x)
    return select(q.eq(0), math.inf, select(q > 0, x, math.nan))


def erfinv(y: Element) -> Element:
    return _invert_erf(abs(y), 1 - abs(y)).math("copysign", y)


def erfcinv(y: Element) -> Element:
    return _invert_erf(abs(1 - y), y.minimum(2 - y)).math("copysign", 1 - y)


# B(2k) / (2k (2k - 1)), the coefficients of Stirling's series.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
# From here up, those terms give a float64 all of its digits.
_STIRLING_START = 10


def _log_gamma(x: Element) -> Element:
    """Of a float64, whose spare digits absorb the cancellation near the zeros."""
    size = abs(x)
    small = size < _STIRLING_START
    rising = size
    for step in range(1, _STIRLING_START):
        rising = rising * (size + step)
    z = select(small, size + _STIRLING_START, size)
    inverse_square = 1 / (z * z)
    series = z.like(_STIRLING[-1])
    for coefficient in reversed(_STIRLING[:-1]):
        series = series * inverse_square + coefficient
    result = (z - 0.5) * (z.math("log") - 1) + (math.log(2 * math.pi) - 1) / 2
    result = result + series / z - select(small, rising.math("log"), 0)
    sine = abs(((x - x.math("roundeven")) * math.pi).math("sin"))
    reflected = math.log(math.pi) - size.math("log") - sine.math("log") - result
    result = select(x.eq(1) | x.eq(2), 0, select(x < 0, reflected, result))
    is_pole = (x <= 0) & sine.eq(0)
    return select(is_pole | size.eq(math.inf), math.inf, result)


def lgamma(x: Element) -> Element:
    return _log_gamma(x.to(DataType.Double)).to(x.dtype)


def tgamma(x: Element) -> Element:
    size = _log_gamma(x.to(DataType.Double)).math("exp").to(x.dtype)
    floor = x.math("floor")
    negative = sign_bit(x) & (x.eq(0) | (floor % 2).ne(0))
    return select((x < 0) & x.eq(floor), math.nan, select(negative, -size, size))
