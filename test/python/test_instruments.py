# PassContext, passes as objects, and the built-in instruments.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import io
import json
import re
import shutil
import subprocess
import sys
import threading

import fuser
import numpy as np
import pytest
from fuser import PassContext, instruments, passes

SCALARS = """
func.func @f(%x: i32) -> (i32, i32) {
  %zero = arith.constant 0 : i32
  %a = arith.muli %x, %x : i32 loc("model.py":3:0)
  %b = arith.muli %x, %x : i32
  %c = arith.addi %b, %zero : i32
  return %a, %c : i32, i32
}
"""
SQUARE = """
func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.mulf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
"""
HOOKS = ["enter", "should", "before", "after", "exit"]


class Oops(Exception):
    pass


@fuser.pass_instrument
class Recorder:
    """Logs each hook; raises in the one named `fail`, and says no in `veto`."""

    def __init__(self, log=None, tag="", *, fail=None, veto=None):
        self.log = [] if log is None else log
        self.tag, self.fail, self.veto = tag, fail, veto
        self.error = Oops()

    def note(self, hook, info=None):
        self.log.append(f"{self.tag}{hook} {info.name if info else ''}".strip())
        if hook == self.fail:
            raise self.error
        return hook != self.veto

    def enter_pass_ctx(self):
        self.note("enter")

    def exit_pass_ctx(self):
        self.note("exit")

    def should_run(self, mod, info):
        return self.note("should", info)

    def run_before_pass(self, mod, info):
        return self.note("before", info)

    def run_after_pass(self, mod, info):
        self.note("after", info)

    @property
    def ran(self):
        return [line.split()[1] for line in self.log if line.startswith("after")]


def products(mod):
    return str(mod).count("arith.muli")


def test_a_pass_returns_a_new_module():
    mod = fuser.Module(SCALARS)
    assert products(passes.Cse()(mod)) == 1
    assert products(mod) == 2
    assert mod == fuser.Module(str(mod)) != passes.Cse()(mod)
    assert "model.py" in passes.Canonicalize()(mod).text(locations=True)
    assert "model.py" not in str(mod)


def test_a_malformed_module_names_the_place():
    with pytest.raises(
        fuser.DefinitionError, match=r":2:\d+: error: use of undeclared"
    ):
        fuser.Module("func.func @f() -> i32 {\n return %y : i32\n}")
    with pytest.raises(fuser.DefinitionError, match="but got int"):
        passes.Cse()(3)


def test_hooks_run_in_list_order():
    log = []
    with PassContext(instruments=[Recorder(log, "a."), Recorder(log, "b.")]):
        passes.Cse()(SCALARS)
    assert [line.split()[0] for line in log] == [
        f"{tag}.{hook}" for hook in HOOKS for tag in "ab"
    ]


def test_nested_passes_are_seen_and_an_inner_context_is_not():
    @passes.module_pass
    def outer(mod):
        with PassContext():
            mod = passes.Canonicalize()(mod)
        return passes.Cse()(mod)

    recorder = Recorder()
    with PassContext(instruments=[recorder]):
        result = passes.Sequential([outer])(SCALARS)
    assert [line for line in recorder.log if line.startswith(("before", "after"))] == [
        "before Sequential",
        "before outer",
        "before Cse",
        "after Cse",
        "after outer",
        "after Sequential",
    ]
    assert products(result) == 1 and "addi" not in str(result)


def test_contexts_nest():
    default = PassContext.current()
    with PassContext(opt_level=1) as outer:
        with PassContext() as inner:
            assert PassContext.current() is inner and inner.opt_level == 2
            with pytest.raises(fuser.CompileError, match="innermost"):
                outer.__exit__()
        assert PassContext.current() is outer
    assert PassContext.current() is default


def test_contexts_belong_to_their_thread():
    meeting = threading.Barrier(2, timeout=60)
    recorders = {passes.Cse: Recorder(), passes.Canonicalize: Recorder()}

    def work(kind):
        with PassContext(instruments=[recorders[kind]]):
            meeting.wait()
            kind()(SCALARS)
            meeting.wait()

    threads = [threading.Thread(target=work, args=[kind]) for kind in recorders]
    with PassContext(instruments=[main := Recorder()]):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [each.ran for each in recorders.values()] == [["Cse"], ["Canonicalize"]]
    assert main.ran == []


@pytest.mark.parametrize("hook", ["should", "before"])
def test_one_no_skips_the_pass(hook):
    other = Recorder()
    with PassContext(instruments=[Recorder(veto=hook), other]):
        assert products(passes.Cse()(SCALARS)) == 2
    assert f"{hook} Cse" in other.log and other.ran == []


