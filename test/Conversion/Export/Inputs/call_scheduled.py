# Calls the exported function of run-scheduled.mlir, and compares it with NumPy.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import numpy as np
from exported import call

for rows in 3, 5:
    draw = np.random.default_rng(rows).integers
    x, w = (draw(-9, 9, (rows, 256)).astype(np.float32) for _ in range(2))
    expected = x * (x * w).sum(1, keepdims=True) + w
    np.testing.assert_array_equal(call("f", [(2, np.float32)], x, w), expected)
    print("right", flush=True)
