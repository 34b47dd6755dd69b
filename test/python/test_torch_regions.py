# torch.compile on the ops that hold graphs: control flow and flexible attention.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import pytest
import torch
from test_torch_backend import check
from torch._higher_order_ops import scan, while_loop
from torch.nn.attention.flex_attention import create_block_mask, flex_attention


def left_of_aten(reports):
    return [op for report in reports for op, _ in report.left if "aten" in str(op)]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_branches_of_cond_fuse(device, sign, dynamic):
    def function(x):
        branches = (lambda x: x.softmax(-1) * x), (lambda x: x.sin() + 1)
        return torch.cond(x.sum() > 0, *branches, [x]) * 2

    reports = check(device, function, torch.rand(4, 6) * sign, dynamic=dynamic)
    assert left_of_aten(reports) == []
    assert torch.ops.aten.sin.default in reports[0].fused


def test_loops_and_nested_regions_fuse(device):
    @torch.compiler.nested_compile_region
    def layer(x):
        return x.tanh() * 2

    def function(x):
        start = torch.zeros((), dtype=torch.int64, device=x.device), layer(layer(x))
        _, y = while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.cos() + x), start)
        return scan(lambda h, row: (h * 0.5 + row, h.exp()), x[0] * 0, y)

    with torch.no_grad():
        reports = check(device, function, torch.rand(4, 6), backward=False)
    assert left_of_aten(reports) == []


@pytest.mark.parametrize("dynamic", [False, True])
def test_flex_attention_never_builds_its_scores(cuda, dynamic):
    length, heads = 2048, 4
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, length, length)

    def function(q, k, v, slopes):
        def biased(score, b, h, i, j):
            return torch.nn.functional.silu(score) + slopes[h] * (j - i)

        return flex_attention(q * 0.5, k, v, biased, mask).tanh()

    def step(run):
        y = run(*inputs, slopes)
        return y, *torch.autograd.grad(y.float().square().sum(), inputs)

    inputs = [
        torch.randn(2, length, heads, 64).cuda().half().transpose(1, 2).requires_grad_()
        for _ in "qkv"
    ]
    slopes = torch.rand(heads).cuda() / 8
    torch._dynamo.mark_static(slopes)
    for x in inputs:
        torch._dynamo.mark_static(x, [1, 3])
    compiled, reports = cuda.compile(function, dynamic=dynamic)
    got = step(compiled)
    assert [why for r in reports for _, why in r.left] == ["Inductor fuses it"] * 2

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step(compiled)
    assert torch.cuda.max_memory_allocated() - before < 2 * heads * length**2 * 2
    torch.testing.assert_close(got, step(function), rtol=0.02, atol=0.05)


def test_the_gradient_of_a_scan(device):
    def function(x):
        return scan(lambda h, row: (h * 0.5 + row, h.exp()), x[0] * 0, x)

    check(device, function, torch.rand(4, 6), scale=20)
