# Draws programs with the shapes, layouts and mixes of ops that people write.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import math
import random

import torch
import torch.nn.functional as F

from fuser_fuzz.speed.program import Input, Program
from fuser_fuzz.speed.steps import STEPS, Draft

_WIDTHS = (3, 10, 32, 64, 100, 128, 197, 256, 333, 768, 1000, 1024, 1025, 2048, 4096)
_LONG = (5120, 14336, 32000, 50257, 131072)
_LENGTHS = (16, 77, 128, 197, 512, 1024, 2048)
_CHANNELS = (3, 24, 32, 64, 96, 256, 320, 1024)
_SIDES = (7, 14, 16, 28, 32, 56, 64, 75, 112, 224)
_ANY = "pointwise layout reduction normalization normalization order index window"
# Each word offers kinds of steps, and one that ends in `?` may be skipped.
FAMILIES = {
    "pointwise": "pointwise pointwise pointwise? pointwise?",
    "layout": "pointwise? layout layout? pointwise",
    "reduction": "layout? pointwise? reduction pointwise?",
    "normalization": "layout|pointwise? normalization pointwise? layout?",
    "order": "pointwise|normalization? order pointwise|reduction?",
    "index": "pointwise? index pointwise|reduction|normalization",
    "window": "pointwise? window window? pointwise|reduction",
    "mixed": " ".join([_ANY.replace(" ", "|")] * 4),
    "gradient": "pointwise? normalization|pointwise|window pointwise|layout?",
}
# The most that a program moves is this many times the least.
_SPREAD = 8
_TRIES = 20


def _first_input(rng: random.Random, size: float) -> Input:
    """A matrix, a batch of sequences, of attention heads or of images."""
    side = rng.choice(_SIDES)
    inner = rng.choice(
        [
            [rng.choice(_WIDTHS + _LONG)],
            [rng.choice(_WIDTHS + _LONG)],
            [rng.choice(_LENGTHS), rng.choice(_WIDTHS)],
            [rng.choice((8, 12, 32)), rng.choice(_LENGTHS), rng.choice((64, 80, 128))],
            [rng.choice(_CHANNELS), side, side],
            [rng.choice(_CHANNELS), side, side],
        ]
    )
    dtype = rng.choice((torch.float32, torch.bfloat16, torch.bfloat16, torch.float16))
    batch = max(int(size) // dtype.itemsize // math.prod(inner), 1)
    if rng.random() < 0.7:
        batch = 1 << batch.bit_length() - 1
    order = list(range(len(inner) + 1))
    # This makes images channels-last, and transposes the others.
    if rng.random() < (0.5 if inner[-2:] == [side, side] else 0.2):
        order.append(order.pop(1 if len(order) == 4 else -2))
    return Input((batch, *inner), dtype, tuple(order))


def _add_step(draft: Draft, kinds: list[str], most: int) -> str | None:
    count = len(draft.inputs)
    for _ in range(_TRIES):
        try:
            text = draft.pick(*STEPS[draft.pick(*kinds)])(draft)
            scope = {f"x{n}": x.empty("meta") for n, x in enumerate(draft.inputs)}
            y = eval(text, {"torch": torch, "F": F, "y": draft.y, **scope})
            if 0 < y.nbytes <= most:
                draft.y = y
                return f"y = {text}"
        except (RuntimeError, IndexError, ValueError, AssertionError):
            pass
        del draft.inputs[count:]
    return None


def _try(rng: random.Random, seed: int, family: str, most: int) -> Program | None:
    draft = Draft(rng, _first_input(rng, most / 2 / _SPREAD ** rng.random()))
    lines, kept = ["y = x0"], ""
    for word in FAMILIES[family].split():
        if word.endswith("?") and rng.random() < 0.5:
            continue
        if len(lines) > 1 and not kept and family != "gradient" and rng.random() < 0.1:
            lines.append("kept = y")
            kept = " kept"
        if not (line := _add_step(draft, word.rstrip("?").split("|"), most)):
            return None
        lines.append(line)
    # A view costs nothing, so there would be nothing to compare.
    if draft.y._is_view():
        lines.append("y = y + 1")
    program = Program(seed, family, tuple(draft.inputs), (*lines, f"return y,{kept}"))
    tensors = [x.empty("meta") for x in program.inputs]
    size = sum(x.nbytes for x in (*tensors, *program.function()(*tensors)))
    return program if most / _SPREAD <= size <= most else None


def draw(seed: int, most_bytes: int) -> Program:
    """A program whose inputs and results have from an eighth of `most_bytes` to all."""
    rng = random.Random(seed)
    family = list(FAMILIES)[seed % len(FAMILIES)]
    while not (program := _try(rng, seed, family, most_bytes)):
        pass
    return program
