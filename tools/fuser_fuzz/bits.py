# The ops on bits and small floats, on estimates.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import ml_dtypes
import numpy as np
from fuser import DataType
from fuser._private import dtypes
from fuser._private.dtypes import Kind

from fuser_fuzz import estimate, promotion
from fuser_fuzz.estimate import Estimate, Values, cast, exactly


def _need(is_valid: bool) -> None:
    if not is_valid:
        raise ValueError("the op does not take this tensor")


def _unsure_bits(x: Estimate) -> Values:
    """A NaN has many codes, and a zero that a kernel computed has two."""
    unsure = x.error > 0
    if x.kind is Kind.FLOAT:
        unsure = unsure | np.isnan(x.value) | (x.value == 0) & (not x.is_given)
    return unsure


def _single(x: Estimate) -> Estimate:
    _need(x.kind is not Kind.COMPLEX)
    return x if x.dtype is DataType.Float else cast(x, DataType.Float)


def _bytes(x: Estimate) -> Values:
    _need(x.kind is Kind.INTEGER)
    return x.value.astype(np.uint8)


class Reference:
    def bitcast(self, x: Estimate, dtype: DataType) -> Estimate:
        _need(x.kind is not Kind.COMPLEX)
        _need(dtypes.kind(dtype) in (Kind.INTEGER, Kind.FLOAT))
        old, new = estimate.numpy_type(x.dtype), estimate.numpy_type(dtype)
        value = x.value.astype(old, order="C").view(new)
        unsure = np.repeat(_unsure_bits(x).ravel(), old.itemsize)
        return exactly(value, dtype, unsure.reshape(*value.shape, new.itemsize).any(-1))

    def saturating_cast(self, x: Estimate, dtype: DataType) -> Estimate:
        _need(x.kind is not Kind.COMPLEX and dtypes.is_float(dtype))
        x = cast(x, promotion.promote(promotion.float_type(x.dtype), dtype))
        limit = estimate.limits(dtype)[2]
        return exactly(np.clip(x.value, -limit, limit), dtype, x.error > 0)

    def pack_nibbles(self, x: Estimate) -> Estimate:
        _need(x.shape[-1] % 2 == 0)
        low, high = (_bytes(x)[..., first::2] & 15 for first in (0, 1))
        unknown = x.unknown[..., ::2] | x.unknown[..., 1::2]
        return exactly(low + 16 * high, DataType.Byte, unknown)

    def unpack_nibbles(self, x: Estimate, signed: bool) -> Estimate:
        _need(x.kind is Kind.INTEGER and bool(x.shape))
        x = self.bitcast(x, DataType.Byte)
        pairs = np.stack([x.value % 16, x.value // 16], -1).astype(int)
        value = pairs.reshape(*x.shape[:-1], 2 * x.shape[-1])
        value = np.where(signed & (value > 7), value - 16, value)
        dtype = DataType.Char if signed else DataType.Byte
        return exactly(value, dtype, np.repeat(x.unknown, 2, -1))

    def to_e8m0(self, x: Estimate, rounding: str) -> Estimate:
        x = _single(x)
        size = np.maximum(abs(x.value), 2.0**-127)
        fraction, exponent = np.frexp(size)
        # PyTorch rounds up whatever lies between the two least powers.
        is_nearer = (fraction >= 0.75) | (exponent == -126) & (fraction > 0.5)
        is_up = {"nearest": is_nearer, "down": False, "up": fraction > 0.5}[rounding]
        code = np.where(np.isfinite(size), exponent + 126 + is_up, 255)
        return exactly(code, DataType.Byte, x.error > 0)

    def from_e8m0(self, x: Estimate) -> Estimate:
        value = _bytes(x).view(ml_dtypes.float8_e8m0fnu)
        return exactly(value, DataType.Float, x.unknown)

    def to_e2m1(self, x: Estimate) -> Estimate:
        x = _single(x)
        code = np.asarray(np.clip(x.value, -6, 6)).astype(ml_dtypes.float4_e2m1fn)
        return exactly(code.view(np.uint8), DataType.Byte, _unsure_bits(x))

    def from_e2m1(self, x: Estimate) -> Estimate:
        value = np.asarray(_bytes(x) & 15).view(ml_dtypes.float4_e2m1fn)
        return exactly(value, DataType.Float, x.unknown)
