// The pass that lowers reductions across threads.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_REDUCTIONS_PASSES_TD
#define FUSER_CONVERSION_REDUCTIONS_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuserLowerReductions : Pass<"fuser-lower-reductions", "::mlir::ModuleOp"> {
  let summary = "Lowers reductions across warps, blocks, clusters and grids";
  let description = [{
    Replaces each `fuser.all_reduce` with shuffles, shared memory and barriers.
    A reduction over the grid also gets a workspace and tickets on the host, and
    makes its launch cooperative if every block needs the result.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"];
}

#endif // FUSER_CONVERSION_REDUCTIONS_PASSES_TD
