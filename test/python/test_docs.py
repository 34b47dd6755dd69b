# Runs the Python, shell and MLIR blocks of the README and the manual.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A page runs in a folder of its own. An MLIR block whose fence has a name after the
language is saved under that name. Then come the Python blocks, and then the shell's."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

# A block that follows a comment is an excerpt, which the test that wrote it checks.
FENCE = re.compile(r"(?<!-->\n)^```(\w+) ?(.*)\n((?s:.*?))^```", re.MULTILINE)
# Such a block builds or installs the project, or needs a GPU. So does one whose fence
# says `manual`.
SLOW = re.compile(r"\b(tools/\w|(pip3?|cmake|ninja|git|ncu|nsys) )")
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in PAGES if page.parent.name != "reference"]


def blocks_of(page, language):
    return [b for b in FENCE.finditer(page.read_text()) if b[1] == language]


def script_of(page, language):
    """The page's blocks as one script, each on the lines that it has in the page."""
    lines = []
    for block in blocks_of(page, language):
        if not block[2] and not (language == "sh" and SLOW.search(block[3])):
            lines += [""] * (block.string.count("\n", 0, block.start(3)) - len(lines))
            lines += block[3].splitlines()
    return "\n".join(lines)


def has_code(page):
    return script_of(page, "python") or script_of(page, "sh") or blocks_of(page, "mlir")


def run(*command, **options):
    folders = ROOT / "build/bin", Path(sys.executable).parent, os.environ["PATH"]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, folders))}
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == 0, result.stderr[-3000:] + result.stdout[-1000:]


@pytest.mark.parametrize("page", list(filter(has_code, PAGES)), ids=lambda p: p.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "build", "docs":
        Path(folder).symlink_to(ROOT / folder)
    for block in blocks_of(page, "mlir"):
        run("fuser-opt", "-", input=block[3])
        if block[2]:
            Path(block[2]).write_text(block[3])

    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(script_of(page, "python"))
    runpy.run_path(str(script), run_name="__main__")
    run("bash", "-euxo", "pipefail", "-c", script_of(page, "sh"), page.name)
