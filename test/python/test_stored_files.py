# What earlier releases wrote still opens and runs.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The files in Inputs/version1 are one function, at several stages, as `fuser-opt` of
release 0.1.0 wrote it. They must never be written again."""

from pathlib import Path

import fuser
import pytest
import torch
from support import assert_matches


@pytest.mark.parametrize(
    "name",
    [
        "tensors.mlir",
        "tensors.mlirbc",
        "scheduled.mlir",
        "scheduled.mlirbc",
        "gpu.mlirbc",
    ],
)
def test_version_1(device, name):
    stored = Path(__file__).parent / "Inputs" / "version1" / name
    x, total = torch.randn(6, 256), torch.randn(6)
    wide = x.double()
    expected = (
        total + wide.mean(1),
        (wide - wide.amax(1, keepdim=True)).exp().sum(1),
        wide.topk(4).values,
        wide.cumsum(1),
    )
    results = fuser.compile(stored.read_bytes())(device.put(x), device.put(total))
    for got, want in zip(results, expected, strict=True):
        assert_matches(got.cpu(), want, scale=16)
