# The builders' arithmetic on sizes, for the lowerings of the PyTorch backend.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A size is an int or a value. `==` says whether two are known to be equal."""

import functools
from collections.abc import Iterable
from typing import Any

from fuser._private._native import sizes
from fuser._private.values import Size

add, sub, mul, floor_divide = sizes.add, sizes.sub, sizes.mul, sizes.floor_divide
minimum, maximum = sizes.minimum, sizes.maximum


def of(given: Any) -> Size:
    """An integer, or the handle of an integer scalar, as a size."""
    return sizes.of_scalar(getattr(given, "_value", given))


def product(factors: Iterable[Size]) -> Size:
    return functools.reduce(mul, factors, 1)
