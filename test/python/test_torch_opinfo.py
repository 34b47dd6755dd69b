# A seeded sample of the installed PyTorch's OpInfo database, through torch.compile.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""`tools/fuser-fuzz --opinfo` takes any part of the database, or all of it."""

import re
import subprocess
import sys

import pytest
from support import ROOT

SAMPLES = 120


def test_a_sample(device, tmp_path):
    pytest.importorskip("expecttest", reason="PyTorch's OpInfo needs it")
    options = [f"--count={SAMPLES}", f"--device={device.name}", f"--out={tmp_path}"]
    command = [sys.executable, ROOT / "tools/fuser-fuzz", "--opinfo", *options]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(re.search(r"(\d+) programs checked", run.stdout)[1]) > SAMPLES * 0.8
    assert int(re.search(r"(\d+) ops fused", run.stdout)[1]) > SAMPLES
