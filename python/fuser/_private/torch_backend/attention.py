# Writes attention for a few queries as a product and an online softmax.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The queries of all the heads that share keys are the rows of one product, so keys and
values are read once and never repeated. Whatever lies between that product and the
softmax, such as a scale, a soft cap or a bias, stays as it is and joins their kernel."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fuser._private import builder
from fuser._private.dtypes import DataType
from fuser._private.torch_backend import layouts, products
from fuser._private.torch_backend.nodes import (
    describe,
    erase_if_unused,
    insert_before,
    is_plain,
    replace,
    value_of,
)
from fuser._private.torch_backend.registry import (
    LOWERINGS,
    REDUCTIONS,
    VIEWS,
    Context,
    lowers,
)
from fuser._private.values import Tensor, publish

aten = torch.ops.aten
_CUDNN = aten._scaled_dot_product_cudnn_attention.default
_KERNELS = (
    _CUDNN,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
)
# For cuDNN, PyTorch spells a boolean mask with this number in place of -inf.
_CUDNN_MASKED = -65504.0
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_COPIES = (aten.clone.default, aten._to_copy.default, aten.alias.default)
_SCALINGS = (aten.mul.Tensor, aten.mul.Scalar, aten.div.Tensor, aten.div.Scalar)
_GATHERS = (aten.index.Tensor, aten.index_select.default, aten.embedding.default)
# A block's registers hold a turn's keys and values, and its rows' sums, up to this width.
_MOST_WIDTH = 256
# Without tensor cores, each row takes a multiplication for every key and value.
_ROWS_ON_CUDA_CORES = 8
# So many blocks fill an H100, and each takes so many of the values' elements at once.
_BLOCKS, _TURN_ELEMENTS = 512, 128 * 128
# A kernel's last block merges so many parts of the keys sooner than a second kernel.
_FEW_PARTS = 4

_library = torch.library.Library("fuser", "FRAGMENT")
_library.define(
    "scores(Tensor queries, Tensor keys, int group, int repeats, int parts,"
    " ScalarType dtype) -> Tensor"
)
_library.define(
    "attend(Tensor scores, Tensor values, Tensor? mask, int group, int repeats,"
    " int parts, bool is_safe, ScalarType dtype) -> Tensor"
)
#: `queries @ keys` in float32, rounded once. The heads lie along axis -3. Each `group` of
#: the queries' heads shares one of the keys', which has `repeats` copies. The keys are
#: cut into `parts`, each of which is one more item of the batch.
SCORES = torch.ops.fuser.scores.default
#: `softmax(scores) @ values` likewise, over the keys that `mask` keeps. A row that has
#: none is 0 if `is_safe`, and NaN if not. The result has the rank of the values.
ATTEND = torch.ops.fuser.attend.default
products.SOURCES.add(ATTEND)


