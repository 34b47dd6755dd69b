# What came of trying one case, of either fuzzer.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import collections
import dataclasses
import re
from typing import Any


@dataclasses.dataclass
class Outcome:
    #: A `Case` or a `Program`.
    case: Any = None
    failure: str = ""
    #: What it reached: ops, types, schedulers and so on.
    tally: collections.Counter[str] = dataclasses.field(
        default_factory=collections.Counter
    )
    #: Whether its process is unfit for more cases, as after a fault on a GPU.
    is_fatal: bool = False
    #: Whether its process ended or hung before it could answer.
    is_crash: bool = False

    @property
    def signature(self) -> str:
        """What failures with one cause tend to share."""
        line = self.failure.partition("\n")[0]
        if wrong := re.search(r"wrong \w+|other bits", line):
            return wrong[0]
        return re.sub(r"kernel \w+|\[.*?\]|tensor<.*?>|-?\d+", "", line)[:120]


def by_group(tally: collections.Counter[str]) -> dict[str, list[str]]:
    """The counts of keys such as "op add" and "op sub", under their first word."""
    groups = collections.defaultdict[str, list[str]](list)
    for key, count in tally.most_common():
        group, _, name = key.partition(" ")
        groups[group].append(f"{name} {count}")
    return groups


def strictness(tally: collections.Counter[str]) -> str:
    count = tally["elements"]
    exact, unbounded = (tally[key] / max(count, 1) for key in ("exact", "unbounded"))
    return (
        f"{count} elements: {exact:.1%} held to the bit, {unbounded:.1%} with no bound"
    )
