# Top-k and top-p filters, whose sorts become searches.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import math

import pytest
import torch
from recording import Compiled
from support import as_list

LENGTH = 4400


def top_p(logits, p):
    """As transformers writes it."""
    ordered, order = logits.sort(stable=True)
    dropped = ordered.float().softmax(-1).cumsum(-1) <= 1 - p
    dropped[..., -1:] = False
    return logits.masked_fill(dropped.scatter(1, order, dropped), -math.inf)


def top_k_and_p(logits, k, p):
    """As vLLM writes it."""
    ordered, order = logits.sort(stable=True)
    least = ordered.gather(1, logits.size(1) - k)
    ordered = ordered.masked_fill(ordered < least, -math.inf)
    dropped = ordered.softmax(-1).cumsum(-1) <= 1 - p
    dropped[:, -1] = False
    ordered = ordered.masked_fill(dropped, -math.inf)
    return ordered.scatter(-1, order, ordered)


def nucleus(logits, p):
    """As Llama's reference code writes it."""
    ordered, order = logits.softmax(-1).sort(stable=True, descending=True)
    return ordered.masked_fill(ordered.cumsum(-1) - ordered > p, 0), order


def check(device, function, *inputs, searches=True):
    compiled = Compiled(device, function)
    for got, want in zip(compiled(*inputs), as_list(function(*inputs)), strict=True):
        torch.testing.assert_close(got, want, equal_nan=True)
    text = "".join(fd.mlir() for fd in compiled.reports[0].fusions)
    assert ("fuser.search" in text, "fuser.sort" in text) == (searches, not searches)
    assert not compiled.reports[0].left
    return compiled


def peaked(rows, dtype=torch.float32):
    """A few large logits, with ties among them, so that rounding moves no cut."""
    logits = torch.randn(rows, LENGTH) - 30
    logits[:, torch.randperm(LENGTH)[:40]] = torch.randint(-2, 3, (rows, 40)) * 0.5
    logits[0, :3] = torch.tensor([0.0, -0.0, 0.0])
    return logits.to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_top_p_cuts_ties_in_the_stable_order(device, dtype):
    logits, p = peaked(5, dtype), torch.tensor([[0.71], [0.33], [0.0], [0.93], [0.5]])
    logits[3] = torch.linspace(-900, 2, LENGTH)[torch.randperm(LENGTH)]
    logits[4, 7] = math.nan
    assert check(device, top_p, logits, p).launches == 1


def test_top_k_and_p_with_values_for_each_row(device):
    k, p = torch.tensor([[1], [17], [LENGTH]]), torch.tensor([[0.9], [0.62], [0.41]])
    assert check(device, top_k_and_p, peaked(3), k, p).launches <= 2


def test_a_descending_sum_without_its_own_term(device):
    def function(logits, p):
        ordered, order = nucleus(logits, p)
        return torch.zeros_like(logits).scatter(-1, order, ordered)

    logits = peaked(3)
    logits[2] = torch.linspace(-900, 2, LENGTH)
    check(device, function, logits, torch.tensor([[0.52], [0.0], [0.8]]))


@pytest.mark.parametrize("name", ["le", "lt", "ge", "gt"])
def test_a_sum_that_equals_its_limit(device, name):
    def function(logits):
        ordered, order = logits.sort(stable=True, descending=True)
        mask = getattr(ordered.softmax(-1).cumsum(-1), name)(0.375)
        return mask.scatter(-1, order, mask)

    logits = torch.full((1, LENGTH), -math.inf)
    logits[0, 5::550] = 1
    check(device, function, logits)


def test_a_draw_needs_no_order(device):
    def function(logits):
        ordered, order = nucleus(logits, 0.5)
        return order.gather(-1, (ordered / ordered.sum(-1, True)).multinomial(1))

    logits = torch.full((12, LENGTH), -9.0)
    logits[:, [4000, 70, 900]] = torch.tensor([9.2, 9.1, 9.0])
    compiled = Compiled(device, function)
    assert set(compiled(logits)[0].flatten().tolist()) == {4000, 70}
    assert compiled.launches <= 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s, i: s.softmax(-1).cumsum(-1) <= 0.3,
        lambda x, s, i: x.scatter(1, i, s.softmax(-1).cumsum(-1)),
        lambda x, s, i: x.scatter(1, i, s + x),
        lambda x, s, i: x.scatter(1, i, (s.cumsum(-1) <= -3000.5).float()),
    ],
)
def test_a_sort_that_serves_more_stays(sim, function):
    check(sim, lambda x: function(x, *x.sort(stable=True)), peaked(1), searches=False)


def test_a_whole_sampler_takes_two_kernels(device):
    def function(logits, counts, penalty, temperature, k, p, min_p):
        logits = logits.float()
        punished = torch.where(logits > 0, logits / penalty, logits * penalty)
        logits = torch.where(counts > 0, punished, logits) - 100 * counts
        weights = top_k_and_p(logits / temperature, k, p).softmax(-1)
        weights = weights.masked_fill(weights < min_p * weights.amax(-1, True), 0)
        return (weights / torch.empty_like(weights).exponential_()).argmax(-1)

    logits = torch.randn(3, LENGTH).bfloat16()
    logits[:, 9], logits[:, 2000] = 8, 7
    counts = (torch.arange(LENGTH) == 9).int().repeat(3, 1)
    # Each row has one filter that leaves only its best token.
    rows = [1.2] * 3, [0.7] * 3, [1, 900, 900], [1.0, 0.01, 1.0], [0.0, 0.0, 0.9]
    compiled = Compiled(device, function)
    (drawn,) = compiled(logits, counts, *(torch.tensor(x)[:, None] for x in rows))
    assert drawn.tolist() == [2000] * 3 and compiled.launches <= 2
