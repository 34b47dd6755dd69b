# Reads MLIR, and writes the contents of its gpu.binary.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re
import sys

(escaped,) = re.findall(rb'"([^"]*)">\]', sys.stdin.buffer.read())
sys.stdout.buffer.write(
    re.sub(
        rb"\\(\\|[0-9A-F]{2})",
        lambda match: b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)]),
        escaped,
    )
)
