# Bad definitions and bad inputs get errors that name the cause and the place.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import inspect
import re

import fuser
import numpy as np
import pytest
import torch
from fuser import DataType, DefinitionError, FusionDefinition, InputError
from support import define

# Each takes `fd`, its ops, a float [4, 6] and an integer [4, 6].
BAD_DEFINITIONS = [
    (lambda fd, o, x, i: x + fd.define_tensor([4, 5]), "size 5, but must have size 6"),
    (lambda fd, o, x, i: x + "one", "expected a tensor, a scalar or a number"),
    (lambda fd, o, x, i: x + np.ones(3), "but got a ndarray"),
    (lambda fd, o, x, i: x + 2**70, "does not fit in 64 bits"),
    (lambda fd, o, x, i: x & i, "expected integers or bools"),
    (lambda fd, o, x, i: (x > 0) - (x > 1), "cannot subtract or negate bools"),
    (lambda fd, o, x, i: 1 if x > 0 else 0, "has no value while"),
    (lambda fd, o, x, i: o.add(x), "missing a required argument: 'rhs'"),
    (lambda fd, o, x, i: o.where(x, x, x), "the condition must be Bool"),
    (lambda fd, o, x, i: o.cast(x, "float"), "expected a data type"),
    (lambda fd, o, x, i: o.nextafter(i, i), "expected floats"),
    (lambda fd, o, x, i: o.erf(o.complex(x, x)), "not defined for complex"),
    (lambda fd, o, x, i: o.sum(x, [2]), "axis 2 is out of range"),
    (lambda fd, o, x, i: o.sum(x, [1, -1]), "an axis appears twice"),
    (lambda fd, o, x, i: o.sum(3.0), "expected a tensor"),
    (lambda fd, o, x, i: o.max(fd.define_tensor([2, 0]), 1), "axis 1 of T2 is empty"),
    (lambda fd, o, x, i: o.reshape(x, [5, -1]), "cannot reshape T0"),
    (lambda fd, o, x, i: o.reshape(x, [-1, -1]), "at most one -1"),
    (lambda fd, o, x, i: o.reshape(x, [2.0, 12]), "expected a constant integer"),
    (lambda fd, o, x, i: o.permute(x, [0]), "has 1 entries"),
    (lambda fd, o, x, i: o.squeeze(x, [0]), "cannot squeeze axis 0"),
    (lambda fd, o, x, i: o.expand(x, [4, 12]), "cannot broadcast T0"),
    (lambda fd, o, x, i: o.expand(x, [4, 1]), "cannot broadcast T0"),
    (lambda fd, o, x, i: o.broadcast(x, [True, False]), "one False for each axis"),
    (lambda fd, o, x, i: o.broadcast_in_dim(x, [6, 4], [1, 0]), "must increase"),
    (lambda fd, o, x, i: o.slice(x, [0, 0], [4, 6], [1, 0]), "must not be 0"),
    (lambda fd, o, x, i: o.pad(x, [1]), "one pair of widths"),
    (lambda fd, o, x, i: o.pad(x, [-4, -3]), "leaves axis 1 of T0 with the extent -1"),
    (lambda fd, o, x, i: o.cat([]), "at least one tensor"),
    (lambda fd, o, x, i: o.cat([x, fd.define_tensor([3, 6])], 1), "must have size 4"),
    (lambda fd, o, x, i: o.full([-2], 0, DataType.Int), "negative size -2"),
    (lambda fd, o, x, i: o.full([2], float("nan"), DataType.Int), "not a value of"),
    (lambda fd, o, x, i: o.topk(x, 7), "cannot take k = 7 of n = 6"),
    (lambda fd, o, x, i: o.topk(x, -1), "k is -1"),
    (lambda fd, o, x, i: o.topk(x, 1.5), "expected an integer"),
    (lambda fd, o, x, i: o.gather(x, x, 0), "indices must be integers"),
    (lambda fd, o, x, i: o.select(x, 4, 0), "index 4 is outside axis 0"),
    (lambda fd, o, x, i: o.matmul(x, x), "rows of 6 elements by columns of 4"),
    (lambda fd, o, x, i: o.uniform(0, 1, [2], rng_seed=1), "or neither"),
    (lambda fd, o, x, i: o.sdpfa_fwd(x, x, x), "does not support attention"),
    (lambda fd, o, x, i: o.sofmax(x), "did you mean `softmax`"),
    (lambda fd, o, x, i: fd.define_tensor([-2]), "a size is -1 or at least 0"),
    (lambda fd, o, x, i: fd.define_tensor([2, 2], [True]), "has 1 entries"),
    (lambda fd, o, x, i: fd.define_tensor([2], is_cpu=True), "without axes"),
    (lambda fd, o, x, i: fd.add_output(x, stride_order=[0, 0]), "a permutation"),
    (lambda fd, o, x, i: fd.add_output(x, -x), "which is not an input"),
    (lambda fd, o, x, i: fd.execute([]), "still being defined"),
]


@pytest.mark.parametrize(
    ("mistake", "cause"), BAD_DEFINITIONS, ids=lambda x: x if isinstance(x, str) else ""
)
def test_definition_errors_point_at_the_users_line(mistake, cause):
    with pytest.raises(DefinitionError) as raised, FusionDefinition() as fd:
        x, i = fd.define_tensor([4, 6]), fd.define_tensor([4, 6], dtype=DataType.Int)
        mistake(fd, fd.ops, x, i)
    assert str(raised.value).startswith(
        f"{__file__}:{mistake.__code__.co_firstlineno}: "
    )
    assert cause in str(raised.value)


