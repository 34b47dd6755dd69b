# Breaks generated kernels in small ways, as a faulty pass might.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Each mutator takes the lines of GPU-level IR and a position, and returns the text
that replaces that line, or None if it does not apply there."""

import re


def drop_barrier(lines, at):
    if re.search(r"gpu\.barrier|nvvm\.bar\.warp\.sync", lines[at]):
        return ""


def drop_fence(lines, at):
    """Drops a fence, or the one that arriving at a cluster's barrier implies."""
    if "llvm.fence" in lines[at]:
        return ""
    if re.search(r"nvvm\.cluster\.arrive(?!\.)", lines[at]):
        return lines[at].replace("arrive", "arrive.relaxed")


def _body(lines, at):
    """The lines of the region that opens at `at`, without those of inner regions."""
    indent = re.match(" *", lines[at])[0]
    for line in lines[at + 1 :]:
        if not line.startswith(indent + "  "):
            return
        if not line.startswith(indent + "   "):
            yield line


def drop_predicate(lines, at):
    """Makes the guard of a load, a store or an atomic always true."""
    if "scf.if" in lines[at] and any(
        re.search(r"llvm\.(load|store|atomicrmw)", line) for line in _body(lines, at)
    ):
        always = re.sub(r"scf\.if %[\w#]+", "scf.if %always", lines[at])
        return f"%always = arith.constant true\n{always}"


def skip_initialization(lines, at):
    """Drops a store of a constant, or starts a loop's accumulator from poison."""
    stored = re.search(r"llvm\.store (%c\w+),", lines[at])
    if stored and any(f"{stored[1]} = arith.constant" in line for line in lines):
        return ""
    loop = re.search(r"iter_args\(%\w+ = (%c\w+).* -> \(([^,)]+)", lines[at])
    if loop:
        start = lines[at][: loop.start(1)] + "%unset" + lines[at][loop.end(1) :]
        return f"%unset = llvm.mlir.poison : {loop[2]}\n{start}"


def shift_index(lines, at):
    """Moves a store to global or shared memory on by one element."""
    store = re.search(
        r"llvm\.store .*, (%\w+) .*: (\S+), (!llvm.ptr<[137]>)", lines[at]
    )
    if store:
        pointer, stored, space = store.groups()
        element = stored.rstrip(">").rpartition("x")[2]
        shifted = lines[at][: store.start(1)] + "%next" + lines[at][store.end(1) :]
        address = f"llvm.getelementptr {pointer}[1] : ({space}) -> {space}, {element}"
        return f"%next = {address}\n{shifted}"


MUTATORS = [drop_barrier, drop_fence, drop_predicate, skip_initialization, shift_index]


def mutants(text, mutator):
    """Yields the line that was changed, and the whole text with that change."""
    lines = text.splitlines()
    first = next(at for at, line in enumerate(lines) if "gpu.module" in line)
    for at in range(first, len(lines)):
        replacement = mutator(lines, at)
        if replacement is not None:
            yield (
                f"{at + 1}: {lines[at].strip()}",
                "\n".join([*lines[:at], replacement, *lines[at + 1 :]]),
            )
