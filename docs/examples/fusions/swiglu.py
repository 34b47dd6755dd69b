# The gated activation of a Llama's MLP, whose backward pass recomputes the gate.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import torch
import torch.nn.functional as F
from fuser import FusionDefinition

with FusionDefinition() as forward:
    gate, up = (forward.define_tensor([-1, -1]) for _ in range(2))
    forward.add_output(forward.ops.silu(gate) * up)

# By default a backward definition takes the gradients, and then the inputs.
with FusionDefinition() as backward:
    gradient, gate, up = (backward.define_tensor([-1, -1]) for _ in range(3))
    sigmoid = backward.ops.sigmoid(gate)
    backward.add_output(gradient * up * sigmoid * (1 + gate * (1 - sigmoid)))
    backward.add_output(gradient * gate * sigmoid)

swiglu = fuser.torch_op("examples::swiglu", forward, backward)

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    both = torch.randn(8, 512, device=device, requires_grad=True)
    gate, up = both.chunk(2, dim=1)
    got, want = swiglu(gate, up), F.silu(gate) * up
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), both) for y in (got, want))
    )
    print("SwiGLU and its gradient match PyTorch's")
