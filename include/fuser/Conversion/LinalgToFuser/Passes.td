// The pass that takes linalg from a host compiler.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_LINALGTOFUSER_PASSES_TD
#define FUSER_CONVERSION_LINALGTOFUSER_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertLinalgToFuser : Pass<"convert-linalg-to-fuser"> {
  let summary = "Converts memory-bound linalg and tensor ops to fuser ops";
  let description = [{
    Takes `linalg.generic`, the named ops that share its structure,
    `linalg.softmax` and the shape ops of `tensor`, where they stand directly in
    a function. Everything else stays in place and in order: contractions,
    convolutions, control flow, and ops on buffers or on other element types.
    With `explain`, a remark says why each linalg op stayed.
  }];
  let options = [
    Option<"explain", "explain", "bool", "false",
           "Emit a remark for each linalg op that is left as it is">,
    Option<"contractions", "contractions", "bool", "false",
           "Also take what a library would do faster, such as a matmul">,
    Option<"strict", "strict", "bool", "false",
           "Fail with the cause if an op cannot be converted">];
  let dependentDialects = ["::mlir::fuser::FuserDialect"];
}

#endif // FUSER_CONVERSION_LINALGTOFUSER_PASSES_TD
