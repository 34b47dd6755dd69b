# Fuser for JAX.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""`jit` stands in for `jax.jit`, and runs a function's memory-bound parts as Fuser's
kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax

from fuser._private.jax_frontend.primitive import call_fused

__all__ = ["jit"]


def jit(
    fun: Callable[..., Any] | None = None, /, *, precise: bool = False, **options: Any
) -> Any:
    """`jax.jit(fun, **options)`, with the memory-bound ops fused by Fuser.

    `precise` keeps the precise functions where a result is rounded to 16 bits.
    Without `fun`, this returns a decorator.
    """
    if fun is None:
        return functools.partial(jit, precise=precise, **options)
    if not callable(fun):
        raise TypeError(f"expected a function, but got a {type(fun).__name__}")

    @functools.wraps(fun)
    def fused(*args: Any, **kwargs: Any) -> Any:
        return call_fused(lambda: fun(*args, **kwargs), precise)

    return jax.jit(fused, **options)
