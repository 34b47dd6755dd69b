# Products of a few rows under torch.compile.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import fuser
import pytest
import torch
import torch.nn.functional as F
from fuser._private.torch_backend import products
from recording import Compiled
from support import as_list, assert_matches

BF, HALF, F32 = torch.bfloat16, torch.float16, torch.float32


@pytest.fixture(autouse=True)
def small_products_too(monkeypatch):
    monkeypatch.setattr(products, "_LEAST_ELEMENTS", 0)


def integers(*shape, dtype=BF):
    """Their sums of products are exact in any order."""
    return torch.randint(-2, 3, shape).to(dtype)


def check_exactly(device, function, *inputs, schedulers=("product",)):
    compiled = Compiled(device, function)
    for got, want in zip(compiled(*inputs), as_list(function(*inputs)), strict=True):
        assert torch.equal(got, want)
        assert got.stride() == want.stride()
    assert compiled.schedulers == list(schedulers)
    assert not compiled.reports[0].left
    return compiled


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype", "is_inner"),
    [
        (1, 1096, 67, BF, True),
        (1, 72, 130, HALF, True),
        (3, 264, 67, HALF, True),
        (13, 1096, 70, BF, True),
        (3, 200, 65, F32, True),
        (1, 1001, 72, BF, False),
        (2, 4500, 64, HALF, False),
        (5, 1001, 72, BF, False),
        (8, 320, 128, HALF, False),
    ],
    ids=str,
)
def test_a_product_with_its_bias(device, rows, depth, columns, dtype, is_inner):
    x, bias = integers(rows, depth, dtype=dtype), integers(columns, dtype=dtype)
    weight = integers(columns, depth, dtype=dtype)
    weight = weight if is_inner else weight.T.contiguous().T
    compiled = check_exactly(
        device, lambda x, w, b: F.linear(x, w, b).relu(), x, weight, bias
    )
    if (is_inner or rows > 2) and dtype is not F32 and depth > 256:
        assert "mma.sync" in compiled.ptx()


def test_vectors_batches_and_few_columns(device):
    def function(matrix, vector, columns, rows, matrices):
        return matrix @ vector, (matrix * 2) @ columns, rows @ matrices.mT

    shapes = (70, 128), (128,), (128, 3), (3, 2, 64), (3, 65, 64)
    inputs = [integers(*shape) for shape in shapes]
    check_exactly(device, function, *inputs, schedulers=["product"] * 3)


def rms_norm(x, weight):
    wide = x.float()
    return (wide * (wide.square().mean(-1, True) + 1e-6).rsqrt()).to(x.dtype) * weight


@pytest.mark.parametrize("rows", [1, 5])
def test_a_block_of_a_decoder_takes_a_launch_for_each_input(device, rows):
    def block(x, norm, gate, up, down, query, key):
        h = rms_norm(x, norm)
        x = x + F.linear(F.silu(F.linear(h, gate)) * F.linear(h, up), down)
        h = rms_norm(x, norm)
        return F.linear(h, query).view(rows, 1, 2, -1).transpose(1, 2), F.linear(h, key)

    shapes = (96, 256), (96, 256), (256, 96), (128, 256), (64, 256)
    inputs = [torch.randn(rows, 1, 256), torch.randn(256)]
    inputs = [x.to(BF) for x in inputs + [torch.randn(s) / 16 for s in shapes]]
    compiled = Compiled(device, block)
    for got, want in zip(compiled(*inputs), block(*inputs), strict=True):
        torch.testing.assert_close(got, want, rtol=2**-6, atol=2**-5)
    assert compiled.schedulers == ["product"] * 3


@pytest.mark.parametrize("dtype", [BF, HALF], ids=str)
@pytest.mark.parametrize("rows", [1, 8])
def test_weights_of_four_bits(device, rows, dtype):
    def function(x, packed, scales):
        w = torch.stack([packed & 15, packed >> 4], -1).view(64, -1, 128).to(dtype) - 8
        return F.linear(x, (w * scales).view(64, -1))

    packed = torch.randint(256, (64, 576), dtype=torch.uint8)
    inputs = integers(rows, 1152, dtype=dtype), packed, integers(64, 9, 1, dtype=dtype)
    ptx = check_exactly(device, function, *inputs).ptx()
    assert "cvt.rn.f32.u" not in ptx and "ld.global.nc.b8" not in ptx


