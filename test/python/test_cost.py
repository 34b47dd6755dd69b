# The cost model's choices, and the cliffs that the speed fuzzer found.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import pytest
import torch
import torch.nn.functional as F
from fuser_fuzz.speed import trial
from fuser_fuzz.speed.generator import FAMILIES, draw
from fuser_fuzz.speed.survey import LIMITS
from support import assert_matches, count_spilled_bytes, define

BF16 = torch.bfloat16


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def channels_last(*shape, **options):
    return torch.randn(shape, **options).contiguous(memory_format=torch.channels_last)


def explain(build, *inputs, chip="sm_90", static=False):
    return define(build, *inputs, static=static).explain(inputs, chip)


def schedulers(explanation):
    return [segment["scheduler"] for segment in explanation.segments]


def transposed_sum(ops, x, y):
    return x + ops.permute(y, [1, 0])


def test_explain_takes_meta_tensors_larger_than_any_memory():
    x = meta(2**22, 2**17)
    (kernel,) = explain(lambda o, x: o.sum(x, [1]), x).kernels
    assert kernel.grid[0] == 2**22
    assert ".entry" in define(lambda o, x: o.exp(x), x).ptx([x])


def test_explain_lists_the_candidates_and_takes_the_cheapest():
    found = explain(transposed_sum, meta(4096, 8192), meta(8192, 4096))
    (segment,) = found.segments
    prices = {price["plan"].split()[1]: price for price in segment["candidates"]}
    assert segment["scheduler"] == "transpose"
    assert prices["transpose"]["total"] < prices["pointwise"]["total"]
    assert prices["transpose"]["plan"] in str(found)


@pytest.mark.parametrize(("chip", "peak"), [("sm_80", 2.04e6), ("sm_90", 3.35e6)])
def test_a_stream_is_priced_at_its_devices_bandwidth(chip, peak):
    x = meta(2**28)
    (segment,) = explain(lambda o, x: o.neg(x), x, chip=chip, static=True).segments
    assert 1 < segment["candidates"][0]["total"] / (2 * x.nbytes / peak) < 1.25


def test_a_function_may_name_its_candidate(device):
    text = """
    func.func @f(%x: tensor<1024x512xf32>) -> tensor<512x1024xf32>
        attributes {fuser.heuristics = #fuser.heuristics<candidate = NUMBER>} {
      %0 = fuser.permute %x order [1, 0] : tensor<1024x512xf32> -> tensor<512x1024xf32>
      %1 = arith.negf %0 : tensor<512x1024xf32>
      return %1 : tensor<512x1024xf32>
    }"""
    x = device.put(torch.randn(1024, 512))
    (own,) = fuser.compile(text.replace("NUMBER", "0")).explain([x]).segments
    assert own["scheduler"] == "transpose"
    other = next(c["plan"] for c in own["candidates"] if "pointwise" in c["plan"])
    function = fuser.compile(text.replace("NUMBER", other.partition(".")[0]))
    assert schedulers(function.explain([x])) == ["pointwise"]
    assert torch.equal(function(x)[0], -x.T)


def test_a_plan_depends_on_the_bucket_and_not_on_the_example():
    def build(ops, x):
        return ops.cumsum(ops.permute(x, [1, 0]), 1)

    first, second = (explain(build, meta(n, 8 * n)) for n in (1536, 1600))
    assert first.guards == second.guards
    assert [(s["scheduler"], s["heuristics"]) for s in first.segments] == [
        (s["scheduler"], s["heuristics"]) for s in second.segments
    ]


def layer_norm(ops, x, weight, bias):
    variance, mean = ops.var_mean(x, [1], 0, True)
    return ops.cast((x - mean) * ops.rsqrt(variance + 1e-5) * weight + bias, BF16)


