# Kernels that outlive their process, their machine, or their source's place.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import gzip
import os
import runpy
import shutil
import subprocess
import sys

import fuser
import numpy as np
import pytest
import torch
from support import assert_matches, define
from test_autotune import NARROW, X, lanes_run


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path / "cache"))
    fuser.clear_cache()
    yield
    fuser.clear_cache()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "the kernels.fuser"


def move_to_another_machine():
    shutil.rmtree(os.environ["FUSER_CACHE_DIR"], ignore_errors=True)
    fuser.clear_cache()


def softmax():
    def build(ops, x):
        e = ops.exp(x - ops.max(x, [1], keepdim=True))
        return e / ops.sum(e, [1], keepdim=True)

    return define(build, torch.empty(1, 1))


def save_softmax(path, *inputs, **options):
    with fuser.save_kernels(path, **options):
        for x in inputs or [torch.randn(4, 32)]:
            softmax().execute([x])
    move_to_another_machine()


def check_softmax(x):
    assert_matches(softmax().execute([x])[0], x.double().softmax(1))


@pytest.mark.parametrize("saver", ["same", "host", "host without ptxas"])
def test_a_definition(device, path, monkeypatch, saver):
    inputs = [torch.randn(4, 32), torch.randn(5, 32), torch.randn(33, 4).t()]
    if saver == "same":
        save_softmax(path, *map(device.put, inputs))
    else:
        if "without" in saver:
            monkeypatch.setenv("PATH", str(path.parent))
            monkeypatch.setenv("CUDA_HOME", str(path.parent))
        chip = softmax().explain([device.put(inputs[0])]).chip
        save_softmax(path, *inputs, chip=chip, run=False)
    before = fuser.cache_info().compiles
    file = fuser.load_kernels(path, strict=True)
    assert file.variants == 2
    (function,) = file.functions
    for x in map(device.put, inputs):
        check_softmax(x)
        assert_matches(function(x)[0], x.double().softmax(1))
    assert fuser.cache_info().compiles == before


def test_constants_and_foreign_ops(device, path):
    function = """func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> {
      %c = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
      %y = arith.mulf %x, %c : tensor<3xf32>
      return %y : tensor<3xf32>
    }"""
    x, w = device.put(torch.ones(3)), device.put(torch.randn(32, 32))
    with fuser.save_kernels(path):
        fuser.compile(function)(x)
        define(lambda ops, w: ops.tanh(w * 2 @ w), w).execute([w])
    move_to_another_machine()
    scale, product = fuser.load_kernels(path, strict=True).functions
    assert scale(x)[0].tolist() == [1, 2, 3]
    assert_matches(product(w)[0], (w * 2 @ w).double().tanh())


def test_a_call_that_was_not_saved(path):
    save_softmax(path)
    fuser.load_kernels(path)
    check_softmax(torch.randn(3, 1001))
    fuser.load_kernels(path, strict=True)
    with pytest.raises(fuser.CompileError, match=r"support.py:\d+: .* other sizes"):
        check_softmax(torch.randn(32, 4).t())
    x = torch.ones(2)
    with pytest.raises(fuser.CompileError, match="none of them holds this fusion"):
        define(lambda ops, x: -x, x).execute([x])


def test_another_chip(path):
    save_softmax(path, chip="sm_80")
    assert fuser.load_kernels(path, strict=True).chips == ("sm_80",)
    with pytest.raises(
        fuser.DeviceError, match="for sm_80, but the device is an sm_90"
    ):
        check_softmax(torch.randn(4, 32))
    with fuser.Simulator(chip="sm_80"):
        check_softmax(torch.randn(4, 32))


def test_a_winner_of_the_autotuner_is_saved(path):
    function = fuser.compile(NARROW.format(alias=""))
    function.autotune([X], max_candidates=2, progress=False)
    with fuser.save_kernels(path):
        function(X)
        function(X[:256])
    move_to_another_machine()
    fuser.load_kernels(path, strict=True)
    assert [lanes_run(function, x) for x in (X[:256], X)] == [2, 4]


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :]


