# The schedule primitives, as ops of the Transform dialect.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from .. import fuser as _dialect  # noqa: F401 (it registers these ops too)
from .._fuser_transform_ops_gen import *
