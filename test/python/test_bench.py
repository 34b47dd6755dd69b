# The benchmark's cases are right, and its harness survives what goes wrong.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import json
import subprocess
import sys

import pytest
import torch
from fuser_bench import agreement, main, pattern_runs, plans, report, supervisor, timing
from fuser_bench.cases import ALL_CASES, CASES
from fuser_bench.patterns import PATTERNS, Maker
from support import ROOT
from torch._functorch import config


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


@pytest.fixture
def plan(tmp_path):
    # The benchmark changes this setting for good, and other tests share the process.
    with config.patch(force_non_lazy_backward_lowering=False):
        yield plans.Plan("sm_90", str(tmp_path))


@pytest.mark.parametrize(
    "name",
    [
        "add_rms_norm_fp8-64x4096",
        "qk_norm_rope_cache_write-32x32x8",
        "adaptive_layer_norm_step-8x4096x1152",
    ],
)
def test_a_pattern_agrees_with_eager_on_the_simulator(name, plan):
    result = pattern_runs.simulate(PATTERNS[name], "fuser", 1024, plan)
    assert "error" not in result
    assert all(graph["fusions"] for graph in result["plan"])


def test_a_plan_at_full_size_has_both_passes_and_their_ptx(plan, tmp_path):
    pattern = PATTERNS["cross_entropy_step-4096x128256"]
    result = plans.at_full_size(pattern, "fuser", plan)
    printed = report.plan(pattern.name, "fuser", result, explain=False)
    for kind in ("forward", "backward"):
        assert f"{kind} fusion 0: " in printed
        assert ".entry" in (tmp_path / f"{pattern.name}.{kind}0.ptx").read_text()


@pytest.mark.parametrize(
    ("name", "what", "spoil"),
    [
        ("add_rms_norm_fp8-64x4096", "output 1", lambda x: x.float() * 0.93),
        ("add_rms_norm_fp8-64x4096", "output 2", lambda x: x * 1.1),
        ("qk_norm_rope_cache_write-32x32x8", "input 6", lambda x: x.roll(1, 0)),
        ("grouped_router-8192x256x8", "output 1", lambda x: x.flip(1)),
        # The softmax's part of this gradient is tiny beside that of the label.
        ("cross_entropy_step-4096x128256", "gradient 0", lambda x: x.clamp(max=0)),
        (
            "heat_stencil_3d-384x384",
            "output 0",
            lambda x: x.where(x < x.max(), torch.nan),
        ),
    ],
)
def test_a_wrong_pattern_result_is_caught(name, what, spoil):
    pattern = PATTERNS[name]
    expected = pattern_runs.PatternCall(*pattern.build(Maker("cpu", 2048))).results()
    agreement.check(pattern, expected, expected)
    found = {**expected, what: spoil(expected[what]).to(expected[what].dtype)}
    with pytest.raises(ValueError, match=f"{what} is wrong"):
        agreement.check(pattern, found, expected)


def test_a_near_tie_may_fall_either_way():
    chosen = torch.arange(8000).view(-1, 8)
    swapped = chosen.clone()
    swapped[3, :2] = chosen[3, :2].flip(0)
    compared = {"output 1": swapped}, {"output 1": chosen}
    agreement.check(PATTERNS["grouped_router-8192x256x8"], *compared)
    with pytest.raises(ValueError, match="wrong in 2 of"):
        agreement.check(PATTERNS["long_sort-1x16777216"], *compared)


def test_launches_keep_their_order_and_survive_a_lost_record():
    call = [("a", 1.0), ("b", 5.0), ("a", 3.0)]
    events = call * timing.CALLS
    assert timing.launches_of_a_call(events, max) == call
    del events[4]
    assert timing.launches_of_a_call(events, max) == call


def test_patterns_take_turns_and_stand_beside_a_saved_run(monkeypatch, capfd, tmp_path):
    """In its turn, the stand-in hangs on one pattern and dies on another."""
    worker = f"""
import json, os, sys, time, unittest.mock
from fuser_bench.turns import Turns
job = json.loads(sys.stdin.readline())
answers, turns = job["descriptor"], Turns(unittest.mock.Mock(), job["turn"])
os.write(answers, b"{{}}\\n")
for task in sys.stdin:
    turns.take()
    time.sleep(1000 * ("heat" in task and "inductor" in task))
    if "long_sort" in task and "inductor" in task:
        sys.exit(1)
    # Making the folder fails if another worker is in its turn too.
    os.mkdir({str(tmp_path / "gpu")!r})
    time.sleep(0.01)
    os.rmdir({str(tmp_path / "gpu")!r})
    turns.give()
    us = 10 if "fuser" in task else 30 if "inductor" in task else 60
    os.write(answers, json.dumps(dict(us=us, launches=1)).encode() + b"\\n")
"""
    monkeypatch.setattr(supervisor, "_WORKER", ["-c", worker])
    saved = str(tmp_path / "results.json")
    common = ["--device=sim", "--groups=science", "--jobs=3", "--timeout=2"]
    assert main.main([*common, "--systems=eager,inductor", "--json", saved]) == 1
    printed, errors = capfd.readouterr()
    assert printed.count("\nFAILED") == 2
    assert "Timeout (0:00:02)" in errors
    assert "the process died" in printed

    assert main.main([*common, "--systems=fuser", "--reuse", saved]) == 0
    printed = capfd.readouterr().out
    assert "Inductor*" in printed
    (means,) = (line for line in printed.splitlines() if line.startswith("| science"))
    assert means.replace("|", "").split()[1:] == ["6", "3.78", "3.00", "3.00", "3.00"]
