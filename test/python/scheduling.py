# Makes a fusion with a schedule from two plain functions.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import torch
from fuser import DataType, FusionDefinition, Simulator
from support import as_list, assert_matches, widen


class Scheduled(FusionDefinition):
    """`build(ops, *inputs)` gives the outputs, which `plan(sched, self)` schedules.

    The plan finds the handles in `inputs` and `outputs`, or as `x` and `y`.
    """

    def __init__(self, build, plan, *examples, static=False):
        self.build, self.plan = build, plan
        self.examples, self.static = examples, static

    def definition(self):
        self.inputs = [
            self.define_scalar(DataType.Int)
            if isinstance(x, int)
            else self.define_tensor(
                [n if self.static or n == 1 else -1 for n in x.shape], False, x.dtype
            )
            for x in self.examples
        ]
        self.outputs = as_list(self.build(self.ops, *self.inputs))
        for output in self.outputs:
            self.add_output(output)
        self.x, self.y = self.inputs[0], self.outputs[0]

    def schedule(self):
        self.plan(self.sched, self)

    def check(self, device, oracle, *inputs, scale=1.0, orders=2):
        """Compares with float64; on the simulator, under several thread orders."""
        inputs = inputs or self.examples
        expected = as_list(oracle(*map(widen, inputs)))
        for seed in range(orders if device.name == "sim" else 1):
            with Simulator(seed=seed):
                outputs = device.run(self, *inputs)
            assert len(outputs) == len(expected)
            for got, want in zip(outputs, expected):
                assert_matches(got, torch.as_tensor(want), scale)
        return self

    def launch(self, device):
        (kernel,) = device.kernels(self, *self.examples)
        return kernel
