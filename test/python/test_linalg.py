# The values that the conversions to and from linalg compute.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import pytest
import torch
from mlir_tools import fuser_opt, run_upstream
from producers import Torch
from support import as_list, assert_matches, define, widen


def run_as_linalg(text, *inputs, passes=()):
    linalg = fuser_opt(text, *passes, "--convert-fuser-to-linalg")
    arrays = [x.numpy() if isinstance(x, torch.Tensor) else x for x in inputs]
    return [torch.from_numpy(y) for y in run_upstream(linalg, *arrays)]


def assert_all_match(outputs, expected, scale=1.0):
    assert len(outputs) == len(as_list(expected))
    for got, want in zip(outputs, as_list(expected)):
        assert_matches(got, want, scale)


def block(x, weight, bias, w_in, w_out):
    """Causal attention with four heads, between a layer norm and a GELU."""
    projected = torch.nn.functional.layer_norm(x, (32,), weight, bias) @ w_in
    q, k, v = (t.view(3, 5, 4, 8).transpose(1, 2) for t in projected.split(32, -1))
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    scores = (q @ k.transpose(-1, -2) / 8**0.5).masked_fill(future, -torch.inf)
    heads = (scores.softmax(-1) @ v).transpose(1, 2).reshape(3, 5, 32)
    return x + torch.nn.functional.gelu(heads @ w_out)


def test_a_transformer_block_fuses_around_its_matmuls(sim):
    program = Torch(block, "3,5,32", "32", "32", "32,96", "32,32")
    inputs = [torch.from_numpy(x) / 4 for x in program.make_inputs()]
    front = ["--fuser-normalize", "--fuser-canonicalize-sizes", "--fuser-segment"]
    text = fuser_opt(str(program.export()), "--convert-linalg-to-fuser", *front)
    assert text.count("matmul ins") == 4
    assert "= linalg.generic" not in text
    # Five stretches of some sixty ops lie around the matmuls.
    assert 5 <= text.count("fuser.kernel") <= 8
    assert_all_match(run_as_linalg(text, *inputs), block(*map(widen, inputs)))


MIXED = """
#rows = affine_map<(i, j) -> (i, j)>
#flipped = affine_map<(i, j) -> (j, i)>
func.func @f(%x: tensor<?x6xf32>, %table: tensor<4x?xf32>, %start: tensor<6xf32>)
    -> (tensor<6x?xf32>, tensor<6xf32>, tensor<?x9xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %half = arith.constant 0.5 : f32
  %n = tensor.dim %x, %c0 : tensor<?x6xf32>
  %empty = tensor.empty(%n) : tensor<6x?xf32>
  %looked_up = linalg.generic
      {indexing_maps = [#rows, #flipped], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<?x6xf32>) outs(%empty : tensor<6x?xf32>) {
  ^bb0(%a: f32, %unused: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %row = arith.remui %j, %c4 : index
    %b = tensor.extract %table[%row, %i] : tensor<4x?xf32>
    %product = arith.mulf %a, %b : f32
    linalg.yield %product : f32
  } -> tensor<6x?xf32>
  %max = linalg.reduce { arith.maxnumf } ins(%x : tensor<?x6xf32>)
      outs(%start : tensor<6xf32>) dimensions = [0]
  %soft = linalg.softmax dimension(1) ins(%x : tensor<?x6xf32>)
      outs(%x : tensor<?x6xf32>) -> tensor<?x6xf32>
  %odd = tensor.extract_slice %soft[0, 1] [%n, 3] [1, 2]
      : tensor<?x6xf32> to tensor<?x3xf32>
  %joined = tensor.concat dim(1) %x, %odd
      : (tensor<?x6xf32>, tensor<?x3xf32>) -> tensor<?x9xf32>
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<?x6xf32> into tensor<?xf32>
  %padded = tensor.pad %flat low[2] high[%n] {
  ^bb0(%i: index):
    tensor.yield %half : f32
  } : tensor<?xf32> to tensor<?xf32>
  return %looked_up, %max, %joined, %padded
      : tensor<6x?xf32>, tensor<6xf32>, tensor<?x9xf32>, tensor<?xf32>
}
"""


