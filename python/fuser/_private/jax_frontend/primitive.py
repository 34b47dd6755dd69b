# The primitive that carries a function through JAX's transformations.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""XLA cannot look inside a fusion, and JAX cannot differentiate one. So a function stays
a plain jaxpr, inside this primitive, until it is lowered. Each transformation traces
its own form of the jaxpr, and binds the primitive again."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from fuser._private.jax_frontend.rewrite import PLATFORMS, Rewriter

fused_p = core.Primitive("fuser")
fused_p.multiple_results = True


def call_fused(thunk: Callable[[], Any], precise: bool) -> Any:
    """Gives `thunk()`. The arrays that it closes over become the operands."""
    traced, shapes = jax.make_jaxpr(thunk, return_shape=True)()
    jaxpr = jax.make_jaxpr(lambda *values: jax.core.eval_jaxpr(traced.jaxpr, values))(
        *traced.consts
    )
    results = fused_p.bind(*traced.consts, jaxpr=jaxpr, precise=precise)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _run(*operands: Any, jaxpr: Any, precise: bool) -> list[Any]:
    return core.jaxpr_as_fun(jaxpr)(*operands)


def _part(
    jaxpr: Any, operands: Sequence[Any], inputs: list[int], outputs: list[int]
) -> Callable[..., list[Any]]:
    """Some of the jaxpr's results, as a function of some of its operands."""

    def function(*values: Any) -> list[Any]:
        results = core.jaxpr_as_fun(jaxpr)(*_placed(operands, inputs, values))
        return [results[index] for index in outputs]

    return function


def _placed(base: Sequence[Any], places: list[int], values: Sequence[Any]) -> list[Any]:
    given = dict(zip(places, values, strict=True))
    return [given.get(index, value) for index, value in enumerate(base)]


def _where(test: Callable[[Any], bool], values: Sequence[Any]) -> list[int]:
    return [index for index, value in enumerate(values) if test(value)]


def _is_nonzero(tangent: Any) -> bool:
    return not isinstance(tangent, ad.Zero)


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any, precise: bool
) -> tuple[list[Any], list[Any]]:
    """The linear half is a call of its own, which reverse mode then transposes."""
    moving = _where(_is_nonzero, tangents)
    zeros = [ad.Zero(aval.to_tangent_aval()) for aval in jaxpr.out_avals]
    smooth = _where(lambda zero: zero.aval.dtype != jax.dtypes.float0, zeros)
    whole = _part(jaxpr, primals, moving, list(range(len(zeros))))

    def function(*values: Any) -> tuple[list[Any], list[Any]]:
        results = whole(*values)
        return [results[index] for index in smooth], results

    def linearize() -> Any:
        return jax.linearize(function, *(primals[i] for i in moving), has_aux=True)[1:]

    linear, results = call_fused(linearize, precise)
    changes = call_fused(lambda: linear(*(tangents[i] for i in moving)), precise)
    return results, _placed(zeros, smooth, changes)


def _transpose(
    cotangents: Sequence[Any], *operands: Any, jaxpr: Any, precise: bool
) -> list[Any]:
    inputs = _where(ad.is_undefined_primal, operands)
    outputs = _where(_is_nonzero, cotangents)
    nothing = [None] * len(operands)
    if not outputs:
        return nothing

    def transposed() -> Any:
        function = _part(jaxpr, operands, inputs, outputs)
        pull = jax.linear_transpose(function, *(operands[i].aval for i in inputs))
        return pull([cotangents[i] for i in outputs])

    return _placed(nothing, inputs, call_fused(transposed, precise))


def _batch(
    axis: Any,
    operands: Sequence[Any],
    dims: Sequence[Any],
    *,
    jaxpr: Any,
    precise: bool,
) -> tuple[list[Any], list[int | None]]:
    # A result that no mapped operand reaches must stay unmapped.
    def function(*values: Any) -> tuple[dict[int, Any], dict[int, Any]]:
        results = dict(enumerate(core.jaxpr_as_fun(jaxpr)(*values)))
        mapped = {
            index: results.pop(index)
            for index, result in list(results.items())
            if getattr(result, "batch_dim", None) is not None
        }
        return mapped, results

    batched = jax.vmap(
        function,
        in_axes=tuple(dims),
        out_axes=(0, None),
        axis_name=axis.name,
        axis_size=axis.size,
        spmd_axis_name=axis.spmd_name,
    )
    mapped, others = call_fused(lambda: batched(*operands), precise)
    order = range(len(jaxpr.out_avals))
    results = mapped | others
    return [results[i] for i in order], [0 if i in mapped else None for i in order]


@functools.cache
def _announce_simulator() -> None:
    logging.getLogger("fuser").warning(
        "fuser: JAX compiles for the CPU, so the kernels run on a GPU simulator, which "
        "is slow; use jax.jit there, or JAX with CUDA"
    )


def _lower(context: Any, *operands: Any, jaxpr: Any, precise: bool) -> Any:
    if "cpu" in (context.platforms or context.module_context.platforms):
        _announce_simulator()
    devices = getattr(context.module_context.axis_context, "num_devices", None)
    rewritten = Rewriter(fused_p, devices == 1, precise).rewrite_closed(jaxpr)
    return mlir.lower_fun(core.jaxpr_as_fun(rewritten))(context, *operands)


fused_p.def_impl(_run)
fused_p.def_effectful_abstract_eval(
    lambda *operands, jaxpr, precise: (jaxpr.out_avals, jaxpr.effects)
)
ad.primitive_jvps[fused_p] = _jvp
ad.primitive_transposes[fused_p] = _transpose
batching.fancy_primitive_batchers[fused_p] = _batch
mlir.register_lowering(fused_p, mlir.lower_fun(_run))
for _platform in PLATFORMS:
    mlir.register_lowering(fused_p, _lower, platform=_platform)
