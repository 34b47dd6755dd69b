# Variants in memory and on disk, from many threads and processes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fuser
import numpy as np
import pytest
from fuser._private import _native

SCALE = """func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {{
  %factor = arith.constant {factor}.0 : f32
  %y = fuser.map %x, %factor : (tensor<?xf32>, f32) -> tensor<?xf32> {{
  ^bb0(%a: f32, %b: f32):
    %p = arith.mulf %a, %b : f32
    fuser.yield %p : f32
  }}
  return %y : tensor<?xf32>
}}"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path / "the cache"))
    monkeypatch.delenv("FUSER_CACHE_SIZE", raising=False)
    fuser.clear_cache()
    return tmp_path / "the cache"


def entries(cache):
    return sorted(cache.glob("*/*.variant"))


def scale(factor=2, x=None):
    """Checks one call, and returns the counter that it added to."""
    x = np.arange(64, dtype=np.float32) if x is None else x
    before = fuser.cache_info()._asdict()
    (y,) = fuser.compile(SCALE.format(factor=factor))(x)
    np.testing.assert_array_equal(y, factor * x)
    after = fuser.cache_info()._asdict()
    return [k for k in ("compiles", "hits", "disk_hits") if after[k] > before[k]]


def test_memory_then_disk(cache):
    assert scale() == ["compiles"]
    assert scale() == ["hits"]
    fuser.clear_cache()
    assert fuser.cache_info().variants == 0
    assert scale() == ["disk_hits"]
    assert scale() == ["hits"]
    assert scale(3) == ["compiles"]
    assert len(entries(cache)) == 2


def test_guards_choose_among_the_entries_on_disk():
    whole = np.arange(129, dtype=np.float32)
    arrays = [whole[:64], whole[1:65], whole[:128:2]]
    assert [scale(x=x) for x in arrays] == [["compiles"]] * 3
    fuser.clear_cache()
    assert [scale(x=x) for x in arrays[::-1]] == [["disk_hits"]] * 3


def test_the_modules_of_many_kernels_share_an_entry(cache):
    arrays = [np.arange(n + 2, dtype=np.float32) for n in range(10)]
    with fuser.FusionDefinition() as fd:
        # Kernels that depend on one another cannot share a launch.
        total = 0
        for x in arrays:
            total = fd.ops.max(fd.from_pytorch(x) + total, [0])
            fd.add_output(total)
    assert len(fd.explain(arrays).kernels) == 10
    totals = [0]
    for x in arrays:
        totals.append((x + totals[-1]).max())
    disk_hits = fuser.cache_info().disk_hits
    for _ in range(2):
        assert fd.execute(arrays) == totals[1:]
        fuser.clear_cache()
    assert len(entries(cache)) == 1
    assert fuser.cache_info().disk_hits == disk_hits + 1


def test_chips_do_not_share_entries():
    assert scale() == ["compiles"]
    with fuser.Simulator(chip="sm_80"):
        assert scale() == ["compiles"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:],
        lambda data: data + b"\0",
    ],
    ids=["empty", "short", "flipped", "long"],
)
def test_a_damaged_entry_is_replaced(cache, damage):
    scale()
    (entry,) = entries(cache)
    entry.write_bytes(damage(entry.read_bytes()))
    for expected in ("compiles", "disk_hits"):
        fuser.clear_cache()
        assert scale() == [expected]


def test_an_entry_under_another_key_is_not_used(cache):
    scale(2)
    (first,) = entries(cache)
    scale(3)
    (second,) = set(entries(cache)) - {first}
    second.write_bytes(first.read_bytes())
    fuser.clear_cache()
    assert scale(3) == ["compiles"]


def test_the_file_of_a_killed_writer_is_ignored_then_pruned(cache, monkeypatch):
    scale()
    (entry,) = entries(cache)
    size = entry.stat().st_size
    partial = entry.rename(entry.with_suffix(".partial"))
    os.utime(partial, (0, 0))
    monkeypatch.setenv("FUSER_CACHE_SIZE", str(2 * size))
    fuser.clear_cache()
    assert scale() == ["compiles"]
    assert not partial.exists()


def test_memory_holds_a_bounded_number_of_unused_programs(monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_SIZE", "0")
    source = "func.func @f{}(%n: i32) -> i32 {{ return %n : i32 }}"
    kept = fuser.compile(source.format(""))
    kept(0)
    for number in range(530):
        assert fuser.compile(source.format(number))(number) == [number]
    before = fuser.cache_info()
    assert before.variants <= 512 + 2
    kept(0)
    assert fuser.cache_info().compiles == before.compiles


def test_an_unusable_folder_only_costs_time(cache):
    cache.write_text("a file")
    assert scale() == ["compiles"]
    assert scale() == ["hits"]


@pytest.mark.parametrize("size", ["0", "off", "OFF", "0G"])
def test_size_zero_turns_it_off(cache, monkeypatch, size):
    monkeypatch.setenv("FUSER_CACHE_SIZE", size)
    scale()
    assert not cache.exists()


@pytest.mark.parametrize(
    ("size", "limit"),
    [("", 2**30), ("0.5G", 2**29), ("2GB", 2**31), (" 3 mib\r", 3 << 20), ("70b", 70)],
)
def test_spellings_of_a_size(monkeypatch, size, limit):
    monkeypatch.setenv("FUSER_CACHE_SIZE", size)
    assert _native.environment()["cache_limit"] == limit


@pytest.mark.parametrize("size", ["big", "-1", "1,5G", "0.5", "1.2.3M", "G", "2GG"])
def test_a_size_that_makes_no_sense(monkeypatch, size):
    monkeypatch.setenv("FUSER_CACHE_SIZE", size)
    with pytest.raises(fuser.InputError, match=f"FUSER_CACHE_SIZE is '{size}'"):
        scale()


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FUSER_CACHE_DIR", "~/x")
    scale()
    assert len(entries(tmp_path / "home" / "x")) == 1
    monkeypatch.setenv("FUSER_CACHE_DIR", "~no such user/x")
    with pytest.raises(fuser.InputError, match="home folder that does not exist"):
        scale(3)
    assert os.listdir(tmp_path) == ["home"]


def test_the_size_is_bounded_and_other_files_stay(cache, monkeypatch):
    scale()
    limit = 4 * entries(cache)[0].stat().st_size
    own = cache / "notes" / "a.variant"
    own.parent.mkdir()
    own.touch()
    monkeypatch.setenv("FUSER_CACHE_SIZE", str(limit))
    for factor in range(3, 10):
        scale(factor)
        assert sum(entry.stat().st_size for entry in entries(cache)) <= limit
    assert own.exists()
    fuser.clear_cache()
    assert scale(9) == ["disk_hits"]
    assert scale(2) == ["compiles"]


def test_threads_that_miss_together_compile_once():
    def work(seed):
        x = np.random.default_rng(seed).normal(size=64).astype(np.float32)
        return np.array_equal(fuser.compile(SCALE.format(factor=2))(x)[0], 2 * x)

    before = fuser.cache_info().compiles
    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(work, range(64)))
    assert fuser.cache_info().compiles == before + 1


FORK = """
import os, signal, threading, time
import fuser, numpy