@pytest.mark.parametrize("rows", [0, 5])
def test_lookups_initial_values_and_shape_ops(sim, rows):
    inputs = torch.randn(rows, 6), torch.randn(4, rows), torch.randn(6)
    x, table, start = map(widen, inputs)
    expected = [
        x.T * table[torch.arange(6) % 4],
        torch.cat([x, start[None]]).amax(0),
        torch.cat([x, x.softmax(1)[:, 1::2]], 1),
        torch.nn.functional.pad(x.flatten(), (2, rows), value=0.5),
    ]
    text = fuser_opt(MIXED, "--convert-linalg-to-fuser")
    assert "linalg." not in text
    assert_all_match(run_as_linalg(text, *inputs), expected)
    assert_all_match(fuser.compile(text)(*inputs), expected)


def with_ties_and_nans():
    x = torch.randint(-3, 3, (3, 13)).float()
    x[0, 4], x[1, 0], x[1, 7], x[2, 2] = torch.nan, -torch.nan, torch.inf, -0.0
    return [x]


def with_indices():
    return [torch.randn(3, 7), torch.rand(3, 7).argsort()[:, :4].clone()]


def with_rows():
    return [torch.randn(7, 3), torch.randperm(7)[:5].clone(), torch.randn(5, 3)]


def with_many_rows():
    return [torch.randn(5, 2), torch.randint(5, (600,)), torch.randn(600, 2)]


def matrix():
    return [torch.randn(4, 6)]


TO_LINALG = {
    "welford": (
        matrix,
        lambda ops, x: ops.var_mean(x, dims=[1]),
        lambda x: torch.var_mean(x, 1),
    ),
    "softmax": (matrix, lambda ops, x: ops.softmax(x, 1), lambda x: x.softmax(1)),
    "argmax": (matrix, lambda ops, x: ops.argmax(x, 0), lambda x: x.argmax(0)),
    "scan": (matrix, lambda ops, x: ops.cumsum(x, 0), lambda x: x.cumsum(0)),
    "shapes": (
        matrix,
        lambda ops, x: ops.cat(
            [ops.reshape(ops.permute(x, [1, 0]), [4, -1]), ops.pad(x, [1, -2])], 1
        ),
        lambda x: torch.cat(
            [x.T.reshape(4, -1), torch.nn.functional.pad(x, (1, -2))], 1
        ),
    ),
    "windows": (
        matrix,
        lambda ops, x: ops.unfold(
            ops.pad(ops.roll(x, [-1], [0]), [2, 1], mode="reflect"), 1, 3, 2
        ),
        lambda x: torch.nn.functional.pad(x.roll(-1, 0), (2, 1), "reflect").unfold(
            1, 3, 2
        ),
    ),
    "indexed_writes": (
        with_rows,
        lambda ops, x, i, u: [ops.index_copy(x, i, u, 0), ops.index_reduce(x, i, u, 0)],
        lambda x, i, u: [x.index_copy(0, i, u), x.index_add(0, i, u)],
    ),
    "range_reductions": (
        with_many_rows,
        lambda ops, x, i, u: ops.index_reduce(x, i, u, 0, "amax"),
        lambda x, i, u: x.scatter_reduce(0, i[:, None].expand_as(u), u, "amax"),
    ),
    "bit_casts": (
        matrix,
        lambda ops, x: [
            ops.bitcast(x, fuser.DataType.Char),
            ops.bitcast(x, fuser.DataType.Int),
        ],
        lambda x: [x.float().view(torch.int8), x.float().view(torch.int64)],
    ),
    "sort": (
        with_ties_and_nans,
        lambda ops, x: ops.sort(x, 1),
        lambda x: tuple(x.sort(dim=1, stable=True)),
    ),
    "topk": (
        with_ties_and_nans,
        lambda ops, x: ops.topk(x, 5, 1),
        lambda x: [y[:, :5] for y in x.sort(dim=1, descending=True, stable=True)],
    ),
    "indexing": (
        with_indices,
        lambda ops, x, i: ops.scatter(x, i, ops.neg(ops.gather(x, i, 1)), 1),
        lambda x, i: x.scatter(1, i, -x.gather(1, i)),
    ),
}


