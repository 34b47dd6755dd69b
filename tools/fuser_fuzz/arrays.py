# Moves arrays to a device and back. A failure's script includes these functions.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np


def view(storage: Any, shape: Any, strides: Any, offset: int, device: str) -> Any:
    """A copy of `storage` on the device, seen through strides."""
    steps = [stride * storage.itemsize for stride in strides]
    array = np.ndarray(
        shape, storage.dtype, storage.copy(), offset * storage.itemsize, steps
    )
    if device == "sim":
        return array
    import torch

    if min(strides, default=0) < 0:
        # PyTorch has no negative strides.
        storage, offset = np.append(storage[:1], array), 1
        strides = torch.empty(shape, device="meta").stride()
    raw = torch.from_numpy(storage.view(np.uint8)).to(device)
    return raw.view(getattr(torch, storage.dtype.name)).as_strided(
        shape, strides, offset
    )


def to_numpy(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x
    import torch

    name = str(x.dtype).removeprefix("torch.")
    flat = torch.empty(x.numel(), dtype=x.dtype, device=x.device)
    flat.view(x.shape).copy_(x)
    raw = flat.view(torch.uint8).cpu().numpy() if x.numel() else np.empty(0, np.uint8)
    return raw.view(getattr(ml_dtypes, name, name)).reshape(x.shape)


def expect(output: Any, dtype: str, want: Any, error: Any) -> None:
    """Each element is within its `error` of `want`. An infinite one passes anything."""
    got = to_numpy(output)
    if (got.dtype.name, got.shape) != (dtype, want.shape):
        raise AssertionError(
            f"wrong type: {got.dtype}{got.shape} in place of {dtype}{want.shape}"
        )
    with np.errstate(all="ignore"):
        got = got.astype(want.dtype)
        right = (got == want) | np.isinf(error)
        if want.dtype.kind in "fc":
            right |= (abs(got - want) <= error) | np.isnan(got) & np.isnan(want)
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(
            f"wrong value: {np.sum(~right)} of {right.size} elements, such as "
            f"{got[at]} at {at} in place of {want[at]} ± {error[at]:.3g}"
        )
