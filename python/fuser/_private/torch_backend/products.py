# Takes the matrix products that only wait for memory away from cuBLAS.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A product of a few rows reads its matrix once and does little with it. As a sum in a
fusion it can be as quick as a copy, and the ops around it come for free."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fuser._private import builder, dtypes, elements
from fuser._private.errors import DefinitionError
from fuser._private.torch_backend import layouts
from fuser._private.torch_backend.nodes import (
    insert_before,
    is_narrow,
    is_plain,
    location_of,
    replace,
    tensors_of,
    value_of,
)
from fuser._private.torch_backend.registry import (
    LOWERINGS,
    REDUCTIONS,
    VIEWS,
    Context,
    lowers,
)
from fuser._private.values import Tensor, TensorValue, publish

aten = torch.ops.aten
TYPES = (torch.bfloat16, torch.float16, torch.float32)
# With more rows, an SM cannot multiply as quickly as it reads.
ROWS_ON_TENSOR_CORES, _ROWS_ON_CUDA_CORES = 16, 4
# Where a vector spans columns, each of its lanes has a sum for each row.
_ROWS_ACROSS_COLUMNS, _ROWS_IN_STRIPS = 2, 8
# A matrix takes whole vectors along its contiguous axis, and at least a cache line.
LANES, _LEAST_SIZE = 8, 64
# A smaller product takes only the time of its launch, whoever computes it.
_LEAST_ELEMENTS = 2**16
# A thread computes a sum of so many terms as quickly as it stores the result.
_SHORT = 8
# A launch has no more blocks along the batch.
MOST_BATCHES = 65535

_library = torch.library.Library("fuser", "FRAGMENT")
_library.define(
    "product(Tensor rows, Tensor matrix, Tensor? bias, ScalarType dtype) -> Tensor"
)
#: `rows @ matrix + bias` for equal batch axes, summed in float32 and rounded once.
PRODUCT = torch.ops.fuser.product.default
#: The ops whose kernels also compute what follows from each of their results.
SOURCES = {PRODUCT}


def _multiply(rows: Any, matrix: Any, bias: Any, dtype: torch.dtype) -> Any:
    total = rows.float() @ matrix.float()
    return (total if bias is None else total + bias).to(dtype).contiguous()


def _trace(rows: Any, matrix: Any, bias: Any, dtype: torch.dtype) -> Any:
    return rows.new_empty((*rows.shape[:-1], matrix.shape[-1]), dtype=dtype)


_library.impl("product", _multiply, "CompositeExplicitAutograd")
torch.library.register_fake(PRODUCT, _trace, lib=_library)


def spread(c: Context, rows: Tensor, matrix: Tensor) -> list[TensorValue]:
    """The factors, along the batch, the rows, the columns and the terms."""
    last = matrix.ndim - 1
    columns = c.ops.permute(matrix, [*range(last - 1), last, last - 1])
    return [c.unsqueeze(rows, -2)._value, c.unsqueeze(columns, -3)._value]


def multiply(c: Context, rows: Tensor, matrix: Tensor) -> Any:
    def term(a: Any, b: Any) -> Any:
        a, b = (x.to(dtypes.compute_type(x.dtype)) for x in (a, b))
        return elements.term(a, b)

    return c.ops.sum(publish(builder.apply(term, *spread(c, rows, matrix))), [-1])


@lowers("fuser::product", REDUCTIONS)
def _lower(c: Context, rows: Tensor, matrix: Tensor, bias: Any, dtype: Any) -> Any:
    total = multiply(c, rows, matrix)
    return total if bias is None else total + bias


def has_tensor_cores(x: torch.Tensor) -> bool:
    return is_narrow(x) and (
        x.is_cpu or torch.cuda.get_device_capability(x.device)[0] >= 8
    )


