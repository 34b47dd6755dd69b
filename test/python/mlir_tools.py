# Runs fuser-opt, and runs tensor IR through upstream MLIR alone.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

_TYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "i8": "i1", "i32": "i4", "i64": "i8"}
_TO_LLVM = [
    "--inline",
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--convert-vector-to-llvm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def _run(command, text):
    done = subprocess.run(
        command, input=text, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _require(path):
    if not path.exists():
        pytest.skip(f"{path.name} is not here")
    return path


def _upstream(relative):
    """A file of the MLIR installation that the build uses."""
    cache = _require(ROOT / "build" / "CMakeCache.txt").read_text()
    prefix = Path(re.search(r"^MLIR_DIR:\w+=(.*)$", cache, re.MULTILINE)[1]).parents[2]
    return _require(prefix / relative)


def fuser_opt(text, *flags):
    return _run([_require(ROOT / "build" / "bin" / "fuser-opt"), *flags], text)


def _constant(name, array, declared):
    element = declared.rstrip(">").rpartition("x")[2].removeprefix("tensor<")
    if not declared.startswith("tensor"):
        return f"{name} = arith.constant {array} : {declared}"
    static = f"tensor<{''.join(f'{size}x' for size in array.shape)}{element}>"
    data = f'"0x{array.tobytes().hex()}"' if array.size else ""
    return f"""{name}_static = arith.constant dense<{data}> : {static}
        {name} = tensor.cast {name}_static : {static} to {declared}"""


def _print(name, declared):
    """Prints the sizes of a tensor, and then the bits of each element."""
    *sizes, element = declared.removeprefix("tensor<").rstrip(">").split("x")
    axes, bits = range(len(sizes)), f"i{element[1:]}"
    lines = [
        f"""{name}_axis{i} = arith.constant {i} : index
        {name}_size{i} = tensor.dim {name}, {name}_axis{i} : {declared}
        vector.print {name}_size{i} : index"""
        for i in axes
    ]
    lines += [f"scf.for %i{i} = %c0 to {name}_size{i} step %c1 {{" for i in axes]
    index = ", ".join(f"%i{i}" for i in axes)
    lines.append(f"""{name}_value = tensor.extract {name}[{index}] : {declared}
        {name}_bits = arith.bitcast {name}_value : {element} to {bits}
        vector.print {name}_bits : {bits}""")
    return "\n".join(lines) + "}" * len(sizes), len(sizes), _TYPES[element]


def run_upstream(text, *inputs):
    """Calls the module's first function with `mlir-runner`, on NumPy arrays."""
    text = _run([_upstream("bin/mlir-opt")], text)
    name, parameters, results = re.search(r"@(\w+)\((.*)\) -> (.*) {", text).groups()
    parameters = re.findall(r": ([^,]+)", parameters)
    results = re.findall(r"tensor<[^>]*>", results)
    arguments = [f"%in{i}" for i in range(len(inputs))]
    outputs = [f"%out{i}" for i in range(len(results))]
    printers = list(map(_print, outputs, results))
    lines = [
        "func.func @test() {",
        "%c0 = arith.constant 0 : index",
        "%c1 = arith.constant 1 : index",
        *map(_constant, arguments, inputs, parameters),
        f"{', '.join(outputs)} = call @{name}({', '.join(arguments)})",
        f": ({', '.join(parameters)}) -> ({', '.join(results)})",
        *(code for code, _, _ in printers),
        "return }}",
    ]
    program = text.rstrip().removesuffix("}") + "\n".join(lines)
    library = _upstream("lib/libmlir_c_runner_utils.so")
    printed = _run(
        [_upstream("bin/mlir-runner"), "-e", "test", "--entry-point-result=void"]
        + [f"--shared-libs={library}"],
        _run([_upstream("bin/mlir-opt"), *_TO_LLVM], program),
    )

    numbers, arrays = map(int, printed.split()), []
    for _, rank, dtype in printers:
        shape = [next(numbers) for _ in range(rank)]
        bits = np.fromiter(numbers, f"i{dtype[1]}", np.prod(shape, dtype=int))
        arrays.append(bits.view(dtype).reshape(shape))
    return arrays
