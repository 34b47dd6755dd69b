# The benchmark's cases are right, and its harness survives what goes wrong.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import json
import subprocess
import sys

import pytest
import torch
from fuser_bench import main, report
from fuser_bench.cases import ALL_CASES, CASES
from support import ROOT


def bench(*arguments):
    command = [
        sys.executable,
        ROOT / "tools/fuser-bench",
        "--device",
        "sim",
        *arguments,
    ]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_at_a_small_size(device, case):
    tensors = case.tensors(small=True)
    outputs = device.run(case.define(tensors), *case.arguments(tensors))
    case.check(tensors, outputs, case.expected(tensors))


def test_a_wrong_result_is_caught():
    case = ALL_CASES["softmax-f32-4x128256"]
    tensors = case.tensors(small=True)
    outputs = [tensors[0].softmax(-1)]
    case.check(tensors, outputs, case.expected(tensors))
    for wrong in (outputs[0][1, 5] * 1.01, torch.nan):
        outputs[0][1, 5] = wrong
        with pytest.raises(ValueError, match="wrong in 1 of"):
            case.check(tensors, outputs, case.expected(tensors))


def test_the_floor_counts_each_byte_once():
    case = ALL_CASES["top32-bf16-4096x4096"]
    tensors = case.tensors(small=True)
    size = case.bytes(tensors, case.expected(tensors))
    assert size == 5 * 1024 * 2 + 5 * 32 * (2 + 8)
    systems = {
        "fuser": {"us": 20, "bytes": 30e6},
        "eager": {"us": 90},
        "jax": {"us": 60},
    }
    row = {"systems": systems}
    report.summarize(row, 3e12)
    assert (row["floor_us"], row["share_of_copy"], row["over_best_peer"]) == (
        10,
        0.5,
        3,
    )


def test_the_command_line(tmp_path):
    path = tmp_path / "results.json"
    systems = ["fuser", "fuser-static", "eager"]
    run = bench(
        "host",
        "swiglu",
        "run_time_top32",
        "--systems",
        ",".join(systems),
        "--json",
        path,
    )
    assert run.returncode == 0, run.stderr
    rows = json.loads(path.read_text())["cases"]
    assert len(rows) == 3
    for row in rows:
        assert list(row["systems"]) == systems
        assert f"| {row['name']} " in run.stdout


def test_an_unknown_case_is_an_error():
    with pytest.raises(SystemExit, match="no case matches 'nothing'"):
        main.main(["nothing"])


def test_the_run_goes_on_after_a_lost_worker(monkeypatch, capfd):
    """The stand-in for the worker dies on any case of SwiGLU, and hangs on rotary."""
    worker = """
import json, os, sys, time
job = json.load(sys.stdin)
for name, _ in job["tasks"]:
    if "swiglu" in name:
        sys.exit(1)
    time.sleep(1000 * ("rotary" in name))
    os.write(job["descriptor"], b'{"us": 12.5, "bytes_per_s": 1e12}\\n')
"""
    monkeypatch.setattr(main, "_WORKER", ["-c", worker])
    monkeypatch.setattr(main, "_START_SECONDS", 1)
    arguments = ["--device=sim", "--groups=pointwise", "--systems=fuser", "--timeout=2"]
    assert main.main(arguments) == 1
    printed = capfd.readouterr().out
    assert printed.count("12.5") == 2
    assert "the process died" in printed
    assert "no result after" in printed