@pytest.mark.parametrize("name", TO_LINALG)
def test_upstream_runs_what_converts_to_linalg(sim, name):
    make_inputs, build, oracle = TO_LINALG[name]
    inputs = make_inputs()
    outputs = run_as_linalg(define(build, *inputs).mlir(), *inputs)
    assert_all_match(outputs, oracle(*map(widen, inputs)))


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("windows", "fuser.unfold"),
        ("bit_casts", "arith.bitcast"),
        ("indexing", "fuser.gather"),
        ("shapes", "fuser.cat"),
    ],
)
def test_an_op_comes_back_from_linalg(sim, name, op):
    make_inputs, build, oracle = TO_LINALG[name]
    inputs = make_inputs()
    text = fuser_opt(
        define(build, *inputs, static=True).mlir(),
        "--convert-fuser-to-linalg",
        "--convert-linalg-to-fuser=contractions",
    )
    assert op in text
    assert_all_match(fuser.compile(text)(*inputs), oracle(*map(widen, inputs)))


def test_an_indexed_write_comes_back_from_linalg(sim):
    text = """func.func @f(%x: tensor<?x3xi32>, %u: tensor<?x3xi32>, %i: tensor<?x3xi64>,
                          %m: tensor<?x3xi1>) -> tensor<?x3xi32> {
      %placed = fuser.place %u at [%i] axes [0] if %m
          : (tensor<?x3xi32>, tensor<?x3xi64>, tensor<?x3xi1>) -> tensor<?x3xi32>
      %y = fuser.put %placed into %x with add : tensor<?x3xi32> into tensor<?x3xi32>
      return %y : tensor<?x3xi32>
    }"""
    back = "--convert-linalg-to-fuser=contractions"
    text = fuser_opt(text, "--convert-fuser-to-linalg", back)
    assert "fuser.put" in text and "scf." not in text
    x, updates = torch.randint(9, (4, 3)).int(), torch.randint(9, (7, 3)).int()
    index = torch.randint(6, (7, 3))
    expected = x.scatter_add(0, index % 4, updates * (index < 4))
    assert_all_match(fuser.compile(text)(x, updates, index, index < 4), expected)


def test_a_range_reduction_comes_back_from_linalg(sim):
    text = """func.func @f(%x: tensor<?x3xf32>, %a: tensor<?x3xi32>, %b: tensor<?x3xi32>)
        -> tensor<?x3xf32> {
      %y = fuser.reduce_range add %x from %a to %b axis 0
          : (tensor<?x3xf32>, tensor<?x3xi32>, tensor<?x3xi32>) -> tensor<?x3xf32>
      return %y : tensor<?x3xf32>
    }"""
    text = fuser_opt(text, "--convert-fuser-to-linalg", "--convert-linalg-to-fuser")
    assert "fuser.reduce_range" in text
    x, begin, end = torch.randn(9, 3), *torch.randint(-2, 12, (2, 4, 3)).int()
    rows = torch.arange(9)[:, None, None]
    expected = (widen(x)[:, None] * ((begin <= rows) & (rows < end))).sum(0)
    assert_all_match(fuser.compile(text)(x, begin, end), expected)


