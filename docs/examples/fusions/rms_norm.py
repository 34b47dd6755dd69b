# RMS norm, forward and backward, as a PyTorch op.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import torch
import torch.nn.functional as F
from fuser import DataType, FusionDefinition


def make_rms_norm(dtype: torch.dtype):
    """An op of `x[rows, width]`, `weight[width]` and `eps`."""
    with FusionDefinition() as forward:
        ops = forward.ops
        x = forward.define_tensor([-1, -1], dtype=dtype)
        weight = forward.define_tensor([-1], dtype=dtype)
        eps = forward.define_scalar(DataType.Double)
        scale = ops.rsqrt(ops.mean(x * x, [1], keepdim=True) + eps)
        forward.add_output(ops.cast(x * scale * weight, dtype))
        # The backward pass reads this, and so need not sum the squares again.
        forward.add_output(scale)

    with FusionDefinition() as backward:
        ops = backward.ops
        gradient = backward.define_tensor([-1, -1], dtype=dtype)
        x = backward.define_tensor([-1, -1], dtype=dtype)
        weight = backward.define_tensor([-1], dtype=dtype)
        scale = backward.define_tensor([-1, 1], dtype=scale.dtype)
        normal, weighted = x * scale, gradient * weight
        along = ops.mean(weighted * normal, [1], keepdim=True)
        backward.add_output(ops.cast((weighted - normal * along) * scale, dtype))
        backward.add_output(ops.cast(ops.sum(gradient * normal, [0]), dtype))

    return fuser.torch_op(
        f"examples::rms_norm_{str(dtype).removeprefix('torch.')}",
        forward,
        backward,
        backward_inputs=lambda inputs, outputs, gradients: (
            gradients[0],
            *inputs[:2],
            outputs[1],
        ),
    )


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(16, 256, device=device, requires_grad=True)
    weight = torch.randn(256, device=device, requires_grad=True)
    got, _ = make_rms_norm(torch.float32)(x, weight, 1e-6)
    want = F.rms_norm(x, [256], weight, 1e-6)
    torch.testing.assert_close(got, want)
    gradient = torch.randn_like(x)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, (x, weight), gradient) for y in (got, want))
    )
    print("RMS norm and its gradients match PyTorch's")
