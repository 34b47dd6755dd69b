# Whole functions from other producers: control flow, claimed ops and weights.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import copy
import subprocess

import fuser
import numpy as np
import pytest
import torch
import whole_models
from support import ROOT, assert_matches, widen


def run(device, text, *inputs, **options):
    results = fuser.compile(text, **options)(*map(device.put, inputs))
    return [y.cpu() if isinstance(y, torch.Tensor) else y for y in results]


BRANCH = """
!t = tensor<?x4xf32>
func.func @f(%x: !t) -> (!t, !t, f32) {
  %e = math.exp %x : !t
  %sum = fuser.reduce add %x axes [0, 1] : (!t) -> tensor<f32>
  %total = tensor.extract %sum[] : tensor<f32>
  %zero = arith.constant 0.0 : f32
  %positive = arith.cmpf ogt, %total, %zero : f32
  %y = scf.if %positive -> !t {
    %twice = arith.addf %e, %e : !t
    scf.yield %twice : !t
  } else {
    scf.yield %x : !t
  }
  %z = arith.mulf %y, %e : !t
  return %y, %z, %total : !t, !t, f32
}
"""


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("rows", [0, 3])
def test_a_branch_follows_the_data(device, sign, rows):
    x = sign * torch.arange(4.0 * rows).view(4, rows).T / 8
    y, z, total = run(device, BRANCH, x)
    expected = 2 * widen(x).exp() if x.sum() > 0 else widen(x)
    assert_matches(y, expected)
    assert_matches(z, expected * widen(x).exp())
    assert total == x.sum()


LOOPS = """
!t = tensor<?xi32>
func.func @fibonacci(%a: !t, %b: !t, %n: index) -> (!t, !t) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a, %y = %b) -> (!t, !t) {
    %sum = arith.addi %x, %y : !t
    scf.yield %y, %sum : !t, !t
  }
  return %r#0, %r#1 : !t, !t
}

// The tensor grows, so only the loop knows the result's size.
func.func @grow(%a: !t, %limit: i32) -> !t {
  %r = scf.while (%x = %a) : (!t) -> !t {
    %sum = fuser.reduce add %x axes [0] : (!t) -> tensor<i32>
    %total = tensor.extract %sum[] : tensor<i32>
    %small = arith.cmpi slt, %total, %limit : i32
    scf.condition(%small) %x : !t
  } do {
  ^bb0(%x: !t):
    %table = arith.constant dense<[1, 2]> : tensor<2xi32>
    %longer = fuser.cat %x, %table axis 0 : (!t, tensor<2xi32>) -> !t
    scf.yield %longer : !t
  }
  return %r : !t
}

func.func @choose(%a: !t, %which: index) -> !t {
  %r = scf.index_switch %which -> !t
  case 2 {
    %square = arith.muli %a, %a : !t
    scf.yield %square : !t
  }
  default {
    scf.yield %a : !t
  }
  return %r : !t
}

func.func @blocks(%a: !t, %early: i1) -> !t {
  %twice = arith.addi %a, %a : !t
  cf.cond_br %early, ^done, ^more
^done:
  return %twice : !t
^more:
  %cube = arith.muli %twice, %a : !t
  return %cube : !t
}

func.func @element(%a: !t, %i: index) -> i32 {
  %x = tensor.extract %a[%i] : !t
  return %x : i32
}

func.func @overwrite(%a: !t {fuser.name = "a"}, %flag: i1) -> (!t {fuser.alias = 0}, !t) {
  %old = scf.execute_region -> !t {
    scf.yield %a : !t
  }
  %new = arith.addi %old, %old : !t
  return %new, %old : !t, !t
}
"""
A = torch.tensor([1, 2, 3], dtype=torch.int32)


@pytest.mark.parametrize("steps", [0, 1, 6])
def test_a_loop_carries_tensors(device, steps):
    x, y = A, A.flip(0)
    results = run(device, LOOPS, x, y, steps, function="fibonacci")
    for _ in range(steps):
        x, y = y, x + y
    assert [r.tolist() for r in results] == [x.tolist(), y.tolist()]


@pytest.mark.parametrize(
    ("function", "argument", "expected"),
    [
        ("grow", 0, [1, 2, 3]),
        ("grow", 11, [1, 2, 3, 1, 2, 1, 2]),
        ("choose", 2, [1, 4, 9]),
        ("choose", 0, [1, 2, 3]),
        ("blocks", True, [2, 4, 6]),
        ("blocks", False, [2, 8, 18]),
        ("element", 2, 3),
    ],
)
def test_other_control_flow(device, function, argument, expected):
    (y,) = run(device, LOOPS, A, argument, function=function)
    assert np.asarray(y).tolist() == expected


def test_an_update_comes_after_all_reads(device):
    a = device.put(A.clone())
    _, old = fuser.compile(LOOPS, "overwrite")(a, True)
    assert (a.tolist(), old.tolist()) == ([2, 4, 6], [1, 2, 3])


def test_an_element_must_exist():
    with pytest.raises(fuser.FuserError, match="range|index 3 of axis 0"):
        fuser.compile(LOOPS, "element")(A, 3)


def test_each_program_is_explained_once():
    function = fuser.compile(LOOPS, "fibonacci")
    inputs = [A.numpy(), A.numpy(), 5]
    assert "addi" in function.explain(inputs).kernels[0].name
    assert function.ptx(inputs).count(".entry fuser_addi") == 1
    assert function.ptx().count(".entry fuser_addi") == 1