BODIES = """
#list = affine_map<(i) -> (i)>
func.func private @twice(%x: f32) -> f32 {
  %y = arith.addf %x, %x : f32
  return %y : f32
}
func.func @f(%x: tensor<?xf32>, %picks: tensor<?xi64>, %offset: tensor<i64>)
    -> (tensor<?xf32>, tensor<?xf32>, tensor<f32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %least = arith.constant -50 : i64
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %m = tensor.dim %picks, %c0 : tensor<?xi64>
  %empty = tensor.empty(%m) : tensor<?xf32>
  %shift = tensor.extract %offset[] : tensor<i64>
  %picked = linalg.generic {indexing_maps = [#list, #list], iterator_types = ["parallel"]}
      ins(%picks : tensor<?xi64>) outs(%empty : tensor<?xf32>) {
  ^bb0(%pick: i64, %unused: f32):
    %sum = arith.addi %pick, %shift : i64
    %place = arith.index_cast %sum : i64 to index
    %exists = arith.cmpi ult, %place, %n : index
    %value = scf.if %exists -> f32 {
      %element = tensor.extract %x[%place] : tensor<?xf32>
      %double = func.call @twice(%element) : (f32) -> f32
      scf.yield %double : f32
    } else {
      %isSane = arith.cmpi sge, %pick, %least : i64
      cf.assert %isSane, "a pick is far off"
      scf.yield %zero : f32
    }
    linalg.yield %value : f32
  } -> tensor<?xf32>
  %rolled = tensor.generate %n {
  ^bb0(%i: index):
    %from = affine.apply affine_map<(i)[n] -> ((i - 2) mod n)>(%i)[%n]
    %element = tensor.extract %x[%from] : tensor<?xf32>
    tensor.yield %element : f32
  } : tensor<?xf32>
  %first = tensor.from_elements %zero : tensor<f32>
  %decayed = linalg.reduce ins(%x : tensor<?xf32>) outs(%first : tensor<f32>) dimensions = [0]
      (%next: f32, %state: f32) {
    %difference = arith.subf %next, %state : f32
    linalg.yield %difference : f32
  }
  return %picked, %rolled, %decayed : tensor<?xf32>, tensor<?xf32>, tensor<f32>
}
"""


@pytest.mark.parametrize("length", [0, 5])
def test_branches_calls_and_ordered_steps_in_bodies(device, length):
    x, picks = torch.randn(length), torch.arange(-4, 6)
    outputs = fuser.compile(BODIES)(*map(device.put, (x, picks, torch.tensor(1))))
    picked = [2 * x[i] if 0 <= i < length else 0.0 for i in (picks + 1).tolist()]
    signs = (-1.0) ** torch.arange(length).flip(0)
    expected = [torch.tensor(picked), x.roll(2), (widen(x) * signs).sum()]
    assert_all_match([y.cpu() for y in outputs], list(map(widen, expected)))


@pytest.mark.parametrize("rows", [0, 3])
def test_steps_start_from_the_destination_and_follow_the_loops(sim, rows):
    text = f"""func.func @f(%x: tensor<2x{rows}xi64>, %s: tensor<i64>) -> tensor<i64> {{
      %ten = arith.constant 10 : i64
      %y = linalg.generic {{
          indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> ()>],
          iterator_types = ["reduction", "reduction"]}}
          ins(%x : tensor<2x{rows}xi64>) outs(%s : tensor<i64>) {{
      ^bb0(%digit: i64, %number: i64):
        %shifted = arith.muli %number, %ten : i64
        %next = arith.addi %shifted, %digit : i64
        linalg.yield %next : i64
      }} -> tensor<i64>
      return %y : tensor<i64>
    }}"""
    x = torch.arange(2 * rows).view(2, rows)
    (number,) = fuser.compile(text)(x, torch.tensor(7))
    assert str(int(number)) == "".join(map(str, [7, *x.T.flatten().tolist()]))


def test_an_assertion_in_a_body_is_tested(sim):
    with pytest.raises(fuser.KernelFault, match="a pick is far off"):
        fuser.compile(BODIES)(torch.ones(3), torch.tensor([-99]), torch.tensor(1))


def test_random_numbers_agree_with_upstream(sim):
    text = """func.func @f(%seed: i64, %n: index) -> tensor<?x3xi32> {
      %bits = fuser.random [%n, 3] seed %seed offset %seed
          : (i64, i64) -> tensor<?x3xi32>
      return %bits : tensor<?x3xi32>
    }"""
    assert_all_match(run_as_linalg(text, 7, 5), fuser.compile(text)(7, 5))
