# torch.compile refuses what eager PyTorch refuses, and nothing else.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re
import subprocess
import sys

import fuser
import pytest
import torch
import torch.nn.functional as F
from support import assert_matches

# Each takes a vector of four floats.
REFUSED = {
    "index of select_scatter": lambda x: x[:2].select_scatter(x[0], 0, -5),
    "shape of select_scatter": lambda x: x.view(2, 2).select_scatter(x[:1], 0, 0),
    "shape of slice_scatter": lambda x: x.slice_scatter(x[:3], 0, 0, 2),
    "softmax of integers": lambda x: x.long().softmax(0),
    "log_softmax of integers": lambda x: x.long().log_softmax(0),
    "gelu of integers": lambda x: F.gelu(x.long()),
    "negative power": lambda x: x.long() ** -1,
    "large fill": lambda x: x.half().masked_fill(x > 0, -1e9),
    "large full": lambda x: x.new_full((5,), 1e9, dtype=torch.float16),
    "large padding": lambda x: F.pad(x.half(), [1, 1], value=1e9),
    "large byte": lambda x: x.byte().masked_fill(x > 0, 300),
    "celu": lambda x: F.celu(x, 0.0),
    "argmax of bools": lambda x: (x > 0).argmax(),
    "sum of fp8": lambda x: x.to(torch.float8_e5m2) + x.to(torch.float8_e5m2),
}


@pytest.mark.parametrize("name", REFUSED)
def test_eagers_errors(device, name):
    function, x = REFUSED[name], device.put(torch.ones(4))
    with pytest.raises((RuntimeError, IndexError)) as eager:
        function(x)
    message = re.escape(str(eager.value).partition("\n")[0])
    with pytest.raises(type(eager.value), match=message):
        device.compile(function)[0](x)


def test_a_symbolic_index_that_leaves_its_range(device):
    compiled, _ = device.compile(
        lambda x, n: x.select_scatter(x[0], 0, n), dynamic=True
    )
    x = device.put(torch.arange(4.0))
    assert compiled(x, -2).tolist() == [0, 1, 0, 3]
    with pytest.raises((RuntimeError, IndexError)):
        compiled(x, -5)


# Each takes a [3, 4] tensor of probabilities, and a number that is 1 in a valid call.
ASSERTED = {
    "index": lambda x, n: x[n * 0, n],
    "gather": lambda x, n: x.gather(1, n[None]),
    "embedding": lambda x, n: F.embedding(n, x),
    "label": lambda x, n: F.cross_entropy(x[:1], n),
    "probability": lambda x, n: F.binary_cross_entropy(x * n, x),
    "target": lambda x, n: F.binary_cross_entropy(x, x * n),
}


@pytest.mark.parametrize("name", ASSERTED)
def test_a_value_out_of_range_faults(sim, name):
    function, x = ASSERTED[name], torch.full((3, 4), 0.3)
    compiled, reports = sim.compile(function)
    one = torch.tensor([1])
    assert_matches(compiled(x, one), function(x.double(), one))
    assert not reports[0].left
    with pytest.raises(fuser.KernelFault):
        compiled(x, torch.tensor([5]))


# An assertion ends the GPU's context, so it needs a process of its own.
LAST_CALL = """
import sys, torch, torch.nn.functional as F

function = {"index": lambda x, n: x[n] * 2, "loss": lambda x, n: F.binary_cross_entropy(x * n, x)}
compiled = torch.compile(function[sys.argv[1]], backend="fuser", mode=sys.argv[2])
x = torch.full((4,), 0.3, device="cuda")
for n in (1, 1, 1, 1, 5):
    print(n, flush=True)
    compiled(x, torch.tensor([n], device="cuda"))
    torch.cuda.synchronize()
"""


@pytest.mark.parametrize(
    "name, mode",
    [("index", "default"), ("index", "reduce-overhead"), ("loss", "default")],
)
def test_a_value_out_of_range_is_an_assertion(cuda, name, mode):
    command = [sys.executable, "-c", LAST_CALL, name, mode]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout.split()[:5] == ["1", "1", "1", "1", "5"], result.stderr
    assert result.returncode and "device-side assert" in result.stderr


DERIVED = {
    "pooled": (
        lambda x: x * F.avg_pool2d(x, 4).sigmoid(),
        [(1, 2, 4, 4), (1, 2, 5, 5), (1, 2, 7, 7)],
    ),
    "chunk": (lambda x: x.chunk(2)[1] * x, [(3, 2), (2, 2), (3, 5)]),
    "squeeze": (
        lambda x: (x + 1)[: len(x) // 2].squeeze(0) * 2,
        [(2, 3), (4, 3), (3, 3)],
    ),
    "expand": (lambda x: (x.exp()[2:].expand(5, -1) + 1).sin(), [(3, 2), (7, 2)]),
    "source": (lambda x: x * x.new_ones(len(x) // 2, 1).cumsum(0), [(3, 2), (2, 4)]),
}


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("name", DERIVED)
def test_a_derived_size_of_one(device, name, dynamic):
    function, shapes = DERIVED[name]
    compiled, _ = device.compile(function, dynamic=dynamic)
    for shape in shapes:
        x = device.put(torch.randn(shape)).requires_grad_(dynamic is None)
        got, want = compiled(x), function(x.double())
        assert_matches(got.detach(), want.detach(), scale=8)
        if x.requires_grad:
            got, want = (torch.autograd.grad(y.sum(), x)[0] for y in (got, want))
            assert_matches(got, want.double(), scale=16)