@pytest.mark.parametrize("dtype", [BF, HALF], ids=str)
def test_every_byte_converts_exactly(device, dtype):
    def function(signed, unsigned):
        return [
            *(
                x.to(dtype)
                for x in (signed, unsigned, unsigned >> 1, (signed & 15) - 8)
            ),
            *(x.to(dtype) - 127 for x in (signed, unsigned, unsigned & 127)),
        ]

    unsigned = torch.arange(4096).to(torch.uint8)
    inputs = unsigned.to(torch.int8), unsigned
    compiled = check_exactly(device, function, *inputs, schedulers=["pointwise"] * 2)
    assert "cvt.rn" not in compiled.ptx()


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn], ids=str)
def test_weights_of_eight_bits(device, dtype):
    inputs = integers(2, 528), integers(72, 528, dtype=dtype), integers(72)
    check_exactly(device, lambda x, w, s: F.linear(x, w.to(BF)) * s, *inputs)


@pytest.mark.parametrize("rows", [1, 3])
def test_what_is_not_finite_stays_in_its_row_and_column(device, rows):
    x, weight = integers(rows, 264), integers(67, 264)
    weight[0, 0], weight[66, 263], x[1:2, 0] = torch.nan, torch.inf, torch.inf
    (got,) = Compiled(device, lambda x, w: F.linear(x, w))(x, weight)
    assert_matches(got, F.linear(x.double(), weight.double()))


def test_dynamic_sizes_go_back_to_pytorch_with_many_rows(device):
    compiled = Compiled(device, lambda x, w: F.linear(x, w) * 2, dynamic=True)
    for batch, rows, depth, columns in (2, 3, 64, 72), (3, 5, 136, 67), (6, 3, 64, 72):
        x, weight = integers(batch, rows, depth), integers(columns, depth)
        assert torch.equal(compiled(x, weight)[0], F.linear(x, weight) * 2)
        assert compiled.schedulers == ["product" if batch * rows <= 16 else "pointwise"]


def test_a_chip_without_the_tensor_cores(sim):
    with fuser.Simulator(chip="sm_75"):
        inputs = integers(3, 264, dtype=HALF), integers(67, 264, dtype=HALF)
        compiled = check_exactly(sim, lambda x, w: F.linear(x, w), *inputs)
    assert "mma" not in compiled.ptx("sm_75")


def test_only_prefetches_come_before_the_wait_for_the_last_kernel(sim):
    inputs = integers(1, 256), integers(64, 256)
    compiled = check_exactly(sim, lambda x, w: F.linear(x - x.max(), w), *inputs)
    before, after = compiled.ptx().split("griddepcontrol.wait")
    # The driver's compiler would move loads up past a wait that is in no loop.
    assert after.index("bra") < after.index("ld.global")
    assert "prefetch.global.L2" in before
    assert "ld.global" not in before and "st.global" not in before
    assert "griddepcontrol" not in compiled.ptx("sm_80")


def test_kernels_that_overlap_in_a_graph_see_each_others_writes(cuda):
    def step(x, weight):
        weight.copy_(weight.roll(1, 0))
        return F.linear(x, weight).clamp(-2, 2).cumsum(1).remainder(3)

    x, weight = integers(2, 2048).cuda(), integers(2048, 2048).cuda()
    compiled, _ = cuda.compile(step)
    compiled(x, weight.clone())
    graph, ours, y = torch.cuda.CUDAGraph(), weight.clone(), x
    with torch.cuda.graph(graph):
        for _ in range(20):
            y = compiled(y, ours)
    for _ in range(5):
        graph.replay()
        want = x
        for _ in range(20):
            want = step(want, weight)
        assert torch.equal(y, want)
