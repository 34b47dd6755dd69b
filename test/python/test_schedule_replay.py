# Replaying `schedule_source()` gives the automatic schedule's very PTX.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re
import types

import pytest
import torch
from fuser import ScheduleError
from fuser_bench.cases import ALL_CASES
from support import assert_matches, define

LOCATION = re.compile(r"\s*(\.loc|\.file|//)")


def instructions(ptx):
    return [line for line in ptx.splitlines() if not LOCATION.match(line)]


def adopt(fd, source):
    """Makes `source` the fusion's `schedule()` method."""
    scope = {}
    exec(source, scope)  # noqa: S102
    fd.schedule = types.MethodType(scope["schedule"], fd)
    return fd


def check_replay(make, inputs):
    automatic = make()
    replayed = adopt(make(), automatic.explain(inputs).schedule_source())
    assert instructions(replayed.ptx(inputs)) == instructions(automatic.ptx(inputs))


@pytest.mark.parametrize("name", ALL_CASES)
def test_benchmark_case(name):
    case = ALL_CASES[name]
    shapes = case.workload.shapes(case.shape)
    # Memory that is never touched costs nothing.
    tensors = [
        torch.empty(
            shape, dtype=torch.float32 if i in case.workload.wide_inputs else case.dtype
        )
        for i, shape in enumerate(shapes)
    ]
    check_replay(lambda: case.define(tensors), case.arguments(tensors))


def test_an_input_that_a_later_kernel_caches():
    def build(ops, x):
        return ops.sum(x, [1]), ops.permute(x / ops.sum(x), [1, 0]) + 1, ops.exp(x)

    x = torch.empty(512, 768)
    check_replay(lambda: define(build, x), [x])


def softmax(x):
    return define(lambda ops, x: ops.softmax(x), x)


def test_an_edited_source_runs(device):
    x = torch.randn(8, 512)
    source = softmax(x).explain([device.put(x)]).schedule_source()
    fd = adopt(softmax(x), source.replace("block_y", "block_z"))
    assert device.kernels(fd, x)[0].block[2] > 1
    assert_matches(device.run(fd, x)[0], x.double().softmax(-1))


def test_a_source_refuses_sizes_that_it_was_not_made_for():
    x = torch.randn(8, 512)
    fd = adopt(softmax(x), softmax(x).explain([x]).schedule_source())
    with pytest.raises(ScheduleError, match=r"break the assumption about .*T0\.size"):
        fd.execute([torch.randn(8, 4099)])


def test_a_scheduled_fusion_points_to_the_automatic_source():
    x = torch.randn(8, 512)
    source = softmax(x).explain([x]).schedule_source()
    fd = adopt(softmax(x), source)
    with pytest.raises(ScheduleError, match="override_user_schedule=True"):
        fd.explain([x]).schedule_source()
    assert fd.explain([x], override_user_schedule=True).schedule_source() == source
