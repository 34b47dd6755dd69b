# A residual sum in place, an RMS norm, and float8 with a scale for each row.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import torch
import torch.nn.functional as F
from fuser import DataType, FusionDefinition

LARGEST = 448.0  # of float8_e4m3fn

with FusionDefinition() as norm_and_quantize:
    fd, ops = norm_and_quantize, norm_and_quantize.ops
    x = fd.define_tensor([-1, -1], dtype=DataType.BFloat16)
    residual = fd.define_tensor([-1, -1], dtype=DataType.BFloat16)
    weight = fd.define_tensor([-1], dtype=DataType.BFloat16)
    total = ops.cast(x + residual, DataType.BFloat16)
    fd.add_output(total, alias_input=residual)
    y = total * ops.rsqrt(ops.mean(total * total, [1], keepdim=True) + 1e-6) * weight
    scale = ops.maximum(ops.max(ops.abs(y), [1], keepdim=True), 1e-12) / LARGEST
    fd.add_output(ops.saturating_cast(y / scale, DataType.Float8_e4m3fn))
    fd.add_output(scale)

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, residual = torch.randn(2, 8, 512, dtype=torch.bfloat16, device=device)
    weight = torch.randn(512, dtype=torch.bfloat16, device=device)
    total = x + residual
    quantized, scale = norm_and_quantize.execute([x, residual, weight])
    assert torch.equal(residual, total)
    want = F.rms_norm(total.float(), [512], weight.float(), 1e-6)
    # Three bits of mantissa round by at most a sixteenth.
    torch.testing.assert_close(quantized.float() * scale, want, rtol=1 / 16, atol=1e-4)
    print("the residual is updated, and the float8 values match PyTorch's norm")
