# The segmenter stores a value where computing it again would cost more.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches, define


def count_instructions(fd, *inputs):
    return sum(line.endswith(";") for line in fd.ptx(inputs).splitlines())


def stencil(steps):
    def build(ops, u):
        rows, columns = u.shape
        for _ in range(steps):
            p = ops.pad(u, [1, 1, 1, 1])
            a, b, c, d = (
                ops.slice(p, [i, j], [i + rows, j + columns], None, True)
                for i, j in ((0, 1), (2, 1), (1, 0), (1, 2))
            )
            u = (a + b + c + d) * 0.25
        return u

    return build


def differences(steps):
    def build(ops, x):
        for _ in range(steps):
            x = ops.slice(x, [1], [x.size(0)]) - ops.slice(x, [0], [-1])
        return x

    return build


@pytest.mark.parametrize(
    ("chain", "shape"), [(stencil, (4096, 4096)), (differences, (2**24,))]
)
def test_code_grows_linearly_with_a_chain_of_stencils(chain, shape):
    x = torch.empty(shape)
    short, long = (count_instructions(define(chain(n), x), x) for n in (12, 36))
    assert long < 4 * short


def test_a_chain_of_stencils_is_right(device):
    u = want = torch.randn(40, 36)
    for _ in range(10):
        p = F.pad(want, [1, 1, 1, 1])
        want = (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) * 0.25
    assert torch.equal(device.compute(stencil(10), u)[0], want)
    x = torch.randn(100)
    assert torch.equal(device.compute(differences(24), x)[0], x.diff(24))


@pytest.mark.parametrize(("size", "kernels"), [(16, 1), (8192, 3)])
def test_a_dear_function_is_stored_before_a_large_broadcast(size, kernels):
    def build(ops, a, b):
        return ops.broadcast(ops.lgamma(a), [False, True]) + ops.lgamma(b)

    inputs = [torch.empty(size), torch.empty(size)]
    assert len(define(build, *inputs).explain(inputs).kernels) == kernels


def test_a_cheap_function_is_computed_again():
    def build(ops, a, b):
        return ops.broadcast(ops.exp(a), [False, True]) + ops.sqrt(b)

    inputs = [torch.empty(8192), torch.empty(8192)]
    assert len(define(build, *inputs).explain(inputs).kernels) == 1


def test_a_matrix_that_is_filled_by_elements_is_one_small_kernel(sim):
    def outer(x):
        y = x.new_zeros(len(x), 4, 4)
        for i in range(4):
            for j in range(4):
                y[:, i, j] = x[:, i] * x[:, j]
        return y

    x = torch.randn(64, 4)
    compiled, reports = sim.compile(outer)
    assert_matches(compiled(x), outer(x.double()))
    (fusion,) = reports[0].fusions
    inputs = [x if y.rank == 2 else x[:, 0] for y in fusion._graph.inputs]
    assert count_instructions(fusion, *inputs) < 3000


def test_the_code_of_an_unrolled_recurrence_grows_linearly():
    def recurrence(steps):
        def build(ops, a, b):
            states = []
            for t in range(steps):
                gate, new = (ops.slice(x, [0, t], [2**62, t + 1]) for x in (a, b))
                states.append(gate * states[-1] + new if states else new)
            return ops.cat(states, 1)

        return build

    x = torch.empty(65536, 64)
    short, long = (
        count_instructions(define(recurrence(n), x, x), x, x) for n in (16, 64)
    )
    assert long < 6 * short


def test_a_chain_of_stencils_stores_no_padding():
    x = torch.empty(4096, 4096)
    plan = define(stencil(12), x, static=True).explain([x])
    assert plan.workspace_bytes % x.nbytes == 0


@pytest.mark.parametrize(("picked", "kernels"), [(1 << 20, 2), (1 << 10, 1)])
def test_a_sum_is_stored_before_many_gathers_at_random(device, picked, kernels):
    def build(ops, x, y, places):
        return ops.index_select(x + y, places, 0)

    inputs = *torch.randn(2, 1 << 20), torch.randint(1 << 20, (picked,))
    device.check(build, lambda x, y, places: (x + y)[places], *inputs, static=True)
    assert len(device.kernels(define(build, *inputs, static=True), *inputs)) == kernels
