# Rotary position embedding, with its table lookup, in one kernel.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import torch
from fuser import DataType, FusionDefinition

HALF = 32

with FusionDefinition() as rotary:
    ops = rotary.ops
    x = rotary.define_tensor([-1, -1, 2 * HALF])  # tokens, heads, channels
    positions = rotary.define_tensor([-1], dtype=DataType.Int)
    tables = [rotary.define_tensor([-1, HALF]) for _ in ("cos", "sin")]
    cos, sin = (
        ops.broadcast(ops.index_select(table, positions, 0), [False, True, False])
        for table in tables
    )
    tokens, heads, _ = x.shape
    first = ops.slice(x, [0, 0, 0], [tokens, heads, HALF])
    second = ops.slice(x, [0, 0, HALF], [tokens, heads, 2 * HALF])
    rotary.add_output(
        ops.cat([first * cos - second * sin, second * cos + first * sin], 2)
    )

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(6, 4, 2 * HALF, device=device)
    positions = torch.randint(100, (6,), device=device)
    angles = torch.outer(torch.arange(100.0), 1e4 ** -(torch.arange(HALF) / HALF)).to(
        device
    )
    (got,) = rotary.execute([x, positions, angles.cos(), angles.sin()])
    turned = torch.complex(*x.chunk(2, dim=2)) * (1j * angles[positions, None]).exp()
    torch.testing.assert_close(got, torch.cat([turned.real, turned.imag], 2))
    print("the rotation matches a product of complex numbers")
