# The simulator's options, faults and reports, as Python sees them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import inspect
import os
import signal
import threading

import fuser
import mutation
import numpy as np
import pytest
import torch
from fuser._private._native import Program
from support import assert_matches, define


def this_line(offset=0):
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + offset}"


def row_sum(ops, x):
    return ops.sum(x, dims=[1])


def without_barriers(x):
    text = Program(define(row_sum, x).mlir()).emit("gpu", [x])
    return fuser.compile(next(mutation.mutants(text, mutation.drop_barrier))[1])


def test_the_seed_replays_a_fault():
    x = torch.randn(2, 4096)
    function = without_barriers(x)

    def get_fault(seed):
        with fuser.Simulator(seed=seed), pytest.raises(fuser.KernelFault) as caught:
            function(x)
        return caught.value

    fault = get_fault(7)
    assert fault.kind in ("unwritten-read", "shared-race")
    assert fault.seed == 7
    assert fault.threads[0] in str(fault)
    assert f"{fault.tensor}[{fault.index[0]}] in shared memory" in str(fault)
    assert str(get_fault(7)) == str(fault)
    assert len({get_fault(seed).threads for seed in range(8)}) > 1

    with fuser.Simulator(checks=False):
        assert function(x)[0].shape == (2,)


def test_the_nan_trap_names_the_element_and_the_line():
    def build(ops, x):
        root = ops.sqrt(x)
        return ops.cast(root + 1, fuser.DataType.BFloat16)

    line = this_line(-3)
    x = torch.ones(3, 64)
    fd = define(build, x)
    with fuser.Simulator(trap_nan=True):
        assert_matches(fd.execute([x])[0], x + 1)
        x[2, 41] = -1
        with pytest.raises(fuser.KernelFault) as caught:
            fd.execute([x])
    assert (caught.value.kind, caught.value.location) == ("nan", line)
    # Two values may share a word of the store.
    assert caught.value.index in ((2, 40), (2, 41))
    assert fd.execute([x])[0][2, 41].isnan()


def test_the_nan_trap_ignores_a_nan_that_is_discarded():
    x = torch.tensor([-1.0, 4.0, 9.0])
    fd = define(lambda ops, x: ops.where(x > 0, ops.sqrt(x), 0.0), x)
    with fuser.Simulator(trap_nan=True):
        assert fd.execute([x])[0].tolist() == [0, 2, 3]


def test_print_shows_each_element_in_order(capsys):
    x = torch.arange(6.0).reshape(2, 3) / 2
    with fuser.Simulator(seed=3):
        (y,) = define(lambda ops, x: -ops.print(x, "100%"), x).execute([x])
    assert_matches(y, -x)
    assert capsys.readouterr().out.splitlines() == [
        f"100%[{i}, {j}] = {x[i, j]:g}" for i in range(2) for j in range(3)
    ]


def test_traffic_counts_bytes_and_sectors():
    x = torch.randn(64, 512)
    fd = define(lambda ops, x: ops.exp(x), x)
    with fuser.Simulator(traffic=True) as simulator:
        fd.execute([x])
        fd.execute([x[:, ::8]])
    read, written, sparse, _ = simulator.traffic
    assert (read.tensor, read.bytes_read, read.bytes_written) == ("T0", x.nbytes, 0)
    assert (written.bytes_read, written.bytes_written) == (0, x.nbytes)
    assert read.transactions == read.ideal_transactions == x.nbytes // 32
    assert sparse.launch == 1
    assert sparse.transactions == 8 * sparse.ideal_transactions
    assert simulator.traffic_report().count(f"kernel {read.kernel}") == 2


def test_the_chip_decides_the_schedule():
    x = torch.randn(1, 100004)
    fd = define(lambda ops, x: ops.softmax(x, 1), x)
    with fuser.Simulator(chip="sm_80"):
        assert_matches(fd.execute([x])[0], x.double().softmax(1))
        assert all(kernel.cluster == (1, 1, 1) for kernel in fd.explain([x]).kernels)
    with (
        pytest.raises(fuser.DeviceError, match="does not know the chip 'sm_11'"),
        fuser.Simulator(chip="sm_11"),
    ):
        fd.execute([x])


def test_contexts_nest_and_belong_to_their_thread():
    x = np.ones(4, np.float32)
    fd = define(lambda ops, x: -x, torch.ones(4))
    with fuser.Simulator(traffic=True) as outer:
        with fuser.Simulator(traffic=True) as inner:
            fd.execute([x])
        thread = threading.Thread(target=fd.execute, args=([x],))
        thread.start()
        thread.join()
        assert not outer.traffic
        fd.execute([x])
        with pytest.raises(fuser.DeviceError, match="in use"), outer:
            pass
    assert outer.traffic == inner.traffic != []


def test_a_bad_seed_is_refused():
    with pytest.raises(fuser.DeviceError, match="seed"):
        fuser.Simulator(seed=-1)


@pytest.mark.parametrize("chip, target", [("sm_70", "sm_70"), ("sm_150", "sm_121")])
def test_the_oldest_chip_and_one_that_is_yet_to_come(chip, target):
    x = torch.arange(600.0).reshape(2, 300)
    fd = define(lambda ops, x: ops.sum(x, [1]), x)
    assert f".target {target}" in fd.ptx([x], chip=chip)
    with fuser.Simulator(chip=chip):
        assert torch.equal(fd.execute([x])[0], x.sum(1))


@pytest.fixture
def interruptible():
    """A background job starts with SIGINT ignored, and Python leaves it so."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_a_compilation(interruptible):
    links = (f"%v{i + 1} = math.erf %v{i} : tensor<?xf64>" for i in range(5000))
    function = fuser.compile(
        f"""func.func @f(%v0: tensor<?xf64>) -> tensor<?xf64> {{
          {" ".join(links)}
          return %v5000 : tensor<?xf64>
        }}"""
    )
    compiles = fuser.cache_info().compiles
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        function(torch.ones(4, dtype=torch.float64))
    assert fuser.cache_info().compiles == compiles
    x = torch.ones(1)
    assert define(lambda ops, x: -x, x).execute([x])[0].item() == -1


def test_ctrl_c_stops_a_simulation(interruptible):
    def endless(ops, x):
        return ops.sum(ops.sin(ops.expand(x, [2**20, 2**20])), dims=[0, 1])

    x = torch.ones(1, 1)
    fd = define(endless, x, static=True)
    with fuser.Simulator():
        fd.explain([x])
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            fd.execute([x])
        assert define(lambda ops, x: -x, x).execute([x])[0].item() == -1
