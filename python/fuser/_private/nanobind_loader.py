# Finds nanobind's interpreter-specific half for the native module.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

try:
    # `tools/dev wheel` bundles it, for machines that cannot reach PyPI.
    from fuser._private._nb_backend_v1 import fill
except ModuleNotFoundError:
    from nanobind_backend import fill

__all__ = ["fill"]
