# Small whole models, which torch-mlir exports with their weights.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import torch
from torch import nn
from torchvision.models import resnet


class Transformer(nn.Module):
    """A decoder of two layers, from tokens to logits."""

    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50, 32), nn.Embedding(8, 32)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                32, 4, 64, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(2)
        )
        self.norm, self.head = nn.LayerNorm(32), nn.Linear(32, 50)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions(torch.arange(8))
        future = torch.ones(8, 8, dtype=torch.bool).triu(1)
        for layer in self.layers:
            x = layer(x, future)
        return self.head(self.norm(x))


def transformer():
    return Transformer().eval(), torch.randint(50, (2, 8))


def residual_network():
    """torchvision's stem and blocks, with few channels."""
    shortcut = nn.Sequential(resnet.conv1x1(8, 16, 2), nn.BatchNorm2d(16))
    model = nn.Sequential(
        nn.Conv2d(3, 8, 7, 2, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        resnet.BasicBlock(8, 8),
        resnet.BasicBlock(8, 16, 2, shortcut),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 10),
    )
    # One step of training gives the norms statistics of their own.
    model(torch.randn(4, 3, 32, 32))
    return model.eval(), torch.randn(2, 3, 32, 32)


def export(model, example):
    from torch_mlir import fx

    return str(fx.export_and_import(model, example, output_type="linalg-on-tensors"))
