# The simulator reports each mutant of a generated kernel that changes its result.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import functools

import fuser
import mutation
import pytest
import torch
from fuser._private._native import Program
from support import define


def layer_norm(ops, x):
    variance, mean = ops.var_mean(x, dims=[1], correction=0, keepdim=True)
    return (x - mean) * ops.rsqrt(variance + 1e-5)


# Between them they synchronize warps, blocks, clusters and grids.
KERNELS = {
    "layer_norm": (layer_norm, (3, 1028)),
    "full_sum": (lambda ops, x: ops.sum(x, dims=[0]), (60004,)),
    "column_sum": (lambda ops, x: ops.sum(x, dims=[0]), (700, 36)),
    "wide_softmax": (lambda ops, x: ops.softmax(x, 1), (1, 100004)),
    "transpose": (lambda ops, x: ops.exp(ops.permute(x, [1, 0])) + 1, (70, 45)),
    "scan": (lambda ops, x: ops.cumsum(x, 1), (2, 3000)),
    "sort": (lambda ops, x: ops.sort(x, 1), (2, 300)),
    "topk": (lambda ops, x: ops.topk(x, 5, 1), (2, 3000)),
}
SEEDS = (0, 1, 2)


@functools.cache
def generate(name):
    """The input, the kernel's GPU-level IR, and what that computes."""
    build, shape = KERNELS[name]
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    text = Program(define(build, x).mlir()).emit("gpu", [x])
    with fuser.Simulator():
        return x, text, fuser.compile(text)(x)


def is_reported(text, x, expected, change):
    """Under each seed, the kernel must fault or else give the same bits."""
    function = fuser.compile(text)
    for seed in SEEDS:
        try:
            with fuser.Simulator(seed=seed):
                outputs = function(x)
        except fuser.KernelFault:
            return True
        assert all(map(torch.equal, outputs, expected)), f"unreported: {change}"
    return False


@pytest.mark.parametrize("name", KERNELS)
def test_an_unmutated_kernel_is_not_reported(name):
    x, text, expected = generate(name)
    assert not is_reported(text, x, expected, "nothing")


@pytest.mark.parametrize("mutator", mutation.MUTATORS)
def test_a_mutant_is_reported_or_changes_nothing(mutator):
    verdicts = []
    for name in KERNELS:
        x, text, expected = generate(name)
        verdicts += [
            is_reported(mutant, x, expected, f"{name}, line {line}")
            for line, mutant in mutation.mutants(text, mutator)
        ]
    print(f"{mutator.__name__}: {sum(verdicts)} of {len(verdicts)} reported")
    assert sum(verdicts) >= 3
    # No fence is spare, and dropping one changes no value on the simulator.
    assert all(verdicts) or mutator is not mutation.drop_fence
