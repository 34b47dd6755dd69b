# Cross-entropy, forward and backward, that never stores the probabilities.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import torch
import torch.nn.functional as F
from fuser import DataType, FusionDefinition

IGNORED = -100


def make_cross_entropy(dtype: torch.dtype):
    """An op of `logits[rows, classes]` and `labels[rows]`, with a loss for each row."""
    with FusionDefinition() as forward:
        ops = forward.ops
        logits = forward.define_tensor([-1, -1], dtype=dtype)
        labels = forward.define_tensor([-1], dtype=DataType.Int)
        peak = ops.max(logits, [1], keepdim=True)
        log_total = peak + ops.log(ops.sum(ops.exp(logits - peak), [1], keepdim=True))
        labels = ops.broadcast(labels, [False, True])
        counts = labels != IGNORED
        chosen = ops.take_along_axis(logits, ops.where(counts, labels, 0), 1)
        forward.add_output(ops.squeeze(ops.where(counts, log_total - chosen, 0), [1]))
        forward.add_output(log_total)

    with FusionDefinition() as backward:
        ops = backward.ops
        gradient = backward.define_tensor([-1], dtype=log_total.dtype)
        logits = backward.define_tensor([-1, -1], dtype=dtype)
        labels = backward.define_tensor([-1], dtype=DataType.Int)
        log_total = backward.define_tensor([-1, 1], dtype=log_total.dtype)
        labels = ops.broadcast(labels, [False, True])
        gradient = ops.broadcast(gradient, [False, True])
        is_label = ops.iota(logits.size(1)) == labels
        error = ops.exp(logits - log_total) - ops.cast(is_label, log_total.dtype)
        error = ops.where(labels != IGNORED, error * gradient, 0)
        backward.add_output(ops.cast(error, dtype))

    return fuser.torch_op(
        f"examples::cross_entropy_{str(dtype).removeprefix('torch.')}",
        forward,
        backward,
        backward_inputs=lambda inputs, outputs, gradients: (
            gradients[0],
            *inputs,
            outputs[1],
        ),
    )


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    logits = torch.randn(8, 1000, device=device, requires_grad=True)
    labels = torch.randint(1000, (8,), device=device)
    labels[3] = IGNORED
    got, _ = make_cross_entropy(torch.float32)(logits, labels)
    want = F.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.sum(), logits) for loss in (got, want))
    )
    print("cross-entropy and its gradient match PyTorch's")
