# The pieces of a cat are computed once, and stored where they belong.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import pytest
import torch
from idioms import channels_last, check, rms_norm
from recording import Compiled
from support import assert_matches


def test_dear_pieces_are_computed_once(device):
    def function(x, y):
        gate = x.sigmoid()
        return torch.cat([gate * y, gate * x], 1).half()

    compiled = check(device, function, *torch.randn(2, 1024, 512))
    assert compiled.launches == 1
    assert compiled.ptx().count("ld.global") <= compiled.ptx().count("st.global") * 2


@pytest.mark.parametrize("count", [2, 8])
def test_pieces_of_a_channels_last_image(device, count):
    images = [channels_last(4, 32, 64, 128 // count) for _ in range(count)]
    check(device, lambda *xs: torch.cat([x.exp() for x in xs], 1), *images)


def test_pieces_of_two_layouts_are_each_copied_once(device):
    x, y = torch.randn(512, 1024).T, torch.randn(1024, 512)
    compiled = check(device, lambda x, y: torch.cat([x, y]), x, y)
    assert sorted(compiled.schedulers) == ["pointwise", "transpose"]
    assert compiled.workspace_bytes == 0


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_norm_stores_its_own_piece(device, axis, dynamic):
    def function(x, y):
        return torch.cat([rms_norm(x), y.softmax(-1)], axis)

    compiled = check(device, function, *torch.randn(2, 1024, 512), dynamic=dynamic)
    assert set(compiled.schedulers) == {"inner_persistent"}
    assert compiled.workspace_bytes == 0


def test_a_scan_stores_its_own_piece(device):
    x = torch.randint(-3, 4, (2048, 512)).float()
    compiled = check(device, lambda x: torch.cat([x[:, :1], x.cumsum(1)], 1), x)
    assert compiled.workspace_bytes == 0


@pytest.mark.parametrize("dynamic", [False, True])
def test_what_follows_a_cat_moves_into_its_pieces(device, dynamic):
    def embed(token, patches, positions):
        tokens = token.expand(len(patches), 1, -1)
        y = torch.cat([tokens, patches.flatten(2).mT], 1) + positions
        return y * y.sigmoid()

    shapes = (1, 1, 256), (24, 256, 14, 14), (1, 197, 256)
    compiled = check(device, embed, *map(torch.randn, shapes), dynamic=dynamic)
    assert sorted(compiled.schedulers) == ["pointwise", "transpose"]
    assert compiled.workspace_bytes == 0


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_rotation_of_joined_sequences_stays_with_their_norms(device, dynamic):
    def function(text, image, cos, sin):
        y = torch.cat([rms_norm(text), rms_norm(image)], 1)
        turned = torch.stack([-y[..., 1::2], y[..., ::2]], -1).flatten(-2)
        return (y * cos + turned * sin).transpose(1, 2)

    shapes = (2, 77, 8, 64), (2, 1024, 8, 64), (1101, 1, 64), (1101, 1, 64)
    inputs = map(torch.randn, shapes)
    compiled = check(device, function, *inputs, scale=4, dynamic=dynamic)
    assert set(compiled.schedulers) == {"inner_persistent"}
    assert compiled.workspace_bytes == 0


def test_pieces_of_two_layouts_that_are_returned_and_read(device):
    def function(x, y):
        whole = torch.cat([x, y]) + 1
        return whole, rms_norm(whole)

    x, y = torch.randn(512, 1024).T, torch.randn(1024, 512)
    compiled, wanted = Compiled(device, function), function(x.double(), y.double())
    for got, want in zip(compiled(x, y), wanted, strict=True):
        assert_matches(got, want)
    assert compiled.workspace_bytes == 0


def test_a_cat_that_meets_its_own_transpose(device):
    def function(x, y):
        whole = torch.cat([x.tanh(), y])
        return whole + whole.T

    check(device, function, *torch.randn(2, 512, 1024))


def test_two_cats_that_lead_to_one_result(device):
    def function(x, y, z):
        return torch.cat([x.exp(), y]) * torch.cat([y[:100].tanh(), z])

    check(device, function, *(torch.randn(n, 1024) for n in (512, 512, 924)))


def test_a_cat_with_two_readers_keeps_both(device):
    def function(x, y):
        whole = torch.cat([x.exp(), y])
        return whole + 1, whole * 2

    x, y = torch.randn(2, 512, 1024)
    found, wanted = Compiled(device, function)(x, y), function(x.double(), y.double())
    for got, want in zip(found, wanted, strict=True):
        assert_matches(got, want)
