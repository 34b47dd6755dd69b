// The pass that takes linalg from a host compiler.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_LINALGTOFUSER_PASSES_TD
#define FUSER_CONVERSION_LINALGTOFUSER_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertLinalgToFuser : Pass<"convert-linalg-to-fuser"> {
  let summary = "Converts memory-bound linalg and tensor ops to fuser ops";
  let description = [{
    Inlines calls, and converts the ops of `linalg` and `tensor`, and the sorts,
    scans, scatters and dynamic shapes that JAX and torch-mlir leave in their own
    dialects. Everything else stays in place and in order: control flow, whose
    bodies are converted, and ops on buffers or on other element types. So do
    contractions, convolutions and pooling, without `contractions`.
  }];
  let options = [
    Option<"explain", "explain", "bool", "false",
           "Emit a remark for each op that stays, with the cause">,
    Option<"contractions", "contractions", "bool", "false",
           "Also take what a library would do faster, such as a matmul">,
    Option<"strict", "strict", "bool", "false",
           "Fail with the cause if an op cannot be converted">];
  let dependentDialects = ["::mlir::fuser::FuserDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::tensor::TensorDialect"];
}

#endif // FUSER_CONVERSION_LINALGTOFUSER_PASSES_TD
