# Builds a fusion with MLIR's own Python bindings, and compiles and runs it.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""`tools/dev bindings` runs this, in a Python that has those bindings."""

import numpy as np
from mlir import ir
from mlir.passmanager import PassManager

early = ir.Context()

import fuser
from mlir.dialects import arith, func
from mlir.dialects import fuser as ops


def build_module():
    dynamic = ir.ShapedType.get_dynamic_size()
    f32, i64 = ir.F32Type.get(), ir.IntegerType.get_signless(64)
    matrix = ir.RankedTensorType.get([dynamic, dynamic], f32)
    per_row = [ir.RankedTensorType.get([dynamic], t) for t in (f32, f32, i64)]
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):

        @func.func(matrix, ir.RankedTensorType.get([dynamic, 37], f32))
        def statistics(x, y):
            total = arith.addf(x, y)
            return list(ops.WelfordOp(*per_row, [total], [], axes=[1]).results)

    return module


def check_the_whole_pipeline():
    with ir.Context(), ir.Location.unknown():
        module = build_module()
        assert module.operation.verify()
        assert "fuser.welford %0 axes [1]" in str(module)
        pipeline = "builtin.module(fuser-normalize,fuser-canonicalize-sizes)"
        PassManager.parse(pipeline).run(module.operation)
        assert "axes [1] : (tensor<?x37xf32>)" in str(module), module

    x, y = np.random.default_rng(0).standard_normal((2, 5, 37), np.float32)
    average, m2, count = fuser.compile(module).execute([x, y])
    total = x.astype(np.float64) + y
    np.testing.assert_allclose(average, total.mean(1), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(m2, 37 * total.var(1), rtol=1e-5)
    np.testing.assert_array_equal(count, [37] * 5)
    assert "fuser.kernel" in str(fuser.passes.Segment()(module))


def check_the_verifier_in_an_older_context():
    ops.register_dialect(early)
    text = "func.func @f(%x: tensor<4xf32>) { %n = fuser.dim %x, 3 : tensor<4xf32> return }"
    try:
        ir.Module.parse(text, early)
    except ir.MLIRError as error:
        assert "'fuser.dim' op" in str(error), error
    else:
        raise AssertionError("axis 3 of a vector was accepted")


check_the_verifier_in_an_older_context()
check_the_whole_pipeline()
print("The stock bindings work.")
