# Norms and softmax in Helion, which has no kernels of its own and tunes those given.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import helion
import helion.language as hl
import torch

from fuser_bench.workloads import EPS, LayerNorm, RmsNorm, Softmax

# Its full search takes some ten minutes for each shape.
_TUNING_SECONDS = 15


def _layer_norm(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    y = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        row = x[rows, :].to(torch.float32)
        centered = row - row.mean(-1, keepdim=True)
        scale = torch.rsqrt((centered * centered).mean(-1, keepdim=True) + EPS)
        y[rows, :] = (centered * scale * weight[None, :] + bias[None, :]).to(y.dtype)
    return y


def _rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        row = x[rows, :].to(torch.float32)
        scale = torch.rsqrt((row * row).mean(-1, keepdim=True) + EPS)
        y[rows, :] = (row * scale * weight[None, :]).to(y.dtype)
    return y


def _softmax(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        y[rows, :] = torch.softmax(x[rows, :].to(torch.float32), -1).to(y.dtype)
    return y


KERNELS = {
    workload: helion.kernel(
        function, autotune_effort="quick", autotune_budget_seconds=_TUNING_SECONDS
    )
    for workload, function in (
        (LayerNorm, _layer_norm),
        (RmsNorm, _rms_norm),
        (Softmax, _softmax),
    )
}
