# The pipeline can stop after any pass, and resume from the printed text.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re
import shutil
import subprocess
from pathlib import Path

import fuser
import pytest
import torch
from fuser import passes
from support import define

FUSIONS = {
    "layer_norm": (lambda ops, x, w: [ops.layer_norm(x, w, w)], [3, 1025]),
    "rms_norm": (lambda ops, x, w: [ops.rms_norm(x, w)], [5, 256]),
    "softmax": (lambda ops, x, w: [ops.softmax(x * w, 1)], [5, 256]),
    "bias_gelu": (lambda ops, x, w: [ops.gelu(x + w)], [5, 256]),
    "column_sum": (lambda ops, x, w: [ops.sum(x * w, [0])], [2048, 8]),
    "topk": (lambda ops, x, w: ops.topk(x + w, 5, 1), [3, 200]),
}


@fuser.pass_instrument
class Stops(list):
    """The name of each pass, with the module that it left."""

    def run_after_pass(self, mod, info):
        self.append((info.name, mod))


@pytest.fixture(params=FUSIONS)
def case(request):
    build, shape = FUSIONS[request.param]
    torch.manual_seed(0)
    inputs = [torch.randn(shape), torch.randn(shape[-1])]
    return define(build, *inputs), inputs


def stops_of(fd, inputs):
    with fuser.PassContext(instruments=[stops := Stops()]):
        outputs = fd.execute(inputs)
    return stops, outputs


def ptx_of(mod):
    """The PTX in a module's binary, without its lines about the source."""
    (escaped,) = re.findall(r'assembly = "([^"]*)"', str(mod))
    lines = escaped.replace("\\09", " ").split("\\0A")
    return [
        x for x in lines if x and not re.match(r" *(\.loc|\.file|\$L__(tmp|func))", x)
    ]


def test_resuming_gives_the_same_ptx(case):
    stops, _ = stops_of(*case)
    names = [name for name, _ in stops]
    # Each step starts from text without locations.
    mod = stops[0][1]
    for name in names[1:]:
        mod = getattr(passes, name)()(str(mod))
    with fuser.PassContext(config={"EmitPtx.line_info": False}):
        whole = passes.ToPtx(standalone=False)(stops[0][1])
        resumed = passes.EmitPtx()(stops[-2][1])
    assert ptx_of(whole) == ptx_of(resumed)
    assert ptx_of(mod) == ptx_of(passes.EmitPtx()(str(stops[-2][1])))


def schedule_of(mod):
    return re.findall(
        r"fuser\.(?:stage|split|merge|loops) .*", re.sub(r"%[\w#]+", "%", str(mod))
    )


def test_cleanups_change_neither_schedule_nor_result(case):
    fd, inputs = case
    stops, want = stops_of(fd, inputs)
    names = [name for name, _ in stops]
    scheduled = names.index("AutoSchedule")
    clean = passes.Sequential([passes.Canonicalize(), passes.Cse()])
    for i, (name, mod) in enumerate(stops[:-1]):
        mod = clean(mod)
        for j in range(i + 1, scheduled + 1):
            mod = getattr(passes, names[j])()(mod)
        if i <= scheduled:
            assert schedule_of(mod) == schedule_of(stops[scheduled][1]), name
        for got, expected in zip(fuser.compile(mod).execute(inputs), want, strict=True):
            assert torch.equal(got, expected), name


def find_ptxas():
    packages = Path(torch.__file__).parents[1]
    return shutil.which("ptxas") or shutil.which(packages / "nvidia/cu13/bin/ptxas")


@pytest.mark.parametrize("chip", ["sm_80", "sm_90", "sm_100"])
def test_ptxas_accepts_it_without_spills(case, chip, tmp_path):
    if not find_ptxas():
        pytest.skip("there is no ptxas")
    fd, inputs = case
    (tmp_path / "k.ptx").write_text(fd.ptx(inputs, chip=chip))
    command = [find_ptxas(), "-v", "-arch", chip, "k.ptx", "-o", "k.cubin"]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"(\d+) bytes spill", done.stderr)) == {"0"}
