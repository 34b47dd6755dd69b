# Compares a fusion's outputs with those that the user expects.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuser._private import dtypes, frameworks
from fuser._private.dtypes import DataType

# Narrow types get two roundings, and the others room for long sums.
_TOLERANCES = {
    DataType.Double: 1e-12,
    DataType.ComplexDouble: 1e-12,
    DataType.Float: 1e-5,
    DataType.ComplexFloat: 1e-5,
    DataType.Half: 2.0**-9,
    DataType.BFloat16: 2.0**-6,
    DataType.Float8_e4m3fn: 2.0**-3,
    DataType.Float8_e5m2: 2.0**-2,
}


def _typical(x: np.ndarray[Any, Any]) -> float:
    """The median magnitude, which no mask or outlier inflates."""
    magnitudes = np.abs(x[np.isfinite(x)])
    return float(np.median(magnitudes)) if magnitudes.size else 0.0


def _difference(
    output: Any, wanted: Any, rtol: float | None, atol: float | None
) -> str:
    got, want = frameworks.to_numpy(output), frameworks.to_numpy(wanted)
    if got.shape != want.shape:
        return f"has shape {list(got.shape)}, but should have {list(want.shape)}"
    if default := _TOLERANCES.get(dtypes.from_framework(output.dtype)):
        wide = complex if np.iscomplexobj(got) or np.iscomplexobj(want) else float
        got, want = got.astype(wide), want.astype(wide)
        rtol = default if rtol is None else rtol
        atol = rtol * _typical(want) if atol is None else atol
        is_right = np.isclose(got, want, rtol, atol, equal_nan=True)
        limits = f" (rtol {rtol:.2g}, atol {atol:.2g})"
    else:
        is_right, limits = got == want, ""
    if np.all(is_right):
        return ""
    at = tuple(map(int, np.unravel_index(np.argmin(is_right), got.shape)))
    return (
        f"is wrong in {got.size - np.count_nonzero(is_right)} of {got.size} places"
        f"{limits}; at {list(at)}, {got[at]} should be {want[at]}"
    )


def compare(
    outputs: Sequence[Any],
    expected: Sequence[Any],
    rtol: float | None,
    atol: float | None,
) -> None:
    if not isinstance(expected, list | tuple) or len(expected) != len(outputs):
        raise AssertionError(f"expected a list of {len(outputs)} reference outputs")
    for number, (output, wanted) in enumerate(zip(outputs, expected)):
        if difference := _difference(output, wanted, rtol, atol):
            raise AssertionError(f"output {number} {difference}")
