# The models whose linalg, as torch-mlir exports it, is in Inputs/torch-mlir.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Run this file, with the `torch-mlir` package installed, to export them again."""

from pathlib import Path

import torch
from torch.nn import functional

FOLDER = Path(__file__).parent / "Inputs" / "torch-mlir"


def layer_norm(x, weight, bias):
    return functional.layer_norm(x, (32,), weight, bias)


def softmax(x):
    return x.softmax(-1)


def gelu(x):
    return functional.gelu(x)


def block(x, weight, bias, w_in, w_out):
    """Causal attention with four heads, between a layer norm and a GELU."""
    projected = layer_norm(x, weight, bias) @ w_in
    q, k, v = (t.view(3, 5, 4, 8).transpose(1, 2) for t in projected.split(32, -1))
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    scores = (q @ k.transpose(-1, -2) / 8**0.5).masked_fill(future, -torch.inf)
    heads = (softmax(scores) @ v).transpose(1, 2).reshape(3, 5, 32)
    return x + gelu(heads @ w_out)


# The shapes of the examples, and the axes of the first that are dynamic.
EXAMPLES = {
    layer_norm: ([(3, 5, 32), (32,), (32,)], [0, 1]),
    softmax: ([(3, 5, 32)], [0, 1, 2]),
    gelu: ([(3, 5, 32)], [0, 1, 2]),
    block: ([(3, 5, 32), (32,), (32,), (32, 96), (32, 32)], []),
}


def export(function):
    from torch_mlir import fx

    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    shapes, axes = EXAMPLES[function]
    dynamic = {axis: torch.export.Dim(f"n{axis}") for axis in axes}
    module = fx.export_and_import(
        Model(),
        *map(torch.randn, shapes),
        dynamic_shapes=((dynamic, *[None] * (len(shapes) - 1)),),
        output_type="linalg-on-tensors",
    )
    (FOLDER / f"{function.__name__}.mlir").write_text(str(module))


if __name__ == "__main__":
    for model in EXAMPLES:
        export(model)
