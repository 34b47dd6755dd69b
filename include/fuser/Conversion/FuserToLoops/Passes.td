// The pass that turns scheduled kernels into loops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_CONVERSION_FUSERTOLOOPS_PASSES_TD
#define FUSER_CONVERSION_FUSERTOLOOPS_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuserLowerToLoops : Pass<"fuser-lower-to-loops", "::mlir::ModuleOp"> {
  let summary = "Turn each kernel into a launch of loops, loads and stores";
  let description = [{
    A function on tensors becomes a host function on memrefs, and each
    `fuser.kernel` a `gpu.launch`. The pass checks the schedule, derives indices
    and predicates, allocates buffers and places barriers. Each thread reduces
    its own elements; what remains between threads is a `fuser.all_reduce`.

    Control flow is the same for all threads of a block. Only loads and stores
    are predicated.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::fuser::FuserDialect",
    "::mlir::gpu::GPUDialect", "::mlir::math::MathDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect"
  ];
}

#endif // FUSER_CONVERSION_FUSERTOLOOPS_PASSES_TD
