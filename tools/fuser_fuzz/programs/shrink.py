# The smaller programs that may fail as a given one does.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from fuser import DataType

from fuser_fuzz.programs.program import NAME, Program, Tensor


def _fewer_parts(program: Program) -> Iterator[Program]:
    if program.calls > 1:
        yield from map(program.only, range(program.calls))
    if program.dynamic:
        yield replace(program, dynamic=None)
    if len(program.outputs) > 1:
        for name in program.outputs:
            yield replace(program, outputs=(name,))
        for at in range(len(program.outputs)):
            yield replace(
                program, outputs=program.outputs[:at] + program.outputs[at + 1 :]
            )


def _renamed(program: Program, old: str, new: str) -> Program:
    def swap(text: str) -> str:
        return NAME.sub(lambda name: new if name[0] == old else name[0], text)

    steps = tuple(step._replace(text=swap(step.text)) for step in program.steps)
    return replace(program, steps=steps, outputs=tuple(map(swap, program.outputs)))


def _fewer_steps(program: Program) -> Iterator[Program]:
    """Ends the program at a result, drops an update, or swaps a result for an operand."""
    steps = program.steps
    for at, step in enumerate(steps[:-1]):
        if step.results:
            yield replace(program, steps=steps[: at + 1], outputs=step.results)
    for at, step in reversed(list(enumerate(steps))):
        if not step.results:
            yield replace(program, steps=steps[:at] + steps[at + 1 :])
        for result in step.results:
            for operand in dict.fromkeys(NAME.findall(step.text)):
                yield _renamed(program, result, operand)


def _simpler_inputs(program: Program) -> Iterator[Program]:
    tensors = {n: x for n, x in program.inputs.items() if isinstance(x, Tensor)}

    def having(changed: dict[str, Tensor]) -> Program:
        return replace(program, inputs={**program.inputs, **changed})

    def resized(x: Tensor, old: int, new: int) -> Tensor:
        shapes = (tuple(new if n == old else n for n in a.shape) for a in x.calls)
        return replace(
            x, calls=tuple(a._replace(shape=s) for a, s in zip(x.calls, shapes))
        )

    yield having({name: replace(x, grad="") for name, x in tensors.items()})
    sizes = {n for x in tensors.values() for array in x.calls for n in array.shape}
    for size in sorted(sizes, reverse=True):
        for smaller in sorted({2, size // 2}):
            if 2 <= smaller < size:
                yield having({n: resized(x, size, smaller) for n, x in tensors.items()})
    for name, x in tensors.items():
        yield having({name: replace(x, grad="")})
        for change in ({"layout": None}, {"values": "whole"}):
            calls = tuple(array._replace(**change) for array in x.calls)
            yield having({name: replace(x, calls=calls)})
        yield having({name: replace(x, dtype=DataType.Float)})


def candidates(program: Program) -> Iterator[Program]:
    """Many of these are not valid, which the trial finds out."""
    for stage in (_fewer_parts, _fewer_steps, _simpler_inputs):
        yield from map(Program.pruned, stage(program))
