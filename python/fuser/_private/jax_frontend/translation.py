# Builds the fusion of a region of a jaxpr.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import functools
import inspect
import math
from typing import Any

import jax.numpy as jnp
from jax.extend import core

from fuser import DefinitionError, FusionDefinition
from fuser._private.jax_frontend.partition import Region
from fuser._private.jax_frontend.rules import RULES, VIEWS, Step, Unsupported, number

_DTYPES = {
    *("bool", "float8_e4m3fn", "float8_e5m2", "bfloat16"),
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
#: Parameters that a result's type already tells, or that only allow shortcuts.
_IDLE_PARAMETERS = {
    *("dtype", "index_dtype", "indices_are_sorted", "is_stable"),
    *("new_dtype", "new_sizes", "out_sharding", "shape", "sharding"),
    *("unique_indices", "weak_type"),
}


class _Translator:
    """JAX spells out what a fusion should take whole, so this also finds those forms."""

    def __init__(self, fd: FusionDefinition, region: Region) -> None:
        self.fd = fd
        self.makers = {v: eqn for eqn in region.eqns for v in eqn.outvars}
        #: For each variable, the first result of each reader. None is the caller.
        self.readers: dict[Any, set[Any]] = collections.defaultdict(
            set, {v: {None} for v in region.outputs}
        )
        for eqn in region.eqns:
            for atom in eqn.invars:
                if not isinstance(atom, core.Literal):
                    self.readers[atom].add(eqn.outvars[0])
        self.values = {
            v: fd.define_tensor(v.aval.shape, True, v.aval.dtype) for v in region.inputs
        }
        self.moments: dict[Any, Any] = dict.fromkeys(map(self.deviations, region.eqns))

    def read(self, atom: Any) -> Any:
        if not isinstance(atom, core.Literal):
            return self.values[atom]
        return self.fd.ops.full([], number(atom), atom.aval.dtype)

    def add(self, eqn: Any) -> None:
        results = self.whole_form(eqn)
        if results is None:
            rule = RULES[eqn.primitive.name]
            step = Step(self.fd.ops, eqn, self.makers)
            known = _parameters(rule)
            params = {k: v for k, v in eqn.params.items() if k in known}
            results = rule(step, *map(self.read, eqn.invars), **params)
        if not eqn.primitive.multiple_results:
            results = [results]
        for variable, value in zip(eqn.outvars, results, strict=True):
            self.values[variable] = self.fd.ops.cast(value, variable.aval.dtype)

    def operands(self, atom: Any, *names: str) -> list[Any]:
        """Those of the equation that makes `atom`, if it has one of these names."""
        eqn = None if isinstance(atom, core.Literal) else self.makers.get(atom)
        return eqn.invars if eqn and eqn.primitive.name in names else []

    def summed(self, atom: Any, keeps_axes: bool) -> Any:
        """The operand and axes of the sum that `atom` is, with or without them."""
        eqn = self.makers[atom] if self.operands(atom, "broadcast_in_dim") else None
        total = eqn.invars[0] if eqn else atom
        if not self.operands(total, "reduce_sum") or keeps_axes != bool(eqn):
            return None
        [x], axes = self.makers[total].invars, self.makers[total].params["axes"]
        kept = [axis for axis in range(x.aval.ndim) if axis not in axes]
        if eqn and (
            list(eqn.params["broadcast_dimensions"]) != kept
            or atom.aval.ndim != x.aval.ndim
            or atom.aval.size != total.aval.size
        ):
            return None
        is_wide = x.aval.dtype in (jnp.float32, jnp.float64)
        return (x, tuple(axes)) if axes and is_wide and x.aval.ndim else None

    def averaged(self, atom: Any, keeps_axes: bool) -> Any:
        """The same for a mean."""
        total, count = self.operands(atom, "div") or (None, None)
        if not isinstance(count, core.Literal):
            return None
        found = self.summed(total, keeps_axes)
        if not found:
            return None
        x, axes = found
        return found if count.val == math.prod(x.aval.shape[a] for a in axes) else None

    def deviations(self, eqn: Any) -> Any:
        """The same for a sum of squared distances from the mean."""
        found = self.summed(eqn.outvars[0], keeps_axes=False)
        if not found:
            return None
        squares, axes = found
        factors = self.operands(squares, "square", "integer_pow", "mul")
        if not factors or factors[0] is not factors[-1]:
            return None
        if self.makers[squares].params.get("y", 2) != 2:
            return None
        x, mean = self.operands(factors[0], "sub") or (None, None)
        return (x, axes) if x and self.averaged(mean, True) == (x, axes) else None

    def welford(self, key: Any) -> Any:
        if self.moments[key] is None:
            self.moments[key] = self.fd.ops.welford(self.values[key[0]], list(key[1]))
        return self.moments[key]

    def whole_form(self, eqn: Any) -> Any:
        """The value of an equation that ends a variance, its mean or a softmax."""
        ops, result = self.fd.ops, eqn.outvars[0]
        if key := self.deviations(eqn):
            return self.welford(key)[1]
        if (key := self.averaged(result, False)) and key in self.moments:
            return self.welford(key)[0]
        if (key := self.averaged(result, True)) and key in self.moments:
            is_new = [axis in key[1] for axis in range(result.aval.ndim)]
            return ops.broadcast(self.welford(key)[0], is_new)

        return self.softmax(eqn)

    def softmax(self, eqn: Any) -> Any:
        weights, total = self.operands(eqn.outvars[0], "div") or (None, None)
        key = self.summed(total, keeps_axes=True) if total else None
        if not key or key[0] is not weights or not self.operands(weights, "exp"):
            return None
        [shifted], axes = self.operands(weights, "exp"), key[1]
        x, peak = self.operands(shifted, "sub") or (None, None)
        if not x or self.peak_of(peak, steps := [peak]) != (x, axes):
            return None

        steps += shifted, weights, total, *self.operands(total, "broadcast_in_dim")
        inside = {eqn.outvars[0], *steps}
        if len(axes) == 1 and all(self.readers[step] <= inside for step in steps):
            return self.fd.ops.softmax(self.values[x], int(axes[0]))
        # The sum is at least 1, so its reciprocal cannot overflow.
        return self.values[weights] * self.fd.ops.reciprocal(self.values[total])

    def peak_of(self, atom: Any, steps: list[Any]) -> Any:
        """The same for a maximum that keeps its axes. Appends the values between."""
        kept = []
        while inner := self.operands(atom, "stop_gradient", "max", "broadcast_in_dim"):
            if len(inner) > 1 and getattr(inner[0], "val", 0) != -math.inf:
                return None
            if axes := self.makers[atom].params.get("broadcast_dimensions"):
                kept.append(list(axes))
            steps.append(atom := inner[-1])
        if not self.operands(atom, "reduce_max"):
            return None
        [x], axes = self.makers[atom].invars, tuple(self.makers[atom].params["axes"])
        others = [axis for axis in range(x.aval.ndim) if axis not in axes]
        return (x, axes) if kept == ([others] if others else []) else None


@functools.cache
def _parameters(rule: Any) -> set[str]:
    parameters = inspect.signature(rule).parameters.values()
    return {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}


def translate(region: Region, precise: bool) -> FusionDefinition:
    with FusionDefinition(precise=precise) as fd:
        translator = _Translator(fd, region)
        for eqn in region.eqns:
            translator.add(eqn)
        # XLA has memory for each result, so none may be a view of something else.
        taken = {id(translator.values[v]) for v in region.inputs}
        for variable in region.outputs:
            value = translator.values[variable]
            is_view = translator.makers[variable].primitive.name in VIEWS
            fd.add_output(fd.ops.set(value) if is_view or id(value) in taken else value)
            taken.add(id(value))
    return fd


def _is_plain(atom: Any) -> bool:
    aval = atom.aval
    if str(getattr(aval, "dtype", None)) not in _DTYPES:
        return False
    if isinstance(atom, core.Literal):
        return aval.shape == ()
    return all(isinstance(size, int) and size > 0 for size in aval.shape)


_verdicts: dict[Any, bool] = {}


def can_translate(eqn: Any) -> bool:
    """Tries the equation alone, once for each kind."""
    rule = RULES.get(eqn.primitive.name)
    atoms = *eqn.invars, *eqn.outvars
    if not rule or eqn.effects or not all(map(_is_plain, atoms)):
        return False
    known = _parameters(rule) | _IDLE_PARAMETERS
    if any(v is not None for k, v in eqn.params.items() if k not in known):
        return False

    key = eqn.primitive, *(atom.aval for atom in atoms), repr(eqn.params)
    if key not in _verdicts:
        inputs = [core.Var(atom.aval) for atom in eqn.invars]
        outputs = [core.Var(atom.aval) for atom in eqn.outvars]
        alone = eqn.replace(invars=inputs, outvars=outputs)
        try:
            translate(Region([alone], inputs, outputs), precise=False)
            _verdicts[key] = True
        except (Unsupported, DefinitionError):
            _verdicts[key] = False
    return _verdicts[key]
