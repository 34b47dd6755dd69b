# The scalars of the formulas that `builder.apply` maps.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from fuser._private._native import Element, select, term

__all__ = ["Element", "select", "term"]
