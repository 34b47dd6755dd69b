# Draws a program, and inputs for each of its calls, from a seed.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import contextlib
import dataclasses
import math
import random
from typing import Literal

import torch
from fuser._private import dtypes

from fuser_fuzz.programs import table
from fuser_fuzz.programs.draft import Draft, Shapes
from fuser_fuzz.programs.holes import Holes
from fuser_fuzz.programs.program import NAME, Input, Program, Step, Tensor
from fuser_fuzz.programs.undefined import UndefinedError

_SIZES = (1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 7, 8, 8, 16, 33)
_FIRST_ELEMENTS, _MAX_ELEMENTS, _MAX_RANK = 128, 1024, 5
_TRIES = 20
# What drawing or running a statement raises if it does not suit its tensor.
_UNSUITED = (RuntimeError, IndexError, ValueError, TypeError, ArithmeticError)


def _first_shapes(rng: random.Random, calls: int) -> Shapes:
    rank = rng.choice((0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4))
    first = tuple(0 if rng.random() < 0.01 else rng.choice(_SIZES) for _ in range(rank))
    shapes = [first] + [
        tuple(rng.choice((n, n, n + 1, 2 * n, rng.choice(_SIZES))) for n in first)
        for _ in range(calls - 1)
    ]
    is_small = max(map(math.prod, shapes)) <= _FIRST_ELEMENTS
    return shapes if is_small else _first_shapes(rng, calls)


def _add_alias(draft: Draft) -> None:
    text = draft.rng.choice(table.ALIASES)
    with contextlib.suppress(*_UNSUITED):
        text = text.format_map(Holes(draft, draft.pool[0]))
        draft.pool.append(draft.given([text] * len(draft.shapes(text))))


def _add_results(draft: Draft, text: str) -> tuple[str, ...]:
    calls = [(x,) if torch.is_tensor(x) else tuple(x) for x in draft.values(text)]
    results = list(zip(*calls, strict=True))
    if len(calls[0]) == 1 and not torch.is_tensor(draft.values(text)[0]):
        raise ValueError("there is nothing to unpack")
    for values in results:
        if len({x.ndim for x in values}) > 1:
            raise ValueError("the rank depends on the call")
        if any(x.numel() > _MAX_ELEMENTS or x.ndim > _MAX_RANK for x in values):
            raise ValueError("too large")
        if not values[0].numel() and draft.chance(0.9):
            raise ValueError("an empty tensor checks little")
    names = tuple(draft.name() for _ in results)
    for name, values in zip(names, results):
        draft.bind(name, values)
    return names


def _add_step(draft: Draft, group: list[str]) -> None:
    rng, is_update = draft.rng, group is table.UPDATES
    for _ in range(_TRIES):
        entry = rng.choice(group)
        is_last = draft.chance(0.5 if is_update else 0.75)
        x = draft.pool[-1] if is_last else rng.choice(draft.pool)
        with contextlib.suppress(UndefinedError, *_UNSUITED):
            text = entry.format_map(Holes(draft, x))
            if is_update:
                draft.update(text)
            results = () if is_update else _add_results(draft, text)
            draft.steps.append(Step(results, text, entry))
            fresh = [n for n in NAME.findall(text) if n not in draft.pool]
            draft.pool[:0] = [n for n in fresh if isinstance(draft.inputs[n], Tensor)]
            draft.pool += rng.sample(results, len(results))
            return


def _add_refused_step(draft: Draft) -> Literal["", "host", "device"]:
    # An assertion on a GPU costs the fuzzer a process, so these are the rarer ones.
    is_on_host = draft.chance(0.85)
    group = table.REFUSED_ON_HOST if is_on_host else table.REFUSED_ON_DEVICE
    entry, x = draft.rng.choice(group), draft.pool[-1]
    try:
        text = entry.format_map(Holes(draft, x))
    except _UNSUITED:
        return ""
    try:
        draft.values(text)
    except _UNSUITED:
        draft.pool.append(draft.name())
        draft.steps.append(Step((draft.pool[-1],), text, entry))
        return "host" if is_on_host else "device"
    return ""


def _add_outputs(draft: Draft) -> list[str]:
    """Most results that nothing reads, now and then any tensor, and repeats."""
    read = {name for step in draft.steps for name in NAME.findall(step.text)}
    updated = {NAME.findall(s.text)[0] for s in draft.steps if not s.results}

    def share(name: str) -> float:
        if name in draft.inputs:
            return 0.05
        return 0.9 if name not in read else 0.6 if name in updated else 0.15

    outputs = [x for x in draft.pool[:-1] if draft.chance(share(x))] + draft.pool[-1:]
    if draft.chance(0.15):
        x = draft.rng.choice(outputs)
        again = [
            s.text for s in draft.steps if s.results == (x,) and s is draft.steps[-1]
        ]
        outputs.append(draft.name())
        text = draft.rng.choice([x, f"{x}.clone()", f"{x}.clone()", *again * 2])
        draft.steps.append(Step((outputs[-1],), text))
    return outputs


def _with_gradients(draft: Draft) -> dict[str, Input]:
    def mark(name: str, x: Input) -> Input:
        if (
            not isinstance(x, Tensor)
            or not dtypes.is_float(x.dtype)
            or draft.chance(0.2)
        ):
            return x
        is_updated = draft.values(name)[0]._version > 0
        return dataclasses.replace(x, grad="clone" if is_updated else "leaf")

    return {name: mark(name, x) for name, x in draft.inputs.items()}


def generate(seed: int) -> list[Program]:
    """A program, and then one with no gradients, in case autograd refuses the first."""
    rng = random.Random(seed)
    calls = rng.choices((1, 2, 3), (85, 13, 2))[0]
    draft = Draft(rng, calls)
    draft.pool.append(draft.tensor(_first_shapes(rng, calls), draft.any_type()))
    if draft.chance(0.12):
        _add_alias(draft)
    groups = [group for group, _ in table.GROUPS]
    weights = [rng.choice(choices) for _, choices in table.GROUPS]
    for group in rng.choices(groups, weights, k=rng.choice((2, 3, 3, 4, 4, 5, 6, 8))):
        _add_step(draft, group)
    refusal = _add_refused_step(draft) if calls == 1 and draft.chance(0.04) else ""
    outputs = tuple(_add_outputs(draft))
    dynamic = True if draft.chance(0.3 if calls > 1 else 0.03) else None
    plain = Program(draft.inputs, tuple(draft.steps), outputs, calls, dynamic, refusal)
    programs = [plain]
    if not refusal and draft.chance(0.3):
        programs.insert(0, dataclasses.replace(plain, inputs=_with_gradients(draft)))
    return [program.pruned() for program in programs]