parent, started = os.getpid(), threading.Event()

def define(fd):
    for n in range(6):
        x = fd.define_tensor([-1])
        fd.add_output(fd.ops.sum(x * (n + 1), [0]))

def pause():
    if os.getpid() == parent:
        started.set()
        time.sleep(0.5)

class Compiled(fuser.FusionDefinition):
    definition = define

class Scheduled(Compiled):
    def schedule(self):
        pause()

class Defined(Compiled):
    def definition(self):
        pause()
        define(self)

def check(fd):
    arrays = [numpy.ones(n + 2, "float32") for n in range(6)]
    assert fd.execute(arrays) == [(n + 1) * (n + 2) for n in range(6)]

def fork_while_running(busy, used_by_child, wait):
    threads = [threading.Thread(target=check, args=[busy]) for _ in range(2)]
    for thread in threads:
        thread.start()
    wait()
    if os.fork() == 0:
        signal.alarm(30)
        check(used_by_child)
        os._exit(0)
    assert os.wait()[1] == 0
    for thread in threads:
        thread.join()
"""


@pytest.mark.parametrize(
    "scenario",
    [
        """for delay in (0.001, 0.02, 0.08):
            fuser.clear_cache()
            fd = Compiled()
            fd.mlir()
            fork_while_running(fd, fd, lambda: time.sleep(delay))""",
        "fd = Scheduled(); fork_while_running(fd, fd, started.wait)",
        "fork_while_running(Defined(), Compiled(), started.wait)",
    ],
    ids=["compiling", "scheduling", "defining"],
)
def test_a_fork_while_other_threads_are_busy(monkeypatch, scenario):
    monkeypatch.setenv("FUSER_CACHE_SIZE", "off")
    subprocess.run([sys.executable, "-c", FORK + scenario], check=True, timeout=120)


def test_a_first_call_imports_nothing():
    """A child that is forked during an import would wait for that import for ever."""
    script = f"""if True:
        import sys, numpy, fuser
        known = set(sys.modules)
        fuser.compile({SCALE!r}.format(factor=2))(numpy.ones(64, "float32"))
        assert set(sys.modules) == known, set(sys.modules) - known
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_processes_share_entries(cache):
    script = f"""if True:
        import numpy, fuser
        x = numpy.arange(64, dtype="float32")
        for factor in range(2, 5):
            (y,) = fuser.compile({SCALE!r}.format(factor=factor))(x)
            assert (y == factor * x).all()
    """
    children = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    assert [child.wait() for child in children] == [0] * 4
    assert len(entries(cache)) == 3
    assert [scale(factor) for factor in range(2, 5)] == [["disk_hits"]] * 3


def test_a_process_that_dies_in_the_middle_of_an_entry(cache):
    # The limit on a file's size kills the child within its write.
    script = f"""if True:
        import numpy, fuser, resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        fuser.compile({SCALE.format(factor=2)!r})(numpy.ones(64, "float32"))
    """
    child = subprocess.run([sys.executable, "-B", "-c", script], check=False)
    assert child.returncode == -signal.SIGXFSZ
    assert [file.stat().st_size for file in cache.glob("*/*")] == [1000]
    assert scale() == ["compiles"]


def test_the_report_of_the_environment(cache):
    report = subprocess.run(
        [sys.executable, "-m", "fuser"], capture_output=True, text=True, check=True
    ).stdout
    assert "ran a test fusion" in report
    assert "GPU" in report
    assert os.fspath(cache) in report
