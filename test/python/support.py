# Defines, runs and checks fusions for the tests.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import dataclasses
import re
import subprocess
from pathlib import Path

import pytest
import torch
from fuser import DataType, FusionDefinition

ROOT = Path(__file__).parents[2]
# Of a result beside float64: relative, and absolute for values of order 1. Those of
# the narrow types are one unit in the last place.
TOLERANCES = {
    torch.float64: (1e-12, 1e-13),
    torch.float32: (1e-5, 2e-6),
    torch.float16: (2.0**-10, 2e-6),
    torch.bfloat16: (2.0**-7, 2e-6),
    torch.complex128: (1e-12, 1e-13),
    torch.complex64: (1e-5, 2e-6),
}
_SCALARS = {
    bool: DataType.Bool,
    int: DataType.Int,
    float: DataType.Double,
    complex: DataType.ComplexDouble,
}


def needs_torch(version, reason):
    """Skips a test on an older PyTorch, where PyTorch itself is in the way."""
    return pytest.mark.skipif(torch.__version__ < version, reason=reason)


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def define(build, *inputs, static=False, contiguous=False):
    """The fusion of `build(ops, *inputs)`, with every size dynamic by default."""
    with FusionDefinition() as fd:
        declared = [
            fd.define_scalar(_SCALARS[type(x)])
            if type(x) in _SCALARS
            else fd.define_tensor(
                x.shape if static else [-1] * x.ndim, contiguous, x.dtype
            )
            for x in inputs
        ]
        for result in as_list(build(fd.ops, *declared)):
            fd.add_output(result)
    return fd


def widen(x):
    """`x` as the oracle takes it."""
    if isinstance(x, torch.Tensor) and x.is_complex():
        return x.to(torch.complex128)
    return x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x


def assert_matches(got, want, scale=1.0):
    """`scale` is the size of the terms in `want`, where that is not about 1."""
    want = torch.as_tensor(want).to(got.device)
    assert got.shape == want.shape
    rtol, atol = TOLERANCES.get(got.dtype, (0, 0))
    if got.dtype in TOLERANCES:
        # Among subnormals, a unit in the last place stops shrinking.
        limits = torch.finfo(got.dtype)
        atol = max(atol * scale, limits.tiny * limits.eps)
        # What overflows the result's type is infinite.
        rounded = widen(want.to(got.dtype))
        want = torch.where(rounded.isinf(), rounded, widen(want))
    torch.testing.assert_close(widen(got), want, rtol=rtol, atol=atol, equal_nan=True)


@dataclasses.dataclass
class Device:
    name: str

    @property
    def torch(self):
        return "cuda" if self.name == "cuda" else "cpu"

    def put(self, x):
        """Moves a tensor here, with its strides and its offset."""
        if not isinstance(x, torch.Tensor) or x.device.type == self.torch:
            return x
        storage = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).cuda()
        return storage.as_strided(x.shape, x.stride(), x.storage_offset())

    def run(self, fd, *inputs):
        """The outputs, on the host."""
        outputs = fd.execute([self.put(x) for x in inputs], device=self.torch)
        return [torch.as_tensor(y).cpu() for y in outputs]

    def compute(self, build, *inputs, **options):
        return self.run(define(build, *inputs, **options), *inputs)

    def check(self, build, oracle, *inputs, scale=1.0, **options):
        """Compares `build(ops, *inputs)` with `oracle(*inputs)` in float64."""
        outputs = self.compute(build, *inputs, **options)
        expected = as_list(oracle(*map(widen, inputs)))
        assert len(outputs) == len(expected)
        for got, want in zip(outputs, expected):
            assert_matches(got, want, scale)
        return outputs

    def kernels(self, fd, *inputs):
        return fd.explain([self.put(x) for x in inputs]).kernels

    def compile(self, function, fullgraph=True, dynamic=False, **options):
        """`torch.compile` for this device, and the list that gets its reports."""
        torch.compiler.reset()
        reports = []
        options |= {"device": self.name, "report": reports.append}
        compiled = torch.compile(
            function,
            backend="fuser",
            fullgraph=fullgraph,
            dynamic=dynamic,
            options=options,
        )
        return compiled, reports


def count_spilled_bytes(path):
    # The driver compiles relocatable code, which takes more registers.
    command = ["ptxas", "-c", "-v", "-arch=sm_90", path, "-o", path.with_suffix(".o")]
    report = subprocess.run(command, check=True, capture_output=True, text=True)
    return max(map(int, re.findall(r"(\d+) bytes spill stores", report.stderr)))
