# Calls the functions of run.mlir, and compares them with NumPy.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import ctypes
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[2] / "Export" / "Inputs"))
from exported import call, download, invoke, random, upload

w = random(4, 4) / 4
for rows, count in (3, 2), (70, 1), (3, 0), (0, 2):
    x = random(rows, 4)
    y = np.zeros(7, np.int64)
    invoke("layers", [y, upload(x), upload(w)], ctypes.c_int64(count))
    expected = start = np.sin(x.astype(np.float64))
    for _ in range(count):
        expected = np.tanh(np.exp(expected) @ w) + start
    np.testing.assert_allclose(download(y, np.float32), expected, atol=1e-5)

x = random(9)
y = call("reversed", [(1, np.float32)], x)
np.testing.assert_allclose(y, np.exp(x)[::-1] + x, rtol=1e-5)
