# Times layer norm on the simulator, with the checks off and on.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import statistics
import timeit

import fuser
import numpy as np

with fuser.FusionDefinition() as fd:
    x, weight, bias = (
        fd.define_tensor(shape, contiguity=True, dtype=fuser.DataType.Float)
        for shape in ([-1, -1], [-1], [-1])
    )
    variance, mean = fd.ops.var_mean(x, dims=[1], correction=0, keepdim=True)
    fd.add_output((x - mean) * fd.ops.rsqrt(variance + 1e-5) * weight + bias)

random = np.random.default_rng(0)
inputs = [random.standard_normal(s, np.float32) for s in ((1024, 1024), 1024, 1024)]
for checks in (False, True):
    with fuser.Simulator(checks=checks):
        fd.execute(inputs)
        times = timeit.repeat(lambda: fd.execute(inputs), number=1, repeat=9)
    print(f"checks {'on' if checks else 'off'}: {statistics.median(times):.3f} s")
