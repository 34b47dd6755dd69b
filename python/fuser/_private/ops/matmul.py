# Matrix products, which the inputs' framework computes between Fuser's kernels.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from collections.abc import Sequence

from fuser._private import builder, sizes
from fuser._private.errors import DefinitionError
from fuser._private.ops.table import op
from fuser._private.values import Size, TensorValue


def _delegate(
    callee: str,
    operands: Sequence[TensorValue],
    shape: Sequence[Size],
    inner: tuple[Size, Size],
) -> TensorValue:
    graph, dtype = operands[0].graph, operands[0].dtype
    for x in operands:
        if x.dtype is not dtype:
            raise DefinitionError(f"expected one type, but got {dtype} and {x.dtype}")
    message = "cannot multiply rows of {0} elements by columns of {1}"
    sizes.check(graph, inner[0], "eq", inner[1], message)
    return builder.foreign(callee, operands, shape)


def _need_axes(*operands: TensorValue) -> None:
    for x in operands:
        if not x.rank:
            raise DefinitionError(f"expected a rank of at least 1, but got {x}")


@op("Matrices")
def matmul(arg1: TensorValue, arg2: TensorValue) -> TensorValue:
    """`arg1 @ arg2`, by the inputs' framework."""
    _need_axes(arg1, arg2)
    batches = [x.sizes[:-2] for x in (arg1, arg2)]
    rank = max(map(len, batches))
    padded = ([1] * (rank - len(batch)) + batch for batch in batches)
    shape = []
    for a, b in zip(*padded):
        if a != 1 and b != 1:
            sizes.check(arg1.graph, a, "eq", b, "cannot pair {0} matrices with {1}")
        shape.append(b if a == 1 or isinstance(b, int) and b != 1 else a)
    shape += arg1.sizes[-2:-1]
    shape += arg2.sizes[-1:] if arg2.rank > 1 else []
    inner = (arg1.size(-1), arg2.size(-min(arg2.rank, 2)))
    return _delegate("matmul", (arg1, arg2), shape, inner)


@op("Matrices")
def linear(
    arg1: TensorValue, arg2: TensorValue, bias: TensorValue | None = None
) -> TensorValue:
    """`arg1 @ arg2.T + bias`, by the inputs' framework."""
    _need_axes(arg1, arg2)
    if arg2.rank > 2 or bias and bias.rank >= arg2.rank:
        raise DefinitionError("expected a weight of rank 1 or 2, and a bias of less")
    operands = (arg1, arg2, bias) if bias else (arg1, arg2)
    if bias and bias.rank and bias.size(0) != 1:
        message = "the bias has {0} elements, but the weight has {1} rows"
        sizes.check(arg1.graph, bias.size(0), "eq", arg2.size(0), message)
    shape = arg1.sizes[:-1] + arg2.sizes[:-1]
    return _delegate("linear", operands, shape, (arg1.size(-1), arg2.size(-1)))