def test_damaged_and_foreign_files(path):
    save_softmax(path)
    data = path.read_bytes()
    for damaged, message in [
        (b"", "is empty"),
        (data[:5], "ends within its header"),
        (data[:-1], "header announces"),
        (data + b"\n", "header announces"),
        (flip(data, len(data) // 2), "checksum is wrong"),
        (flip(data, 10), "has version 3 of the format"),
        (data.replace(b"\r\n", b"\n"), "as if it were text"),
        (gzip.compress(data), "unpack it first"),
        (softmax().mlir().encode(), "is not a kernel file"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(fuser.InputError, match=f"the kernels.fuser .*{message}"):
            fuser.load_kernels(path)
    with pytest.raises(fuser.InputError, match="cannot read .*No such file"):
        fuser.load_kernels(path.with_name("missing"))


def test_a_failure_leaves_the_old_file(path):
    path.write_text("old")
    with pytest.raises(fuser.InputError, match="no fusion was called"):  # noqa: SIM117
        with fuser.save_kernels(path):
            pass
    with pytest.raises(fuser.InputError, match="rank"):
        save_softmax(path, torch.ones(2, 2), torch.ones(2))
    with pytest.raises(fuser.InputError, match="already saving"):  # noqa: SIM117
        with fuser.save_kernels(path):
            save_softmax(path)
    with pytest.raises(fuser.InputError, match="cannot write"):
        save_softmax(path / "inside")
    with pytest.raises(fuser.DeviceError, match="does not know the chip"):
        save_softmax(path, chip="H100")
    assert path.read_text() == "old"
    assert not list(path.parent.glob("*.partial"))


MODEL = """
import contextlib, copy, sys, fuser, torch

torch.manual_seed(0)
device, path, action = sys.argv[1:]
place = "cuda" if device == "cuda" else "cpu"
model = torch.nn.Sequential(
    torch.nn.Embedding(9, 16), torch.nn.LayerNorm(16), torch.nn.Linear(16, 9), torch.nn.GELU()
).to(place)
eager, tokens = copy.deepcopy(model), torch.randint(9, (24,), device=place)
compiled = torch.compile(model, backend="fuser", options={"device": device})
if action == "load":
    fuser.load_kernels(path)
with fuser.save_kernels(path) if action == "save" else contextlib.nullcontext():
    compiled(tokens).square().sum().backward()
eager(tokens).square().sum().backward()
for got, want in zip(model.parameters(), eager.parameters()):
    torch.testing.assert_close(got.grad, want.grad, rtol=1e-4, atol=1e-4)
if action == "load":
    assert fuser.cache_info().compiles == 0 < fuser.cache_info().disk_hits
"""


def test_a_second_process_compiles_none_of_a_model(device, path, monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_SIZE", "off")
    first, second = path.with_name("first.py"), path.with_name("second.py")
    first.write_text(MODEL)
    second.write_text("# Deployed.\n" + MODEL)
    torch.compiler.reset()
    monkeypatch.setattr(sys, "argv", ["", device.name, str(path), "save"])
    runpy.run_path(str(first))
    subprocess.run([sys.executable, second, device.name, path, "load"], check=True)


SCRIPT = """
import fuser
with fuser.FusionDefinition() as fd:
    x = fd.define_tensor([-1])
    y = fd.define_tensor([-1])
    index = fd.define_tensor([-1], dtype=fuser.DataType.Int)
    total = x + y
    fd.add_output(fd.ops.index_select(fd.ops.log(total), index, 0))
"""


def test_a_moved_script_compiles_nothing_and_errors_follow_it(tmp_path):
    x, index = np.ones(8, np.float32), np.arange(4)
    before = fuser.cache_info().compiles
    # The second shifts a line onto the old number of the next.
    for name, shift in [("a.py", 0), ("a.py", 1), ("data.py", 20)]:
        script = tmp_path / name
        script.write_text("# A comment.\n" * shift + SCRIPT)
        fd = runpy.run_path(str(script))["fd"]
        np.testing.assert_allclose(fd.execute([x, x, index])[0], np.log(2), 1e-6)
        with pytest.raises(fuser.InputError, match=f"^{script}:{7 + shift}: "):
            fd.execute([x, x[:4], index])
        with pytest.raises(fuser.KernelFault, match=f"{script}:{8 + shift}$"):
            fd.execute([x, x, index + 5])
            fuser.synchronize()
        with fuser.Simulator(trap_nan=True), pytest.raises(fuser.KernelFault) as fault:
            fd.execute([-x, -x, index])
        assert fault.value.location == f"{script}:{8 + shift}"
        assert str(fault.value).startswith(f"{script}:{8 + shift}: ")
    assert fuser.cache_info().compiles == before + 1


def test_lines_that_are_joined_or_split(path):
    joined = SCRIPT.replace("x + y\n    fd", "x + y; fd")
    x, index = np.ones(8, np.float32), np.arange(4)

    def call(text, *inputs):
        script = path.with_name("script.py")
        script.write_text(text)
        return runpy.run_path(str(script))["fd"].execute(inputs or [x, x, index])

    with fuser.save_kernels(path):
        call(joined)
    # The disk cache compiles again, since an error could name the wrong line.
    with pytest.raises(fuser.KernelFault, match="script.py:8$"):
        call(SCRIPT, x, x, index + 5)
        fuser.synchronize()
    move_to_another_machine()
    fuser.load_kernels(path, strict=True)
    np.testing.assert_allclose(call(SCRIPT)[0], np.log(2), 1e-6)


ASSERTION = """
import fuser, torch
x, index = torch.ones(8, device="cuda"), torch.arange(4, device="cuda")
function = torch.compile(lambda x, index: x[index] * 2, backend="fuser")
function(x, index)
print("compiled", fuser.cache_info().compiles, flush=True)
function(x, index + 9)
torch.cuda.synchronize()
"""


def test_an_assertion_on_the_device_follows_a_moved_script(cuda, tmp_path):
    for shift, compiles in [(0, 1), (10, 0)]:
        script = tmp_path / f"script{shift}.py"
        script.write_text("\n" * shift + ASSERTION)
        done = subprocess.run(
            [sys.executable, script], capture_output=True, text=True, check=False
        )
        assert f"compiled {compiles}" in done.stdout
        assert f"{script}:{4 + shift}:" in done.stdout + done.stderr
