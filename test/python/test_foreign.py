# Foreign ops and constants, between the kernels of one program.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import ml_dtypes
import numpy as np
import pytest
import torch
from fuser import FusionDefinition
from support import assert_matches, define, widen
from torch.nn import functional


def attention(o, q, k):
    scores = o.matmul(q * 0.5, o.permute(k, [0, 2, 1]))
    return o.matmul(o.exp(scores), k) + q


def eager_attention(q, k):
    return (q * 0.5 @ k.transpose(1, 2)).exp() @ k + q


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_products_are_part_of_one_function(device, rows):
    q, k = torch.randn(2, rows, 4), torch.randn(2, 3, 4)
    device.check(attention, eager_attention, q, k, scale=10)


def test_a_transposed_operand_is_not_copied():
    inputs = [torch.randn(2, 5, 4), torch.randn(2, 3, 4)]
    fd = define(attention, *inputs)
    assert fd.mlir().count("func.func") == 1
    assert len(fd.explain(inputs).kernels) == len(fd.profile(inputs).kernels) == 3
    (again,) = fuser.compile(fd.mlir())(*inputs)
    assert_matches(again, eager_attention(*map(widen, inputs)), 10)


@pytest.mark.parametrize("library", ["numpy", "bfloat16", "jax", "cupy"])
def test_the_inputs_library_computes_a_product(library):
    x, w = np.arange(12, dtype="f4").reshape(3, 4), np.eye(2, 4, dtype="f4")
    if library == "bfloat16":
        inputs = [x.astype(ml_dtypes.bfloat16), w.astype(ml_dtypes.bfloat16)]
    else:
        module = pytest.importorskip("jax.numpy" if library == "jax" else library)
        inputs = [module.asarray(x), module.asarray(w)]
    with FusionDefinition() as fd:
        a, b = map(fd.from_pytorch, inputs)
        twice = fd.ops.cast(a + a, a.dtype)
        fd.add_output(fd.ops.matmul(twice, fd.ops.permute(b, [1, 0])) + 1)
        fd.add_output(fd.ops.linear(fd.ops.slice(a, [1, 0], [3, 4]), b))
    first, second = fd.execute(inputs)
    assert type(first) is type(inputs[0])
    assert first.tolist() == (2 * x @ w.T + 1).tolist()
    assert second.tolist() == (x[1:] @ w.T).tolist()


def test_a_product_reads_the_old_values_of_an_updated_input(device):
    x, w, b = torch.randn(2, 3, 4), torch.randn(4, 4), torch.randn(4)
    expected = [widen(w) * 2, functional.linear(*map(widen, (x, w.T, b)))]
    inputs = [t.to(device.torch) for t in (x, w, b)]
    with FusionDefinition() as fd:
        tx, tw, tb = map(fd.from_pytorch, inputs)
        fd.add_output(tw * 2, alias_input=tw)
        fd.add_output(fd.ops.linear(tx, fd.ops.permute(tw, [1, 0]), tb), alias_input=tx)
    fd.execute(inputs)
    assert_matches(inputs[1], expected[0])
    assert_matches(inputs[0], expected[1], 10)


def test_a_batch_of_one_broadcasts_whatever_was_declared(device):
    x = torch.ones(2, 3, 3)
    fd = define(lambda o, a, b: o.matmul(a + 1, b) * 2, x, x)
    for sizes in [(1, 4), (4, 1), (1, 1), (3, 3), (0, 1)]:
        a, b = (torch.randint(5, (n, 3, 3)).float() for n in sizes)
        assert torch.equal(device.run(fd, a, b)[0], (a + 1) @ b * 2)


def test_batches_must_match():
    fd = define(
        lambda o, a, b: o.matmul(a, b), torch.ones(2, 3, 3), torch.ones(2, 3, 3)
    )
    with pytest.raises(fuser.InputError, match="cannot pair 2 matrices with 4"):
        fd.execute([torch.ones(2, 3, 3), torch.ones(4, 3, 3)])


def test_a_fusion_with_a_product_is_scheduled_in_segments(sim):
    inputs = [torch.randn(2, 5, 4), torch.randn(2, 3, 4)]
    scope = {}
    exec(define(attention, *inputs).explain(inputs).schedule_source(), scope)  # noqa: S102

    class Scheduled(FusionDefinition):
        schedule = scope["schedule"]

        def definition(self):
            self.add_output(attention(self.ops, *map(self.from_pytorch, inputs)))

    (y,) = Scheduled().execute(inputs)
    assert_matches(y, eager_attention(*map(widen, inputs)), 10)


CONSTANTS = """
func.func @f(%x: tensor<?x3xf32>) -> (tensor<?x3xf32>, tensor<3xf32>) {
  %n = fuser.dim %x, 0 : tensor<?x3xf32>
  %w = arith.constant dense_resource<w> : tensor<3xf32>
  %b = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %m = arith.constant dense<[true, false, true]> : tensor<3xi1>
  %c = arith.select %m, %w, %b : tensor<3xi1>, tensor<3xf32>
  %three = fuser.dim %w, 0 : tensor<3xf32>
  fuser.check %three le %n, "too few rows"
  %row = fuser.broadcast %c axes [0] : tensor<3xf32> -> tensor<1x3xf32>
  %all = fuser.expand %row axes [0] to [%n] : tensor<1x3xf32> -> tensor<?x3xf32>
  %y = arith.mulf %x, %all : tensor<?x3xf32>
  return %y, %b : tensor<?x3xf32>, tensor<3xf32>
}
{-# dialect_resources: {builtin: {w: "0x04000000WEIGHTS"}} #-}
"""
WEIGHTS = np.array([5, 6, 7], "f4").tobytes().hex()


def test_constants_are_in_device_memory(device):
    function = fuser.compile(CONSTANTS.replace("WEIGHTS", WEIGHTS))
    x = torch.randn(4, 3)
    disk_hits = fuser.cache_info().disk_hits
    for _ in range(2):
        y, b = function(x.to(device.torch))
        assert torch.equal(y.cpu(), x * torch.tensor([5, 2, 7]))
        assert b.tolist() == [1, 2, 3]
        # A result is the caller's to change.
        b.zero_()
        assert function(x.to(device.torch))[1].tolist() == [1, 2, 3]
        fuser.clear_cache()
    assert fuser.cache_info().disk_hits > disk_hits


def test_a_resource_must_hold_its_elements():
    with pytest.raises(fuser.FuserError, match="'w' has 4 bytes, but .* takes 12"):
        fuser.compile(CONSTANTS.replace("WEIGHTS", WEIGHTS[:8]))(torch.ones(3, 3))
