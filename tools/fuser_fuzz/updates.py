# The ops that write or combine by index, on estimates.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

from typing import Any

import numpy as np
from fuser import DataType
from fuser._private import dtypes
from fuser._private.dtypes import Kind

from fuser_fuzz import estimate
from fuser_fuzz.estimate import Estimate, cast


def _along(index: Estimate, x: Estimate, src: Estimate, dim: int) -> Estimate:
    """A list, repeated to the shape of the slices that it names."""
    if src.shape != (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]):
        raise ValueError("the updates are no slices of the destination")
    shape = (-1, *[1] * (len(x.shape) - dim - 1))
    return index.moved(lambda v: np.broadcast_to(v.reshape(shape), src.shape))


class Reference:
    """`self` also has the other ops."""

    def scatter_reduce(
        self: Any, x: Estimate, index: Estimate, src: Estimate, dim: int, reduce: str
    ) -> Estimate:
        """Each place folds its own value and, of each update, that or an identity."""
        if x.kind is Kind.COMPLEX or np.greater(index.shape, src.shape).any():
            raise ValueError("the updates do not fit")
        # The indices may cover only a corner of the other two.
        gaps = [(0, n - m) for n, m in zip(x.shape, index.shape)]
        gaps[dim] = (0, 0)
        corner = tuple(map(slice, index.shape))
        targets = np.pad(index.value.astype(int), gaps, constant_values=-1)
        others = src.moved(lambda v: np.expand_dims(np.pad(v[corner], gaps), dim))
        own = x.moved(lambda v: np.expand_dims(v, dim + 1))

        places = np.indices(x.shape, sparse=True)[dim]
        hits = np.expand_dims(places, dim + 1) == np.expand_dims(targets, dim)
        fold = {"sum": self.sum, "prod": self.prod, "amax": self.max, "amin": self.min}
        idle = {"sum": 0, "prod": 1}.get(reduce, own)
        terms = [own, self.where(estimate.given(hits, DataType.Bool), others, idle)]
        terms = [cast(term, dtypes.compute_type(x.dtype)) for term in terms]
        total = fold[reduce](self.cat(terms, dim + 1), [dim + 1], False)
        return cast(total, terms[0].dtype)

    def index_reduce(
        self, x: Estimate, index: Estimate, src: Estimate, dim: int, reduce: str
    ) -> Estimate:
        return self.scatter_reduce(x, _along(index, x, src, dim), src, dim, reduce)

    def index_put_accumulate(
        self, acc: Estimate, index: Estimate, value: Estimate
    ) -> Estimate:
        return self.index_reduce(acc, index, value, 0, "sum")

    def index_copy(
        self: Any, x: Estimate, index: Estimate, src: Estimate, dim: int
    ) -> Any:
        return self.scatter(x, _along(index, x, src, dim), src, dim)