def test_the_k_of_a_top_k_is_a_tensor(device):
    text = """
    func.func @f(%x: tensor<?x?xf32>, %k: tensor<i64>) -> tensor<?x?xf32> {
      %number = tensor.extract %k[] : tensor<i64>
      %size = arith.index_cast %number : i64 to index
      %v, %i = fuser.topk %x, %size axis -1
          : (tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xi64>)
      return %v : tensor<?x?xf32>
    }"""
    x = torch.randn(3, 40)
    for k in (1, 5):
        assert torch.equal(run(device, text, x, torch.tensor(k))[0], x.topk(k).values)


def test_folding_makes_no_constant_of_unknown_extent(sim):
    text = """
    func.func @f(%x: tensor<?xi32>) -> (tensor<?xi32>, i32) {
      %first = arith.constant 0 : index
      %element = tensor.extract %x[%first] : tensor<?xi32>
      %zeros = arith.xori %x, %x : tensor<?xi32>
      return %zeros, %element : tensor<?xi32>, i32
    }"""
    assert run(sim, text, torch.ones(3, dtype=torch.int32))[0].tolist() == [0, 0, 0]


def test_a_function_in_a_nested_module(sim):
    text = (
        f"!t = tensor<?x4xf32> module {{ module @a {{ module {{ {BRANCH[22:]} }} }} }}"
    )
    assert run(sim, text, torch.ones(1, 4))[2] == 4


CLAIMED = """
func.func @f(%x: tensor<?x4xf32>, %w: tensor<4x2xf32>) -> (tensor<?x2xf32>, f32) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %empty = tensor.empty(%n) : tensor<?x2xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x2xf32>) -> tensor<?x2xf32>
  %e = math.exp %x : tensor<?x4xf32>
  %v = "mine.scale"(%w) {factor = 3.0} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %p = linalg.matmul ins(%e, %v : tensor<?x4xf32>, tensor<4x2xf32>)
      outs(%init : tensor<?x2xf32>) -> tensor<?x2xf32>
  %y = math.tanh %p : tensor<?x2xf32>
  %s = call @largest(%w) : (tensor<4x2xf32>) -> f32
  return %y, %s : tensor<?x2xf32>, f32
}
func.func private @largest(tensor<4x2xf32>) -> f32
"""


def scale(w, *, options):
    return w * options["factor"]


@pytest.mark.parametrize("claims_matmul", [False, True])
def test_python_computes_what_it_claims(device, claims_matmul):
    products = []

    def matmul(a, b, c, *, out):
        products.append(a.shape)
        torch.addmm(c, a, b, out=out)

    foreign = {"mine.scale": scale, "largest": torch.max}
    foreign |= {"linalg.matmul": matmul} if claims_matmul else {}
    x, w = torch.randn(5, 4), torch.randn(4, 2) / 8
    y, s = run(device, CLAIMED, x, w, foreign=foreign)
    assert_matches(y, (widen(x).exp() @ (3 * widen(w))).tanh(), 10)
    assert s == w.max()
    assert products == [(5, 4)] * claims_matmul


def test_an_op_of_any_dialect_can_be_claimed(sim):
    x = torch.ones(2, 4)
    y, _, _ = run(sim, BRANCH, x, foreign={"math.exp": lambda x: x + 2})
    assert y.tolist() == (2 * (x + 2)).tolist()


def test_effects_keep_their_order(device):
    text = """
    func.func @f(%x: tensor<2xi64>, %n: index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      fuser.foreign "note"(%n) effects : (index) -> ()
      scf.for %i = %c0 to %n step %c1 {
        fuser.foreign "note"(%i) effects : (index) -> ()
      }
      %twice = arith.addi %x, %x : tensor<2xi64>
      fuser.foreign "note"(%twice) effects : (tensor<2xi64>) -> ()
      return
    }"""
    notes = []

    def note(x):
        notes.append(x if isinstance(x, int) else x.tolist())

    assert run(device, text, torch.tensor([3, 4]), 2, foreign={"note": note}) == []
    assert notes == [2, 0, 1, [6, 8]]


def test_an_op_that_nobody_computes_is_named():
    with pytest.raises(fuser.DefinitionError, match=r"<source>:9:\d+: .*'mine.scale'"):
        fuser.compile(CLAIMED, foreign={"largest": torch.max})


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda w: w.T, fuser.InputError, r"shape \[4, 2\], but gave .* \[2, 4\]"),
        (lambda w: w.double(), fuser.InputError, "but gave an array of torch.float64"),
        (lambda w: None, fuser.InputError, "but gave a NoneType"),
        (lambda w: w.numpy(), fuser.InputError, "but gave an array of float32"),
        (lambda w: 1 // 0, ZeroDivisionError, "by zero"),
    ],
)
def test_a_foreign_function_that_fails(function, error, message):
    foreign = {"mine.scale": function, "largest": torch.max}
    with pytest.raises(error, match=message):
        fuser.compile(CLAIMED, foreign=foreign)(torch.ones(1, 4), torch.ones(4, 2))


@pytest.mark.parametrize(
    "make", [whole_models.transformer, whole_models.residual_network]
)
def test_fuser_run_takes_a_model_with_its_weights(device, make, tmp_path):
    pytest.importorskip("torch_mlir")
    program = ROOT / "build" / "bin" / "fuser-run"
    if not program.exists():
        pytest.skip("fuser-run is not built")
    model, x = make()
    text = whole_models.export(model, x)
    assert "dense_resource" in text
    (tmp_path / "model.mlir").write_text(text)
    np.save(tmp_path / "x.npy", x.numpy())
    options = [f"--device={device.name}", "--input=x.npy", "--output=y.npy"]
    subprocess.run([program, "model.mlir", *options], cwd=tmp_path, check=True)
    expected = copy.deepcopy(model).double()(widen(x) if x.is_floating_point() else x)
    assert_matches(torch.from_numpy(np.load(tmp_path / "y.npy")), expected.detach(), 10)