def test_a_layer_norm_at_200_shapes_needs_few_variants():
    def inputs(rows, width):
        return [meta(*shape, dtype=BF16) for shape in ((rows, width), [width], [width])]

    fd = define(layer_norm, *inputs(2, 2))
    widths = (256, 384, 512, 768, 1000, 1024, 2048, 4096, 5120, 8192)
    plans = {
        tuple(fd.explain(inputs(2 + rows**4, width), "sm_90").guards)
        for rows in range(20)
        for width in widths
    }
    assert len(plans) <= 30


# Each is large enough to be priced.
ACROSS_THE_GRAIN = {
    "rows in memory order": (lambda x: x.abs().mean(3), (4, 24, 96, 64)),
    "a short side": (lambda x: (x + 1).contiguous(), (16, 3, 128, 96)),
    "a temporary's layout": (lambda x: x.cumsum(2).amax(1), (4, 64, 48, 48)),
    "a result in another layout": (lambda x: x.log_softmax(3), (4, 256, 24, 24)),
    "a scan into another layout": (lambda x: x.cumsum(0), (64, 32, 20, 16)),
}


@pytest.mark.parametrize("name", ACROSS_THE_GRAIN)
def test_channels_last_tensors_move_in_whole_sectors(sim, name):
    function, shape = ACROSS_THE_GRAIN[name]
    x = channels_last(*shape)
    compiled, _ = sim.compile(function)
    with fuser.Simulator(checks=False, traffic=True) as simulator:
        y = compiled(x)
    assert_matches(y, function(x.double()), scale=100)
    assert y.stride() == function(x).stride()
    sectors = sum(t.transactions for t in simulator.traffic if t.memory == "global")
    # Either side alone would touch eight times its own sectors across the grain.
    assert sectors * 32 < 3.5 * (x.nbytes + y.nbytes)


@pytest.mark.parametrize("op", ["sort", "topk"])
def test_long_columns_are_sorted_beside_tiles(op):
    def build(ops, x):
        return ops.sort(x, 0) if op == "sort" else ops.topk(x, 8, 0)

    assert {*schedulers(explain(build, meta(4096, 8192)))} == {"transpose", "sort"}


def test_a_sort_between_two_transposes_is_right(device):
    x = torch.randn(2048, 272).to(BF16)
    fd = define(lambda o, x: o.sort(x, 0), x)
    assert len(device.kernels(fd, x)) > 1
    with fuser.Simulator(checks=False):
        values, indices = device.run(fd, x)
    want = x.sort(dim=0, stable=True)
    assert torch.equal(values, want.values) and torch.equal(indices, want.indices)


@pytest.mark.parametrize(
    ("shape", "axes"), [((41600, 101), [0]), ((64, 1344, 7, 7), [0, 2, 3])], ids=str
)
def test_odd_columns_and_planes_are_read_in_vectors(device, shape, axes):
    x = torch.randn(shape).to(BF16)
    fd = define(lambda o, x: o.var_mean(x, axes), x)
    assert "lanes=8" in fd.explain([x]).segments[0]["heuristics"]
    with fuser.Simulator(checks=False):
        found = device.run(fd, x)
    for got, want in zip(found, torch.var_mean(x.double(), axes)):
        assert_matches(got, want)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("width", [333, 511, 769])
def test_a_layer_norm_of_odd_rows_moves_words(device, width, static):
    x, weight, bias = (torch.randn(n).to(BF16) for n in ((7, width), width, width))
    fd = define(layer_norm, x, weight, bias, static=static)
    assert "lanes=2" in fd.explain([x, weight, bias]).segments[0]["heuristics"]
    want = F.layer_norm(x.double(), [width], weight.double(), bias.double())
    assert_matches(device.run(fd, x, weight, bias)[0], want)


def test_a_grouped_router_is_one_kernel(device):
    def route(scores):
        groups = scores.view(len(scores), 8, -1)
        best = groups.topk(2)[0].sum(-1).topk(4)[1]
        keep = torch.zeros_like(groups[..., 0]).scatter_(1, best, 1).bool()
        return groups.masked_fill(~keep[..., None], -torch.inf).flatten(1).topk(8)

    x = device.put(torch.randn(37, 256))
    with fuser.Simulator(traffic=True) as simulator:
        assert all(map(torch.equal, device.compile(route)[0](x), route(x)))
    assert device.name == "cuda" or len(simulator.instructions) == 1


