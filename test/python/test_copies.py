# Definitions can be copied and pickled at any time.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import copy
import pickle

import pytest
import torch
from fuser import DataType, DefinitionError, FusionDefinition, ParallelType
from support import assert_matches

X = torch.arange(15.0).reshape(3, 5).sin()
every_way = pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],
    ids=["copy", "deepcopy", "pickle"],
)


class RowSum(FusionDefinition):
    def __init__(self, threads):
        self.threads = threads

    def definition(self):
        self.x = self.define_tensor([-1, -1])
        self.sizes = self.x.shape
        self.y = self.ops.sum(self.x * self.sizes[0], [1])
        self.add_output(self.y)

    def schedule(self):
        self.sched.split(self.y, 1, self.threads)
        self.sched.parallelize(self.y, 2, ParallelType.block_x)


@every_way
def test_a_finished_definition_before_and_after_a_call(device, duplicate):
    with FusionDefinition(precise=True) as fd:
        x, scale = fd.from_pytorch(X), fd.define_scalar(DataType.Double)
        # The function is not kept, so it need not be one that pickles.
        (peak,) = fd.ops.reduce([x], [0], lambda a, b: fd.ops.maximum(a, b), [1])
        fd.add_output(fd.ops.softmax(x * scale)[:, 1:] + peak[:, None])
    want = (X.double() * 2).softmax(1)[:, 1:] + X.amax(1, True).relu()
    for _ in range(2):
        twin = duplicate(fd)
        assert (twin.mlir(), repr(twin)) == (fd.mlir(), repr(fd))
        assert_matches(device.run(twin, X, 2.0)[0], want)
        device.run(fd, X, 2.0)


@every_way
def test_a_subclass_keeps_its_handles_and_its_schedule(device, duplicate):
    fd = RowSum(32)
    for _ in range(2):
        twin = duplicate(fd)
        twin.threads = 64
        assert_matches(device.run(twin, X)[0], X.double().sum(1) * 3)
        assert device.kernels(twin, X)[0].block == (64, 1, 1)
        assert twin.inputs()[0] is twin.x
        assert device.kernels(fd, X)[0].block == (32, 1, 1)


@every_way
def test_a_copy_of_an_open_definition_goes_its_own_way(sim, duplicate):
    with FusionDefinition() as fd:
        x = fd.from_pytorch(X)
        with pytest.raises(DefinitionError):
            fd.ops.reduce([x], [0], lambda a, b: (a + b, a), [1])
        fd.add_output(x + 1)
        twin = duplicate(fd)
        fd.add_output(x * 2)
    with twin:
        with pytest.raises(DefinitionError, match="another fusion"):
            twin.add_output(x)
        twin.add_output(twin.outputs()[0] * 3)
    torch.testing.assert_close(sim.run(fd, X), [X + 1, X * 2])
    torch.testing.assert_close(sim.run(twin, X), [X + 1, (X + 1) * 3])


def test_a_module_that_holds_a_definition(sim, tmp_path):
    module = torch.nn.Module()
    module.fusion = RowSum(32)
    sim.run(module.fusion, X)
    torch.save(copy.deepcopy(module), tmp_path / "module.pt")
    loaded = torch.load(tmp_path / "module.pt", weights_only=False)
    assert_matches(sim.run(loaded.fusion, X)[0], X.double().sum(1) * 3)
