//===- Passes.td - Kernels to NVVM -------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_CONVERSION_GPUTONVVM_PASSES_TD
#define FUSER_CONVERSION_GPUTONVVM_PASSES_TD

include "mlir/Pass/PassBase.td"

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
    - A product with `fastmath<contract>` is fused into the sum that reads it.
    - Maths that is rounded to 16 or 8 bits works on two lanes at a time.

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