def suits(rows: int | torch.SymInt, matrix: torch.Tensor) -> bool:
    """Whether a fusion multiplies so many rows by the matrix as quickly as it reads it."""
    if not is_plain(matrix) or matrix.dtype not in TYPES:
        return False
    sizes, strides = layouts.example_of(matrix)
    if 0 in sizes or 1 not in strides[-2:] or min(sizes[-2:]) < _LEAST_SIZE:
        return False
    is_inner = strides[-2] == 1
    if sizes[-2 if is_inner else -1] % LANES or max(strides[-2:]) % LANES:
        return False
    limit = _ROWS_ON_CUDA_CORES if is_inner else _ROWS_ACROSS_COLUMNS
    if has_tensor_cores(matrix):
        limit = ROWS_ON_TENSOR_CORES if is_inner else _ROWS_IN_STRIPS
    batches = math.prod(matrix.shape[:-2])
    return layouts.is_at_most(rows, limit) and layouts.is_at_most(batches, MOST_BATCHES)


def _pays(rows: int | torch.SymInt, matrix: torch.Tensor) -> bool:
    elements = torch.Size(layouts.example_of(matrix)[0]).numel()
    return elements >= _LEAST_ELEMENTS and suits(rows, matrix)


def transposed(place: fx.Node, x: fx.Node) -> fx.Node:
    last = value_of(x).ndim - 1
    order = [*range(last - 1), last, last - 1]
    return insert_before(place, aten.permute.default, x, order)


def _are_alike(node: fx.Node) -> bool:
    """Whether the operands are plain tensors of the result's type and device."""
    result = value_of(node)
    return all(
        is_plain(x) and x.dtype is result.dtype and x.device == result.device
        for x in map(value_of, node.args)
    )


def _take(node: fx.Node) -> fx.Node | None:
    """The same result from a product of ours, if that is quicker."""
    *biases, left, right = node.args
    bias = biases[0] if biases else None
    a, b, dtype = value_of(left), value_of(right), value_of(node).dtype
    if node.kwargs or not _are_alike(node):
        return None
    if b.ndim > 1 and _pays(a.shape[-2], b):
        return insert_before(node, PRODUCT, left, right, bias, dtype)
    if bias or not _pays(b.shape[-1] if b.ndim > 1 else 1, a.mT):
        return None
    # A few columns are a few rows of the transposed product.
    if b.ndim == 1:
        row = insert_before(node, aten.unsqueeze.default, right, 0)
        result = insert_before(node, PRODUCT, row, transposed(node, left), None, dtype)
        result = insert_before(node, aten.squeeze.dim, result, 0)
    else:
        factors = transposed(node, right), transposed(node, left)
        result = transposed(node, insert_before(node, PRODUCT, *factors, None, dtype))
    dense = torch.contiguous_format
    return insert_before(node, aten.clone.default, result, memory_format=dense)


def take_few_rows(graph: fx.Graph, device_type: str) -> None:
    for op in (aten.mm, aten.addmm, aten.bmm, aten.mv):
        for node in graph.find_nodes(op="call_function", target=op.default):
            if value_of(node).device.type == device_type and (ours := _take(node)):
                replace(node, ours)


def _is_short(node: fx.Node) -> bool:
    result = value_of(node)
    rows, (terms, columns) = result.shape[-2], value_of(node.args[-1]).shape[-2:]
    return (
        not node.kwargs
        and _are_alike(node)
        and result.dtype in (*TYPES, torch.float64)
        and isinstance(terms, int)
        and 0 < terms <= _SHORT
        and statically_known_true((rows <= _SHORT) | (columns <= _SHORT))
        and math.prod(layouts.example_of(result)[0]) >= _LEAST_ELEMENTS
    )


