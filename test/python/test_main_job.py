# Norms, softmax, GELU and top-k with dynamic sizes, and the examples that run them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import os
import shutil
import subprocess
import sys

import pytest
import torch
from fuser_bench import workloads
from support import ROOT, as_list, assert_matches, define, widen

WORKLOADS = {
    "layer_norm": workloads.LayerNorm(),
    "rms_norm": workloads.RmsNorm(),
    "softmax": workloads.Softmax(),
    "bias_gelu": workloads.BiasGelu(),
    "topk": workloads.TopK(1),
}
SHAPES = [(1, 1), (3, 1025), (5, 256)]


def fusion(workload, inputs):
    def build(ops, *tensors):
        first, *rest = as_list(workload.fuser(ops, *tensors))
        return ops.cast(first, tensors[0].dtype), *rest

    return define(build, *inputs, contiguous=True)


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64], ids=str
)
def test_matches_float64(device, name, dtype):
    shapes = SHAPES if dtype in (torch.float32, torch.bfloat16) else SHAPES[1:2]
    for shape in shapes + ([(1024, 4096), (777, 769)] if device.name == "cuda" else []):
        workload = (
            workloads.TopK(min(50, shape[1])) if name == "topk" else WORKLOADS[name]
        )
        inputs = [torch.randn(s).to(dtype) for s in workload.shapes(shape)]
        outputs = device.run(fusion(workload, inputs), *inputs)
        assert outputs[0].dtype is dtype
        for got, want in zip(outputs, as_list(workload.reference(*map(widen, inputs)))):
            assert_matches(got, want, scale=1 / shape[1] if name == "softmax" else 4)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="there is no ptxas")
@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("chip", ["sm_80", "sm_90", "sm_100"])
def test_ptxas_accepts(name, chip, tmp_path):
    workload = workloads.TopK(50) if name == "topk" else WORKLOADS[name]
    inputs = [
        torch.empty(s, dtype=torch.bfloat16) for s in workload.shapes((512, 4096))
    ]
    ptx = fusion(workload, inputs).ptx(inputs, chip=chip)
    assert f".target {chip}" in ptx
    (tmp_path / "kernel.ptx").write_text(ptx)
    command = ["ptxas", f"-arch={chip}", "kernel.ptx", "-o", "kernel.cubin"]
    subprocess.run(command, cwd=tmp_path, check=True)


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "docs/examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_demo():
    result = run_example("demo.py")
    assert result.returncode == 0, result.stderr
    assert ".entry" in result.stdout


def test_gpt2(device):
    """FUSER_GPT2_ARRAYS names a file that `gpt2.py --save` wrote, to skip the model."""
    saved = os.environ.get("FUSER_GPT2_ARRAYS")
    result = run_example(
        "gpt2.py", "--device", device.name, *(["--load", saved] if saved else [])
    )
    if "cannot get GPT-2's arrays" in result.stderr:
        pytest.skip("GPT-2's weights are out of reach")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "25 layer norms" in result.stdout
    assert "Paris" in result.stdout
