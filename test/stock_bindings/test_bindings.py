# Uses mlir.dialects.fuser as a user of MLIR's own Python bindings would.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""`tools/dev bindings` runs these, in a Python that has those bindings."""

import re
import subprocess
import sys
from pathlib import Path

import fuser
import numpy as np
import pytest

pytest.importorskip("mlir.dialects.fuser")

from mlir import ir
from mlir.dialects import arith, func, transform
from mlir.dialects import fuser as ops
from mlir.dialects.transform import fuser as primitives
from mlir.dialects.transform import interpreter, structured
from mlir.passmanager import PassManager

ROOT = Path(__file__).parents[2]
X, Y = np.random.default_rng(0).standard_normal((2, 5, 37), np.float32)
TOTAL = X.astype(np.float64) + Y


@pytest.fixture(autouse=True)
def context():
    with ir.Context(), ir.Location.unknown():
        yield


def run(module, pipeline):
    PassManager.parse(f"builtin.module({pipeline})").run(module.operation)
    return str(module)


def tensor(*shape, element="f32"):
    return ir.Type.parse("tensor<" + "x".join([*map(str, shape), element]) + ">")


def build_statistics():
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):

        @func.func(tensor("?", "?"), tensor("?", 37))
        def statistics(x, y):
            types = tensor("?"), tensor("?"), tensor("?", element="i64")
            total = arith.addf(x, ops.retype(x.type, y))
            return list(ops.welford(*types, [total], [], axes=[1]))

    return module


def test_a_module_is_built_compiled_and_run():
    module = build_statistics()
    text = run(module, "fuser-normalize,fuser-canonicalize-sizes")
    assert "axes [1] : (tensor<?x37xf32>)" in text

    average, m2, count = fuser.compile(module).execute([X, Y])
    np.testing.assert_allclose(average, TOTAL.mean(1), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(m2, 37 * TOTAL.var(1), rtol=1e-5)
    np.testing.assert_array_equal(count, [37] * 5)


@pytest.mark.parametrize("name", ["Conversion/Export/run", "integration/plugin"])
def test_every_pass_runs_in_the_users_pass_manager(name):
    module = ir.Module.parse((ROOT / "test" / f"{name}.mlir").read_text())
    text = run(module, "fuser-to-ptx{chip=sm_80}")
    assert "gpu.launch_func" in text and ".target sm_80" in text
    lowered = "convert-scf-to-cf,expand-strided-metadata,lower-affine,gpu-to-llvm"
    assert "llvm.func" in run(module, lowered)


def test_a_script_mixes_upstreams_ops_and_ours():
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):

        @func.func(tensor("?", "?"))
        def total(x):
            add, name = ops.Combiner.Add, ir.Location.name("T1")
            return ops.reduce([tensor("?")], [x], [1], kind=add, loc=name)

    run(module, "fuser-normalize,fuser-segment{whole}")

    script = ir.Module.parse("module attributes {transform.with_named_sequence} {}")
    anything = transform.AnyOpType.get()
    with ir.InsertionPoint(script.body):
        main = transform.NamedSequenceOp(
            "__transform_main",
            [anything],
            [],
            arg_attrs=[{"transform.readonly": ir.UnitAttr.get()}],
        )
    with ir.InsertionPoint(main.body):
        function = structured.MatchOp.match_op_names(main.bodyTarget, ["func.func"])
        y = primitives.fuser_tensor(function, "T1")
        primitives.fuser_split(y, 1, ir.Attribute.parse("32"))
        primitives.fuser_parallelize(y, 0, ops.ParallelType.GridX)
        primitives.fuser_parallelize(y, 2, ops.ParallelType.BlockX)
        primitives.fuser_parallelize_like(y, [], parallel=[ops.ParallelType.GridX])
        transform.YieldOp()
    interpreter.apply_named_sequence(module, main, script)

    assert "reduction block_x" in str(module)
    [sums] = fuser.compile(module).execute([X])
    np.testing.assert_allclose(sums, X.astype(np.float64).sum(1), rtol=1e-5)


def test_upstreams_passes_find_their_interfaces():
    text = (ROOT / "test/ExternalModels/bufferization.mlir").read_text()
    pipeline = "inline,one-shot-bufferize{bufferize-function-boundaries}"
    assert "tensor<" not in run(ir.Module.parse(text), pipeline)


@pytest.mark.parametrize(
    "page, package",
    [("dialect", ops), ("transform", primitives)],
    ids=["ops", "script"],
)
def test_every_op_has_a_class(page, package):
    reference = (ROOT / f"build/docs/reference/{page}.md").read_text()
    names = set(
        re.findall(r"^### `((?:transform\.)?fuser\.\w+)`", reference, re.MULTILINE)
    )
    classes = {getattr(c, "OPERATION_NAME", None) for c in vars(package).values()}
    assert names and names <= classes


def test_the_verifier_runs_in_a_context_from_before_the_import():
    program = """
from mlir import ir
context = ir.Context()
from mlir.dialects import fuser
fuser.register_dialect(context)
text = "func.func @f(%x: tensor<4xf32>) { %n = fuser.dim %x, 3 : tensor<4xf32> return }"
ir.Module.parse(text, context)
"""
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert "MLIRError" in result.stderr and "'fuser.dim' op" in result.stderr


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/embedding.md").read_text()
    [block] = re.findall(
        r"^```python bindings\n(.*?)^```", page, re.DOTALL | re.MULTILINE
    )
    names = {}
    exec(block, names)  # noqa: S102
    assert ".entry" in str(names["module"])
