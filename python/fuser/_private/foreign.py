# Computes foreign ops in the framework of a call's inputs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The native module calls these functions between two launches."""

from __future__ import annotations

import contextlib
import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuser._private.adapters import find_adapter
from fuser._private.errors import InputError
from fuser._private.frameworks import framework

Functions = Mapping[str, Callable[..., Any]]


def _keep_type(result: Any, like: Any) -> Any:
    # NumPy widens bfloat16, and returns a scalar for two vectors.
    return np.asarray(result, like.dtype) if framework(like) == "numpy" else result


def _matmul(a: Any, b: Any, *, out: Any) -> Any:
    if framework(a) == "torch":
        return sys.modules["torch"].matmul(a, b, out=out)
    return _keep_type(a @ b, a)


def _linear(x: Any, weight: Any, bias: Any = None, *, out: Any) -> Any:
    columns = weight.T if weight.ndim == 2 else weight
    if bias is None:
        return _matmul(x, columns, out=out)
    if framework(x) != "torch" or weight.ndim == 1:
        return _keep_type(x @ columns + bias, x)
    # This adds the bias before it rounds, as `F.linear` does.
    rows = math.prod(x.shape[:-1])
    x, flat = x.reshape(rows, x.shape[-1]), out.view(rows, out.shape[-1])
    sys.modules["torch"].addmm(bias, x, columns, out=flat)
    return out


_BUILT_IN: Functions = {"matmul": _matmul, "linear": _linear}


class _Loan(NamedTuple):
    """Gives a capsule the methods that `from_dlpack` looks for."""

    capsule: Any
    device: tuple[int, int]

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device


def from_capsule(capsule: Any, like: Any) -> Any:
    """An array of PyTorch or CuPy, whichever `like` belongs to."""
    if framework(like) == "torch":
        return sys.modules["torch"].utils.dlpack.from_dlpack(capsule)
    with like.device:
        return sys.modules["cupy"].from_dlpack(_Loan(capsule, like.__dlpack_device__()))


def _keywords(function: Callable[..., Any]) -> Sequence[str]:
    """The keyword-only parameters of a Python function. `inspect` is too slow."""
    code = getattr(function, "__code__", None)
    return (
        code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount] if code else ()
    )


def call(
    functions: Functions | None,
    callee: str,
    options: str,
    location: str,
    operands: Sequence[Any],
    results: Sequence[Any],
) -> list[Any]:
    """Fills `results`, and returns them, or other arrays if they are immutable."""
    subject = f"{location}{': ' if location else ''}error: the foreign op '{callee}'"
    function = (functions or {}).get(callee) or _BUILT_IN.get(callee)
    if function is None:
        raise InputError(
            f"{subject} has no function\n  note: pass "
            f"foreign={{{callee!r}: function}} to fuser.compile"
        )

    keywords: dict[str, Any] = {}
    wanted = _keywords(function)
    if "out" in wanted:
        keywords["out"] = results[0] if len(results) == 1 else tuple(results)
    if "options" in wanted:
        keywords["options"] = json.loads(options)
    # JAX would narrow the 64-bit operands that a fusion has made.
    adapter = find_adapter(results[0]) if results else None
    with getattr(adapter, "_allow_64_bits", contextlib.nullcontext)():
        returned = function(*operands, **keywords)
    if adapter is None or returned is None and "out" in wanted and adapter.mutable:
        return list(results)

    values = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(values) != len(results):
        raise InputError(
            f"{subject} has {len(results)} results, but gave {len(values)}"
        )
    for result, value in zip(results, values):
        if value is result:
            continue
        if _describe(value) != _describe(result):
            raise InputError(
                f"{subject} must give {_describe(result)}, but gave {_describe(value)}"
            )
        if adapter.mutable:
            result[...] = value
    return list(results) if adapter.mutable else values


def _describe(x: Any) -> str:
    if hasattr(x, "shape") and hasattr(x, "dtype"):
        return f"an array of {x.dtype} with shape {list(x.shape)}"
    return f"a {type(x).__name__}"