def test_a_definition_is_closed_and_private():
    with FusionDefinition() as first:
        x = first.define_tensor([-1])
    with pytest.raises(DefinitionError, match="not open"):
        first.ops.neg(x)
    with pytest.raises(DefinitionError, match="already defined"), first:
        pass
    with (
        pytest.raises(DefinitionError, match="another fusion"),
        FusionDefinition() as fd,
    ):
        fd.ops.neg(x)
    with pytest.raises(DefinitionError, match="has no definition"):
        FusionDefinition().execute([])


def test_every_error_is_a_fuser_error():
    names = "Definition Schedule Input Compile Device"
    errors = [getattr(fuser, f"{name}Error") for name in names.split()]
    assert all(issubclass(e, fuser.FuserError) for e in [*errors, fuser.KernelFault])
    assert issubclass(fuser.FuserError, RuntimeError)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([torch.ones(2, 3)], r"2 .*1"),
        ([torch.ones(2, 3), torch.ones(6)], r"T1.*rank"),
        ([torch.ones(2, 3), torch.ones(2, 3).double()], r"T1.*(f64|float64)"),
        ([torch.ones(2, 3), 1.0], r"T1"),
        ([torch.ones(2, 3), None], r"T1"),
    ],
)
def test_wrong_inputs(device, inputs, cause):
    fd = define(lambda o, x, y: x + y, torch.ones(2, 3), torch.ones(2, 3))
    with pytest.raises(InputError, match=cause):
        device.run(fd, *inputs)


def test_mismatched_sizes_name_both_and_the_line(device):
    with FusionDefinition() as fd:
        x, y = fd.define_tensor([-1, -1]), fd.define_tensor([-1, -1])
        total, line = x + y, inspect.currentframe().f_lineno
        fd.add_output(total)
    for _ in ("cold", "after a good call"):
        # An axis broadcasts only where the definition says so.
        for width in (19, 1):
            with pytest.raises(InputError) as raised:
                device.run(fd, torch.ones(2, 17), torch.ones(2, width))
            assert f"test_errors.py:{line}" in str(raised.value)
            assert {"17", str(width)} <= set(re.findall(r"\d+", str(raised.value)))
        assert device.run(fd, torch.ones(2, 17), torch.ones(2, 17))[0].eq(2).all()


@pytest.mark.parametrize(
    "build",
    [
        lambda o, x: o.reshape(x, [4, -1]),
        lambda o, x: o.reshape(x, [x.size(0), 4]),
        lambda o, x: o.squeeze(x, [0]),
        lambda o, x: o.expand(x, [3, 10]),
        lambda o, x: o.expand(x, [x.size(1), x.size(1)]),
        lambda o, x: o.select(x, 3, 0),
        lambda o, x: o.pad(x, [-3, -3]),
        lambda o, x: o.slice(x, [0, 0], [3, 6], manual_normalization=True),
        lambda o, x: o.full([x.size(0) - x.size(1)], 0, DataType.Int),
        lambda o, x: o.cat([x, o.permute(x, [1, 0])]),
        lambda o, x: o.max(o.slice(x, [0, 5], [3, 9]), 1),
        lambda o, x: o.argmax(o.slice(x, [0, 5], [3, 9]), 1),
        lambda o, x: o.topk(x, 6),
        lambda o, x: o.real(o.complex(x, o.permute(x, [1, 0]))),
        lambda o, x: x @ x,
    ],
)
def test_sizes_that_do_not_fit_an_op(device, build):
    with pytest.raises(
        InputError, match=rf"test_errors.py:{build.__code__.co_firstlineno}"
    ):
        device.compute(build, torch.ones(3, 5))


@pytest.mark.parametrize("name", ["rand_like", "randn_like", "imag", "isreal"])
def test_a_shape_is_checked_where_the_values_go_unused(sim, name):
    x = torch.ones(3)
    fd = define(lambda o, x, y: getattr(o, name)(x + y), x, x)
    assert sim.run(fd, x, x)[0].shape == (3,)
    with pytest.raises(InputError, match="size"):
        sim.run(fd, x, torch.ones(4))


def test_a_declared_size_is_checked(device):
    fd = define(lambda o, x: -x, torch.ones(2, 3), static=True)
    with pytest.raises(InputError, match="T0"):
        device.run(fd, torch.ones(2, 4))


@pytest.mark.parametrize("index", [5, -1])
def test_an_index_out_of_range_is_a_fault(device, index):
    x, indices = torch.ones(2, 5), torch.tensor([[0], [index]])
    for build in (
        lambda o, x, i: o.gather(x, i, 1),
        lambda o, x, i: o.scatter(x, i, 2, 1),
    ):
        with pytest.raises(fuser.KernelFault, match="range"):
            device.compute(build, x, indices)
            fuser.synchronize()
        fuser.synchronize()


def test_malformed_mlir_names_the_line():
    with pytest.raises(fuser.FuserError, match=r":2:\d+.*fuser.nothing"):
        fuser.compile("func.func @f() {\n  fuser.nothing\n}")
    with pytest.raises(DefinitionError, match="expected MLIR text"):
        fuser.compile(3)


def test_many_indices_out_of_range_are_not_a_race(sim):
    keys = torch.randn(23, generator=torch.Generator().manual_seed(0))
    with pytest.raises(fuser.KernelFault, match="out of range"):
        sim.compute(
            lambda o, keys, x: o.take_along_axis(x, o.topk(keys, 15)[1], 0),
            keys,
            torch.ones(5),
        )
        fuser.synchronize()