def _multiply(rows: Any, matrix: Any, *options: Any) -> Any:
    group, repeats, *_, dtype = options
    matrix = matrix.float().repeat_interleave(group // repeats, -3)
    return (rows.float() @ matrix).to(dtype).contiguous()


def _row_shape(scores: Any, values: Any, group: int, repeats: int) -> list[Any]:
    """The axes before the last, of the scores as the product with the values sees them."""
    batch = [*values.shape[:-3], values.shape[-3] * (group // repeats)]
    return [*batch, math.prod(scores.shape[:-1]) // math.prod(batch)]


def _attend(scores: Any, values: Any, mask: Any, *options: Any) -> Any:
    group, repeats, _, is_safe, _ = options
    scores = scores.float() if mask is None else scores.float().where(mask, -math.inf)
    weights = aten._safe_softmax(scores, -1) if is_safe else scores.softmax(-1)
    weights = weights.reshape(_row_shape(scores, values, group, repeats) + [-1])
    return _multiply(weights, values, *options)


def _trace_scores(queries: Any, keys: Any, *options: Any) -> Any:
    return queries.new_empty((*queries.shape[:-1], keys.shape[-1]), dtype=options[-1])


def _trace_attend(scores: Any, values: Any, mask: Any, *options: Any) -> Any:
    shape = [*_row_shape(scores, values, *options[:2]), values.shape[-1]]
    return values.new_empty(shape, dtype=options[-1])


for _op, _kernel, _trace in (
    (SCORES, _multiply, _trace_scores),
    (ATTEND, _attend, _trace_attend),
):
    _library.impl(_op, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(_op, _trace, lib=_library)


def _by_group(c: Context, x: Tensor, matrix: Tensor, group: int) -> Any:
    """`x` with the batch of the matrix: a group of heads is one, with the rows of all."""
    rows = group * int(c.result.shape[-2])
    return c.ops.reshape(x, [*[*matrix.shape][:-2], rows, x.size(-1)])


def _by_head(c: Context, x: Tensor, group: int) -> Any:
    """The reverse of `_by_group`."""
    *batch, heads, _, width = x.shape
    return c.ops.reshape(x, [*batch, heads * group, int(c.result.shape[-2]), width])


def _once(c: Context, matrix: Tensor, repeats: int) -> Any:
    """The first copy of each head. A fusion that makes the copies then makes none."""
    if repeats == 1:
        return matrix
    *batch, _, rows, width = matrix.shape
    copies = c.ops.reshape(matrix, [*batch, -1, repeats, rows, width])
    return c.ops.squeeze(c.slice(copies, -3, 0, 1), [-3])


def _swap(c: Context, x: Tensor, axis: int) -> Any:
    """Exchanges an axis, which counts from the end, with the one before it."""
    order = list(range(x.ndim))
    order[axis - 1], order[axis] = order[axis], order[axis - 1]
    return c.ops.permute(x, order)


def _cut_columns(c: Context, x: Tensor, parts: int) -> Any:
    """`[..., m, parts * n]` as `[..., parts, m, n]`."""
    if parts == 1:
        return x
    return _swap(c, c.ops.reshape(x, [*[*x.shape][:-1], parts, -1]), -2)


@lowers("fuser::scores", REDUCTIONS)
def _lower_scores(c: Context, queries: Tensor, keys: Tensor, *options: Any) -> Any:
    group, repeats, parts, _ = options
    keys = _once(c, keys, repeats)
    rows = _by_group(c, queries, keys, group)
    if parts == 1:
        return _by_head(c, products.multiply(c, rows, keys), group)
    # As a copy, the rows make the parts an axis of the batch and not of the columns.
    *batch, height, width = rows.shape
    copies = c.ops.set(
        c.ops.expand(c.unsqueeze(rows, -3), [*batch, parts, height, width])
    )
    total = _swap(c, products.multiply(c, copies, _cut_columns(c, keys, parts)), -2)
    return _by_head(c, c.ops.reshape(total, [*batch, height, keys.size(-1)]), group)


@lowers("fuser::attend", REDUCTIONS)
def _lower_attend(
    c: Context, scores: Tensor, values: Tensor, mask: Any, *options: Any
) -> Any:
    group, repeats, parts, is_safe, _ = options
    values = _once(c, values, repeats)

    def arrange(x: Tensor) -> Any:
        return _cut_columns(c, _by_group(c, x, values, group), parts)

    # The kernel finishes each score once, in a last op that has the product's axes.
    rows = arrange(c.cast(scores, DataType.Float))
    if mask is None:
        rows = c.ops.set(rows)
    else:
        rows = c.ops.where(arrange(c.ops.expand(mask, scores.shape)), rows, -math.inf)
    matrix = _swap(c, _cut_columns(c, _swap(c, values, -1), parts), -1)
    states = builder.softmax_sum(products.spread(c, rows, matrix), -1)
    if parts > 1:
        states = builder.softmax_sum(states, -3)
    _, total, weighted = map(publish, states)
    # The largest weight is 1, so only a row without keys has a smaller total.
    share = c.ops.reciprocal(c.ops.maximum(total, 1.0) if is_safe else total)
    return _by_head(c, weighted * share, group)


def _are_equal(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(guard_or_false(m == n) for m, n in zip(a, b))


def _sources(x: fx.Node) -> Iterator[fx.Node]:
    """`x`, and the ops behind it that a kernel can apply as it loads each element."""
    while True:
        yield x
        is_scaling = x.target in _SCALINGS and describe(
            getattr(fx.node.map_arg(x.args[0], value_of), "shape", None)
        ) == describe(value_of(x).shape)
        if not (is_scaling or x.target in (*VIEWS, *_COPIES, *_GATHERS)):
            return
        x = x.args[0]


def _count_repeats(matrix: fx.Node) -> int:
    """How many copies of each head follow each other."""
    for node in _sources(matrix):
        if node.op != "call_function" or not isinstance(node.args[0], fx.Node):
            break
        old, new = value_of(node.args[0]).shape, value_of(node).shape
        keeps_heads = describe(old[-2:]) == describe(new[-2:])
        if node.target is aten.expand.default and describe(old) != describe(new):
            is_repeat = keeps_heads and describe(old[:-3]) == describe(new[:-3])
            is_repeat &= len(old) == len(new) and isinstance(new[-3], int)
            return new[-3] if is_repeat else 1
        if node.target is aten.permute.default:
            order = [axis % len(new) for axis in node.args[1]]
            keeps_heads = order[:-2] == list(range(len(new) - 2))
        elif node.target in _SCALINGS:
            keeps_heads = not isinstance(node.args[1], fx.Node)
        elif node.target not in (*_RESHAPES, *_COPIES, aten.expand.default):
            break
        if not keeps_heads:
            break
    return 1


def _suits(queries: torch.Tensor, group: int, *matrices: fx.Node) -> bool:
    """Whether the rows are few, and each key or value is a run of whole vectors."""
    rows, most = queries.shape[-2], products.ROWS_ON_TENSOR_CORES
    for matrix in matrices:
        x, stored = value_of(matrix), value_of([*_sources(matrix)][-1])
        if not is_plain(x) or x.dtype not in products.TYPES or x.ndim < 3:
            return False
        sizes, strides = layouts.example_of(stored)
        if 0 in layouts.example_of(x)[0] or not sizes or strides[-1] != 1:
            return False
        if all(sizes[-1] % n for n in layouts.example_of(x)[0][-2:]):
            return False
        most = most if products.has_tensor_cores(x) else _ROWS_ON_CUDA_CORES
    widths = [layouts.static_shape(x)[-1] for x in (queries, value_of(matrices[-1]))]
    return (
        isinstance(rows, int)
        and 0 < rows * group <= most
        and all(0 < n <= _MOST_WIDTH and n % products.LANES == 0 for n in widths)
        and layouts.is_at_most(math.prod(queries.shape[:-2]), products.MOST_BATCHES)
    )


def _count_parts(queries: torch.Tensor, values: torch.Tensor, group: int) -> int:
    """Where few heads would leave the GPU idle, a second kernel merges their parts."""
    heads, (keys, width) = math.prod(queries.shape[:-2]), values.shape[-2:]
    if not isinstance(heads, int) or not isinstance(keys, int):
        return 1
    most = min(_BLOCKS * group // heads, keys // (_TURN_ELEMENTS // max(width, 128)))
    counts = range(most, _FEW_PARTS, -1)
    return next((n for n in counts if keys % (n * products.LANES) == 0), 1)


def _store_source(reader: fx.Node, x: fx.Node) -> None:
    """Ends the fusion that computes what `x` comes from, such as a cache's update."""
    path = [reader, *_sources(x)]
    if path[-1].target in LOWERINGS or path[-1].target is operator.getitem:
        path[-2].replace_input_with(path[-1], products.stored(path[-2], path[-1]))


def _is_masked(x: Any, numbers: tuple[float, ...]) -> bool:
    """Whether `x` is one of the numbers, or a tensor that is filled with one."""
    while isinstance(x, fx.Node) and x.target in _COPIES:
        x = x.args[0]
    if isinstance(x, fx.Node) and x.target is aten.scalar_tensor.default:
        x = x.args[0]
    return isinstance(x, int | float) and x in numbers


def _as_boolean(bias: fx.Node, masked: tuple[float, ...]) -> fx.Node | None:
    """The mask of which `bias` is 0 or a masked score, if that is all that it is."""
    node = bias
    while node.target is aten.expand.default:
        node = node.args[0]
    if node.target is not aten.where.self:
        return None
    condition, first, second = node.args
    if _is_masked(first, (0,)) and _is_masked(second, masked):
        return condition
    if _is_masked(first, masked) and _is_masked(second, (0,)):
        return insert_before(bias, aten.logical_not.default, condition)
    return None


def _replace_kernel(node: fx.Node, is_invariant: bool) -> fx.Node | None:
    names = [argument.name for argument in node.target._schema.arguments]
    given: dict[str, Any] = {**dict(zip(names, node.args)), **node.kwargs}
    query, key, value = given["query"], given["key"], given["value"]
    bias = given.get("attn_bias") or given.get("attn_mask")
    q, k, v = map(value_of, (query, key, value))
    if given.get("dropout_p") or given.get("is_causal") or q.ndim != 4:
        return None
    if not isinstance(q.shape[2], int) or q.shape[2] > products.ROWS_ON_TENSOR_CORES:
        return None
    # A model's heads never change, so their numbers and widths are guarded.
    fixed = q.shape[1], k.shape[1], q.shape[3], v.shape[3]
    heads, shared, width, _ = map(layouts.guard_size, fixed)
    if (
        not (heads and shared)
        or isinstance(given.get("scale"), fx.Node)
        or not _are_equal([q.shape[0], *k.shape[:-1]], [k.shape[0], *v.shape[:-1]])
        or (bias and not value_of(bias).is_floating_point())
        or heads % shared
    ):
        return None
    repeats = math.gcd(_count_repeats(key), _count_repeats(value), shared)
    group = heads // shared * repeats
    if not _suits(q, group, key, value):
        return None

    call = functools.partial(insert_before, node)
    options = group, repeats, 1 if is_invariant else _count_parts(q, v, group)
    key = products.transposed(node, key)
    product = call(SCORES, query, key, *options, torch.float32)
    scale = given.get("scale")
    scores = call(aten.mul.Tensor, product, width**-0.5 if scale is None else scale)
    masked = (-math.inf, _CUDNN_MASKED) if node.target is _CUDNN else (-math.inf,)
    mask = bias and _as_boolean(bias, masked)
    if bias and not mask:
        scores = call(aten.add.Tensor, scores, bias)
        mask = call(aten.ne.Scalar, bias, -math.inf)
    result = call(ATTEND, scores, value, mask, *options, True, q.dtype)
    for reader, x in ((product, query), (product, key), (result, value)):
        _store_source(reader, x)

    order = layouts.axes_by_stride(*layouts.example_of(value_of(node)[0]))
    result = call(aten.permute.default, result, order)
    result = call(aten.clone.default, result, memory_format=torch.contiguous_format)
    return call(aten.permute.default, result, [order.index(a) for a in range(4)])


def _skip_views(x: fx.Node) -> fx.Node:
    """What `x` is made of, with the same rows, by ops that nothing else reads."""
    while len(x.users) == 1 and x.target in (*_RESHAPES, *_COPIES, aten.expand.default):
        old, new = value_of(x.args[0]), value_of(x)
        if describe([old.numel(), old.shape[-1:]]) != describe(
            [new.numel(), new.shape[-1:]]
        ):
            break
        if not old.is_floating_point():
            break
        x = x.args[0]
    return x


def _find_product(scores: fx.Node) -> fx.Node | None:
    """The one `bmm` that the scores follow from, element by element."""
    found, work, seen = [], [scores], {scores}
    while work:
        node = work.pop()
        if node.target is aten.bmm.default:
            found.append(node)
        elif node.target in (*_RESHAPES, *_COPIES) or torch.Tag.pointwise in getattr(
            node.target, "tags", ()
        ):
            work += (x for x in node.all_input_nodes if x not in seen)
            seen.update(node.all_input_nodes)
    return found[0] if len(found) == 1 else None


def _find_mask(place: fx.Node, scores: fx.Node) -> fx.Node | None:
    """Where the scores' last op does not make them -inf, if it can."""
    while scores.target in _COPIES:
        scores = scores.args[0]
    if scores.target is aten.where.self:
        condition, first, second = scores.args
        if _is_masked(first, (-math.inf,)):
            return insert_before(place, aten.logical_not.default, condition)
        return condition if _is_masked(second, (-math.inf,)) else None
    if scores.target is aten.add.Tensor and not scores.kwargs:
        for bias in scores.args:
            if isinstance(bias, fx.Node) and not _find_product(bias):
                return insert_before(place, aten.ne.Scalar, bias, -math.inf)
    return None


def _replace_written_out(node: fx.Node, is_invariant: bool) -> None:
    """`bmm(softmax(... bmm(queries, keys) ...), values)`, with any views between."""
    weights, value = node.args
    softmax = _skip_views(weights)
    if softmax.target is not aten._softmax.default or len(softmax.users) != 1:
        return
    scores, axis = softmax.args[:2]
    first = _find_product(scores)
    if not first or axis % value_of(scores).ndim != value_of(scores).ndim - 1:
        return
    query, key = first.args
    group = math.gcd(_count_repeats(key), _count_repeats(value))
    if not _are_equal(value_of(first).shape, value_of(weights).shape):
        return
    if not _suits(value_of(query), group, key, value):
        return

    parts = 1 if is_invariant else _count_parts(value_of(query), value_of(value), group)
    heads = group, group, parts
    mask = _find_mask(node, scores)
    result = insert_before(
        node, ATTEND, scores, value, mask, *heads, False, value_of(node).dtype
    )
    product = insert_before(first, SCORES, query, key, *heads, value_of(first).dtype)
    replace(node, result)
    replace(first, product)
    for reader, x in ((product, query), (product, key), (result, value)):
        _store_source(reader, x)


def take_few_queries(graph: fx.Graph, device_type: str, is_invariant: bool) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.bmm.default):
        if not node._erased and value_of(node).device.type == device_type:
            _replace_written_out(node, is_invariant)
    for kernel in _KERNELS:
        for node in graph.find_nodes(op="call_function", target=kernel):
            # A backward pass would read the kernel's other results.
            users = [user for user in node.users if user.users]
            if (
                value_of(node)[0].device.type == device_type
                and [user.args[1:] for user in users] == [(0,)]
                and (result := _replace_kernel(node, is_invariant))
            ):
                operands = node.all_input_nodes
                users[0].replace_all_uses_with(result)
                # A kernel that can drop out weights would not count as unused.
                for unused in (*node.users, node):
                    graph.erase_node(unused)
                for operand in operands:
                    erase_if_unused(operand)
