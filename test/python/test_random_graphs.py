# Random graphs of shape ops, pointwise maths and reductions, compared with NumPy.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""For a long run: `pytest test/python/test_random_graphs.py --graphs 5000 -n auto`.
A failure prints its seed, for `--graph-seed N --graphs 1`, and a script."""

import math
import random
import re
from typing import Any, NamedTuple

import fuser
import numpy as np
import pytest
import torch
from fuser import DataType, FuserError, FusionDefinition

SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 12, 13, 16, 31, 32, 37, 64, 130)
MAX_ELEMENTS = 6000
# Whole numbers below this stay exact in float32 through one more product or sum.
MAX_VALUE = 2000
GRAPHS_PER_TEST = 10


class Pair(NamedTuple):
    """A tensor of the fusion, and its value."""

    tensor: Any
    value: np.ndarray


class Builder:
    """Every value is a whole number, so the comparison can be exact."""

    def __init__(self, fd, seed):
        self.fd, self.ops, self.rng = fd, fd.ops, random.Random(seed)
        self.inputs = []
        self.pool = []

    def shape(self):
        shape = [
            self.rng.choice(SIZES)
            for _ in range(self.rng.choice((0, 1, 2, 2, 3, 3, 4)))
        ]
        return (
            shape
            if math.prod(max(n, 1) for n in shape) <= MAX_ELEMENTS
            else self.shape()
        )

    def input(self, shape, broadcasts=()):
        rng = self.rng
        order = list(range(len(shape)))
        if rng.random() < 0.3:
            rng.shuffle(order)
        strides, step, odd = [0] * len(shape), 1, rng.random() < 0.3
        for axis in reversed(order):
            step = step * rng.choice((1, 1, 2)) + rng.choice((0, 0, 1)) if odd else step
            strides[axis] = 0 if odd and rng.random() < 0.15 else step
            step *= max(shape[axis], 1)
        offset = rng.choice((0, 0, 0, 1, 2))
        generator = torch.Generator().manual_seed(rng.getrandbits(32))
        data = torch.randint(-4, 5, (step + offset,), generator=generator).float()
        x = data.as_strided(shape, strides, offset)
        self.inputs.append(x)
        declared = [
            n if axis in broadcasts or rng.random() < 0.2 else -1
            for axis, n in enumerate(shape)
        ]
        return Pair(self.fd.define_tensor(declared), x.double().numpy())

    def size(self, x, axis):
        return x.tensor.size(axis) if self.rng.random() < 0.7 else x.value.shape[axis]

    def axes(self, x):
        rank = x.value.ndim
        return self.rng.sample(range(rank), self.rng.randint(1, rank))

    def unary(self, x):
        name = self.rng.choice(("neg", "abs", "sign"))
        function = np.negative if name == "neg" else getattr(np, name)
        return getattr(self.ops, name)(x.tensor) + 1, function(x.value) + 1

    def binary(self, x):
        rng, shape = self.rng, x.value.shape
        peers = [y for y in self.pool if y.value.shape == shape]
        if rng.random() < 0.5:
            y = rng.choice(peers)
        else:
            shape = shape[rng.randint(0, len(shape)) :]
            ones = [axis for axis in range(len(shape)) if rng.random() < 0.3]
            y = self.input([1 if a in ones else n for a, n in enumerate(shape)], ones)
        name = rng.choice(("add", "sub", "mul", "maximum", "where"))
        if name == "where":
            chosen = self.ops.where(x.tensor > y.tensor, y.tensor, 2.0)
            return chosen, np.where(x.value > y.value, y.value, 2.0)
        function = {"sub": np.subtract, "mul": np.multiply}.get(name) or getattr(
            np, name
        )
        return getattr(self.ops, name)(x.tensor, y.tensor), function(x.value, y.value)

    def reduce(self, x, keepdim=None):
        axes = self.axes(x)
        keepdim = self.rng.random() < 0.5 if keepdim is None else keepdim
        empty = any(x.value.shape[axis] == 0 for axis in axes)
        name = "sum" if empty else self.rng.choice(("sum", "sum", "max", "min"))
        value = getattr(np, name)(x.value, tuple(axes), keepdims=keepdim)
        return getattr(self.ops, name)(x.tensor, axes, keepdim), value

    def normalize(self, x):
        tensor, value = self.reduce(x, keepdim=True)
        return x.tensor - tensor, x.value - value

    def permute(self, x):
        order = self.rng.sample(range(x.value.ndim), x.value.ndim)
        return self.ops.permute(x.tensor, order), x.value.transpose(order)

    def reshape(self, x):
        rng, old = self.rng, x.value.shape
        start = rng.randint(0, len(old))
        stop = rng.randint(start, len(old))
        count, middle = math.prod(old[start:stop]), []
        for _ in range(rng.randint(0, 2)):
            middle.append(rng.choice([d for d in range(1, 40) if count % d == 0]))
            count //= middle[-1]
        middle.append(count)
        rng.shuffle(middle)
        shape = [*old[:start], *middle, *old[stop:]]
        sizes = [self.size(x, axis) for axis in range(len(old))]
        sizes[start:stop] = middle
        if x.value.size and rng.random() < 0.6:
            sizes[rng.randrange(len(sizes))] = -1
        return self.ops.reshape(x.tensor, sizes), x.value.reshape(shape)

    def slice(self, x):
        rng, slices = self.rng, []
        for n in x.value.shape:
            step = rng.choice((1, 1, 1, 2, 3, -1, -2))
            ends = sorted(rng.randint(0, n + 1) for _ in range(2))
            ends = [end - n if end < n and rng.random() < 0.3 else end for end in ends]
            part = slice(*ends[:: 1 if step > 0 else -1], step)
            slices.append(part if rng.random() < 0.5 else slice(0, 2**63 - 1, 1))
        bounds = zip(*((s.start, s.stop, s.step) for s in slices))
        return self.ops.slice(x.tensor, *bounds), x.value[tuple(slices)]

    def pad(self, x):
        widths = [[self.rng.choice((0, 0, 1, 4)) for _ in "lh"] for _ in x.value.shape]
        flat = [width for pair in reversed(widths) for width in pair]
        return self.ops.pad(x.tensor, flat, 3), np.pad(
            x.value, widths, constant_values=3
        )

    def cat(self, x):
        axis, shape = self.rng.randrange(x.value.ndim), list(x.value.shape)
        parts = [
            x,
            self.rng.choice([y for y in self.pool if list(y.value.shape) == shape]),
        ]
        shape[axis] = self.rng.choice(SIZES[:12])
        parts = self.rng.sample([*parts, self.input(shape)], self.rng.randint(2, 3))
        tensors, values = zip(*parts)
        return self.ops.cat(tensors, axis), np.concatenate(values, axis)

    def expand(self, x):
        axis, count = self.rng.randint(0, x.value.ndim), self.rng.choice(SIZES[:14])
        sizes = [self.size(x, a) for a in range(x.value.ndim)]
        sizes.insert(axis, count)
        kept = [a for a in range(len(sizes)) if a != axis]
        value = np.expand_dims(x.value, axis).repeat(count, axis)
        return self.ops.broadcast_in_dim(x.tensor, sizes, kept), value

    def squeeze(self, x):
        axes = [axis for axis, n in enumerate(x.value.shape) if n == 1]
        return self.ops.squeeze(x.tensor, axes), x.value.squeeze(tuple(axes))

    def count(self, x):
        axis = self.rng.randrange(x.value.ndim)
        iota = self.ops.iota(self.size(x, axis), dtype=DataType.Float)
        others = [a != axis for a in range(x.value.ndim)]
        value = np.arange(x.value.shape[axis]).reshape(
            [1 if o else x.value.shape[axis] for o in others]
        )
        return x.tensor + self.ops.broadcast(iota, others), x.value + value

    def build(self):
        """Defines the fusion, and returns the values of its outputs."""
        rng = self.rng
        any_rank = (self.unary, self.binary, self.binary, self.reshape, self.expand)
        with_axes = (self.reduce, self.normalize, self.permute, self.slice, self.pad)
        with_axes += (self.cat, self.squeeze, self.count, self.reshape)
        self.pool.append(self.input(self.shape()))
        for _ in range(rng.randint(2, 10)):
            x = self.pool[-1] if rng.random() < 0.75 else rng.choice(self.pool)
            tensor, value = rng.choice(any_rank + with_axes * bool(x.value.ndim))(x)
            value = np.asarray(value)
            if value.size and np.abs(value).max() > MAX_VALUE:
                tensor, value = tensor % 7, np.asarray(value % 7)
            if (
                math.prod(max(n, 1) for n in value.shape) <= MAX_ELEMENTS
                and value.ndim <= 6
            ):
                self.pool.append(Pair(tensor, value))
        outputs = [self.pool[-1], *rng.choices(self.pool, k=rng.choice((0, 0, 1, 2)))]
        for output in outputs:
            rank = output.value.ndim
            order = rng.sample(range(rank), rank) if rng.random() < 0.2 else None
            self.fd.add_output(output.tensor, stride_order=order)
        return [output.value for output in outputs]


def compile_generic(fd):
    """The variant that assumes nothing of sizes or strides, and has no guards."""
    text, count = re.subn(
        r"^(\) -> .*) \{$",
        r"\1 attributes {fuser.generic} {",
        fd.mlir(),
        flags=re.MULTILINE,
    )
    assert count == 1
    return fuser.compile(text)


def failure_of(device, seed, generic):
    with FusionDefinition() as fd:
        builder = Builder(fd, seed)
        expected = builder.build()
    try:
        function = compile_generic(fd) if generic else fd
        outputs = function.execute([device.put(x) for x in builder.inputs])
        for got, want in zip(outputs, expected, strict=True):
            got = torch.as_tensor(got).cpu().double().numpy()
            np.testing.assert_array_equal(got, want, strict=True)
    except (AssertionError, FuserError) as error:
        return f"seed {seed}: {error}\n{fd.repro_script_for(builder.inputs)}"
    return None


def pytest_generate_tests(metafunc):
    first = metafunc.config.getoption("--graph-seed")
    seeds = range(first, first + metafunc.config.getoption("--graphs"))
    batches = [
        seeds[i : i + GRAPHS_PER_TEST] for i in range(0, len(seeds), GRAPHS_PER_TEST)
    ]
    metafunc.parametrize("seeds", batches, ids=lambda batch: f"from{batch[0]}")


@pytest.mark.parametrize("variant", ["guarded", "generic"])
def test_random_graphs(device, seeds, variant):
    generic = variant == "generic"
    if failures := [f for seed in seeds if (f := failure_of(device, seed, generic))]:
        pytest.fail("\n".join(failures), pytrace=False)
