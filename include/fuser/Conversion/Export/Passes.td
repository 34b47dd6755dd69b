// The passes that make output which needs nothing of Fuser.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_EXPORT_PASSES_TD
#define FUSER_CONVERSION_EXPORT_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuserAddFallback : Pass<"fuser-add-fallback", "::mlir::ModuleOp"> {
  let summary = "Gives each function a copy that serves any input";
  let description = [{
    A function is compiled for inputs like its examples, under guards. This pass
    adds a private copy that is marked `fuser.generic`, and so gets no guards,
    and names it in the function's `fuser.fallback`.

    Each entry of a function's `fuser.variants` is a list with another example
    for each argument, or `unit` for none. It gets a guarded copy of its own.
    The copies form a chain in that order, with the generic one last.

    A function that already has kernels keeps its schedule, and gets no copy.
  }];
}

def FuserLowerHost : Pass<"fuser-lower-host", "::mlir::ModuleOp"> {
  let summary = "Rewrites launch plans in upstream dialects alone";
  let description = [{
    | in the plan | becomes |
    | --- | --- |
    | guards | one `scf.if`, which else calls the `fuser.fallback` |
    | a check, or guards without a fallback | `cf.assert` |
    | tickets | a `gpu.alloc` that is zeroed |
    | the fault flag | the same, read back and asserted before returning |
    | `fuser.address` | the memref's pointer plus its offset |
    | a launch | the launch, under a test that its grid is not empty |

    `gpu.launch_func` cannot be cooperative, so a function with such a launch
    only calls its fallback. All `fuser` attributes are removed.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::gpu::GPUDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"];
}

#endif // FUSER_CONVERSION_EXPORT_PASSES_TD
