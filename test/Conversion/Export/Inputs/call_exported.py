# Calls the exported functions of run.mlir, and compares them with NumPy.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import sys

import numpy as np
from exported import call, is_async, random

SCALAR, VECTOR, MATRIX = ([(rank, np.float32)] for rank in range(3))

if "mismatch" in sys.argv:
    call("dot_rows", VECTOR, random(4, 8), random(4, 9))

if "small" in sys.argv:
    call("total", SCALAR, random(1 << 18), spare=-1)

for label, x in {
    "like the example": random(16, 256),
    "like the variant": random(300, 7),
    "odd": random(3, 1025),
    "misaligned": random(16 * 256 + 1)[1:].reshape(16, 256),
    "transposed": random(256, 16).T,
    "reversed": random(16, 256)[::-1, ::-2],
    "no rows": random(0, 256),
    "no columns": random(5, 0),
}.items():
    print(label, flush=True)
    expected = np.square(x.astype(np.float64)).sum(axis=1)
    np.testing.assert_allclose(call("dot_rows", VECTOR, x, x), expected, rtol=1e-5)

print("whole grid", flush=True)
x = np.ones(1 << 18, np.float32)
assert call("total", SCALAR, x) == x.size

print("long cat", flush=True)
for rows, widths in (16, [256] * 3), (3, [5, 70, 1]):
    x, y, z = (random(rows, width) + n for n, width in enumerate(widths))
    expected = np.hstack([x, y, -x, z, y, x, z, z])
    np.testing.assert_array_equal(call("join", MATRIX, x, y, z), expected)

print("column-major", flush=True)
x = random(5, 7)
np.testing.assert_array_equal(call("by_columns", MATRIX, x), -x)

print("constants", flush=True)
picked = call("look_up", VECTOR, np.array([2, 0, 2]))
np.testing.assert_array_equal(picked, [4.5, 1.5, 4.5])
if is_async:
    np.testing.assert_raises(IndexError, call, "look_up", VECTOR, np.array([3]))
print("done")
