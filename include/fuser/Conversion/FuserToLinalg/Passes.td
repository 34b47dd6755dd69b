// The pass that hands tensor IR back to a host compiler.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_FUSERTOLINALG_PASSES_TD
#define FUSER_CONVERSION_FUSERTOLINALG_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertFuserToLinalg : Pass<"convert-fuser-to-linalg"> {
  let summary = "Converts tensor-level fuser ops to linalg, tensor and scf";
  let description = [{
    Leaves nothing of the dialect, so upstream tools can take the result.
    Kernels and stages are dissolved, and size checks become `cf.assert`s. What
    only concerns a GPU's memory is dropped: schedules, guards, contiguity
    checks and the `fuser.*` attributes. A stage that has been rfactored is an
    error, as its results depend on its schedule.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect",
    "::mlir::vector::VectorDialect"];
}

#endif // FUSER_CONVERSION_FUSERTOLINALG_PASSES_TD
