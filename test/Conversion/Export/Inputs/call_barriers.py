# Calls the exported functions of run-barriers.mlir, and compares them with NumPy.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import numpy as np
from exported import call, random

MATRIX, INTEGERS = [(2, np.float32)], [(2, np.int64)]
draw = np.random.default_rng(0).integers

for label, shape in ("center", (1024, 64)), ("center, unlike the example", (3001, 5)):
    print(label, flush=True)
    x = draw(-9, 9, shape).astype(np.float32)
    np.testing.assert_array_equal(call("center", MATRIX, x), x - x.sum(0))

for shape in (8, 65536), (1, 30001):
    print("softmax", flush=True)
    x = random(*shape)
    powers = np.exp(x.astype(np.float64))
    expected = powers / powers.sum(1, keepdims=True)
    np.testing.assert_allclose(call("softmax", MATRIX, x), expected, rtol=1e-5)

# The keys differ in two bytes of eight, so a sort's last launches are idle.
for x in draw(0, 60000, (1, 20000)), draw(0, 60000, (1, 120002))[:, ::-2]:
    print("scan", flush=True)
    np.testing.assert_array_equal(call("scan", INTEGERS, x), x.cumsum(1))
    print("sort", flush=True)
    values, indices = call("sort", INTEGERS * 2, x)
    np.testing.assert_array_equal(values, np.sort(x))
    np.testing.assert_array_equal(indices, np.argsort(x, stable=True))

print("top", flush=True)
x = random(1, 70001)
np.testing.assert_array_equal(call("top", MATRIX, x), -np.sort(-x)[:, :5])

print("scatter", flush=True)
x, places, updates = random(1, 9001), draw(0, 9001, (1, 20001)), random(1, 20001)
result = call("scatter", MATRIX, x, places, updates)
np.put_along_axis(x, places, updates, 1)
np.testing.assert_array_equal(result, x)
print("done")
