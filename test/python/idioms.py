# Checks a compiled function against float64, and builds what such functions share.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import torch
from recording import Compiled
from support import assert_matches, widen


def step(device, function, *inputs, scale=1.0, **options):
    """Checks the result and the gradients against float64, and gives the reports."""
    compiled, reports = device.compile(function, **options)
    tangent = torch.randn_like(function(*inputs))

    def results(run, convert):
        leaves = [convert(x).detach().requires_grad_(x.requires_grad) for x in inputs]
        y = run(*leaves)
        wanted = [x for x in leaves if x.requires_grad]
        return y, *torch.autograd.grad(y, wanted, convert(tangent))

    pairs = zip(results(compiled, device.put), results(function, widen), strict=True)
    for got, want in pairs:
        assert_matches(got.detach(), want.detach(), scale)
    assert not any(report.left for report in reports)
    return reports


def check(device, function, *inputs, scale=1.0, **options):
    compiled = Compiled(device, function, **options)
    (got,), want = compiled(*inputs), function(*map(widen, inputs))
    assert_matches(got, want, scale)
    assert got.stride() == function(*inputs).stride()
    return compiled


def channels_last(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def rms_norm(x):
    return x * (x.square().mean(-1, True) + 1e-6).rsqrt()
