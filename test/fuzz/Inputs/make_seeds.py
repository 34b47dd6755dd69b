# Writes a folder of first inputs for each fuzzed parser, and one for the passes.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import fuser
import numpy as np

TESTS = Path(__file__).parents[2]
sys.path.append(str(TESTS / "python"))
from test_fuser_run import BAD_FILES, FILES

MAX_BYTES = 6000
SPECS = ["1024x768xf32", "f16", "0x3xbf16", "50", "1e-5", "true", "a.npz:x", "nan"]
STAGES = [
    "--fuser-normalize",
    "--fuser-to-ptx=stop-after=schedule",
    "--fuser-segment --fuser-auto-schedule --fuser-lower-to-loops",
]


def opt(text, *flags):
    command = ["fuser-opt", *flags]
    return subprocess.run(command, input=text, capture_output=True, check=False).stdout


def modules():
    """Each function of the lit tests, as it is and at later stages."""
    for path in sorted(TESTS.rglob("*.mlir")):
        text = re.sub(rb"(?m)^\s*//.*\n", b"", path.read_bytes())
        functions = re.findall(rb"(?ms)^func\.func .*?^}$", text)
        yield from functions
        for function in functions[::4]:
            yield from (opt(function, *flags.split()) for flags in STAGES)


def entries():
    with tempfile.TemporaryDirectory() as folder, fuser.Simulator():
        os.environ["FUSER_CACHE_DIR"] = folder
        with fuser.FusionDefinition() as fd:
            fd.add_output(fd.ops.sum(fd.define_tensor([-1]), [0]))
        fd.execute([np.ones(9999, np.float32)])
        (entry,) = Path(folder).glob("*/*.variant")
        data = entry.read_bytes()
    plan = data[48:][: int.from_bytes(data[8:16], "little")]
    yield b"checksum" + data[8:16] + b"key" + plan


def main(root):
    files = [*FILES.values(), *BAD_FILES.values()]
    texts = [text for text in dict.fromkeys(modules()) if 0 < len(text) < MAX_BYTES]
    passes = b"//! fuser-segment fuser-auto-schedule fuser-lower-to-loops\n"
    corpora = {
        "npy": [data for data in files if data.startswith(b"\x93")],
        "npz": [data for data in files if data.startswith(b"PK")],
        "safetensors": [FILES["safetensors"]],
        "specs": [spec.encode() for spec in SPECS],
        "cache": entries(),
        "syntax": texts,
        "bytecode": [opt(text, "--emit-bytecode") for text in texts[::8]],
        "passes": [passes + text for text in texts],
    }
    for name, corpus in corpora.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(filter(None, corpus)):
            (root / name / str(number)).write_bytes(data)


main(Path(sys.argv[1]))
