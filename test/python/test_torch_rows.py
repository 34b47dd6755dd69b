# A norm reads its rows once, whatever follows it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import pytest
import torch
import torch.nn.functional as F
from idioms import check, rms_norm, step
from recording import Compiled
from support import assert_matches

MOVES = {
    "crop": lambda y: y[:, 1:] * 2,
    "last": lambda y: y[:, -1] * 2,
    "every_other": lambda y: y[1:, ::2] * 2,
    "flip": lambda y: y.flip(0, 1),
    "pad": lambda y: F.pad(y, [0, 0, 3, 1, 0, 2], value=2.5),
    "pad_and_crop": lambda y: F.pad(y, [0, 0, 1, -1]),
    "reflect": lambda y: F.pad(y, [0, 0, 2, 2], "reflect"),
    "pad_and_roll": lambda y: F.pad(y, [0, 0, 0, 4]).roll(-3, 1),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", MOVES)
def test_moved_rows_are_normalized_in_one_kernel(device, name, dynamic):
    def function(x, weight):
        return MOVES[name](F.layer_norm(x, weight.shape, weight))

    x, weight = torch.randn(5, 10, 96), torch.randn(96)
    compiled = check(device, function, x, weight, scale=4, dynamic=dynamic)
    assert compiled.launches == 1
    x.requires_grad_()
    step(device, function, x, weight, scale=10, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        F.cosine_similarity,
        lambda x, y: rms_norm(x) + F.layer_norm(y, y.shape[1:]),
        lambda x, y: (x.softmax(1) * y.log_softmax(1)).sum(1),
    ],
    ids=["cosine", "two_norms", "cross_entropy"],
)
def test_norms_whose_results_meet_share_a_kernel(device, function, dynamic):
    x, y = torch.randn(2, 40, 768)
    assert check(device, function, x, y, scale=8, dynamic=dynamic).launches == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
        lambda x, y: (rms_norm(x) * y).abs().amax(),
    ],
    ids=["loss", "scale"],
)
def test_a_total_of_normalized_rows_reads_them_once(sim, function, dynamic):
    x, y = torch.randn(2, 1024, 512)
    with fuser.Simulator(traffic=True) as simulator:
        check(sim, function, x, y, scale=8, dynamic=dynamic)
    in_global = [entry for entry in simulator.traffic if entry.memory == "global"]
    assert sum(entry.bytes_read for entry in in_global) < 2.1 * x.nbytes


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("batch", [3, 40], ids=["ours", "cublas"])
@pytest.mark.parametrize("token", [0, slice(-1, None)], ids=["first", "last"])
def test_a_head_normalizes_only_its_tokens(sim, token, batch, dynamic):
    def function(x, weight):
        return F.linear(F.layer_norm(x, x.shape[2:])[:, token], weight)

    x, weight = torch.randn(batch, 16000 // batch, 256), torch.randn(256, 256) / 16
    with fuser.Simulator(traffic=True) as simulator:
        compiled = check(sim, function, x, weight, scale=8, dynamic=dynamic)
    in_global = [entry for entry in simulator.traffic if entry.memory == "global"]
    assert sum(entry.bytes_read for entry in in_global) < x.nbytes / 2
    assert "bmm" not in str(compiled.reports[0].left)


def test_dropped_rows_are_not_read(sim):
    x = torch.randn(4, 100, 64)
    with fuser.Simulator(traffic=True) as simulator:
        check(sim, lambda x: x.softmax(-1)[:, -1] * 2, x)
    in_global = [entry for entry in simulator.traffic if entry.memory == "global"]
    assert sum(entry.bytes_read for entry in in_global) < x.nbytes / 10


def test_padded_rows_divide_by_no_zero(device):
    def function(x):
        return F.pad(x // x.amax(1, True), [0, 0, 2, 2], value=7)

    x = torch.randint(1, 4, (6, 32))
    assert torch.equal(Compiled(device, function)(x)[0], function(x))


def test_square_windows_of_symbolic_size_stay_with_their_norm(device):
    def function(x, count):
        y = rms_norm(x).view(len(x), count, 7, count, 7, x.size(3))
        return y.transpose(2, 3).contiguous()

    compiled = Compiled(device, function, dynamic=True)
    for count in (3, 5):
        x = torch.randn(2, 7 * count, 7 * count, 24)
        assert_matches(compiled(x, count)[0], function(x.double(), count))
        assert compiled.launches == 1