@pytest.mark.parametrize("hook", ["should", "before"])
def test_required_and_needed_passes_cannot_be_vetoed(hook):
    x = np.arange(5, dtype=np.float32)
    recorder = Recorder(veto=hook)
    with PassContext(instruments=[recorder], required_pass=["Cse"], opt_level=0):
        assert products(passes.Cse()(SCALARS)) == 1
        np.testing.assert_array_equal(fuser.compile(SQUARE).execute([x])[0], x * x)
    assert "should Cse" not in recorder.log
    assert "Segment" in recorder.ran and "OnlineSoftmax" not in recorder.ran


@pytest.mark.parametrize(
    "settings",
    [
        lambda: {"disabled_pass": ["Cse"]},
        lambda: {"disabled_pass": ["cse"]},
        lambda: {"instruments": [instruments.DisableByName("Cse")]},
        lambda: {"opt_level": 0},
    ],
)
def test_ways_to_skip(settings):
    with PassContext(**settings()):
        assert products(passes.Cse()(SCALARS)) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"disabled_pass": ["Segment"]}, "cannot disable Segment: lowering needs it"),
        ({"disabled_pass": ["OnlineSofmax"]}, "did you mean 'OnlineSoftmax'"),
        ({"required_pass": ["fuser-segmnt"]}, "did you mean 'fuser-segment'"),
        ({"config": {"EmitPtx.lines": False}}, "has no option 'lines'"),
        ({"config": {"verbose": True}}, "expected a setting such as"),
        ({"instruments": [Recorder]}, "pass an instance"),
        ({"opt_level": -1}, "0 or more"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(fuser.CompileError, match=message):
        PassContext(**settings)


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("inside", ["pass", "fusion"])
def test_an_exception_arrives_intact_and_everything_is_exited(hook, inside):
    first, failing, last = Recorder(), Recorder(fail=hook), Recorder()
    default = PassContext.current()
    with pytest.raises(Oops) as caught, PassContext(instruments=[first, failing, last]):
        if inside == "pass":
            passes.Sequential([passes.Cse()])(SCALARS)
        else:
            fuser.compile(SQUARE).execute([np.ones(3, np.float32)])
    assert caught.value is failing.error
    assert caught.traceback[-1].name == "note"
    assert first.log[-1] == "exit"
    assert last.log[-1:] == ([] if hook == "enter" else ["exit"])
    assert PassContext.current() is default


def test_override_instruments():
    old, new = Recorder(), Recorder()
    with PassContext(instruments=[old], disabled_pass=["Cse"]) as context:
        context.override_instruments([new])
        passes.Sequential([passes.Cse(), passes.Canonicalize()])(SCALARS)
    assert old.log == ["enter", "exit"]
    assert new.ran == ["Canonicalize", "Sequential"] and new.log[-1] == "exit"
    with pytest.raises(fuser.CompileError, match="is not in"):
        context.override_instruments([])


def test_override_the_default_context():
    recorder = Recorder()
    PassContext.current().override_instruments([recorder])
    passes.Cse()(SCALARS)
    PassContext.current().override_instruments([])
    passes.Canonicalize()(SCALARS)
    assert recorder.ran == ["Cse"] and recorder.log[-1] == "exit"


def test_kept_ir_stays_usable():
    kept = {}

    @fuser.pass_instrument
    class Keeper:
        def run_after_pass(self, mod, info):
            kept[info.name] = mod

    x = np.arange(7, dtype=np.float32)
    with PassContext(instruments=[Keeper()]):
        fuser.compile(SQUARE).execute([x])
    assert "gpu.binary" in str(kept["EmitPtx"])
    np.testing.assert_array_equal(
        fuser.compile(kept["AutoSchedule"]).execute([x])[0], x * x
    )
    assert all(name in passes.__all__ for name in kept)


def test_the_cache_neither_hides_passes_nor_keeps_a_changed_pipeline():
    with fuser.FusionDefinition() as fd:
        x = fd.define_tensor(shape=[-1], dtype=fuser.DataType.Float)
        fd.add_output(x * 19.5)
    inputs = [np.ones(4, np.float32)]
    with PassContext(config={"EmitPtx.line_info": False}):
        fd.execute(inputs)
        assert ".loc\t" not in fd.ptx(inputs)
    hits = fuser.cache_info().hits
    fd.execute(inputs)
    assert fuser.cache_info().hits == hits
    assert ".loc\t" in fd.ptx(inputs)

    with PassContext(instruments=[recorder := Recorder()]):
        np.testing.assert_array_equal(fd.execute(inputs)[0], np.full(4, 19.5))
    assert recorder.ran[0] == "Normalize" and recorder.ran[-1] == "EmitPtx"


def test_a_context_compiles_a_fusion_once():
    with fuser.FusionDefinition() as fd:
        fd.add_output(fd.define_tensor(shape=[-1]) * 20.5)

    def count_compilations(recorder):
        for _ in range(3):
            np.testing.assert_array_equal(fd.execute([np.ones(4, "f")])[0], 20.5)
        return recorder.ran.count("EmitPtx")

    with PassContext(instruments=[outer := Recorder()]) as context:
        assert count_compilations(outer) == 1
        with PassContext(instruments=[inner := Recorder()]):
            assert count_compilations(inner) == 1
        assert count_compilations(outer) == 1
        context.override_instruments([later := Recorder()])
        assert count_compilations(later) == 1
    with context:
        assert count_compilations(later) == 2


def test_timing(tmp_path):
    timing = instruments.PassTiming()
    with PassContext(
        instruments=[timing, Recorder(veto="before")], required_pass=["Cse"]
    ):
        passes.Sequential([passes.Canonicalize(), passes.Cse()])(SCALARS)
    rows = timing.render().splitlines()[1:]
    assert [row[22:] for row in rows] == ["Sequential", "  Cse", "all"]
    timing.write_trace(tmp_path / "trace.json")
    outer, inner = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (outer["name"], inner["name"]) == ("Sequential", "Cse")
    assert outer["ts"] <= inner["ts"] and inner["dur"] <= outer["dur"]


def test_printing_counting_and_dumping(tmp_path, capsys):
    changes, counts = io.StringIO(), instruments.OpCounts()
    tools = [
        instruments.PrintBefore("Cse"),
        instruments.PrintAfter(["Canonicalize"]),
        instruments.PrintDiff("Canonicalize", file=changes),
        instruments.DumpIR(tmp_path / "ir"),
        counts,
    ]
    with PassContext(instruments=tools):
        middle = passes.Cse()(SCALARS)
        last = passes.Canonicalize()(middle)
    assert capsys.readouterr().out == (
        f"// before Cse\n{fuser.Module(SCALARS)}// after Canonicalize\n{last}"
    )
    assert re.search(r"^-.*addi", changes.getvalue(), re.MULTILINE)
    assert "muli" not in changes.getvalue()
    assert [(name, "arith.addi" in ops) for name, ops in counts.counts] == [
        ("Cse", True),
        ("Canonicalize", False),
    ]
    assert fuser.Module((tmp_path / "ir" / "001-Cse.mlir").read_text()) == middle


def test_bisect():
    @passes.module_pass(level=1)
    def miscompile(mod):
        return str(mod).replace("mulf", "addf")

    def run(*middle):
        mod = passes.Sequential([passes.Cse(), *middle, passes.Canonicalize()])(SQUARE)
        return fuser.compile(mod).execute([np.array([3, np.nan], np.float32)])

    assert instruments.bisect(lambda: run(miscompile)) == "miscompile"
    assert instruments.bisect(run) is None


def test_a_failure_leaves_a_reproducer(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path))
    with pytest.raises(fuser.CompileError, match="one #nvvm.target") as caught:
        passes.EmitPtx()("gpu.module @kernels {}")
    command = str(caught.value).split("run: ")[-1].split(" ", 2)
    assert command[2].startswith(str(tmp_path))
    if not shutil.which("fuser-opt"):
        pytest.skip("fuser-opt is not built")
    replay = subprocess.run(command, capture_output=True, text=True, check=False)
    assert replay.returncode == 1 and "one #nvvm.target" in replay.stderr


def test_writing_files_leaves_the_signal_handlers_alone(tmp_path):
    program = f"""
import contextlib, pathlib, re
import fuser
from fuser import instruments, passes

def caught_signals():
    return re.search("SigCgt.*", pathlib.Path("/proc/self/status").read_text())[0]

passes.Cse()({SCALARS!r})
before = caught_signals()
with fuser.PassContext(instruments=[instruments.DumpIR({str(tmp_path)!r})]):
    with contextlib.suppress(fuser.CompileError):
        passes.EmitPtx()("gpu.module @kernels {{}}")
assert caught_signals() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert list(tmp_path.iterdir())
