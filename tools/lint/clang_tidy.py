# Runs clang-tidy on a finished build, and remembers which sources were clean.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""usage: clang_tidy.py BUILD CACHE [SOURCE...]

A verdict is filed under a hash of all that it depends on: the tool, its
configuration, the command, and the text of the source and of each of the
project's headers that it includes. The checkout's path is no part of it.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOL = "clang-tidy-22"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def project_inputs(build: Path) -> dict[Path, set[Path]]:
    """Maps each source to the project's files that its compilation read."""
    inputs = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").split("\n\n"):
        paths = [
            Path(os.path.normpath(build / line.strip()))
            for line in record.splitlines()[1:]
        ]
        own = [path for path in paths if path.is_relative_to(ROOT)]
        if own:
            inputs[own[0]] = set(own)
    return inputs


def main(build: Path, cache: Path, only: set[Path]) -> int:
    cache.mkdir(parents=True, exist_ok=True)
    inputs = project_inputs(build)
    setup = output_of(TOOL, "--version").splitlines()[0]
    setup += (ROOT / ".clang-tidy").read_text()

    def is_clean(entry: dict[str, str]) -> bool:
        source = Path(entry["file"])
        if source.is_relative_to(build) or (only and source not in only):
            return True
        key = hashlib.sha256((setup + entry["command"].replace(str(ROOT), "")).encode())
        for path in sorted(inputs.get(source, {source})):
            key.update(digest_of(path))
        verdict = cache / key.hexdigest()
        if verdict.exists():
            return True
        result = subprocess.run(
            [TOOL, "--quiet", "-p", build, source],
            check=False,
            capture_output=True,
            text=True,
        )
        if result.returncode:
            print(result.stdout or result.stderr, flush=True)
        elif source in inputs:
            verdict.touch()
        return result.returncode == 0

    entries = json.loads((build / "compile_commands.json").read_text())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(is_clean, entries))) else 1


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    build, cache, *sources = (Path(name).resolve() for name in sys.argv[1:])
    sys.exit(main(build, cache, set(sources)))
