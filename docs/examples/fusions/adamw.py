# A step of AdamW that reads and writes each tensor once.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import torch
from fuser import DataType, FusionDefinition

BETA1, BETA2, EPS, DECAY = 0.9, 0.999, 1e-8, 0.01

with FusionDefinition() as adamw:
    ops = adamw.ops
    weight, gradient, mean, square = (adamw.define_tensor([-1]) for _ in range(4))
    # A scalar input may change at each call without a new compilation.
    rate, step = (adamw.define_scalar(DataType.Double) for _ in range(2))
    new_mean = BETA1 * mean + (1 - BETA1) * gradient
    new_square = BETA2 * square + (1 - BETA2) * gradient * gradient
    spread = ops.sqrt(new_square / (1 - ops.pow(BETA2, step))) + EPS
    change = new_mean / (1 - ops.pow(BETA1, step)) / spread
    adamw.add_output(weight * (1 - rate * DECAY) - rate * change, alias_input=weight)
    adamw.add_output(new_mean, alias_input=mean)
    adamw.add_output(new_square, alias_input=square)

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    got = torch.randn(1000, device=device)
    want = got.clone().requires_grad_()
    optimizer = torch.optim.AdamW([want], 0.01, (BETA1, BETA2), EPS, DECAY)
    mean, square = torch.zeros_like(got), torch.zeros_like(got)
    for step in (1, 2, 3):
        want.grad = torch.randn_like(got)
        optimizer.step()
        adamw.execute([got, want.grad, mean, square, 0.01, step])
    torch.testing.assert_close(got, want.detach())
    print("three steps match torch.optim.AdamW")
