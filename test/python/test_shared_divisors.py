# Division by a value that a vector's lanes share must stay correctly rounded.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import torch
from support import define


def floats(shape, exponents):
    """Random digits, many of them in runs, which is where rounding is closest."""
    digits = torch.randint(1 << 23, shape)
    runs = digits >> torch.randint(23, shape)
    kind = torch.randint(4, shape)
    digits = torch.where(kind == 0, runs, torch.where(kind == 1, ~runs, digits))
    exponent = torch.randint(*exponents, shape) + 127
    return (exponent << 23 | digits & 0x7FFFFF).int().view(torch.float32)


def assert_same_quotients(device, x, y):
    fd = define(lambda ops, x, y: x / ops.broadcast(y, [False, True]), x, y)
    assert "fma.rn.f32" in fd.ptx([x, y], chip="sm_90")
    (got,) = device.run(fd, x, y)
    want = (x.double() / y.double()[:, None]).float()
    assert torch.equal(got.isnan(), want.isnan())
    bits = [z.masked_fill(want.isnan(), 0).view(torch.int32) for z in (got, want)]
    assert torch.equal(*bits)


def test_ordinary_quotients(device):
    rows = 1 << (16 if device.name == "cuda" else 11)
    assert_same_quotients(device, floats((rows, 64), (-9, 9)), floats((rows,), (-9, 9)))


def test_quotients_of_every_size(device):
    scale = floats((4096, 1), (-127, 125))
    x = floats((4096, 8), (-3, 3)) * scale * torch.randint(-1, 2, (4096, 8))
    assert_same_quotients(device, x, floats((4096,), (-127, 128)))


def test_special_values(device):
    sizes = torch.tensor([0, 1e-45, 1e-38, 2.0**-60, 1, 3, 2.0**60, 3e38, torch.inf])
    values = torch.cat([sizes, -sizes, torch.tensor([torch.nan])])
    x, y = torch.cartesian_prod(values, values).T
    rows = torch.stack([x, *[torch.ones_like(x)] * 3], 1)
    assert_same_quotients(device, rows, y.contiguous())
