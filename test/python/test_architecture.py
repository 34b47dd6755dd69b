# The IR that docs/architecture.md shows is what the compiler makes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""To bring the page up to date: tools/dev python test/python/test_architecture.py

The page's first two `mlir` blocks are a function and its schedule. Each later block
follows a comment with the flags of `fuser-opt` that lead to it from the block before,
and with patterns for its first and last line."""

import re
import tempfile
import textwrap
from pathlib import Path

import fuser
import torch
from mlir_tools import fuser_opt
from support import ROOT, assert_matches

PAGE = ROOT / "docs" / "architecture.md"
STEP = re.compile(
    r"(<!-- (?P<flags>--.*?) /(?P<first>.*?)/ /(?P<last>.*?)/ -->\n```\w+\n).*?^```",
    re.DOTALL | re.MULTILINE,
)


def excerpt(ir, first, last):
    if ptx := re.search(r'assembly = "(.*)"', ir):
        ir = re.sub(r"\\(\w\w)", lambda code: chr(int(code[1], 16)), ptx[1])
    ir = re.sub(r", strided<[^>]*>", ", ...", ir.expandtabs(2))
    lines = re.search(rf"^[^\n]*{first}.*?{last}[^\n]*\n", ir, re.DOTALL | re.MULTILINE)
    assert lines, f"no lines from /{first}/ to /{last}/ in\n{ir}"
    return textwrap.dedent(lines[0])


def follow(page):
    """The page with its blocks made anew, and the IR after each of its steps."""
    source, script = re.findall(r"```mlir\n(.*?)```", page, re.DOTALL)[:2]
    stages = [source]
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        Path(file.name).write_text(script)

        def run(step):
            flags = step["flags"].replace("SCRIPT", file.name).split()
            stages.append(fuser_opt(stages[-1], *flags))
            return step[1] + excerpt(stages[-1], step["first"], step["last"]) + "```"

        return STEP.sub(run, page), stages


def test_the_page_is_current():
    page = PAGE.read_text()
    assert follow(page)[0] == page, f"run tools/dev python {__file__}"


def test_each_step_can_be_compiled_further(device):
    x = torch.rand(37, 16) + 1
    expected = x.double() / x.double().sum(1, keepdim=True)
    _, stages = follow(PAGE.read_text())
    # The last stage is PTX, which the simulator does not run.
    for ir in stages[:-1]:
        (result,) = fuser.compile(ir)(device.put(x))
        assert_matches(result.cpu(), expected, scale=4)


if __name__ == "__main__":
    PAGE.write_text(follow(PAGE.read_text())[0])
