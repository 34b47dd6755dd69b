# The versions of PyTorch that the backend and `torch_op` are tested with.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Both lean on parts of PyTorch that change between releases, so importing this module
refuses any other version. Calling a fusion on tensors needs no such part."""

import os

import torch

from fuser._private.errors import FuserError

# pyproject.toml declares the same range.
OLDEST, NEWEST = (2, 8), (2, 16)
INSTALLED = tuple(int(part) for part in torch.__version__.split(".")[:2])

if INSTALLED < OLDEST or INSTALLED > NEWEST and not os.environ.get("FUSER_NEWER_TORCH"):
    raise FuserError(
        "Fuser's backend and ops need PyTorch {}.{} to {}.{}".format(*OLDEST, *NEWEST)
        + f", but {torch.__version__} is installed\n"
        + f'  note: pip install "torch>=2.{OLDEST[1]},<2.{NEWEST[1] + 1}"'
        + "\n  note: to try this one anyway, set FUSER_NEWER_TORCH=1"
        * (INSTALLED > NEWEST)
    )
