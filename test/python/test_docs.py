# Runs the Python blocks of the README and the manual.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re
import runpy

import pytest
from support import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def program_of(page):
    """The page's blocks as one script, each on the lines that it has in the page."""
    text, lines = page.read_text(), []
    for block in BLOCK.finditer(text):
        lines += [""] * (text.count("\n", 0, block.start(1)) - len(lines))
        lines += block[1].splitlines()
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", list(filter(program_of, PAGES)), ids=lambda page: page.name
)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(program_of(page))
    runpy.run_path(str(script), run_name="__main__")
