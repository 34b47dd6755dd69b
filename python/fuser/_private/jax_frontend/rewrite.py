# Replaces the memory-bound parts of a jaxpr with calls through XLA's FFI.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import mlir

from fuser._private import _native
from fuser._private.jax_frontend.partition import Region, partition
from fuser._private.jax_frontend.translation import can_translate, translate

PLATFORMS = ("cpu", "cuda")
TARGET = "fuser"
#: Calls that only matter to transformations, with the parameter that holds each body.
_CALLS = {
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "jit": "jaxpr",
}
#: Those that stay, and whose bodies work on whole arrays.
_CONTROL = {*_CALLS, "checkpoint", "cond", "remat2", "scan", "shard_map", "while"}

fusion_p = core.Primitive("fuser_fusion")
fusion_p.multiple_results = True
fusion_p.def_abstract_eval(lambda *operands, source, results: results)
mlir.register_lowering(
    fusion_p,
    lambda context, *operands, source, results: jax.ffi.ffi_lowering(TARGET)(
        context, *operands, source=source
    ),
)
for _platform, _handler in _native.xla_handlers().items():
    jax.ffi.register_ffi_target(TARGET, _handler, platform=_platform)


def _is_for_host(eqn: Any) -> bool:
    return getattr(eqn.ctx, "compute_type", None) not in (None, "device")


def _says_where(eqn: Any) -> bool:
    """Whether a call places its operands or results."""
    shardings = (
        *eqn.params.get("in_shardings", ()),
        *eqn.params.get("out_shardings", ()),
    )
    layouts = (*eqn.params.get("in_layouts", ()), *eqn.params.get("out_layouts", ()))
    return any(isinstance(s, jax.sharding.Sharding) for s in shardings) or any(layouts)


def _key(atom: Any) -> Any:
    return (atom.aval, repr(atom.val)) if isinstance(atom, core.Literal) else atom


@dataclasses.dataclass
class Rewriter:
    #: The primitive of `fuser.jax.jit` itself.
    own: Any
    is_on_one_device: bool
    precise: bool

    def rewrite_closed(self, closed: Any) -> Any:
        return core.ClosedJaxpr(self.rewrite(closed.jaxpr), closed.consts)

    def rewrite(self, jaxpr: Any) -> Any:
        flat: list[Any] = []
        outputs = self._inline(jaxpr, {}, flat, {})
        steps = partition(flat, outputs, self._is_fusible)
        eqns = [
            self._call(step) if isinstance(step, Region) else self._enter(step)
            for step in steps
        ]
        return jaxpr.replace(eqns=eqns, outvars=outputs)

    def _is_fusible(self, eqn: Any) -> bool:
        # XLA would gather a sharded array before a call that it cannot split.
        is_local = self.is_on_one_device or all(
            hasattr(v.aval, "sharding") and v.aval.sharding.mesh.are_all_axes_manual
            for v in eqn.outvars
        )
        return is_local and not _is_for_host(eqn) and can_translate(eqn)

    def _body(self, eqn: Any) -> Any:
        """The jaxpr that may take the place of a call."""
        name = "jaxpr" if eqn.primitive is self.own else _CALLS.get(eqn.primitive.name)
        if not name or eqn.effects or _says_where(eqn) or _is_for_host(eqn):
            return None
        if eqn.primitive is self.own and eqn.params["precise"] != self.precise:
            return None
        body = getattr(eqn.params[name], "jaxpr", eqn.params[name])
        return None if body.constvars else body

    def _inline(
        self,
        jaxpr: Any,
        values: dict[Any, Any],
        flat: list[Any],
        seen: dict[Any, Sequence[Any]],
    ) -> list[Any]:
        """Appends the equations without calls or repeats, and gives the results."""

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [
                a if isinstance(a, core.Literal) else values.get(a, a) for a in atoms
            ]

        for eqn in jaxpr.eqns:
            inputs = read(eqn.invars)
            if (body := self._body(eqn)) is not None:
                arguments = dict(zip(body.invars, inputs, strict=True))
                results = self._inline(body, arguments, flat, seen)
            else:
                results = fresh = [core.Var(v.aval) for v in eqn.outvars]
                if self._is_fusible(eqn):
                    key = eqn.primitive, *map(_key, inputs), *eqn.params.items()
                    with contextlib.suppress(TypeError):
                        results = list(seen.setdefault(key, fresh))
                if results == fresh:
                    flat.append(eqn.replace(invars=inputs, outvars=fresh))
            values.update(zip(eqn.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _enter(self, eqn: Any) -> Any:
        if eqn.primitive.name not in _CONTROL or _is_for_host(eqn):
            return eqn

        def visit(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(visit, value))
            if isinstance(value, core.ClosedJaxpr):
                return self.rewrite_closed(value)
            return self.rewrite(value) if isinstance(value, core.Jaxpr) else value

        return eqn.replace(params={k: visit(v) for k, v in eqn.params.items()})

    def _call(self, region: Region) -> Any:
        params = {
            "source": translate(region, self.precise).mlir(),
            "results": tuple(v.aval for v in region.outputs),
        }
        last = region.eqns[-1]
        return last.replace(
            invars=region.inputs,
            outvars=region.outputs,
            primitive=fusion_p,
            params=params,
        )
