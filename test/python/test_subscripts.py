# `x[...]`, `split` and `stack` mean what they mean in PyTorch and NumPy.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import itertools

import fuser
import numpy as np
import pytest
import torch
from fuser import DefinitionError, InputError, KernelFault
from support import define

S = np.s_
KEYS = [
    *(S[1], S[-1], S[1:], S[:-1], S[::2], S[::-1], S[5:1:-2], S[-9:9], S[2:1], S[()]),
    *(S[None], S[...], S[..., 0], S[..., None, -2:], S[0, ..., 1], S[1, 2, 3]),
    *(S[:, None, 1, None], S[np.int64(1), : 10**30], S[:, -(10**30) :: 3, ::-3]),
]


@pytest.mark.parametrize("static", [False, True])
def test_basic_indexing(device, static):
    x = torch.arange(60.0).reshape(3, 4, 5)
    outputs = device.compute(lambda o, x: [x[k] + 0 for k in KEYS], x, static=static)
    for key, got in zip(KEYS, outputs, strict=True):
        np.testing.assert_array_equal(got, x.numpy()[key], str(key), strict=True)


def test_bounds_that_each_call_chooses(device):
    def cut(x, a, b):
        return x[a:b], x[b:a:-1], x[:, a], x[x.shape[0] // 2 :, :b]

    x = torch.arange(20.0).reshape(5, 4)
    fd = define(lambda o, *inputs: [y + 0 for y in cut(*inputs)], x, 0, 0)
    for a, b in itertools.product([-4, -1, 0, 3], [-7, -2, 0, 2, 9]):
        for got, want in zip(device.run(fd, x, a, b), cut(x.numpy(), a, b)):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_an_index_tensor(device, dtype):
    def pick(x, i):
        return x[i], x[:, i], x[1:, None, i, ::2], x[0, :, i], x[..., i[0, 1]]

    x = torch.arange(60.0).reshape(3, 4, 5)
    i = torch.tensor([[2, -1], [0, -3]], dtype=dtype)
    device.check(lambda o, x, i: pick(x, i), pick, x, i)


def test_split_and_stack(device):
    def rotate(x, stack):
        first, rest = x.split([2, x.shape[1] - 2], 1)
        return stack([-first, rest[:, -2:]], -1), *x.split([0, 3])

    x = torch.randn(3, 7)
    device.check(lambda o, x: rotate(x, o.stack), lambda x: rotate(x, torch.stack), x)
    device.check(lambda o, x: x.split(3, -1), lambda x: x.split(3, -1), x, static=True)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda o, x: x[0, 0, 0], "one index for each axis"),
        (lambda o, x: x[..., 0, ...], "at most one ellipsis"),
        (lambda o, x: x[x > 0], "for a mask, use ops.where"),
        (lambda o, x: x[[0, 1]], "but got a list"),
        (lambda o, x: x[0.5], "integer"),
        (lambda o, x: x[::0], "stride"),
        (lambda o, x: x[3], "index 3 is outside axis 0"),
        (lambda o, x: x.split([1, 1]), "add up to"),
        (lambda o, x: o.stack([x, x[0]]), "rank"),
    ],
)
def test_what_is_refused_at_the_users_line(build, message):
    with pytest.raises(DefinitionError, match=message) as caught:
        define(build, torch.ones(3, 4), static=True)
    assert str(caught.value).startswith(f"{__file__}:{build.__code__.co_firstlineno}:")


def test_what_is_refused_at_the_call(sim):
    x = torch.ones(3, 4)
    for build in (lambda o, x: x[3] + 0, lambda o, x: x.split([1, 1])[0] + 0):
        with pytest.raises(InputError):
            sim.compute(build, x)
    with pytest.raises(KernelFault):
        sim.compute(lambda o, x, i: x[i], x, torch.tensor([-4]))
        fuser.synchronize()
