# What the kernels' speed rests on, as far as it shows without a GPU.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re

import fuser
import pytest
import torch
from fuser_bench.cases import ALL_CASES, MAIN_GROUPS
from support import assert_matches, count_spilled_bytes, define

CASES = {name: case for name, case in ALL_CASES.items() if case.group in MAIN_GROUPS}


def at_full_size(name):
    """A benchmark case and its arguments, whose memory is never touched."""
    case = CASES[name]
    tensors = [
        torch.empty(
            shape, dtype=torch.float32 if i in case.workload.wide_inputs else case.dtype
        )
        for i, shape in enumerate(case.workload.shapes(case.shape))
    ]
    return case.define(tensors), case.arguments(tensors)


def traffic_of(build, *inputs, chip="sm_90"):
    """The output, and the traffic of each tensor in global and in shared memory."""
    with fuser.Simulator(traffic=True, chip=chip) as simulator:
        (y,) = define(build, *inputs, contiguous=True).execute(list(inputs))
    return y, *(
        [entry for entry in simulator.traffic if entry.memory == memory]
        for memory in ("global", "shared")
    )


@pytest.mark.parametrize("name", CASES)
def test_a_benchmark_case_is_one_tuned_kernel(name):
    fd, arguments = at_full_size(name)
    (segment,) = fd.explain(arguments, chip="sm_90").segments
    assert segment["scheduler"] != "fallback"


def ptx_of(name):
    fd, arguments = at_full_size(name)
    return fd.ptx(arguments, chip="sm_90")


def global_accesses(ptx):
    accesses = re.findall(r"\b(?:ld|st)\.global\S*", ptx)
    assert accesses
    return accesses


@pytest.mark.parametrize("label", ["bias_gelu", "layer_norm", "rms_norm", "softmax"])
def test_the_main_job_moves_128_bits(label):
    accesses = global_accesses(ptx_of(f"{label}-bf16-16384x4096"))
    assert all(access.endswith((".v4.b32", ".v2.b64")) for access in accesses)


def test_planes_of_odd_rows_move_in_vectors():
    x = torch.empty(32, 256, 28, 28, dtype=torch.bfloat16)

    def centre(o, x):
        return o.cast(x - o.mean(x, [0, 2, 3], keepdim=True), x.dtype)

    accesses = global_accesses(define(centre, x, contiguous=True).ptx([x], "sm_90"))
    assert all(access.endswith((".v4.b32", ".v2.b64")) for access in accesses)


@pytest.mark.parametrize("chip", ["sm_70", "sm_80", "sm_120"])
@pytest.mark.parametrize("name", CASES)
def test_a_benchmark_case_compiles_for_other_chips(name, chip):
    fd, arguments = at_full_size(name)
    assert f".target {chip}" in fd.ptx(arguments, chip=chip)


# The one exception trades a few spilled words for a second block on each SM.
@pytest.mark.parametrize("name", [name for name in CASES if "top2048" not in name])
def test_a_benchmark_case_does_not_spill(name, tmp_path):
    (tmp_path / "kernel.ptx").write_text(ptx_of(name))
    assert count_spilled_bytes(tmp_path / "kernel.ptx") == 0


@pytest.mark.parametrize(
    "name", ["layer_norm-bf16-8x4096", "add_transpose-f32-8192x8192"]
)
def test_no_branch_follows_the_barrier_for_a_load_to_sink_into(name):
    tail = ptx_of(name).rpartition("bar.sync")[2]
    assert re.search(r"@!?%p\d+ st\.global", tail)
    assert not re.search(r"\bbra\b", tail)


def test_a_wide_odd_row_is_copied_and_exchanged_asynchronously():
    ptx = ptx_of("softmax-bf16-4096x50257")
    # The simulator cannot see a missing wait.
    steps = ["cp.async.cg", "cp.async.wait_group", "ld.shared", "st.async", "try_wait"]
    places = [ptx.index(step) for step in steps]
    assert places == sorted(places)


def test_a_backward_pass_prefetches_its_next_rows():
    assert "prefetch.global.L2" in ptx_of("layer_norm_backward-bf16-16384x4096")


@pytest.mark.parametrize(
    ("width", "chip", "memory"),
    [
        (4096, "sm_90", "registers"),
        (32768, "sm_90", "registers"),
        (32768, "sm_80", "shared"),
        (2**19, "sm_90", "shared"),
    ],
)
def test_a_normalized_row_is_read_once(width, chip, memory):
    x = torch.randn(2, width, dtype=torch.bfloat16)
    y, in_global, in_shared = traffic_of(lambda o, x: o.softmax(x), x, chip=chip)
    assert_matches(y, x.double().softmax(-1), scale=1 / width)
    assert sum(entry.bytes_read for entry in in_global) == x.nbytes
    staged = sum(entry.bytes_written for entry in in_shared)
    assert (staged >= x.nbytes) == (memory == "shared")


def biased(ops, grad):
    """A gradient with a batch axis, and its sum as a linear layer's bias takes it."""
    rows = ops.reshape(grad, [-1, grad.size(2)])
    return grad, ops.reshape(ops.sum(rows, [0], keepdim=True), [-1])


def centered(ops, x):
    return x - ops.mean(x, [2], keepdim=True)


@pytest.mark.parametrize("shape", [(3, 50, 96), (4, 16, 64), (8, 128, 64)], ids=str)
@pytest.mark.parametrize(
    ("build", "oracle"),
    [
        (lambda o, x: o.tanh(x), torch.tanh),
        (centered, lambda x: x - x.mean(2, keepdim=True)),
    ],
    ids=["pointwise", "normalization"],
)
def test_a_sum_of_merged_rows_joins_their_kernel(build, oracle, shape):
    x = torch.randn(shape)
    fd = define(lambda o, x: biased(o, build(o, x)), x)
    with fuser.Simulator(traffic=True) as simulator:
        y, total = fd.execute([x])
    assert_matches(y, oracle(x.double()))
    assert_matches(total, oracle(x.double()).sum((0, 1)), scale=45)
    assert {entry.launch for entry in simulator.traffic} == {0}
    # In the other shapes, spare threads add loads.
    if shape == (8, 128, 64):
        (read,) = (entry for entry in simulator.traffic if entry.tensor == "T0")
        assert read.bytes_read == x.nbytes


def test_odd_rows_move_mostly_in_vectors():
    x = torch.randn(8, 4095)
    y, in_global, _ = traffic_of(lambda o, x: o.softmax(x), x)
    assert_matches(y, x.double().softmax(-1), scale=1 / 4095)
    # One element for each thread would take this many requests to load alone.
    assert sum(entry.requests for entry in in_global) < x.numel() / 32


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_transpose_is_coalesced_and_free_of_bank_conflicts(dtype):
    x = torch.randn(128, 192, dtype=dtype)
    y, in_global, in_shared = traffic_of(
        lambda o, x: o.cast(o.neg(o.permute(x, [1, 0])), x.dtype), x
    )
    assert_matches(y, -x.double().T)
    assert in_shared
    for entry in in_global + in_shared:
        assert entry.transactions == entry.ideal_transactions, entry
