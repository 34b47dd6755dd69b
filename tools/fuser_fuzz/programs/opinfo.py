# Judges the samples of PyTorch's OpInfo database as the fuzzer judges its programs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A seed stands for an op, a type and one of the op's samples. Consecutive seeds go
through every op in a shuffled order, and then start again with other samples."""

from __future__ import annotations

import collections
import copy
import functools
import random
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from fuser_fuzz.outcome import Outcome
from fuser_fuzz.programs import compare, trial

_TYPES = (torch.float32, torch.bfloat16)
# Ops with these words in their names have random or uninitialized results, or compile
# CUDA source.
_LEFT_OUT = """bernoulli cauchy dropout empty exponential fractional_max geometric
jiterator lowrank multi_head multinomial normal_ rand resize rrelu scaled_dot uniform _attention"""
_MAX_ELEMENTS = 10_000
# How many samples each entry has, so that seeds beyond them are passed over quickly.
_counts: dict[int, int] = {}


@functools.cache
def _entries(device: str) -> list[tuple[Any, torch.dtype]]:
    # Importing this changes PyTorch's global flags, so only a worker does it.
    from torch.testing._internal.common_methods_invocations import op_db

    entries = [
        (op, dtype)
        for op in op_db
        for dtype in _TYPES
        if dtype in op.supported_dtypes(device)
        and not any(word in f"{op.name}_" for word in _LEFT_OUT.split())
        # Under the reference's dispatch mode, its gradient rounds unlike eager's.
        and not ("cumprod" in op.name and dtype is torch.bfloat16)
    ]
    random.Random(0).shuffle(entries)
    return entries


def _are_plain(*values: Any) -> bool:
    return all(
        x.layout == torch.strided and not x.is_complex() and x.numel() <= _MAX_ELEMENTS
        for x in filter(torch.is_tensor, tree_leaves(values))
    )


def _load(op: Any, sample: Any) -> tuple[compare.Function, compare.Call]:
    items, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, x in enumerate(items) if torch.is_tensor(x)]
    tensors, operator = [items[at] for at in places], op.get_op()
    constants = [None if at in places else x for at, x in enumerate(items)]

    def function(*arguments: Any) -> list[Any]:
        given = list(constants)
        for at, x in zip(places, arguments):
            given[at] = x
        first, args, kwargs = tree_unflatten(given, structure)
        results = tree_leaves(operator(first, *args, **kwargs))
        return [y for y in results if torch.is_tensor(y)]

    def call(device: str) -> tuple[list[Any], list[Any]]:
        # A deep copy keeps strides, offsets and shared memory.
        copies = copy.deepcopy([x.detach() for x in tensors])
        return copies, [
            y.requires_grad_() for x, y in zip(tensors, copies) if x.requires_grad
        ]

    return function, call


def attempt(seed: int, device: str, announce: Callable[[int], None]) -> Outcome:
    place = "cuda" if device == "cuda" else "cpu"
    with warnings.catch_warnings(action="ignore"):
        turn, number = divmod(seed, len(_entries(place)))
        op, dtype = _entries(place)[number]
        if turn >= _counts.get(number, turn + 1):
            return Outcome()
        announce(seed)
        has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes(
            place
        )
        torch.manual_seed(number)
        samples = list(op.sample_inputs(place, dtype, requires_grad=has_gradient))
        random.Random(number).shuffle(samples)
        _counts[number] = len(samples)
        if turn >= len(samples):
            return Outcome()
        sample = samples[turn]
        function, call = _load(op, sample)
        if not _are_plain(sample.input, sample.args, sample.kwargs):
            return Outcome()
        if not _are_plain(function(*call(place)[0])):
            return Outcome()
        name = f"{op.name} {op.variant_test_name}".strip()
        outcome = trial.judge(seed, function, [call], device)
    outcome.tally[f"op {name}"] += 1
    if outcome.failure:
        outcome.failure = f"{name}, {dtype}: {outcome.failure}\n{sample.summary()}"
    return outcome


def write(seed: int, device: str, message: str, path: Path) -> None:
    comment = "".join(f"# {line}\n" for line in message.splitlines())
    path.write_text(
        f"{comment}from fuser_fuzz.programs import opinfo\n\n"
        f"failure = opinfo.attempt({seed}, {device!r}, print).failure\n"
        "assert not failure, failure\n"
    )


def summary(tally: collections.Counter[str]) -> str:
    ops = sum(key.startswith("op ") for key in tally)
    left = sorted(
        key.removeprefix("stays ") for key in tally if key.startswith("stays ")
    )
    return (
        f"{trial.common_summary(tally)}\n  {ops} ops; left to PyTorch: {' '.join(left)}"
    )
