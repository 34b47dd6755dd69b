# Every definition by its `id`, which is all that Dynamo can pass on as a constant.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import weakref
from typing import Any

BY_ID: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
