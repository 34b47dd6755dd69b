# Writes a failing program as a script that needs only PyTorch and Fuser.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

from __future__ import annotations

import inspect
import re
import textwrap
from pathlib import Path

from fuser_fuzz.programs import compare, cuda_rules, noise
from fuser_fuzz.programs.program import Program

_OWN_LINES = re.compile(r"^(from (__future__|fuser_fuzz)|# SPDX).*\n", re.MULTILINE)


def write(program: Program, device: str, message: str, path: Path) -> None:
    """The program comes first, and then the modules that judge it."""
    judge = "\n\n".join(map(inspect.getsource, (cuda_rules, noise, compare)))
    options = f"{device!r}, {program.dynamic}, {program.refusal == 'device'}"
    parts = [
        textwrap.indent(message, "# ", lambda line: True) + "\n",
        "from __future__ import annotations\n",
        program.source(),
        f"DEVICE, DYNAMIC, ASSERTS = {options}\n\n",
        _OWN_LINES.sub("", judge) + "\n",
        "faults, _ = Comparison(function, CALLS, DEVICE, DYNAMIC, ASSERTS).run()",
        "assert not faults, describe(faults)\n",
    ]
    path.write_text("\n".join(parts))
