# The autotuner. The simulator's cost is a count, so its winners are predictable.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import subprocess

import fuser
import numpy as np
import pytest
import torch
from support import ROOT, assert_matches, define

# It starts from vectors that are half as wide as they could be.
NARROW = """func.func @f(%x: tensor<?xf32>) -> (tensor<?xf32> {alias})
    attributes {{fuser.heuristics = {{lanes = 2, threads = 32}}}} {{
  %y = arith.addf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}}"""
X = np.arange(512, dtype=np.float32)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path))
    fuser.clear_cache()


def narrow(alias=""):
    return fuser.compile(NARROW.format(alias=alias))


def lanes_run(function, x):
    """The width of the loads that a call really makes."""
    with fuser.Simulator(traffic=True) as simulator:
        np.testing.assert_array_equal(function(x)[0], 2 * x)
    return x.size // 32 // simulator.traffic[0].requests


def test_the_winner_is_kept_for_its_own_sizes(capsys):
    function = narrow()
    assert lanes_run(function, X) == 2
    tuning = function.autotune([X], max_candidates=2)
    assert [kernel["lanes"] for kernel in tuning.default + tuning.best] == [2, 4]
    assert tuning.speedup > 1
    progress = capsys.readouterr().err.splitlines()
    assert progress[1].startswith("kernel 0 [1/2] lanes=4: ")
    assert progress[-1].startswith("best: ")
    assert "lanes=4" in function.explain([X]).segments[0]["heuristics"]

    compiles = fuser.cache_info().compiles
    assert lanes_run(function, X) == 4
    assert lanes_run(function, X[:256]) == 2
    # From disk, even after the default has been loaded for the same bucket.
    fuser.clear_cache()
    assert lanes_run(function, X[:256]) == 2
    assert lanes_run(function, X) == 4
    assert fuser.cache_info().compiles == compiles

    assert function.autotune([X], max_candidates=0).speedup == 1
    fuser.clear_cache()
    assert lanes_run(function, X) == 2


def test_updated_inputs_are_left_alone():
    function, x = narrow("{fuser.alias = 0}"), X.copy()
    tuning = function.autotune([x], max_candidates=2, progress=False)
    assert [trial.outcome for trial in tuning.trials] == ["measured"] * 2
    np.testing.assert_array_equal(x, X)
    function(x)
    np.testing.assert_array_equal(x, 2 * X)


def test_a_candidate_with_other_results_never_wins():
    # Each order of this sum loses other digits.
    x = torch.randn(1, 256, generator=torch.Generator().manual_seed(0))
    x[0, 3], x[0, 200] = 1e9, -1e9
    fd = define(lambda ops, x: ops.sum(x, [1]), x, contiguous=True)
    (before,) = fd.execute([x])
    tuning = fd.autotune([x], max_candidates=12, progress=False)
    wrong = [trial for trial in tuning.trials if trial.outcome == "wrong"]
    assert wrong and "but the default gives" in wrong[0].problem
    assert_matches(fd.execute([x])[0], before, scale=100)


def test_a_candidate_that_cannot_compile_is_skipped():
    source = NARROW.format(alias="").replace("threads = 32", "threads = 1024")
    trials = fuser.compile(source).autotune([X], 4, progress=False).trials
    (refused,) = (trial for trial in trials if trial.outcome == "refused")
    assert refused.parameters["threads"] == 2048
    assert "1024" in refused.problem
    assert "duplicate" in (trial.outcome for trial in trials)


def test_each_kernel_has_parameters_of_its_own(device):
    x = device.put(torch.randn(64, 256))
    fd = define(
        lambda ops, x: (ops.sum(x, [1]), ops.topk(x, 3, 0)[0]), x, contiguous=True
    )
    tuning = fd.autotune([x], max_candidates=3, progress=False)
    assert [trial.kernel for trial in tuning.trials] == [0, 0, 0, 1, 1, 1]
    assert "wrong" not in (trial.outcome for trial in tuning.trials)
    used = [segment["heuristics"] for segment in fd.explain([x]).segments]
    assert used == [" ".join(f"{k}={v}" for k, v in p.items()) for p in tuning.best]
    total, top = fd.execute([x])
    assert_matches(total, x.double().sum(1), scale=16)
    assert_matches(top, x.double().topk(3, 0).values)


def test_an_interrupted_search_keeps_nothing(monkeypatch):
    def interrupt(line, **_):
        if "lanes=4" in line:
            raise KeyboardInterrupt

    function = narrow()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("builtins.print", interrupt)
        function.autotune([X])
    assert lanes_run(function, X) == 2


def test_refusals():
    with pytest.raises(fuser.InputError, match="has dtype float64"):
        narrow().autotune([np.ones(4)])
    with pytest.raises(fuser.InputError, match="must be a count"):
        narrow().autotune([X], max_candidates=-1)
    with fuser.PassContext(), pytest.raises(fuser.InputError, match="PassContext"):
        narrow().autotune([X])


def test_the_command_line(tmp_path):
    tool = ROOT / "build" / "bin" / "fuser-run"
    if not tool.exists():
        pytest.skip("fuser-run is not built")
    (tmp_path / "f.mlir").write_text(NARROW.format(alias=""))
    np.save(tmp_path / "x.npy", X)

    def run(*flags):
        command = [tool, "f.mlir", "--input=x.npy", "--device=sim", *flags]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        )

    assert "lanes = 4" in run("--tune", "--tune-candidates=2", "-o=y.npy").stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * X)
    assert "lanes=4" in run("--emit=json").stdout