def take_short_sums(graph: fx.Graph, device_type: str) -> None:
    """Points times a rotation, or a batch of 4 x 4 matrices, would fill little of a tile
    of cuBLAS. Written out, they fuse as pointwise ops do."""
    for op in (aten.mm, aten.addmm, aten.bmm):
        for node in graph.find_nodes(op="call_function", target=op.default):
            result, (*biases, left, right) = value_of(node), node.args
            if result.device.type != device_type or not _is_short(node):
                continue
            add = functools.partial(insert_before, node)
            wide = torch.promote_types(result.dtype, torch.float32)
            factors = (
                add(aten._to_copy.default, add(aten.unsqueeze.default, *x), dtype=wide)
                for x in ((left, -1), (right, -3))
            )
            total = add(aten.sum.dim_IntList, add(aten.mul.Tensor, *factors), [-2])
            for bias in biases:
                total = add(aten.add.Tensor, total, bias)
            dense = {"dtype": result.dtype, "memory_format": torch.contiguous_format}
            replace(node, add(aten._to_copy.default, total, **dense))


def take_all(graph: fx.Graph, device_type: str) -> None:
    """cuBLAS picks its kernel by the number of rows, so none may go there."""
    for op in (aten.mm, aten.addmm, aten.bmm, aten.baddbmm):
        for node in graph.find_nodes(op="call_function", target=op.default):
            result, (*biases, left, right) = value_of(node), node.args
            if result.device.type != device_type or not result.is_floating_point():
                continue
            batches = math.prod(result.shape[:-2])
            if (
                node.kwargs
                or not _are_alike(node)
                or result.dtype not in TYPES
                or not layouts.is_at_most(batches, MOST_BATCHES)
            ):
                raise DefinitionError(
                    f"{location_of(node)}: error: this {op.__name__} would go to cuBLAS, "
                    f"which is not batch-invariant; Fuser takes up to {MOST_BATCHES} dense "
                    "matrices of float32, float16 or bfloat16, without `alpha` or `beta`"
                )
            bias = biases[0] if biases else None
            replace(node, insert_before(node, PRODUCT, left, right, bias, result.dtype))


def stored(place: fx.Node, x: fx.Node) -> fx.Node:
    """`x` through a view that only PyTorch knows, so that a fusion ends there."""
    with place.graph.inserting_before(place):
        node = place.graph.call_function(aten.lift_fresh.default, (x,))
    node.meta.update(val=value_of(x), stack_trace=place.stack_trace)
    return node


class _Separator:
    """Every block of a product computes all of its rows anew, so those should be cheap.
    What one product hands to the next is therefore finished and stored by the first."""

    def __init__(self) -> None:
        # The nodes that follow from a product element by element, with the bytes of
        # that product's elements; and those that follow from a reduction of these.
        self._following: dict[fx.Node, int] = {}
        self._reduced: set[fx.Node] = set()

    def _is_worth_storing(self, node: fx.Node) -> bool:
        return (
            node in self._following
            and node.target not in VIEWS
            and tensors_of(node)[0].element_size() <= self._following[node]
            and any(
                x.target not in REDUCTIONS or x.target is PRODUCT for x in node.users
            )
        )

    def _store_behind(self, product: fx.Node) -> None:
        pending = list(product.args[:2])
        while pending:
            node = pending.pop()
            if (
                node.target in SOURCES
                and node in self._following
                or self._is_worth_storing(node)
            ):
                view = stored(node.next, node)
                for user in list(node.users):
                    if user is not view and user.op != "output":
                        user.replace_input_with(node, view)
            elif node in self._following or node in self._reduced:
                pending += node.all_input_nodes
            self._following.pop(node, None)
            self._reduced.discard(node)

    def visit(self, node: fx.Node) -> None:
        operands = node.all_input_nodes
        widths = [self._following[x] for x in operands if x in self._following]
        if node.target is PRODUCT:
            self._store_behind(node)
        if node.target in SOURCES:
            self._following[node] = value_of(node).element_size()
        elif node.target in LOWERINGS or node.target is operator.getitem:
            if not self._reduced.isdisjoint(operands) or (
                widths and node.target in REDUCTIONS
            ):
                self._reduced.add(node)
            elif widths:
                self._following[node] = max(widths)


def separate(graph: fx.Graph) -> None:
    """Ends a fusion between consecutive products. A model's layers then share theirs."""
    if graph.find_nodes(op="call_function", target=PRODUCT):
        separator = _Separator()
        for node in list(graph.nodes):
            separator.visit(node)
