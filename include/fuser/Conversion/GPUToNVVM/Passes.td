//===- Passes.td - Kernels to NVVM -------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_CONVERSION_GPUTONVVM_PASSES_TD
#define FUSER_CONVERSION_GPUTONVVM_PASSES_TD

include "mlir/Pass/PassBase.td"

def FuserRelaxPrecision : Pass<"fuser-relax-precision", "::mlir::ModuleOp"> {
  let summary = "Mark the maths of kernels with 16-bit results as approximate";
  let description = [{
    Sets `fastmath<afn>` in each `gpu.launch` that stores only floats of 16 bits
    or fewer, or whose function returns only those. A function that rounds to
    an integer is left alone, as are the divisions and roots of one that
    compares floats, and any division by a size or a whole constant.
  }];
}

def FuserGPUToNVVM : Pass<"fuser-gpu-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Lower each gpu.module to the LLVM and NVVM dialects";
  let description = [{
    Gives each `gpu.module` an `#nvvm.target` for the module's `fuser.device`,
    and converts its functions. The host function is left as it is.

    Before upstream's patterns run, the pass replaces the ops that they would
    lower to something slow, inexact or undefined:

    - Common f32 maths becomes short sequences without branches; with
      `fastmath<afn>`, shorter ones that are accurate to 16-bit types. The rest
      calls libdevice.
    - Integer division, shifts and conversions from floats get a result for
      every input.
    - A product and a sum become one fused multiply-add, where that is harmless.

    A kernel's `known_block_size` and `fuser.min_blocks` become its launch
    bounds.
  }];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect",
    "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect",
    "::mlir::fuser::FuserDialect",
    "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect",
  ];
}

#endif // FUSER_CONVERSION_GPUTONVVM_PASSES_TD
