// The pass that lowers sorts, selections and scans.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_SORT_PASSES_TD
#define FUSER_CONVERSION_SORT_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuserLowerSort : Pass<"fuser-lower-sort", "::mlir::ModuleOp"> {
  let summary = "Lowers sorts, selections and scans of rows";
  let description = [{
    Replaces each `fuser.sort_row` with a sorting network, a radix selection or
    a radix sort, each `fuser.scan_row` with shuffles, and each
    `fuser.scatter_row` with integer atomics. Over the grid, all but a selection
    make their launch cooperative.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"];
}

#endif // FUSER_CONVERSION_SORT_PASSES_TD