def test_a_kernel_that_no_scheduler_takes_is_cut(device):
    text = """
    func.func @f(%x: tensor<40x40xf32>) -> (tensor<40x40xf32>, tensor<40xf32>) {
      %r:2 = fuser.kernel "k"(%a = %x : tensor<40x40xf32>)
          -> (tensor<40x40xf32>, tensor<40xf32>) {
        %s:2 = fuser.stage "T1" {
          %0:2 = fuser.sort %a axis 0
              : (tensor<40x40xf32>) -> (tensor<40x40xf32>, tensor<40x40xi64>)
        }
        %m = fuser.stage "T3" {
          %0 = fuser.reduce max %s#0 axes [1] : (tensor<40x40xf32>) -> tensor<40xf32>
        }
        fuser.yield %s#0, %m : tensor<40x40xf32>, tensor<40xf32>
      }
      return %r#0, %r#1 : tensor<40x40xf32>, tensor<40xf32>
    }"""
    function, x = fuser.compile(text), device.put(torch.randn(40, 40))
    assert schedulers(function.explain([x])) == ["sort", "inner_reduction"]
    want = x.sort(0).values
    assert all(map(torch.equal, function(x), (want, want.amax(1))))


def test_the_input_of_a_strided_window_is_not_stored():
    def build(ops, x):
        y = ops.tanh(ops.exp(x))
        rows, columns = x.shape
        taps = (
            ops.slice(y, [i, j], [rows - 2 + i, columns - 2 + j], [2, 2], True)
            for i in range(3)
            for j in range(3)
        )
        return sum(taps)

    assert len(explain(build, meta(8192, 8192), static=True).kernels) == 1


# The top-k of a few columns is too small to be worth a transpose, and L1 serves most of
# the 27 taps of a pool over a stencil.
KNOWN = {4: {"sectors", "instructions"}, 6: {"sectors"}}


@pytest.mark.parametrize("seed", range(2 * len(FAMILIES)))
def test_a_sample_of_the_speed_fuzzer_meets_no_new_cliff(sim, seed):
    ratios = trial.count(draw(seed, 4 << 20))
    past = {name for name, ratio in ratios.items() if ratio > LIMITS[name]}
    assert past <= KNOWN.get(seed, set()), ratios


@pytest.mark.parametrize("axis", [0, 1])
def test_many_sums_of_one_tensor_read_it_once(device, tmp_path, axis):
    def build(ops, x):
        return [ops.sum(ops.abs(x - shift), [axis]) for shift in range(12)]

    def oracle(x):
        return [(x - shift).abs().sum(axis) for shift in range(12)]

    device.check(build, oracle, torch.randn(1024, 512), static=True, scale=1e4)
    x = meta(16384, 4096, dtype=BF16)
    assert len(explain(build, x, static=True).segments) == 1
    path = tmp_path / "sums.ptx"
    path.write_text(define(build, x, static=True).ptx([x], "sm_90"))
    assert count_spilled_bytes(path) <= 64


def test_a_scan_starts_its_loads_before_it_divides():
    x = meta(512, 65536)
    ptx = define(lambda o, x, y: o.cumsum(x / y, 0), x, x).ptx([x, x], "sm_90")
    assert ptx.rindex("ld.global") < ptx.index("div.rn.f32")


def test_only_round_widths_of_a_table_have_variants_of_their_own():
    def guards(width):
        table, rows = meta(1000, width), meta(300, dtype=torch.int64)
        return explain(lambda o, x, i: o.index_select(x, i, 0), table, rows).guards

    assert guards(1000) == guards(1008) == guards(64 * 13)
    assert guards(768) != guards(1024)
