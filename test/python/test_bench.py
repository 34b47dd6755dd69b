# The benchmark's cases are right, and its harness survives what goes wrong.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import json
import subprocess
import sys

import pytest
import torch
from fuser_bench import main, report, supervisor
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


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_run_goes_on_after_a_lost_worker(monkeypatch, capfd, jobs):
    """The stand-in for the worker dies on any case of SwiGLU, and hangs on rotary."""
    worker = """
import json, os, sys, time
answers = json.loads(sys.stdin.readline())["descriptor"]
os.write(answers, b"{}\\n")
for task in sys.stdin:
    if "swiglu" in task:
        sys.exit(1)
    time.sleep(1000 * ("rotary" in task))
    os.write(answers, b'{"us": 12.5, "bytes_per_s": 1e12}\\n')
"""
    monkeypatch.setattr(supervisor, "_WORKER", ["-c", worker])
    arguments = ["--device=sim", "--groups=pointwise", "--systems=fuser", "--timeout=2"]
    assert main.main([*arguments, f"--jobs={jobs}"]) == 1
    printed = capfd.readouterr().out
    assert printed.count("12.5") == 2
    assert "the process died" in printed
    assert "no result after" in printed


def test_stored_results_give_the_summary_and_the_plots(tmp_path, capsys):
    def row(name, ours, inductor, eager):
        times = {"fuser": ours, "inductor": inductor, "eager": eager}
        systems = {system: {"us": us, "bytes": 3e7} for system, us in times.items()}
        result = {"name": name, "group": ALL_CASES[name].group, "systems": systems}
        report.summarize(result, 3e12)
        return result

    rows = [
        row("softmax-f32-4x128256", 10, 40, 20),
        row("sum_rows-f32-16384x4096", 10, 80, 90),
        row("sweep_softmax-bf16-524288x256", 10, 20, 30),
    ]
    systems = list(rows[0]["systems"])
    results = {"device": "a GPU", "copy_bytes_per_s": 3e12, "systems": systems}
    path = tmp_path / "results.json"
    path.write_text(json.dumps({**results, "cases": rows}))
    assert main.main(["--load", str(path)]) == 0
    lines = capsys.readouterr().out.splitlines()
    (summary,) = (line for line in lines if "reductions and normalizations" in line)
    assert summary.replace("|", "").split()[3:] == ["2", "4.00", "2.00", "5.66", "4.00"]

    pytest.importorskip("matplotlib")
    assert main.main(["--load", str(path), "--plots", str(tmp_path)]) == 0
    assert ">Inductor<" in (tmp_path / "bandwidth.svg").read_text()
    assert ">8.00<" in (tmp_path / "ratios.svg").read_text()
